from dataclasses import replace

import numpy as np
import pytest
from sklearn.model_selection import StratifiedKFold
from support import evaluate_dataset, load_data, make_clinic_frame, write_dataset

from logitflow.evaluation.cross_validation import Experiment, cross_validate_newton
from logitflow.evaluation.splits import Split, assign_folds
from logitflow.evaluation.summary import evaluate_results
from logitflow.textbook.preprocessing import TERM_BUILDER_FACTORIES


@pytest.mark.parametrize("seed", range(30))
def test_folds_keep_groups_whole_and_classes_balanced(seed):
    rng = np.random.default_rng(seed)
    row_count = int(rng.integers(150, 600))
    groups = np.unique(
        rng.integers(row_count * (1 + seed % 4), size=row_count), return_inverse=True
    )[1]
    y = 1.0 * (rng.random(row_count) < rng.uniform(0.1, 0.9))
    folds = assign_folds(y, groups, rng)
    assert len(set(zip(groups, folds, strict=True))) == groups.max() + 1
    for class_label in (0, 1):
        assert (
            np.ptp(np.bincount(folds[y == class_label], minlength=5)) <= np.bincount(groups).max()
        )


def test_five_events_go_to_five_folds():
    y = 1.0 * (np.arange(100) < 5)
    folds = assign_folds(y, np.arange(100), np.random.default_rng(0))
    assert sorted(folds[:5]) == list(range(5))


@pytest.mark.parametrize("seed", range(5))
def test_ungrouped_folds_are_as_even_as_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    y = 1.0 * (rng.random(rng.integers(100, 400)) < 0.3)
    folds = assign_folds(y, np.arange(len(y)), rng)
    reference_folds = [test for _, test in StratifiedKFold(5).split(y, y)]
    for weights in (y, 1 - y, np.ones_like(y)):
        assert sorted(np.bincount(folds, weights)) == sorted(
            weights[test].sum() for test in reference_folds
        )


def test_colic_splits_are_80_20_and_keep_each_horse_on_one_side():
    data = load_data("horse-colic")[0]
    splits = Experiment.from_data(data).plan.splits
    for train, test in ((split.train_indices, split.test_indices) for split in splits):
        assert (len(test), len(train)) in {(59, 240), (60, 239), (61, 238)}
        assert not set(data.groups[train]) & set(data.groups[test])
    assert len({tuple(split.test_indices) for split in splits}) == 10


def test_test_rows_affect_neither_scaling_nor_penalty_nor_coefficients(tmp_path):
    frame = make_clinic_frame(200)
    before = Experiment.from_data(load_data(write_dataset(tmp_path, frame))[0])
    frame.loc[before.plan.splits[3].test_indices, ["weight", "ward"]] = 1e3, "west"
    after = Experiment.from_data(load_data(write_dataset(tmp_path, frame))[0])
    for recipe in TERM_BUILDER_FACTORIES.values():
        first, second = (
            Experiment.from_data(data, build_term=recipe(data.spec))
            .designs[3]
            .build_matrix(before.data.values)
            for data in (before.data, after.data)
        )
        np.testing.assert_array_equal(first, second)
    first, second = (cross_validate_newton(experiment)[3].model for experiment in (before, after))
    assert (first.penalty, first.coefficients.tolist()) == (
        second.penalty,
        second.coefficients.tolist(),
    )


def test_raw_recipe_imputes_zero_and_standardized_imputes_the_mean():
    data = load_data("horse-colic")[0]
    raw, standardised = (
        Experiment.from_data(data, build_term=TERM_BUILDER_FACTORIES[r](data.spec)).designs[-1]
        for r in ("raw", "standardised")
    )
    first_horse = [1, 38.5, 66, 28, 3, 3, 0, 2, 5, 4, 4, 0, 0, 0, 3, 5, 45, 8.4, 0, 0]
    assert raw.build_matrix(data.values)[0].tolist() == first_horse
    x, pulse = standardised.build_matrix(data.values), data.values[:, 2]
    expected = np.nan_to_num((pulse - np.nanmean(pulse)) / np.nanstd(pulse))
    np.testing.assert_allclose(x[:, standardised.coefficient_names.index("pulse")], expected)
    np.testing.assert_allclose(x.mean(axis=0), 0, atol=1e-12)


@pytest.mark.integration
@pytest.mark.parametrize("optimizer", ["newton", "sga"])
def test_served_model_uses_every_row_of_a_large_table(tmp_path, optimizer):
    spec = write_dataset(tmp_path, make_clinic_frame(3000, intercept=-3))
    full, sampled = (
        evaluate_dataset(spec, optimizer=optimizer, comparison_rows=n) for n in (3000, 500)
    )
    assert sampled.min_training_row_count == pytest.approx(500, abs=15)
    assert full.min_training_row_count == 3000
    assert sampled.model.coefficients.tolist() == full.model.coefficients.tolist()
    assert (
        sampled.metrics[f"{optimizer}/standardised"].auc
        == full.metrics[f"{optimizer}/standardised"].auc
    )
    assert sampled.metrics["batch/raw"].auc != full.metrics["batch/raw"].auc


@pytest.mark.integration
def test_held_out_logit_is_the_mean_over_the_splits_that_test_the_row(tmp_path):
    data, row = load_data(write_dataset(tmp_path, make_clinic_frame(400)))[0], np.arange(400)
    forward = [Split(row < start, row >= start) for start in (100, 200, 300)]
    experiment = Experiment.from_data(
        data, replace(Experiment.from_data(data).plan, splits=forward)
    )
    results = cross_validate_newton(experiment)
    served = results[4:7]
    evaluation = evaluate_results(experiment, results, "v")
    assert np.isnan(evaluation.held_out_logits[:100]).all()
    assert evaluation.held_out_logits[100] == served[0].test_logits[0]
    assert evaluation.held_out_logits[-1] == pytest.approx(
        np.mean([t.test_logits[-1] for t in served])
    )
    assert (
        evaluation.performance.row_count,
        len(evaluation.metrics["baseline"].auc.split_values),
    ) == (300, 3)
