"""The sentence on what interpretability costs, for the report and the terminal."""

from logitflow.evaluation.metrics import ChallengerComparison
from logitflow.report.number_formats import format_fixed
from logitflow.text import format_count, format_percent


def describe_challenger(comparison: ChallengerComparison) -> str:
    difference = comparison.log_loss_difference
    values = comparison.log_loss, comparison.served_log_loss
    losses = "log loss {} against {}".format(*map(format_fixed, values))
    losses += f", on {format_count(comparison.split_count, 'split')}"
    if difference.low > 0:
        gain = format_percent(difference.value / comparison.served_log_loss)
        return f"A separate model of boosted trees did {gain} better ({losses})."
    if difference.high < 0:
        return f"A separate model of boosted trees did worse ({losses})."
    return f"A separate model of boosted trees did not do clearly better or worse ({losses})."
