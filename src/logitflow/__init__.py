"""Keep a binary risk model retrained, validated and explained."""

# Lazy, so that scoring does not load scikit-learn, nor `logitflow.model` the pipeline.
lazy from logitflow.api import load
lazy from logitflow.errors import LogitflowError
lazy from logitflow.estimator.classifier import AdditiveClassifier
lazy from logitflow.fitting import fit_weights
lazy from logitflow.schemas.spec import Query

__all__ = ["AdditiveClassifier", "LogitflowError", "Query", "fit_weights", "load"]
