"""Checks that an ONNX graph really runs the editable weights that its release commits to."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from ..circuits.errors import Check, Rejected, require
from ..circuits.records import Tensor
from ..circuits.release import EDITABLE, FIXED, offsets

_WEIGHT_OPERATORS = {"MatMul", "Gemm", "Conv"}
_PASS_THROUGH = {"Transpose", "Identity"}
_SHAPE_ONLY = {"Shape", "Size", "EyeLike", "RandomNormalLike", "RandomUniformLike"}
_MAX_MESSAGES = 2**20


def check_graph(data: bytes, tensors: Sequence[Tensor]) -> None:
    """Reject a graph in which a runtime could use other values than the editable file's."""
    model = _parse(data)
    messages = []
    for count, message in enumerate(walk(model)):
        require(count < _MAX_MESSAGES, Check.LIMITS, "the graph has too many elements")
        if isinstance(message, NodeProto | TensorProto | GraphProto):
            messages.append(message)
    plain = not model.functions and not model.training_info
    domains = {m.domain for m in messages if isinstance(m, NodeProto)}
    require(plain and domains <= {""}, Check.GRAPH, "the graph uses functions or custom domains")
    _check_storage(model.graph, [m for m in messages if isinstance(m, TensorProto)], tensors)
    _run_checker(model)
    defined = Counter(name for m in messages if isinstance(m, GraphProto) for name in _defined(m))
    used = _weights_in_use(model.graph)
    for tensor in tensors:
        once = defined[tensor.name] == 1
        require(once, Check.GRAPH, f"{tensor.name} is also an input, or is shadowed")
        require(tensor.name in used, Check.GRAPH, f"no layer computes an output with {tensor.name}")


def external_data(location: str, offset: int, length: int) -> list[tuple[str, str]]:
    """An initializer's `external_data` entries, in the one form that a release may use."""
    return [("location", location), ("offset", str(offset)), ("length", str(length))]


def _parse(data: bytes) -> ModelProto:
    # Given bytes with this mark, onnxruntime reads them as a model in its own format instead.
    require(data[4:8] != b"ORTM", Check.GRAPH, "the graph passes for an ORT-format model too")
    try:
        model = ModelProto.FromString(data)
    except DecodeError:
        raise Rejected(Check.GRAPH, "the release's graph is not an ONNX file") from None
    model.DiscardUnknownFields()
    # Bytes that this parser skips or merges may mean something to a runtime's parser.
    same = model.SerializeToString(deterministic=True) == data
    require(same, Check.GRAPH, "the graph has unknown fields, or is not in canonical form")
    return model


def walk(message: Any) -> Iterator[Message]:
    """A message and all that it contains, wherever the schema lets them nest."""
    yield message
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                yield from walk(child)


def _check_storage(graph: GraphProto, found: list[TensorProto], tensors: Sequence[Tensor]) -> None:
    initializers = {initializer.name: initializer for initializer in graph.initializer}
    for tensor, offset in zip(tensors, offsets(tensors)[:-1], strict=True):
        expected = TensorProto(name=tensor.name, dims=tensor.shape, data_type=TensorProto.FLOAT)
        expected.data_location = TensorProto.EXTERNAL
        for key, value in external_data(EDITABLE, offset, 4 * tensor.size):
            expected.external_data.add(key=key, value=value)
        same = initializers.get(tensor.name) == expected
        require(same, Check.GRAPH, f"{tensor.name} is not stored as the enrollment says")
    elsewhere = [t for t in found if t.external_data and not _is_in_fixed_file(t)]
    reason = f"the graph reads external data from outside {FIXED}"
    require(len(elsewhere) == len(tensors), Check.GRAPH, reason)


def _is_in_fixed_file(tensor: TensorProto) -> bool:
    keys = [entry.key for entry in tensor.external_data]
    return keys == ["location", "offset", "length"] and tensor.external_data[0].value == FIXED


def _run_checker(model: ModelProto) -> None:
    try:
        onnx.checker.check_model(_without_external_data(model))
    except MemoryError:
        raise
    except Exception as error:  # it raises several kinds, and documents one
        reason = ascii(" ".join(str(error).split())[:200])
        raise Rejected(Check.GRAPH, f"the graph is not valid ONNX: {reason}") from None


def _without_external_data(model: ModelProto) -> ModelProto:
    """A copy that has its external initializers as inputs, so that the checker opens no file."""
    copy = ModelProto()
    copy.CopyFrom(model)
    del copy.graph.initializer[:]
    inputs = {value.name for value in model.graph.input}
    for tensor in model.graph.initializer:
        if not tensor.external_data:
            copy.graph.initializer.append(tensor)
        elif tensor.name not in inputs:
            value = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            copy.graph.input.append(value)
    return copy


def _defined(graph: GraphProto) -> Iterator[str]:
    yield from (value.name for value in graph.input)
    yield from (tensor.name for tensor in graph.initializer)
    yield from (tensor.values.name for tensor in graph.sparse_initializer)
    yield from (name for node in graph.node for name in node.output)


def _weights_in_use(graph: GraphProto) -> set[str]:
    """The values that are the weights of a layer from which a path leads to an output."""
    live, weights = {value.name for value in graph.output}, set()
    for node in reversed(graph.node):  # the checker has shown that they are in order
        if live.isdisjoint(filter(None, node.output)) or node.op_type in _SHAPE_ONLY:
            continue
        live.update(node.input[:1] if node.op_type == "CastLike" else node.input)
        if node.op_type in _WEIGHT_OPERATORS:
            weights.add(node.input[1])
        elif node.op_type in _PASS_THROUGH and node.output[0] in weights:
            weights.add(node.input[0])
    return weights
