"""The leak detector, on planted leaks and on strong legitimate features."""

import numpy as np
import pytest
from scipy.special import expit

from logitflow.stats.leakage import detect_leak
from logitflow.stats.regions import Region, RegionGrid, RegionKind

ROW_COUNT = 2000

# By name: whether it is a category, and its values from labels y, uniforms u and normals z.
LEAKS = {
    "a code among codes": (
        False,
        lambda y, u, z: np.where(y, 3, np.delete(range(14), 3)[(u * 13).astype(int)]),
    ),
    "999 in 80% of events": (
        False,
        lambda y, u, z: np.where(y & (u < 0.8), 999, np.exp(1.5 + z / 2).round()),
    ),
    "a range": (False, lambda y, u, z: np.where(y & (u < 0.5), 3 + u, z.clip(max=2.9))),
    "a level in 30% of events": (True, lambda y, u, z: y & (u < 0.3)),
    "a level in 40% of non-events": (True, lambda y, u, z: np.where(~y & (u < 0.4), 2, z > 0)),
    "many small levels": (True, lambda y, u, z: np.where(y & (u < 0.5), 2 + u * 60 // 1, z > 0)),
    "present in non-events": (False, lambda y, u, z: np.where(~y & (u < 0.85), z, np.nan)),
    "missing in events": (False, lambda y, u, z: np.where(u < np.where(y, 0.6, 0.04), np.nan, z)),
    "0 in every event": (False, lambda y, u, z: ~y * (3 + 1.7 * z).round().clip(0)),
    "a noisy copy": (False, lambda y, u, z: y + z / 4),
}


def simulate_labels(seed, event_rate):
    rng = np.random.default_rng(seed)
    return rng.random(ROW_COUNT) < event_rate, rng.random(ROW_COUNT), rng.standard_normal(ROW_COUNT)


@pytest.mark.parametrize("name", LEAKS)
@pytest.mark.parametrize("seed", range(3))
def test_leak_is_detected_despite_stray_rows(name, seed):
    is_category, compute_values = LEAKS[name]
    y, u, z = simulate_labels(seed, 0.3)
    values = compute_values(y, u, z).astype(float)
    y[:4] = ~y[:4]
    assert detect_leak(values, 1.0 * y, is_category, max_auc=0.95)


@pytest.mark.parametrize("event_rate", [0.05, 0.3])
@pytest.mark.parametrize("separation", [0, 1, 2])  # an AUC of 0.5, 0.76 and 0.92
def test_smooth_feature_is_seldom_a_leak(event_rate, separation):
    detections = []
    for seed in range(10):
        y, _, z = simulate_labels(seed, event_rate)
        values = z + separation * y
        for recorded in (values, values.round(), np.exp(values), values.clip(min=0)):
            detections.append(detect_leak(recorded, 1.0 * y, False, max_auc=0.95) is not None)
    assert np.mean(detections) <= 0.05


def test_id_with_many_levels_is_no_leak():
    y, u, _ = simulate_labels(0, 0.3)
    assert detect_leak((u * 500) // 1, 1.0 * y, True, max_auc=0.95) is None


def test_leak_names_its_region_and_class():
    y, u, z = simulate_labels(0, 0.3)
    leak = detect_leak(np.where(~y & (u < 0.6), -9, z), 1.0 * y, False, max_auc=0.95)
    assert (leak.region, leak.class_label) == (Region(RegionKind.RANGE, low=-9, high=-9), 0)


def test_max_auc_limits_a_ranking_without_a_pure_region():
    y, _, z = simulate_labels(0, 0.3)
    values = z + 3.2 * y  # an AUC of 0.988
    assert detect_leak(values, 1.0 * y, False, max_auc=0.95)
    assert detect_leak(values, 1.0 * y, False, max_auc=0.999) is None


@pytest.mark.parametrize("is_category", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_region_sums_equal_sums_over_the_regions_rows(is_category, seed):
    y, u, z = (array[:200] for array in simulate_labels(seed, 0.3))
    values = np.where(u < 0.1, np.nan, np.abs(3 * z).round(0 if is_category else seed % 3))
    grid = RegionGrid(values, 1.0 * y, is_category)
    sums = grid.sum_by_region(u)
    expected = [u[grid.get_region(index).contains(values)].sum() for index in range(len(sums))]
    np.testing.assert_allclose(sums, expected, atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_repeated_rows_of_a_group_are_no_evidence(seed):
    y, u, z = (array[:100].repeat(20) for array in simulate_labels(seed, 0.3))
    groups, rng = np.arange(100).repeat(20), np.random.default_rng(seed)
    for values in (z, u, z + rng.normal(0, 0.01, len(z))):
        assert detect_leak(values, 1.0 * y, False, 0.95, groups) is None
    assert detect_leak(np.where(y & (u < 0.8), np.nan, z), 1.0 * y, False, 0.95, groups)


@pytest.mark.parametrize(
    "compute_logits",
    [lambda x: 0.8 * x**2 + x - 2, lambda x: np.exp(x) - 3, lambda x: 4 * (x - 0.8).clip(0) - 2.5],
    ids=["quadratic", "exponential", "hinge"],
)
@pytest.mark.parametrize("seed", range(3))
def test_curve_that_reaches_certainty_is_no_leak(compute_logits, seed):
    _, u, z = simulate_labels(seed, 0.3)
    assert detect_leak(z, 1.0 * (u < expit(compute_logits(z))), False, max_auc=0.95) is None
