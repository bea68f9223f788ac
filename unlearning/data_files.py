"""Data on disk: arrays, tables, text, or a folder of images with a subfolder for each class."""

import re
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from ..circuits.errors import InputError
from ..circuits.files import StrPath
from .raw_data import IMAGE_FORMATS, DataFile
from .tables import label_among, plain, read_table
from .texts import passages_in, read_lines, read_text
from .user_code import brief

_MAX_ARRAY_BYTES = 2**34
_TRUTH = {"true": "1", "false": "0"}
_UNREAD = {".heic", ".heif", ".cr2", ".cr3", ".nef", ".arw", ".dng"}  # photographs, so no strays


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
    """As text, since only all of a command's files together show whether numbers are names."""
    if not (given := texts != "").all():
        raise InputError(f"record {int(given.argmin()) + 1} of {path} has no label; give it one")
    distinct, places = np.unique(texts, return_inverse=True)
    plainer = [_TRUTH.get(t.lower()) or re.sub(r"^(\d+)\.0*$", r"\1", t) for t in distinct.tolist()]
    return np.array(plainer, str)[places]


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
    if y is not None and y.ndim == 0:  # one record
        y, arrays = y[None], {key: own[None] for key, own in arrays.items()}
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
    extensions = {
        key for key, kind in Image.registered_extensions().items() if kind in IMAGE_FORMATS
    }
    folders = [folder for folder in sorted(root.iterdir()) if folder.is_dir()]
    files = [
        file
        for file in [*sorted(root.iterdir()), *(f for d in folders for f in sorted(d.rglob("*")))]
        if file.suffix.lower() in extensions | _UNREAD
        and not any(part.startswith((".", "__MACOSX")) for part in file.relative_to(root).parts)
        and file.is_file()
    ]
    if unread := [file for file in files if file.suffix.lower() in _UNREAD]:
        raise InputError(f"{unread[0]} is in a format that cannot be read; convert it to JPEG")
    inside = [file.relative_to(root) for file in files]
    named = all(len(file.parts) > 1 for file in inside)
    labels = np.array([file.parts[0] for file in inside], str) if named else None
    columns = {"file": np.array([file.as_posix() for file in inside], str)}
    return DataFile(root, files, labels, columns)
