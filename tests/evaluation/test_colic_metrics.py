"""The metrics on horse colic, averaged over the first ten seeds."""

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from support import evaluate_dataset, load_data

pytestmark = pytest.mark.statistical


@pytest.fixture(scope="module")
def evaluations():
    return [evaluate_dataset("horse-colic", seed=seed) for seed in range(10)]


def average_metric(evaluations, method, metric):
    return np.mean([getattr(evaluation.metrics[method], metric).mean for evaluation in evaluations])


def test_served_model_is_accurate_and_calibrated(evaluations):
    assert average_metric(evaluations, "newton/additive", "error") <= 0.29
    assert (
        0.78 <= average_metric(evaluations, "newton/additive", "auc") <= 0.86
    )  # more would be a leak
    assert average_metric(evaluations, "newton/additive", "log_loss") <= 0.56
    assert (
        0.85 <= np.mean([evaluation.performance.slope.value for evaluation in evaluations]) <= 1.2
    )


def test_additive_model_is_no_worse_than_linear(evaluations):
    assert average_metric(evaluations, "newton/additive", "log_loss") <= average_metric(
        evaluations, "newton/standardised", "log_loss"
    )


def test_standardized_improved_sga_is_nearly_as_accurate(evaluations):
    assert average_metric(evaluations, "improved-sga/standardised", "error") <= 0.31
    assert average_metric(evaluations, "baseline", "error") == pytest.approx(121 / 299, abs=1e-3)


def test_log_loss_is_below_a_tuned_scikit_learn_pipeline(evaluations):
    is_category = np.array(
        [c.kind == "category" for c in evaluations[0].model.spec.features.values()]
    )
    preprocessor = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ~is_category),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), is_category),
    )
    search = LogisticRegressionCV(
        alphas=1 / np.array([0.01, 0.03, 0.1, 0.3, 1, 3]),
        l1_ratios=(0,),
        scoring="neg_log_loss",
        solver="newton-cholesky",
    )
    peer, losses = make_pipeline(preprocessor, search), []
    for evaluation in evaluations:
        x, y = evaluation.data.values, evaluation.data.outcome
        for train, test in (
            (split.train_indices, split.test_indices) for split in evaluation.plan.splits
        ):
            losses.append(log_loss(y[test], peer.fit(x[train], y[train]).predict_proba(x[test])))
    assert average_metric(evaluations, "newton/additive", "log_loss") < np.mean(losses)


def test_auc_on_the_uci_test_file(evaluations, reference):
    test = load_data("horse-colic", reference / "horse-colic.test")[0]
    assert roc_auc_score(test.outcome, evaluations[0].model.compute_logits(test.values)) >= 0.79


def test_same_seed_gives_the_same_metrics(evaluations):
    repeated = evaluate_dataset("horse-colic", seed=0)
    assert (repeated.performance, repeated.model.coefficients.tolist()) == (
        evaluations[0].performance,
        evaluations[0].model.coefficients.tolist(),
    )
    assert all(
        metrics.log_loss == evaluations[0].metrics[method].log_loss
        for method, metrics in repeated.metrics.items()
    )
    assert repeated.performance != evaluations[1].performance
