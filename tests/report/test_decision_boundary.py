import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy.stats import binned_statistic_2d
from support import evaluate_dataset, make_clinic_frame, write_dataset

from logitflow.report.decision_boundary import compute_decision_boundary

SPEC = """
[target]
column = "outcome"
event = ["ill"]
non_event = ["well"]
[columns]
noise = {}
pulse = {}
weight = {}
"""


@pytest.fixture
def frame():
    return make_clinic_frame(2000).assign(noise=np.random.default_rng(5).normal(size=2000))


def test_logits_equal_statsmodels_with_other_features_at_their_means(tmp_path, frame):
    evaluation = evaluate_dataset(write_dataset(tmp_path, frame, "penalty = 0", SPEC), epochs=1)
    boundary = compute_decision_boundary(evaluation.model, evaluation.data)
    assert set(boundary.feature_names) == {"weight", "pulse"}
    reference = smf.logit("ill ~ weight + pulse + noise", frame.assign(ill=evaluation.data.outcome))
    coefficients = reference.fit(disp=0, tol=1e-12).params
    x_name, y_name = boundary.feature_names
    x_grid, y_grid = boundary.grid
    expected = coefficients["Intercept"] + coefficients["noise"] * frame["noise"].mean()
    expected = expected + coefficients[x_name] * x_grid[:, None] + coefficients[y_name] * y_grid
    np.testing.assert_allclose(boundary.logits, expected, atol=1e-6)
    assert (boundary.has_contour(0.5), boundary.has_contour(1e-9)) == (True, False)


@pytest.mark.integration
def test_bins_count_each_complete_row(tmp_path, frame):
    frame.loc[:99, "pulse"] = None
    evaluation = evaluate_dataset(write_dataset(tmp_path, frame, spec=SPEC), epochs=1)
    boundary = compute_decision_boundary(evaluation.model, evaluation.data)
    complete_rows = frame[100:]
    clipped_values = [
        complete_rows[name].clip(*edges[[0, -1]])
        for name, edges in zip(boundary.feature_names, boundary.edges, strict=True)
    ]
    for counts, statistic in ((boundary.row_counts, "count"), (boundary.event_counts, "sum")):
        expected = binned_statistic_2d(
            *clipped_values, complete_rows["outcome"] == "ill", statistic, boundary.edges
        )
        np.testing.assert_array_equal(counts, expected.statistic)
    assert boundary.row_counts.sum() == 1900
