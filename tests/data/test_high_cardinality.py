"""High-cardinality categories, from `init` to the gate and `monitor`."""

import pickle
import shutil
import tomllib
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from support import (
    flow,
    invoke_command,
    load_data,
    read_published_json,
    train_in_process,
    write_dataset,
)

import logitflow
from logitflow.app.openapi import build_openapi_document
from logitflow.errors import DataError, PrivateFileError
from logitflow.schemas import limits
from logitflow.schemas.learned_levels import LearnedLevels
from logitflow.schemas.loading import load_dataset
from logitflow.stats.leakage import detect_leak
from logitflow.store.pruning import prune_versions
from logitflow.store.versions import VersionStore

SPEC = """
[target]
column = "y"
event = 1
non_event = 0
[columns]
amount = {}
merchant = { kind = "category" }
"""
LEVEL_COUNT = 600
LEVEL_EFFECTS = np.random.default_rng(0).normal(0, 1.2, LEVEL_COUNT)


def make_frame(row_count, seed=0):
    """Return rows whose merchants have Zipf frequencies and normal effects."""
    rng = np.random.default_rng([1, seed])
    frequencies = 1 / np.arange(10, LEVEL_COUNT + 10)
    levels = rng.choice(LEVEL_COUNT, row_count, p=frequencies / frequencies.sum())
    amounts = rng.standard_normal(row_count).round(4)
    labels = rng.random(row_count) < expit(LEVEL_EFFECTS[levels] + amounts / 2 - 0.7)
    merchants = [f"shop{level:04}" for level in levels]
    return pd.DataFrame({"amount": amounts, "merchant": merchants, "y": 1 * labels})


def train_frame(directory, frame):
    with patch.object(flow, "TRAINERS", {"newton": flow.TRAINERS["newton"]}):
        path = write_dataset(directory, frame, spec=SPEC)
        return train_in_process(path, directory / "store", comparison_rows=300)


def infer_spec(frame):
    frame.to_csv("table.csv", index=False)
    assert invoke_command("init", "table.csv", "--target", "y", "--event", 1).exit_code == 0
    return tomllib.loads(Path("table.toml").read_text())


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("merchants")
    path = write_dataset(directory, make_frame(2000), spec=SPEC)
    # The optimizers are compared on a sample, in which fewer levels are common.
    result = train_in_process(path, directory / "store", report=True, comparison_rows=300)
    assert result.status == "promoted"
    return directory


@pytest.fixture
def directory(trained_directory, tmp_path):
    return shutil.copytree(trained_directory, tmp_path / "copy")


@pytest.fixture(scope="module")
def model(trained_directory):
    return logitflow.load("clinic", trained_directory / "store")


def test_init_keeps_codes_that_predict_and_drops_ids():
    frame, rng = make_frame(3000), np.random.default_rng(2)
    numbers = frame["merchant"].str[4:].astype(int)
    codes = rng.choice(np.arange(10_000, 99_999), LEVEL_COUNT, replace=False)[numbers]
    spec = infer_spec(
        frame.assign(
            merchant_id=codes,
            outlet=codes,
            lines_of_code=(200 + 50 * frame["amount"]).round().astype(int),
            serial=[f"SN{index:06}" for index in rng.permutation(3000)],
            batch=[f"B{index:04}" for index in rng.integers(500, size=3000)],
            comment=[
                f"it was seen on day {index} of it" for index in rng.integers(2000, size=3000)
            ],
        )
    )
    columns = spec["columns"]
    learned_names = [name for name in columns if columns[name] == {"kind": "category"}]
    assert learned_names == ["merchant", "merchant_id", "outlet"]
    assert all("ignore" in columns[name] for name in ("serial", "batch", "comment"))


def test_init_drops_codes_that_predict_only_within_a_group():
    rng = np.random.default_rng(3)
    patients = np.arange(400).repeat(5)
    labels = rng.random(2000) < expit(rng.normal(0, 1.5, 400)[patients])
    frame = pd.DataFrame({"patient_id": patients + 7000, "x": rng.random(2000), "y": 1 * labels})
    spec = infer_spec(frame.assign(device=[f"D{index:04}" for index in patients]).iloc[:, ::-1])
    assert spec["group"] == "patient_id"
    assert "ignore" in spec["columns"]["device"]


@pytest.mark.parametrize("has_groups", [False, True])
def test_pure_sparse_levels_leak_unless_each_is_one_group(has_groups):
    levels = np.arange(1500).repeat(2)
    y = 1.0 * (levels % 2)
    groups = levels if has_groups else None
    leak = detect_leak(1.0 * levels, y, True, 0.95, groups, is_high_cardinality=True)
    assert (leak is None) == has_groups


@pytest.mark.parametrize("intercept", [0, -3])
def test_strong_random_effect_is_no_leak(intercept):
    rng = np.random.default_rng(4)
    levels = rng.integers(2000, size=30_000)
    y = 1.0 * (rng.random(30_000) < expit(rng.normal(intercept, 1.5, 2000)[levels]))
    assert detect_leak(1.0 * levels, y, True, 0.95, is_high_cardinality=True) is None


@pytest.mark.parametrize(
    ("text", "expected_index"),
    [("02134", 0), ("2134", 0), ("2134.0", 0), (" north_END", 1), ("1.2e+10", 2), ("2135", None)],
)
def test_spellings_of_one_code_are_one_level(text, expected_index):
    levels = LearnedLevels(("02134", "North end"), ("12000000000",))
    assert levels.find_index(text) == expected_index


def test_too_many_levels_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LEARNED_LEVEL_COUNT", 100)
    with pytest.raises(DataError, match=r"merchant.* levels, over the limit of 100"):
        load_data(write_dataset(tmp_path, make_frame(500), spec=SPEC))


def test_pair_with_a_monotonic_feature_is_refused(tmp_path):
    spec = SPEC.replace("amount = {}", 'amount = { monotonic = "increasing" }')
    frame, pairs = make_frame(1500), [["amount", "merchant"]]
    with pytest.raises(DataError, match="cannot be a pair"):
        load_dataset(write_dataset(tmp_path, frame, f"pairs = {pairs}", spec))
    classifier = logitflow.AdditiveClassifier(monotonic_cst={"amount": 1}, pairs=pairs)
    with pytest.raises(DataError, match="high-cardinality"):
        classifier.fit(frame.drop(columns="y"), frame["y"])


@pytest.mark.integration
def test_new_level_is_average_and_keeps_its_text(model):
    cases = [{"amount": 0, "merchant": name} for name in ("shop000l", "shop0001")]
    assert model.explain(cases)["merchant"].iloc[0] == 0
    new, known = model.predict(cases).to_dict("records")
    assert "merchant = shop000l" in new["notes"]
    assert not known["notes"]
    assert compute_logit_width(new) > compute_logit_width(known)


def compute_logit_width(prediction):
    low, high = prediction["low"], prediction["high"]
    return np.log(high / (1 - high) * (1 - low) / low)


@pytest.mark.integration
def test_rare_levels_have_effects_and_are_named_only_in_private(model, trained_directory):
    counts = make_frame(2000)["merchant"].value_counts()
    rare_names = counts.index[counts < 5]
    effects = model.explain(pd.DataFrame({"amount": 0, "merchant": rare_names}))["merchant"]
    assert np.corrcoef(effects, LEVEL_EFFECTS[rare_names.str[4:].astype(int)])[0, 1] > 0.3
    texts = [path.read_text(errors="ignore") for path in model.stored.directory.glob("*.*")]
    public_text = "".join(texts) + str(build_openapi_document(model.model)) + repr(model.model.spec)
    assert counts.index[0] in public_text
    assert not [name for name in rare_names if name in public_text]


@pytest.mark.integration
def test_monitor_ignores_turnover_and_detects_replaced_codes(model):
    batch = make_frame(1500, seed=1).drop(columns="y")
    replaced = batch.assign(merchant="x" + batch["merchant"])
    assert not model.drift(batch).alarm
    assert not model.drift(make_frame(2000).drop(columns="y")).alarm
    assert not model.drift(pd.concat([batch[:1200], replaced[1200:]])).alarm
    assert model.drift(replaced).columns.set_index("column")["alarm"]["merchant"]


@pytest.mark.integration
def test_gate_holds_replaced_codes_and_passes_turnover(directory):
    old, new = make_frame(2000), make_frame(1000, seed=1)
    replaced = new.assign(merchant="x" + new["merchant"])
    result = train_frame(directory, pd.concat([old, replaced]))
    assert next(c.check_id for c in result.checks if c.status == "failed") == "level_turnover"
    result = train_frame(directory, pd.concat([old, new[:800], replaced[800:]]))
    assert result.status == "promoted"
    assert read_published_json(result, "manifest.json")["reference"] == result.version


@pytest.mark.integration
def test_lost_private_levels_stop_loading_and_not_training(directory):
    store = VersionStore(directory / "store", "clinic")
    [path] = store.directory.glob("private/*.levels")
    path.write_bytes(path.read_bytes().replace(b"shop", b"shoe"))
    with pytest.raises(PrivateFileError, match=path.name):
        logitflow.load("clinic", directory / "store")
    result = train_frame(directory, make_frame(2000))
    assert result.status == "promoted"
    assert logitflow.load("clinic", directory / "store").version == result.version
    store.get_version().verify()
    path.with_stem("20200101T000000Z").touch()
    prune_versions(store, 1)
    stems = {path.stem for path in store.directory.glob("private/*.levels")}
    assert stems == {version.id for version in store.list_versions()}


def test_estimator_fits_rare_levels_and_survives_pickling():
    frame = make_frame(2000)
    classifier = logitflow.AdditiveClassifier().fit(frame.drop(columns="y"), frame["y"])
    names = frame["merchant"].value_counts().loc[lambda counts: counts < 5].index
    cases = pd.DataFrame({"amount": 0.0, "merchant": [*names, "new"]})
    logits = pickle.loads(pickle.dumps(classifier)).decision_function(cases)
    assert np.array_equal(logits, classifier.decision_function(cases))
    assert np.corrcoef(logits[:-1], LEVEL_EFFECTS[names.str[4:].astype(int)])[0, 1] > 0.3
