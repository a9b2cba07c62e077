"""Scoring with a published model from Python: `logitflow.load`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from logitflow.errors import DataError
from logitflow.export.methods import ExportMixin
from logitflow.io.raw_table import RawTable
from logitflow.io.read_options import ReadOptions
from logitflow.io.readers.records import Record, read_records
from logitflow.io.readers.typed import read_arrow_stream, read_frame
from logitflow.io.sources.fetching import read_location
from logitflow.model.design import format_group_name
from logitflow.schemas.loading import resolve_dataset_name
from logitflow.schemas.spec import Query
from logitflow.scoring.output import PredictionFormatter
from logitflow.scoring.predictions import Predictions
from logitflow.scoring.scorer import EncodedRows, Scorer
from logitflow.scoring.served_model import ServedModel
from logitflow.scoring.typed_input import TypedEncoder
from logitflow.stats.arrays import FloatArray
from logitflow.store.version import Version
from logitflow.store.versions import VersionStore
lazy from logitflow.export.description import ModelDescription
lazy from logitflow.export.rows import ScorecardRows
lazy from logitflow.monitoring.drift import Drift, check_drift
lazy from logitflow.report.labels import ColumnLabels
lazy from logitflow.report.model_effects import plot_model_effects
lazy from logitflow.report.model_summary import format_model_summary
lazy from logitflow.report.plots.effect_figure import EffectFigure


class ArrowStream(Protocol):
    """A table of Polars, Arrow or another library with Arrow's PyCapsule interface."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


type Cases = (
    NDArray[Any]
    | pd.DataFrame
    | pd.Series
    | ArrowStream
    | str
    | Path
    | Query
    | Record
    | list[Record]
)


class LiveModel(ExportMixin):
    """One version of a dataset's model, as `load` returns it.

    Each method takes `cases` in any of these forms:

    - a pandas, Polars or Arrow table, or a path, glob, URL or `Query`, with a column for every
      feature;
    - a pandas Series, as one row. If it lacks a feature, it is read as a dict;
    - a NumPy array with a column for each of `feature_names`, in that order, or one such row;
    - a dict of values by feature name, or a list of such dicts. A feature that a dict lacks is
      imputed from the others, and None means that it was not measured.
    """

    def __init__(self, model: ServedModel, stored: Version | None = None) -> None:
        model = model.drop_unselected()
        self.model, self.version, self.stored = model, model.version, stored
        self.read_options = replace(ReadOptions.from_spec(model.spec), allows_ragged_rows=True)
        self.scorer, self.formatter = Scorer(model), PredictionFormatter(model)
        self.feature_names = list(model.spec.features)
        self._typed_encoder = TypedEncoder(model, self.read_options)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the model, since the encoders hold closures."""
        return type(self), (self.model, self.stored)

    def __repr__(self) -> str:
        return f"<logitflow model {self.model.spec.name} {self.version}>"

    def _repr_html_(self) -> str:
        model = self.model
        properties = {
            "Event": model.spec.target.format_class(),
            "Training rows": f"{model.row_count:,}, with {model.event_count:,} events",
            "Held-out AUC": f"{model.auc:.3f}",
            "Features": f"{len(model.design.features):,}",
        }
        return format_model_summary(model, f"{model.spec.name} {self.version}", properties)

    def predict(self, cases: Cases) -> pd.DataFrame:
        """Predict the probability of the event.

        Returns:
            One row for each case, on a DataFrame's own index: `probability_<event>`, the `low` and
            `high` ends of its 95% interval, `band`, `reasons`, `notes` and `version`. A row with an
            invalid value has no probability, and its note says why.
        """
        return self.formatter.format_frame(self.score(cases), _get_index(cases))

    def predict_proba(self, cases: Cases) -> FloatArray:
        """Predict probabilities alone, which is much faster than `predict`.

        Returns:
            Shape (case_count, 2): the probability of the non-event, and then of the event.

        Raises:
            LogitflowError: A case is invalid. The message names its row, column and value.
        """
        return self.scorer.compute_probabilities(self._encode(cases))

    def explain(self, cases: Cases) -> pd.DataFrame:
        """Decompose each case's logit.

        Returns:
            One row for each case, which sums to its logit: `(intercept)`, the contribution of each
            feature and pair, and `(inferred)` for the imputed features. A model with boosted trees
            also has `(trees)`.
        """
        group_names = map(format_group_name, self.model.design.term_groups)
        contributions = self.scorer.explain(self._encode(cases))
        column_names = ["(intercept)", *group_names, "(inferred)"]
        column_names += ["(trees)"] if self.model.trees else []
        return pd.DataFrame(contributions, _get_index(cases), column_names, copy=False)

    def plot_effects(self) -> EffectFigure:
        """Plot each feature's shape function and each pair's heatmap, as a matplotlib figure."""
        spec = self.model.spec
        labels, event = ColumnLabels(spec), spec.target.format_class()
        titles = {name: labels.format_with_unit(name) for name in spec.features}
        return plot_model_effects(self.model, event, titles, self.model.unidentified)

    def drift(self, cases: Cases) -> Drift:
        """Test whether `cases` differ from the training data.

        Returns:
            `alarm`, its `reason` and a table of `columns`; with labels, also `performance` and
            `subgroups`.
        """
        table = self.read_input(cases).blank_unreadable_rows()
        return check_drift(self.model, [table], self.stored)

    def score(self, cases: Cases) -> Predictions:
        """Return the predictions as arrays and codes, without any text."""
        # A reason shows a high-cardinality category's own text, which only a raw table keeps.
        return self.scorer.score(
            self.read_input(cases) if self.scorer.shows_input_texts else self._encode(cases)
        )

    def _encode(self, cases: Cases) -> EncodedRows | RawTable:
        """Skip the parser if `cases` have nothing for it to do."""
        encoder, values = self._typed_encoder, None
        if type(cases) is dict:
            values = encoder.encode_records([cases])
        elif isinstance(cases, np.ndarray):
            values = encoder.encode_array(self._reshape_array(cases))
        elif isinstance(cases, pd.DataFrame):
            values = encoder.encode_frame(cases)
        elif isinstance(cases, list):
            values = encoder.encode_records(cases)
        elif hasattr(cases, "__arrow_c_stream__") and not isinstance(cases, pd.Series):
            cases = read_arrow_stream(cases)  # a stream may not be readable twice
            values = encoder.encode_table(cases)
        rows = None if values is None else self.scorer.accept_typed_values(values, encoder)
        return rows or self.read_input(cases)

    def _reshape_array(self, array: NDArray[Any]) -> NDArray[Any]:
        if array.ndim not in (1, 2) or array.shape[-1] != len(self.feature_names):
            raise DataError(
                f"An array must have shape (case_count, {len(self.feature_names)}), or be one such "
                f"row, in the order of `feature_names`; got shape {array.shape}."
            )
        return array if array.ndim == 2 else array[None]

    def read_input(self, cases: Cases) -> RawTable:
        """Read `cases` as a raw table, without parsing its values."""
        table: RawTable
        if isinstance(cases, np.ndarray):
            cases = pd.DataFrame(self._reshape_array(cases), columns=self.feature_names)
        if isinstance(cases, pd.Series):
            table = read_frame(cases.to_frame().T, self.read_options, "the case")
            if all(table.find_column(name) is not None for name in self.model.spec.features):
                return table
            cases = cases.astype(object).where(cases.notna(), None).to_dict()
        if isinstance(cases, list):
            return read_records("the cases", cases, self.read_options)
        if isinstance(cases, Mapping):
            table = read_records("the case", [cases], self.read_options)
            if table.row_errors:
                raise DataError(table.row_errors[0])
            return table
        if isinstance(cases, str | Path | Query):
            table = read_location(cases, self.read_options)
        else:
            table = read_frame(cases, self.read_options)
        table.require_columns(self.model.spec.features)
        return table

    def _describe_model(self) -> ModelDescription:
        return ModelDescription.from_served_model(self.model)

    def _encode_rows(self, cases: Cases, y: Any = None) -> ScorecardRows:
        return ScorecardRows.from_raw_table(self.model, self.read_input(cases), y)


def load(
    dataset: str | Path = "horse-colic", store: str | Path | None = None, version: str | None = None
) -> LiveModel:
    """Load a published model. It needs no Prefect server.

    Args:
        dataset: The dataset's name, or the path of its spec.
        store: The store's directory. By default `LOGITFLOW_STORE`, or else `./artifacts`.
        version: A version's id. By default, the live version.

    Raises:
        LogitflowError: There is no such version, or its files are corrupt.
    """
    stored = VersionStore(store, resolve_dataset_name(dataset)).get_version(version)
    return LiveModel(stored.model, stored)


def _get_index(cases: Cases) -> pd.Index | None:
    if isinstance(cases, pd.Series) and cases.name is not None:
        return cases.to_frame().columns
    return cases.index if isinstance(cases, pd.DataFrame) else None
