"""`zkunlearn verify`."""

import dataclasses
import json
from pathlib import Path
from typing import Annotated

from typer import Option

from ..circuits.errors import InputError
from . import options
from .console import json_failures, say
from .ledger.access import read_log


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
    log: Annotated[
        str | None,
        Option(
            "--log", metavar="LOG", help="Also check against this ledger's log: a URL or folder."
        ),
    ] = None,
    log_key: Annotated[str | None, Option(metavar="PUB", help="That log's public key.")] = None,
    srs: options.Srs = None,
    cache: Annotated[bool, Option(help="Skip the proofs that you have checked before.")] = True,
    as_json: Annotated[bool, Option("--json", help="Print the verdict as JSON.")] = False,
) -> None:
    """Check a chain of certificates. Exits 0 if valid, 1 if rejected, 2 on unusable input."""
    from .. import verifier

    with json_failures(as_json):
        if (log is None) != (log_key is None):
            raise InputError("give both --log and --log-key")
        checked = read_log(log, log_key) if log and log_key else None
        verdict = verifier.verify(
            evidence,
            request=request,
            release=release,
            operator=operator,
            log=checked,
            srs=srs,
            cache=cache,
        )
    if as_json:
        say(json.dumps({"valid": True, **dataclasses.asdict(verdict)}))
    else:
        say(*str(verdict).splitlines())


def export_circuits(
    evidence: options.Evidence,
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the ONNX files.")],
) -> None:
    """Save the relation, for this enrollment's shapes, as the ONNX graphs that ezkl proves."""
    from ..verifier.ezkl import export_circuits

    say(*(f"Wrote {path}" for path in export_circuits(evidence, out)))
