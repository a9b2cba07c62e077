"""The peers that have no build for Python 3.15, and the 3.14 process that runs them."""

# Python 3.14 cannot parse `lazy import`. It ignores this list, and has these libraries.
__lazy_modules__ = ["catboost", "glum", "onnxruntime", "optbinning"]

import pickle
import subprocess
import sys
import time
from functools import cache, partial
from pathlib import Path

import onnxruntime
from catboost import CatBoostClassifier
from glum import GeneralizedLinearRegressor
from harness import measure_median_seconds, time_call
from optbinning import BinningProcess, Scorecard
from sklearn.feature_selection import RFE
from sklearn.linear_model import LogisticRegression

PEER_PYTHON = Path(__file__).parents[1] / ".venv-peers/bin/python"
COEFFICIENT_TOLERANCE = 1e-6


def call_in_peer_environment(function, *arguments):
    """Call a function of this module on Python 3.14. Its arguments and result are pickled."""
    worker = _start_worker()
    pickle.dump((function, arguments), worker.stdin)
    worker.stdin.flush()
    return pickle.load(worker.stdout)


def fit_catboost(frame, y):
    categorical_names = list(frame.select_dtypes("category"))

    def convert_categories(rows):
        rows = rows.astype(dict.fromkeys(categorical_names, object))
        return rows.fillna(dict.fromkeys(categorical_names, ""))

    model = CatBoostClassifier(
        cat_features=categorical_names, verbose=0, thread_count=1, allow_writing_files=False
    )
    model.fit(convert_categories(frame), y)
    return lambda rows: model.predict_proba(convert_categories(rows))[:, 1]


def fit_scorecard(frame, y, feature_count, selection):
    """Fit optbinning's scorecard on the columns that information value ("iv") or "rfe" selects."""
    categorical_names = list(frame.select_dtypes("category"))
    dtypes, y = dict.fromkeys(categorical_names, object), y.astype(int)
    frame = frame.astype(dtypes)

    def build_binning(names, **options):
        categorical = [name for name in names if name in categorical_names]
        return BinningProcess(names, categorical_variables=categorical, **options)

    criteria = {"iv": {"strategy": "highest", "top": feature_count}} if selection == "iv" else None
    binning = build_binning(list(frame), selection_criteria=criteria)
    evidence_weights = binning.fit_transform(frame, y, metric_missing="empirical")
    selector = RFE(LogisticRegression(), n_features_to_select=feature_count)
    names = list(selector.fit(evidence_weights, y).get_feature_names_out())
    scorecard = Scorecard(build_binning(names), LogisticRegression())
    scorecard.fit(frame[names], y, metric_missing="empirical")
    return lambda rows: scorecard.predict_proba(rows.astype(dtypes)[names])[:, 1]


def build_glum_ridge(solver, tolerance, row_count):
    settings = {"family": "binomial", "alpha": 1 / row_count, "l1_ratio": 0, "max_iter": 60}
    return GeneralizedLinearRegressor(solver=solver, gradient_tol=tolerance, **settings)


def fit_and_predict(fit_peer, train_frame, y, test_frame):
    """Return the probabilities of `test_frame`, and the CPU seconds of the fit."""
    predict, seconds = time_call(fit_peer, train_frame, y, clock=time.process_time)
    return predict(test_frame), seconds


def time_ridge(build_model, solver, X, y, exact_coefficients, repeat_count, best_seconds):
    """Time a solver at the loosest tolerance that meets `COEFFICIENT_TOLERANCE`.

    Return infinity if none does, or if it cannot beat `best_seconds`.
    """
    for exponent in range(5, 11):
        model = build_model(solver, 10.0**-exponent, len(y))
        _, seconds = time_call(model.fit, X, y)
        if seconds > 2 * best_seconds + 0.1:
            break
        if abs(model.coef_.ravel() - exact_coefficients).max() <= COEFFICIENT_TOLERANCE:
            return measure_median_seconds(partial(model.fit, X, y), repeat_count)
    return float("inf")


def run_onnxruntime(content, inputs, repeat_count=0):
    """Return a serialized model's output on one thread, and the median seconds of a run."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    run_session = partial(onnxruntime.InferenceSession(content, options).run, None, inputs)
    seconds = measure_median_seconds(run_session, repeat_count) if repeat_count else None
    return run_session()[0], seconds


@cache
def _start_worker():
    command = [PEER_PYTHON, "-W", "ignore", __file__]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _serve_calls():
    """Run the pickled calls on stdin until it closes."""
    requests, responses = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr  # a library's output would corrupt the responses
    while requests.peek():
        function, arguments = pickle.load(requests)
        pickle.dump(function(*arguments), responses)
        responses.flush()


if __name__ == "__main__":
    _serve_calls()
