"""Arguments that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from ..unlearning import Model

MODEL_HELP = "path/to/file.py:function, which returns the module, or a Hugging Face id or folder."
DATA_HELP = "an .npz with x and y, or a folder of images with a subfolder for each class"

Evidence = Annotated[Path, Argument(metavar="EVIDENCE", help="A workspace's evidence folder.")]
Workspace = Annotated[Path, Argument(metavar="DIR", help="The workspace that `enroll` made.")]
ModelOption = Annotated[str, Option("--model", metavar="MODEL", help=MODEL_HELP)]
Weights = Annotated[
    Path | None, Option(metavar="FILE", help="A safetensors file or a state dict for the model.")
]
Preprocess = Annotated[
    str | None,
    Option(
        metavar="FILE.py:FUNCTION",
        help="Turns one record (a PIL image if it is a raw image, else an array) into an input.",
    ),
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


def model_from(
    reference: str, weights: Path | None, preprocess: str | None, classes: str | None
) -> "Model":
    """The model that the arguments name."""
    from ..unlearning import load_model

    return load_model(reference, weights=weights, preprocess=preprocess, classes=names(classes))


def given(**values: object) -> dict[str, Any]:
    """The options that the user set, so that the others keep the function's defaults."""
    return {name: value for name, value in values.items() if value is not None}


def names(classes: str | None) -> tuple[str, ...] | None:
    """The value of --classes."""
    return None if classes is None else tuple(name.strip() for name in classes.split(","))
