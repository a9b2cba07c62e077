"""One description of a stored model or a fitted estimator, from which every export is built."""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from logitflow.errors import LogitflowError
from logitflow.export.effects import Effect, build_effects
from logitflow.export.levels import UNSCORED, LevelInput
from logitflow.export.numbers import NumberInput
from logitflow.model.additive_model import AdditiveModel
from logitflow.model.features import Feature
from logitflow.schemas.columns import LearnedColumn
from logitflow.scoring.array_scorer import ArrayScorer
from logitflow.scoring.served_model import ServedModel
from logitflow.stats.arrays import BoolArray, FloatArray
from logitflow.stats.profile import MIN_SUPPORT_ROW_COUNT
from logitflow.text import format_count, normalize_label, sanitize_line

DEFAULT_OUTPUT_NAME = "probability"
MAX_LOGIT = 700.0  # in magnitude; exp() overflows or underflows beyond it

_LINE_WIDTH = 94

type Input = NumberInput | LevelInput


class UnsupportedModelError(LogitflowError):
    """The format cannot express the model."""


class UnscoredValue(StrEnum):
    """A kind of value for which an export gives no probability."""

    MISSING = auto()
    NEW_LEVEL = auto()
    OUT_OF_RANGE = auto()


_UNSCORED_VALUE_TEXTS = {
    UnscoredValue.MISSING: "a blank, which the model would impute",
    UnscoredValue.NEW_LEVEL: "a level that training did not have",
    UnscoredValue.OUT_OF_RANGE: "a number outside the valid range",
}


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelDescription:
    """A model, with the rules by which it reads its inputs.

    Attributes:
        dataset: The dataset's name, or the estimator's class name.
        version: The version's id, or a digest of the estimator's model.
        event: The class whose probability is exported.
        is_event_adverse: Whether a scorecard gives the event fewer points.
        model: Without unselected features.
        inputs: One for each of its features.
        rejects_empty_rows: Whether a row in which every input is missing is unscored.
        other_column_names: Those that the scored table is known to have, besides the inputs.
        held_out_auc: None for the estimator.
        labels: By input name, its label and unit, if the spec has either.
        rare_level_counts: By high-cardinality column, the levels whose names are private.
    """

    dataset: str
    version: str
    event: str
    is_event_adverse: bool = True
    model: AdditiveModel
    inputs: Sequence[Input]
    rejects_empty_rows: bool = False
    other_column_names: Sequence[str] = ()
    held_out_auc: float | None = None
    labels: dict[str, str] = field(default_factory=dict)
    rare_level_counts: dict[str, int]

    @classmethod
    def from_served_model(cls, model: ServedModel) -> Self:
        _check_is_additive(model)
        model, inputs = model.drop_unselected(), list[Input]()
        spec = model.spec
        for feature, is_scored in _iterate_features(model):
            if feature.kind == "number":
                inputs.append(NumberInput.from_spec(model, feature.name, is_scored))
            else:
                seen_mask = _mask_seen_levels(model, feature)
                inputs.append(LevelInput.from_spec(spec, feature.name, seen_mask, is_scored))
        return cls(
            dataset=spec.name,
            version=model.version,
            event=spec.target.format_class(),
            is_event_adverse=spec.target.adverse == "event",
            model=model,
            inputs=inputs,
            rejects_empty_rows=all(input_.is_missing_scored for input_ in inputs),
            other_column_names=[*spec.columns, *spec.required_columns],
            held_out_auc=model.auc,
            labels={
                name: (column.label or name) + (f" ({column.unit})" if column.unit else "")
                for name, column in spec.features.items()
                if column.label or column.unit
            },
            rare_level_counts={
                name: len(column.learned.rare_names)
                for name, column in spec.features.items()
                if isinstance(column, LearnedColumn) and column.learned.rare_names
            },
        )

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        model: AdditiveModel,
        encode_frame: Callable[[pd.DataFrame, Sequence[Feature]], FloatArray],
    ) -> Self:
        """Describe a fitted `estimator`, given its `model` and the function that encodes for it."""
        _check_is_additive(model)

        def encode_texts(feature: Feature, texts: list[str]) -> FloatArray:
            return encode_frame(pd.DataFrame({feature.name: texts}), [feature])[:, 0]

        inputs: list[Input] = []
        for feature, is_scored in _iterate_features(model):
            if feature.kind == "number":
                is_boolean = model.profiles[feature.name].distribution.is_boolean
                inputs.append(NumberInput.from_feature(feature, is_scored, is_boolean))
            else:
                seen_mask, encode = (
                    _mask_seen_levels(model, feature),
                    partial(encode_texts, feature),
                )
                inputs.append(LevelInput.from_feature(feature, seen_mask, is_scored, encode))
        content = repr((model.design.features, model.intercept, model.coefficients.tolist()))
        return cls(
            dataset=type(estimator).__name__,
            version=hashlib.sha256(content.encode()).hexdigest()[:12],
            event=f"y = {estimator.classes_[1]}",
            model=model,
            inputs=inputs,
            other_column_names=list(getattr(estimator, "feature_names_in_", [])),
            rare_level_counts=_count_rare_levels(model),
        )

    @cached_property
    def effects(self) -> list[Effect]:
        """Each input has a `DenseEffect` of its own among them."""
        return build_effects(self.model.lookup, self.model.design.features)

    @property
    def output_name(self) -> str:
        return self.choose_column_name(DEFAULT_OUTPUT_NAME)

    def choose_column_name(self, name: str) -> str:
        """Return `name`, with a prefix if the scored table is known to have that column."""
        names = set(map(normalize_label, (*self.input_names, *self.other_column_names)))
        while normalize_label(name) in names:
            name = f"predicted_{name}"
        return name

    @property
    def input_names(self) -> list[str]:
        return [input_.name for input_ in self.inputs]

    def list_unscored_columns(self) -> dict[UnscoredValue, list[str]]:
        """Return the columns in which each kind of value leaves its row without a probability."""
        columns: dict[UnscoredValue, list[str]] = {kind: [] for kind in UnscoredValue}
        for input_ in self.inputs:
            if not input_.is_missing_scored:
                columns[UnscoredValue.MISSING].append(input_.name)
            if isinstance(input_, LevelInput):
                if input_.new_level_value == UNSCORED:
                    columns[UnscoredValue.NEW_LEVEL].append(input_.name)
            elif input_.is_bounded:
                columns[UnscoredValue.OUT_OF_RANGE].append(input_.name)
        return columns

    def format_title(self, quantity: str = "the probability") -> str:
        return (
            f"logitflow model {_quote_name(self.dataset)}, version {self.version}: "
            f"{quantity} of {_quote_name(self.event)}."
        )

    def format_notes(self, unscored_result: str) -> list[str]:
        """Return lines that say where the export gives `unscored_result`, and what is private."""
        lines = [f"A row gets {unscored_result} if it has:", "- an invalid value"]
        for kind, names in self.list_unscored_columns().items():
            if names:
                lines += _wrap_names(f"- {_UNSCORED_VALUE_TEXTS[kind]}, in", names)
        if self.rejects_empty_rows:
            lines.append("- a blank in every feature")
        return [*lines, *self.format_privacy_notes()]

    def format_privacy_notes(self) -> list[str]:
        return [
            f"Private: this export names {format_count(count, 'level')} of {_quote_name(name)} "
            f"with under {MIN_SUPPORT_ROW_COUNT} training rows. Protect it like the training data."
            for name, count in self.rare_level_counts.items()
        ]


def _check_is_additive(model: AdditiveModel) -> None:
    if model.trees is not None:
        raise UnsupportedModelError(
            "This model cannot be exported: it has a boosted-tree term, and an export holds only "
            "tables of one or two features. Train it with boosting set to false."
        )


def _iterate_features(model: AdditiveModel) -> Iterable[tuple[Feature, bool]]:
    """Yield each feature, and whether a missing value is scored without imputation."""
    features = model.design.features
    [is_imputed] = ArrayScorer(model).mask_unknown(np.ones((1, len(features)), dtype=bool), True)
    return zip(features, (~is_imputed).tolist(), strict=True)


def _mask_seen_levels(model: AdditiveModel, feature: Feature) -> BoolArray:
    """Return False for each level that scoring treats as a missing value."""
    unseen_levels = model.unseen_levels[model.design.features.index(feature)]
    return ~np.isin(np.arange(len(feature.levels)), unseen_levels)


def _count_rare_levels(model: AdditiveModel) -> dict[str, int]:
    rare_counts = {}
    for feature in model.design.features:
        counts = model.profiles[feature.name].distribution.counts
        rare_count = sum(0 < count < MIN_SUPPORT_ROW_COUNT for count in counts)
        if feature.is_high_cardinality and rare_count:
            rare_counts[feature.name] = rare_count
    return rare_counts


def _wrap_names(prefix: str, names: Sequence[str]) -> list[str]:
    """List every name after `prefix`, with line breaks only between names."""
    lines = [prefix]
    for name in map(_quote_name, names):
        if len(lines[-1]) + len(name) > _LINE_WIDTH:
            lines.append(" ")
        lines[-1] += f" {name},"
    return [*lines[:-1], lines[-1].removesuffix(",")]


def _quote_name(name: str) -> str:
    """Quote `name` on one line, so that it cannot end a comment."""
    return json.dumps(sanitize_line(name), ensure_ascii=False)
