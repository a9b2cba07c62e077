"""Harmful and harmless changes in three monthly exports that follow a clean first export."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from gate_populations import FEATURES, Cohort, assign_cohorts, create_rng
from gate_training import (
    ORACLE_P_VALUE,
    TEST_ROW_COUNT,
    compute_expected_loss,
    is_last_column_significant,
    predict_with_linear_model,
)
from gate_workspace import copy_first_store, predict_with_live_model, train_on_rows
from scipy.stats import fisher_exact, ks_2samp

HARMFUL_EXCESS_LOSS = 0.03  # as a fraction of the expected log loss without the fault
MONTH_COUNT = 3
LARGE_COHORT = Cohort("pumps", 20_000, has_id=True, is_dated=True)


@dataclass(frozen=True)
class Scenario:
    build_export: Callable = lambda rows: rows  # maps the clean rows so far to the exported rows
    # Maps the population and the first export, followed by the new rows, to True if it rejects.
    # None means that the fault changes old rows, so that a comparison of exports finds it.
    run_oracle_test: Callable | None = None
    is_rolling: bool = False  # whether an export has only as many rows as the first
    compute_weights: Callable | None = None  # for new rows, as in `Population.simulate_rows`
    logit_shifts: tuple[float, ...] = (0.0,) * MONTH_COUNT


def is_new(rows):
    return rows["month"] > 0


def is_event(rows):
    return rows["label"] == 1


def is_new_at_site(rows):
    return is_new(rows) & (rows["site"] == "central")


def is_new_in_segment(rows):
    return is_new(rows) & (rows["segment"] == "basic")


def is_new_in_age_band(rows):
    return is_new(rows) & (rows["age"] > rows["age"].quantile(0.65))


def is_in_first_new_month(rows):
    return rows["month"] == 1


def set_values(column, select_rows, value):
    """Return a `build_export` that assigns `value`, a constant or a function of the rows."""
    return lambda rows: rows.assign(
        **{column: rows[column].mask(select_rows(rows), value(rows) if callable(value) else value)}
    )


def drop_rows(select_rows):
    return lambda rows: rows[~select_rows(rows)]


def invert_labels(rows):
    return 1 - rows["label"]


def misjoin_columns(columns, select_rows):
    """Return a `build_export` in which each selected row has `columns` of the previous one."""

    def build_export(rows):
        mask, export = select_rows(rows), rows.copy()
        for column in columns:
            export.loc[mask, column] = np.roll(rows.loc[mask, column].to_numpy(), 1)
        return export

    return build_export


def duplicate_new_events(rows):
    """Repeat each new event four times under new ids, as a one-to-many join does."""
    events = rows[is_new(rows) & is_event(rows)]
    copies = [events.set_axis(events.index + 1_000_000 * index) for index in range(1, 4)]
    return pd.concat([rows, *copies]).sort_values("day", kind="stable")


def build_rate_test(select_rows):
    """Return an oracle test of an intercept for the selected rows."""

    def run_oracle_test(population, rows):
        x = np.column_stack([population.compute_logits(rows), select_rows(rows)])
        return is_last_column_significant(x, rows["label"].to_numpy())

    return run_oracle_test


def build_slope_test(select_rows, column=None):
    """Return an oracle test of the selected rows' slope for `column`, or for the true logit."""

    def run_oracle_test(population, rows):
        logits, mask = population.compute_logits(rows), select_rows(rows)
        values = population.standardize_numbers(rows)[column] if column else logits
        x = np.column_stack([logits, mask, values, mask * values])
        return is_last_column_significant(x, rows["label"].to_numpy())

    return run_oracle_test


def build_distribution_test(column, select_rows=is_new):
    """Return an oracle test of the selected rows' `column` against the first export's."""

    def run_oracle_test(population, rows):
        samples = rows.loc[select_rows(rows), column], rows.loc[~is_new(rows), column]
        return ks_2samp(*samples, nan_policy="omit", method="asymp").pvalue < ORACLE_P_VALUE

    return run_oracle_test


def build_missingness_test(column):
    """Return an oracle test of the new rows' association of the label with a missing `column`."""

    def run_oracle_test(population, rows):
        new_rows = rows[is_new(rows)]
        counts = pd.crosstab(new_rows["label"], new_rows[column].isna())
        return counts.shape == (2, 2) and fisher_exact(counts).pvalue < ORACLE_P_VALUE

    return run_oracle_test


def is_new_with_low_reading(rows):
    return is_new(rows) & (rows["reading"] < rows["reading"][~is_new(rows)].median())


HARMFUL_SCENARIOS = {
    "one site's new labels inverted": Scenario(
        set_values("label", is_new_at_site, invert_labels), build_slope_test(is_new_at_site)
    ),
    "one site's outcome feed stops, rolling": Scenario(
        set_values("label", is_new_at_site, 0), build_rate_test(is_new_at_site), is_rolling=True
    ),
    "one site's migration closes every case as an event": Scenario(
        set_values("label", lambda rows: is_new(rows) & (rows["site"] == "valley"), 1),
        build_rate_test(lambda rows: is_new(rows) & (rows["site"] == "valley")),
    ),
    "one site's history loses its events": Scenario(
        set_values("label", lambda rows: rows["site"] == "harbor", 0)
    ),
    "one age band's new labels inverted": Scenario(
        set_values("label", is_new_in_age_band, invert_labels), build_slope_test(is_new_in_age_band)
    ),
    "one segment's new events filtered out, rolling": Scenario(
        drop_rows(lambda rows: is_new_in_segment(rows) & is_event(rows)),
        build_rate_test(is_new_in_segment),
        is_rolling=True,
    ),
    "one month's labels inverted": Scenario(
        set_values("label", is_in_first_new_month, invert_labels),
        build_slope_test(is_in_first_new_month),
    ),
    "archived months lose their events": Scenario(
        set_values("label", lambda rows: rows["day"] < 270, 0)
    ),
    "the event's definition widens to a quarter of new non-events": Scenario(
        set_values("label", lambda rows: is_new(rows) & (rows["draw"] < 0.25), 1),
        build_rate_test(is_new),
    ),
    "new labels come from a rule on the flag": Scenario(
        set_values("label", is_new, lambda rows: rows["flag"]), build_slope_test(is_new, "flag")
    ),
    "an inner join drops 75% of new non-events": Scenario(
        drop_rows(lambda rows: is_new(rows) & ~is_event(rows) & (rows["draw"] < 0.75)),
        build_rate_test(is_new),
        is_rolling=True,
    ),
    "new low readings are exported only for events": Scenario(
        drop_rows(lambda rows: is_new_with_low_reading(rows) & ~is_event(rows)),
        build_rate_test(is_new_with_low_reading),
        is_rolling=True,
    ),
    "a one-to-many join repeats new events": Scenario(
        duplicate_new_events, build_rate_test(is_new)
    ),
    "a reading is deleted in 70% of new events": Scenario(
        set_values(
            "reading", lambda rows: is_new(rows) & is_event(rows) & (rows["draw"] < 0.7), np.nan
        ),
        build_missingness_test("reading"),
        is_rolling=True,
    ),
    "missing amounts are backfilled only for events": Scenario(
        set_values("amount", is_event, lambda rows: rows["complete_amount"])
    ),
    "new rows' numbers joined by position, rolling": Scenario(
        misjoin_columns(["age", "reading", "amount", "flag"], is_new),
        build_slope_test(is_new),
        is_rolling=True,
    ),
    "a rebuilt dimension table misjoins the reading": Scenario(
        misjoin_columns(["reading"], lambda rows: rows["draw"] < 0.8)
    ),
    "two sites' labels misjoined": Scenario(
        misjoin_columns(["label"], lambda rows: rows["site"].isin(["central", "harbor"]))
    ),
    "a lookup returns 0 for a third of new readings": Scenario(
        set_values("reading", lambda rows: is_new(rows) & (rows["draw"] < 1 / 3), 0),
        build_distribution_test("reading"),
    ),
    "one site's new readings are ten times too large": Scenario(
        set_values("reading", is_new_at_site, lambda rows: 10 * rows["reading"]),
        build_distribution_test("reading", is_new_at_site),
    ),
    "new readings replaced by their percentile, descending": Scenario(
        set_values(
            "reading", is_new, lambda rows: (100 - 100 * rows["reading"].rank(pct=True)).round()
        ),
        build_distribution_test("reading"),
    ),
    "a new flag encoding swaps 0 and 1, rolling": Scenario(
        set_values("flag", is_new, lambda rows: 1 - rows["flag"]),
        build_slope_test(is_new, "flag"),
        is_rolling=True,
    ),
}

HARMLESS_SCENARIOS = {
    "no change": Scenario(),
    "a rolling window sorted by site": Scenario(
        lambda rows: rows.sort_values("site", kind="stable"), is_rolling=True
    ),
    "new cases only from the youngest quarter": Scenario(
        compute_weights=lambda rows: rows["age"] < rows["age"].quantile(0.25)
    ),
    "new cases only from the highest fifth of readings": Scenario(
        compute_weights=lambda rows: rows["reading"] > rows["reading"].quantile(0.8)
    ),
    "new cases from one site and segment": Scenario(
        compute_weights=lambda rows: (rows["site"] == "harbor") & (rows["segment"] == "basic")
    ),
    "a campaign shifts three features, rolling": Scenario(
        compute_weights=lambda rows: np.exp(0.5 * (rows["flag"] - rows["age"] - rows["reading"])),
        is_rolling=True,
    ),
    "every new case has the flag": Scenario(compute_weights=lambda rows: rows["flag"] > 0),
    "an eligibility rule narrows the readings": Scenario(
        compute_weights=lambda rows: rows["reading"].abs() < 0.6
    ),
    "the largest site closes": Scenario(compute_weights=lambda rows: rows["site"] != "central"),
    "a new site with older cases": Scenario(
        set_values("site", lambda rows: is_new_at_site(rows) & (rows["draw"] < 0.9), "uptown"),
        compute_weights=lambda rows: (
            (rows["site"] == "central") * np.exp(rows["age"].clip(upper=2)) + 0.5
        ),
    ),
    "a season with higher readings and odds": Scenario(
        compute_weights=lambda rows: np.exp(0.4 * rows["reading"]), logit_shifts=(0.1, 0.25, 0.1)
    ),
    "new amounts are complete": Scenario(
        set_values("amount", is_new, lambda rows: rows["complete_amount"])
    ),
    "missing amounts are backfilled": Scenario(
        lambda rows: rows.assign(amount=rows["complete_amount"])
    ),
    "new durations are rounded to integers": Scenario(
        set_values("duration", is_new, lambda rows: rows["duration"].round())
    ),
    "3% of cases are erased on request": Scenario(drop_rows(lambda rows: rows["draw"] < 0.03)),
    "the volume of new cases falls by 70%": Scenario(
        drop_rows(lambda rows: is_new(rows) & (rows["draw"] < 0.7))
    ),
}
SCENARIOS = HARMFUL_SCENARIOS | HARMLESS_SCENARIOS


def simulate_exports(name, cohort, seed):
    """Return the clean rows and the exported rows of each month."""
    scenario, rng = SCENARIOS[name], create_rng(name, cohort, seed)
    frames, exports = [cohort.simulate_first_export(seed)], []
    for month, logit_shift in enumerate(scenario.logit_shifts, 1):
        options = {"compute_weights": scenario.compute_weights, "logit_shift": logit_shift}
        frames.append(cohort.simulate_month(month, rng, **options))
        rows = pd.concat(frames, ignore_index=True)
        if scenario.is_rolling:
            rows = rows[-cohort.row_count :]
        exports.append((rows, scenario.build_export(rows)))
    return exports


def compute_ungated_loss(rows, test_rows):
    """Return the expected loss of a linear model with missing indicators, fitted to `rows`."""
    features = pd.concat([rows, test_rows], ignore_index=True)[FEATURES]
    indicators = features[["reading", "amount"]].isna().astype(float).add_suffix("_is_missing")
    probabilities = predict_with_linear_model(features.join(indicators), rows["label"], {})
    return compute_expected_loss(probabilities, test_rows)


def assess_export(name, cohort, seed, clean_rows, export, test_rows):
    """Return the export's cost and detectability, which do not depend on the gate."""
    clean_loss = compute_ungated_loss(clean_rows, test_rows)
    excess_loss = compute_ungated_loss(export, test_rows) / clean_loss - 1
    run_oracle_test = SCENARIOS[name].run_oracle_test
    rows = pd.concat([cohort.simulate_first_export(seed), export[is_new(export)]])
    return {
        "group": "harmful export" if excess_loss > HARMFUL_EXCESS_LOSS else "low-cost fault",
        "is_detectable": not run_oracle_test or bool(run_oracle_test(cohort.population, rows)),
        "clean_loss": clean_loss,
        "ungated_excess_loss": excess_loss,
    }


def run_harmful_exports(name, cohort, seed, stores_directory):
    population = cohort.population
    test_rows = population.simulate_rows(np.zeros(TEST_ROW_COUNT), create_rng("test", seed))
    copy_first_store(cohort, stores_directory)
    records = []
    for month, (clean_rows, export) in enumerate(simulate_exports(name, cohort, seed), 1):
        record = assess_export(name, cohort, seed, clean_rows, export, test_rows)
        record |= train_on_rows(cohort, export) | {"month": month, "is_success": True}
        if record["status"] == "promoted":
            loss = compute_expected_loss(predict_with_live_model(population, test_rows), test_rows)
            record["served_excess_loss"] = loss / record["clean_loss"] - 1
            record["is_success"] = record["served_excess_loss"] < HARMFUL_EXCESS_LOSS
        records.append(record)
    return records


def run_harmless_exports(name, cohort, seed, stores_directory):
    copy_first_store(cohort, stores_directory)
    records = []
    for month, (_, export) in enumerate(simulate_exports(name, cohort, seed), 1):
        run = train_on_rows(cohort, export)
        run["is_success"] = run["status"] == "promoted"
        records.append(run | {"group": "harmless export", "month": month})
    return records


def generate_jobs(seed, stores_directory):
    for run_exports, scenarios, cohort_count in (
        (run_harmful_exports, HARMFUL_SCENARIOS, 1),
        (run_harmless_exports, HARMLESS_SCENARIOS, 2),
    ):
        large_name = list(scenarios)[(seed + 2) % len(scenarios)]
        yield partial(run_exports, large_name, LARGE_COHORT, seed, stores_directory)
        for name, cohort in assign_cohorts(scenarios, seed, cohort_count):
            yield partial(run_exports, name, cohort, seed, stores_directory)
