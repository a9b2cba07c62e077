"""A loaded model in a notebook: other libraries' frames, Series, plots and its summary."""

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal
from support import make_clinic_frame

from logitflow.errors import DataError

FRAME = make_clinic_frame(120, seed=1).astype({"ward": "category", "weight": "float32"})


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, pa.record_batch])
def test_polars_and_arrow_tables_give_the_pandas_results(clinic_model, convert):
    table = convert(FRAME)
    assert_frame_equal(clinic_model.predict(table), clinic_model.predict(FRAME))
    assert_frame_equal(clinic_model.explain(table), clinic_model.explain(FRAME))
    assert_frame_equal(clinic_model.drift(table).columns, clinic_model.drift(FRAME).columns)


def test_series_is_one_row(clinic_model):
    for position in (3, FRAME["marker"].isna().argmax()):
        row, frame = FRAME.iloc[position], FRAME.iloc[[position]]
        assert_frame_equal(clinic_model.predict(row), clinic_model.predict(frame))
        assert_frame_equal(clinic_model.explain(row), clinic_model.explain(frame))
    case = {"pulse": 88, "marker": None}
    assert_frame_equal(clinic_model.predict(pd.Series(case)), clinic_model.predict(case))


def test_other_types_are_named_with_their_library(clinic_model):
    with pytest.raises(DataError, match=r"got polars\.Series"):
        clinic_model.predict(pl.Series([1.0]))


def test_plot_and_summary_name_the_features(clinic_model):
    titles = {axes.get_title().partition("\n")[0] for axes in clinic_model.plot_effects().axes}
    assert titles >= {"weight (kg)", "pulse", "marker", "ward", "grade"}
    assert all(text in clinic_model._repr_html_() for text in ("clinic", "pulse", "AUC"))
