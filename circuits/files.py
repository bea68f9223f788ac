"""Reading files that may be hostile, and writing files that must last."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InputError

StrPath = str | os.PathLike[str]


@contextmanager
def unusable_on_os_errors() -> Iterator[None]:
    """Somebody else's folder can make even a look at a file fail."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from error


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
            write_at(file.fileno(), 0, data)
            os.fsync(file.fileno())
        except BaseException:
            path.unlink()
            raise


def write_at(descriptor: int, offset: int, data: bytes) -> None:
    """Write all of `data`, however little each system call takes."""
    left = memoryview(data)
    while left:
        left = left[os.pwrite(descriptor, left, offset + len(data) - len(left)) :]


def replace_file(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Write a file, in the place of any that is there. It appears whole."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    try:
        os.fchmod(descriptor, mode)
        write_at(descriptor, 0, data)
        os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        os.close(descriptor)
        Path(draft).unlink(missing_ok=True)
    sync(path.parent)


def check_new_folder(path: Path) -> None:
    """Refuse a path that is taken."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} exists already; choose a new folder")


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a private draft that becomes the folder `path`, which must be new or empty."""
    check_new_folder(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=path.parent, prefix=".draft-"))
    try:
        yield draft
        draft.replace(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def sync(path: Path) -> None:
    """Make a file's contents, or a folder's entries, last through a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
