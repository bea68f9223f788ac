"""Writes integer equations as an ONNX graph, whose one output is zero where they all hold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from .columns import SALTS, Columns

_MAX_CONSTANT = 2**24  # ezkl reads constants through float32


@dataclass(frozen=True)
class Value:
    """A tensor in a graph that is being built."""

    builder: "Builder"
    name: str
    shape: tuple[int, ...]

    def __add__(self, other: "Value") -> "Value":
        return self._pairwise("Add", other)

    def __sub__(self, other: "Value") -> "Value":
        return self._pairwise("Sub", other)

    def __mul__(self, other: "Value | int") -> "Value":
        return self._pairwise("Mul", other)

    def __matmul__(self, other: "Value") -> "Value":
        stacks = np.broadcast_shapes(self.shape[:-2], other.shape[:-2])
        return self.builder.node(
            "MatMul", [self, other], (*stacks, self.shape[-2], other.shape[-1])
        )

    def reshape(self, *shape: int) -> "Value":
        """The same entries in another shape. One length may be -1."""
        full = np.broadcast_to(0, math.prod(self.shape)).reshape(shape).shape
        return self.builder.node("Reshape", [self, self.builder.constant(full)], full)

    def head(self, count: int) -> "Value":
        """A vector's first entries."""
        ends = [self.builder.constant([end]) for end in (0, count)]
        return self.builder.node("Slice", [self, *ends], (count,))

    def dot(self, other: "Value") -> "Value":
        """The sum of the entries' products, as a 1 x 1 matrix."""
        return self.reshape(1, -1) @ other.reshape(-1, 1)

    def _pairwise(self, operator: str, other: "Value | int") -> "Value":
        if isinstance(other, int):
            assert other.bit_count() > 1, "ezkl takes a power of two for a change of scale"
            other = self.builder.constant(other)
        shape = np.broadcast_shapes(self.shape, other.shape)
        return self.builder.node(operator, [self, other], shape)


class Builder:
    """All tensors are int64: ezkl computes modulo its prime, and onnxruntime modulo 2^64."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._zeros: list[Value] = []

    def committed(self, name: str, shape: tuple[int, ...]) -> Value:
        """A tensor that comes as one input for each of its columns, salts included."""
        size, most, pieces = math.prod(shape), self._columns.entries, []
        for k in range(self._columns.count(size)):
            entries = min(size - k * most, most)
            column = Value(self, f"{name}.{k}", (entries + SALTS,))
            self._inputs.append(_described(column))
            pieces.append(column.head(entries))
        return self._joined(pieces).reshape(*shape)

    def constant(self, values: int | Sequence[int] | np.ndarray) -> Value:
        """Numbers that are part of the circuit."""
        array = np.asarray(values, np.int64)
        assert np.abs(array).max() < _MAX_CONSTANT
        self._constants.append(onnx.numpy_helper.from_array(array, f"c{len(self._constants)}"))
        return Value(self, self._constants[-1].name, array.shape)

    def node(
        self, operator: str, inputs: Sequence[Value], shape: tuple[int, ...], **attributes: Any
    ) -> Value:
        """One operator's result."""
        result = Value(self, f"v{len(self._nodes)}", shape)
        names = [value.name for value in inputs]
        self._nodes.append(helper.make_node(operator, names, [result.name], **attributes))
        return result

    def demand_zero(self, value: Value) -> None:
        """Add equations."""
        self._zeros.append(value.reshape(-1))

    def model(self, name: str) -> onnx.ModelProto:
        """The finished graph."""
        joined = self._joined(self._zeros)
        self._nodes.append(helper.make_node("Identity", [joined.name], ["zeros"]))
        outputs = [_described(Value(self, "zeros", joined.shape))]
        graph = helper.make_graph(self._nodes, name, self._inputs, outputs, self._constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)

    def _joined(self, vectors: list[Value]) -> Value:
        if len(vectors) == 1:
            return vectors[0]
        return self.node("Concat", vectors, (sum(v.shape[0] for v in vectors),), axis=0)


def _described(value: Value) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(value.name, TensorProto.INT64, value.shape)
