"""Data on disk: arrays, tables, text, or a folder of images with a subfolder for each class."""

import zipfile
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from PIL import Image, ImageOps

from ..circuits.errors import InputError
from ..circuits.files import StrPath
from .data import Labelled, class_indexes
from .inputs import InputSpec
from .tables import label_among, plain, read_table
from .texts import passages_in, read_lines, read_text, windows
from .user_code import brief

_MAX_ARRAY_BYTES = 2**34
_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")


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

    def labelled(self, spec: InputSpec, indexes: dict[str, int]) -> Labelled:
        """The records as the model's inputs. `indexes` gives each class name's output."""
        inputs = self.inputs(spec)
        return inputs if spec.causal else Labelled(inputs.inputs, self.indexes(indexes))

    def indexes(self, of_names: dict[str, int]) -> torch.Tensor:
        """Each record's class."""
        if self.labels is None:
            advice = "an array y"
            if self.path.is_dir():
                advice = f"a subfolder for each class, and {self.records[0].name} is in none"
            if self.features or isinstance(self.records[0], str):
                advice = "a column named label, or the one that --label names"
            raise InputError(f"{self.path} has no labels; it needs {advice}")
        labels = [of_names[name] for name in self.labels.tolist()] if self.names else self.labels
        return class_indexes(labels, len(self.records), str(self.path))


def labelled(
    files: Sequence[DataFile], spec: InputSpec, outputs: Callable[[], int]
) -> list[Labelled]:
    """The files as data sets in which a label means the same class, whichever classes each has."""
    tables = [file for file in files if file.features]
    for other in tables[1:]:
        pairs = zip_longest(tables[0].features, other.features, fillvalue="no more")
        if clash := next((pair for pair in pairs if pair[0] != pair[1]), None):
            raise InputError(
                f"{tables[0].path} has the column {clash[0]} where {other.path} has {clash[1]}; "
                "put the features in the model's order, and leave others out with --ignore"
            )
    names = {name for file in files for name in file.names if not spec.causal}
    indexes = spec.indexes(names, outputs)
    return [file.labelled(spec, indexes) for file in files]


def read_data(path: StrPath, *, label: str | None = None, ignore: Collection[str] = ()) -> DataFile:
    """A file or an image folder. `ignore` names columns that are neither features nor labels."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist; check the path")
    match "/" if path.is_dir() else path.suffix.lower():
        case "/":
            data = _read_folder(path)
        case ".csv" | ".tsv" | ".parquet":
            table = read_table(path, label, ignore)
            labels = None if table.label is None else _labels(table.others[table.label], path)
            data = DataFile(path, table.values, labels, table.others, table.features)
        case ".txt" | ".md":
            data = DataFile(path, passages_in(read_text(path)), None)
        case ".jsonl" | ".ndjson":
            fields = read_lines(path)
            passages, name = fields.pop("text"), label_among(fields, label, path)
            columns = {key: np.array([*map(str, values)], str) for key, values in fields.items()}
            data = DataFile(
                path, passages, None if name is None else _labels(columns[name], path), columns
            )
        case _:
            with path.open("rb") as file:
                data = read_arrays(file, path, label, ignore)
    if not len(data.records):
        raise InputError(f"{path} is empty: it holds no records; give some")
    return data


def _labels(texts: np.ndarray, path: Path) -> np.ndarray:
    """Numbers, if they all are, and else names."""
    if not (given := texts != "").all():
        raise InputError(f"record {int(given.argmin()) + 1} of {path} has no label; give it one")
    truths = np.char.lower(texts)
    if np.isin(truths, ("true", "false")).all():
        return (truths == "true").astype(np.int64)
    try:
        return texts.astype(np.float64)
    except ValueError:
        return texts


def read_arrays(
    file: BinaryIO, path: Path, label: str | None = None, ignore: Collection[str] = ()
) -> DataFile:
    """An .npz with x and y. Without an x, each array of rows is an input of that name."""
    arrays = _arrays(file, path)
    keys = {key.lower(): key for key in arrays}
    if len(keys) < len(arrays):
        twice = next(key for key in arrays if keys[key.lower()] != key)
        raise InputError(f"{path} holds both {twice} and {keys[twice.lower()]}; keep one")
    name = "y" if label is None and "y" in keys else label_among(keys, label, path)
    y = None if name is None else arrays.pop(keys[name])
    skipped = {*map(plain, ignore)}
    inputs = {k: v for k, v in arrays.items() if v.ndim > 1 and k.lower() not in skipped}
    inputs = {"x": arrays[keys["x"]]} if "x" in keys else inputs
    if len(inputs) < 2 and "x" not in inputs and "input_ids" not in inputs:
        raise InputError(
            f"{path} holds {', '.join(keys.values()) or 'nothing'}; name its arrays x and y"
        )
    x, *others = inputs.values()
    for key, own in inputs.items():
        if own.ndim < 2 or own.dtype.kind not in "biuf" or len(own) != len(x):
            raise InputError(
                f"{key} in {path} is {own.dtype} {own.shape}; it needs a row of numbers a record"
            )
    records = (
        [{key: own[row] for key, own in inputs.items()} for row in range(len(x))] if others else x
    )
    columns = {key.lower(): own for key, own in arrays.items() if own.shape == (len(x),)}
    labels = y.ravel().astype(str) if y is not None and y.dtype.kind in "SU" else y
    return DataFile(path, records, labels, columns)


def _arrays(file: BinaryIO, path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_ARRAY_BYTES:
                raise InputError(f"{path} holds over 16 GiB; give a sample of it")
        file.seek(0)
        with np.load(file, allow_pickle=False) as arrays:
            return {key: own for key in arrays.files if (own := _array(arrays, key)) is not None}
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise InputError(
            f"{path} is not an .npz file; save it with numpy.savez(x=, y=), or give .csv, "
            ".parquet, .txt or .jsonl"
        ) from None
    except (ValueError, MemoryError) as error:
        raise InputError(f"{path} must hold plain numeric arrays: {brief(error)}") from None


def _array(arrays: Any, key: str) -> np.ndarray | None:
    """Pickled objects are never read, and matter only as the inputs or the labels."""
    try:
        return np.asarray(arrays[key])
    except ValueError:
        if key.lower() in ("x", "y"):
            raise
        return None


def _read_folder(root: Path) -> DataFile:
    extensions = {key for key, kind in Image.registered_extensions().items() if kind in _FORMATS}
    folders = [folder for folder in sorted(root.iterdir()) if folder.is_dir()]
    files = [
        file
        for file in [*sorted(root.iterdir()), *(f for d in folders for f in sorted(d.rglob("*")))]
        if file.suffix.lower() in extensions
        and not any(part.startswith((".", "__MACOSX")) for part in file.relative_to(root).parts)
        and file.is_file()
    ]
    inside = [file.relative_to(root) for file in files]
    named = all(len(file.parts) > 1 for file in inside)
    labels = np.array([file.parts[0] for file in inside], str) if named else None
    columns = {"file": np.array([file.as_posix() for file in inside], str)}
    return DataFile(root, files, labels, columns)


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
        with Image.open(path, formats=_FORMATS) as image:
            upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I;16"):  # `convert` would clip these, not scale them
            upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
        return upright.convert("RGB")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} is not a readable image ({brief(error)}); remove it") from None
