"""Choosing what to forget from one data set."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..circuits.errors import InputError
from .inputs import InputSpec
from .raw_data import DataFile
from .tables import plain
from .texts import read_text


def split(
    data: DataFile,
    *,
    classes: Sequence[str | int] = (),
    rows: Sequence[int] = (),
    where: Sequence[tuple[str, str]] = (),
    spec: InputSpec | None = None,
) -> tuple[DataFile, DataFile]:
    """The records that any of these choose, and the others. Each must choose at least one.

    `rows` count from 0. `where` has pairs of a column and a value, such as a subject or an id.
    `spec` has the model's class names, for data whose labels are indexes.
    """
    chosen = np.zeros(len(data.records), bool)
    if rows and not 0 <= min(rows) <= max(rows) < len(chosen):
        raise InputError(f"{data.path} has the rows 0 to {len(chosen) - 1}; choose among them")
    chosen[list(rows)] = True
    for name in classes:
        chosen |= _of_class(data, str(name), spec or InputSpec())
    for column in dict.fromkeys(column for column, _ in where):
        wanted = [value for name, value in where if name == column]
        chosen |= _among(data.column(column), wanted, f"the {column}", data)
    if chosen.all() or not chosen.any():
        problem = "every" if chosen.any() else "no"
        raise InputError(f"{problem} record of {data.path} is chosen to be forgotten; choose some")
    return data.take(np.flatnonzero(chosen)), data.take(np.flatnonzero(~chosen))


def listed(text: str) -> list[str]:
    """One value or, as @FILE, one for each line of a file."""
    lines = read_text(Path(text[1:])).splitlines() if text.startswith("@") else [text]
    return [line.strip() for line in lines if line.strip()]


def row_numbers(text: str, count: int) -> list[int]:
    """From a list such as 3,10-19, among `count` rows."""
    numbers: set[int] = set()
    for item in re.findall(r"[^,;\s]+", ",".join(listed(text))):
        if not (match := re.fullmatch(r"([0-9]{1,12})(?:-([0-9]{1,12}))?", item)):
            raise InputError(f"{item[:40]!r} is no row; write numbers from 0, such as 3,10-19")
        if not (first := int(match[1])) <= (last := int(match[2] or first)) < count:
            raise InputError(f"{item} is not among the rows, which are 0 to {count - 1}")
        numbers.update(range(first, last + 1))
    return sorted(numbers)


def _of_class(data: DataFile, name: str, spec: InputSpec) -> np.ndarray:
    if data.names:
        assert data.labels is not None
        same = {own for own in data.names if plain(own) == plain(name)}
        if spec.classes is not None:
            indexes = spec.indexes({*data.names, name}, lambda: 0)
            same = {own for own in data.names if indexes[own] == indexes[name]}
        return _among(data.labels, sorted(same) or [name], "the class", data)
    if not name.isdecimal() and spec.classes is None:
        raise InputError(f"the labels of {data.path} are numbers; give one, or list --classes")
    index = int(name) if name.isdecimal() else spec.indexes([name], lambda: 0)[name]
    return _among(data.indexes({}).numpy(), [str(index)], "the class", data)


def _among(values: np.ndarray, wanted: Sequence[str], what: str, data: DataFile) -> np.ndarray:
    """Exactly as written, so that no other subject's records go."""
    whole = values.dtype.kind == "f" and bool((values == np.floor(values)).all())
    texts = (values.astype(np.int64) if whole else values).astype(str)
    if missing := sorted(set(wanted) - set(texts.tolist())):
        raise InputError(f"no record of {data.path} has {what} {missing[0]!r}; check its spelling")
    return np.isin(texts, wanted)
