"""`zkunlearn verify`."""

import dataclasses
import json
from pathlib import Path
from typing import Annotated

from typer import Option

from ..circuits.errors import Error, Rejected
from . import options
from .console import describe, say


def verify(
    evidence: options.Evidence,
    request: Annotated[
        Path | None, Option(metavar="FILE", help="Also check that this request was answered.")
    ] = None,
    release: Annotated[
        Path | None, Option(metavar="DIR", help="Also check that this is the committed model.")
    ] = None,
    operator: Annotated[
        str | None, Option(metavar="PUB", help="The operator's key: a .pub file or 64 hex digits.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the verdict as JSON.")] = False,
) -> None:
    """Check a chain of certificates. Exits 0 if valid, 1 if rejected, 2 on unusable input."""
    from .. import verifier

    try:
        verdict = verifier.verify(evidence, request=request, release=release, operator=operator)
    except (Error, OSError) as error:
        if as_json:
            check = error.check.name.lower() if isinstance(error, Rejected) else None
            say(json.dumps({"valid": False, "check": check, "reason": describe(error)}))
        raise
    if as_json:
        say(json.dumps({"valid": True, **dataclasses.asdict(verdict)}))
    else:
        say(*str(verdict).splitlines())
