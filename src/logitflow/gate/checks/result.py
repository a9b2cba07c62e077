"""Building the result of one check."""

import math

from logitflow.store.check_results import CheckResult, CheckStatus

NO_REFERENCE_MESSAGE = "There is no reference version to compare with."


def report_pass(
    check_id: str, message: str, statistic: float | None = None, threshold: float | None = None
) -> CheckResult:
    status = CheckStatus.PASSED
    return CheckResult(check_id, status, _to_finite(statistic), _to_finite(threshold), message)


def report_failure(
    check_id: str, message: str, statistic: float | None = None, threshold: float | None = None
) -> CheckResult:
    status = CheckStatus.FAILED
    return CheckResult(check_id, status, _to_finite(statistic), _to_finite(threshold), message)


def report_skip(check_id: str, message: str) -> CheckResult:
    return CheckResult(check_id, CheckStatus.SKIPPED, None, None, message)


def format_loss_difference(value: float) -> str:
    """Format with a sign and 3 decimals, or with up to 6 if fewer would round it to 0."""
    decimal_count = next((count for count in range(3, 7) if round(value, count)), 3)
    return f"{value:+z.{decimal_count}f}"


def _to_finite(value: float | None) -> float | None:
    # JSON has no infinity and no NaN, and `json` rejects NumPy's integers.
    return float(value) if value is not None and math.isfinite(value) else None
