"""Reading and validating from PostgreSQL, against pandas and CSV: database.py [ROWS]"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import pandas as pd
from databases import load_frame, run_postgres_server
from harness import (
    LOGITFLOW,
    format_duration,
    format_gigabytes,
    print_header,
    print_row,
    run_command,
    use_temporary_directory,
)
from training_tables import write_simulated_dataset

QUERY = "select * from cases"
PANDAS_SCRIPT = """
import sys, time, pandas
start_time = time.perf_counter()
pandas.read_sql(sys.argv[1], sys.argv[2].replace("postgresql:", "postgresql+psycopg:"))
print(time.perf_counter() - start_time)
"""


def main(row_count=1_000_000):
    with use_temporary_directory(), run_postgres_server() as url:
        write_simulated_dataset("cases", row_count)
        load_frame(url, pd.read_csv("cases.csv", engine="pyarrow"))
        print_header(f"{row_count:,} × 50", "Time", "Peak memory")
        for source, options in (("PostgreSQL", ["--source", url, "--query", QUERY]), ("CSV", [])):
            command = LOGITFLOW, "validate", "cases.toml", *options
            seconds = min(run_command(*command).seconds for _ in range(2))
            memory = format_gigabytes(run_command(*command, measure_memory=True).peak_bytes)
            print_row(f"`validate`, from {source}", format_duration(seconds), memory)
        peer_run = run_command(sys.executable, "-c", PANDAS_SCRIPT, QUERY, url, measure_memory=True)
        memory = format_gigabytes(peer_run.peak_bytes)
        print_row("`pandas.read_sql` alone", format_duration(float(peer_run.output)), memory)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
