"""Times the commands, the Python calls and the HTTP routes, on inputs that nothing was tuned on.

python -m benchmarks.interfaces FOLDER_WITH_CIFAR10_NPZ {commands,resnet,chain,routes}
"""

import argparse
import contextlib
import os
import shlex
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import cifar, vit_speed
from benchmarks.intervals import header, row
from benchmarks.measure import random_request, zkunlearn
from tests.ledger import servers
from zkunlearn import attacks, unlearning
from zkunlearn.ledger import Ledger, NewRecord, Selection
from zkunlearn.ledger.tokens import SCOPES
from zkunlearn.ledger.web.client import Client
from zkunlearn.prover import unlearn
from zkunlearn.unlearning import digits
from zkunlearn.verifier import verify

MODEL = "model.py:network --weights weights.safetensors"
JOB = f"--model {MODEL} --forget forget.npz --retain retain.npz --holdout holdout.npz"


def command(label: str, line: str, call: Callable[[], object] | None = None) -> None:
    """Print a row: the whole process and, if given, the same as a call in this warm one."""
    run = zkunlearn(*shlex.split(line))
    row(
        label,
        f"{run.seconds:.2f} s",
        f"{run.gigabytes:.2f} GB",
        f"{timed(call)[0]:.2f} s" if call else "",
    )


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """The seconds, and the result."""
    started, result = time.perf_counter(), call()
    return time.perf_counter() - started, result


def commands(_: Path) -> None:
    """On the demo's digits."""
    job = digits.prepare(Path())
    data, same = (job.model, job.forget, job.retain), {"key": "key"}
    command("`--help`", "--help")
    command("`keygen`", "keygen key")
    unlearning.enroll(job.model, job.calibration, "warming", **same)
    enroll = f"enroll {MODEL} --calibration calibration.npz --key key --workspace"
    command(
        "`enroll`",
        f"{enroll} space",
        lambda: unlearning.enroll(job.model, job.calibration, "own", **same),
    )
    command(
        "`request`",
        "request space --forget forget.npz --retain retain.npz --key key --out asked",
        lambda: unlearning.request("own", None, *data[1:], "mine", **same),
    )
    command("`unlearn`", "unlearn space asked", lambda: unlearn("own", "mine"))
    command(
        "`verify --release`",
        "verify space/evidence --release space/release",
        lambda: verify("own/evidence", release="own/release"),
    )
    command("`export`", "export space --model model.py:network --out new.safetensors")
    command(
        "`check-release`", "check-release space/release --forget forget.npz --retain retain.npz"
    )
    command(
        "`audit`",
        f"audit space {JOB} --out audit.html",
        lambda: attacks.audit_release("own", *data, job.holdout),
    )
    command(
        "`forget --method pgu`",
        f"forget --method pgu {JOB} --out pgu",
        lambda: unlearning.forget("pgu", *data),
    )
    command(
        "`train --method sisa`",
        "train model.py:network --method sisa --data calibration.npz --state state",
    )
    command("`demo`", "demo --out demo")
    command("`demo --backend ezkl`", "demo --backend ezkl --out ezkl")
    command("`compare --demo`", "compare --demo")
    os.environ["NUMBA_CACHE_DIR"] = "cold"
    command("`enroll`, compiling the kernels", f"{enroll} first")


def resnet(data: Path) -> None:
    """ResNet-50: with the default layers editable, and with all 53 convolutions."""
    x, y = cifar.images(data, "train")
    np.savez("images.npz", x=x[:96], y=vit_speed.IMAGENET[y[:96]])
    zkunlearn("keygen", "key")
    model = "microsoft/resnet-50"
    for name, editable in (("default", ""), ("all", "--editable *.convolution.weight")):
        command(
            f"`enroll`, {name}",
            f"enroll {model} --calibration images.npz --key key --workspace {name} {editable}",
        )
        asked = random_request(Path(name), Path("key"), 0.01)
        command(f"`unlearn`, {name}", f"unlearn {name} {asked}")
        command(f"`verify`, {name}", f"verify {name}/evidence")


def chain(_: Path) -> None:
    """A hundred deletions from the demo's network, one at a time and all at once."""
    job, key, space = digits.prepare(), Path("key"), Path("space")
    zkunlearn("keygen", key)
    unlearning.enroll(job.model, job.calibration, space, key=key)
    requests = [random_request(space, key, 0.001) for _ in range(200)]
    times = [timed(partial(unlearn, space, asked))[0] for asked in requests[:100]]
    row("the 2nd and the 100th `unlearn`", "", "", f"{times[1]:.2f} s, {times[-1]:.2f} s")
    command("`verify` of all 100", "verify space/evidence")
    waiting = " ".join(map(str, requests[100:]))
    command("`unlearn` of 100 more in one step", f"unlearn space {waiting}")
    command("`verify` of that step alone", "verify space/evidence")


def routes(_: Path) -> None:
    """Single calls that `ledger_speed` leaves out, on a ledger of 50,000 records."""
    job, key, space = digits.prepare(), Path("key"), Path("space")
    zkunlearn("keygen", key)
    unlearning.enroll(job.model, job.calibration, space, key=key)
    with (
        Ledger.create("ledger") as ledger,
        servers.served(Path("ledger"), Path("server.txt")) as url,
        Client(url, ledger.tokens.create(SCOPES)) as client,
    ):

        def route(label: str, call: Callable[[], Any]) -> Any:
            seconds, result = timed(call)
            row(label, "", "", f"{1000 * seconds:.0f} ms")
            return result

        for k in range(50):
            first = client.put_batch([NewRecord(f"s{k}", b"x")] * 1000)[0].record
        route("an opening", lambda: client.opening(first))
        dataset = route("a data set of all records", lambda: client.create_dataset(Selection())).id
        route("a page of it", lambda: client.page(dataset))
        model = route(
            "register a model", lambda: client.register(space / "evidence", [dataset])
        ).enrollment
        unlearn(space, random_request(space, key, 0.01))
        route("submit a certificate", lambda: client.submit(space / "evidence"))
        erasure = route(
            "shred a subject's 1,000 records", lambda: client.shred(subject="s7")
        ).statement.erasure
        route("its receipt", lambda: client.receipt(erasure))
        route("the debts", client.owed)
        route("evidence", lambda: client.evidence(model))
        route("a withdrawal", lambda: client.withdraw(model, None, key))


if __name__ == "__main__":
    tables = {table.__name__: table for table in (commands, resnet, chain, routes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).resolve())
    parser.add_argument("table", choices=tables)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["ZKUNLEARN_CACHE"] = scratch
        header("", "Command", "Memory", "Python")
        tables[given.table](given.data)
