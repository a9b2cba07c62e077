"""`plot_effects`: the figure of a model's effects, from the model alone."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from logitflow.model.additive_model import AdditiveModel
from logitflow.report import partial_effects
from logitflow.report.plots.effect_figure import EffectFigure, plot_effects

_MAX_FEATURE_COUNT = 96
_MAX_LEVEL_COUNT = 16


def plot_model_effects(
    model: AdditiveModel,
    event: str,
    titles: Mapping[str, str] | None = None,
    unidentified: Iterable[tuple[str, str]] = (),
) -> EffectFigure:
    """Plot the main effects and then the pairs, each in descending order of importance.

    Args:
        model: A model with its summary.
        event: The name of the class whose log-odds are plotted.
        titles: By feature name, the text to show instead of it.
        unidentified: The (feature, level) effects that other features determine.
    """

    titles = titles or {}
    level_counts = {f.name: len(f.levels) - f.is_high_cardinality for f in model.design.features}
    effects = []
    for name in partial_effects.rank_features(model, unidentified)[:_MAX_FEATURE_COUNT]:
        if effect := partial_effects.compute_feature_effect(model, name, None, _MAX_LEVEL_COUNT):
            title = titles.get(name, name)
            if len(effect.levels) < level_counts[name]:
                title += f"\n({len(effect.levels)} of {level_counts[name]:,} levels)"
            effects.append(replace(effect, name=title))
    pairs = []
    for x_name, y_name in partial_effects.rank_pairs(model):
        pair = partial_effects.compute_pair_effect(model, x_name, y_name)
        x_title, y_title = titles.get(x_name, x_name), titles.get(y_name, y_name)
        pairs.append(replace(pair, x_name=x_title, y_name=y_title))
    return plot_effects(effects, pairs, event)
