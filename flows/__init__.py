"""The Prefect flows `train`, `score` and `monitor`."""

import logitflow.orchestration  # noqa: F401 - disables analytics before Prefect is imported
