"""The text of reasons, for a spec with labels, sentences, a constraint and special values."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from support import train_in_process, write_dataset

import logitflow

SPEC = """
pairs = [["income", "debt"]]
[target]
column = "y"
event = 1
non_event = 0
[columns]
debt = {}
[columns.income]
monotonic = "decreasing"
special = [-7, -8]
unit = "EUR"
label = "Annual income"
reason = "Income is too low"
"""
CODE_RATES = {-7: 0.75, -8: 0.1}

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("loans"), np.random.default_rng(0)
    income, debt = rng.integers(10, 90, 6000), rng.standard_normal(6000).round(2)
    risks = expit((50 - income) / 20 * (1 + 0.4 * debt) + 0.3 * debt - 0.5)
    for (code, rate), rows in zip(CODE_RATES.items(), np.arange(2000).reshape(2, -1), strict=True):
        income[rows], risks[rows] = code, rate
    frame = pd.DataFrame({"income": income, "debt": debt, "y": 1 * (rng.random(6000) < risks)})
    train_in_process(write_dataset(directory, frame, spec=SPEC), directory, epochs=1)
    return logitflow.load("clinic", directory)


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ({"income": 12, "debt": 2}, "for: Income is too low (Annual income = 12 EUR), debt = 2"),
        ({"income": 85}, "against: Annual income = 85 EUR"),
        ({"income": -7}, "for: Annual income = -7"),
    ],
)
def test_each_feature_has_one_reason(model, case, expected):
    assert model.predict(case)["reasons"].item() == expected


def test_partial_case_has_a_reason_on_its_side_of_the_base_rate(model):
    predictions = model.predict([{"income": income} for income in np.arange(40, 60, 0.1)]).dropna()
    is_above = predictions["probability_1"] > model.model.base_rate
    reasons = predictions["reasons"]
    assert not reasons[is_above].str.startswith("against").any()
    assert not reasons[~is_above].str.startswith("for").any()


@pytest.mark.parametrize(("code", "rate"), CODE_RATES.items())
def test_each_special_value_has_its_own_effect(model, code, rate):
    assert model.predict({"income": code})["probability_1"].item() == pytest.approx(rate, abs=0.04)
