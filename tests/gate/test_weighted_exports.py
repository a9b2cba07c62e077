import numpy as np
import pandas as pd
import pytest
from support import (
    make_clinic_frame,
    make_dated_frame,
    sample_case_control,
    train_in_process,
    write_dataset,
)

from logitflow.gate.decision import DecisionCode

POPULATION = make_clinic_frame(4000, intercept=-3)
LATER_POPULATION = make_clinic_frame(4000, seed=1, intercept=-3)
SAMPLE = sample_case_control(POPULATION, 0.1)


@pytest.fixture
def train_frame(tmp_path, store):
    def train(frame, header='weight = "w"'):
        return train_in_process(write_dataset(tmp_path, frame, header), store)

    return train


def sample_by_weight_stratum(population, light_fraction, heavy_fraction):
    fractions = np.where(population["weight"] > 85, heavy_fraction, light_fraction)
    draws = np.random.default_rng(5).random(len(population))
    return population.assign(w=1 / fractions)[draws < fractions]


def test_rescaled_weights_are_the_same_data(train_frame):
    train_frame(SAMPLE)
    assert train_frame(SAMPLE.assign(w=SAMPLE["w"] * 1000)).status == "unchanged"


SAME_POPULATION_EXPORTS = {
    "more controls": sample_case_control(POPULATION, 0.3),
    "fewer controls": sample_case_control(POPULATION, 0.04),
    "other controls": sample_case_control(POPULATION, 0.1, seed=1),
    "new sample": sample_case_control(LATER_POPULATION, 0.3),
    "new batch": pd.concat([SAMPLE, sample_case_control(LATER_POPULATION, 0.5)]),
    "stratified": sample_by_weight_stratum(LATER_POPULATION, 0.2, 1),
    "census": POPULATION.assign(w=1),
}


@pytest.mark.parametrize("name", SAME_POPULATION_EXPORTS)
def test_new_sampling_fractions_are_promoted(train_frame, name):
    assert train_frame(SAMPLE).status == "promoted"
    result = train_frame(SAME_POPULATION_EXPORTS[name])
    assert result.status == "promoted", result.reason


def test_new_batch_is_compared_with_a_resampled_reference(train_frame, decision_codes):
    train_frame(SAMPLE)
    resampled = SAME_POPULATION_EXPORTS["more controls"]
    reference = train_frame(resampled)
    result = train_frame(pd.concat([resampled, sample_case_control(LATER_POPULATION, 0.2)]))
    assert decision_codes[-1] in (DecisionCode.NON_INFERIOR, DecisionCode.SUPERIOR)
    assert reference.version in result.reason


BROKEN_EXPORTS = {
    "all 1": SAMPLE.assign(w=1),
    "inverted": SAMPLE.assign(w=1 / SAMPLE["w"]),
    "shuffled": SAMPLE.assign(w=np.random.default_rng(0).permutation(SAMPLE["w"])),
    "new batch": pd.concat([SAMPLE, sample_case_control(LATER_POPULATION, 0.1).assign(w=1)]),
    "stale": sample_case_control(POPULATION, 0.4).replace({"w": {2.5: 10}}),
}


@pytest.mark.parametrize("name", BROKEN_EXPORTS)
def test_broken_weights_are_held_for_the_event_rate(train_frame, assert_held, name):
    train_frame(SAMPLE)
    assert_held(train_frame(BROKEN_EXPORTS[name]), "event_rate", "`weight`")


def test_truncated_weighted_export_is_held(train_frame, assert_held):
    train_frame(SAMPLE)
    assert_held(train_frame(SAMPLE[: len(SAMPLE) // 2]), "dataset_size")


def test_weight_can_be_added_to_the_spec(train_frame, decision_codes):
    train_frame(SAMPLE, header="")
    assert train_frame(SAMPLE).status == "promoted"
    assert decision_codes[-1] == DecisionCode.NOT_COMPARABLE


def test_end_of_oversampling_is_not_a_label_delay(train_frame):
    population = make_dated_frame(12, 600, intercept=lambda month: -3)
    early = sample_case_control(population[:6000], 0.05)
    header = 'weight = "w"\ntime = "admitted"'
    assert train_frame(early, header).status == "promoted"
    result = train_frame(pd.concat([early, population[6000:].assign(w=1)]), header)
    assert result.status == "promoted", result.reason
