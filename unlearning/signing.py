"""The digests by which a request commits to its records, and by which their owner checks that.

A digest covers a record's input and not its label, whose class index depends on the model.
"""

import hashlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..circuits.commitments import RecordsOpening, commit_records, opening_path
from ..circuits.files import StrPath
from .data import Data, Source
from .data_files import read_data
from .raw_data import IMAGE_FORMATS, DataFile
from .several import named

__all__ = [
    "RecordsOpening",
    "commit_records",
    "opening_path",
    "read_record_digests",
    "record_digests",
]


def record_digests(data: Data | DataFile) -> list[bytes]:
    """One SHA-256 digest for each record.

    A `DataFile` is taken as it was read: rows of numbers, image files or passages of text. Its
    owner can work out the same digests without the model, so give the file where there is one.
    Any other data is taken as the tensors that the model is given.
    """
    if isinstance(data, DataFile):
        return [_digest(record) for record in data.records]
    digests = []
    for batch in Source(data, "forget", labelled=False).everything():
        inputs = {name: values.numpy() for name, values in named(batch.x).items()}
        for row in range(len(batch)):
            digests.append(_digest({name: values[row] for name, values in inputs.items()}))
    return digests


def read_record_digests(
    path: StrPath, *, label: str | None = None, ignore: Collection[str] = ()
) -> list[bytes]:
    """The digests of the records in a data file, in a folder of images, or of a single image."""
    path = Path(path)
    if path.is_file() and Image.registered_extensions().get(path.suffix.lower()) in IMAGE_FORMATS:
        return [_digest(path)]
    return record_digests(read_data(path, label=label, ignore=ignore))


def _digest(record: Any) -> bytes:
    if isinstance(record, Path):
        with record.open("rb") as file:
            return _tagged(b"file", hashlib.file_digest(file, "sha256").digest())
    if isinstance(record, str):
        return _tagged(b"text", record.encode(errors="surrogatepass"))
    if not isinstance(record, Mapping):
        return _tagged(b"numbers", _number_bytes(np.asarray(record)))
    if len(record) == 1:
        return _digest(*record.values())
    parts = [_digest(name) + _digest(record[name]) for name in sorted(record)]
    return _tagged(b"inputs", b"".join(parts))


def _number_bytes(values: np.ndarray) -> bytes:
    """The same bytes for the same numbers, whatever their type and shape.

    Fractions are first rounded to the float32 that a model computes in. Adding zero turns a
    negative zero into a plain one.
    """
    if values.dtype.kind == "f":
        values = values.astype(np.float32)
    return (values.astype(np.float64) + 0.0).astype("<f8").tobytes()


def _tagged(kind: bytes, content: bytes) -> bytes:
    return hashlib.sha256(kind + b"\0" + content).digest()
