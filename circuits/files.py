"""Reading files that may be hostile, and writing files that must last."""

import os
from pathlib import Path

from .errors import InputError

StrPath = str | os.PathLike[str]


def size_of(path: Path) -> int:
    """A regular file's size. A pipe or a device is refused, since reading it may never end."""
    if not path.is_file():
        problem = "is not a regular file" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}; check the path")
    return path.stat().st_size


def read_capped(path: Path, limit: int) -> bytes:
    """A file's bytes, unless there are more than `limit`."""
    size = size_of(path)
    if size > limit:
        raise InputError(f"{path} has {size:,} bytes; the limit for such a file is {limit:,}")
    with path.open("rb") as file:
        return file.read(size)


def write_new(path: Path, data: bytes) -> None:
    """Write a file that does not exist yet, through to the disk. A failed write leaves nothing."""
    with path.open("xb", buffering=0) as file:
        try:
            left = memoryview(data)
            while left:
                left = left[file.write(left) :]
            os.fsync(file.fileno())
        except BaseException:
            path.unlink()
            raise


def sync(path: Path) -> None:
    """Make a file's contents, or a folder's entries, last through a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
