"""The names, tags and keys that logitflow writes to Prefect. Users' databases depend on them."""

import hashlib
import re

FLOW_PREFIX = "logitflow-"
COMMAND_TAG = "command"  # on the runs of the commands `train`, `score` and `monitor`
TIMEOUT_VARIABLE = "LOGITFLOW_TIME_LIMIT"  # in the environment of each deployment
MANAGED_API_VARIABLE = "LOGITFLOW_MANAGED_API_URL"  # PREFECT_API_URL, if logitflow has set that
SYNC_VARIABLE_PREFIX = "logitflow_sync_"  # of the Prefect variable that each dataset has
KILLED_COMMAND_MESSAGE = "The command was killed."
MAX_ARTIFACT_COUNT = 20  # for each key: so many are kept by the managed server, and kept current

# Prefect's state types.
ACTIVE_STATES = ("PENDING", "RUNNING", "CANCELLING")
FINISHED_STATES = ("COMPLETED", "FAILED", "CRASHED")

# Flow run labels.
REASON_LABEL = "logitflow.reason"
CATCH_UP_LABEL = "logitflow.catch-up"

# Artifact metadata keys.
VERSION_KEY = "logitflow.version"
STATUS_KEY = "logitflow.status"
PROMOTION_TIME_KEY = "logitflow.manual-promotion-time"


def build_dataset_key(dataset_name: str) -> str:
    """Return a key of only `[a-z0-9-]`, as Prefect requires, that is unique to `dataset_name`."""
    slug = re.sub(r"[^a-z0-9]+", "-", dataset_name.lower()).strip("-")
    if slug == dataset_name:
        return slug
    digest = hashlib.sha256(dataset_name.encode()).hexdigest()[:6]
    return f"{slug}-{digest}".lstrip("-")
