"""Tables in CSV or Parquet: a row for each record, and a named column for each feature."""

import csv
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from ..circuits.errors import InputError
from ..circuits.files import size_of
from .user_code import brief

LABELS = ("label", "labels", "y", "target", "class")

_MAX_BYTES = 2**32
_TITLE_ROWS = 50
_CHUNK_ROWS = 8192
_TRUTH = {"true": "1", "false": "0"}


@dataclass(frozen=True)
class Table:
    """Names are in lower case. `others` has the columns that are no features, as text."""

    features: tuple[str, ...]
    values: np.ndarray
    others: dict[str, np.ndarray]
    label: str | None


def plain(name: str) -> str:
    """A column's name, as it is compared."""
    return name.strip().casefold()


def read_table(path: Path, label: str | None, ignore: Collection[str]) -> Table:
    """Every column is a feature, but the label and those in `ignore`."""
    if size_of(path) > _MAX_BYTES:
        raise InputError(f"{path} is over 4 GiB; give a sample of it")
    chunks = _parquet(path) if path.suffix.lower() == ".parquet" else _csv(path, label)
    names = [plain(name) for name in next(chunks)]
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]}; rename one")
    label = label_among(names, label, path)
    aside = [name for name in names if name == label or name in map(plain, ignore)]
    if not (features := [name for name in names if name and name not in aside]):
        raise InputError(f"{path} has no column of features; check its separator and its header")
    values, others = [np.zeros((0, len(features)), np.float32)], {name: [] for name in aside}
    for chunk in chunks:
        columns, done = dict(zip(names, chunk, strict=True)), sum(map(len, values))
        values.append(np.stack([_numbers(columns[n], n, path, done) for n in features], axis=1))
        for name in aside:
            others[name] += ["" if cell is None else str(cell).strip() for cell in columns[name]]
    kept = {name: np.array(cells, str) for name, cells in others.items()}
    return Table(tuple(features), np.concatenate(values), kept, label)


def label_among(names: Collection[str], label: str | None, path: Path) -> str | None:
    """The label's column: the one that is named, or else the one with a usual name."""
    found = [name for name in names if name in (LABELS if label is None else [plain(label)])]
    if len(found) > 1:
        raise InputError(f"{path} has both {found[0]} and {found[1]}; name the label with --label")
    return found[0] if found else None


def _numbers(cells: Any, name: str, path: Path, done: int) -> np.ndarray:
    try:
        values = np.array(cells, np.float32)
    except (ValueError, TypeError):
        values = np.array([_number(cell) for cell in cells], np.float32)
    if values.ndim != 1:
        raise InputError(f"the column {name} of {path} holds lists; give one number a cell")
    if not (finite := np.isfinite(values)).all():
        row = int(finite.argmin())
        cell = "" if cells[row] is None else str(cells[row]).strip()
        raise InputError(
            f"record {done + row + 1} of {path} has {repr(cell[:40]) if cell else 'nothing'} as "
            f"its {name}; write a number with a decimal point, or give --ignore {name}"
        )
    return values


def _number(cell: Any) -> float:
    try:
        return float(_TRUTH.get(plain(str(cell)), str(cell)))
    except (ValueError, TypeError):
        return np.nan


def _parquet(path: Path) -> Iterator[Any]:
    """The names, and then each chunk's columns."""
    import pyarrow.parquet

    try:
        with path.open("rb") as raw, pyarrow.parquet.ParquetFile(raw) as file:
            names = [n for n in file.schema_arrow.names if not n.startswith("__index_level_")]
            yield names
            for batch in file.iter_batches(_CHUNK_ROWS, columns=names):
                yield [column.to_pylist() for column in batch.columns]
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is not a readable Parquet file ({brief(error)})") from None


def _csv(path: Path, label: str | None) -> Iterator[Any]:
    """The same. Empty rows, a title, and a first column without a name are skipped."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            top = list(islice(filter(str.strip, file), _TITLE_ROWS))
            separator = next(
                (s for s in "\t;|" if 2 * sum(s in line for line in top) > len(top)), ","
            )
            reader = csv.reader(chain(top, file), delimiter=separator, skipinitialspace=True)
            rows = (row for row in reader if any(map(str.strip, row)))
            first = list(islice(rows, _TITLE_ROWS))
            header = first[start := _header(first, label, path)]
            yield header
            rows, done = chain(first[start + 1 :], rows), 0
            while chunk := list(islice(rows, _CHUNK_ROWS)):
                filled = [_fitted(row, header, path, done + k + 1) for k, row in enumerate(chunk)]
                yield list(zip(*filled, strict=True))
                done += len(chunk)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8; save it as CSV UTF-8") from None
    except csv.Error as error:
        raise InputError(f"{path} is not a table with a header and rows ({error})") from None


def _header(rows: list[list[str]], label: str | None, path: Path) -> int:
    """The first row that names the label among other columns, or else the first full one."""
    counts = [sum(map(bool, map(str.strip, row))) for row in rows]
    labels = LABELS if label is None else [plain(label)]
    naming = [k for k, row in enumerate(rows) if counts[k] > 1 and {*map(plain, row)} & {*labels}]
    full = [k for k, count in enumerate(counts) if count >= max(max(counts) - 1, 2)]
    # A record's label can be spelt like a column's name, as the Y of a Y or N is.
    naming = [
        k for k in naming if k <= min(full, default=k) or np.isnan([*map(_number, rows[k])]).all()
    ]
    start = next(iter(naming + full), None)
    if start is None or not any(np.isnan(_number(cell)) for cell in rows[start] if cell.strip()):
        raise InputError(f"{path} has no header; name its columns in the first row")
    return start


def _fitted(row: list[str], header: list[str], path: Path, number: int) -> list[str]:
    if len(row) == len(header) and all(header[1:]):
        return row
    pairs = zip_longest(row[1:], header[1:], fillvalue="")
    if any(cell.strip() and not name.strip() for cell, name in pairs):
        raise InputError(f"record {number} of {path} has a value in a column without a name")
    return (row + [""] * len(header))[: len(header)]
