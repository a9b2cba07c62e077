"""The export methods that `LiveModel` and `AdditiveClassifier` share."""

from typing import Any

lazy import onnx

lazy from logitflow.export.description import ModelDescription
lazy from logitflow.export.onnx_model import build_onnx
lazy from logitflow.export.points import PointsModel, Scaling
lazy from logitflow.export.rows import ScorecardRows
lazy from logitflow.export.scorecard import Scorecard
lazy from logitflow.export.sql import build_sql


class ExportMixin:
    """A subclass defines `_describe_model` and `_encode_rows`."""

    def export_sql(
        self, table: str = "cases", dialect: str = "sqlite", *, column: str | None = None
    ) -> str:
        """Return one `SELECT` of the columns of `table`, and of the event's `probability`.

        It is NULL for a row with an invalid value, or with a blank that the model would impute.
        A comment at the top lists those columns.

        Args:
            table: A table or view with a column for each feature, such as "cases" or "crm.cases".
            dialect: "sqlite", "postgres", "duckdb", "snowflake", "bigquery" or "tsql".
            column: The name of the added column.

        Raises:
            LogitflowError: The format cannot express the model.
        """
        return build_sql(self._describe_model(), table, dialect, column)

    def export_onnx(self) -> onnx.ModelProto:
        """Return an ONNX model with an input for each feature, and the output `probability`.

        Each has shape (row_count,). A number is a double, with NaN for a missing value, and a level
        is a string, with "". The output is NaN where that of `export_sql` is NULL.

        Raises:
            LogitflowError: The format cannot express the model.
        """
        return build_onnx(self._describe_model())

    def export_scorecard(
        self,
        cases: Any = None,
        y: Any = None,
        *,
        base_score: float = 600,
        base_odds: float = 50,
        points_to_double_odds: float = 20,
        max_bin_count: int = 10,
    ) -> Scorecard:
        """Return integer points for each bin, which approximate the model.

        Args:
            cases: The rows on which to compare it with the model. By default, simulated ones.
            y: Their labels, for the estimator. A stored model reads its target from `cases`.
            base_score: The total at which the odds of the favorable class are `base_odds` to 1.
            base_odds: Those odds.
            points_to_double_odds: The points that double them.
            max_bin_count: The most intervals of a numeric feature.

        Raises:
            LogitflowError: The format cannot express the model.
        """
        description = self._describe_model()
        scaling = Scaling(base_score, base_odds, points_to_double_odds)
        points_model = PointsModel.from_description(description, scaling, max_bin_count)
        if cases is None:
            rows = ScorecardRows.from_simulation(description.model)
        else:
            rows = self._encode_rows(cases, y)
        return Scorecard(points_model, points_model.measure_accuracy(rows), self._encode_rows)

    def _describe_model(self) -> ModelDescription:
        raise NotImplementedError

    def _encode_rows(self, cases: Any, y: Any = None) -> ScorecardRows:
        raise NotImplementedError
