"""`zkunlearn demo`."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ..circuits.errors import Error, InputError, Rejected
from . import options
from .console import say

_LOGROWS, _EZKL_WIDTH = 13, 32


def demo(
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Keep the demo's files in this new or empty folder."),
    ] = None,
    backend: options.Backend = "sumcheck",
) -> None:
    """Erase a contributor from storage, the ledger and a model, check it, and attack it."""
    if out is None:
        with tempfile.TemporaryDirectory() as folder:
            page = Path(tempfile.mkdtemp(prefix="zkunlearn-demo-")) / "report.html"
            with _setup(Path(folder), backend) as width:
                _run(Path(folder), page, backend, width)
        return
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty; choose a new folder")
    out.mkdir(parents=True, exist_ok=True)
    with _setup(out, backend) as width:
        _run(out, out / "report.html", backend, width)
    say("", f"The files are in {out}, with a copy of all the data, to try the commands on.")


@contextmanager
def _setup(out: Path, backend: str) -> Iterator[int]:
    """Yield the network's width. For ezkl, all that runs inside uses an SRS that is made here."""
    from ..circuits.ezkl import engine, srs
    from ..circuits.machine import CACHE_VARIABLE
    from ..circuits.records import EZKL
    from ..unlearning.digits import WIDTH

    if backend != EZKL:
        yield WIDTH
        return
    (path := out / "demo.srs").write_bytes(engine.make_srs(_LOGROWS).data)
    say(
        f"The SRS, {path.name}, is made here and is for demonstration only: whoever makes an SRS",
        "can forge proofs under it. Real use takes the public ceremony's.",
        "",
    )
    before = dict(os.environ)
    try:
        with tempfile.TemporaryDirectory() as keys:
            os.environ.update({srs.VARIABLE: str(path), CACHE_VARIABLE: keys})
            yield _EZKL_WIDTH
    finally:
        os.environ.clear()
        os.environ.update(before)


def _run(out: Path, page: Path, backend: str, width: int) -> None:
    from ..attacks import audit_release, table, write_report
    from ..circuits.keys import keygen
    from ..ledger import Ledger, Recipe, Selection, check_receipt
    from ..prover.settling import settle
    from ..unlearning import Released, digits, enroll
    from ..unlearning.erasing import make_request
    from ..verifier import check_log, verify

    workspace, asked, key = out / "workspace", out / "request.zku", out / "operator.key"
    evidence, release, operator = workspace / "evidence", workspace / "release", keygen(key)
    with Ledger.create(out / "ledger", maker=make_request) as ledger:
        say("Ten contributors each give a market their images of one digit. A model learns them.")
        job = digits.prepare(out, width)
        openings = [ledger.put(f"writer of {k}s", digits.record(job, k)) for k in range(10)]
        dataset = ledger.create_dataset(Selection()).id

        say("", "1. The operator enrolls the model. (A first run compiles the prover.)")
        tensors = enroll(job.model, job.calibration, workspace, key=key, backend=backend).tensors
        say(*(f"Editable: {tensor.name}, {tensor.size:,} weights" for tensor in tensors))
        before = [Released(release).accuracy(data) for data in job.tests]
        names = {"model": "model.py:network", "weights": "weights.safetensors", "key": key.name}
        names |= {"retain": "retain.npz", "workspace": workspace.name}
        files: dict[str, Any] = {field: str(out / name) for field, name in names.items()}
        ledger.register(evidence, [dataset], Recipe(**files))

        say(
            "",
            f"2. The writer of the {digits.FORGOTTEN}s leaves. The market requests, then shreds.",
        )
        receipt = ledger.shred(subject=f"writer of {digits.FORGOTTEN}s")
        asked.write_bytes(ledger.evidence(receipt.models[0].owed.request or ""))

        say(
            "", "3. The operator unlearns, and proves it. The released ONNX file, on unseen images:"
        )
        receipt = settle(ledger, receipt)
        for label, old, data in zip(("forget", "retain"), before, job.tests, strict=True):
            say(
                f"  {label} accuracy {old:.1%} before, {Released(release).accuracy(data):.1%} after"
            )

        say("", "4. A verifier checks the evidence, the request, the release and the log.")
        log = check_log(ledger.log_file, ledger.key)
        verdict = verify(evidence, request=asked, release=release, operator=operator, log=log)
        say(*str(verdict).splitlines())

        say("", "5. The contributor checks their receipt, offline.")
        (out / "receipt.json").write_bytes(receipt.text())
        say(*str(check_receipt(receipt, ledger.key, openings[digits.FORGOTTEN])).splitlines())

    say("", "6. The verifier's check on a tampered model, with one erased weight put back.")
    _tamper(release, out / "tampered", tensors[0].exponent)
    try:
        verify(evidence, release=out / "tampered")
    except Rejected as error:
        say(f"REJECTED: {error}")
    else:
        raise Error("the tampered model was accepted; please report this")

    say("", "7. The other half: attacks on the certified model, beside retrained ones.")
    data = job.forget, job.retain, job.holdout
    found = audit_release(
        workspace,
        job.model,
        *data,
        operator=operator,
        train=partial(digits.train, width=width),
        shadows=8,
    )
    write_report(found, page, title="the demo's digits")
    say(*table(found), f"The report is {page}.")


def _tamper(release: Path, copy: Path, exponent: int) -> None:
    import numpy as np

    from ..circuits.release import EDITABLE

    weights = np.fromfile(shutil.copytree(release, copy) / EDITABLE, "<f4")
    weights[np.argmax(weights == 0)] = 2.0**exponent
    weights.tofile(copy / EDITABLE)
