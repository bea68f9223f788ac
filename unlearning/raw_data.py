"""Records as they were read, and how they become a model's inputs and labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from ..circuits.errors import InputError
from .data import Labelled, class_indexes, number_rows
from .inputs import InputSpec
from .tables import plain
from .texts import windows
from .user_code import brief

IMAGE_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")

_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}


@dataclass(frozen=True)
class DataFile:
    """Raw records. Their labels are class indexes, class names, or absent."""

    path: Path
    records: Any  # an array, or a list of image files, of passages or of dicts of arrays
    labels: np.ndarray | None
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)  # more about each record
    features: tuple[str, ...] = ()  # a table's, in order

    @property
    def names(self) -> set[str]:
        """The class names that the labels use."""
        named = self.labels is not None and self.labels.dtype.kind == "U"
        return set(self.labels.tolist()) if self.labels is not None and named else set()

    def column(self, name: str) -> np.ndarray:
        """One value for each record."""
        if plain(name) in self.features:
            return self.records[:, self.features.index(plain(name))]
        if plain(name) not in self.columns:
            known = ", ".join([*self.columns, *self.features][:8]) or "none"
            raise InputError(f"{self.path} has no column {name}; it has {known}")
        return self.columns[plain(name)]

    def take(self, rows: np.ndarray) -> "DataFile":
        """Some of the records."""
        whole = isinstance(self.records, np.ndarray)
        return replace(
            self,
            records=self.records[rows] if whole else [self.records[row] for row in rows],
            labels=None if self.labels is None else self.labels[rows],
            columns={name: values[rows] for name, values in self.columns.items()},
        )

    def inputs(self, spec: InputSpec) -> Labelled:
        """The records as the model's inputs, without their labels."""
        inputs: Any = _Inputs(self, spec)
        if spec.causal and isinstance(self.records[0], str):
            inputs = windows(spec.text_tokenizer(), self.records)
        elif isinstance(self.records, np.ndarray) and spec.preprocess is spec.processor is None:
            inputs = self.records
        return Labelled(inputs, np.zeros(len(inputs), np.int64))

    def labelled(self, spec: InputSpec, values: Mapping[str, float]) -> Labelled:
        """The records as the model's inputs. `values` has the class or number of each name."""
        inputs = self.inputs(spec)
        if spec.causal:
            return inputs
        labels = self._label_values(values)
        try:
            return Labelled(inputs.inputs, class_indexes(labels, len(inputs), str(self.path)))
        except InputError:  # they may be a regression's, which only the model's outputs can show
            return Labelled(inputs.inputs, number_rows(labels, len(inputs), str(self.path)))

    def indexes(self, of_names: Mapping[str, int]) -> torch.Tensor:
        """Each record's class."""
        return class_indexes(self._label_values(of_names), len(self.records), str(self.path))

    def _label_values(self, of_names: Mapping[str, float]) -> Any:
        if self.labels is None:
            advice = "an array y"
            if self.path.is_dir():
                advice = f"a subfolder for each class, and {self.records[0].name} is in none"
            if self.features or isinstance(self.records[0], str):
                advice = "a column named label, or the one that --label names"
            raise InputError(f"{self.path} has no labels; it needs {advice}")
        if self.path.is_dir() and {name.lower() for name in self.names} <= _SPLITS:
            raise InputError(f"the folders in {self.path} are no classes; give one of them")
        return [of_names[name] for name in self.labels.tolist()] if self.names else self.labels


def labelled(
    files: Sequence[DataFile], spec: InputSpec, outputs: Callable[[], int]
) -> list[Labelled]:
    """The files as data sets in which a label means the same class, whichever classes each has."""
    tables = [("the model", spec.features), *((file.path, file.features) for file in files)]
    for (first, ours), (second, theirs) in pairwise(table for table in tables if table[1]):
        pairs = zip_longest(ours, theirs, fillvalue="no more")
        if clash := next((pair for pair in pairs if pair[0] != pair[1]), None):
            raise InputError(
                f"{first} has the column {clash[0]} where {second} has {clash[1]}; put the "
                "features in the model's order, and leave others out with --ignore"
            )
    names = {name for file in files for name in file.names if not spec.causal}
    values = _measurements(names, spec, outputs) or spec.indexes(names, outputs)
    return [file.labelled(spec, values) for file in files]


def _measurements(
    names: set[str], spec: InputSpec, outputs: Callable[[], int]
) -> dict[str, float] | None:
    """The labels as a regression's numbers, if they are numbers and too many to name classes."""
    if spec.classes is not None or all(name.isdecimal() for name in names):
        return None
    try:
        values = {name: float(name) for name in names}
    except ValueError:
        return None
    return values if len(values) > outputs() else None


class _Inputs(Sequence[Any]):
    """Reads and preprocesses a record when it is asked for."""

    def __init__(self, data: DataFile, spec: InputSpec) -> None:
        self._records, self._spec = data.records, spec

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: Any) -> Any:
        record = self._records[index]
        return self._spec.prepare(_open_image(record) if isinstance(record, Path) else record)


def _open_image(path: Path) -> Image.Image:
    try:
        with Image.open(path, formats=IMAGE_FORMATS) as image:
            upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I;16"):  # `convert` would clip these, not scale them
            upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
        return upright.convert("RGB")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} is not a readable image ({brief(error)}); remove it") from None
