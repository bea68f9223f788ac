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
    records: Annotated[
        Path | None,
        Option(metavar="DATA", help="Also check that the request commits to these records."),
    ] = None,
    opening: Annotated[
        Path | None,
        Option(metavar="FILE", help="For --records. [default: FILE.opening.json, by the request]"),
    ] = None,
    label: Annotated[
        str | None, Option(metavar="COLUMN", help="For --records, a table's column of labels.")
    ] = None,
    ignore: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="For --records, a table's column that is no feature."),
    ] = None,
    release: Annotated[
        Path | None, Option(metavar="DIR", help="Also check that this is the committed model.")
    ] = None,
    predecessor: Annotated[
        Path | None,
        Option(metavar="EVIDENCE", help="Also check the link to this model that was replaced."),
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
        if records is None and (label or ignore):
            raise InputError("--label and --ignore say how to read --records; give that too")
        checked = read_log(log, log_key) if log and log_key else None
        verdict = verifier.verify(
            evidence,
            request=request,
            records=None if records is None else _digests(records, label, ignore or []),
            opening=opening,
            release=release,
            predecessor=predecessor,
            operator=operator,
            log=checked,
            srs=srs,
            cache=cache,
        )
    if as_json:
        say(json.dumps({"valid": True, **dataclasses.asdict(verdict)}))
    else:
        say(*str(verdict).splitlines())


def _digests(records: Path, label: str | None, ignore: list[str]) -> list[bytes]:
    from ..unlearning.signing import read_record_digests  # only this option loads torch

    return read_record_digests(records, label=label, ignore=ignore)


def export_circuits(
    evidence: options.Evidence,
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the ONNX files.")],
) -> None:
    """Save the relation, for this enrollment's shapes, as the ONNX graphs that ezkl proves."""
    from ..verifier.ezkl import export_circuits

    say(*(f"Wrote {path}" for path in export_circuits(evidence, out)))
