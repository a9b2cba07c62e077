"""The coverage of the 95% interval, on simulated tables whose true probabilities are known.

usage: python benchmarks/intervals.py [--repeats N] [--seed N] [--rows N ...]
"""

import argparse
from collections.abc import Callable

import numpy as np
from scipy.special import expit

from logitflow.model.features import Feature
from logitflow.model.fit import fit_additive_model
from logitflow.stats.binary import Z_95

TEST_ROW_COUNT = 3000
TAIL_FRACTION = 0.01  # at each end of a feature

# The true logit, from standard normal scores of shape (feature_count, row_count).
TRUTHS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "linear": lambda z: z[0] - 0.7 * z[1] + 0.4 * z[2],
    "weak": lambda z: 0.25 * z[:6].sum(axis=0) - 1.2,
    "curved": lambda z: 1.2 * np.sin(1.3 * z[0]) + 0.35 * (z[1] ** 2 - 1) + 0.6 * z[2],
    "mild curves": lambda z: np.tanh(z[0]) + 0.6 * np.maximum(z[1], 0) - 0.15 * z[2] ** 2 - 0.5,
    "U": lambda z: 0.5 * z[0] ** 2 + 0.5 * z[1] + 1.8 * np.maximum(z[2] - 1, 0) - 1.2,
    "step": lambda z: 1.0 * (z[0] > 0.5) + 0.8 * z[1] - 0.5 * z[2] - 1,
    "pair": lambda z: 0.8 * z[0] - 0.5 * z[1] + 0.5 * z[0] * z[2],
}


def simulate_table(row_count, compute_logits, is_skewed, rng):
    """Return eight correlated features and the true logits. A skewed feature is log-normal."""
    scores = (
        rng.standard_normal((8, row_count)) + 0.5 * rng.standard_normal(row_count)
    ) / 1.25**0.5
    X = scores.T.copy()
    if is_skewed:
        X[:, ::2] = np.exp(0.7 * X[:, ::2])
    return X, compute_logits(scores)


def measure_coverage(row_count, compute_logits, is_skewed, rng):
    """Return the coverage overall and in the tails, the mean width, and the excess log loss."""
    X, logits = simulate_table(row_count, compute_logits, is_skewed, rng)
    y = (rng.random(row_count) < expit(logits)).astype(float)
    model = fit_additive_model(X, y, [Feature(f"x{index}") for index in range(X.shape[1])])
    X, logits = simulate_table(TEST_ROW_COUNT, compute_logits, is_skewed, rng)
    predicted = model.compute_logits(X)
    margins = Z_95 * np.sqrt(model.compute_logit_variances(X, np.zeros(X.shape, dtype=bool)))
    is_covered = np.abs(predicted - logits) <= margins
    low, high = np.quantile(X[:, :3], [TAIL_FRACTION, 1 - TAIL_FRACTION], axis=0)
    is_in_tail = ((X[:, :3] < low) | (X[:, :3] > high)).any(axis=1)
    widths = expit(predicted + margins) - expit(predicted - margins)
    excess_losses = (
        np.logaddexp(0, predicted) - np.logaddexp(0, logits) - expit(logits) * (predicted - logits)
    )
    return is_covered.mean(), is_covered[is_in_tail].mean(), widths.mean(), excess_losses.mean()


def format_row(name, results):
    overall, tails, width, excess_loss = np.mean(results, axis=0)
    return f"{name:24}{overall:9.1%}{tails:9.1%}{width:9.3f}{excess_loss:13.5f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rows", type=int, nargs="+", default=[300, 1000, 3000, 10_000])
    arguments = parser.parse_args()
    for row_count in arguments.rows:
        print(f"\n{f'{row_count:,} rows':24}  overall    tails    width  excess loss")
        all_results = []
        for name, compute_logits in TRUTHS.items():
            rng = np.random.default_rng([arguments.seed, row_count])
            results = [
                measure_coverage(row_count, compute_logits, repeat % 2, rng)
                for repeat in range(arguments.repeats)
            ]
            print(format_row(name, results), flush=True)
            all_results += results
        print(format_row("all", all_results))


if __name__ == "__main__":
    main()
