"""The step that scores the sources into the destination, in this process or on a Dask cluster."""

import os
from contextlib import ExitStack
from functools import partial

from logitflow.batch.cluster import Cluster
from logitflow.batch.job import ScoringResult, run_scoring_job
from logitflow.orchestration.dask_cluster import connect_cluster
from logitflow.orchestration.privacy import allow_spec_texts
from logitflow.orchestration.steps import is_in_run, log_info, step
from logitflow.schemas.loading import Dataset
from logitflow.scoring.served_model import ServedModel
from logitflow.store.prediction_log import PredictionLog
from logitflow.store.versions import VersionStore
from logitflow.tasks.download import QUIET_SECONDS, RETRY_OPTIONS, report_transient_errors
from logitflow.text import format_count


@step("score", **RETRY_OPTIONS)
def score_sources(
    dataset: Dataset, store: VersionStore, model: ServedModel, run_id: str, dask_address: str = ""
) -> ScoringResult:
    """Reading and writing are one step, since a stream cannot be retried from its middle."""
    allow_spec_texts(dataset.spec)
    log_info(f"Scoring with version {model.version}")
    with report_transient_errors(), ExitStack() as stack:
        cluster = None
        if dask_address:
            connection = connect_cluster(dask_address, os.process_cpu_count() or 1, "score")
            client = stack.enter_context(connection).client
            thread_counts = client.nthreads()
            log_info(f"Scoring on {format_count(len(thread_counts), 'Dask worker')}")
            cluster = Cluster(partial(client.submit, pure=False), sum(thread_counts.values()))
        log, min_age_seconds = PredictionLog(store.directory), QUIET_SECONDS if is_in_run() else 0
        return run_scoring_job(dataset, model, log, run_id, cluster, min_age_seconds)
