"""Data on disk: an .npz with x and y, or a folder of images with a subfolder for each class."""

import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageOps

from ..circuits.errors import InputError
from ..circuits.files import StrPath
from .data import Labelled, class_indexes
from .inputs import InputSpec
from .user_code import brief

_MAX_ARRAY_BYTES = 2**34
_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")


@dataclass(frozen=True)
class DataFile:
    """Raw records. Their labels are class indexes, class names, or absent."""

    path: Path
    records: np.ndarray | list[Path]
    labels: np.ndarray | None

    @property
    def names(self) -> set[str]:
        """The class names that the labels use."""
        named = self.labels is not None and self.labels.dtype.kind == "U"
        return set(self.labels.tolist()) if self.labels is not None and named else set()

    def inputs(self, spec: InputSpec) -> Labelled:
        """The records as the model's inputs, without their labels."""
        return Labelled(_Inputs(self, spec), np.zeros(len(self.records), np.int64))

    def labelled(self, spec: InputSpec, indexes: dict[str, int]) -> Labelled:
        """The records as the model's inputs. `indexes` gives each class name's output."""
        if self.labels is None:
            advice = "an array y" if self.path.is_file() else "a subfolder for each class"
            raise InputError(f"{self.path} has no labels; it needs {advice}")
        labels = [indexes[name] for name in self.labels.tolist()] if self.names else self.labels
        return Labelled(
            _Inputs(self, spec), class_indexes(labels, len(self.records), str(self.path))
        )


def labelled(
    files: Sequence[DataFile], spec: InputSpec, outputs: Callable[[], int]
) -> list[Labelled]:
    """The files as data sets in which a label means the same class, whichever classes each has."""
    indexes = spec.indexes({name for file in files for name in file.names}, outputs)
    return [file.labelled(spec, indexes) for file in files]


def read_data(path: StrPath) -> DataFile:
    """An .npz file or an image folder."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist; check the path")
    data = _read_folder(path) if path.is_dir() else _read_file(path)
    if not len(data.records):
        raise InputError(f"{path} is empty: it holds no records; give some")
    return data


def _read_file(path: Path) -> DataFile:
    with path.open("rb") as file:
        x, y = read_arrays(file, path)
    if x.ndim < 2 or x.dtype.kind not in "biuf":
        raise InputError(f"x in {path} is {x.dtype} {x.shape}; it needs a row of numbers a record")
    return DataFile(path, x, y.ravel().astype(str) if y is not None and y.dtype.kind in "SU" else y)


def read_arrays(file: BinaryIO, path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """An .npz's x and y. `path` names it in errors."""
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_ARRAY_BYTES:
                raise InputError(f"{path} holds over 16 GiB; give a sample of it")
        file.seek(0)
        with np.load(file, allow_pickle=False) as arrays:
            x, y = (_array(arrays, name, path) for name in "xy")
            found = ", ".join(arrays.files) or "nothing"
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise InputError(f"{path} is not an .npz file; save it with numpy.savez(x=, y=)") from None
    except (ValueError, MemoryError) as error:
        raise InputError(f"{path} must hold plain numeric arrays: {brief(error)}") from None
    if x is None:
        raise InputError(f"{path} holds {found}; name its arrays x and y")
    return x, y


def _array(arrays: Any, name: str, path: Path) -> np.ndarray | None:
    keys = [key for key in arrays.files if key.lower() == name]
    if len(keys) > 1:
        raise InputError(f"{path} holds both {name} and {name.upper()}; keep one")
    return np.asarray(arrays[keys[0]]) if keys else None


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
    if any(file.parent == root for file in files):
        return DataFile(root, files, None)
    return DataFile(root, files, np.array([file.relative_to(root).parts[0] for file in files], str))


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
