"""A dated year in which one class stands as the other until a random delay has elapsed."""

from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
from gate_populations import MONTH_DAY_COUNT, YEAR_DAY_COUNT, Cohort, create_rng
from gate_training import TEST_ROW_COUNT, is_last_column_significant
from gate_workspace import predict_with_live_model, train_on_rows, write_spec
from scipy import stats
from scipy.special import logit

MAX_RISK_ERROR = 0.15  # as a fraction of the true mean risk
SERIES_EXPORT_COUNT = 3
MIN_CHANGED_LABEL_COUNT = 10  # in one direction, for a sign test to reject at 0.1%

# Each has a mean of 1.
DISTRIBUTIONS = {
    "exponential": stats.expon(),
    "gamma": stats.gamma(4, scale=1 / 4),
    "lognormal": stats.lognorm(1, scale=np.exp(-0.5)),
    "uniform": stats.uniform(0, 2),
    "nearly fixed": stats.uniform(0.85, 0.3),
}
MEAN_DELAY_DAYS = (7, 21, 40, 60)
POPULATION_SIZES = [
    ("subscribers", 600),
    ("borrowers", 2000),
    ("subscribers", 2000),
    ("pumps", 5000),
    ("subscribers", 1000),
    ("borrowers", 1000),
    ("borrowers", 4000),
]
LARGE_POPULATION_SIZES = [("pumps", 20_000), ("subscribers", 20_000)]
# The true shift of the logit, by day.
CONTROLS = {
    "no delay, a steady rate": lambda days: 0.0 * days,
    "no delay, odds that halve over the year": lambda days: -np.log(2) * days / YEAR_DAY_COUNT,
    "no delay, odds that fall by 40% in the last quarter": lambda days: np.interp(
        days, [YEAR_DAY_COUNT - 90, YEAR_DAY_COUNT], [0, np.log(0.6)]
    ),
}


@dataclass(frozen=True)
class Delay:
    distribution_name: str
    mean_days: int
    label: int  # of the class that is recorded late

    def __str__(self):
        class_name = "events" if self.label else "non-events"
        return f"{class_name} delayed by {self.mean_days} days, {self.distribution_name}"

    def compute_pending_probabilities(self, rows, export_day):
        elapsed_days = export_day - rows["day"] - 0.5
        return DISTRIBUTIONS[self.distribution_name].sf(elapsed_days / self.mean_days)

    def build_export(self, rows, export_day):
        pending_mask = rows["draw"] < self.compute_pending_probabilities(rows, export_day)
        return rows.assign(label=rows["label"].mask(pending_mask, 1 - self.label))

    def is_detectable(self, export, export_day):
        """Test the shift of the logit that this delay implies, in one export."""
        pending = self.compute_pending_probabilities(export, export_day)
        probabilities = export["true_probability"]
        recorded = (1 - pending) * probabilities + pending * (1 - self.label)
        shifts = logit(recorded.clip(1e-4, 1 - 1e-4)) - logit(probabilities.clip(1e-4, 1 - 1e-4))
        x = np.column_stack([logit(probabilities), shifts])
        return is_last_column_significant(x, export["label"].to_numpy())


def run_exports(scenario, cohort, export_count, seed):
    """Train on the year's last `export_count` monthly exports. No held version is promoted.

    `scenario` is a Delay, or a key of CONTROLS.
    """
    population, rng = cohort.population, create_rng(scenario, cohort.row_count, seed)
    compute_shift = CONTROLS.get(scenario, lambda days: 0.0)
    days = np.sort(rng.integers(0, YEAR_DAY_COUNT, cohort.row_count))
    rows = population.simulate_rows(days, rng, logit_shift=compute_shift(days))
    write_spec(cohort)
    records, previous_labels = [], rows["label"][:0]
    for month in range(export_count):
        export_day = YEAR_DAY_COUNT - MONTH_DAY_COUNT * (export_count - 1 - month)
        export = rows[rows["day"] < export_day]
        record = {"group": scenario, "month": month}
        if isinstance(scenario, Delay):
            export = scenario.build_export(export, export_day)
            changed_count = (export["label"][: len(previous_labels)] != previous_labels).sum()
            previous_labels = export["label"]
            record["group"] = "delay"
            record["is_detectable"] = changed_count >= MIN_CHANGED_LABEL_COUNT or (
                scenario.is_detectable(export, export_day)
            )
        record |= train_on_rows(cohort, export)
        if record["status"] == "promoted":
            test_rows = population.simulate_rows(
                np.full(TEST_ROW_COUNT, export_day),
                create_rng("test", seed),
                logit_shift=compute_shift(export_day),
            )
            mean_risk = predict_with_live_model(population, test_rows).mean()
            record["risk_error"] = mean_risk / test_rows["true_probability"].mean() - 1
            record["is_success"] = abs(record["risk_error"]) <= MAX_RISK_ERROR
        else:
            record["is_success"] = isinstance(scenario, Delay)
        records.append(record)
    return records


def generate_jobs(seed, stores_directory):
    def create_job(scenario, population_size, export_count=1, has_id=False):
        cohort = Cohort(*population_size, has_id=has_id, is_dated=True)
        return partial(run_exports, scenario, cohort, export_count, seed)

    def get_population_size(index):
        return POPULATION_SIZES[index % len(POPULATION_SIZES)]

    # Two thirds of the delays are of the event.
    delays = [
        Delay(name, mean_days, label=int(index % 3 > 0))
        for index, (name, mean_days) in enumerate(product(DISTRIBUTIONS, MEAN_DELAY_DAYS), seed)
    ]
    for index, population_size in enumerate(LARGE_POPULATION_SIZES):
        yield create_job(delays[(seed + 2 + 7 * index) % len(delays)], population_size)
    for index, delay in enumerate(delays, seed):
        yield create_job(delay, get_population_size(index), has_id=index % 2 == 0)
    for index, delay in enumerate(delays[1::5] + delays[2::10], seed):
        for has_id in (False, True):
            yield create_job(delay, get_population_size(index), SERIES_EXPORT_COUNT, has_id)
    for index, name in enumerate(CONTROLS, seed):
        for population_size in POPULATION_SIZES[:4]:
            yield create_job(name, population_size)
        yield create_job(name, get_population_size(index + 4), SERIES_EXPORT_COUNT, index % 2 == 0)
