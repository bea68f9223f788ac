"""Methods by name, and their settings from text."""

import math
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, TypeVar

from ...circuits.errors import InputError
from ..user_code import load_function
from . import approximate
from .barycenter import FeatureBarycenter
from .exact import Retraining, Sisa
from .information import FeaturePenalty, Marginal
from .langevin import Langevin
from .loop import Method
from .noisy import NoisyFineTuning
from .warp import Warp

METHODS: dict[str, type[Method]] = {
    kind.name: kind
    for kind in (
        Retraining,
        Sisa,
        NoisyFineTuning,
        Langevin,
        approximate.FineTuning,
        approximate.GradientAscent,
        approximate.NegGradPlus,
        approximate.Scrub,
        approximate.ProjectedGradients,
        approximate.Saliency,
        approximate.SaliencyForgetting,
        approximate.BadTeacher,
        Marginal,
        FeaturePenalty,
        FeatureBarycenter,
    )
}
WARP = "+warp"

_Settable = TypeVar("_Settable", Method, Warp)
_MAY_BE_ZERO = ("lr", "beta", "gamma", "alpha", "ascent_epochs", "size")


def named(name: str, settings: Mapping[str, Any] | None = None) -> tuple[Method, Warp | None]:
    """From NAME or `file.py:Class`, with `+warp` to wrap it. WARP's settings begin with `warp.`."""
    plain, given = name.removesuffix(WARP), dict(settings or {})
    kind = load_function(plain) if ".py:" in plain else METHODS.get(plain.lower())
    if not isinstance(kind, type) or not issubclass(kind, Method):
        raise InputError(
            f"{plain} is no method; choose from {', '.join(METHODS)}, or give file.py:Class, "
            "a subclass of Method"
        )
    wrapping = [key for key in given if key.startswith("warp.") and plain != name]
    own = {key.removeprefix("warp."): given.pop(key) for key in wrapping}
    return _set(kind(), given), _set(Warp(), own) if plain != name else None


def _set(subject: _Settable, given: Mapping[str, Any]) -> _Settable:
    known, changes = [field.name for field in fields(subject)], {}
    for key, text in given.items():
        if (key := key.replace("-", "_")) not in known:
            raise InputError(f"there is no setting {key}; choose from {', '.join(known)}")
        kind = type(getattr(subject, key))
        try:
            changes[key] = value = (
                str(text).lower() in ("1", "true") if kind is bool else kind(text)
            )
        except ValueError:
            raise InputError(f"the setting {key} takes a {kind.__name__}, not {text!r}") from None
        if kind in (int, float) and not (
            0 < value < math.inf or (not value and key in _MAY_BE_ZERO)
        ):
            raise InputError(f"the setting {key} must be a number above 0")
        if key in ("share", "energy", "alpha") and value > 1:
            raise InputError(f"the setting {key} is at most 1")
    return replace(subject, **changes)
