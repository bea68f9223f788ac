"""Ciphertext and evidence, in a local folder or any fsspec store."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from ...circuits.errors import InputError
from ...circuits.files import sync, write_at

CHUNK_BYTES = 2**20

Span = tuple[int, int]  # a start and a length


class BlobStore(Protocol):
    """Changes are durable when a call returns. A missing blob is a FileNotFoundError."""

    def write(self, name: str, chunks: Iterable[bytes]) -> None:
        """Store a blob, under a name that nothing refers to yet."""
        ...

    def read(self, name: str, span: Span | None = None) -> Iterator[bytes]:
        """A blob or a span of it, in chunks."""
        ...

    def blank(self, name: str, spans: Sequence[Span]) -> None:
        """Overwrite spans of a small blob with zeros, if it exists."""
        ...

    def delete(self, name: str) -> None:
        """Remove a blob, if it exists."""
        ...

    def names(self) -> Iterator[str]:
        """Of all blobs."""
        ...


def open_blobs(url: str | None, folder: Path) -> BlobStore:
    """The store at an fsspec URL, or by default the ledger's own folder."""
    if url is None:
        return LocalBlobs(folder / "blobs")
    import fsspec.implementations.local  # slow to import

    try:
        system, root = fsspec.url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise InputError(f"the blob store's URL cannot be used: {error}") from None
    local = isinstance(system, fsspec.implementations.local.LocalFileSystem)
    return LocalBlobs(Path(root)) if local else RemoteBlobs(system, root)  # fsspec never syncs


def lasting(url: str) -> str:
    """A new ledger's URL, in a form that means the same store to every later process."""
    if "memory:" in url:
        raise InputError("a store in memory would lose the records; give one that lasts")
    path = url.removeprefix("file://")
    return url if ":" in path else str(Path(path).expanduser().resolve())


class LocalBlobs:
    """Files, in subfolders by the last two characters of their names."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def write(self, name: str, chunks: Iterable[bytes]) -> None:
        """Store a blob. A failed write leaves nothing."""
        path = self._path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with path.open("wb") as file:
                file.writelines(chunks)
            for written in (path, path.parent, self._root):
                sync(written)
        except BaseException:
            path.unlink(missing_ok=True)
            raise

    def read(self, name: str, span: Span | None = None) -> Iterator[bytes]:
        """A blob or a span of it, in chunks."""
        with self._path(name).open("rb", buffering=0) as file:
            yield from _chunks(file, span)

    def blank(self, name: str, spans: Sequence[Span]) -> None:
        """In place, so that it needs no free space."""
        with contextlib.suppress(FileNotFoundError), self._path(name).open("r+b") as file:
            for start, length in spans:
                write_at(file.fileno(), start, bytes(length))
            os.fsync(file.fileno())

    def delete(self, name: str) -> None:
        """Remove a blob, if it exists."""
        with contextlib.suppress(FileNotFoundError):
            self._path(name).unlink()
            sync(self._path(name).parent)

    def names(self) -> Iterator[str]:
        """Of all blobs."""
        return (path.name for path in self._root.glob("*/*"))

    def _path(self, name: str) -> Path:
        return self._root / name[-2:] / name


class RemoteBlobs:
    """Objects in a store that replaces an object atomically, and keeps no old versions."""

    def __init__(self, system: Any, root: str) -> None:
        self._system, self._root = system, root.rstrip("/")

    def write(self, name: str, chunks: Iterable[bytes]) -> None:
        """Store a blob. A failed write leaves nothing."""
        self._system.makedirs(self._root, exist_ok=True)
        try:
            with self._system.open(f"{self._root}/{name}", "wb") as file:
                for chunk in chunks:
                    file.write(chunk)
        except BaseException:
            self.delete(name)
            raise

    def read(self, name: str, span: Span | None = None) -> Iterator[bytes]:
        """A blob or a span of it, in chunks."""
        path = f"{self._root}/{name}"
        if span is None:
            yield self._system.cat_file(path)
            return
        stop = span[0] + span[1]
        for start in range(span[0], stop, 8 * CHUNK_BYTES):
            yield self._system.cat_file(path, start=start, end=min(start + 8 * CHUNK_BYTES, stop))

    def blank(self, name: str, spans: Sequence[Span]) -> None:
        """By replacing the object."""
        with contextlib.suppress(FileNotFoundError):
            data = bytearray(b"".join(self.read(name)))
            for start, length in spans:
                data[start : start + length] = bytes(length)
            self._system.pipe_file(f"{self._root}/{name}", bytes(data))

    def delete(self, name: str) -> None:
        """Remove a blob, if it exists."""
        with contextlib.suppress(FileNotFoundError):
            self._system.rm_file(f"{self._root}/{name}")

    def names(self) -> Iterator[str]:
        """Of all blobs."""
        self._system.invalidate_cache()
        return (path.rpartition("/")[2] for path in self._system.find(self._root))


def _chunks(file: Any, span: Span | None) -> Iterator[bytes]:
    start, left = span or (0, 2**63)
    file.seek(start)
    while chunk := file.read(min(left, CHUNK_BYTES)):
        left -= len(chunk)
        yield chunk
