"""Building an ONNX graph, node by node."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

ML_DOMAIN = "ai.onnx.ml"


class Tensor(str):
    """The name of a tensor. Any other argument of a node is a constant."""


class GraphBuilder:
    def __init__(self, reserved_names: Sequence[str]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self._scalars: dict[tuple[type, Any], Tensor] = {}
        self._prefix = "_"
        while any(name.startswith(self._prefix) for name in reserved_names):
            self._prefix += "_"

    def add_node(self, operator: str, *arguments: Any, **attributes: Any) -> Tensor:
        """Return the node's output. A float is a double, and an int is an int64."""
        inputs = [a if isinstance(a, Tensor) else self._add_constant(a) for a in arguments]
        output = Tensor(f"{self._prefix}{operator}_{len(self.nodes)}")
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def combine_tensors(self, operator: str, tensors: Sequence[Tensor]) -> Tensor:
        result, *others = tensors
        for tensor in others:
            result = self.add_node(operator, result, tensor)
        return result

    def look_up_keys(self, keys: Tensor, table: Mapping[Any, int], default: int) -> Tensor:
        """Map strings or integers to integers, with a hash table."""
        key_type = "strings" if isinstance(next(iter(table)), str) else "int64s"
        attributes = {f"keys_{key_type}": list(table), "values_int64s": list(table.values())}
        return self.add_node(
            "LabelEncoder", keys, domain=ML_DOMAIN, default_int64=default, **attributes
        )

    def match_regex(self, texts: Tensor, regex: str) -> Tensor:
        return self.add_node("RegexFullMatch", texts, pattern=f"(?s:{regex})")

    def mask_between(self, values: Tensor, low: float, high: float) -> Tensor:
        is_above = self.add_node("GreaterOrEqual", values, float(low))
        return self.add_node("And", is_above, self.add_node("LessOrEqual", values, float(high)))

    def _add_constant(self, value: Any) -> Tensor:
        is_scalar = isinstance(value, int | float | str)
        if is_scalar and (type(value), value) in self._scalars:
            return self._scalars[type(value), value]
        name = Tensor(f"{self._prefix}constant_{len(self.initializers)}")
        array = np.asarray(value)
        array = array.astype(object) if array.dtype.kind == "U" else array
        self.initializers.append(numpy_helper.from_array(array, name))
        if is_scalar:
            self._scalars[type(value), value] = name
        return name
