"""The ledger's request maker: from an erasure's records to a signed request, in memory."""

import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..circuits.envelope import parse
from ..circuits.errors import InputError
from ..circuits.progress import log
from ..circuits.records import Request
from ..ledger import Recipe, RequestOrder
from ..prover.workspace import Workspace
from .data import Labelled
from .data_files import read_arrays, read_data
from .masks.budget import MAX_DROP
from .models import Model, load_model
from .raw_data import DataFile
from .requesting import request
from .saving import released_model
from .texts import passages_in
from .user_code import load_function

_NAME = Path("the erased records")


def make_request(order: RequestOrder) -> bytes:
    """A request to forget the samples in an erasure's records, on top of the pending requests.

    It is measured on the release if the recipe names a workspace, and is otherwise a forecast on
    the registered copy of the model.
    """
    recipe, pending = order.recipe, order.pending
    registered_copy = recipe.workspace is None
    model, (forgotten, retained, *unseen) = load_job(
        recipe, order.records, registered_copy=registered_copy
    )
    if recipe.workspace is not None:  # its operator may have answered some since the ledger looked
        answered = Workspace(Path(recipe.workspace)).history().answered
        pending = [data for data in pending if parse(data, Request).digest not in answered]
    made = request(
        recipe.workspace or order.evidence,
        model.module,
        forgotten,
        retained,
        holdout=unseen[0] if unseen else None,
        pending=pending,
        commitment=order.commitment,
        fraction=recipe.fraction,
        key=recipe.key,
        max_drop=MAX_DROP if recipe.max_drop is None else recipe.max_drop,
    )
    for line in made.summary():
        log.info("%s", line)
    return made.data


def load_job(
    recipe: Recipe, records: Iterator[bytes], *, registered_copy: bool
) -> tuple[Model, list[Labelled]]:
    """A recipe's model, and its forget data, retain data and any holdout data.

    Without `registered_copy` only the architecture is loaded, for the weights of the workspace's
    release. The recipe's file of weights, its ONNX file or its folder may then have been deleted.
    """
    files = [read_data(path) for path in (recipe.retain, recipe.holdout) if path]
    decoder = load_function(recipe.decoder) if recipe.decoder else None
    is_text = decoder is None and isinstance(files[0].records[0], str)
    files.insert(0, _passages(records) if is_text else _samples(records, decoder))
    reading: dict[str, Any] = {"preprocess": recipe.preprocess, "classes": recipe.classes}
    if registered_copy:
        model = load_model(recipe.model, weights=recipe.weights, **reading)
    elif recipe.workspace is not None and _is_deleted(recipe.model):
        model = released_model(Workspace(Path(recipe.workspace)).release, **reading)
    else:
        model = load_model(recipe.model, **reading)
    return model, model.datasets(*files)


def _is_deleted(model: str) -> bool:
    """Whether a recipe's model is an ONNX file or a folder that is gone. Its paths are absolute."""
    return Path(model).is_absolute() and ".py:" not in model and not Path(model).exists()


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
