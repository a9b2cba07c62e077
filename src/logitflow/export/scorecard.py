"""The scorecard that a user receives: its tables, and its CSV, xlsx and HTML files."""

import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import count, product
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
lazy import jinja2
lazy import xlsxwriter

from logitflow.errors import DataError
from logitflow.export.binning import Bin
from logitflow.export.files import write_file
from logitflow.export.levels import UNSCORED
from logitflow.export.numbers import NumberInput
from logitflow.export.points import Accuracy, PointsModel, PointsTable
from logitflow.export.rows import ScorecardRows
from logitflow.io.writers.files import write_csv
from logitflow.stats.arrays import IntArray
from logitflow.text import format_number, quote_text
lazy from logitflow.export.sql import build_points_sql

SUFFIXES = ".csv", ".xlsx", ".html", ".sql"

_BIN_FIELDS = "feature", "label", "kind", "bin", "lower", "upper"
_POINTS_COLUMNS = [*_BIN_FIELDS, *(f"second_{name}" for name in _BIN_FIELDS), "points"]
_MAX_TOTAL_COUNT, _MAX_PAGE_TOTAL_COUNT = 20_000, 70
_MAX_COLUMN_WIDTH, _LINE_HEIGHT = 70, 15  # in a worksheet
_MIN_PAGE_PROBABILITY = 0.0005  # of either class


@dataclass(frozen=True, eq=False, repr=False)
class Scorecard:
    """Integer points for each bin of each feature and pair. More points are more favorable.

    Attributes:
        accuracy: Its AUC and its error, beside the model's AUC.
    """

    _model: PointsModel
    accuracy: Accuracy
    _encode_cases: Callable[[Any], ScorecardRows]

    def __repr__(self) -> str:
        description = self._model.description
        return f"<logitflow scorecard {description.dataset} {description.version}>"

    @cached_property
    def points(self) -> pd.DataFrame:
        """The base points, then a row for each bin. `points` is missing if it is not scored."""
        records = [{"kind": "base", "bin": "base points", "points": self._model.base_points}]
        labels = self._model.description.labels
        for table in self._tables:
            names = [self._model.description.inputs[index].name for index in table.input_indices]
            for bins in product(*self._list_bins(table)):
                values = [
                    value
                    for name, bin_ in zip(names, bins, strict=True)
                    for value in (
                        name,
                        labels.get(name),
                        bin_.kind,
                        bin_.label,
                        bin_.lower,
                        bin_.upper,
                    )
                ]
                record = dict(zip(_POINTS_COLUMNS, values, strict=False))
                records.append(record | {"points": _get_points(table, *bins)})
        dtypes = {
            name: float if name.endswith(("lower", "upper")) else "str" for name in _POINTS_COLUMNS
        }
        return pd.DataFrame(records, columns=_POINTS_COLUMNS).astype(dtypes | {"points": "Int64"})

    @cached_property
    def probabilities(self) -> pd.DataFrame:
        """The event's `probability` at each `total` of points."""
        totals = _list_totals(*self._model.total_range, _MAX_TOTAL_COUNT)
        return pd.DataFrame({"total": totals, "probability": self._model.convert_totals(totals)})

    def score(self, cases: Any) -> pd.DataFrame:
        """Return each case's `total` and `probability`, which are missing if it is not scored."""
        totals = self._model.compute_totals(self._encode_cases(cases))
        columns = {
            "total": pd.array(totals, "Int64"),
            "probability": self._model.convert_totals(totals),
        }
        return pd.DataFrame(columns, cases.index if isinstance(cases, pd.DataFrame) else None)

    def save(self, path: str | Path) -> None:
        """Write a .csv or .xlsx file, a printable .html page, or the default `export_sql`."""
        path = Path(path)
        check_suffix(path)
        writers = self._write_csv, self._write_xlsx, self._write_html, self._write_sql
        write_file(path, writers[SUFFIXES.index(path.suffix.lower())])

    def export_sql(
        self, table: str = "cases", dialect: str = "sqlite", *, column: str | None = None
    ) -> str:
        """Return one `SELECT` of the columns of `table`, and of the integer `total_points`.

        It equals the `total` of `score`. The arguments are those of the model's `export_sql`.
        """
        return build_points_sql(self._model, table, dialect, column)

    def format_accuracy(self) -> str:
        accuracy = self.accuracy
        rows = f"{accuracy.row_count:,} rows"
        if accuracy.is_simulated:
            rows += " simulated from the training distributions"
        elif not accuracy.has_labels:
            rows += " without outcomes"
        text = (
            f"On {rows}, the scorecard's {'' if accuracy.has_labels else 'expected '}AUC is "
            f"{accuracy.scorecard_auc:.3f}, and the model's is {accuracy.model_auc:.3f}. Their "
            f"probabilities differ by {accuracy.mean_error:.3f} on average, and the largest error "
            f"is {accuracy.max_error:.3f}."
        )
        if accuracy.unscored_row_count:
            text += f" Rows that it does not score: {accuracy.unscored_row_count:,}."
        if (held_out_auc := self._model.description.held_out_auc) is not None:
            text += f" The model's held-out AUC is {held_out_auc:.3f}."
        return text

    @cached_property
    def _tables(self) -> list[PointsTable]:
        """The features in their order, and then the pairs that have any points."""
        tables = [t for t in self._model.tables if t.points.ndim == 1 or t.points.any()]
        return sorted(tables, key=lambda table: (table.points.ndim, table.input_indices))

    def _list_bins(self, table: PointsTable) -> list[list[Bin]]:
        """Return each dimension's bins. A pair omits those that are not scored."""
        all_bins = [self._model.binnings[index].list_bins() for index in table.input_indices]
        if len(all_bins) == 1:
            return all_bins
        return [[bin_ for bin_ in bins if bin_.entry != UNSCORED] for bins in all_bins]

    def _list_properties(self) -> list[tuple[str, Any]]:
        model, description = self._model, self._model.description
        properties: dict[str, Any] = {
            "dataset": description.dataset,
            "version": description.version,
        }
        properties |= {"event": description.event, **asdict(model.scaling), **asdict(self.accuracy)}
        if description.held_out_auc is not None:
            properties["held_out_auc"] = description.held_out_auc
        return [*properties.items(), *(("note", note) for note in self._iterate_notes())]

    def _iterate_notes(self) -> Iterator[str]:
        description, scaling = self._model.description, self._model.scaling
        yield "Add the base points, and the points of one bin of each feature and pair."
        yield (
            f"At {format_number(scaling.base_score)} points the odds "
            f"{'against' if description.is_event_adverse else 'of'} {description.event} are "
            f"{format_number(scaling.base_odds)} to 1, and they double every "
            f"{format_number(scaling.points_to_double_odds)} points."
        )
        yield f"The scorecard approximates the model. {self.format_accuracy()}"
        yield "A case has no score if a value is in no bin, or in a bin without points."
        for input_ in description.inputs:
            for rule in input_.conversions if isinstance(input_, NumberInput) else ():
                limits = {"above": rule.above, "below": rule.below}.items()
                condition = " and ".join(f"{k} {v:.15g}" for k, v in limits if v is not None)
                yield (
                    f"{input_.name}: a value {condition} is in {rule.unit}. First multiply it by "
                    f"{rule.factor:.15g}{f', and add {rule.offset:.15g}' if rule.offset else ''}."
                )
            if isinstance(input_, NumberInput) and input_.missing_values:
                codes = ", ".join(f"{value:.15g}" for value in input_.missing_values)
                yield f"{input_.name}: {codes} means missing."
        yield from description.format_privacy_notes()

    def _write_csv(self, file: IO[bytes]) -> None:
        """Write one table, whose `section` column separates the workbook's sheets."""
        texts = [(name, str(value)) for name, value in self._list_properties()]
        sections = {
            "points": self.points,
            "probabilities": self.probabilities.astype({"total": "Int64"}),
            "about": pd.DataFrame(texts, columns=["property", "value"]),
        }
        frame = pd.concat(sections, names=["section"]).reset_index("section")
        table = pa.Table.from_pandas(frame, preserve_index=False)
        # `write_csv` escapes formulas in this type of text.
        fields = [
            f.with_type(pa.string()) if pa.types.is_large_string(f.type) else f
            for f in table.schema
        ]
        write_csv(table.cast(pa.schema(fields)), file)

    def _write_xlsx(self, file: IO[bytes]) -> None:
        sheets = {
            "points": self.points.dropna(axis=1, how="all"),
            "probabilities": self.probabilities,
            "about": pd.DataFrame(self._list_properties(), columns=["property", "value"]),
        }
        description = self._model.description
        with xlsxwriter.Workbook(file) as workbook:
            workbook.set_properties({"title": f"{description.dataset} {description.version}"})
            for name, frame in sheets.items():
                _write_sheet(workbook, name, frame)

    def _write_sql(self, file: IO[bytes]) -> None:
        file.write(self.export_sql().encode())

    def _write_html(self, file: IO[bytes]) -> None:
        file.write(self._format_html("page").encode())

    def _repr_html_(self) -> str:
        return self._format_html("content")

    def _format_html(self, macro_name: str) -> str:
        model, description = self._model, self._model.description
        tables = [
            {
                "names": [description.inputs[index].name for index in table.input_indices],
                "bins": self._list_bins(table),
                "table": table,
            }
            for table in self._tables
        ]
        totals = self.probabilities["total"]
        is_plausible = self.probabilities["probability"].between(
            _MIN_PAGE_PROBABILITY, 1 - _MIN_PAGE_PROBABILITY
        )
        totals = totals[is_plausible] if is_plausible.any() else totals
        page_totals = _list_totals(totals.min(), totals.max(), _MAX_PAGE_TOTAL_COUNT)
        percentages = [
            f"{p:.1%}" if 0.01 < p < 0.99 else f"{p:.2%}" for p in model.convert_totals(page_totals)
        ]
        loader = jinja2.FileSystemLoader(Path(__file__).parent)
        environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
        module = environment.get_template("scorecard.html").make_module(
            {
                "description": description,
                "notes": list(self._iterate_notes()),
                "base_points": model.base_points,
                "tables": tables,
                "get_points": _get_points,
                "probabilities": list(zip(page_totals, percentages, strict=True)),
            }
        )
        return str(getattr(module, macro_name)())


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise DataError(
            "A scorecard's file name must end in .csv, .xlsx, .html or .sql; "
            f"got {quote_text(path.name)}."
        )


def _get_points(table: PointsTable, *bins: Bin) -> int | None:
    entries = tuple(bin_.entry for bin_ in bins)
    return None if UNSCORED in entries else int(table.points[entries])


def _list_totals(low: int, high: int, max_count: int) -> IntArray:
    """Return multiples of a round step, which enclose `low` and `high`."""
    steps = (factor * 10**exponent for exponent in count() for factor in (1, 2, 5))
    step = next(step for step in steps if (high - low) / step < max_count)
    return np.arange(low // step * step, high + step, step)


def _write_sheet(workbook: Any, name: str, frame: pd.DataFrame) -> None:
    sheet = workbook.add_worksheet(name)
    for column_index, (header, values) in enumerate(frame.items()):
        style = {"align": "right" if values.dtype.kind in "if" else "left", "valign": "top"}
        header_style = workbook.add_format(style | {"bold": True, "bottom": 1})
        sheet.write_string(0, column_index, header, header_style)
        if header == "points":  # a lookup would read an empty cell as 0
            values = values.astype(object).fillna("not scored")
        width = min(max(len(str(value)) for value in (header, *values.dropna())), _MAX_COLUMN_WIDTH)
        number_format = "0.000%" if header == "probability" else "General"
        cell_style = workbook.add_format(style | {"num_format": number_format, "text_wrap": True})
        sheet.set_column(column_index, column_index, width + 2, cell_style)
        for row_index, value in enumerate(values.tolist(), 1):
            if isinstance(value, str):  # `write` would read it as a formula or a link
                sheet.write_string(row_index, column_index, value)
                if len(value) > width:
                    sheet.set_row(row_index, _LINE_HEIGHT * math.ceil(len(value) / width))
            elif pd.notna(value):
                sheet.write(row_index, column_index, value)
    sheet.freeze_panes(1, 0)
    sheet.repeat_rows(0)
    sheet.fit_to_pages(1, 0)
