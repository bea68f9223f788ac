"""The ledger's request maker: from an erasure's records to a signed request, in memory."""

import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..circuits.errors import InputError
from ..circuits.progress import log
from ..ledger import Recipe
from .data import Labelled
from .data_files import DataFile, read_arrays, read_data
from .models import Model, load_model
from .requesting import request
from .user_code import load_function

_NAME = Path("the erased records")


def make_request(recipe: Recipe, evidence: Path, records: Iterator[bytes]) -> bytes:
    """A request to forget the samples in these records."""
    model, (forgotten, retained, *unseen) = load_job(recipe, records)
    made = request(
        evidence,
        model.module,
        forgotten,
        retained,
        holdout=unseen[0] if unseen else None,
        fraction=recipe.fraction,
        key=recipe.key,
    )
    for line in made.summary():
        log.info("%s", line)
    return made.data


def load_job(recipe: Recipe, records: Iterator[bytes]) -> tuple[Model, list[Labelled]]:
    """A recipe's model, and its forget data, retain data and any holdout data."""
    forget = _samples(records, load_function(recipe.decoder) if recipe.decoder else None)
    files = [forget, *(read_data(path) for path in (recipe.retain, recipe.holdout) if path)]
    model = load_model(
        recipe.model, weights=recipe.weights, preprocess=recipe.preprocess, classes=recipe.classes
    )
    return model, model.datasets(*files)


def _samples(records: Iterator[bytes], decoder: Callable[[bytes], Any] | None) -> DataFile:
    pairs = [_decoded(record, decoder) for record in records]
    try:
        return DataFile(_NAME, *(np.concatenate(arrays) for arrays in zip(*pairs, strict=True)))
    except ValueError:
        raise InputError("the records' samples differ in shape; register a --decoder") from None


def _decoded(
    record: bytes, decoder: Callable[[bytes], Any] | None
) -> tuple[np.ndarray, np.ndarray]:
    """A record's samples. One whose label is a single number is a single sample."""
    try:
        x, y = map(np.asarray, (decoder or _npz)(record))
    except Exception as error:  # its text may quote the record
        what = "is not an .npz with x and y" if decoder is None else f"gave {type(error).__name__}"
        raise InputError(f"a record {what}; register the model with a fitting --decoder") from None
    return (x[None], y[None]) if y.ndim == 0 else (x, y)


def _npz(record: bytes) -> tuple[np.ndarray, np.ndarray]:
    x, y = read_arrays(io.BytesIO(record), _NAME)
    if y is None:
        raise KeyError("y")
    return x, y
