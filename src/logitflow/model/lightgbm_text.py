"""Reading the trees of LightGBM's text format into a `Forest`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from logitflow.model.trees import LEAF, Forest
from logitflow.stats.arrays import FloatArray

# The bits of `decision_type`, as in LightGBM's tree.h.
_IS_CATEGORICAL, _IS_DEFAULT_LEFT, _HAS_MISSING_TYPE_NAN = 1, 2, 8
_VALUE_DECIMAL_COUNT, _FRACTION_DECIMAL_COUNT = 8, 3
_ABOVE_EVERY_VALUE = float(np.finfo(float).max)  # JSON has no infinity

# A feature's index and, unless it is a category, its knots. LightGBM got the number of lower knots.
type Input = tuple[int, FloatArray]


@dataclass
class _Node:
    value: float
    feature_index: int = LEAF
    threshold: float = 0.0
    left_levels: Sequence[int] = ()
    left_index: int = 0
    is_missing_left: bool = False
    left_fraction: float = 0.0


def parse_forest(model_texts: Sequence[str], inputs: Sequence[Input], scale: float) -> Forest:
    """Return the mean of the boosters, given each one's `model_to_string()`, times `scale`."""
    nodes: list[_Node] = []
    root_indices, booster_indices = [], []
    for booster_index, text in enumerate(model_texts):
        for tree in _split_trees(text):
            root_indices.append(len(nodes))
            booster_indices.append(booster_index)
            _append_tree(nodes, tree, inputs, scale / len(model_texts))
    return Forest(
        root_indices=np.array(root_indices),
        booster_indices=np.array(booster_indices),
        feature_indices=np.array([node.feature_index for node in nodes]),
        thresholds=np.array([node.threshold for node in nodes]),
        level_start_indices=np.cumsum([0, *(len(node.left_levels) for node in nodes)]),
        left_level_indices=np.array([level for node in nodes for level in node.left_levels], int),
        left_indices=np.array([node.left_index for node in nodes]),
        is_missing_left=np.array([node.is_missing_left for node in nodes]),
        left_fractions=np.array([node.left_fraction for node in nodes]),
        values=np.array([node.value for node in nodes]),
    )


def _split_trees(text: str) -> Iterator[dict[str, list[float]]]:
    for section in text.partition("end of trees")[0].split("\nTree=")[1:]:
        entries = (line.partition("=") for line in section.splitlines()[1:])
        yield {key: list(map(float, values.split())) for key, _, values in entries}


def _append_tree(
    nodes: list[_Node],
    tree: Mapping[str, list[float]],
    inputs: Sequence[Input],
    scale: float,
) -> None:
    def fill_node(index: int, reference: int) -> float:
        """Fill `nodes[index]` and its subtree, and return its row count. ~reference is a leaf."""
        if reference < 0:
            nodes[index] = _Node(
                round(scale * tree["leaf_value"][~reference], _VALUE_DECIMAL_COUNT)
            )
            return tree["leaf_count"][~reference]
        left_index = len(nodes)
        nodes.extend([_Node(0.0)] * 2)
        left_count = fill_node(left_index, int(tree["left_child"][reference]))
        right_count = fill_node(left_index + 1, int(tree["right_child"][reference]))
        fraction = round(left_count / max(left_count + right_count, 1), _FRACTION_DECIMAL_COUNT)
        value = fraction * nodes[left_index].value + (1 - fraction) * nodes[left_index + 1].value
        feature_index, knots = inputs[int(tree["split_feature"][reference])]
        node = _Node(value, feature_index)
        node.left_index, node.left_fraction = left_index, fraction
        decision_type, threshold = (
            int(tree["decision_type"][reference]),
            tree["threshold"][reference],
        )
        if decision_type & _IS_CATEGORICAL:  # a missing or unlisted level goes right
            start, stop = map(int, tree["cat_boundaries"][int(threshold) :][:2])
            words = np.array(tree["cat_threshold"][start:stop], dtype="<u4")
            bits = np.unpackbits(words.view(np.uint8), bitorder="little")
            node.left_levels = np.flatnonzero(bits).tolist()
        else:
            node.threshold = knots[int(threshold)] if threshold < len(knots) else _ABOVE_EVERY_VALUE
            node.is_missing_left = threshold >= 0  # if training had no NaN, LightGBM reads it as 0
            if decision_type & _HAS_MISSING_TYPE_NAN:
                node.is_missing_left = bool(decision_type & _IS_DEFAULT_LEFT)
        nodes[index] = node
        return left_count + right_count

    nodes.append(_Node(0.0))
    fill_node(len(nodes) - 1, 0 if tree["num_leaves"][0] > 1 else ~0)
