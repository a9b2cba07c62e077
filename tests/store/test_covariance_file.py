"""A large covariance in low rank."""

import json

import numpy as np

from logitflow.store.covariance_file import decode_covariance, encode_covariance


def test_low_rank_covariance_is_small_and_keeps_the_variances_of_predictions():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 700)) + 3 * rng.normal(size=(3000, 5)) @ rng.normal(size=(5, 700))
    covariance = np.zeros((700, 700))  # its first variable is constant
    covariance[1:, 1:] = np.linalg.inv(X[:2500, 1:].T @ X[:2500, 1:] / 4 + 100 * np.eye(699))
    text = json.dumps(encode_covariance(covariance))
    decoded = decode_covariance(json.loads(text))
    assert len(text) < len(json.dumps(covariance.tolist())) / 5
    assert np.linalg.eigvalsh(decoded[1:, 1:]).min() > 0
    expected, actual = (np.vecdot(X[2500:] @ matrix, X[2500:]) for matrix in (covariance, decoded))
    np.testing.assert_allclose(np.sqrt(actual), np.sqrt(expected), rtol=0.05)
