"""The secrets in logitflow's home directory."""

import os
import secrets
from pathlib import Path

from logitflow.io.file_lock import acquire_file_lock
from logitflow.orchestration.home import get_home_directory as get_home_directory


def read_password() -> str:
    return read_or_create_secret(get_home_directory() / "password", generate_password())


def generate_password() -> str:
    """Return a random password in Prefect's `user:password` form."""
    return f"logitflow:{secrets.token_urlsafe(24)}"


def read_or_create_secret(path: Path, new_secret: str) -> str:
    """Return the secret in `path`. If it has none, write `new_secret`, readable by its owner."""
    with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+") as file:
        acquire_file_lock(file.fileno())
        if secret := file.read().strip():
            return secret
        file.write(new_secret + "\n")
        return new_secret
