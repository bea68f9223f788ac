"""Loading a user's model and weights, without unpickling anything but tensors."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from ..circuits.errors import InputError
from ..circuits.files import StrPath, size_of
from .classifier import Classifier, unwrapped
from .data import Labelled, Source
from .inputs import InputSpec
from .onnx_module import OnnxModule
from .raw_data import DataFile, labelled
from .user_code import brief, load_function


@dataclass(frozen=True)
class Model:
    """A module, and what it expects."""

    module: nn.Module
    spec: InputSpec

    def datasets(self, *files: DataFile) -> list[Labelled]:
        """The files as data sets in which a label means the same class."""
        return labelled(files, self.spec, lambda: self._outputs(files[0]))

    def named_from(self, file: DataFile) -> InputSpec:
        """The spec, with the data's class names if it has none and the data names every output."""
        if self.spec.classes is not None or not file.names:
            return self.spec
        try:
            indexes = self.spec.indexes(file.names, lambda: self._outputs(file))
        except InputError:
            return self.spec
        whole = sorted(indexes.values()) == list(range(self._outputs(file)))
        ordered = tuple(sorted(indexes, key=indexes.__getitem__))
        return replace(self.spec, classes=ordered) if whole else self.spec

    def _outputs(self, file: DataFile) -> int:
        example = Source(file.inputs(self.spec), "given", labelled=False).sample(1)
        return Classifier(self.module, example.x).classes


def load_model(
    reference: str,
    *,
    weights: StrPath | None = None,
    preprocess: str | None = None,
    classes: Sequence[str] | None = None,
    headless: bool = False,
) -> Model:
    """From `path/to/file.py:function`, an ONNX file, or a Hugging Face id or folder.

    With `headless`, a Hugging Face model may lack a trained output layer, as a base often does.
    """
    if ".py:" in reference or reference.endswith(".py"):
        module = unwrapped(_from_code(reference))
    elif reference.lower().endswith(".onnx"):
        module = OnnxModule.load(Path(reference))
    else:
        module = _from_hub(reference, headless)
    if weights is not None:
        load_weights(module, weights)
    spec = spec_of(module)
    if preprocess is not None:
        spec = replace(spec, preprocess=load_function(preprocess))
    return Model(module, spec if classes is None else replace(spec, classes=tuple(classes)))


def spec_of(module: nn.Module) -> InputSpec:
    """What a module says of itself: a Hugging Face model's settings, or a `classes` attribute."""
    if not is_pretrained(module):
        names = getattr(module, "classes", None)
        listed = isinstance(names, (list, tuple))
        classes = tuple(str(name) for name in names) if listed else None
        return InputSpec(classes=classes)
    config: Any = module.config
    if getattr(module, "main_input_name", None) == "input_ids":
        tokenizer = _tokenizer(config.name_or_path) if config.name_or_path else None
        if module.can_generate():  # pyright: ignore[reportCallIssue]
            return InputSpec(tokenizer=tokenizer, causal=True)
        given: dict[str, Any] = {"tokenizer": tokenizer, "padding": config.pad_token_id or 0}
    else:
        given = {"processor": _processor(config.name_or_path) if config.name_or_path else None}
    names = tuple(str(config.id2label[index]) for index in sorted(config.id2label))
    unnamed = names == tuple(f"LABEL_{index}" for index in range(len(names)))
    return InputSpec(classes=None if unnamed else names, **given)


def is_pretrained(module: nn.Module) -> bool:
    """Whether this is a Hugging Face model. Asking does not import `transformers`."""
    library = sys.modules.get("transformers.modeling_utils")
    return library is not None and isinstance(module, library.PreTrainedModel)


def load_weights(module: nn.Module, path: StrPath) -> None:
    """Load a safetensors file or a state dict. It must give every weight that the module has."""
    state = _read_state(Path(path))
    module = unwrapped(module)
    own = module.state_dict(keep_vars=True)
    if not state.keys() & own.keys():
        state = {
            re.sub(r"^(module\.|_orig_mod\.)+", "", key): value for key, value in state.items()
        }
    if is_pretrained(module) and not state.keys() <= own.keys():
        state = _with_parameter_names(module, state, path)
    if any("lora_" in key for key in state if key not in own):
        raise InputError(f"{path} holds a LoRA adapter; merge it into the weights, and save those")
    given = {id(own[key]) for key in state if key in own}  # tied weights need only one name
    wrong = [
        *(f"has no {key}" for key, value in own.items() if id(value) not in given),
        *(f"has {key}, which the model lacks" for key in state if key not in own),
        *(
            f"has {key} as {tuple(value.shape)}, not {tuple(own[key].shape)}"
            for key, value in state.items()
            if key in own and value.shape != own[key].shape
        ),
    ]
    if wrong:
        raise InputError(f"{path} {wrong[0]}; give the weights of this model")
    module.load_state_dict(state, strict=False)


def load_exactly(module: nn.Module, state: Mapping[str, torch.Tensor]) -> bool:
    """Load it if its names and shapes are the module's. torch's own test trips on ONNX's names."""
    own = module.state_dict()
    fits = {k: v.shape for k, v in own.items()} == {k: v.shape for k, v in state.items()}
    if fits:
        module.load_state_dict(state, strict=False)
    return fits


def _read_state(path: Path) -> dict[str, torch.Tensor]:
    size_of(path)
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        advice = "save model.state_dict(), not the model, or use safetensors"
        raise InputError(f"{path} is not a file of plain tensors; {advice}") from error
    for key in ("state_dict", "model_state_dict", "model"):
        if isinstance(state, Mapping) and isinstance(state.get(key), Mapping):
            state = state[key]
    if not isinstance(state, Mapping) or not all(map(torch.is_tensor, state.values())):
        raise InputError(f"{path} is not a state dict; save model.state_dict()")
    return {str(key): value for key, value in state.items()}


def _with_parameter_names(module: Any, state: dict[str, Any], path: StrPath) -> dict[str, Any]:
    """A checkpoint's keys can differ from the module's names. The library knows the mapping."""
    loaded, report = type(module).from_pretrained(
        None,
        config=module.config,
        state_dict=state,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
    )
    if report["mismatched_keys"]:
        key = sorted(report["mismatched_keys"])[0][0]
        raise InputError(f"{path} has {key} in another shape; give the weights of this model")
    return {k: v for k, v in loaded.state_dict().items() if k not in report["missing_keys"]}


def _from_code(reference: str) -> nn.Module:
    function = load_function(reference)
    try:
        module = function()
    except Exception as error:
        raise InputError(f"{reference} failed: {brief(error)}") from error
    if not isinstance(module, nn.Module):
        raise InputError(f"{reference} returned {type(module).__name__}; return a torch nn.Module")
    return module


def _from_hub(reference: str, headless: bool) -> nn.Module:
    if Path(reference).is_file():
        raise InputError(f"{reference} is a file; give file.py:function, and this as --weights")
    import transformers  # slow to import

    try:
        config = transformers.AutoConfig.from_pretrained(reference, trust_remote_code=False)
        for_text = type(config) not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
        kind = "SequenceClassification" if for_text else "ImageClassification"
        if any(name.endswith(("CausalLM", "LMHeadModel")) for name in config.architectures or ()):
            kind = "CausalLM"
        module, report = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(
            reference, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
    except Exception as error:
        advice = "give path/to/file.py:function, or an .onnx file, or a Hugging Face id or folder"
        raise InputError(f"cannot load {reference}; {advice} ({brief(error)})") from error
    if not headless and (missing := sorted(report["missing_keys"])):
        raise InputError(f"{reference} has no trained {missing[0]}; give a trained classifier")
    return module


def pretrained_tokenizer(reference: str) -> Any:
    """A Hugging Face model's, if it has one."""
    from transformers import AutoTokenizer

    try:
        found = AutoTokenizer.from_pretrained(reference, trust_remote_code=False)
    except (OSError, ValueError, TypeError):
        return None
    return found if len(found) > len(found.all_special_tokens) else None  # else it made one up


def _tokenizer(reference: str) -> Any:
    if (found := getattr(pretrained_tokenizer(reference), "backend_tokenizer", None)) is not None:
        found.no_padding()
        found.no_truncation()
    return found


def _processor(reference: str) -> Any:
    from transformers import AutoImageProcessor

    try:
        return AutoImageProcessor.from_pretrained(reference, trust_remote_code=False)
    except (OSError, ValueError):  # the model has none
        return None
