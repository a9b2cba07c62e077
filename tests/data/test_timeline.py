"""Parsing the time column, and excluding rows with immature labels."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import invoke_command, load_data, make_dated_frame, write_dataset

from logitflow.data.parsing.dates import parse_times
from logitflow.errors import DataError

TIME_SETTING = 'time = "admitted"\n'
EPOCH = datetime(1970, 1, 1)
FORMATS = {
    "s": ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%SZ", "%d%b%Y:%H:%M:%S", "%m/%d/%Y %I:%M:%S %p"],
    "D": [
        *["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%-d.%-m.%y"],
        *["%d-%b-%y", "%-d %B %Y", "%B %-d, %Y", "%a, %d %b %Y", "%Y年%-m月%-d日"],
    ],
    "M": ["%Y-%m", "%Y%m", "%m/%Y", "%b %Y", "%Ym%-m"],
}


def parse_days(texts):
    parsed = parse_times(pa.chunked_array([texts]), [""])
    return (
        parsed.day_first if next(iter(parsed.find_order_evidence()), True) else parsed.month_first
    )


@pytest.mark.parametrize(
    ("unit", "date_format"),
    [(unit, date_format) for unit in FORMATS for date_format in FORMATS[unit]],
)
def test_common_date_formats_round_trip(unit, date_format):
    seconds = np.random.default_rng(0).integers(1.3e9, 1.8e9, 200)
    times = seconds.astype("M8[s]").astype(f"M8[{unit}]").astype("M8[s]").tolist()
    expected = [(time - EPOCH) / timedelta(1) for time in times]
    assert parse_days([time.strftime(date_format) for time in times]) == pytest.approx(
        expected, abs=1e-6
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2024-03-01T00:30:00+05:30", "2024-02-29 19:00"),
        ("2024-03-01 20:00:00.000-0400", "2024-03-02"),
        ("3. März 2024", "2024-03-03"),
        ("1er juillet 2024", "2024-07-01"),
        ("2024 Q3", "2024-07-01"),
        ("2024-W05", "2024-01-29"),
        ("45352", "2024-03-01"),
        ("1709251200", "2024-03-01"),
    ],
)
def test_zones_locales_and_numeric_dates_are_parsed(text, expected):
    assert parse_days([text]) == pytest.approx(
        [(datetime.fromisoformat(expected) - EPOCH) / timedelta(1)]
    )


def reformat_dates(frame, date_format):
    return frame.assign(admitted=pd.to_datetime(frame["admitted"]).dt.strftime(date_format))


def test_ambiguous_date_order_requires_day_first(tmp_path):
    frame = reformat_dates(make_dated_frame(6, 40), "01/%m/%Y")
    with pytest.raises(DataError, match=r'"01/02/2024" in line 42 start with the day or the month'):
        load_data(write_dataset(tmp_path, frame, TIME_SETTING))
    table = load_data(write_dataset(tmp_path, frame, TIME_SETTING + "day_first = true"))[0]
    assert table.timeline.format_time(table.timeline.times.max()) == "2024-06-01"


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (
            lambda frame: frame.replace({"admitted": {"2024-01-02": "soon"}}),
            '"soon" is not a date or time',
        ),
        (lambda frame: frame.replace({"admitted": {"2024-01-02": "2024-02-30"}}), "is not a date"),
        (lambda frame: reformat_dates(frame, "%y/%m/%d"), "start or end with the year"),
        (
            lambda frame: pd.concat(
                [reformat_dates(frame[:99], "%d/%m/%Y"), reformat_dates(frame[99:], "%m/%d/%Y")]
            ),
            "one way",
        ),
        (
            lambda frame: frame.assign(admitted=frame["admitted"].where(frame["outcome"] == "ill")),
            "0% of “well”",
        ),
        (
            lambda frame: frame.assign(outcome=np.sort(frame["outcome"])),
            "alone leaks the outcome",
        ),
    ],
)
def test_invalid_or_leaking_time_column_is_rejected(tmp_path, transform, message):
    with pytest.raises(DataError, match=message):
        load_data(write_dataset(tmp_path, transform(make_dated_frame(6, 40)), TIME_SETTING))


@pytest.mark.parametrize("mistyped_date", ["2204-01-03", "2024-09-03", "1900-01-01"])
def test_outcome_after_ignores_outlying_times(tmp_path, mistyped_date):
    frame = make_dated_frame(6, 100)
    frame.loc[7, "admitted"] = mistyped_date
    accounting = load_data(
        write_dataset(tmp_path, frame, TIME_SETTING + 'outcome_after = "2 months"')
    )[0].row_accounting
    expected = (400, 200, 1) if mistyped_date < "2000" else (399, 201, 0)
    assert (
        accounting.row_count,
        accounting.immature.row_count,
        accounting.undated_count,
    ) == expected


def test_rows_in_sparse_late_tail_are_immature(tmp_path):
    frame = make_dated_frame(12)
    frame.loc[len(frame) - 30 :, "admitted"] = "2025-01-20"
    table = load_data(write_dataset(tmp_path, frame, TIME_SETTING + 'outcome_after = "30 days"'))[0]
    assert table.row_indices.max() < len(frame) - 400 and not table.row_accounting.undated_count


@pytest.mark.parametrize("unlabeled_fraction", [0, 0.15])
def test_recent_period_with_excess_unlabeled_rows_is_immature(tmp_path, unlabeled_fraction):
    frame = make_dated_frame(12)
    frame.loc[np.random.default_rng(0).random(len(frame)) < unlabeled_fraction, "outcome"] = None
    assert (
        load_data(write_dataset(tmp_path, frame, TIME_SETTING))[0].row_accounting.immature is None
    )
    frame.loc[(frame["admitted"] >= "2024-12") & (frame["outcome"] == "well"), "outcome"] = None
    table = load_data(write_dataset(tmp_path, frame, TIME_SETTING))[0]
    assert "2024-11-25" <= table.row_accounting.immature.start_time <= "2024-12-01"
    assert table.outcome[-300:].mean() < 0.65


def infer_spec(frame):
    frame.to_csv("cases.csv", index=False)
    output = invoke_command("init", "cases.csv", "--target", "outcome", "--event", "ill").output
    return load_data("cases.toml")[0].spec, output


def test_init_selects_prediction_time_among_date_columns():
    frame, rng = make_dated_frame(6, 50), np.random.default_rng(0)
    births = np.datetime64("1940-01-01") + rng.integers(25_000, size=len(frame)).astype("m8[D]")
    event_dates = frame["admitted"].where(frame["outcome"] == "ill")
    spec, _ = infer_spec(
        frame.assign(DOB=births, d2=births, d3=event_dates, discharged=frame["admitted"])
    )
    assert spec.time == "admitted"


def test_init_asks_when_time_column_is_ambiguous():
    frame = make_dated_frame(6, 50)
    spec, output = infer_spec(frame.assign(seen=frame["admitted"]))
    assert not spec.time
    assert "whichever of admitted or seen" in output


@pytest.mark.parametrize("trend", [0, 0.3])
def test_init_suggests_row_order_only_if_predictive(trend):
    _, output = infer_spec(
        make_dated_frame(8, 200, intercept=lambda month: trend * month - 1).drop(columns="admitted")
    )
    assert ("rows_in_time_order" in output) == bool(trend)
