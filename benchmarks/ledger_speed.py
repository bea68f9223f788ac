"""The ledger's speed and memory: embedded, through HTTP, and on PostgreSQL with Vault.

python -m benchmarks.ledger_speed [--stack embedded|postgresql] [--leaves N]

Run it from the checkout's root. It starts its own servers, as the tests do.
"""

import argparse
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks.measure import zkunlearn
from tests.ledger import servers
from zkunlearn.ledger import Ledger, LedgerApi, NewRecord, Settings
from zkunlearn.ledger.tokens import SCOPES
from zkunlearn.ledger.web.client import Client

BATCH, RECORD_BYTES, LARGE_BYTES = 1000, 1024, 2 * 10**9


def fill(ledger: LedgerApi, count: int, ids: list[str]) -> str:
    """Store records in batches, one after another, each with ten records of a subject."""
    started = time.perf_counter()
    for _ in range(count // BATCH):
        data = os.urandom(RECORD_BYTES)
        batch = [NewRecord(f"subject {(len(ids) + k) // 10}", data) for k in range(BATCH)]
        ids += [opening.record for opening in ledger.put_batch(batch)]
    return f"{count / (time.perf_counter() - started):,.0f} a second"


def timed(call: Callable[[Any], object], arguments: Iterable[object]) -> str:
    """The median and the 99th percentile."""
    times = []
    for argument in arguments:
        started = time.perf_counter()
        call(argument)
        times.append(1000 * (time.perf_counter() - started))
    return f"{statistics.median(times):.1f} ms ({statistics.quantiles(times, n=100)[-1]:.1f})"


def calls(ledger: LedgerApi, ids: list[str]) -> dict[str, str]:
    """Single calls on random records of a full ledger."""
    random.shuffle(ids)
    indexes, doomed = random.sample(range(len(ids)), 500), [ids.pop() for _ in range(200)]
    return {
        "inclusion proof": timed(lambda k: ledger.log_file(f"proof/{k}"), indexes),
        "get": timed(ledger.get, ids[:500]),
        "put, alone": timed(lambda _: ledger.put("one", bytes(RECORD_BYTES)), range(200)),
        "shred, with its receipt": timed(lambda record: ledger.shred(record=record), doomed),
    }


def large(where: object, work: Path) -> dict[str, str]:
    """A large record through the commands, whole process."""
    with (work / "large").open("wb") as file:
        file.truncate(LARGE_BYTES)
    put = zkunlearn("ledger", "put", where, "--subject", "large", work / "large")
    get = zkunlearn("ledger", "get", where, put.output, discard=True)
    zkunlearn("ledger", "shred", where, "--subject", "large")
    runs = {"put 2 GB": put, "get 2 GB": get}
    return {name: f"{r.seconds:.1f} s, {1000 * r.gigabytes:.0f} MB" for name, r in runs.items()}


def server_peak(folder: Path) -> str:
    """The peak memory of the server of this ledger."""
    for process in Path("/proc").glob("[0-9]*"):
        if b"serve\0%s\0" % bytes(folder) in (process / "cmdline").read_bytes():
            kilobytes = (process / "status").read_text().split("VmHWM:")[1].split()[0]
            return f"{int(kilobytes) * 1024 / 1e6:.0f} MB"
    raise LookupError("the server has gone")


def main(stack: str, leaves: int, work: Path) -> None:
    """Print the table."""
    with ExitStack() as running:
        settings, ids, folder = Settings(), [], work / "ledger"
        if stack == "postgresql":
            database = running.enter_context(servers.postgres()).new_database()
            settings = Settings(database=database, vault=running.enter_context(servers.vault()))
        ledger = running.enter_context(Ledger.create(folder, settings))
        direct = {"batches of 1 kB records": fill(ledger, leaves, ids)}
        direct |= calls(ledger, ids) | large(folder, work)
        url = running.enter_context(servers.served(folder, work / "server.txt"))
        os.environ["ZKUNLEARN_TOKEN"] = token = ledger.tokens.create(SCOPES)
        client = running.enter_context(Client(url, token))
        remote = {"batches of 1 kB records": fill(client, leaves // 20, ids)}
        remote |= calls(client, ids) | large(url, work) | {"server's memory": server_peak(folder)}
        audit = zkunlearn("ledger", "audit", url, "--key", folder / "log.pub")
        remote["audit of the whole log"] = f"{audit.seconds:.1f} s"
    print(f"| {stack}, {leaves:,} leaves | Direct | HTTP |\n|---|---|---|")
    print(*(f"| {name} | {direct.get(name, '')} | {remote[name]} |" for name in remote), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stack", choices=["embedded", "postgresql"], default="embedded")
    parser.add_argument("--leaves", type=int, default=10**6)
    parser.add_argument("--on", type=Path, help="a folder on the disk to measure")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=given.on) as scratch:
        main(given.stack, given.leaves, Path(scratch))
