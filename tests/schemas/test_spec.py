import pytest
from support import CLINIC_SPEC

from logitflow.errors import DataError
from logitflow.schemas.loading import load_dataset, resolve_dataset_name


def load_spec_text(tmp_path, text, *sources):
    (tmp_path / "ours.toml").write_text(text)
    return load_dataset("ours.toml", sources)


def test_child_spec_inherits_all_but_source_specific_keys(tmp_path):
    dataset = load_spec_text(tmp_path, 'extends = "horse-colic-full"\nsources = ["exports/*.csv"]')
    assert dataset.spec.features == load_dataset("horse-colic").spec.features
    assert len(dataset.spec.features) == 20
    assert dataset.sources_directory == tmp_path
    assert (dataset.spec.name, dataset.spec.checksums, dataset.spec.description) == ("ours", {}, "")


def test_child_spec_overrides_one_key_of_a_column(tmp_path):
    dataset = load_spec_text(
        tmp_path, 'extends = "horse-colic"\n[columns.pulse]\nrange = [10, 900]'
    )
    assert (dataset.spec.columns["pulse"].range, dataset.spec.columns["pulse"].unit) == (
        (10, 900),
        "bpm",
    )
    assert (dataset.sources_directory / "horse-colic.csv").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("penality = 1", 'unknown key "penality"; did you mean "penalty"'),
        ("[columns.pulse]\nrnage = [1, 2]", 'columns.pulse: unknown key "rnage".*"range"'),
        ("[columns]\nmax_bad_rows = 0.1", "belongs at the top"),
        ("penalty = -1", "a number of 0 or more"),
        ('name = "../x"', "cannot name a directory"),
        ('group = "pulse"', '"pulse" is used twice'),
        ('encoding = "klingon"', "is not a known encoding"),
        ("[target]\nevent = { died = 2 }", "stands for two values"),
        ("[columns.pulse]\nrange = [9, 1]", "lowest, highest"),
        (f"[columns.pain]\nlevels = {list(range(501))}", "over the limit of 500"),
        ("penalty = ", "not valid TOML.*line 2"),
    ],
)
def test_invalid_spec_error_gives_the_cause(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        load_spec_text(tmp_path, f'extends = "horse-colic"\n{text}\n')


def test_spec_cannot_extend_itself(tmp_path):
    with pytest.raises(DataError, match="cycle"):
        load_spec_text(tmp_path, 'extends = "ours.toml"')


def test_misspelled_dataset_gets_a_suggestion():
    with pytest.raises(DataError, match='did you mean "horse-colic"'):
        load_dataset("horse-collic")


def test_dataset_name_resolves_from_a_spec_file_or_a_name(tmp_path):
    load_spec_text(tmp_path, f'name = "ward 7"\n{CLINIC_SPEC}')
    assert resolve_dataset_name("ours.toml") == resolve_dataset_name("ward 7") == "ward 7"
