"""`AdditiveClassifier` among scikit-learn's tools."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import sklearn
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)
from support import make_clinic_frame, run_command

from logitflow import AdditiveClassifier, LogitflowError

X = make_clinic_frame(300)
Y = X.pop("outcome")


@parametrize_with_checks([AdditiveClassifier()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_column_names_are_checked():
    check_dataframe_column_names_consistency("AdditiveClassifier", AdditiveClassifier())


def test_grid_search_and_calibration_take_a_frame_with_strings():
    pipeline = make_pipeline(FunctionTransformer(), AdditiveClassifier())
    grid = {"additiveclassifier__max_features": [1, None]}
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=2, error_score="raise")
    assert search.fit(X, Y).best_params_ == {"additiveclassifier__max_features": None}
    assert CalibratedClassifierCV(AdditiveClassifier(), cv=2).fit(X, Y).score(X, Y) > 0.65


def test_metadata_routing_delivers_sample_weight_and_groups():
    metadata = {"sample_weight": 1 + np.arange(300) % 3, "groups": np.arange(300) // 3}
    with sklearn.config_context(enable_metadata_routing=True):
        classifier = AdditiveClassifier().set_fit_request(sample_weight=True, groups=True)
        classifier.set_score_request(sample_weight=False)
        options = {"params": metadata, "return_estimator": True, "return_indices": True}
        results = cross_validate(classifier, X, Y, cv=GroupKFold(2), **options)
    rows = results["indices"]["train"][0]
    fold_metadata = {name: values[rows] for name, values in metadata.items()}
    expected = AdditiveClassifier().fit(X.iloc[rows], Y.iloc[rows], **fold_metadata)
    actual = results["estimator"][0]
    np.testing.assert_array_equal(actual.predict_interval(X), expected.predict_interval(X))


def test_pickle_names_no_other_class_of_logitflow():
    """skops, MLflow's default format, needs every such class in its trusted types."""
    classifier = AdditiveClassifier(special_values={"pulse": [80]}, pairs=[("weight", "ward")])
    expected = classifier.fit(X, Y).predict_interval(X)
    class_names = set()

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            if not module.startswith("numpy"):
                class_names.add(name)
            return super().find_class(module, name)

    Path("model.pickle").write_bytes(pickle.dumps(classifier))
    with Path("model.pickle").open("rb") as file:
        np.testing.assert_array_equal(RecordingUnpickler(file).load().predict_interval(X), expected)
    assert class_names == {"AdditiveClassifier"}

    state = classifier.__getstate__()
    state["_model"] |= {"module": "fractions", "class": "Fraction"}
    with pytest.raises(LogitflowError, match=r"got fractions\.Fraction"):
        AdditiveClassifier().__setstate__(state)


@pytest.mark.integration
def test_fitting_loads_no_prefect_or_matplotlib_and_writes_no_file(tmp_path):
    script = """if True:
        import sys, logitflow
        assert "sklearn" not in sys.modules
        X = [[index, "ab"[index % 2]] for index in range(40)]
        classifier = logitflow.AdditiveClassifier().fit(X, [0, 1] * 20)
        classifier.explain(X), classifier._repr_html_()
        print(list({"prefect", "matplotlib"} & set(sys.modules)))"""
    directories = dict.fromkeys(["HOME", "TMPDIR", "LOGITFLOW_HOME", "XDG_CACHE_HOME"], tmp_path)
    process = run_command("-c", script, program=sys.executable, **directories)
    assert (process.returncode, process.stdout) == (0, "[]\n"), process.stderr
    assert not list(tmp_path.iterdir())
