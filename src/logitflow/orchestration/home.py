"""logitflow's home directory: the managed server's database, and the locks of running processes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_data_dir

from logitflow.errors import LogitflowError
from logitflow.io.file_lock import acquire_file_lock


def resolve_home_path() -> Path:
    """Return the path of the home directory, which may not exist."""
    path = os.environ.get("LOGITFLOW_HOME") or user_data_dir("logitflow")
    return Path(path).expanduser().absolute()


def get_home_directory() -> Path:
    """Return the home directory, and create it if necessary."""
    directory = resolve_home_path()
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        (directory / "prefect").mkdir(0o700, exist_ok=True)  # its database holds the reports
    except OSError as error:
        raise LogitflowError(
            f"{directory} cannot be written: {error.strerror}. Set LOGITFLOW_HOME to another "
            "directory."
        ) from None
    return directory


def get_database_path() -> Path:
    return resolve_home_path() / "prefect" / "prefect.db"


def get_migration_marker_path() -> Path:
    """Return the file that holds Prefect's version once the database has that version's schema."""
    return get_database_path().with_name("migrated")


def build_corrupt_database_error() -> LogitflowError:
    return LogitflowError(
        f"Prefect's database is corrupt or cannot be opened: {get_database_path()}. Restore it, or "
        "move it and its -wal file away to create a new one. The models are safe in the store; the "
        "database holds only past runs, blocks and automations."
    )


@contextmanager
def hold_lock(name: str, shared: bool = False, blocking: bool = True) -> Iterator[bool]:
    """Yield True if the home's lock `name` was acquired."""
    with (get_home_directory() / f"{name}.lock").open("a") as file:
        yield acquire_file_lock(file.fileno(), shared, blocking)


def find_service_url() -> str | None:
    """Return the URL of `logitflow serve`, or None if it is not running."""
    with hold_lock("address", shared=True, blocking=False) as is_acquired:
        return None if is_acquired else (get_home_directory() / "address").read_text()
