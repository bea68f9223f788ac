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
from .user_code import brief

INPUT, OUTPUT, METADATA = "input", "logits", "zkunlearn"
_WRAPPER = "model."  # `Logits` puts this before every parameter's name


def export(
    classifier: Classifier, editables: Sequence[Editable], spec: InputSpec
) -> onnx.ModelProto:
    """The model for any batch size, with a record of its input and classes."""
    try:
        with _quiet():
            program = torch.onnx.export(
                classifier.net,
                (torch.cat([classifier.example] * 2),),  # a batch of one would fix the size
                input_names=[INPUT],
                output_names=[OUTPUT],
                dynamic_shapes=({0: "batch"},),
                optimize=False,  # the optimizer folds weights into copies without names
                verbose=False,
            )
        assert program is not None
    except Exception as error:
        cause = brief(error.__cause__ or error)
        raise InputError(f"torch cannot export the model to ONNX; simplify it ({cause})") from error
    _restore_names(program.model.graph, editables)
    model = program.model_proto
    for message in walk(model):  # they hold the operator's source lines and paths
        for field in {"metadata_props", "doc_string"} & set(message.DESCRIPTOR.fields_by_name):
            message.ClearField(field)
    example = classifier.example
    record = {
        "input": {"shape": list(example.shape[1:]), "dtype": example.numpy().dtype.name},
        "preprocessing": spec.describe(),
        "classes": spec.classes,
    }
    model.metadata_props.add(key=METADATA, value=json.dumps(record, default=dict))
    return model


def _restore_names(graph: Any, editables: Sequence[Editable]) -> None:
    """Give the initializers the module's own names. Of a tied weight's, one is in use."""
    canonical = {alias: editable.name for editable in editables for alias in editable.names}
    for value in list(graph.initializers.values()):
        if not value.uses():
            del graph.initializers[value.name]
    taken = {output.name for node in graph.all_nodes() for output in node.outputs} | {INPUT}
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
