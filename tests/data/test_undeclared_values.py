"""Values that the spec does not declare: outliers and new levels."""

import numpy as np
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
from logitflow.errors import DataError
from logitflow.text import is_misspelling

SPEC_WITHOUT_RANGE = CLINIC_SPEC.replace("range = [0, 300]", "")


@pytest.mark.integration
@pytest.mark.parametrize("outlier", [9999, 880, -999])
def test_outlier_is_masked_and_reported_by_location(tmp_path, store, outlier):
    frame = make_clinic_frame(1100)
    frame.loc[40, "pulse"] = None
    train_in_process(
        write_dataset(tmp_path, frame, spec=SPEC_WITHOUT_RANGE), tmp_path / "blank", epochs=2
    )
    frame.loc[40, "pulse"] = outlier
    result = train_in_process(
        write_dataset(tmp_path, frame, spec=SPEC_WITHOUT_RANGE),
        store,
        report=outlier > 999,
        epochs=2,
    )
    actual, expected = (
        logitflow.load("clinic", root).model for root in (store, tmp_path / "blank")
    )
    assert actual.coefficients.tolist() == expected.coefficients.tolist()
    if outlier > 999:
        report = (store / "clinic/versions" / result.version / "report.md").read_text()
        assert ("pulse in clinic.csv, line 42" in report, "9999" in report) == (True, False)


def test_declared_range_disables_outlier_masking(tmp_path):
    frame = make_clinic_frame(300)
    frame.loc[0, "pulse"] = 9999
    spec_path = write_dataset(tmp_path, frame, spec=CLINIC_SPEC.replace("300]", "9999]"))
    assert not load_data(spec_path)[0].row_accounting.outliers


@pytest.mark.statistical
def test_heavy_tails_and_sparse_counts_are_rarely_masked(tmp_path):
    outlier_count = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        frame = make_clinic_frame(1000, seed).assign(
            weight=rng.lognormal(0, 2, 1000),
            pulse=rng.poisson(0.05, 1000),
            marker=rng.pareto(1, 1000) * (rng.random(1000) < 0.2),
        )
        outlier_count += len(
            load_data(write_dataset(tmp_path, frame, spec=SPEC_WITHOUT_RANGE))[
                0
            ].row_accounting.outliers
        )
    assert outlier_count <= 2


@pytest.mark.integration
def test_inferred_spec_accepts_new_level_and_rejects_misspelling(store):
    frame = make_clinic_frame(700)
    frame[:400].to_csv("cases.csv", index=False)
    invoke_command("init", "cases.csv", "--target", "outcome", "--event", "ill")
    first_result = train_in_process("cases.toml", store, epochs=2)
    frame.loc[600:, "ward"] = "West"
    frame.to_csv("cases.csv", index=False)
    assert (
        'A new level of ward: "West", in 100 cases'
        in invoke_command("validate", "cases.toml").stdout
    )
    assert train_in_process("cases.toml", store, epochs=2).status == "promoted"
    assert train_in_process("cases.toml", store, epochs=2).status == "unchanged"
    old_model, new_model = (
        logitflow.load("cases", store, version) for version in (first_result.version, None)
    )
    assert (
        "not a listed level, so it counts as missing" in old_model.predict(frame[-1:])["notes"][699]
    )
    assert "ward" not in new_model.predict(frame[-1:])["notes"][699]
    frame.loc[3, "ward"] = "suoth"
    frame.to_csv("cases.csv", index=False)
    with pytest.raises(
        DataError, match='line 5, ward: "suoth" is not a level; did you mean "south"'
    ):
        train_in_process("cases.toml", store)


@pytest.mark.parametrize("text", ["nroth", "nort", "northh", "narth", "ward-4", "intensiv care"])
def test_single_edit_is_misspelling(text):
    assert is_misspelling(text, ["north", "ward 4", "intensive care"])


@pytest.mark.parametrize(
    "text", ["west", "ward 5", "type B", "northwest", "stage viii", "A-", "1.5"]
)
def test_similar_level_name_is_not_misspelling(text):
    assert not is_misspelling(
        text, ["east", "ward 4", "type A", "northeast", "stage vii", "A+", "15"]
    )
