"""Runs the installed command, and measures the whole process."""

import secrets
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from zkunlearn.circuits.keys import private_key
from zkunlearn.circuits.mask import Mask
from zkunlearn.circuits.requests import sign_request
from zkunlearn.prover.workspace import Workspace

# A child's peak memory starts from its parent's, so a small process stands between the two.
_WRAPPER = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[2:], stdout=subprocess.DEVNULL if sys.argv[1] else None).returncode
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(status)
"""


@dataclass(frozen=True)
class Run:
    """One run of a command. The memory is its largest process's."""

    seconds: float
    cpu_seconds: float
    gigabytes: float
    output: str


def zkunlearn(*arguments: object, discard: bool = False) -> Run:
    """Run a command to its end. Its progress goes to stderr as usual."""
    command = [str(Path(sys.executable).with_name("zkunlearn")), *map(str, arguments)]
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-S", "-c", _WRAPPER, "discard" * discard, *command],
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    seconds = time.perf_counter() - started
    output, _, usage = done.stdout.rstrip().rpartition("\n")
    cpu, kilobytes = map(float, usage.split())
    return Run(seconds, cpu, kilobytes * 1024 / 1e9, output)


def random_request(space: Path, key: Path, share: float) -> Path:
    """A new file beside the workspace, with a random mask."""
    enrollment, random = Workspace(space).history().enrollment, np.random.default_rng()
    tensors, path = enrollment.header.tensors, space.with_name(f"{secrets.token_hex(8)}.zku")
    mask = Mask.of(tensors, (random.random(tensor.size, np.float32) < share for tensor in tensors))
    path.write_bytes(sign_request(mask, enrollment.digest, enrollment.digest, private_key(key)))
    return path
