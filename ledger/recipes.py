"""The files that a recipe names. Some of them are code that the ledger's process will run."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ..circuits.errors import InputError
from .errors import Forbidden
from .messages import Recipe

_PATHS = ("model", "retain", "holdout", "weights", "preprocess", "decoder", "key", "workspace")


def encoded(recipe: Recipe) -> bytes:
    """As it is stored. Only decoding checks a recipe, and an erasure must never fail on that."""
    try:
        return msgspec.json.encode(msgspec.json.decode(msgspec.json.encode(recipe), type=Recipe))
    except (msgspec.MsgspecError, TypeError, UnicodeError) as error:
        raise InputError(f"the registration is not valid: {error}") from None


def anchored(recipe: Recipe) -> Recipe:
    """With absolute paths, which must exist. A model that is no path is a Hugging Face id."""
    changes = {}
    for field, path, function in _paths(recipe):
        if Path(path).exists():
            changes[field] = f"{Path(path).resolve()}{function}"
        elif field != "model" or function:
            raise InputError(f"{path} does not exist; check the path")
    return replace(recipe, **changes)


def confined(recipe: Recipe, folder: Path) -> Recipe:
    """A remote operator's recipe may name only files that the market has put in `folder`."""
    if recipe.workspace is not None:
        raise Forbidden("a model that is registered over HTTP has no workspace at the market")
    changes = {}
    for field, path, function in _paths(recipe):
        try:
            inside = (resolved := (folder / path).resolve(strict=True)).is_relative_to(
                folder.resolve()
            )
        except (OSError, ValueError, RuntimeError):
            resolved, inside = None, False
        if not inside:
            raise Forbidden(f"the recipe's {field} is not in the market's folder of models")
        changes[field] = f"{resolved}{function}"
    return replace(recipe, **changes)


def _paths(recipe: Recipe) -> Iterator[tuple[str, str, str]]:
    """Each field that is set, its path, and its `:function` if it has one."""
    for field in _PATHS:
        if (value := getattr(recipe, field)) is not None:
            path, colon, function = value.rpartition(":")
            named = path.endswith(".py") and function.isidentifier()
            yield (field, path, colon + function) if named else (field, value, "")
