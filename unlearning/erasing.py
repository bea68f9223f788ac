"""The ledger's request maker: from an erasure's records to a signed request, in memory."""

import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..circuits.errors import InputError
from ..circuits.progress import log
from ..ledger import Recipe, RequestOrder
from .data import Labelled
from .data_files import read_arrays, read_data
from .models import Model, load_model
from .raw_data import DataFile
from .requesting import request
from .texts import passages_in
from .user_code import load_function

_NAME = Path("the erased records")


def make_request(order: RequestOrder) -> bytes:
    """A request to forget the samples in an erasure's records."""
    recipe = order.recipe
    model, (forgotten, retained, *unseen) = load_job(recipe, order.records)
    made = request(
        order.evidence,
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
    files = [read_data(path) for path in (recipe.retain, recipe.holdout) if path]
    decoder = load_function(recipe.decoder) if recipe.decoder else None
    is_text = decoder is None and isinstance(files[0].records[0], str)
    files.insert(0, _passages(records) if is_text else _samples(records, decoder))
    model = load_model(
        recipe.model, weights=recipe.weights, preprocess=recipe.preprocess, classes=recipe.classes
    )
    return model, model.datasets(*files)


def _passages(records: Iterator[bytes]) -> DataFile:
    try:
        return DataFile(
            _NAME, [p for data in records for p in passages_in(data.decode("utf-8-sig"))], None
        )
    except UnicodeDecodeError:
        raise InputError(
            "a record is not UTF-8 text; register the model with a --decoder"
        ) from None


def _samples(records: Iterator[bytes], decoder: Callable[[bytes], Any] | None) -> DataFile:
    pairs = [_decoded(record, decoder) for record in records]
    try:
        x, y = (np.concatenate(arrays) for arrays in zip(*pairs, strict=True))
    except ValueError:
        raise InputError("the records' samples differ in shape; register a --decoder") from None
    return DataFile(_NAME, x, y)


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
    data = read_arrays(io.BytesIO(record), _NAME)
    if data.labels is None or not isinstance(data.records, np.ndarray):
        raise KeyError("y")
    return data.records, data.labels
