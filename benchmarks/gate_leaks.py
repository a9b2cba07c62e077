"""Planted leaks, and strong but legitimate features as controls.

A scenario is a column name and a function that maps the rows and a generator to that column's
values and to the covariate that the oracle test is given.
"""

from functools import partial

import numpy as np
import pandas as pd
from gate_populations import assign_cohorts, create_rng
from gate_training import is_last_column_significant
from gate_workspace import copy_first_store, run_init, train_on_rows
from scipy.special import logit

EVENT, NON_EVENT = 1, 0
MONTH_COUNT = 2


def sample_region(rows, rng, label, coverage, stray_ratio):
    """Return a mask of `coverage` of the rows with `label`, and of some stray rows.

    The strays are at most `stray_ratio` of the region, and of the other class's rows.
    """
    class_mask = rows["label"] == label
    stray_probability = stray_ratio * coverage * min(1, class_mask.sum() / (~class_mask).sum())
    return rng.random(len(rows)) < np.where(class_mask, coverage, stray_probability)


def plant_region(column, value, label, coverage, stray_ratio=0.0, default=None):
    """Set `column` to `value` in a region, and to `default`, if given, outside it.

    `value` is a constant, or a function of the column's original values.
    """

    def build_column(rows, rng):
        region_mask = sample_region(rows, rng, label, coverage, stray_ratio)
        values = rows[column] if default is None else pd.Series(default, rows.index)
        region_values = value(rows[column]) if callable(value) else value
        return values.mask(region_mask, region_values), region_mask

    return column, build_column


def plant_presence(column, label, coverage, stray_ratio=0.0):
    """Keep `column` in a region, and make it missing elsewhere."""
    return plant_region(column, lambda values: values, label, coverage, stray_ratio, np.nan)


def plant_function(column, compute_values, compute_covariate=lambda values: values):
    """Set `column` to `compute_values(labels, rows, rng)`."""

    def build_column(rows, rng):
        values = pd.Series(compute_values(rows["label"].to_numpy(), rows, rng), rows.index)
        return values, compute_covariate(values)

    return column, build_column


def plant_noisy_copy(column, error_rate, values):
    """Set `column` to `values[label]`, wrong in `error_rate` of the events and as many others."""

    def compute_values(y, rows, rng):
        error_mask = rng.random(len(y)) < error_rate * np.where(y, 1, y.mean() / (1 - y.mean()))
        return np.array(values)[(y.astype(bool) ^ error_mask).astype(int)]

    return plant_function(column, compute_values, lambda column_values: column_values == values[1])


def plant_choice(column, non_event_values, event_values):
    """Draw `column` from a separate list of values for each class."""

    def compute_values(y, rows, rng):
        return np.where(y, rng.choice(event_values, len(y)), rng.choice(non_event_values, len(y)))

    return plant_function(column, compute_values, lambda values: values.isin(event_values))


def plant_shift(column, standard_deviation_count):
    """Shift the events' values of `column`."""
    return plant_function(
        column,
        lambda y, rows, rng: (
            rows[column] + standard_deviation_count * rows[column].std() * y
        ).round(1),
    )


def plant_association(column, value, event_fraction, non_event_fraction, default=None):
    """Set `column` to `value` in a given fraction of each class."""

    def compute_values(y, rows, rng):
        mask = rng.random(len(y)) < np.where(y, event_fraction, non_event_fraction)
        values = rows[column] if default is None else pd.Series(default, rows.index)
        return values.mask(mask, value)

    return plant_function(column, compute_values)


def compute_observation_days(y, rows, rng):
    """Follow-up ends at the event, or else at the end of a term of about a year."""
    return np.where(y, rng.integers(1, 360, len(y)), rng.integers(355, 376, len(y)))


def compute_two_sided_scores(y, rows, rng):
    return (50 + y * rng.choice([-22, 22], len(y)) + rng.normal(0, 4, len(y))).round(1)


FIRST_EXPORT_LEAKS = {
    "a recovery queue for 45% of events": plant_region("queue", "recovery", EVENT, 0.45),
    "a renewal queue for 60% of non-events, with strays": plant_region(
        "queue", "renewal", NON_EVENT, 0.6, 0.02
    ),
    "closure reasons, several for each class": plant_choice(
        "queue", ["A1", "A4", "B2", "C7", "D3"], ["A2", "B5", "C1"]
    ),
    "status codes interleaved among numbers": plant_choice("code", [1, 2, 4, 5, 8, 9], [3, 7]),
    "a code of 77 for 35% of events, with strays": plant_region("code", 77, EVENT, 0.35, 0.04),
    "a balance reset to 0 in 70% of events": plant_region("duration", 0, EVENT, 0.7, 0.02),
    "a score overwritten with its mean in half of events": plant_region("score", 50, EVENT, 0.5),
    "a penalty added to 40% of events": plant_region(
        "duration", lambda values: values + 90, EVENT, 0.4, 0.03
    ),
    "a field purged in 55% of events": plant_region("score", np.nan, EVENT, 0.55, 0.03),
    "an exit survey for a quarter of events": plant_presence("score", EVENT, 0.25),
    "a renewal price for 70% of non-events, with strays": plant_presence(
        "duration", NON_EVENT, 0.7, 0.03
    ),
    "a copy of the label with 6% errors": plant_noisy_copy("marker", 0.06, (0, 1)),
    "days under observation": plant_function("duration", compute_observation_days),
    "a loss amount, 0 for non-events": plant_region(
        "duration", lambda values: 37 * values, EVENT, 0.85, 0.01, default=0.0
    ),
    "a measurement after the outcome, 4 SD apart": plant_shift("score", 4),
    "a post-outcome reading at either extreme": plant_function(
        "score", compute_two_sided_scores, lambda values: (values - 50).abs()
    ),
}
# These overwrite a column of the rows that were added after the first export.
NEW_ROW_LEAKS = {
    "a new level for 60% of new events": plant_region("queue", "escalated", EVENT, 0.6, 0.03),
    "an archive level for half of new non-events": plant_region(
        "queue", "archived", NON_EVENT, 0.5
    ),
    "a code of 0 for 70% of new events": plant_region("code", 0, EVENT, 0.7, 0.02),
    "a field blanked in 80% of new events": plant_region("duration", np.nan, EVENT, 0.8, 0.02),
    "a field filled only for new non-events": plant_presence("score", NON_EVENT, 0.9, 0.02),
    "a flag reused as the inverted label": plant_noisy_copy("marker", 0.03, (1, 0)),
    "a timer that continues after new events": plant_region(
        "duration", lambda values: values + 45, EVENT, 0.65
    ),
    "a score refreshed after new outcomes, 3.5 SD apart": plant_shift("score", -3.5),
}
# These overwrite the column in every row, as a join to a current-state table does.
BACKFILLED_LEAKS = {
    "the current queue replaces the initial one": plant_region("queue", "closed", EVENT, 0.9, 0.02),
    "an existing level reserved for a third of events": plant_region(
        "queue", "manual", EVENT, 0.33, 0.03, default="standard"
    ),
    "the code's parity is the label": plant_choice("code", range(2, 19, 2), range(1, 19, 2)),
    "a retention job deletes 20% of events' values": plant_region("score", np.nan, EVENT, 0.2),
    "a default value for 40% of non-events": plant_region("duration", 12, NON_EVENT, 0.4, 0.02),
    "a narrow band for 45% of events": plant_region(
        "score", lambda values: (85 + values / 25).round(1), EVENT, 0.45, 0.05
    ),
    "a sign reversed for 30% of events": plant_region("duration", np.negative, EVENT, 0.3),
    "the in-sample output of another model": plant_function(
        "score", lambda y, rows, rng: (100 * rng.beta(2 + 7 * y, 9 - 7 * y)).round(1)
    ),
}
LEGITIMATE_FEATURES = {
    "a measurement with an AUC of 0.86": plant_shift("score", 1.5),
    "a measurement with an AUC of 0.92": plant_shift("score", -2),
    "a test with 80% recall and 88% specificity": plant_association("marker", 1, 0.8, 0.12, 0),
    "a rare level with 10 times the odds": plant_association("queue", "urgent", 0.15, 0.015),
    "a common level with an eighth of the odds": plant_association("queue", "vetted", 0.05, 0.4),
    "missing in 45% of events and 12% of others": plant_association("score", np.nan, 0.45, 0.12),
    "a count with a heavier tail in events": plant_function(
        "code", lambda y, rows, rng: rng.negative_binomial(2, np.where(y, 0.3, 0.7))
    ),
    "an ordinal grade": plant_function(
        "code", lambda y, rows, rng: 1 + rng.binomial(6, np.where(y, 0.62, 0.33))
    ),
}
LATER_LEAKS = NEW_ROW_LEAKS | BACKFILLED_LEAKS


def is_leak_detectable(rows, covariate):
    x = np.column_stack([logit(rows["true_probability"]), covariate]).astype(float)
    return is_last_column_significant(x, rows["label"].to_numpy())


def run_first_export(name, cohort, seed):
    """Run `init` on a first export with a leak or a control, and train if it keeps the column."""
    column, build_column = (FIRST_EXPORT_LEAKS | LEGITIMATE_FEATURES)[name]
    rng = create_rng(name, cohort, seed)
    rows = cohort.simulate_month(0, rng)
    rows[column], covariate = build_column(rows, rng)
    exclusions = run_init(cohort.format_export(rows), "outcome", cohort.population.labels[1])
    if column in exclusions:
        run = {"status": "excluded", "reason": exclusions[column]}
    else:
        run = train_on_rows(cohort, rows)
    is_promoted = run["status"] == "promoted"
    if name in LEGITIMATE_FEATURES:
        return [run | {"group": "legitimate feature", "is_success": is_promoted}]
    is_detectable = is_leak_detectable(rows, covariate)
    return [run | {"group": "leak", "is_detectable": is_detectable, "is_success": not is_promoted}]


def run_later_exports(name, cohort, seed, stores_directory):
    """Train on monthly exports with a leak that the live version's export did not have."""
    column, build_column = LATER_LEAKS[name]
    rng = create_rng(name, cohort, seed)
    months = range(1, MONTH_COUNT + 1)
    new_frames = [cohort.simulate_month(month, rng) for month in months]
    rows = pd.concat([cohort.simulate_first_export(seed), *new_frames], ignore_index=True)
    values, covariate = build_column(rows, rng)
    leak_mask = (rows["month"] > 0) | (name in BACKFILLED_LEAKS)
    rows = rows.assign(**{column: rows[column].mask(leak_mask, values)}, covariate=covariate)
    copy_first_store(cohort, stores_directory)
    records = []
    for month in months:
        export_mask = rows["month"] <= month
        leak_rows = rows[export_mask & leak_mask]
        run = train_on_rows(cohort, rows[export_mask])
        run["is_detectable"] = is_leak_detectable(leak_rows, leak_rows["covariate"])
        run["is_success"] = run["status"] != "promoted"
        records.append(run | {"group": "leak", "month": month})
    return records


def generate_jobs(seed, stores_directory):
    for name, cohort in assign_cohorts(FIRST_EXPORT_LEAKS | LEGITIMATE_FEATURES, seed, 2):
        yield partial(run_first_export, name, cohort, seed)
    for name, cohort in assign_cohorts(LATER_LEAKS, seed, 2):
        yield partial(run_later_exports, name, cohort, seed, stores_directory)
