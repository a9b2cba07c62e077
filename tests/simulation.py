"""Numeric frames with known logits."""

import numpy as np
import pandas as pd
from scipy.special import expit

FEATURE_NAMES = ["a", "b", "c", "d", "e"]


def compute_linear_logits(x):
    return 0.9 * x["a"] - 0.7 * x["b"] + 0.4 * x["c"]


def compute_curved_logits(x):
    return 1.5 * np.sin(1.5 * x["a"]) + 0.5 * (x["b"] ** 2 - 1) + 0.6 * x["c"]


def compute_interaction_logits(x):
    return compute_curved_logits(x) + 1.2 * x["c"] * x["d"]


def simulate_frame(row_count, compute_logits, seed=0):
    """Return standard normal features, and a label `y` that is drawn from their logits."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.standard_normal((row_count, 5)).round(3), columns=FEATURE_NAMES)
    return frame.assign(y=1 * (rng.random(row_count) < expit(compute_logits(frame))))


def get_pairs(model):
    return [set(names) for names in model.design.term_groups if len(names) == 2]
