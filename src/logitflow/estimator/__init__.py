"""The scikit-learn estimator, `logitflow.AdditiveClassifier`, over the pipeline's model."""
