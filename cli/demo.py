"""`zkunlearn demo`."""

import shutil
import tempfile
from pathlib import Path
from typing import Annotated

from typer import Option

from ..circuits.errors import Error, InputError, Rejected
from .console import say
from .requester import expectations


def demo(
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Keep the demo's files in this new or empty folder."),
    ] = None,
) -> None:
    """Forget a digit, prove it and verify it, offline."""
    if out is None:
        with tempfile.TemporaryDirectory() as folder:
            _run(Path(folder))
        return
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty; choose a new folder")
    out.mkdir(parents=True, exist_ok=True)
    _run(out)
    say("", f"The model, data, key, request and workspace are in {out}.")


def _run(out: Path) -> None:
    say("Training a small network on scikit-learn's handwritten digits.")
    from ..circuits.keys import keygen
    from ..prover import unlearn
    from ..unlearning import Released, digits, enroll, request
    from ..verifier import verify

    job = digits.prepare(out)
    workspace, asked, key = out / "workspace", out / "request.zku", out / "operator.key"
    evidence, release, operator = workspace / "evidence", workspace / "release", keygen(key)

    say("", "1. The operator enrolls the model. (A first run compiles the prover.)")
    tensors = enroll(job.model, job.calibration, workspace, key=key).tensors
    say(*(f"Editable: {tensor.name}, {tensor.size:,} weights" for tensor in tensors))
    before = [Released(release).accuracy(data) for data in job.tests]

    say("", f"2. A request to forget the digit {digits.FORGOTTEN}.")
    say(*expectations(request(evidence, job.model, job.forget, job.retain, asked, key=key)))

    say("", "3. The operator unlearns, and proves it.")
    size = unlearn(workspace, asked).certificate.stat().st_size
    say(f"The certificate has {size:,} bytes. The released ONNX file, on unseen images:")
    for label, old, data in zip(("forget", "retain"), before, job.tests, strict=True):
        say(f"  {label} accuracy {old:.1%} before, {Released(release).accuracy(data):.1%} after")

    say("", "4. A verifier checks the evidence, the request and the release.")
    say(*str(verify(evidence, request=asked, release=release, operator=operator)).splitlines())

    say("", "5. The same check on a tampered model, with one erased weight put back.")
    _tamper(release, out / "tampered", tensors[0].exponent)
    try:
        verify(evidence, release=out / "tampered")
    except Rejected as error:
        say(f"REJECTED: {error}")
    else:
        raise Error("the tampered model was accepted; please report this")


def _tamper(release: Path, copy: Path, exponent: int) -> None:
    import numpy as np

    from ..circuits.release import EDITABLE

    weights = np.fromfile(shutil.copytree(release, copy) / EDITABLE, "<f4")
    weights[np.argmax(weights == 0)] = 2.0**exponent
    weights.tofile(copy / EDITABLE)
