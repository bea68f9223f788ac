"""The files of a release folder. A step changes only the editable weights and the opening."""

import hashlib
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from .envelope import MAX_RECORD_BYTES, Header, decode_header
from .errors import Check, require
from .files import read_capped, size_of
from .records import Hex32, Tensor

GRAPH = "model.onnx"
FIXED = "model.data"  # the large initializers that are not editable
EDITABLE = "editable.data"  # the editable tensors, in the enrollment's order, as float32
OPENING = "opening.json"
FILES = (GRAPH, FIXED, EDITABLE, OPENING)
MAX_GRAPH_BYTES = 2**25


class Opening(Header, frozen=True):
    """The secrets that tie a release to its commitment. Whoever holds the model may hold them."""

    version: Literal[1]
    record: Hex32  # the enrollment or certificate whose commitment this opens
    salt: Hex32
    blinds: Annotated[bytes, Meta(min_length=1)]  # in the backend's encoding


def read_opening(release: Path) -> Opening:
    """A release's opening."""
    return decode_header(read_capped(release / OPENING, MAX_RECORD_BYTES), Opening)


def model_hash(release: Path, graph: bytes, salt: str) -> str:
    """The salted hash of all that no step may change."""
    size_of(release / FIXED)
    with (release / FIXED).open("rb") as file:
        fixed = hashlib.file_digest(file, "sha256").digest()
    pieces = b"zkunlearn model 1", bytes.fromhex(salt), hashlib.sha256(graph).digest(), fixed
    return hashlib.sha256(b"".join(pieces)).hexdigest()


def offsets(tensors: Sequence[Tensor]) -> list[int]:
    """Where each tensor starts in the file of editable weights, and last the file's size."""
    return list(accumulate((4 * tensor.size for tensor in tensors), initial=0))


class EditableFile:
    """The file of editable weights, mapped a tensor at a time so that memory stays flat."""

    def __init__(self, path: Path, tensors: Sequence[Tensor]) -> None:
        self.path = path
        self.tensors = tensors
        self._offsets = offsets(tensors)
        right_size = size_of(path) == self._offsets[-1]
        require(right_size, Check.WEIGHTS, f"the release's {EDITABLE} has the wrong size")

    def stored(self, index: int, mode: Literal["r", "r+"] = "r") -> np.ndarray:
        """One tensor in the shape that the model gives it."""
        shape = self.tensors[index].shape
        return np.asarray(np.memmap(self.path, "<f4", mode, self._offsets[index], shape))

    def view(self, index: int, mode: Literal["r", "r+"] = "r") -> np.ndarray:
        """One tensor as G x m x n."""
        return self.tensors[index].view(self.stored(index, mode))
