"""The text about the served predictions, formatted from typed values."""

from collections.abc import Iterator

from logitflow.evaluation.subgroups import describe_miscalibration
from logitflow.monitoring.alarms import MIN_ROW_COUNT
from logitflow.store.quality_records import ServedAlarm, ServedMetrics, ServedQuality
from logitflow.text import format_count, format_list, format_percent


def describe_served(quality: ServedQuality) -> str:
    sentences = list(_describe_alarms(quality)) or [_describe_without_alarm(quality)]
    if quality.stale_since:
        sentences.insert(
            len(sentences) if quality.alarms else 0,
            f"The predictions after {quality.stale_since} could not be tested: their outcomes are "
            "due, and the sources have none that is new. Check that the sources are current, and "
            "that their ids match those that are scored.",
        )
    ratio = quality.observed_over_expected
    if ratio and ratio.high < 1 and not quality.is_excess_risk_tested:
        sentences.append(
            "There are fewer events than predicted. That could not be tested: the cases were "
            "scored late in outcome_after, so those with an early event may never have been scored."
        )
    if quality.is_backtest:
        sentences.append("This is a backtest: they were scored after outcome_after had passed.")
    return " ".join(sentences)


def format_window(name: str) -> str:
    return "the latest day" if name == "1" else f"the latest {name} days"


def _describe_alarms(quality: ServedQuality) -> Iterator[str]:
    """Describe each metric's alarm once, in its widest scope."""
    alarms: dict[str, ServedAlarm] = {}
    for alarm in quality.alarms:
        alarms.setdefault(alarm.metric, alarm)
    subgroup_alarm = alarms.pop("subgroup", None)
    scopes = [
        ("", quality),
        *((f" of {format_window(window.name)}", window) for window in quality.windows),
        *((f" of version {version.name}", version) for version in quality.versions),
    ]
    for scope, metrics in scopes:
        clauses = [
            _describe_shortfall(alarm, metrics)
            for alarm in alarms.values()
            if alarm.name == metrics.name
        ]
        if clauses:
            yield f"In {metrics.case_count:,} served cases{scope}, {'; '.join(clauses)}."
    if subgroup_alarm:
        yield "A subgroup of the served cases falls short."
        yield describe_miscalibration(quality.subgroups)


def _describe_shortfall(alarm: ServedAlarm, metrics: ServedMetrics) -> str:
    value = getattr(metrics, alarm.metric).value
    if alarm.metric == "auc":
        return f"the AUC is {value:.2f}, against {metrics.validation_auc:.2f} in validation"
    if alarm.metric == "log_loss":
        baseline = metrics.validation_log_loss
        return f"the log loss is {value:.3f}, against {baseline:.3f} in validation"
    expected, observed = metrics.expected_rate, metrics.expected_rate * value
    return (
        f"the risks were too {'low' if value > 1 else 'high'}: {format_percent(expected)} "
        f"predicted, {format_percent(observed)} observed"
    )


def _describe_without_alarm(quality: ServedQuality) -> str:
    cases = format_count(quality.case_count, "served case")
    if quality.case_count < MIN_ROW_COUNT:
        counts = {
            "with a usable outcome": quality.case_count,
            "immature or unlabeled": quality.immature_count,
            "with an outcome that was already known": quality.known_count,
        }
        details = [f"{format_count(n, 'case')} {label}" for label, n in counts.items() if n]
        predictions = format_count(quality.prediction_count, "logged prediction")
        matches = format_list(details) if details else "no matching case"
        return f"The {predictions} could not be tested yet: the sources have {matches}."
    if not quality.validation_auc > 0:
        return f"{cases} could not be tested, since their versions' metrics are lost."
    if quality.shortfalls or any(version.shortfalls for version in quality.versions):
        return f"Earlier ones among {cases} fell short of validation, and the latest do not."
    auc = ""
    if quality.auc:
        auc = f": the AUC is {quality.auc.value:.2f}, against {quality.validation_auc:.2f}"
    latest = f" Their latest period began {quality.periods[-1].name}." if quality.periods else ""
    return f"{cases} show no significant shortfall from validation{auc}.{latest}"
