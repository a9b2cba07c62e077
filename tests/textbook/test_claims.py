"""The verdicts on the textbook's claims, for synthetic metrics."""

from types import SimpleNamespace

import numpy as np
import pytest

from logitflow.evaluation.metrics import MetricSummary
from logitflow.evaluation.splits import build_random_plan
from logitflow.textbook.claims import Verdict, check_claims
from logitflow.textbook.comparison import Comparison
from logitflow.textbook.section import describe_best_optimizer

PLAN = build_random_plan(np.arange(100.0) % 2, np.arange(100), seed=0)
OPTIMIZERS = "batch", "sga", "improved-sga"
METHODS = [f"{o}/{p}" for o in OPTIMIZERS for p in ("raw", "standardised", "raw, mean-filled")]
METHODS += [f"improved-sga/{p}, 20 epochs" for p in ("raw", "standardised")]
METHODS += ["newton/standardised"]


def make_comparison(means=(), deviations=(), signs=()):
    """Give each method a metric of 0.3 ± 0.02 and coefficients of 1, unless it is overridden."""
    metrics, results = {}, {}
    for seed, method in enumerate(METHODS):
        noise = np.random.default_rng(seed).normal(size=10)
        noise = (noise - noise.mean()) / noise.std()
        summary = MetricSummary.from_values(
            dict(means).get(method, 0.3) + dict(deviations).get(method, 0.02) * noise
        )
        metrics[method] = SimpleNamespace(error=summary, log_loss=summary)
        fits = [
            SimpleNamespace(coefficients=coefficients, path=np.ones(501))
            for coefficients in dict(signs).get(method, np.ones((10, 8)))
        ]
        folds = [
            SimpleNamespace(model=SimpleNamespace(fit_result=fit), row_count=100) for fit in fits
        ]
        results[method] = SimpleNamespace(folds=folds, final=folds[0])
    return Comparison(PLAN, results, metrics, loss_curves={}, sweeps={})


def get_verdict(claim_prefix, has_missing_values=True, **overrides):
    results = check_claims(make_comparison(**overrides), has_missing_values)
    return next(result.verdict for result in results if result.claim.startswith(claim_prefix))


@pytest.mark.parametrize(
    ("error", "expected"),
    [(0.4, Verdict.SUPPORTED), (0.2, Verdict.REFUTED), (0.31, Verdict.INCONCLUSIVE)],
)
def test_zero_imputation_is_compared_with_mean_imputation(error, expected):
    means = {f"{name}/raw, mean-filled": error for name in OPTIMIZERS}
    assert get_verdict("Zero imputation", means=means) is expected


def test_optimizers_that_disagree_get_separate_verdicts():
    means = {"batch/raw, mean-filled": 0.4, "sga/raw, mean-filled": 0.2}
    expected = {
        "batch": Verdict.SUPPORTED,
        "sga": Verdict.REFUTED,
        "improved-sga": Verdict.INCONCLUSIVE,
    }
    assert get_verdict("Zero imputation", means=means) == expected


@pytest.mark.parametrize("claim", ["Zero imputation", "Mean imputation"])
def test_imputation_claims_do_not_apply_without_missing_values(claim):
    assert get_verdict(claim, has_missing_values=False) is Verdict.NOT_APPLICABLE


def test_signs_must_flip_more_with_the_imputation_than_between_splits():
    flipped = np.tile([1, 1, 1, 1, 1, -1, -1, -1], (10, 1))
    assert (
        get_verdict("Mean imputation", signs={"improved-sga/raw, mean-filled": flipped})
        is Verdict.SUPPORTED
    )
    assert get_verdict("Mean imputation") is Verdict.REFUTED
    # 3 signs flip between splits, and 1.5 with the imputation.
    alternating = np.where(np.arange(10)[:, None] % 2, flipped, 1)
    assert (
        get_verdict("Mean imputation", signs={"improved-sga/raw": alternating})
        is Verdict.INCONCLUSIVE
    )


@pytest.mark.parametrize(
    ("deviations", "expected"),
    [
        ({"improved-sga/raw": 0.001}, Verdict.SUPPORTED),
        ({"sga/raw": 0.001}, Verdict.REFUTED),
        ({"improved-sga/raw": 0.015}, Verdict.INCONCLUSIVE),
        ({"improved-sga/raw": 0.001, "sga/raw": 0.001}, Verdict.INCONCLUSIVE),
    ],
)
def test_lowest_variance_must_be_below_both_others(deviations, expected):
    assert get_verdict("improved-sga varies least", deviations=deviations) is expected


@pytest.mark.parametrize(
    ("error", "expected"),
    [(0.2, Verdict.SUPPORTED), (0.4, Verdict.REFUTED), (0.29, Verdict.INCONCLUSIVE)],
)
def test_short_run_is_compared_with_full_batch_run(error, expected):
    claim, means = "20 epochs of improved-sga beat 500", {"improved-sga/raw, 20 epochs": error}
    assert get_verdict(f"{claim} of batch, on raw", means=means) is expected
    assert get_verdict(f"{claim} of batch, on standardised", means=means) is Verdict.INCONCLUSIVE


def test_best_optimizer_is_named_with_its_ties():
    means = {"sga/standardised": 0.2, "newton/standardised": 0.21}
    assert describe_best_optimizer(make_comparison(means)).endswith(
        "sga has the lowest log loss, though its lead over newton is within the noise."
    )
