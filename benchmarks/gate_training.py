"""Training runs, reference models and oracle tests that the gate benchmarks share."""

from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.special import expit

import logitflow
from logitflow.flows import train as flow
from logitflow.report.document import Document
from logitflow.schemas.loading import load_dataset
from logitflow.stats.binary import compute_log_losses
from logitflow.store.check_results import CheckStatus
from logitflow.store.versions import VersionStore

ORACLE_P_VALUE = 0.002  # two-sided, which is 0.1% in the direction of the fault
TEST_ROW_COUNT = 5000

_ORACLE_Z_SCORE = 3.09  # 0.1%, one-sided


def train_dataset(name, settings):
    """Train `name`.toml without the report, and without the optimizers that are not served.

    Return the run's version, status, reason and the id of its first failed check.
    """
    optimizers = {"newton", settings.get("optimizer")}
    trainers = {key: trainer for key, trainer in flow.TRAINERS.items() if key in optimizers}
    try:
        with patch.multiple(
            flow,
            TRAINERS=trainers,
            SECTIONS=[],
            build_report=lambda *_: Document("", "", {}),
            add_challenger=lambda evaluation, _: evaluation,
        ):
            dataset = load_dataset(f"{name}.toml", (), settings)
            result = flow.run_training_steps(dataset, VersionStore(".", name))
    except logitflow.LogitflowError as error:
        return {"version": None, "status": "failed", "reason": str(error), "check_id": None}
    failed_ids = (check.check_id for check in result.checks if check.status == CheckStatus.FAILED)
    return {
        "version": result.version,
        "status": result.status,
        "reason": result.reason,
        "check_id": next(failed_ids, None),
    }


def compute_expected_loss(probabilities, test_frame):
    """Return the cross-entropy of `probabilities` against the true probabilities."""
    predicted = np.clip(probabilities, 1e-9, 1 - 1e-9)
    true = test_frame["true_probability"].to_numpy()
    return -np.mean(true * np.log(predicted) + (1 - true) * np.log(1 - predicted))


def predict_with_linear_model(features, y, settings):
    """Fit the first `len(y)` rows of `features`, and return the other rows' probabilities."""
    train_count = len(y)
    x = pd.get_dummies(features, dtype=float).to_numpy()
    means = np.nanmean(x[:train_count], axis=0)
    standard_deviations = np.nanstd(x[:train_count], axis=0) + 1e-9
    x = np.nan_to_num((x - means) / standard_deviations)
    options = settings or {"penalty": "auto"}
    fit = logitflow.fit_weights(x[:train_count], y, intercept=True, **options)
    return expit(fit.scores(x[train_count:]))


def is_last_column_significant(x, y):
    """Return True if a likelihood-ratio test rejects a zero coefficient for `x[:, -1]`."""

    def compute_training_loss(design_matrix):
        fit = logitflow.fit_weights(design_matrix, y, penalty=1e-3, intercept=True)
        return compute_log_losses(y, fit.scores(design_matrix)).sum()

    return 2 * (compute_training_loss(x[:, :-1]) - compute_training_loss(x)) > _ORACLE_Z_SCORE**2


def format_fraction(mask):
    return f"{mask.mean():.1%} of {len(mask):,}" if len(mask) else "none"
