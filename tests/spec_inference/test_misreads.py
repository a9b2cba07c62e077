"""Values and headers that `init` could misinterpret."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import (
    CLINIC_SPEC,
    invoke_command,
    load_data,
    make_clinic_frame,
    train_in_process,
    write_dataset,
)

import logitflow
from logitflow.data.parsing.numbers import parse_numbers
from logitflow.errors import DataError
from logitflow.evaluation.performance import compute_cost_threshold


def infer_and_load(frame, *options, **csv_options):
    frame.to_csv("cases.csv", index=False, **csv_options)
    result = invoke_command(
        "init", "cases.csv", *(options or ("--target", "outcome", "--event", "ill"))
    )
    assert result.exit_code == 0, result.stderr
    return load_data("cases.toml")[0]


def get_feature_values(table, name):
    return table.values[:, list(table.spec.features).index(name)]


@pytest.mark.parametrize("seed", range(30))
def test_number_round_trips_in_any_locale_format(seed):
    random = np.random.default_rng(seed)
    decimal_mark, group = [(".", ","), (",", "."), (",", " "), (".", "'"), (",", "\u00a0")][
        seed % 5
    ]
    values = (random.normal(size=50) * 10.0 ** random.integers(8, size=50)).round(2)
    texts = [f"{v:,.2f}".translate({ord(","): group, ord("."): decimal_mark}) for v in values]
    negative = ["-{}", "−{}", "({})", "{}-"][seed % 4]
    texts = [negative.format(t[1:]) if t[0] == "-" else t for t in texts]
    parsed = parse_numbers(pa.chunked_array([texts]), [], "", ",;\t"[seed % 3], lambda: None)
    assert parsed.tolist() == values.tolist()


@pytest.mark.parametrize("choices", ["1 2 1,3 2,3 1,2", "1 2 3 3,1 2,3", "0 2 0,2 1,2"])
def test_multiple_choice_lists_are_categories_and_do_not_set_the_decimal_mark(store, choices):
    frame = make_clinic_frame(300).assign(
        ticked=np.random.default_rng(0).choice(choices.split(), 300)
    )
    incomes = frame["weight"] * 500
    table = infer_and_load(frame.assign(weight=incomes.map("{:,.0f}".format)))
    assert table.spec.columns["ticked"].kind == "category"
    assert get_feature_values(table, "weight") == pytest.approx(incomes)


@pytest.mark.integration
def test_single_row_prediction_uses_the_training_decimal_mark(tmp_path, store):
    frame = make_clinic_frame(300).assign(marker=lambda f: f["marker"].abs().fillna(0) + 1.001)
    frame["weight"], frame.loc[0, "marker"] = frame["weight"].round().astype(int), 1.234
    infer_and_load(frame.astype({"pulse": int}), decimal=",")
    train_in_process("cases.toml", store, epochs=1)
    (tmp_path / "one.csv").write_text("".join((tmp_path / "cases.csv").open().readlines()[:2]))
    model = logitflow.load("cases", store)
    assert model.predict("one.csv").iloc[0, 0] == pytest.approx(
        model.predict("cases.csv").iloc[0, 0]
    )


@pytest.mark.parametrize(
    ("name", "first", "step"), [("who", 1582218195625938945, 1), ("hospital_number", 530_000, 37)]
)
def test_repeating_long_or_named_number_is_the_group(name, first, step):
    table = infer_and_load(
        make_clinic_frame(300).assign(**{name: first + step * (np.arange(300) // 5)})
    )
    assert (table.spec.group, table.row_accounting.group_count) == (name, 60)


@pytest.mark.parametrize(
    "codes", [[-7, -8, -9], [-9, -99, 9999], [997, 998, 999], [".a", ".b", ".z"]]
)
def test_sentinels_do_not_mask_each_other(codes):
    ages = [*codes * 4, 99, *np.random.default_rng(0).integers(20, 98, 287).tolist()]
    table = infer_and_load(make_clinic_frame(300).assign(age=ages))
    column = table.spec.columns["age"]
    assert [*column.special, *column.missing] == sorted(codes)
    assert get_feature_values(table, "age")[12:].tolist() == ages[12:]


def test_small_negative_values_are_not_sentinels():
    degrees = np.random.default_rng(0).integers(-4, 30, 300)
    assert (
        get_feature_values(
            infer_and_load(make_clinic_frame(300).assign(air=degrees)), "air"
        ).tolist()
        == degrees.tolist()
    )


@pytest.mark.parametrize(
    ("raw_values", "levels"),
    [
        (["V4581", "01882", "1882", "038.9", "38.9"], 5),
        (["01882", "1882", "038.9", "38.9", "250"], 5),
        (["1", "1.0", "01", "2", "none"], 3),
        (["250.1", "250.10", "428.0", "428", "401.9"], 5),
        (["AA", "Aa", "aa", "AA", "Aa"], 3),
    ],
)
def test_only_short_integer_codes_are_normalized(raw_values, levels):
    assert (
        len(
            set(
                get_feature_values(
                    infer_and_load(make_clinic_frame(300).assign(icd=raw_values * 60)), "icd"
                )
            )
        )
        == levels
    )


@pytest.mark.integration
def test_python_none_is_missing_beside_a_none_level(store):
    table = infer_and_load(make_clinic_frame(300).assign(reflux=["None", "none", "slight"] * 100))
    assert np.isnan(get_feature_values(table, "reflux")[:3]).tolist() == [True, False, False]
    train_in_process("cases.toml", store, epochs=1)
    assert "not scored" in logitflow.load("cases", store).predict({"reflux": "NONE"})["notes"][0]


@pytest.mark.parametrize(("options", "threshold"), [([], 0.2), (["--adverse", "well"], 0.8)])
def test_adverse_class_is_the_event_if_classes_are_nearly_balanced(options, threshold):
    frame = (
        make_clinic_frame(300)
        .assign(outcome=["ill"] * 162 + ["well"] * 138)
        .sample(frac=1, random_state=0)
    )
    spec = infer_and_load(frame, "--target", "outcome", "--event", "ill", *options).spec
    assert compute_cost_threshold(spec.model_copy(update={"cost_ratio": 4})) == pytest.approx(
        threshold
    )


def test_exact_header_match_takes_precedence_and_is_not_substituted(store):
    choices = pd.DataFrame(
        np.random.default_rng(0).integers(2, size=(300, 2)), columns=["sx___1", "sx____1"]
    )
    frame = make_clinic_frame(300).join(choices)
    assert infer_and_load(frame).values[:, -2:].tolist() == choices.values.tolist()
    frame.drop(columns="sx____1").to_csv("cases.csv", index=False)
    with pytest.raises(DataError, match='no column "sx____1"'):
        load_data("cases.toml")


@pytest.mark.integration
def test_alias_matches_a_renamed_header(tmp_path, store):
    spec = CLINIC_SPEC.replace("pulse = {", 'pulse = { aliases = ["Heart rate", "HR"],')
    spec, frame = write_dataset(tmp_path, make_clinic_frame(300), spec=spec), make_clinic_frame(300)
    train_in_process(spec, store, epochs=1)
    frame.rename(columns={"pulse": "heart_rate"}).to_csv("clinic.csv", index=False)
    assert train_in_process(spec, store, epochs=1).status == "unchanged"
    model = logitflow.load("clinic", store)
    assert model.predict({"hr": 99}).equals(model.predict({"pulse": 99}))
    with pytest.raises(DataError, match='"pulse" has more than one value'):
        model.predict({"hr": 99, "Heart rate": 60})


@pytest.mark.parametrize("target", ["6", "outcome"])
def test_headerless_file_gets_numbered_names(target):
    table = infer_and_load(
        make_clinic_frame(300), "--target", target, "--event", "ill", header=False
    )
    assert (table.spec.target.column, table.row_accounting.row_count) == ("column 6", 300)
