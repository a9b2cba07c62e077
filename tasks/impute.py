"""The step that prepares the cross-validation splits."""

from logitflow.data.training_data import TrainingData
from logitflow.evaluation.cross_validation import Experiment
from logitflow.orchestration.steps import step


@step("impute")
def impute_splits(data: TrainingData) -> Experiment:
    """Split the rows, and fit the scaling and imputation on each split's training rows."""
    return Experiment.from_data(data)
