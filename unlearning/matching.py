"""Finding the enrolled tensors in a requester's own copy of the model."""

from collections.abc import Sequence
from dataclasses import replace

from ..circuits.errors import InputError
from ..circuits.fixed_point import exponent_for
from ..circuits.records import FISHER_BLOCKS, LAYER, Tensor
from .classifier import Classifier
from .layers import Editable, editable_layers

_SCALE_SLACK = 3  # powers of two by which fine-tuning may have moved a layer's largest weight
_ADVICE = "give the enrolled model, or the base that it was fine-tuned from"


def matching_layers(classifier: Classifier, tensors: Sequence[Tensor]) -> list[Editable]:
    """The model's weights for the enrolled tensors. They must have the same shape."""
    candidates = editable_layers(classifier)
    by_name = {name: editable for editable in candidates for name in editable.names}
    return [
        _named(by_name[tensor.name], tensor)
        if tensor.name in by_name
        else _by_shape(candidates, tensor, tensors)
        for tensor in tensors
    ]


def check_scales(editables: Sequence[Editable], tensors: Sequence[Tensor]) -> None:
    """Refuse an enrollment whose tensors are on another scale than the copy's."""
    for tensor, own in zip(tensors, editables, strict=True):
        if abs(gap := tensor.exponent - exponent_for(own.view(own.weight))) > _SCALE_SLACK:
            raise InputError(
                f"{tensor.name} is enrolled at 2^{gap} times the scale of your copy, which would "
                f"stretch what a certificate allows; {_ADVICE}"
            )


def _named(own: Editable, tensor: Tensor) -> Editable:
    if (own.weight.shape, own.input_axis) == (tensor.shape, tensor.input_axis):
        own = replace(
            own, block=tensor.view_shape[2] if tensor.curvature == FISHER_BLOCKS else None
        )
        if own.view(own.weight).shape == tensor.view_shape:
            return own
    raise InputError(f"{tensor.name} is enrolled in another shape, {tensor.shape}; {_ADVICE}")


def _by_shape(candidates: list[Editable], tensor: Tensor, tensors: Sequence[Tensor]) -> Editable:
    """An ONNX file often has names of its own. Go by order, if all of this shape are enrolled."""
    enrolled = [other for other in tensors if other.view_shape == tensor.view_shape]
    alike = [own for own in candidates if own.view(own.weight).shape == tensor.view_shape]
    if tensor.curvature != LAYER or len(alike) != len(enrolled):
        raise InputError(f"the model has no layer {tensor.name}; {_ADVICE}")
    return alike[enrolled.index(tensor)]
