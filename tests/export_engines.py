"""Running an export on a frame, in each engine."""

import sqlite3
import time
from contextlib import closing
from typing import NamedTuple

import duckdb
import numpy as np
import onnx
import pandas as pd
import psycopg
import pyarrow as pa
from onnx.reference import ReferenceEvaluator

ROW_COLUMN = "_row"  # a join may reorder the rows

_SQL_TYPES = {"f": "double precision", "i": "bigint", "b": "boolean"}


class QueryResult(NamedTuple):
    column_names: list[str]
    probabilities: np.ndarray  # the last column
    seconds: float  # to plan the query, run it and fetch its rows


def quote_name(name):
    return '"' + name.replace('"', '""') + '"'


def run_query(dialect, query, frame, postgres_url=None, column_types=None, max_depth=1000):
    """Load `frame` as the table `cases`, and run `query`.

    `max_depth` limits expressions in SQLite and DuckDB. Its default is theirs.
    """
    frame = frame.assign(**{ROW_COLUMN: np.arange(len(frame))})
    types = {name: _SQL_TYPES.get(dtype.kind, "text") for name, dtype in frame.dtypes.items()}
    types |= column_types or {}
    columns = ", ".join(f"{quote_name(name)} {sql_type}" for name, sql_type in types.items())
    create_table = f"create temporary table cases ({columns})"
    if dialect == "duckdb":
        connection = duckdb.connect(config={"threads": 1})
        connection.execute(f"set max_expression_depth = {max_depth}")
        connection.register("frame", pa.Table.from_pandas(frame, preserve_index=False))
        connection.execute(f"{create_table}; insert into cases from frame")
    else:
        rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
        connection = (
            sqlite3.connect(":memory:") if dialect == "sqlite" else psycopg.connect(postgres_url)
        )
        connection.execute(create_table)
    with closing(connection):
        if dialect == "sqlite":
            connection.setlimit(sqlite3.SQLITE_LIMIT_EXPR_DEPTH, max_depth)
            connection.executemany(f"insert into cases values ({','.join('?' * len(types))})", rows)
        elif dialect == "postgres":
            with connection.cursor().copy("copy cases from stdin") as copy:
                for row in rows:
                    copy.write_row(row)
            connection.execute("analyze cases; set jit = off")
        start_time = time.perf_counter()
        cursor = connection.execute(query)
        names, results = [column[0] for column in cursor.description], cursor.fetchall()
        seconds = time.perf_counter() - start_time
    results.sort(key=lambda result: result[len(types) - 1])
    assert len(results) == len(frame)
    return QueryResult(names, np.array([result[-1] for result in results], dtype=float), seconds)


def build_onnx_inputs(onnx_model, frame):
    inputs = {}
    for value_info in onnx_model.graph.input:
        values = frame[value_info.name]
        if value_info.type.tensor_type.elem_type == onnx.TensorProto.STRING:
            texts = ["" if pd.isna(value) else str(value) for value in values]
            inputs[value_info.name] = np.array(texts, dtype=object)
        else:
            inputs[value_info.name] = values.to_numpy(float)
    return inputs


def run_export(model, frame, engine, **options):
    """Export `model` for `engine`, which is "onnx" or a dialect, and score `frame`."""
    if engine != "onnx":
        query = model.export_sql("cases", engine)
        return run_query(engine, query, frame, **options).probabilities
    onnx_model = model.export_onnx()
    onnx.checker.check_model(onnx_model, full_check=True)
    return ReferenceEvaluator(onnx_model).run(None, build_onnx_inputs(onnx_model, frame))[0]
