"""What a model expects: how raw records become its input, and what its classes are called."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from ..circuits.errors import InputError
from .texts import padded
from .user_code import brief


@dataclass(frozen=True)
class InputSpec:
    """`preprocess` takes one record: an RGB PIL image if it is a raw image, or else its array.

    `processor` is a Hugging Face image processor, for raw images when there is no `preprocess`.
    `tokenizer` is a `tokenizers.Tokenizer`, for text. `causal` says that it is a language model.
    """

    preprocess: Callable[[Any], Any] | None = None
    processor: Any = None
    classes: tuple[str, ...] | None = None
    tokenizer: Any = None
    causal: bool = False
    padding: int = 0  # the token that fills up a classifier's text
    features: tuple[str, ...] = ()  # the columns of a table, in order

    def text_tokenizer(self) -> Any:
        """For data that is text."""
        if self.tokenizer is None:
            raise InputError("the data is text, and the model has no tokenizer; give token ids")
        return self.tokenizer

    def prepare(self, record: Any) -> Any:
        """One record as the model's input."""
        if self.preprocess is not None:
            try:
                return self.preprocess(_as_image(record) or record)
            except Exception as error:
                given = "a PIL image" if _as_image(record) else "an array"
                raise InputError(
                    f"--preprocess failed on one record, given as {given}: {brief(error)}"
                ) from error
        if isinstance(record, str):
            return padded(self.text_tokenizer(), record, self.padding)
        if self.processor is not None and (image := _as_image(record, grey=True)):
            return self.processor(image, return_tensors="pt")["pixel_values"][0]
        return record

    def describe(self) -> dict[str, Any]:
        """For the release. A function is recorded by its name alone, never by its path."""
        if self.preprocess is not None:
            return {"function": getattr(self.preprocess, "__name__", "unnamed")}
        if self.tokenizer is not None:
            return {"tokenizer": self.tokenizer.to_str(), "padding": self.padding}
        if self.features:
            return {"features": self.features}
        return {} if self.processor is None else {"processor": self.processor.to_dict()}

    def indexes(self, names: Collection[str], outputs: Callable[[], int]) -> dict[str, int]:
        """The output that each class name in the data stands for."""
        if not names:
            return {}
        if self.classes is not None:
            return {name: _index(name, self.classes) for name in names}
        if all(name.isdecimal() for name in names):
            return {name: int(name) for name in names}
        if len({name.casefold() for name in names}) < len(names):
            twice = min(n for n in names if sum(n.casefold() == m.casefold() for m in names) > 1)
            raise InputError(
                f"the class {twice} is spelt in two ways; list the classes with --classes"
            )
        if len(names) != outputs():
            raise InputError(
                f"the data names {len(names)} classes and the model has {outputs()} outputs; "
                "list the model's classes in order with --classes"
            )
        return {name: index for index, name in enumerate(sorted(names))}


def _index(name: str, classes: tuple[str, ...]) -> int:
    def plain(text: str) -> str:
        return text.replace("_", " ").strip().casefold()

    exact = [k for k, label in enumerate(classes) if label == name]
    loose = [k for k, c in enumerate(classes) if plain(name) in map(plain, [c, *c.split(",")])]
    if len(found := exact or loose) == 1:
        return found[0]
    if not found and name.isdecimal():
        return int(name)
    problem = "several" if found else "none"
    raise InputError(
        f"{name!r} names {problem} of the model's classes ({', '.join(classes[:3])}, ...); "
        "rename it, or list the classes in order with --classes"
    )


def _as_image(record: Any, *, grey: bool = False) -> Image.Image | None:
    """A raw image is an image file, or a uint8 array of height x width x 3."""
    if isinstance(record, Image.Image):
        return record
    if not isinstance(record, np.ndarray):
        return None
    shaped = (record.ndim == 3 and record.shape[2] == 3) or (grey and record.ndim == 2)
    return Image.fromarray(record).convert("RGB") if record.dtype == np.uint8 and shaped else None
