"""The codes that `init` finds among numbers, and the numbers that it must leave alone."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from logitflow.spec_inference.spec import infer_spec
from logitflow.spec_inference.target import TargetOptions
from logitflow.text import find_closest_label

ROW_COUNT = 2000
ROWS = np.arange(ROW_COUNT)


def infer_from_columns(tmp_path, outcome=ROWS % 2, event="1", **columns):
    path = tmp_path / "cases.csv"
    pd.DataFrame(columns).assign(outcome=outcome).to_csv(path, index=False)
    return infer_spec(str(path), Path(tmp_path, "c.toml"), TargetOptions("outcome", [event])).spec


def infer_codes(tmp_path, **columns):
    spec = infer_from_columns(tmp_path, **columns)
    assert not any(column.missing for column in spec.columns.values())
    return {name: column.special for name, column in spec.columns.items() if column.special}


def test_code_in_the_same_rows_is_found_in_every_column(tmp_path):
    random = np.random.default_rng(0)
    columns = {f"count_{i}": random.poisson(0.1 * 2**i, ROW_COUNT) for i in range(10)}
    columns |= {f"amount_{i}": random.lognormal(i, 1.5, ROW_COUNT).round() for i in range(8)}
    columns["change"] = random.normal(0, 100, ROW_COUNT).round()
    columns["percent_paid"] = 100 - random.geometric(0.2, ROW_COUNT) + 1
    columns["count_7"][200:500], columns["count_7"][500:600] = -7, -8
    for values in columns.values():
        values[:100] = -9
    expected = {name: [-9] for name in columns} | {"count_7": [-9, -8, -7]}
    temperatures = random.integers(-9, 30, ROW_COUNT)
    assert infer_codes(tmp_path, **columns, temperature=temperatures) == expected


def test_code_without_a_gap_needs_the_same_rows_in_several_columns(tmp_path):
    counts = np.random.default_rng(0).poisson(3, (4, ROW_COUNT))
    counts[:3, :100] = counts[3, 100:200] = -1
    columns = dict(zip("abcd", counts, strict=True))
    assert infer_codes(tmp_path, **columns) == {name: [-1] for name in "abc"}


@pytest.mark.parametrize(
    ("maximum", "codes"), [(12, [96, 98]), (400, [999]), (3000, [9999]), (2, [-8]), (50, [-99.9])]
)
def test_repeated_code_beyond_a_gap_is_found_in_one_column(tmp_path, maximum, codes):
    values = np.random.default_rng(0).integers(0, maximum, ROW_COUNT).astype(float)
    values[:20] = np.resize(codes, 20)
    assert infer_codes(tmp_path, amount=values) == {"amount": codes}


@pytest.mark.parametrize("row_count", [60, ROW_COUNT])
def test_real_values_with_the_digits_of_a_code_are_not_codes(tmp_path, row_count):
    random = np.random.default_rng(0)
    temperatures = random.normal(8, 7, row_count).clip(-9)
    balances = random.lognormal(5, 1, row_count).round()
    balances[:3] = -9, -2, -5
    columns = {
        "uniform": random.integers(-9, 30, row_count),
        "temperature": temperatures.round(1),
        **{
            f"sensor_{i}": (temperatures + random.normal(0, 0.02, row_count)).clip(-2).round()
            for i in range(3)
        },
        "balance": balances,
        "score": random.choice([0, 10, 25, 50, 99], row_count),
        "percent_used": random.choice([0, 1, 2, 3, 5, 99], row_count),
        "share": random.choice(["1%", "2%", "4%", "99%"], row_count),
        "agreement": random.choice([-2, -1, 1, 2], row_count),
        "adjustment": random.choice([-5, 0, 5, 10], row_count),
        "late_count": np.where(random.random(row_count) < 0.2, 99, random.poisson(1, row_count)),
    }
    assert infer_codes(tmp_path, outcome=ROWS[:row_count] % 2, **columns) == {"late_count": [99]}


@pytest.mark.parametrize("event", ["1", "1.0"])
def test_float_classes_are_named_as_integers(tmp_path, event):
    target = infer_from_columns(tmp_path, ROWS % 2 * 1.0, event, x=ROWS % 7).target
    assert (list(target.event), list(target.non_event)) == (["1"], ["0"])


@pytest.mark.parametrize(
    ("text", "choice", "is_suggested"),
    [
        ("c131999", "c119695", False),
        ("ward 5", "ward 6", False),
        ("E11.9", "I11.9", False),
        ("c-119695", "c119695", True),
        ("wrad 5", "ward 5", True),
        ("hbalc", "hba1c", True),
    ],
)
def test_another_code_is_not_suggested_as_a_spelling(text, choice, is_suggested):
    assert (find_closest_label(text, [choice]) == choice) == is_suggested
