"""Functions that users name as `path/to/file.py:function`."""

import hashlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..circuits.errors import InputError


def load_function(reference: str) -> Callable[..., Any]:
    """Import the file as a script's neighbours would, and return the function."""
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise InputError(f"{reference} names no function; write path/to/file.py:function")
    path = Path(file).resolve()
    if not path.is_file():
        raise InputError(f"{file} does not exist; check the path")
    key = f"_zkunlearn_user_{hashlib.sha256(bytes(path)).hexdigest()[:16]}"
    if key not in sys.modules:
        spec = importlib.util.spec_from_file_location(key, path)
        assert spec is not None
        assert spec.loader is not None
        sys.path.insert(0, str(path.parent))
        sys.modules[key] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[key])
        except Exception as error:
            del sys.modules[key]
            raise InputError(f"{file} failed when it was imported: {brief(error)}") from error
    function = getattr(sys.modules[key], name, None)
    if not callable(function):
        raise InputError(f"{file} has no function {name}; check the name")
    return function


def brief(error: BaseException) -> str:
    """Somebody else's error, on one line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:240]}"
