"""Lets commands share a group of options, as one dataclass."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any


def flattened(command: Callable[..., None]) -> Callable[..., None]:
    """The command, with each dataclass parameter's fields as options of their own."""
    parameters = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {
        p.name: p.annotation for p in parameters if dataclasses.is_dataclass(p.annotation)
    }
    flat = [
        inner.replace(kind=inner.KEYWORD_ONLY)
        for p in parameters
        for inner in (
            inspect.signature(p.annotation).parameters.values() if p.name in groups else [p]
        )
    ]

    @functools.wraps(command)
    def run(**given: object) -> None:
        for name, group in groups.items():
            given[name] = group(**{f.name: given.pop(f.name) for f in dataclasses.fields(group)})
        command(**given)

    run.__signature__ = inspect.Signature(flat)  # pyright: ignore[reportAttributeAccessIssue]
    run.__annotations__ = {p.name: p.annotation for p in flat}
    return run
