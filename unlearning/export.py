"""The one ONNX export of an enrolled model. Editable weights stay named initializers."""

import json
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import onnx
import torch

from ..circuits.errors import InputError
from ..verifier.graph import walk
from .classifier import Classifier
from .inputs import InputSpec
from .layers import Editable
from .onnx_module import OnnxModule
from .several import INPUT, named
from .user_code import brief

OUTPUT, METADATA = "logits", "zkunlearn"
_WRAPPER = "model."  # `Logits` puts this before every parameter's name


def export(
    classifier: Classifier, editables: Sequence[Editable], spec: InputSpec
) -> onnx.ModelProto:
    """The model for any batch size, with a record of its input and classes."""
    classifier = classifier.on_cpu()
    own = classifier.model
    model = own.graph() if isinstance(own, OnnxModule) else _traced(classifier, editables)
    for message in walk(model):  # they hold the operator's source lines and paths
        for field in {"metadata_props", "doc_string"} & set(message.DESCRIPTOR.fields_by_name):
            message.ClearField(field)
    inputs = {
        name: {"shape": list(values.shape[1:]), "dtype": values.numpy().dtype.name}
        for name, values in named(classifier.example).items()
    }
    record: dict[str, Any] = (
        {"input": inputs[INPUT]} if list(inputs) == [INPUT] else {"inputs": inputs}
    )
    record |= {"preprocessing": spec.describe(), "classes": spec.classes}
    record |= {"causal": True} if classifier.causal else {}
    model.metadata_props.add(key=METADATA, value=json.dumps(record, default=dict))
    return model


def _traced(classifier: Classifier, editables: Sequence[Editable]) -> onnx.ModelProto:
    pair = torch.cat([classifier.example] * 2)  # a batch of one would fix the size
    example, axes = (
        classifier.given(pair),
        {0: "batch"} | ({1: "tokens"} if classifier.causal else {}),
    )
    try:
        with _quiet():
            program = torch.onnx.export(
                classifier.net,
                kwargs={"x": example},
                input_names=list(named(pair)),
                output_names=[OUTPUT],
                dynamic_shapes={
                    "x": dict.fromkeys(example, axes) if isinstance(example, dict) else axes
                },
                optimize=False,  # the optimizer folds weights into copies without names
                verbose=False,
            )
        assert program is not None
    except Exception as error:
        cause = brief(error.__cause__ or error)
        raise InputError(f"torch cannot export the model to ONNX; simplify it ({cause})") from error
    _restore_names(program.model.graph, editables)
    return program.model_proto


def _restore_names(graph: Any, editables: Sequence[Editable]) -> None:
    """Give the initializers the module's own names. Of a tied weight's, one is in use."""
    canonical = {alias: editable.name for editable in editables for alias in editable.names}
    for value in list(graph.initializers.values()):
        if not value.uses():
            del graph.initializers[value.name]
    taken = {output.name for node in graph.all_nodes() for output in node.outputs} | {
        v.name for v in graph.inputs
    }
    for value in sorted(graph.initializers.values(), key=lambda value: len(value.name)):
        name = value.name.removeprefix(_WRAPPER)
        name = canonical.get(name, name)
        if name not in taken and name not in graph.initializers:
            value.name = name
    for editable in editables:
        if editable.name not in graph.initializers:
            raise InputError(f"{editable.name} is lost in the ONNX export; leave it out")


@contextmanager
def _quiet() -> Iterator[None]:
    previous = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous)
