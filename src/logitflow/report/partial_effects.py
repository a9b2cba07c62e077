"""The partial effects of features and of pairs, as arrays to plot."""

from collections.abc import Iterable, Mapping

import numpy as np

from logitflow.evaluation.level_effects import list_common_levels, select_largest_levels
from logitflow.model.additive_model import AdditiveModel
from logitflow.model.design import format_group_name
from logitflow.model.features import Feature
from logitflow.model.tables import SparseTable
from logitflow.model.terms import (
    NOT_MEASURED,
    MissingIndicatorTerm,
    PiecewiseLinearTerm,
    SpecialValueTerm,
    Term,
)
from logitflow.report.plots.effects import (
    MISSING_LABEL,
    AxisScale,
    FeatureEffect,
    PairCells,
    PairEffect,
)
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.binary import Z_95
from logitflow.stats.profile import MIN_SUPPORT_ROW_COUNT, Distribution
from logitflow.text import format_number
lazy from logitflow.data.frequencies import count_level_support
lazy from logitflow.data.training_data import TrainingData
lazy from logitflow.scoring.served_model import ServedModel

_CURVE_POINT_COUNT = 49
_HISTOGRAM_BIN_COUNT = 24
_MAX_GRID_SIZE = 7
_MAX_LEVEL_COUNT = 8
_MAX_SPARSE_PAIR_COUNT = 4
_MAX_CELL_COUNT = 12
_MAX_CANDIDATE_LEVEL_COUNT = 500
_MAX_SAMPLE_SIZE = 100_000
_MAX_LINEAR_RANGE_RATIO = 10  # of the last knot to the median one, beyond which the axis is asinh


def compute_feature_effects(
    model: ServedModel, data: TrainingData, max_count: int
) -> list[FeatureEffect]:
    """Return the most important features' effects, with histograms of the training rows."""
    columns = _sample_columns(data)
    names = rank_features(model, model.unidentified)[:max_count]
    return list(filter(None, (compute_feature_effect(model, n, columns[n]) for n in names)))


def compute_pair_effects(
    model: ServedModel, data: TrainingData, max_count: int
) -> list[PairEffect | PairCells]:
    """Return the most important pairs' effects, where training has enough rows."""
    columns, groups = _sample_columns(data), data.groups[_select_sample(data)]
    effects: list[PairEffect | PairCells] = []
    for names in rank_pairs(model)[:max_count]:
        if isinstance(model.tables[names], SparseTable):
            effects.append(compute_pair_cells(model, *names, columns, groups))
        else:
            effects.append(compute_pair_effect(model, *names, columns))
    return [effect for effect in effects if effect.logits.size]


def rank_features(model: AdditiveModel, unidentified: Iterable[tuple[str, str]]) -> list[str]:
    """Return the features whose main effect is nonzero and identifiable, strongest first."""
    has_codes = {feature.name for feature in model.design.features if feature.special_values}
    # The effect of being missing or special may be unidentified, and the curve still hold.
    unidentified_names = {
        name
        for name, level in unidentified
        if level != NOT_MEASURED and not (level and name in has_codes)
    }
    return [
        name
        for name, importance in model.importance.items()
        if importance and name in model.profiles and name not in unidentified_names
    ]


def rank_pairs(model: AdditiveModel) -> list[tuple[str, str]]:
    """Return the pairs to plot, strongest first: all dense ones, and a few random effects."""
    pairs = [(names[0], names[1]) for names in model.design.term_groups if len(names) == 2]
    pairs.sort(key=lambda names: -model.importance[format_group_name(names)])
    sparse_pairs = [names for names in pairs if isinstance(model.tables[names], SparseTable)]
    drawable_pairs = [
        names for names in sparse_pairs if all(len(_choose_grid(model, name)[0]) for name in names)
    ]
    omitted_pairs = set(sparse_pairs).difference(drawable_pairs[:_MAX_SPARSE_PAIR_COUNT])
    return [names for names in pairs if names not in omitted_pairs]


def compute_feature_effect(
    model: AdditiveModel,
    name: str,
    values: FloatArray | None = None,
    max_level_count: int = _MAX_LEVEL_COUNT,
) -> FeatureEffect | None:
    """Return a feature's main effect, or None if there is nothing to plot.

    The histogram is of the training `values` or, without them, from the model's profile.
    """
    feature, distribution = _get_feature(model, name), model.profiles[name].distribution
    knots, scale = _get_knots(model, name), AxisScale()
    is_discrete = len(knots) < 2 or (len(knots) <= 3 and distribution.edges and distribution.step)
    levels: list[str] = []
    if distribution.is_constant:
        grid = row_fractions = np.empty(0)
    elif feature.is_high_cardinality:
        indices = select_largest_levels(model, feature, max_level_count)
        grid, levels = indices.astype(float), [feature.levels[index] for index in indices]
        row_fractions = _compute_level_fractions(distribution, grid)
    elif feature.levels or is_discrete:
        grid, levels = _choose_grid(model, name, max_level_count)
        row_fractions = _compute_level_fractions(distribution, grid)
    else:
        scale = _choose_scale(knots)
        grid = np.union1d(scale.space_evenly(knots[0], knots[-1], _CURVE_POINT_COUNT), knots)
        grid = grid[~np.isin(grid, feature.special_values)]
        bounds = scale.space_evenly(grid[0], grid[-1], _HISTOGRAM_BIN_COUNT + 1)
        if values is None:
            row_fractions = _estimate_bin_fractions(distribution, bounds, scale)
        else:
            row_fractions = _count_bin_fractions(feature, values, bounds)
    points = _list_separate_points(model, name)
    if not len(grid) and not points:
        return None
    point_values, point_fractions = np.reshape(points, (-1, 2)).T
    logits, standard_errors = model.compute_partial_effect(
        {name: np.append(grid, point_values)}, (name,)
    )
    return FeatureEffect(
        name=name,
        grid=grid,
        levels=levels,
        point_labels=[MISSING_LABEL if np.isnan(v) else format_number(v, 15) for v in point_values],
        logits=logits,
        margins=Z_95 * standard_errors,
        row_fractions=np.append(row_fractions, point_fractions),
        scale=scale,
    )


def compute_pair_effect(
    model: AdditiveModel,
    x_name: str,
    y_name: str,
    columns: Mapping[str, FloatArray] | None = None,
) -> PairEffect:
    """Return a pair's contribution on a grid. It is NaN where `columns`, if given, have no row."""
    x_grid, x_labels = _choose_grid(model, x_name)
    y_grid, y_labels = _choose_grid(model, y_name)
    x_points, y_points = np.meshgrid(x_grid, y_grid)
    points = {x_name: x_points.ravel(), y_name: y_points.ravel()}
    logits = model.compute_partial_effect(points, (x_name, y_name))[0].reshape(x_points.shape)
    if columns:
        x_indices = _find_grid_indices(_get_feature(model, x_name), columns[x_name], x_grid)
        y_indices = _find_grid_indices(_get_feature(model, y_name), columns[y_name], y_grid)
        has_rows = np.zeros((len(y_grid) + 1, len(x_grid) + 1), dtype=bool)
        has_rows[y_indices, x_indices] = True
        logits = np.where(has_rows[:-1, :-1], logits, np.nan)
    return PairEffect(x_name, y_name, x_labels, y_labels, logits)


def compute_pair_cells(
    model: AdditiveModel,
    x_name: str,
    y_name: str,
    columns: Mapping[str, FloatArray],
    groups: IntArray,
) -> PairCells:
    """Return the largest effects of a pair's random effect, in descending order.

    A cell could reveal a label, so it needs MIN_SUPPORT_ROW_COUNT of `groups`.
    """
    x_grid, x_labels = _choose_grid(model, x_name, _MAX_CANDIDATE_LEVEL_COUNT)
    y_grid, y_labels = _choose_grid(model, y_name, _MAX_CANDIDATE_LEVEL_COUNT)
    x_indices = _find_grid_indices(_get_feature(model, x_name), columns[x_name], x_grid)
    y_indices = _find_grid_indices(_get_feature(model, y_name), columns[y_name], y_grid)
    shape = len(x_grid) + 1, len(y_grid) + 1  # the last index is for the values off the grid
    cells = np.ravel_multi_index((x_indices, y_indices), shape)
    support = count_level_support(cells, groups, shape[0] * shape[1]).reshape(shape)
    x_indices, y_indices = np.nonzero(support[:-1, :-1] >= MIN_SUPPORT_ROW_COUNT)
    points = {x_name: x_grid[x_indices], y_name: y_grid[y_indices]}
    logits = model.compute_partial_effect(points, (x_name, y_name))[0]
    largest = np.argsort(-np.abs(logits), kind="stable")[:_MAX_CELL_COUNT]
    largest = largest[np.argsort(-logits[largest], kind="stable")]
    labels = [(x_labels[x_indices[index]], y_labels[y_indices[index]]) for index in largest]
    return PairCells(x_name, y_name, labels, logits[largest])


def _select_sample(data: TrainingData) -> slice:
    return slice(None, None, len(data.values) // _MAX_SAMPLE_SIZE + 1)


def _sample_columns(data: TrainingData) -> dict[str, FloatArray]:
    sample = data.values[_select_sample(data)]
    return dict(zip(data.spec.features, sample.T, strict=True))


def _get_feature(model: AdditiveModel, name: str) -> Feature:
    return next(feature for feature in model.design.features if feature.name == name)


def _list_main_terms(model: AdditiveModel, name: str) -> list[Term]:
    index = model.design.features.index(_get_feature(model, name))
    return [term for term, _ in model.design.terms_by_group.get((index,), [])]


def _list_separate_points(model: AdditiveModel, name: str) -> list[tuple[float, float]]:
    """Return each special value that has an effect, and then NaN, with its fraction of the rows."""
    special_points, missing_points = [], []
    for term in _list_main_terms(model, name):
        if isinstance(term, SpecialValueTerm):
            special_points += sorted(zip(term.special_values, term.fractions, strict=True))
        elif isinstance(term, MissingIndicatorTerm):
            missing_points.append((np.nan, term.missing_fraction))
    return [*special_points, *missing_points]


def _choose_scale(knots: FloatArray) -> AxisScale:
    """Compress a long upper tail, which would leave most rows in the first few pixels."""
    median = float(np.median(knots))
    is_skewed = 0 <= knots[0] < median < knots[-1] / _MAX_LINEAR_RANGE_RATIO
    return AxisScale(median / 2 if is_skewed else None)


def _compute_level_fractions(distribution: Distribution, grid: FloatArray) -> FloatArray:
    """Return the fraction of all rows at each level index, or nearest to each discrete number."""
    if distribution.edges and len(grid):
        midpoints = (grid[1:] + grid[:-1]) / 2
        bounds = np.array([grid[0], *midpoints, grid[-1]])
        return _estimate_bin_fractions(distribution, bounds, AxisScale())
    counts = np.array(distribution.counts)[grid.astype(int)]
    return counts / (distribution.present_count + distribution.missing_count)


def _count_bin_fractions(feature: Feature, values: FloatArray, bounds: FloatArray) -> FloatArray:
    """Return the fraction of all rows in each bin between `bounds`."""
    regular_values = feature.mask_special_values(values)
    regular_values = regular_values[~np.isnan(regular_values)].clip(bounds[0], bounds[-1])
    return np.histogram(regular_values, bounds)[0] / len(values)


def _estimate_bin_fractions(
    distribution: Distribution, bounds: FloatArray, scale: AxisScale
) -> FloatArray:
    """Interpolate the profile's quantiles. A bin includes its lower bound, and the last both."""
    bounds, edges = scale.transform(bounds), scale.transform(distribution.edges)
    bounds = np.append(np.nextafter(bounds[:-1], -np.inf), np.nextafter(bounds[-1], np.inf))
    ranks = np.interp(bounds, np.repeat(edges, 2), np.cumsum(distribution.counts)[:-1])
    return np.diff(ranks) / (distribution.present_count + distribution.missing_count)


def _get_knots(model: AdditiveModel, name: str) -> FloatArray:
    """Return the knots of the feature's curve, or else the edges of its distribution."""
    for term in _list_main_terms(model, name):
        if isinstance(term, PiecewiseLinearTerm) and len(term.knots) > 1:
            return term.knots
    edges = model.profiles[name].distribution.edges
    return np.setdiff1d(edges, _get_feature(model, name).special_values)


def _choose_grid(
    model: AdditiveModel, name: str, max_level_count: int = _MAX_LEVEL_COUNT
) -> tuple[FloatArray, list[str]]:
    """Return a few representative values of a feature, and their labels."""
    feature = _get_feature(model, name)
    if feature.levels:
        indices = np.sort(list_common_levels(model, feature, max_level_count))
        return indices.astype(float), [feature.levels[index] for index in indices]
    grid = _get_knots(model, name)
    if len(grid) > _MAX_GRID_SIZE:
        grid = grid[np.linspace(0, len(grid) - 1, _MAX_GRID_SIZE).round().astype(int)]
    return grid, [format_number(knot, 3) for knot in grid]


def _find_grid_indices(feature: Feature, values: FloatArray, grid: FloatArray) -> IntArray:
    """Return each value's nearest grid index, or `len(grid)` if it is not on the grid's scale."""
    values = feature.mask_special_values(values)
    if not len(grid):
        return np.zeros(len(values), dtype=np.int64)
    indices = np.searchsorted((grid[1:] + grid[:-1]) / 2, values)
    has_index = grid[indices] == values if feature.levels else ~np.isnan(values)
    return np.where(has_index, indices, len(grid))
