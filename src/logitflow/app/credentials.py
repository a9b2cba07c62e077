"""The app's secrets. `serve` reads them without importing the rest of the app."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, repr=False)
class Credentials:
    scoring_token: str
    admin_token: str | None = None  # without one, nothing can be changed
    session_directory: Path | None = None
