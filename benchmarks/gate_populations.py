"""Simulated populations with known probabilities, for `gate.py safety`.

Every population has the same internal column names, so that a scenario applies to any of them.
An export has the population's own column names and labels.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit

SITES = ["central", "harbor", "airport", "valley"]
SEGMENTS = ["basic", "plus", "premium"]
QUEUES = ["standard", "priority", "partner", "manual"]
NUMERIC_FEATURES = ["age", "reading", "amount", "flag"]
# These have no effect on the label until a scenario overwrites one.
NOISE_FEATURES = ["queue", "code", "duration", "score", "marker"]
FEATURES = ["site", "segment", *NUMERIC_FEATURES, *NOISE_FEATURES]
YEAR_DAY_COUNT = 365
MONTH_DAY_COUNT = 30

_START_DATE = np.datetime64("2025-01-01")
_CANDIDATES_PER_ROW = 20  # for sampling with weights


def create_rng(*keys):
    """Return a generator that depends only on the text of `keys`."""
    return np.random.default_rng([zlib.crc32(str(key).encode()) for key in keys])


@dataclass(frozen=True)
class Population:
    event_rate: float
    labels: tuple[str, str]  # the non-event and the event
    column_names: tuple[str, ...]  # of "site", "segment" and NUMERIC_FEATURES in an export
    sample_numbers: Callable  # maps two standard normal vectors and a generator to four columns
    coefficients: tuple[float, ...]  # of NUMERIC_FEATURES, for one standard deviation
    site_effects: tuple[float, ...]
    segment_effects: tuple[float, ...]

    def sample_features(self, row_count, rng):
        z = rng.standard_normal((2, row_count))
        rows = pd.DataFrame(dict(zip(NUMERIC_FEATURES, self.sample_numbers(z, rng), strict=True)))
        return rows.astype(float).assign(
            site=rng.choice(SITES, row_count, p=[0.35, 0.3, 0.2, 0.15]),
            segment=rng.choice(SEGMENTS, row_count, p=[0.5, 0.3, 0.2]),
            queue=rng.choice(QUEUES, row_count, p=[0.55, 0.2, 0.15, 0.1]),
            code=rng.integers(1, 19, row_count).astype(float),
            duration=rng.lognormal(2.5, 0.5, row_count).round(1),
            score=rng.normal(50, 10, row_count).round(1),
            marker=1.0 * (rng.random(row_count) < 0.2),
        )

    def standardize_numbers(self, rows):
        """Return the z-scores of NUMERIC_FEATURES, with 0 for a missing value."""
        means, standard_deviations = _compute_moments(self)
        return ((rows[NUMERIC_FEATURES] - means) / standard_deviations).fillna(0)

    def compute_logits(self, rows):
        """Return the true logits without the intercept. An unlisted level has no effect."""
        logits = self.standardize_numbers(rows) @ np.array(self.coefficients)
        logits += rows["site"].map(dict(zip(SITES, self.site_effects, strict=True))).fillna(0)
        segment_effects = dict(zip(SEGMENTS, self.segment_effects, strict=True))
        return logits + rows["segment"].map(segment_effects).fillna(0)

    def simulate_rows(self, days, rng, compute_weights=None, logit_shift=0.0):
        """Return one row for each of `days`, with `label`, `true_probability` and `draw`.

        `compute_weights` maps rows with z-scores as numbers to sampling weights. It changes the
        case mix, but not the probability given the features. `draw` is uniform on [0, 1).
        """
        row_count = len(days)
        if compute_weights:
            candidates = self.sample_features(_CANDIDATES_PER_ROW * row_count, rng)
            weights = compute_weights(candidates.assign(**self.standardize_numbers(candidates)))
            sampling_keys = rng.exponential(size=len(candidates)) / (weights.to_numpy() + 1e-12)
            indices = np.sort(np.argsort(sampling_keys)[:row_count])
            rows = candidates.iloc[indices].reset_index(drop=True)
        else:
            rows = self.sample_features(row_count, rng)
        probabilities = expit(self.compute_logits(rows) + _solve_intercept(self) + logit_shift)
        return rows.assign(
            complete_amount=rows["amount"],
            amount=rows["amount"].mask(rng.random(row_count) < 0.15),
            label=1.0 * (rng.random(row_count) < probabilities),
            true_probability=probabilities,
            draw=rng.random(row_count),
            day=days,
        )

    def rename_features(self, rows):
        """Return the features of `rows` under their names in an export."""
        return rows[FEATURES].rename(columns=dict(zip(FEATURES, self.column_names, strict=False)))


@cache
def _compute_moments(population):
    numbers = population.sample_features(20_000, create_rng("moments"))[NUMERIC_FEATURES]
    return numbers.mean(), numbers.std()


@cache
def _solve_intercept(population):
    logits = population.compute_logits(population.sample_features(20_000, create_rng("intercept")))
    return brentq(lambda value: expit(logits + value).mean() - population.event_rate, -15, 15)


def sample_subscriber_numbers(z, rng):
    tenure_months = np.ceil(72 * expit(1.4 * z[0] - 0.5))
    monthly_fee = (60 + 18 * (0.3 * z[0] + 0.95 * z[1])).clip(10).round(2)
    support_calls = rng.poisson(2.0, len(z[0]))
    return tenure_months, monthly_fee, support_calls, rng.random(len(z[0])) < 0.45


def sample_borrower_numbers(z, rng):
    age = (18 + np.exp(3.05 + 0.42 * z[0])).clip(max=90).round()
    bureau_score = (680 + 55 * (0.35 * z[0] + 0.94 * z[1])).clip(300, 850).round()
    loan_amount = rng.lognormal(9.2, 0.5, len(age)).round(-2)
    return age, bureau_score, loan_amount, rng.random(len(age)) < 0.25


def sample_pump_numbers(z, rng):
    service_years = (20 * expit(1.2 * z[0])).round(1)
    temperature = (65 + 7 * (0.2 * z[0] + 0.98 * z[1])).round(1)
    vibration = rng.gamma(5, 0.6, len(z[0])).round(2)
    return service_years, temperature, vibration, rng.random(len(z[0])) < 0.3


POPULATIONS = {
    "subscribers": Population(
        event_rate=0.35,
        labels=("stayed", "cancelled"),
        column_names=("store", "plan", "tenure_months", "monthly_fee", "support_calls", "autopay"),
        sample_numbers=sample_subscriber_numbers,
        coefficients=(-1.0, 1.0, 0.5, -0.5),
        site_effects=(0, 0.3, -0.3, 0.1),
        segment_effects=(0.4, 0, -0.6),
    ),
    "borrowers": Population(
        event_rate=0.12,
        labels=("repaid", "defaulted"),
        column_names=("branch", "product", "age", "bureau_score", "loan_amount", "has_arrears"),
        sample_numbers=sample_borrower_numbers,
        coefficients=(-0.5, -1.1, 0.45, 0.55),
        site_effects=(0, -0.2, 0.4, 0),
        segment_effects=(0.3, 0, -0.5),
    ),
    "pumps": Population(
        event_rate=0.04,
        labels=("working", "broken"),
        column_names=("plant", "model", "service_years", "temperature", "vibration", "is_outdoor"),
        sample_numbers=sample_pump_numbers,
        coefficients=(0.7, 1.0, 0.5, 0.35),
        site_effects=(0, 0.4, 0, -0.4),
        segment_effects=(0, 0.3, -0.3),
    ),
}


@dataclass(frozen=True)
class Cohort:
    """A population, the row count of its first export, and the roles in its spec."""

    population_name: str
    row_count: int
    has_id: bool
    is_dated: bool

    def __str__(self):
        roles = ", id" * self.has_id + ", dated" * self.is_dated
        return f"{self.row_count:,} {self.population_name}{roles}"

    @property
    def population(self):
        return POPULATIONS[self.population_name]

    def simulate_month(self, month, rng, **options):
        """Return the first export's year for month 0, and else a month with 30% as many rows."""
        end_day = YEAR_DAY_COUNT + MONTH_DAY_COUNT * month
        start_day, row_count = 0, self.row_count
        if month:
            start_day, row_count = end_day - MONTH_DAY_COUNT, self.row_count * 3 // 10
        days = np.sort(rng.integers(start_day, end_day, row_count))
        return self.population.simulate_rows(days, rng, **options).assign(month=month)

    def simulate_first_export(self, seed):
        return self.simulate_month(0, create_rng(self, seed))

    def format_export(self, rows):
        """Return `rows` as a user's table. The id derives from the index of `rows`."""
        table = self.population.rename_features(rows)
        if self.is_dated:
            table.insert(0, "opened", (_START_DATE + rows["day"].to_numpy("m8[D]")).astype(str))
        if self.has_id:
            table.insert(0, "case_id", [f"K{7 * index + 100_003}" for index in rows.index])
        return table.assign(outcome=rows["label"].map(dict(enumerate(self.population.labels))))

    def format_spec(self):
        site, segment, *numbers = self.population.column_names
        non_event, event = self.population.labels
        lines = ['sources = ["cases.csv"]']
        if self.has_id:
            lines.append('id = "case_id"')
        if self.is_dated:
            lines.append('time = "opened"')
        lines += ["[target]", 'column = "outcome"', f'event = "{event}"']
        lines += [f'non_event = "{non_event}"', "[columns]"]
        for name, levels in {site: SITES, segment: SEGMENTS, "queue": QUEUES}.items():
            lines.append(f'{name} = {{ kind = "category", open = true, levels = {levels} }}')
        lines += [f"{name} = {{}}" for name in [*numbers, *NOISE_FEATURES] if name != "queue"]
        return "\n".join(lines)


COHORTS = [
    Cohort("subscribers", 600, has_id=False, is_dated=False),
    Cohort("borrowers", 1000, has_id=True, is_dated=True),
    Cohort("subscribers", 1000, has_id=True, is_dated=False),
    Cohort("pumps", 3000, has_id=True, is_dated=False),
    Cohort("subscribers", 800, has_id=False, is_dated=True),
    Cohort("borrowers", 1500, has_id=False, is_dated=False),
]


def assign_cohorts(scenario_names, seed, cohort_count):
    """Yield each name with `cohort_count` consecutive cohorts, which rotate with `seed`."""
    for index, name in enumerate(scenario_names, seed):
        for offset in range(cohort_count):
            yield name, COHORTS[(index + offset) % len(COHORTS)]
