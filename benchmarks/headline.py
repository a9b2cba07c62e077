"""Measure each figure in the README's table, and exit with 1 if one no longer holds."""

import re
import sys
import warnings
from pathlib import Path

import estimator  # first, since it limits BLAS to one thread

# isort: split
import batch_scoring
import large
import peers
import scoring
from harness import print_header, print_row, use_temporary_directory
from public_tables import HELD_OUT_TABLES, MAIN_TABLES, build_splits, load_public_table
from scipy.stats import gmean

README_PATH = Path(__file__).parents[1] / "README.md"
LOSS_TOLERANCE = 0.005
SPEED_TOLERANCE = 1.5  # as a factor, by which machines of one kind differ


def compare_with_lightgbm(tables):
    """Return the geometric means of the ratio of log losses, and of the fit's speedup."""
    ratios = []
    for name, definition in tables.items():
        table = load_public_table(name, *definition)
        splits = build_splits(table.y)
        if not ratios:
            estimator.fit_classifier(table.frame, table.y)  # loads the kernels
        (loss, seconds), (peer_loss, peer_seconds) = (
            estimator.evaluate_variant(fit_model, table, splits).values()
            for fit_model in (estimator.fit_classifier, peers.fit_lightgbm)
        )
        ratios.append((loss / peer_loss, peer_seconds / seconds))
        print_row(name, f"{loss:.4f}", f"{peer_loss:.4f}", f"{peer_seconds / seconds:.1f}x")
    return gmean(ratios)


def measure_figures():
    """Yield the start of each row's label in the README, and its ratio."""
    print_header("Table", "Log loss", "LightGBM's", "Fit speed")
    loss_ratio, speedup = compare_with_lightgbm(MAIN_TABLES)
    yield "Log loss on 18", loss_ratio
    yield "Fitting those", speedup
    yield "Log loss on 10", compare_with_lightgbm(HELD_OUT_TABLES)[0]
    peer_seconds, seconds = large.compare_long_fit()
    yield "Fitting 800,000", peer_seconds / seconds
    _, mixed_table, numeric_table = scoring.train_models()
    print_header("Table", "Work", "logitflow", "Peer", "Its time", "Ratio")
    speedups = scoring.compare_in_python(numeric_table)
    yield "Probabilities", speedups["`predict_proba`, 10,000 rows", "scikit-learn"]
    yield "The same with", speedups["`predict`, 10,000 rows", "scikit-learn"]
    print_header("Table", "Clients", "Cases", "logitflow", "FastAPI", "Ratio")
    yield "HTTP", scoring.compare_over_http(mixed_table)[16, 1]
    yield "Scoring", batch_scoring.compare_on_postgres(batch_scoring.prepare_models(1_000_000))


def main():
    warnings.simplefilter("ignore")
    rows = re.findall(
        r"^\| (.*?) \|.*\| \**(\d[\d.]*)\D*\|$", README_PATH.read_text(), re.MULTILINE
    )
    with use_temporary_directory():
        figures = dict(measure_figures())
    print_header("Figure", "README", "Measured", "Holds")
    verdicts = []
    for label, claim in rows:
        [value] = [value for start, value in figures.items() if label.startswith(start)]
        if label.startswith("Log loss"):
            holds = value <= float(claim) + LOSS_TOLERANCE
        else:
            holds = value >= float(claim) / SPEED_TOLERANCE
        print_row(label, claim, f"{value:.3g}", "yes" if holds else "no")
        verdicts.append(holds)
    return 0 if verdicts.count(True) == len(figures) else 1


if __name__ == "__main__":
    sys.exit(main())
