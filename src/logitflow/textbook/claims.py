"""Testing the textbook's claims on the training data."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from logitflow.evaluation.differences import estimate_difference, have_different_variances
from logitflow.evaluation.metrics import Interval, MetricSummary
from logitflow.report.number_formats import format_estimate, format_fixed
from logitflow.text import format_count, format_list
from logitflow.textbook.comparison import Comparison
from logitflow.textbook.variants import (
    LISTED_PREPROCESSING,
    SHORT_RUN_EPOCHS,
    TEXTBOOK_OPTIMIZERS,
    Variant,
)

_ZERO_IMPUTATION_CLAIM = "Zero imputation beats mean imputation"
_SIGN_FLIP_CLAIM = "Mean imputation flips the signs of coefficients"


class Verdict(StrEnum):
    SUPPORTED = "yes"
    REFUTED = "no"
    INCONCLUSIVE = "too close to tell"
    NOT_APPLICABLE = "does not apply"


@dataclass(frozen=True)
class ClaimResult:
    claim: str
    verdict: Verdict | dict[str, Verdict]  # by optimizer, if they disagree
    evidence: str


def check_claims(comparison: Comparison, has_missing_values: bool) -> Iterator[ClaimResult]:
    if has_missing_values:
        yield _check_zero_imputation(comparison)
        yield _check_sign_flips(comparison)
    else:
        for claim in (_ZERO_IMPUTATION_CLAIM, _SIGN_FLIP_CLAIM):
            yield ClaimResult(claim, Verdict.NOT_APPLICABLE, "No value is missing.")
    yield _check_lowest_variance(comparison)
    yield from _check_short_runs(comparison)


def _check_zero_imputation(comparison: Comparison) -> ClaimResult:
    differences = {
        name: comparison.compare(Variant(name, "raw"), Variant(name, "raw, mean-filled"))
        for name in TEXTBOOK_OPTIMIZERS
    }
    verdicts = {name: _judge_reduction(difference) for name, difference in differences.items()}
    estimates = "; ".join(f"{name} {format_estimate(d)}" for name, d in differences.items())
    return ClaimResult(
        _ZERO_IMPUTATION_CLAIM,
        verdicts["batch"] if len(set(verdicts.values())) == 1 else verdicts,
        f"Error with zeros minus error with means, on raw values: {estimates}",
    )


def _check_sign_flips(comparison: Comparison) -> ClaimResult:
    """Test whether more signs change with the imputation than from one split to the next."""

    def get_signs(variant: Variant) -> np.ndarray:
        folds = comparison.results[variant.name].folds
        return np.sign([fold.model.fit_result.coefficients for fold in folds])

    signs = get_signs(Variant("improved-sga", "raw"))
    imputation_flips = (signs * get_signs(Variant("improved-sga", "raw, mean-filled")) < 0).sum(1)
    split_flips = (signs * np.roll(signs, 1, axis=0) < 0).sum(1)
    excess = estimate_difference(
        MetricSummary.from_values(imputation_flips),
        MetricSummary.from_values(split_flips),
        comparison.plan,
    )
    verdict = Verdict.INCONCLUSIVE if excess.high > 0 else Verdict.REFUTED
    return ClaimResult(
        _SIGN_FLIP_CLAIM,
        Verdict.SUPPORTED if excess.low > 0 else verdict,
        f"With raw improved-sga, {imputation_flips.mean():.1f} of "
        f"{format_count(signs.shape[1], 'sign')} change with the imputation, and "
        f"{split_flips.mean():.1f} from one split to the next.",
    )


def _check_lowest_variance(comparison: Comparison) -> ClaimResult:
    errors = {
        name: comparison.metrics[Variant(name, "raw").name].error for name in TEXTBOOK_OPTIMIZERS
    }
    error = errors["improved-sga"]
    others = [errors["batch"], errors["sga"]]
    different = [
        other for other in others if have_different_variances(error, other, comparison.plan)
    ]
    verdict = Verdict.SUPPORTED if len(different) == len(others) else Verdict.INCONCLUSIVE
    if any(other.sd <= error.sd for other in different):
        verdict = Verdict.REFUTED
    deviations = format_list(f"{name} {format_fixed(e.sd)}" for name, e in errors.items())
    claim = "improved-sga varies least between splits"
    return ClaimResult(claim, verdict, f"SD of the error on raw values: {deviations}")


def _check_short_runs(comparison: Comparison) -> Iterator[ClaimResult]:
    batch_epochs = len(comparison.get_final_fit(Variant("batch", "raw")).path) - 1
    for preprocessing in LISTED_PREPROCESSING:
        short_run = Variant("improved-sga", preprocessing, SHORT_RUN_EPOCHS)
        difference = comparison.compare(short_run, Variant("batch", preprocessing))
        yield ClaimResult(
            f"{SHORT_RUN_EPOCHS} epochs of improved-sga beat {batch_epochs} of batch, on "
            f"{preprocessing} values",
            _judge_reduction(difference),
            f"Error of the first minus error of the second: {format_estimate(difference)}",
        )


def _judge_reduction(difference: Interval) -> Verdict:
    """Judge the claim that `difference` is negative."""
    if difference.high < 0:
        return Verdict.SUPPORTED
    return Verdict.REFUTED if difference.low > 0 else Verdict.INCONCLUSIVE
