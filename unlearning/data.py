"""Users' data, in any of torch's forms, as checked batches."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset

from ..circuits.errors import InputError
from .several import Several, named, record_bytes

Array = torch.Tensor | np.ndarray
Data = Array | tuple[Any, Array] | Mapping[str, Array] | Dataset[Any] | DataLoader[Any]

_READ_BATCH = 64
_MOST_SCANNED = 16_384  # items of a Dataset that are read to learn which classes it has
_MOST_SAMPLE_BYTES = 2**29
_ARRAYS = torch.Tensor, np.ndarray, Several
_LABEL_KEYS = ("y", "label", "labels")


@dataclass(frozen=True)
class Samples:
    """Inputs and their labels, in memory.

    A label is a class index or, for regression, a row of numbers. Calibration data has the label 0
    throughout.
    """

    x: Any  # a tensor, or `Several`
    y: torch.Tensor

    @staticmethod
    def joined(pieces: Sequence["Samples"]) -> "Samples":
        """One after another."""
        return Samples(torch.cat([p.x for p in pieces]), torch.cat([p.y for p in pieces]))

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: slice | torch.Tensor) -> "Samples":
        return Samples(self.x[index], self.y[index])

    @property
    def pair(self) -> tuple[Any, torch.Tensor]:
        """As the functions that users call take data."""
        return self.x, self.y

    def shuffled(self) -> "Samples":
        """The same records in a random order, which is the same in every run."""
        return self[torch.randperm(len(self), generator=torch.Generator().manual_seed(0))]

    def batches(self, size: int) -> list["Samples"]:
        """Consecutive pieces."""
        return [self[start : start + size] for start in range(0, len(self), size)]


class Labelled(Dataset[tuple[Any, Any]]):
    """A data set whose labels are known without reading its inputs."""

    def __init__(self, inputs: Any, labels: Array) -> None:
        self.inputs, self.labels = inputs, labels

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        label = torch.as_tensor(self.labels[index])
        return _each(self.inputs[index]), label if label.is_floating_point() else int(label)


class Source:
    """One of a command's data sets. `role` names it in errors.

    Its labels are read as class indexes or, with `numbers`, as a regression's rows of numbers.
    """

    def __init__(
        self, data: Data, role: str, *, labelled: bool = True, numbers: bool = False
    ) -> None:
        self.role, self._labelled, self._numbers = role, labelled, numbers
        self._data: Any = data
        self._seen: set[int] = set()
        if isinstance(data, (tuple, list)) and len(data) == 2:
            x = _input(data[0]) if isinstance(data[0], Mapping) else data[0]
            self._data = Labelled(x, self._labels(data[1], len(x)))
        elif isinstance(data, Mapping):
            x, y = self._split(data)
            self._data = Labelled(x, self._labels(y, len(x)))
        elif isinstance(data, _ARRAYS):
            self._data = Labelled(data, self._labels(None, len(data)))

    @property
    def classes(self) -> set[int]:
        """The classes in the data, as far as `sample` has read it."""
        known = isinstance(self._data, Labelled)
        return set(self._data.labels.tolist()) if known else self._seen

    def batch_count(self) -> int | None:
        """How many batches `everything` gives, if that is known."""
        data = self._data
        if isinstance(getattr(data, "dataset", data), IterableDataset) or not isinstance(
            data, Sized
        ):
            return None
        return -(-len(data) // _READ_BATCH) if isinstance(data, Dataset) else len(data)

    def count(self) -> int:
        """The number of records. A stream is read to its end for it."""
        data = self._data
        if isinstance(data, Dataset) and not isinstance(data, IterableDataset):
            return len(self._data)
        return sum(len(batch) for batch in self.everything())

    def everything(self) -> Iterator[Samples]:
        """All of the data, in batches."""
        return self._read(self._data)

    def whole(self) -> Samples:
        """All of the data, in memory."""
        pieces = list(self.everything())
        if not pieces:
            raise InputError(f"the {self.role} data is empty; give some records")
        if len({piece.x.shape[1:] for piece in pieces}) > 1:
            raise self._uneven()
        return Samples.joined(pieces)

    def sample(self, limit: int, classes: Collection[int] | None = None) -> Samples:
        """At most `limit` records of these classes, drawn evenly and in a random order."""
        random = torch.Generator().manual_seed(0)  # no secret depends on it
        wanted = None if classes is None else torch.tensor(sorted(classes))
        pieces: list[tuple[torch.Tensor, Samples]] = []
        shuffled = isinstance(self._data, Labelled)
        for batch in self._read(self._candidates(limit, wanted, random)):
            self._seen.update([] if self._numbers else batch.y.tolist())
            limit = min(limit, max(_MOST_SAMPLE_BYTES // record_bytes(batch.x), 2))
            batch = batch if wanted is None else batch[torch.isin(batch.y, wanted)]
            pieces.append((torch.rand(len(batch), generator=random), batch))
            held = sum(len(piece) for _, piece in pieces)
            if shuffled and held >= limit:
                break
            if held >= 2 * limit:
                pieces = [self._lowest(pieces, limit)]
        if not any(len(piece) for _, piece in pieces):
            what = "is empty" if classes is None else "has no record of the forget data's classes"
            raise InputError(f"the {self.role} data {what}; give some records")
        return self._lowest(pieces, limit)[1]

    def _candidates(self, limit: int, wanted: torch.Tensor | None, random: torch.Generator) -> Any:
        data = self._data
        if not isinstance(data, Dataset) or isinstance(data, IterableDataset):
            return data
        order = torch.randperm(len(self._data), generator=random)
        if isinstance(data, Labelled) and wanted is not None:
            order = order[torch.isin(torch.as_tensor(data.labels)[order], wanted)]
        scan = self._labelled and not self._numbers and not isinstance(data, Labelled)
        if isinstance(data, Labelled) and isinstance(data.inputs, _ARRAYS):
            rows, labels = order[:limit].split(_READ_BATCH), torch.as_tensor(data.labels)
            return ((data.inputs[own.numpy()], labels[own]) for own in rows if len(own))
        return Subset(data, order[: max(limit, _MOST_SCANNED) if scan else limit].tolist())

    def _lowest(
        self, pieces: list[tuple[torch.Tensor, Samples]], limit: int
    ) -> tuple[torch.Tensor, Samples]:
        if len({piece.x.shape[1:] for _, piece in pieces}) > 1:
            raise self._uneven()
        keys, order = torch.cat([keys for keys, _ in pieces]).sort()
        return keys[:limit], Samples.joined([piece for _, piece in pieces])[order[:limit]]

    def _read(self, data: Any) -> Iterator[Samples]:
        if isinstance(data, Labelled) and isinstance(data.inputs, _ARRAYS):
            spans = [slice(at, at + _READ_BATCH) for at in range(0, len(data), _READ_BATCH)]
            data = [(data.inputs[span], data.labels[span]) for span in spans]
        elif isinstance(data, Dataset):
            data = DataLoader(data, _READ_BATCH, collate_fn=self._collate)
        if not isinstance(data, Iterable) or isinstance(data, str):
            raise InputError(f"give the {self.role} data as (x, y), a Dataset or a DataLoader")
        for batch in data:
            x, y = self._split(batch)
            if any(v.is_floating_point() and not v.isfinite().all() for v in named(x).values()):
                raise InputError(f"the {self.role} data holds NaN or infinite values; remove them")
            yield Samples(x, self._labels(y, len(x)))

    def _collate(self, items: list[Any]) -> Any:
        try:
            return torch.utils.data.default_collate(items)
        except RuntimeError:
            raise self._uneven() from None
        except TypeError:
            raise InputError(f"the {self.role} data's items must be tensors or arrays") from None

    def _uneven(self) -> InputError:
        return InputError(f"the {self.role} inputs differ in shape; resize them with --preprocess")

    def _split(self, batch: Any) -> tuple[Any, Any]:
        if isinstance(batch, Mapping):
            inputs = {key: value for key, value in batch.items() if key not in _LABEL_KEYS}
            batch = [inputs, *(batch[key] for key in _LABEL_KEYS if key in batch)]
        x, *rest = batch if isinstance(batch, (tuple, list)) else [batch]
        return _input(x), rest[0] if rest else None

    def _labels(self, labels: Any, count: int) -> torch.Tensor:
        if not self._labelled:
            return torch.zeros(count, dtype=torch.int64)
        if labels is None:
            raise InputError(f"the {self.role} data has no labels; give (x, y)")
        read = number_rows if self._numbers else class_indexes
        return read(labels, count, f"the {self.role} data")


def number_rows(labels: Any, count: int, name: str) -> torch.Tensor:
    """Labels as a row of float32 numbers for each record."""
    y = _label_array(labels, count, name)
    if y.dtype.kind not in "biuf" or not np.isfinite(y).all():
        raise InputError(f"the labels of {name} must be class indexes or finite numbers")
    return torch.from_numpy(y.astype(np.float32).reshape(count, math.prod(y.shape[1:])))


def _label_array(labels: Any, count: int, name: str) -> np.ndarray:
    y = labels.detach().cpu().numpy() if isinstance(labels, torch.Tensor) else np.asarray(labels)
    if y.ndim == 0 or len(y) != count:
        raise InputError(f"{name} has {count} inputs but labels of shape {y.shape}; give one each")
    return y


def class_indexes(labels: Any, count: int, name: str) -> torch.Tensor:
    """Labels as int64, from whole numbers of any type, a column of them, or one-hot rows."""
    y = _label_array(labels, count, name)
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        y = y.argmax(axis=1)
    if y.ndim != 1 or y.dtype.kind not in "biuf" or not ((y >= 0) & (y == np.floor(y))).all():
        raise InputError(f"the labels of {name} must be class indexes: whole numbers from 0")
    return torch.from_numpy(y.astype(np.int64))


def _each(record: Any) -> Any:
    return (
        {k: _tensor(v) for k, v in record.items()}
        if isinstance(record, Mapping)
        else _tensor(record)
    )


def _input(x: Any) -> Any:
    """A batch of one input, or of several."""
    if not isinstance(x := _each(x.named if isinstance(x, Several) else x), Mapping):
        return x
    return next(iter(x.values())) if len(x) == 1 else Several(x)


def _tensor(values: Any) -> torch.Tensor:
    """As it is, but on the CPU, and with the float32 that an enrolled model computes in."""
    if not isinstance(values, torch.Tensor):
        array = np.asarray(values)
        values = torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
    return values.detach().cpu().float() if values.is_floating_point() else values.cpu()
