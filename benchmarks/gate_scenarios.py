"""Scenarios for a year of monthly exports from a simulated clinic, with and without data errors.

A scenario's name and `repr(clinic)` seed its data, so changing either invalidates the baseline.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, logit

MONTH_COUNT = 12
ONSET_MONTH = 4  # the first month with a data error
WARDS = ["north", "south", "east"]


@dataclass(frozen=True)
class Clinic:
    size: int  # the initial row count; the year adds as many again
    is_wide: bool  # 36 features, or else 5
    rate: float  # the event rate
    has_id: bool
    is_dated: bool = False

    def format_spec(self):
        columns = [
            "age = {}",
            "pulse = {}",
            "smoker = {}",
            'sex = { kind = "category", levels = ["f", "m"] }',
            'ward = { kind = "category", open = true, levels = ["north", "south", "east"] }',
        ]
        if self.is_wide:
            columns += [f"lab{index} = {{}}" for index in range(31)]
        header = 'sources = ["exports/*.parquet"]\n'
        if self.has_id:
            header += 'id = "patient"\ngroup = "patient"\n'
        if self.is_dated:
            header += 'time = "admitted"\n'
        target = '[target]\ncolumn = "outcome"\nevent = "died"\nnon_event = "lived"\n'
        return f"{header}{target}[columns]\n" + "\n".join(columns)

    def simulate_rows(self, scenario, month, row_count, rng):
        """Return one month's rows, with two columns that no export has.

        `true_probability` is the event's probability. `draw` is uniform on [0, 1), and lets a
        scenario select the same rows in every month.
        """
        z = rng.standard_normal((33, row_count))
        frame = pd.DataFrame(
            {
                "age": (60 + 12 * z[0] + scenario.monthly_age_drift * month).round(),
                "pulse": (80 + 12 * z[1]).round(),
                "smoker": 1.0 * (rng.random(row_count) < 0.3),
                "sex": rng.choice(["f", "m"], row_count),
                "ward": rng.choice(scenario.list_wards(month), row_count),
            }
        )
        if self.is_wide:
            frame = frame.join(pd.DataFrame(z[2:].T.round(2)).add_prefix("lab"))
        slope_drift = scenario.monthly_age_slope_drift * month
        logits = compute_true_logits(frame) + slope_drift * (frame["age"] - 60)
        if self.is_wide:
            frame["lab1"] = frame["lab1"].mask(rng.random(row_count) < 0.1)
        probabilities = expit(logits + self._solve_intercept(scenario.compute_odds_ratio(month)))
        event_mask = rng.random(row_count) < probabilities
        draws = rng.random(row_count)
        if self.is_dated:
            first_day = 30 * month - 30 if month else -365  # the first export covers a year
            days = np.linspace(first_day, 30 * month, row_count, endpoint=False)
            dates = np.datetime64("2025-01-01") + days.astype(int).astype("m8[D]")
            frame["admitted"] = dates.astype(str)
        labels = np.where(event_mask, "died", "lived")
        return frame.assign(outcome=labels, true_probability=probabilities, draw=draws)

    def _solve_intercept(self, odds_ratio):
        """Return the intercept at which the marginal odds are `odds_ratio` times `rate`'s."""
        logit_sd = 1.6 if self.is_wide else 1.38
        logits = 0.68 + logit_sd * np.random.default_rng(0).standard_normal(20_000)
        target_rate = expit(logit(self.rate) + np.log(odds_ratio))
        return brentq(lambda intercept: expit(logits + intercept).mean() - target_rate, -12, 12)


def compute_true_logits(frame):
    lab_values = frame.filter(like="lab").fillna(0)
    logits = 0.075 * (frame["age"] - 60) + 0.07 * (frame["pulse"] - 80) + 1.2 * frame["smoker"]
    logits += 0.3 * (frame["sex"] == "m") + 0.5 * (frame["ward"] == "south")
    return logits + lab_values @ (0.6 * 0.7 ** np.arange(lab_values.shape[1]))


@dataclass(frozen=True)
class Scenario:
    # Maps the rows so far and the month to a frame, or to a dictionary of frames by file name.
    build_export: Callable = lambda frame, month: frame
    is_rolling: bool = False
    compute_odds_ratio: Callable = lambda month: 1.0
    monthly_age_drift: float = 0.0  # in years
    monthly_age_slope_drift: float = 0.0
    list_wards: Callable = lambda month: WARDS
    settings: dict = field(default_factory=dict)


def compute_drifting_odds_ratio(month):
    return (7 / 3) ** (month / MONTH_COUNT)  # from 30% to 50%


def compute_step_odds_ratio(month):
    return 1.69 if month >= ONSET_MONTH else 1.0  # from 30% to 42%


def recompute_ages(frame, month):
    return frame.assign(age=frame["age"] + 0.1 * (month - frame["month"]))


def build_cumulative_files(frame, month):
    return {
        f"2027-{file_month + 1:02}": recompute_ages(frame[frame["month"] <= file_month], file_month)
        for file_month in range(max(month - 2, 0), month + 1)
    }


def flip_labels(frame, row_mask):
    flipped_labels = frame["outcome"].map({"died": "lived", "lived": "died"})
    return frame.assign(outcome=frame["outcome"].mask(row_mask, flipped_labels))


def mislabel_until_onset(frame, month):
    mislabeled_mask = frame["draw"].where(frame["month"] == 0).rank() <= 15
    return flip_labels(frame, mislabeled_mask & (month < ONSET_MONTH))


def delay_non_events(frame, month):
    pending_mask = ~is_event(frame) & (frame["month"] == month) & (month >= ONSET_MONTH)
    return frame.assign(outcome=frame["outcome"].mask(pending_mask))


def correct_pulses_gradually(frame, month):
    return frame.assign(pulse=frame["pulse"] + 10 * (frame["draw"] > 0.9 + 0.008 * month))


def reuse_patient_ids(frame, month):
    readmitted_mask = (frame["draw"] < 0.1) & (frame["month"] > 0)
    return frame.assign(patient=frame["patient"].mask(readmitted_mask, frame["patient"] // 3))


def renumber_rows(frame, month):
    return frame.assign(patient=np.arange(len(frame)))


def shuffle_rows(frame, month):
    return frame.sample(frac=1, random_state=month)


VALID_SCENARIOS = {
    "growth": Scenario(),
    "growth, in any order": Scenario(shuffle_rows),
    "a rolling window": Scenario(is_rolling=True),
    "a rolling window, in any order": Scenario(shuffle_rows, is_rolling=True),
    "a rolling window whose ID is the row number": Scenario(renumber_rows, is_rolling=True),
    "a drifting event rate": Scenario(compute_odds_ratio=compute_drifting_odds_ratio),
    "a drifting event rate, rolling": Scenario(
        compute_odds_ratio=compute_drifting_odds_ratio, is_rolling=True
    ),
    "a step in the event rate": Scenario(compute_odds_ratio=compute_step_odds_ratio),
    "an ageing population": Scenario(monthly_age_drift=0.5),
    "an effect that grows": Scenario(monthly_age_slope_drift=0.003),
    "ages worked out afresh": Scenario(recompute_ages),
    "cumulative files, with ages afresh": Scenario(build_cumulative_files),
    "15 outcomes corrected": Scenario(mislabel_until_onset),
    "readings corrected": Scenario(correct_pulses_gradually),
    "survivals recorded late": Scenario(delay_non_events),
    "readmissions": Scenario(reuse_patient_ids),
    "a new ward": Scenario(
        list_wards=lambda month: [*WARDS, "west"] if month >= ONSET_MONTH else WARDS
    ),
}


def is_new(frame):
    return frame["month"] >= ONSET_MONTH


def is_event(frame):
    return frame["outcome"] == "died"


def corrupt_new_rows(**transforms):
    """Return a `build_export` that sets each named column to `transform(frame)` after the onset."""

    def build_export(frame, month):
        columns = {
            name: frame[name].mask(is_new(frame), transform(frame))
            for name, transform in transforms.items()
        }
        return frame.assign(**columns)

    return build_export


def flip_labels_where(select_rows):
    """Return a `build_export` that flips the labels in the mask `select_rows(frame)`."""
    return lambda frame, month: flip_labels(frame, select_rows(frame))


def shift_by_one_row(name):
    return lambda frame: np.roll(frame[name], 1)


def clear_new_events(frame, month):
    return frame.assign(outcome=frame["outcome"].mask(is_new(frame), "lived"))


def sort_and_truncate(frame, month):
    """Drop 82% of the events, as truncating a sorted export at 85% does at a rate of 18%."""
    sorted_frame = frame.sort_values("outcome", ascending=False, kind="stable")
    return sorted_frame[: len(frame) - int(0.82 * is_event(frame).sum())]


def unlabel_old_events(frame, month):
    unlabeled_mask = is_event(frame) & ~is_new(frame) & (frame["draw"] < 0.8)
    return frame.assign(outcome=frame["outcome"].mask(unlabeled_mask))


def drop_events_gradually(frame, month):
    return frame[~(is_event(frame) & (frame["draw"] < 0.07 * (month - ONSET_MONTH + 1)))]


def insert_outlier(frame, month):
    return frame.assign(pulse=frame["pulse"].mask(frame.index == frame.index[5], 9999))


def oversample_events(frame, month):
    duplicates = frame[is_event(frame)].sample(len(frame) // 2, replace=True, random_state=month)
    return shuffle_rows(pd.concat([frame, duplicates]), month)


CORRUPT_SCENARIOS = {
    "sorted by outcome and cut": Scenario(sort_and_truncate),
    "new cases all lived": Scenario(clear_new_events),
    "new cases all lived, rolling": Scenario(clear_new_events, is_rolling=True),
    "new cases all lived, with ages afresh": Scenario(
        lambda frame, month: recompute_ages(clear_new_events(frame, month), month)
    ),
    "most new deaths recorded as lived, rolling": Scenario(
        flip_labels_where(lambda frame: is_new(frame) & is_event(frame) & (frame["draw"] < 0.7)),
        is_rolling=True,
    ),
    "new deaths left out": Scenario(lambda frame, month: frame[~(is_new(frame) & is_event(frame))]),
    "a third of new survivals recorded as died": Scenario(
        flip_labels_where(lambda frame: is_new(frame) & ~is_event(frame) & (frame["draw"] < 1 / 3))
    ),
    "80% of old deaths blank": Scenario(unlabel_old_events),
    "7% of deaths lost each month": Scenario(drop_events_gradually),
    "half of old deaths rewritten": Scenario(
        flip_labels_where(lambda frame: is_event(frame) & (frame["draw"] < 0.5))
    ),
    "codes swapped": Scenario(flip_labels_where(lambda frame: frame["draw"] >= 0)),
    "codes swapped in new cases": Scenario(flip_labels_where(is_new)),
    "new outcomes a row out, rolling": Scenario(
        corrupt_new_rows(outcome=shift_by_one_row("outcome")), is_rolling=True
    ),
    "one column sorted alone": Scenario(
        lambda frame, month: frame.assign(age=np.sort(frame["age"]))
    ),
    "new ages a row out, rolling": Scenario(
        corrupt_new_rows(age=shift_by_one_row("age")), is_rolling=True
    ),
    "a new unit": Scenario(corrupt_new_rows(pulse=lambda frame: frame["pulse"] / 60)),
    "a new offset": Scenario(corrupt_new_rows(pulse=lambda frame: frame["pulse"] + 30)),
    "a flag reversed, rolling": Scenario(
        corrupt_new_rows(smoker=lambda frame: 1 - frame["smoker"]), is_rolling=True
    ),
    "a scale reversed": Scenario(corrupt_new_rows(pulse=lambda frame: 160 - frame["pulse"])),
    "two columns swapped": Scenario(
        corrupt_new_rows(age=lambda frame: frame["pulse"], pulse=lambda frame: frame["age"])
    ),
    "a column gone blank, rolling": Scenario(
        corrupt_new_rows(age=lambda frame: np.nan), is_rolling=True
    ),
    "999 for a missing reading": Scenario(
        corrupt_new_rows(pulse=lambda frame: frame["pulse"].mask(frame["draw"] < 0.08, 999))
    ),
    "0 for a missing reading": Scenario(
        lambda frame, month: frame.assign(pulse=frame["pulse"].mask(frame["draw"] < 0.2, 0))
    ),
    "a leak": Scenario(lambda frame, month: frame.assign(smoker=1.0 * is_event(frame))),
    "one pulse of 9999": Scenario(insert_outlier),
    "appended to itself": Scenario(lambda frame, month: pd.concat([frame, frame])),
    "events oversampled": Scenario(oversample_events),
    "sga with a step of 0.3": Scenario(
        settings={"optimizer": "sga", "step_size": 0.3, "epochs": 20}
    ),
}

# These errors change neither the old rows nor any feature's distribution, so even an oracle test,
# which knows the error, needs enough rows. It compares one quantity between the new rows and the
# first export: the event rate, a feature's coefficient, or the slope of the true logit.
ORACLE_TESTS = {
    "new cases all lived": "rate",
    "new cases all lived, rolling": "rate",
    "new cases all lived, with ages afresh": "rate",
    "most new deaths recorded as lived, rolling": "rate",
    "new deaths left out": "rate",
    "a third of new survivals recorded as died": "rate",
    "new outcomes a row out, rolling": "true_logit",
    "new ages a row out, rolling": "age",
    "a scale reversed": "pulse",
}
