"""Whether a monitor run's alarm concerns the predictions that are served now."""

import math
from collections.abc import Sequence
from itertools import takewhile

from logitflow.store.history import HistoryEntry
from logitflow.store.records import MonitorRecord
from logitflow.store.version import Version

# A feature's drift affects the predictions if it moves them by either amount, on average.
_MIN_PROBABILITY_CHANGE = 0.01
_MIN_RELATIVE_PROBABILITY_CHANGE = 0.05  # of the minority class's mean probability


def is_alarm_active(record: MonitorRecord, live: Version, history: Sequence[HistoryEntry]) -> bool:
    """Return True if `record` has an alarm that affects the predictions of `live`.

    An alarm outlasts automatic promotions, since the schedule retrains as it monitors. A manual
    move to another version ends it.
    """
    moves = (entry for entry in reversed(history) if entry.is_move)
    later_moves = takewhile(lambda entry: entry.version != record.version, moves)
    if not record.alarm or any(entry.is_manual for entry in later_moves):
        return False
    return affects_predictions(record, live.manifest.spec.target.column)


def affects_predictions(record: MonitorRecord, target_column: str) -> bool:
    """Return False if the alarm is only for unknown labels, or features of negligible effect."""
    alarms = [row for row in record.columns if row["alarm"]]
    if record.served and record.served.alarms:
        return True
    if not alarms or any(level["fault"] for group in record.subgroups for level in group["levels"]):
        return True  # a subgroup is miscalibrated
    min_change = _MIN_PROBABILITY_CHANGE
    if math.isfinite(record.mean_probability):
        minority_probability = min(record.mean_probability, 1 - record.mean_probability)
        min_change = min(min_change, _MIN_RELATIVE_PROBABILITY_CHANGE * minority_probability)
    # Only a feature has `moves_risks`. The other rows test the predictions themselves.
    return any(
        row.get("moves_risks") is None or row["moves_risks"] >= min_change
        for row in alarms
        if row["column"] != target_column
    )
