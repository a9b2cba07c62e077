"""The flow that retrains a dataset's model."""

from logitflow.evaluation.cross_validation import Trainers, cross_validate_newton
from logitflow.gate.candidate import Candidate, TrainingResult
from logitflow.gate.run_cache import find_cached_result
from logitflow.orchestration.outcomes import FlowResult, RunOutcome
from logitflow.orchestration.parameters import DEFAULT_DATASET, PathString, Unset, resolve_locations
from logitflow.orchestration.pipeline import pipeline
from logitflow.schemas.loading import Dataset, load_dataset
from logitflow.schemas.spec import Optimizer
from logitflow.store.versions import VersionStore
from logitflow.tasks.challenge import add_challenger
from logitflow.tasks.download import download_sources
from logitflow.tasks.evaluate import evaluate_fits
from logitflow.tasks.gate import run_gate
from logitflow.tasks.impute import impute_splits
from logitflow.tasks.publish import publish_version
from logitflow.tasks.report import build_report
from logitflow.tasks.train import train_on_cluster, train_optimizer
from logitflow.tasks.validate import exclude_immature_rows, validate_data
from logitflow.textbook.section import build_textbook_section
from logitflow.textbook.variants import TEXTBOOK_TRAINERS

TRAINERS: Trainers = {"newton": cross_validate_newton, **TEXTBOOK_TRAINERS}
SECTIONS = [build_textbook_section]


@pipeline
def train(
    dataset: PathString = DEFAULT_DATASET,
    store: PathString = "",
    sources: list[PathString] | Unset = None,
    force: bool = False,
    optimizer: Optimizer | Unset = None,
    seed: int | Unset = None,
    step_size: float | Unset = None,
    epochs: int | Unset = None,
    dask: str = "",
    query: str = "",
) -> FlowResult:
    """Retrain a model, and make it live if it passes the gate.

    Args:
        dataset: A built-in dataset's name, or the path of a spec file.
        store: The directory that holds the versions.
        sources: Paths, globs or URLs that override the spec's. In the UI, a relative path starts
            from the spec's directory.
        force: Train even if nothing has changed.
        optimizer: The optimizer to serve. It overrides the spec's.
        seed: The seed of the splits and shuffles. It overrides the spec's.
        step_size: The step size of the textbook's optimizers. It overrides the spec's.
        epochs: The epoch count of the textbook's optimizers. It overrides the spec's.
        dask: "local", or a Dask scheduler's address, to train on a cluster.
        query: The SQL to run if `sources` is a database URL.
    """
    settings = {"optimizer": optimizer, "seed": seed, "step_size": step_size, "epochs": epochs}
    locations = resolve_locations(dataset, store, sources, query)
    loaded_dataset = load_dataset(dataset, locations, settings)
    result = run_training_steps(
        loaded_dataset, VersionStore(store, loaded_dataset.spec.name), force, dask
    )
    return FlowResult(RunOutcome(result.status), result.reason, result)


def run_training_steps(
    dataset: Dataset, store: VersionStore, force: bool = False, dask_address: str = ""
) -> TrainingResult:
    """Run the steps: as Prefect tasks inside a flow run, and as plain functions outside one."""
    spec = dataset.spec
    sources = download_sources(spec.sources, dataset.sources_directory, spec.checksums)
    data = validate_data(sources, spec)
    with store.acquire_lock():
        candidate = Candidate.from_dataset(store, dataset, data, sources)
        if not force and (cached_result := find_cached_result(candidate)):
            return cached_result
        candidate = exclude_immature_rows(candidate, spec)
        experiment = impute_splits(candidate.data)
        if dask_address:
            fits = train_on_cluster(experiment, TRAINERS, dask_address)
        else:
            fits = [
                train_optimizer(experiment, name, trainer) for name, trainer in TRAINERS.items()
            ]
        evaluation = evaluate_fits(experiment, fits, candidate.id)
        evaluation = add_challenger(evaluation, TRAINERS)
        review = run_gate(candidate, evaluation, TRAINERS, force)
        sections = [build_section(evaluation) for build_section in SECTIONS]
        document = build_report(candidate, evaluation, review, sections)
        return publish_version(candidate, evaluation, review, document)
