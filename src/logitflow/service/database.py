"""The managed server's SQLite database: limiting its size, and diagnosing its failures.

Its runs are only a view of the store. Blocks, automations and other flows' runs are never deleted.
The SQL depends on Prefect's tables, since Prefect's API deletes only by age or one run at a time.
"""

import shutil
import sqlite3
from contextlib import closing, suppress

from logitflow.errors import LogitflowError
from logitflow.orchestration.home import (
    build_corrupt_database_error,
    get_database_path,
    get_home_directory,
)
from logitflow.orchestration.identifiers import FLOW_PREFIX, MAX_ARTIFACT_COUNT, VERSION_KEY
from logitflow.orchestration.legacy import LEGACY_ARTIFACT_CONDITION

MAX_RUN_COUNT = 200  # for each flow of each dataset
MAX_EVENT_COUNT = 5_000

_MIN_FREE_BYTES = 20 * 2**20
_MAX_LOG_BYTES = 2**20
_BUSY_TIMEOUT_SECONDS = 2
_ERASE_TIMEOUT_SECONDS = 15

# Rows are ordered by rowid, which follows the order of insertion even if the clock was wrong.
_TRIM_SCRIPT = f"""
pragma foreign_keys = on;
pragma secure_delete = on;
begin immediate;
create temp table old_run as select id from (
    select run.id,
        row_number() over (partition by flow_id, run.tags order by run.rowid desc) as recency
    from flow_run as run join flow on flow.id = flow_id
    where flow.name like '{FLOW_PREFIX}%'
    and state_type in ('COMPLETED', 'FAILED', 'CRASHED', 'CANCELLED')
) where recency > {MAX_RUN_COUNT};
update flow_run set job_variables = json_remove(job_variables, '$.env')
where json_extract(job_variables, '$.env') is not null
and state_type in ('COMPLETED', 'FAILED', 'CRASHED', 'CANCELLED')
and flow_id in (select id from flow where name like '{FLOW_PREFIX}%');
delete from flow_run where id in old_run;
delete from log where flow_run_id in old_run;
delete from artifact where key is null and flow_run_id in old_run;
update artifact set flow_run_id = null, task_run_id = null where flow_run_id in old_run;
update artifact_collection set flow_run_id = null, task_run_id = null where flow_run_id in old_run;
delete from artifact where id in (select id from (
    select id, row_number() over (partition by key order by rowid desc) as recency from artifact
    where json_extract(metadata_, '$."{VERSION_KEY}"') is not null or {LEGACY_ARTIFACT_CONDITION}
) where recency > {MAX_ARTIFACT_COUNT});
delete from events where rowid <= (select max(rowid) - {MAX_EVENT_COUNT} from events);
delete from event_resources where event_id not in (select id from events);
delete from csrf_token where expiration < datetime('now');
commit;
pragma wal_checkpoint(truncate);
"""


def trim_home() -> None:
    """Delete old records, rotate large logs and delete pickles. A busy database is skipped."""
    with suppress(sqlite3.Error), _connect() as connection:
        connection.executescript(_TRIM_SCRIPT)
    for log_path in get_home_directory().glob("*.log"):
        if log_path.stat().st_size > _MAX_LOG_BYTES:
            shutil.copy(log_path, log_path.with_suffix(".old"))
            log_path.write_bytes(b"")  # its writer appends, so it continues at the new end
    # Prefect pickles a failed run's exception here, which may refer to training data.
    for result_path in (get_home_directory() / "prefect/storage").glob("?" * 32):
        content = result_path.read_bytes()
        if b"PickleSerializer" in content or b'"pickle"' in content:
            result_path.unlink()


def erase_overwritten_content() -> None:
    """Rebuild the database and empty its WAL, both of which keep copies of overwritten rows.

    If the database is busy, `secure_delete` and the checkpoint of the next trim remain.
    """
    with suppress(sqlite3.Error), _connect(_ERASE_TIMEOUT_SECONDS) as connection:
        connection.executescript("vacuum; pragma wal_checkpoint(truncate);")


def check_free_space() -> None:
    directory = get_home_directory()
    if shutil.disk_usage(directory).free < _MIN_FREE_BYTES:
        raise LogitflowError(
            f"The disk that holds {directory} is full. Free some space there, or set "
            "LOGITFLOW_HOME to another directory. The store was not changed."
        )


def check_database_integrity() -> None:
    """Raise a LogitflowError if the database is corrupt or its disk is full."""
    check_free_space()
    try:
        with _connect() as connection:
            is_intact = connection.execute("pragma quick_check(1)").fetchone() == ("ok",)
    except sqlite3.DatabaseError as error:
        is_intact = get_sqlite_code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
    if not is_intact:
        raise build_corrupt_database_error()


def get_sqlite_code(error: BaseException | None) -> int | None:
    """Return the primary SQLite result code of `error` or of one of its causes."""
    while error and not hasattr(error, "sqlite_errorcode"):
        error = error.__cause__
    return error.sqlite_errorcode & 0xFF if isinstance(error, sqlite3.Error) else None


def _connect(timeout_seconds: float = _BUSY_TIMEOUT_SECONDS) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(get_database_path(), timeout=timeout_seconds))
