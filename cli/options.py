"""Arguments that several commands share."""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ..circuits.errors import InputError
from ..circuits.machine import DEVICE_VARIABLE

if TYPE_CHECKING:
    from ..unlearning import Model
    from ..unlearning.raw_data import DataFile

MODEL_HELP = (
    "file.py:function, which returns the module; an .onnx file; or a Hugging Face id or folder."
)
DATA_HELP = "an .npz, .csv, .parquet, .txt or .jsonl file, or a folder of images"

Evidence = Annotated[Path, Argument(metavar="EVIDENCE", help="A workspace's evidence folder.")]
Workspace = Annotated[Path, Argument(metavar="DIR", help="The workspace that `enroll` made.")]
ModelOption = Annotated[str, Option("--model", metavar="MODEL", help=MODEL_HELP)]
Weights = Annotated[
    Path | None, Option(metavar="FILE", help="A safetensors file or a state dict for the model.")
]
Classes = Annotated[
    str | None, Option(metavar="A,B,...", help="The class names, in the order of the outputs.")
]
Backend = Annotated[
    str, Option(metavar="NAME", help="The proof system: sumcheck, or ezkl for small models.")
]
Srs = Annotated[
    Path | None,
    Option(
        metavar="FILE", help="For ezkl, an SRS that you trust. [default: the public ceremony's]"
    ),
]
Damping = Annotated[
    float | None,
    Option(metavar="D", help="Of Fisher blocks, over their mean eigenvalue. [default: 1]"),
]
Key = Annotated[
    Path | None,
    Option(metavar="FILE", help="The key to sign with. [default: your own, made on first use]"),
]
MaxDrop = Annotated[
    float | None,
    Option(metavar="F", help="The most retain accuracy that it may cost. [default: 0.1]"),
]
Train = Annotated[
    str | None,
    Option(metavar="FILE.py:FUNCTION", help="Your training recipe, from tensors x, y to a model."),
]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="A Dask scheduler: tls://HOST:PORT, or a loopback one."),
]


@dataclass(frozen=True)
class Reading:
    """How data becomes a model's input."""

    preprocess: Annotated[
        str | None,
        Option(
            metavar="FILE.py:FUNCTION",
            help="Turns one record (a PIL image if it is a raw image) into an input.",
        ),
    ] = None
    classes: Classes = None
    label: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The labels. [default: label, y, target or class]"),
    ] = None
    ignore: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A table's column that is no feature.")
    ] = None

    def read(self, path: Path, *aside: str) -> "DataFile":
        """One DATA argument. `aside` has more columns that are no features."""
        from ..unlearning import read_data

        return read_data(path, label=self.label, ignore=[*(self.ignore or ()), *aside])


@dataclass(frozen=True)
class Loading(Reading):
    """The same, and the model's weights and device."""

    weights: Weights = None
    device: Annotated[
        str | None,
        Option(metavar="NAME", help="Where models run. [default: a GPU, if there is one]"),
    ] = None

    def load(self, reference: str | Path) -> "Model":
        """One MODEL argument or, from a path, the model in that release folder."""
        from ..unlearning import load_model, released_model

        if self.device is not None:
            os.environ[DEVICE_VARIABLE] = self.device
        reading: dict[str, Any] = {"preprocess": self.preprocess, "classes": names(self.classes)}
        if isinstance(reference, Path):
            return released_model(reference, **reading)
        return load_model(reference, weights=self.weights, **reading)


@dataclass(frozen=True)
class Base:
    """The public model that the user's was fine-tuned from."""

    base: Annotated[
        str | None, Option(metavar="MODEL", help="The public model that MODEL was fine-tuned from.")
    ] = None
    base_weights: Weights = None

    def load(self, model: str | None) -> Any:
        """The module, if one is named. Weights alone go into the architecture of `model`."""
        from ..unlearning import load_model

        if self.base is None and self.base_weights is None:
            return None
        if (reference := self.base or model) is None:
            raise InputError("give the architecture of --base-weights with --base or --model")
        return load_model(reference, weights=self.base_weights, headless=True).module


def given(**values: object) -> dict[str, Any]:
    """The options that the user set, so that the others keep the function's defaults."""
    return {name: value for name, value in values.items() if value is not None}


def names(classes: str | None) -> tuple[str, ...] | None:
    """The value of --classes."""
    return None if classes is None else tuple(name.strip() for name in classes.split(","))


def pairs(texts: list[str] | None, option: str) -> list[tuple[str, str]]:
    """The values of an option that takes NAME=VALUE."""
    for text in texts or ():
        if "=" not in text:
            raise InputError(f"{option} takes NAME=VALUE, not {text!r}")
    return [
        (text.partition("=")[0].strip(), text.partition("=")[2].strip()) for text in texts or ()
    ]


def cluster(address: str | None) -> AbstractContextManager[None]:
    """The value of --scheduler."""
    from ..prover.cluster import cluster

    return cluster(address)


def recipe(reference: str | None) -> Any:
    """The value of --train."""
    from ..unlearning.user_code import load_function

    return None if reference is None else load_function(reference)
