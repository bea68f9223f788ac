"""Taking a release's weights back into torch, and saving them."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import safetensors.torch
import torch
from torch import nn

from ..circuits.errors import InputError
from ..circuits.files import StrPath
from ..circuits.release import EDITABLE, FIXED
from .classifier import unwrapped
from .models import Model, is_pretrained, pretrained_tokenizer, spec_of
from .onnx_module import OnnxModule
from .released import Released, graph_path


def load_release(model: nn.Module, release: StrPath) -> nn.Module:
    """Put a release's weights into a module of the enrolled architecture, as float32."""
    path = graph_path(release)
    graph = onnx.load(path, load_external_data=False).graph
    own = unwrapped(model).float().state_dict(keep_vars=True)  # half precision would round them
    buffers = dict(unwrapped(model).named_buffers(remove_duplicate=False))
    for tensor in graph.initializer:
        editable = any(entry.value == EDITABLE for entry in tensor.external_data)
        found = own.get(tensor.name, buffers.get(tensor.name))
        if editable if found is None else tuple(found.shape) != tuple(tensor.dims):
            raise InputError(f"the release's {tensor.name} does not fit; give the enrolled model")
    with torch.no_grad():
        for tensor in graph.initializer:
            if tensor.name in own:
                own[tensor.name].copy_(torch.from_numpy(_values(tensor, path.parent)))
    return model


def released_model(
    release: StrPath, *, preprocess: str | None = None, classes: Sequence[str] | None = None
) -> Model:
    """A release as a torch module, with what it says of its input. It needs no other file."""
    spec = Released(release).spec(preprocess)
    spec = spec if classes is None else replace(spec, classes=tuple(classes))
    return Model(released_module(release), spec)


def released_module(release: StrPath) -> nn.Module:
    """A release's own graph as a torch module."""
    try:
        return OnnxModule.load(graph_path(release))
    except InputError as error:
        advice = "give its architecture with --model, which needs no weights"
        raise InputError(f"torch cannot run the release ({error}); {advice}") from error


def save_weights(model: nn.Module, out: StrPath) -> None:
    """Write a new `.safetensors` file or, for a Hugging Face model, a new folder."""
    out, pretrained = Path(out), is_pretrained(model)
    as_file = out.suffix.lower() == ".safetensors"
    if out.exists():
        raise InputError(f"{out} exists already; choose another name")
    if not as_file and not pretrained:
        raise InputError(f"name the output {out.name}.safetensors")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        draft = Path(scratch) / "draft"
        if pretrained:
            saver: Any = model
            saver.save_pretrained(draft, max_shard_size="1000GB")
            spec = spec_of(model)
            if spec.processor is not None:
                spec.processor.save_pretrained(draft)
            if spec.tokenizer is not None:
                pretrained_tokenizer(saver.config.name_or_path).save_pretrained(draft)
            draft = draft / "model.safetensors" if as_file else draft
        else:
            safetensors.torch.save_model(model, str(draft))
        draft.rename(out)


def _values(tensor: onnx.TensorProto, folder: Path) -> np.ndarray:
    if not tensor.external_data:
        return onnx.numpy_helper.to_array(tensor).copy()
    place = {entry.key: entry.value for entry in tensor.external_data}
    if place["location"] not in (EDITABLE, FIXED):
        raise InputError(f"{folder} is not a zkunlearn release")
    kind = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
    count = int(np.prod(tensor.dims))
    values = np.fromfile(folder / place["location"], kind, count, offset=int(place["offset"]))
    if len(values) != count:
        raise InputError(f"{folder / place['location']} is cut short; restore it")
    return values.reshape(tuple(tensor.dims))
