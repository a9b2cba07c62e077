"""The step that fits one optimizer on the splits, in this process or on a Dask cluster."""

from concurrent.futures import CancelledError
from itertools import count, product

from prefect.utilities.annotations import opaque

from logitflow.evaluation.cross_validation import (
    ALL_FITS,
    Experiment,
    FoldResult,
    Trainer,
    Trainers,
)
from logitflow.orchestration.dask_cluster import connect_cluster
from logitflow.orchestration.prefect_internals import find_upstream_task_runs
from logitflow.orchestration.steps import log_info, step
from logitflow.text import format_count

_MAX_ATTEMPT_COUNT = 3


@step("train", task_run_name="train {optimizer}")
def train_optimizer(
    experiment: Experiment, optimizer: str, trainer: Trainer, fit_selection: slice = ALL_FITS
) -> list[FoldResult]:
    log_info(f"Training {optimizer}")
    return trainer(experiment, fit_selection)


def train_on_cluster(
    experiment: Experiment, trainers: Trainers, address: str
) -> list[list[FoldResult]]:
    """Run `train_optimizer` for each optimizer and each worker's shard of the fits."""
    fit_count = len(experiment.plan.splits_with_final)
    with connect_cluster(address, max_worker_count=fit_count) as runner:
        worker_count = len(runner.client.nthreads())
        log_info(f"Training on {format_count(worker_count, 'Dask worker')}")
        shard_count = min(worker_count, fit_count)
        jobs = list(product(trainers, range(shard_count)))
        results: dict[tuple[str, int], list[FoldResult]] = {}
        dependencies = {"experiment": find_upstream_task_runs(opaque(experiment))}
        # Dask's memory manager drops replicas, so the data can be lost with a single worker.
        for attempt_number in count(1):
            [scattered_experiment] = runner.client.scatter([experiment], broadcast=True, hash=False)
            futures = {}
            for optimizer, shard_index in (job for job in jobs if job not in results):
                parameters = {
                    "experiment": scattered_experiment,
                    "optimizer": optimizer,
                    "trainer": trainers[optimizer],
                    "fit_selection": slice(shard_index, None, shard_count),
                }
                futures[optimizer, shard_index] = runner.submit(
                    train_optimizer.task, parameters, dependencies=dependencies
                )
            try:
                for job, future in futures.items():
                    results[job] = future.result()
                break
            except CancelledError:
                if attempt_number == _MAX_ATTEMPT_COUNT:
                    raise
                log_info("A worker was lost with the training data, which is being sent again")
        return [results[job] for job in jobs]
