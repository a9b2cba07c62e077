"""A model as an ONNX graph of standard operators.

All arithmetic is in double precision: float32 would miss 1e-6 on a steep curve, and could not tell
a special value from its neighbours.
"""

import json
import math
from collections.abc import Sequence
from importlib.metadata import version

import numpy as np
import onnx
from onnx import TensorProto, helper

from logitflow.export.description import MAX_LOGIT, Input, ModelDescription, UnsupportedModelError
from logitflow.export.effects import DenseEffect, SparseEffect
from logitflow.export.levels import UNSCORED, LevelInput
from logitflow.export.numbers import NumberInput
from logitflow.export.onnx_graph import ML_DOMAIN, GraphBuilder, Tensor
from logitflow.export.onnx_inputs import encode_levels, encode_numbers, get_missing_text
from logitflow.model.kernels import CELL_STRIDE
from logitflow.stats.arrays import FloatArray

_OPSET_VERSIONS = {"": 20, ML_DOMAIN: 3}  # 20 is the first with RegexFullMatch
_IR_VERSION = 9
_SHAPE = ["row_count"]


def build_onnx(description: ModelDescription) -> onnx.ModelProto:
    """Return a model with one input for each feature, and the probability as its output."""
    if not all(description.input_names):
        raise UnsupportedModelError('This model cannot be exported to ONNX: a feature is named "".')
    output_name = description.output_name
    graph = GraphBuilder(description.input_names)
    probabilities = _LogitBuilder(graph, description).build_probabilities()
    graph.nodes.append(helper.make_node("Identity", [probabilities], [output_name]))
    model = helper.make_model(
        helper.make_graph(
            graph.nodes,
            f"{description.dataset} {description.version}",
            list(map(_declare_input, description.inputs)),
            [helper.make_tensor_value_info(output_name, TensorProto.DOUBLE, _SHAPE)],
            graph.initializers,
        ),
        opset_imports=[helper.make_opsetid(*item) for item in _OPSET_VERSIONS.items()],
        ir_version=_IR_VERSION,
        producer_name="logitflow",
        producer_version=version("logitflow"),
        doc_string="\n".join([description.format_title(), *description.format_notes("NaN")]),
    )
    properties = {
        "dataset": description.dataset,
        "version": description.version,
        "event": description.event,
        "unscored_columns": json.dumps(description.list_unscored_columns()),
    }
    helper.set_model_props(model, properties)
    return model


def _declare_input(input_: Input) -> onnx.ValueInfoProto:
    element_type, missing_text = TensorProto.DOUBLE, "NaN"
    if isinstance(input_, LevelInput):
        element_type, missing_text = TensorProto.STRING, json.dumps(get_missing_text(input_))
    doc_string = f"A missing value is {missing_text}."
    return helper.make_tensor_value_info(input_.name, element_type, _SHAPE, doc_string)


class _LogitBuilder:
    def __init__(self, graph: GraphBuilder, description: ModelDescription) -> None:
        self._graph, self._add, self._description = graph, graph.add_node, description
        self._values: list[Tensor] = []  # encoded, with 0 in place of an unscored value
        self._unscored_masks: list[Tensor] = []
        for input_ in description.inputs:
            if isinstance(input_, NumberInput):
                values = encode_numbers(graph, input_)
                is_unscored, zero = self._add("IsNaN", values), 0.0
            else:
                values = encode_levels(graph, input_)
                is_unscored, zero = self._add("Equal", values, UNSCORED), 0
            self._values.append(self._add("Where", is_unscored, zero, values))
            self._unscored_masks.append(is_unscored)

    def build_probabilities(self) -> Tensor:
        add, graph, description = self._add, self._graph, self._description
        contributions = [
            self._build_dense(effect)
            if isinstance(effect, DenseEffect)
            else self._build_sparse(effect)
            for effect in description.effects
        ]
        intercept = float(description.model.intercept)
        logits = add("Add", graph.combine_tensors("Add", contributions), intercept)
        exponentials = add("Exp", add("Neg", add("Clip", logits, -MAX_LOGIT, MAX_LOGIT)))
        probabilities = add("Div", 1.0, add("Add", exponentials, 1.0))
        unscored_masks = list(self._unscored_masks)
        if description.rejects_empty_rows:
            encoded_inputs = zip(self._values, description.inputs, strict=True)
            masks = [add("Equal", values, input_.missing_code) for values, input_ in encoded_inputs]
            unscored_masks.append(graph.combine_tensors("And", masks))
        return add("Where", graph.combine_tensors("Or", unscored_masks), math.nan, probabilities)

    def _build_dense(self, effect: DenseEffect) -> Tensor:
        """Each entry holds a value and its slopes, for a line or a bilinear patch."""
        add, distances, cells = self._add, [], None
        tables = [effect.values]  # by the subset of the numeric inputs that multiply it
        for dimension, (index, knots) in enumerate(
            zip(effect.input_indices, effect.knots, strict=True)
        ):
            input_, entries = self._description.inputs[index], self._values[index]
            if isinstance(input_, NumberInput):
                entries, distance = self._locate_values(entries, knots, input_.codes)
                distances.append(distance)
                segment_tables = [
                    _split_segments(t, knots, dimension, effect.tail_slope) for t in tables
                ]
                tables = [table for pair in segment_tables for table in pair]
            if cells is not None:
                entries = add("Add", add("Mul", cells, tables[0].shape[dimension]), entries)
            cells = entries
        terms = [add("Gather", table.ravel(), cells) for table in tables]
        for distance in reversed(distances):
            pairs = zip(terms[::2], terms[1::2], strict=True)
            terms = [add("Add", start, add("Mul", slope, distance)) for start, slope in pairs]
        return terms[0]

    def _build_sparse(self, effect: SparseEffect) -> Tensor:
        add, second_input = self._add, self._description.inputs[effect.input_indices[1]]
        levels, entries = (self._values[index] for index in effect.input_indices)
        distances = None
        if len(effect.knots):
            values = add("Cast", entries, to=TensorProto.DOUBLE)
            entries, distances = self._locate_values(
                values, effect.knots, [second_input.missing_code]
            )
        keys = (effect.first_levels * CELL_STRIDE + effect.second_entries).tolist()
        cells = add("Add", add("Mul", levels, CELL_STRIDE), entries)
        indices = self._graph.look_up_keys(cells, {k: i for i, k in enumerate(keys)}, len(keys))
        intercepts = add("Gather", np.append(effect.intercepts, 0), indices)
        if distances is None:
            return intercepts
        slopes = add("Gather", np.append(effect.slopes, 0), indices)
        return add("Add", intercepts, add("Mul", slopes, distances))

    def _locate_values(
        self, values: Tensor, knots: FloatArray, codes: Sequence[float] | FloatArray
    ) -> tuple[Tensor, Tensor]:
        """Return how many knots and codes are at most each value, and its distance from the last.

        It is a binary search, unrolled, so that no tensor is larger than an input.
        """
        add, thresholds = self._add, np.r_[knots, codes]
        step_count = len(thresholds).bit_length()
        padded = np.r_[knots[0], thresholds, np.full(2**step_count - 1 - len(thresholds), np.inf)]
        table = add("Identity", padded)
        segments: Tensor | int = 0
        for exponent in reversed(range(step_count)):
            candidates = add("Add", segments, 2**exponent)
            is_reached = add("GreaterOrEqual", values, add("Gather", table, candidates))
            segments = add("Where", is_reached, candidates, segments)
        assert isinstance(segments, Tensor)
        return segments, add("Sub", values, add("Gather", table, segments))


def _split_segments(
    table: FloatArray, knots: FloatArray, dimension: int, tail_slope: float
) -> tuple[FloatArray, FloatArray]:
    """Return each segment's starting value and slope. The first one ends at the first knot."""
    table = table.swapaxes(dimension, -1)
    starts = np.concatenate([table[..., :1], table], axis=-1)
    slopes = np.zeros(starts.shape)
    slopes[..., [0, len(knots)]] = tail_slope
    slopes[..., 1 : len(knots)] = np.diff(table[..., : len(knots)]) / np.diff(knots)
    return starts.swapaxes(dimension, -1), slopes.swapaxes(dimension, -1)
