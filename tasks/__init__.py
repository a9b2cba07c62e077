"""The pipeline's steps as Prefect tasks, one to a module. The library does the computation."""

# The import disables analytics before Prefect is imported.
from logitflow.orchestration import NO_ANALYTICS as NO_ANALYTICS
