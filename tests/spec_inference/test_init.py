import numpy as np
import pandas as pd
import pytest
from support import (
    invoke_command,
    load_data,
    make_clinic_frame,
    read_published_json,
    train_in_process,
)

from logitflow.schemas.loading import load_dataset


def run_init(frame, *options, **csv_options):
    frame.to_csv("cases.csv", index=False, **csv_options)
    return invoke_command(
        "init", "cases.csv", "--target", "outcome", *(options or ["--event", "ill"])
    )


def load_spec():
    return load_dataset("cases.toml").spec


@pytest.mark.statistical
@pytest.mark.parametrize(
    ("name", "options", "exclusion_reasons", "group"),
    [
        (
            "horse_kaggle",
            "outcome --event lived --non-event died --non-event euthanized",
            {},
            "hospital_number",
        ),
        ("titanic3", "survived --event 1", {"boat": "leak", "body": "leak", "name": "text"}, ""),
        ("birthwt", "low --event 1", {"bwt": "leak", "rownames": "row number"}, ""),
        ("ucla_binary", "admit --event 1", {}, ""),
        ("endometrial", "HG --event 1", {"rownames": "row number"}, ""),
    ],
)
def test_inferred_spec_of_a_public_table_trains_unedited(
    reference, store, name, options, exclusion_reasons, group
):
    result = invoke_command(
        "init", reference / f"{name}.csv", "--output", "cases.toml", "--target", *options.split()
    )
    assert (result.exit_code, load_spec().group) == (0, group)
    assert all(
        reason in load_spec().columns[column].ignore for column, reason in exclusion_reasons.items()
    )
    assert not any(column.range for column in load_spec().columns.values())
    result = train_in_process("cases.toml", store, report=True)
    assert result.status == "promoted"
    assert 0.65 < read_published_json(result)["models"]["newton/standardised"]["auc"]["mean"] < 0.9
    report = (store / "cases/versions" / result.version / "report.md").read_text().lower()
    assert "horse" not in report.replace("horse_kaggle.csv", "")


def test_each_kind_of_column_is_recognized():
    frame, random = make_clinic_frame(300), np.random.default_rng(0)
    is_ill = frame["outcome"] == "ill"
    extra = {
        "line": (range(1, 301), "row number"),
        "PatientID": (random.integers(100, 220, 300), "an ID"),
        "file": ([f"{n:06}" for n in random.permutation(9000)[:300]], "an ID"),
        "seen": (pd.date_range("2026-01-01", periods=300).strftime("%d.%m.%Y"), "date"),
        "born": (pd.date_range("1980-01-01", periods=300).strftime("%b %d, %Y"), "date"),
        "comment": ([f"seen by the doctor in room {n} today" for n in range(300)], "free text"),
        "site": ("main", "constant"),
        "spare": (None, "empty"),
        "discharge": (np.where(is_ill, "ward", "home"), "leak"),
        "dose": (np.where(is_ill, random.random(300), np.nan), "leak"),
    }
    assert (
        run_init(frame.assign(**{name: values for name, (values, _) in extra.items()})).exit_code
        == 0
    )
    assert {
        name: reason
        for name, (_, reason) in extra.items()
        if reason not in load_spec().columns[name].ignore
    } == {}
    kinds = {name: column.kind for name, column in load_spec().features.items()}
    assert kinds == dict.fromkeys(frame.columns[:3], "number") | {
        "ward": "category",
        "grade": "category",
    }
    assert load_spec().group == "PatientID"


def test_sentinels_tokens_units_and_rare_levels_are_handled_and_reported():
    frame = (
        make_clinic_frame(300)
        .astype(object)
        .assign(stage=[1, 2, 3] * 100, share=[f"{n % 37}%" for n in range(300)])
    )
    frame.loc[:4, "pulse"], frame.loc[:2, "marker"] = 999, ["unknown", "n.a.", "3O.5"]
    frame.loc[:2, "ward"] = "annex", "tent", "boat"
    frame.loc[200:, "weight"] *= 1000
    output = " ".join(run_init(frame).stdout.split())
    for note in (
        "the curve: 999",
        'read as missing: "3O.5"',
        "3 rare levels",
        "mix units",
        "are codes",
    ):
        assert note in output
    values = load_data("cases.toml")[0].values
    assert load_spec().columns["pulse"].special == [999]
    assert np.isnan(values[:3, 2]).all()
    assert (set(values[:3, 3]), values[36, -1], load_spec().columns["share"].unit) == ({3}, 36, "%")


@pytest.mark.parametrize(("step", "is_suggested"), [(1, True), (100, False)])
def test_mostly_rounded_amounts_are_not_taken_for_codes(step, is_suggested):
    rng = np.random.default_rng(0)
    choices = np.r_[rng.choice(30_000 // step, 60, replace=False) * step, 1234, 5677]
    frame = make_clinic_frame(300).assign(amount=np.resize(choices, 300))
    assert ("are codes" in " ".join(run_init(frame).stdout.split())) == is_suggested


def test_unassigned_target_value_is_an_error(tmp_path):
    frame = make_clinic_frame(300)
    frame.loc[:9, "outcome"] = "moved away"
    result = run_init(frame)
    assert (result.exit_code, (tmp_path / "cases.toml").exists()) == (2, False)
    assert 'Assign "well" and "moved away"' in result.stderr
    assert 'did you mean "ill"' in run_init(frame, "--event", "il").stderr
    run_init(frame, "--event", "ILL", "--non-event", "well", "--unknown", "moved away")
    assert load_data("cases.toml")[0].row_accounting.unlabeled_count == 10


def test_existing_spec_is_overwritten_only_with_force(tmp_path):
    (tmp_path / "cases.toml").write_text("mine")
    assert (run_init(make_clinic_frame(50)).exit_code, (tmp_path / "cases.toml").read_text()) == (
        2,
        "mine",
    )
    assert run_init(make_clinic_frame(50), "--event", "ill", "--force").exit_code == 0


def test_european_export_gives_the_same_spec():
    frame = make_clinic_frame(200).rename(columns={"weight": "Größe"})
    run_init(frame)
    clean = load_spec(), load_data("cases.toml")[0].values
    run_init(frame, "--event", "ill", "--force", sep=";", decimal=",", encoding="cp1252")
    assert load_spec() == clean[0]
    np.testing.assert_array_equal(load_data("cases.toml")[0].values, clean[1])


def test_laboratory_results_keep_their_meaning():
    random = np.random.default_rng(0)
    frame = make_clinic_frame(300).assign(
        dipstick=random.choice(["-", "1+", "2+"], 300),
        crp=[f"{value:.1f}" if value > 0.5 else "<0.5" for value in random.lognormal(0, 1, 300)],
        titre=random.choice(["1:20", "1:40"], 300),
        children=random.choice(["none", "1", "2"], 300),
    )
    frame.loc[0, "pulse"] = 1950
    assert "extreme values" in " ".join(run_init(frame).stdout.split())
    columns, table = load_spec().columns, load_data("cases.toml")[0]
    levels = [set(columns[name].levels) for name in ("dipstick", "titre", "children")]
    assert levels == [{"-", "1+", "2+"}, {"1:20", "1:40"}, {"none", "1", "2"}]
    np.testing.assert_array_equal(table.values[:, 6], frame["crp"].str.lstrip("<").astype(float))


def test_abbreviations_join_their_level_and_a_typo_is_reported():
    frame = make_clinic_frame(300).assign(smoker=["Yes", "No", "Yes", "Y", "n", "no"] * 50)
    frame.loc[0, "ward"] = "nroth"
    assert '"nroth" is rare; did you mean "north"?' in " ".join(run_init(frame).stdout.split())
    assert load_spec().columns["smoker"].levels == {"No": ["n"], "Yes": ["y"]}
    assert load_data("cases.toml")[0].values[:6, -1].tolist() == [1, 0, 1, 1, 0, 0]
