"""The odds ratios, against R, statsmodels and simulated coefficients."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from support import (
    CLINIC_SPEC,
    evaluate_dataset,
    invoke_command,
    load_data,
    make_clinic_frame,
    make_numeric_spec,
    write_dataset,
)

from logitflow.errors import DataError
from logitflow.evaluation.cross_validation import Experiment, cross_validate_newton
from logitflow.evaluation.effects import compute_effects
from logitflow.evaluation.summary import build_served_model
from logitflow.stats.binary import compute_log_losses


def fit_unpenalized(tmp_path, path, target, numbers, categories):
    columns = [f"{name} = {{}}" for name in numbers]
    columns += [f'{name} = {{ kind = "category", levels = {v} }}' for name, v in categories.items()]
    spec = f'[target]\ncolumn = "{target}"\nevent = 1\nnon_event = 0\n[columns]\n' + "\n".join(
        columns
    )
    evaluation = evaluate_dataset(write_dataset(tmp_path, pd.read_csv(path), "penalty = 0", spec))
    deviance = (
        2
        * compute_log_losses(
            evaluation.data.outcome, evaluation.model.compute_logits(evaluation.data.values)
        ).sum()
    )
    return (
        evaluation.effects,
        {term.column + term.level: term for term in evaluation.effects.terms},
        deviance,
    )


def test_admissions_effects_equal_r_and_statsmodels(tmp_path, reference):
    path = reference / "ucla_binary.csv"
    effects, by_name, deviance = fit_unpenalized(
        tmp_path, path, "admit", ["gre", "gpa"], {"rank": [1, 2, 3, 4]}
    )
    assert (round(effects.intercept, 6), round(by_name["gre"].coefficient, 6)) == (
        -3.989979,
        0.002264,
    )
    assert round(deviance, 3) == 458.517
    reference_fit = smf.logit("admit ~ C(rank) + gre + gpa", pd.read_csv(path)).fit(
        disp=0, tol=1e-12
    )
    actual = [by_name[name] for name in ("rank2", "rank3", "rank4", "gre", "gpa")]
    np.testing.assert_allclose(
        [effects.intercept, *(t.coefficient for t in actual)], reference_fit.params, atol=1e-6
    )
    errors = [effects.intercept_standard_error, *(term.standard_error for term in actual)]
    np.testing.assert_allclose(errors, reference_fit.bse, atol=1e-6)
    assert by_name["gre"].contrast == "per 100"
    np.testing.assert_allclose(
        [by_name["gre"].low, by_name["gre"].high], np.exp(100 * reference_fit.conf_int().loc["gre"])
    )


def test_birth_weight_effects_equal_r(tmp_path, reference):
    numbers = ["age", "lwt", "smoke", "ptl", "ht", "ui", "ftv"]
    effects, by_name, deviance = fit_unpenalized(
        tmp_path, reference / "birthwt.csv", "low", numbers, {"race": [1, 2, 3]}
    )
    actual = [effects.intercept, by_name["smoke"].coefficient, by_name["ht"].coefficient]
    assert np.round(actual, 5).tolist() == [0.48062, 0.93885, 1.86330]
    assert round(deviance, 2) == 201.28


def test_separation_error_names_the_feature(tmp_path, reference):
    with pytest.raises(DataError, match="separated by NV,"):
        fit_unpenalized(tmp_path, reference / "endometrial.csv", "HG", ["NV", "PI", "EH"], {})


@pytest.mark.statistical
@pytest.mark.parametrize("penalty", ["0", '"auto"'])
def test_intervals_cover_true_odds_ratios_at_the_nominal_rate(tmp_path, penalty):
    truth = {"weight": 0.5 / 12, "pulse": -0.4 / 10, "grade": 0.4, "wardsouth": 0.5, "wardeast": 0}
    covered = []
    for seed in range(100):
        frame = make_clinic_frame(600, seed, weights=(0.5, -0.4, 0))
        data = load_data(write_dataset(tmp_path, frame, f"penalty = {penalty}", CLINIC_SPEC))[0]
        result = cross_validate_newton(Experiment.from_data(data), slice(-1, None))[-1]
        for term in compute_effects(build_served_model(data, result.model, "", 0.5)).terms:
            true_ratio = np.exp(truth.get(term.column + term.level, 0) * term.amount)
            covered.append(term.low < true_ratio < term.high)
    assert 0.92 <= np.mean(covered) <= 0.98


def make_coded_frame(row_count):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"sex": rng.integers(1, 3, row_count), "ward": rng.integers(6, size=row_count)}
    )
    frame = frame.assign(
        left=rng.integers(50, size=row_count), right=rng.integers(50, size=row_count)
    )
    logits = 0.75 * frame["sex"] + 1.8 * (frame["ward"] > 2) + frame["left"] / 50 - 2.5
    return frame.assign(y=1 * (rng.random(row_count) < 1 / (1 + np.exp(-logits))))


@pytest.mark.integration
@pytest.mark.parametrize("penalty", ["0", '"auto"'])
def test_feature_coded_1_and_2_has_a_contrast_of_1(tmp_path, penalty):
    frame = make_coded_frame(4000)
    evaluation = evaluate_dataset(
        write_dataset(tmp_path, frame, f"penalty = {penalty}", make_numeric_spec(frame)), epochs=1
    )
    [sex] = (effect for effect in evaluation.effects.terms if effect.column == "sex")
    assert (sex.amount, sex.low < np.exp(0.75) < sex.high) == (1, True)


@pytest.mark.integration
@pytest.mark.parametrize("penalty", ["0", '"auto"'])
def test_collinear_features_have_no_effect(tmp_path, penalty):
    frame = make_coded_frame(2000).assign(
        site=lambda f: 1 * (f["ward"] > 2), total=lambda f: f["left"] + f["right"]
    )
    spec = make_numeric_spec(frame).replace(
        "ward = {}", 'ward = { kind = "category", levels = [0, 1, 2, 3, 4, 5] }'
    )
    evaluation = evaluate_dataset(
        write_dataset(tmp_path, frame, f"penalty = {penalty}", spec), epochs=1
    )
    assert {effect.column + effect.level for effect in evaluation.effects.terms} == {
        "sex",
        "ward1",
        "ward2",
    }
    if penalty == "0":
        assert evaluation.sample_size.parameter_count == 8  # sex, five wards, left and right


def test_init_excludes_redundant_columns():
    frame = make_coded_frame(2000).assign(
        site=lambda f: np.where(f["ward"] > 2, "east", "west"),
        ward=lambda f: "ward " + f["ward"].astype(str),
        total=lambda f: f["left"] + f["right"],
        inches=lambda f: (f["left"] / 2.54).round(2),
        band=lambda f: pd.cut(f["left"], [-1, 9, 29, 49], labels=["low", "middle", "high"]),
    )
    frame.to_csv("cases.csv", index=False)
    output = " ".join(
        invoke_command("init", "cases.csv", "--target", "y", "--event", "1").stdout.split()
    )
    ignored = {
        name: c.ignore for name, c in load_data("cases.toml")[0].spec.columns.items() if c.ignore
    }
    assert ignored == {"site": "determined by ward", "inches": "determined by left"}
    assert ("determined by left and right." in output, "determined by left." in output) == (
        True,
        True,
    )


@pytest.mark.integration
def test_u_shaped_curve_has_a_contrast_for_each_tail(tmp_path):
    frame = make_coded_frame(4000)
    probabilities = 1 / (1 + np.exp(1 - ((frame["left"] - 25) / 15) ** 2))
    frame["y"] = 1 * (np.random.default_rng(1).random(4000) < probabilities)
    evaluation = evaluate_dataset(
        write_dataset(tmp_path, frame, spec=make_numeric_spec(frame)), epochs=1
    )
    assert [effect.low > 3 for effect in evaluation.effects.terms if effect.column == "left"] == [
        True
    ] * 2
