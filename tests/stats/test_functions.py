"""The link functions and the binomial tail, against SciPy."""

import numpy as np
import pytest
from scipy import special, stats

from logitflow.stats.binary import logit, sigmoid
from logitflow.stats.significance import compute_binomial_tail


def test_sigmoid_and_logit_equal_scipy():
    logits = np.append(np.random.default_rng(0).normal(0, 10, 1000), [-700, 0, 700])
    np.testing.assert_allclose(sigmoid(logits), special.expit(logits), rtol=1e-14)
    probabilities = special.expit(logits[np.abs(logits) < 30])
    np.testing.assert_allclose(logit(probabilities), special.logit(probabilities), atol=1e-13)


@pytest.mark.parametrize("seed", range(10))
def test_binomial_tails_equal_scipy(seed):
    rng = np.random.default_rng(seed)
    trial_count, probability = int(rng.integers(2, 500)), rng.random()
    count, reference = int(rng.integers(1, trial_count)), stats.binom(trial_count, probability)
    tails = [compute_binomial_tail(count, trial_count, probability, u) for u in (True, False)]
    assert tails == pytest.approx([reference.sf(count - 1), reference.cdf(count)], rel=1e-9)
