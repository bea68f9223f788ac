"""Runs ezkl in a child process, so that its panics, hangs and noise end as one error."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import onnx

from ..errors import Error, InputError
from ..files import sync
from ..machine import cache_folder
from ..progress import log
from .columns import Columns, as_hex
from .graphs import Circuit
from .srs import Srs

VERSION = "23.0.5"  # another one may derive other keys, under which stored proofs would fail
TIME_LIMIT = 1800.0  # seconds, for one call. The largest circuit takes a few minutes on one core

_WORKER = Path(__file__).with_name("worker.py")
_SMALLEST = Circuit("curvature", (1, 1, 1))
_COMMIT_ROWS = 2**19  # in one call


class Graph(Protocol):
    """Something to prove."""

    @property
    def name(self) -> str:
        """For progress."""
        ...

    def graph(self, columns: Columns) -> onnx.ModelProto:
        """With one input for each column."""
        ...


class Engine:
    """ezkl under one SRS. Private values pass through files in a folder under `scratch`."""

    def __init__(self, srs: Srs, scratch: Path | None = None) -> None:
        check_installed()
        self.srs, self.columns, self._scratch = srs, Columns(srs.logrows), scratch

    def commit(self, columns: Iterable[Sequence[int]]) -> list[bytes]:
        """Each column's commitment."""
        left, points = iter(columns), []
        keys = self.keys(_SMALLEST, for_proving=False)  # they only tell ezkl a column's length
        while batch := list(islice(left, _COMMIT_ROWS >> self.srs.logrows)):
            files = {"columns.json": _encoded(batch)}
            points += self._call("commit", files, keys=str(keys), logrows=self.srs.logrows)
        return [bytes.fromhex(point) for point in points]

    def prove(self, circuit: Graph, columns: Sequence[Sequence[int]]) -> bytes:
        """A proof that begins with the columns' commitments."""
        keys = self.keys(circuit, for_proving=True)
        return bytes.fromhex(
            self._call("prove", {"columns.json": _encoded(columns)}, keys=str(keys))
        )

    def verify(self, circuit: Graph, proofs: Sequence[bytes]) -> bool:
        """Whether each proof shows zero outputs, for the commitments that it begins with."""
        files = {"proofs.json": json.dumps([proof.hex() for proof in proofs]).encode()}
        return self._call("verify", files, keys=str(self.keys(circuit, for_proving=False))) is True

    def keys(self, circuit: Graph, *, for_proving: bool) -> Path:
        """The folder of a circuit's keys, which this user derives once and takes from nobody."""
        graph = circuit.graph(self.columns).SerializeToString(deterministic=True)
        recipe = VERSION.encode(), _WORKER.read_bytes(), self.srs.digest, graph
        name = hashlib.sha256(b"".join(hashlib.sha256(item).digest() for item in recipe))
        folder = cache_folder("ezkl") / name.hexdigest()[:40]
        if (folder / "vk").exists() and (not for_proving or (folder / "pk").exists()):
            return folder
        log.info("Deriving the keys of the circuit %s", circuit.name)
        with _folder(folder.parent, {"srs": self.srs.data, "graph.onnx": graph}) as work:
            (work / "keys").mkdir()
            _run(work, "derive", logrows=self.srs.logrows, for_proving=for_proving)
            folder.mkdir(exist_ok=True)
            for file in sorted((work / "keys").iterdir()):  # vk comes last
                sync(file)
                file.replace(folder / file.name)
        return folder

    def _call(self, job: str, files: dict[str, bytes], **arguments: Any) -> Any:
        with _folder(self._scratch, files | {"srs": self.srs.data}) as work:
            return _run(work, job, **arguments)


def make_srs(logrows: int) -> Srs:
    """An SRS for tests and demonstrations. Nobody else has a reason to trust it."""
    check_installed()
    with _folder(None, {}) as work:
        _run(work, "make_srs", logrows=logrows)
        return Srs((work / "srs").read_bytes())


def check_installed() -> None:
    """Refuse to go on without the one version of ezkl that this backend is defined by."""
    found = [package.version for package in metadata.distributions(name="ezkl")]
    if found[:1] != [VERSION]:
        raise InputError(
            f"this needs ezkl {VERSION}, which has no licence: pip install ezkl=={VERSION}"
        )


@contextmanager
def _folder(parent: Path | None, files: dict[str, bytes]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=parent, prefix=".ezkl-") as name:
        for file, data in files.items():
            (Path(name) / file).write_bytes(data)
        yield Path(name).resolve()


def _run(work: Path, job: str, **arguments: Any) -> Any:
    # ezkl trusts what it finds in its own folder, and takes options from the environment.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("EZKL_", "RUST_"))}
    try:
        done = subprocess.run(
            [sys.executable, "-P", _WORKER, job, json.dumps(arguments)],
            cwd=work,
            env=environment | {"EZKL_REPO_PATH": str(work / "repository")},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIME_LIMIT,
        )
    except subprocess.TimeoutExpired:
        raise Error(f"ezkl did not finish `{job}` in {TIME_LIMIT:.0f} s, and was stopped") from None
    if done.returncode < 0:
        raise Error(f"ezkl was killed by signal {-done.returncode} in `{job}`; is memory short?")
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200]
        advice = f"if it persists, delete {cache_folder('ezkl')}"
        raise Error(f"ezkl failed in `{job}` ({cause}); {advice}")
    return json.loads((work / "result.json").read_bytes())


def _encoded(columns: Sequence[Sequence[int]]) -> bytes:
    return json.dumps([as_hex(column) for column in columns]).encode()
