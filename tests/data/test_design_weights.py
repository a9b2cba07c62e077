import numpy as np
import pandas as pd
import pytest
from support import invoke_command, load_data, make_clinic_frame, write_dataset

from logitflow.data.design_weights import draw_equal_weight_sample
from logitflow.errors import DataError, LogitflowError

HEADER = 'weight = "w"'


def make_weighted_frame(row_count=200):
    weights = np.random.default_rng(1).lognormal(size=row_count).round(3)
    return make_clinic_frame(row_count).assign(w=weights)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("0", "0 is not above 0"),
        ("-2", "-2 is not above 0"),
        ("", "is missing"),
        ("NA", "is missing"),
        ("inf", "is not a number"),
        ("heavy", "is not a number"),
    ],
)
def test_invalid_weight_is_an_error_or_a_bad_row(tmp_path, value, cause):
    frame = make_weighted_frame().astype({"w": str})
    frame.loc[3, "w"] = value
    with pytest.raises(DataError, match=f"line 5, w: .*{cause}"):
        load_data(write_dataset(tmp_path, frame, HEADER))
    data, _ = load_data(write_dataset(tmp_path, frame, f"{HEADER}\nmax_bad_rows = 0.01"))
    assert (data.row_accounting.invalid_row_count, len(data.outcome)) == (1, 199)


def test_unlabeled_row_needs_no_weight(tmp_path):
    frame = make_weighted_frame()
    frame.loc[3, ["w", "outcome"]] = None
    assert np.isfinite(load_data(write_dataset(tmp_path, frame, HEADER))[0].sample_weight).all()


@pytest.mark.parametrize(
    "header", ['weight = "pulse"', 'weight = "outcome"', f'{HEADER}\nid = "w"']
)
def test_weight_cannot_have_another_role(tmp_path, header):
    with pytest.raises(LogitflowError, match="weight"):
        load_data(write_dataset(tmp_path, make_weighted_frame(), header))


@pytest.mark.parametrize("factor", [1000, 1e-9, 7.3])
def test_weights_sum_to_kish_size_on_any_scale(tmp_path, factor):
    frame = make_weighted_frame()
    data, _ = load_data(write_dataset(tmp_path, frame, HEADER))
    scaled, _ = load_data(write_dataset(tmp_path, frame.assign(w=frame["w"] * factor), HEADER))
    assert data.sample_weight.sum() == pytest.approx(frame.w.sum() ** 2 / (frame.w**2).sum())
    np.testing.assert_array_equal(data.sample_weight, scaled.sample_weight)
    np.testing.assert_array_equal(data.row_hashes, scaled.row_hashes)


def test_constant_weights_equal_no_weights(tmp_path):
    frame = make_clinic_frame(100).assign(w=2.5)
    weighted, _ = load_data(write_dataset(tmp_path, frame, HEADER))
    unweighted, _ = load_data(write_dataset(tmp_path, frame))
    assert weighted.sample_weight is None
    np.testing.assert_array_equal(weighted.row_hashes, unweighted.row_hashes)


def test_weight_applies_to_each_case_of_a_count(tmp_path):
    frame = make_weighted_frame().assign(n=np.arange(200) % 3 * 100)
    data, _ = load_data(write_dataset(tmp_path, frame, f'{HEADER}\ncount = "n"'))
    totals = frame.n * frame.w
    assert data.row_accounting.row_count == frame.n.sum()
    assert data.event_rate == pytest.approx(np.average(frame.outcome == "ill", weights=totals))
    assert data.sample_weight.sum() == pytest.approx(totals.sum() ** 2 / (totals @ frame.w))


@pytest.mark.parametrize("id_line", ["", 'id = "patient"'])
def test_overlapping_exports_with_new_weights_count_each_case_once(tmp_path, id_line):
    frame = make_weighted_frame(300)
    if id_line:
        frame["patient"] = [f"p{index}" for index in range(300)]
    spec_path = write_dataset(tmp_path, frame, f"{HEADER}\n{id_line}")
    paths = [str(tmp_path / f"2027-0{month}.csv") for month in (1, 2)]
    frame[:200].assign(w=frame["w"] * 1000).to_csv(paths[0], index=False)
    frame.to_csv(paths[1], index=False)
    data, _ = load_data(spec_path, *paths)
    assert data.sample_weight.sum() == pytest.approx(frame.w.sum() ** 2 / (frame.w**2).sum())


def test_equal_weight_sample_represents_the_population():
    weights = np.repeat([1.0, 10.0], 5000)
    indices = draw_equal_weight_sample(weights)
    assert (indices < 5000).mean() == pytest.approx(1 / 11, abs=0.01)
    assert len(indices) > 5000
    assert pd.Index(indices).duplicated().mean() < 0.06


def test_validate_prints_the_effective_sample_size(tmp_path):
    frame = make_clinic_frame(200).assign(w=[1, 3] * 100)
    result = invoke_command("validate", write_dataset(tmp_path, frame, HEADER))
    assert "effective sample size is 160" in result.output
