"""A short HTML summary of a fitted model, for notebooks."""

from collections.abc import Iterable, Mapping
from html import escape

from logitflow.model.additive_model import AdditiveModel
from logitflow.model.features import Feature
from logitflow.text import format_list, format_number, sanitize_line

_MAX_TERM_COUNT = 10
_DIRECTION_NAMES = {1: "increasing", -1: "decreasing"}


def format_model_summary(model: AdditiveModel, title: str, properties: Mapping[str, str]) -> str:
    """Return a table of `properties`, and one of the most important terms. All text is escaped."""
    features = {feature.name: feature for feature in model.design.features}
    pair_count = sum(len(names) == 2 for names in model.design.term_groups)
    properties = {**properties, "Pairs": str(pair_count)}
    term_rows = [
        (name, _describe_feature(features[name]) if name in features else "pair", f"{size:.3f}")
        for name, size in model.importance.items()
        if size
    ]
    if len(term_rows) > _MAX_TERM_COUNT:
        term_rows[_MAX_TERM_COUNT:] = [(f"and {len(term_rows) - _MAX_TERM_COUNT:,} more", "", "")]
    header = _format_rows([("Term", "Kind", "Importance (SD of the log-odds)")], "th")
    # Jupyter's MathJax would typeset a name between dollar signs.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><strong>{escape(title)}</strong>'
        f"<table>{_format_rows(properties.items())}</table>"
        f"<table>{header}{_format_rows(term_rows)}</table></div>"
    )


def _describe_feature(feature: Feature) -> str:
    descriptions: list[str] = [feature.kind]
    if feature.is_high_cardinality:
        descriptions.append(f"{len(feature.levels) - 1:,} levels")
    if feature.monotonic:
        descriptions.append(_DIRECTION_NAMES[feature.monotonic])
    if feature.special_values:
        descriptions.append(f"special: {format_list(map(format_number, feature.special_values))}")
    return ", ".join(descriptions)


def _format_rows(rows: Iterable[Iterable[str]], tag: str = "td") -> str:
    def format_cell(text: str) -> str:
        return f'<{tag} style="text-align: left">{escape(sanitize_line(text))}</{tag}>'

    return "".join(f"<tr>{''.join(map(format_cell, row))}</tr>" for row in rows)
