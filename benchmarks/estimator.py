"""`AdditiveClassifier` against its peers: fit time, monotonic constraints and ten features."""

import argparse
import os
import warnings
from functools import partial

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # every method gets one core

import numpy as np
import peers
from harness import format_duration, print_header, print_row
from peer_environment import call_in_peer_environment, fit_and_predict, fit_scorecard
from public_tables import MAIN_TABLES, TUNING_TABLES, build_splits, load_public_table
from scipy.stats import gmean
from sklearn.metrics import log_loss

from logitflow import AdditiveClassifier

TABLES = MAIN_TABLES | TUNING_TABLES
SECONDS, LOG_LOSS = "CPU seconds", "log loss"
FEATURE_COUNT = 10
# The directions that domain knowledge gives, for the event in `public_tables`.
MONOTONIC_SIGNS = {
    "AER/HMDA": {"pirat": 1, "lvrat": 1, "chist": 1, "mhist": 1, "unemp": 1},
    "carData/Wells": {"arsenic": 1, "distance": -1, "education": 1},
    "ISLR/OJ": {"LoyalCH": -1, "PriceDiff": -1, "SalePriceMM": -1, "SalePriceCH": 1},
    "MASS/Pima.tr2": {"glu": 1, "bmi": 1, "ped": 1, "age": 1},
    "modeldata/credit_data": {"Seniority": -1, "Income": -1, "Assets": -1, "Debt": 1, "Amount": 1},
    "modeldata/lending_club": {"int_rate": 1, "annual_inc": -1, "inq_last_6mths": 1, "all_util": 1},
    "modeldata/wa_churn": {"tenure": -1, "monthly_charges": 1},
    "DAAG/spam7": {"crl.tot": 1, "dollar": 1, "bang": 1, "money": 1, "n000": 1},
}
WIDE_TABLES = [  # those with 20 features or more
    "modeldata/attrition",
    "modeldata/lending_club",
    "modeldata/cells",
    "modeldata/ad_data",
    "ISLR/Caravan",
    "wooldridge/loanapp",
]


def fit_classifier(frame, y, **parameters):
    classifier = AdditiveClassifier(**parameters).fit(frame, y)
    return lambda rows: classifier.predict_proba(rows)[:, 1]


def list_speed_methods(name, frame):
    return {
        "logitflow": [fit_classifier],
        "LightGBM": [peers.fit_lightgbm],
        "EBM": [peers.fit_explainable_boosting],
    }


def list_monotonic_methods(name, frame):
    signs = [MONOTONIC_SIGNS[name].get(column, 0) for column in frame]
    fit_lightgbm = partial(peers.fit_lightgbm, monotone_constraints=signs)
    return {
        "logitflow": [partial(fit_classifier, monotonic_cst=MONOTONIC_SIGNS[name])],
        "Unconstrained": [fit_classifier],
        "LightGBM": [
            partial(fit_lightgbm, monotone_constraints_method=method)
            for method in ("basic", "advanced")
        ],
        "EBM": [partial(peers.fit_explainable_boosting, monotone_constraints=signs)],
    }


def list_selection_methods(name, frame):
    fit_lasso = partial(peers.fit_lasso, feature_count=FEATURE_COUNT)
    return {
        "logitflow": [partial(fit_classifier, max_features=FEATURE_COUNT)],
        "optbinning": [
            partial(fit_scorecard, feature_count=FEATURE_COUNT, selection=selection)
            for selection in ("iv", "rfe")
        ],
        "L1": [fit_lasso, partial(fit_lasso, refit=True)],
    }


# By name: the tables, each method's variants, and the targets. A target is a peer, a metric, and
# the largest ratio of logitflow's value to the peer's.
COMPARISONS = {
    "speed": (
        list(MAIN_TABLES),
        list_speed_methods,
        [("EBM", SECONDS, 1 / 200), ("LightGBM", SECONDS, 1 / 10)],
    ),
    "monotonic": (
        list(MONOTONIC_SIGNS),
        list_monotonic_methods,
        [("Unconstrained", SECONDS, 2), ("EBM", LOG_LOSS, 1), ("LightGBM", LOG_LOSS, 1)],
    ),
    "selection": (
        WIDE_TABLES,
        list_selection_methods,
        [("optbinning", LOG_LOSS, 0.98), ("L1", LOG_LOSS, 0.98)],
    ),
}


def evaluate_variant(fit_model, table, splits):
    """Return the mean held-out log loss, and the mean CPU seconds of a fit."""
    results = []
    for train_indices, test_indices in splits:
        frame, y = table.frame, table.y
        arguments = fit_model, frame.iloc[train_indices], y[train_indices], frame.iloc[test_indices]
        if getattr(fit_model, "func", None) is fit_scorecard:
            probabilities, seconds = call_in_peer_environment(fit_and_predict, *arguments)
        else:
            probabilities, seconds = fit_and_predict(*arguments)
        results.append((log_loss(y[test_indices], probabilities), seconds))
    return dict(zip((LOG_LOSS, SECONDS), np.mean(results, axis=0), strict=True))


def run_comparison(comparison, options):
    """Print each table's results, and return the summary's rows. A peer gets its best variant."""
    table_names, list_methods, targets = COMPARISONS[comparison]
    # EBM takes minutes for one fit, and one split suffices for a ratio of times.
    split_count = options.split_count or (1 if comparison == "speed" else None)
    table_results = []
    for name in table_names:
        if options.tables and name not in options.tables:
            continue
        table = load_public_table(name, *TABLES[name])
        splits = build_splits(table.y)[:split_count]
        methods = list_methods(name, table.frame)
        methods = {method: methods[method] for method in methods if method not in options.skip}
        if not table_results:
            print_header(comparison.capitalize(), *methods)
            evaluate_variant(methods["logitflow"][0], table, splits[:1])  # loads the kernels
        results = {}
        for method, variants in methods.items():
            variant_results = [evaluate_variant(variant, table, splits) for variant in variants]
            results[method] = min(variant_results, key=lambda result: result[LOG_LOSS])
        table_results.append(results)
        cells = (f"{r[LOG_LOSS]:.4f} in {format_duration(r[SECONDS])}" for r in results.values())
        print_row(name, *cells)
    return [
        (comparison, *summarize_target(table_results, *target))
        for target in targets
        if table_results and target[0] not in options.skip
    ]


def summarize_target(table_results, peer, metric, max_ratio):
    ratios = [results["logitflow"][metric] / results[peer][metric] for results in table_results]

    def format_ratio(ratio):
        if metric == LOG_LOSS:
            return f"{ratio - 1:+.1%}"
        return f"{1 / ratio:,.1f}x as fast" if max_ratio < 1 else f"{ratio:.2f}x as long"

    figures = map(format_ratio, (gmean(ratios), max(ratios), max_ratio))
    return peer, metric, *figures, "yes" if gmean(ratios) <= max_ratio else "no"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("comparisons", nargs="*", choices=list(COMPARISONS), help="default: all")
    parser.add_argument("--tables", nargs="+", choices=list(TABLES), metavar="TABLE")
    peer_names = ["EBM", "LightGBM", "optbinning", "L1"]
    parser.add_argument("--skip", nargs="+", choices=peer_names, default=[], help="peers to omit")
    parser.add_argument("--split-count", type=int, help="the most splits of each table")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = [
        row for name in options.comparisons or COMPARISONS for row in run_comparison(name, options)
    ]
    print_header("Comparison", "Against", "Metric", "Geometric mean", "At worst", "Target", "Met")
    for row in rows:
        print_row(*row)


if __name__ == "__main__":
    main()
