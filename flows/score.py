"""The flow that scores the spec's `[scoring]` sources with the live version."""

from prefect.runtime import flow_run

from logitflow.batch.job import select_scoring_destination
from logitflow.orchestration.outcomes import FlowResult, RunOutcome
from logitflow.orchestration.parameters import DEFAULT_DATASET, PathString
from logitflow.orchestration.pipeline import pipeline
from logitflow.schemas.loading import load_dataset
from logitflow.store.versions import VersionStore
from logitflow.tasks.score import score_sources


@pipeline
def score(
    dataset: PathString = DEFAULT_DATASET, store: PathString = "", dask: str = "", run_id: str = ""
) -> FlowResult:
    """Score the spec's scoring sources with the live version, and write them to its destination.

    Args:
        dataset: The path of a spec file with a `[scoring]` section.
        store: The directory that holds the versions.
        dask: "local", or a Dask scheduler's address, to score Parquet sources on a cluster.
        run_id: Names the run in the destination, which takes each once. By default, this flow
            run's id.
    """
    loaded_dataset = load_dataset(dataset)
    select_scoring_destination(loaded_dataset)  # an error in the spec precedes one in the store
    version_store = VersionStore(store, loaded_dataset.spec.name)
    model = version_store.get_version().model  # loaded once, so that a promotion cannot split a run
    result = score_sources(loaded_dataset, version_store, model, run_id or str(flow_run.id), dask)
    return FlowResult(RunOutcome.SCORED, result.reason, result)
