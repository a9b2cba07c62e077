"""One run of `score`: from the spec's scoring sources to its destination and the prediction log.

The log's entries are saved as pending, then the destination commits, and then they are published.
If a run is killed in between, the next one asks the destination whether to publish them.
"""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePath

from logitflow.batch.cluster import Cluster, ClusterJob, iterate_partition_results
from logitflow.batch.passes import process_stream, repeat_until_consistent
from logitflow.batch.run import BatchSummary, ChunkScorer, RunStamp, ScoredRows
from logitflow.errors import DataError
from logitflow.io.destinations.base import Destination
from logitflow.io.destinations.paths import FileDestination, PartitionedDestination
from logitflow.io.destinations.selection import is_among_sources, select_destination
from logitflow.io.read_options import ReadOptions
from logitflow.io.sources.fetching import open_stream
from logitflow.io.writers.files import stream_csv, stream_parquet
from logitflow.schemas.loading import Dataset
from logitflow.scoring.served_model import ServedModel
from logitflow.store.prediction_log import PredictionLog
from logitflow.store.serialization import declare_keys
from logitflow.text import format_count, format_percent, sanitize_line

# A version stores its spec. These keys describe the source and not the model, so today's apply.
_CURRENT_KEYS = ("id", "time", "day_first", "encoding", "target")
_FILE_WRITERS = (stream_csv, stream_parquet)


@dataclass(frozen=True)
class ScoringResult:
    """`score --json` prints it. The counts are None if an earlier attempt committed the run."""

    run_id: str
    version: str
    destination: str
    reason: str
    row_count: int | None = None
    unscored_count: int | None = None
    out_of_range_count: int | None = None


declare_keys(
    ScoringResult, "run_id", "version", "destination", "reason",
    rows="row_count", unscored="unscored_count", out_of_range="out_of_range_count",
)  # fmt: skip


def select_scoring_destination(dataset: Dataset) -> Destination:
    scoring = dataset.spec.scoring
    if not scoring.sources:
        raise DataError(
            f"The spec of {dataset.spec.name} has no [scoring] section with `sources` and a "
            "`destination`. Add one, or use `logitflow predict`."
        )
    destination = select_destination(scoring.destination, dataset.scoring_directory)
    if isinstance(destination, FileDestination) and destination.write_tables not in _FILE_WRITERS:
        raise DataError(
            "scoring.destination must be a .csv or .parquet file, a directory or a table; got "
            f"{sanitize_line(PurePath(destination.name).suffix)}."
        )
    sources_by_directory = (
        (scoring.sources, dataset.scoring_directory),
        (dataset.spec.sources, dataset.sources_directory),
        (dataset.spec.recent, dataset.recent_directory),
    )
    if any(is_among_sources(destination, *arguments) for arguments in sources_by_directory):
        raise DataError(
            f"scoring.destination, {destination.name}, is among the spec's sources. Choose another."
        )
    return destination


def run_scoring_job(
    dataset: Dataset,
    model: ServedModel,
    log: PredictionLog,
    run_id: str,
    cluster: Cluster | None = None,
    min_age_seconds: float = 0,
) -> ScoringResult:
    """Score every row and commit, or raise and commit nothing. A committed `run_id` is skipped."""
    destination, scoring = select_scoring_destination(dataset), dataset.spec.scoring
    model = model.drop_unselected()
    spec = model.spec.model_copy(update={key: getattr(dataset.spec, key) for key in _CURRENT_KEYS})
    with log.lock_runs():
        stamp = RunStamp(run_id)
        for file in log.list_files(".pending"):
            log.resolve_pending_run(file.run_id, destination.has_run(file.run_id))
        logged_ids = [file.version_id for file in log.list_files() if file.run_id == run_id]
        if destination.accumulates_runs and destination.has_run(run_id) != bool(logged_ids):
            holder = "this dataset's prediction log" if logged_ids else destination.name
            raise DataError(
                f"Run {run_id} is in {holder}, but not in both the log and the destination. "
                "Choose another run id. Nothing was written."
            )
        if logged_ids:
            reason = f"Run {run_id} is already committed, so nothing was added."
            return ScoringResult(run_id, logged_ids[0], destination.name, reason)

        options = replace(ReadOptions.from_spec(spec), allows_ragged_rows=True)
        stream = open_stream(scoring.sources, dataset.scoring_directory, options, min_age_seconds)
        commit = _Committer(destination, log, model.version, stamp, scoring.max_bad_rows)
        if cluster:
            directory = destination if isinstance(destination, PartitionedDestination) else None
            job = ClusterJob(model, spec, stamp, stream, directory)
            run_pass = partial(iterate_partition_results, cluster, job)
            summary = repeat_until_consistent(
                stream, run_pass, partial(commit, directory=directory)
            )
        else:
            summary = process_stream(stream, ChunkScorer(model, spec, stamp), commit)
        log.resolve_pending_run(run_id, is_committed=True)
    reason = _describe_run(summary, model.version, destination.name)
    return ScoringResult(
        run_id,
        model.version,
        destination.name,
        reason,
        summary.row_count,
        summary.unscored_count,
        summary.out_of_range_count,
    )


@dataclass(frozen=True)
class _Committer:
    destination: Destination
    log: PredictionLog
    version_id: str
    stamp: RunStamp
    max_bad_rows: float

    def __call__(
        self, results: Iterator[ScoredRows], directory: PartitionedDestination | None = None
    ) -> BatchSummary:
        """Commit one pass: its tables, or the parts that workers write to `directory`."""
        summary, run_id = BatchSummary(), self.stamp.run_id
        with closing(self._stage_entries(results, summary)) as staged:
            if directory:
                directory.commit_parts(run_id, (rows.part_name for rows in staged))
            else:
                self.destination.write_run(run_id, (t for rows in staged for t in rows.tables))
        return summary

    def _stage_entries(
        self, results: Iterator[ScoredRows], summary: BatchSummary
    ) -> Generator[ScoredRows]:
        """Yield `results`. Before it ends, check the bad rows and save the pending entries."""
        with self.log.stage_run(self.version_id, self.stamp.run_id, self.stamp.scored_at) as add:
            for rows in results:
                summary.add(rows.summary)
                for entries in rows.entries:
                    add(entries)
                yield rows
            if not (summary.row_count or self.destination.accumulates_runs):
                raise DataError(f"The sources have no rows, so {self.destination.name} was kept.")
            if summary.unidentified_count / (summary.row_count or 1) > self.max_bad_rows:
                raise DataError(
                    f"{summary.unidentified_count:,} of {format_count(summary.row_count, 'row')} "
                    f"have no `id`, over scoring.max_bad_rows = {self.max_bad_rows:g}. Nothing "
                    "was written."
                )
            if summary.unscored_count / (summary.row_count or 1) > self.max_bad_rows:
                raise DataError(
                    f"{summary.unscored_count:,} of {format_count(summary.row_count, 'row')} "
                    f"({format_percent(summary.unscored_count / summary.row_count)}) cannot be "
                    f"scored, over scoring.max_bad_rows = {self.max_bad_rows:g}. Nothing was "
                    f"written. The first: {summary.first_unscored}"
                )


def _describe_run(summary: BatchSummary, version_id: str, destination: str) -> str:
    sentences = [
        f"Wrote {format_count(summary.row_count, 'row')} to {destination}, with version "
        f"{version_id}."
    ]
    if summary.unscored_count:
        sentences.append(f"{summary.unscored_count:,} not scored: see the column `notes`.")
    if summary.out_of_range_count:
        sentences.append(f"{summary.out_of_range_count:,} with a value outside the training range.")
    if summary.unidentified_count:
        sentences.append(f"{summary.unidentified_count:,} without an `id`, and so not logged.")
    return " ".join([*sentences, *summary.warnings])
