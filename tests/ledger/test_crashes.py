"""Killed, out of disk, or used by many at once: what was acknowledged holds, on one history."""

import contextlib
import itertools
import json
import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from sqlalchemy import select

import zkunlearn.ledger
from tests.ledger import servers
from tests.ledger.both import both_stacks
from zkunlearn.circuits.tlog.notes import open_checkpoint
from zkunlearn.ledger import Conflict, Gone, Ledger, NewRecord, NotFound, Unavailable, resuming
from zkunlearn.ledger.stores.schema import records
from zkunlearn.ledger.tokens import SCOPES
from zkunlearn.ledger.web.client import Client
from zkunlearn.verifier import check_log

SOURCE = str(Path(zkunlearn.ledger.__file__).parent)
FORK = multiprocessing.get_context("fork")


class Journal:
    """What the callers were told. Each line is one write, so processes can share the file."""

    def __init__(self, path):
        self.path = path
        path.touch()

    def note(self, *fields):
        with self.path.open("a") as file:
            file.write(json.dumps(fields) + "\n")

    def stored(self, subject, opening):
        self.note("stored", subject, opening.record)
        if opening.proof:
            self.note("signed", None, opening.proof.partition("\n\n")[2])

    def work(self, ledger, leaving, staying):
        self.stored(leaving, ledger.put(leaving, leaving.encode()))
        batch = [NewRecord(name, name.encode()) for name in (leaving, staying)]
        for record, opening in zip(batch, ledger.put_batch(batch), strict=True):
            self.stored(record.subject, opening)
        self.shred(ledger, leaving)

    def shred(self, ledger, subject):
        self.note("asked", subject, None)
        receipt = ledger.shred(subject=subject)
        self.note("shredded", subject, None)
        self.note("signed", None, receipt.proof.partition("\n\n")[2])

    def check(self, ledger, only=None):
        lines = [json.loads(line) for line in self.path.read_text().splitlines()]
        asked, shredded = ({s for kind, s, _ in lines if kind == k} for k in ("asked", "shredded"))
        for kind, subject, record in lines:
            if kind == "stored" and (only is None or subject in only):
                try:
                    assert ledger.get(record) == subject.encode()
                    assert subject not in shredded
                except Gone:
                    assert subject in asked
        if only is None:
            key = ledger.key
            signed = [open_checkpoint(note, key) for kind, _, note in lines if kind == "signed"]
            assert check_log(ledger.log_file, key, signed).checkpoint.size >= len(set(signed))


def check_keys(ledger):
    """Every record that is not erased has its key, and there is no other key."""
    assert resuming.resume(ledger) == []
    with ledger.stores.writing() as db:
        live = db.execute(select(records.c.id, records.c.slot).where(records.c.erasure.is_(None)))
        assert {tuple(row) for row in live} == set(ledger.stores.keys.places())


def killed_at(line, folder, action):
    """Run in a child that gets SIGKILL at this line of the ledger's code. Returns the lines run."""
    count = FORK.Value("i", 0, lock=False)

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(SOURCE):
            return None
        count.value += event == "line"
        if count.value == line:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    def child():
        with Ledger(folder) as ledger:
            sys.settrace(trace)
            action(ledger)

    (process := FORK.Process(target=child)).start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return count.value


@both_stacks
def test_killed_at_200_points_across_put_and_shred(ledger, tmp_path):
    journal, folder = Journal(tmp_path / "journal"), ledger.stores.folder
    journal.work(ledger, "first", "stays")
    lines = killed_at(None, folder, lambda own: journal.work(own, "measured", "stays"))
    for point in range(200):
        names, line = (f"leaves {point}", f"stays {point}"), 1 + point * (lines - 30) // 200
        ledger.close()  # a child must not share this process's connections
        assert killed_at(line, folder, lambda own, n=names: journal.work(own, *n)) == line
        journal.check(ledger, only=names)
        journal.note("signed", None, ledger.log_file("checkpoint").decode())
        if point % 2:  # otherwise the next child, which is killed too, finds the mess
            with contextlib.suppress(NotFound):
                journal.shred(ledger, names[0])
    check_keys(ledger)
    journal.check(ledger)


def test_rotation_killed_at_any_line_loses_no_key(ledger):
    openings = ledger.put_batch([NewRecord("ann", b"%d" % k) for k in range(2)])
    ledger.close()
    for line in range(1, killed_at(None, ledger.stores.folder, Ledger.rotate_keys), 2):
        ledger.close()
        killed_at(line, ledger.stores.folder, Ledger.rotate_keys)
        assert [ledger.get(opening.record) for opening in openings] == [b"0", b"1"]
    ledger.rotate_keys()
    assert len(ledger.stores.keys._ciphers()) == 1


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mounted = subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=24m", "none", disk], capture_output=True
    )
    if mounted.returncode:
        pytest.skip("a full disk needs the right to mount a small tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_disk_that_fills_at_any_point(small_disk, tmp_path):
    journal, failures = Journal(tmp_path / "journal"), 0
    Ledger.create(small_disk / "ledger").close()
    for pages in range(0, 90):
        space = os.statvfs(small_disk)
        (small_disk / "filler").write_bytes(bytes((space.f_bavail - pages) * space.f_frsize))
        try:
            with Ledger(small_disk / "ledger") as ledger:
                journal.work(ledger, f"leaves {pages}", f"stays {pages}")
        except (Unavailable, OSError):
            failures += 1
        (small_disk / "filler").unlink()
    assert 10 < failures < 90
    with Ledger(small_disk / "ledger") as ledger:
        check_keys(ledger)
        journal.check(ledger)


def test_each_write_and_sync_failing_in_turn(ledger, tmp_path):
    journal = Journal(tmp_path / "journal")
    for failing in itertools.count():
        calls = itertools.count()
        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(OSError):
            for name in ("pwrite", "fsync", "unlink"):
                real = getattr(os, name)

                def call(*arguments, real=real, calls=calls, failing=failing):
                    if next(calls) == failing:
                        raise OSError(28, "No space left on device")
                    return real(*arguments)

                patch.setattr(os, name, call)
            journal.work(ledger, f"leaves {failing}", f"stays {failing}")
        check_keys(ledger)
        if next(calls) <= failing:
            break
    assert failing > 15
    journal.check(ledger)


@both_stacks
def test_concurrent_writers_and_shredders_on_two_servers(ledger, url, tmp_path):
    journal, token = Journal(tmp_path / "journal"), ledger.tokens.create(SCOPES)

    def worker(number, where):
        with Client(where, token) if where else Ledger(ledger.stores.folder) as own:
            for turn in range(8):
                journal.work(own, f"leaves {number} {turn}", f"stays {number}")
                with contextlib.suppress(Conflict):  # all of them write and shred this subject
                    own.put("contested", b"")
                    own.shred(subject="contested")

    with servers.served(ledger.stores.folder, tmp_path / "second.txt") as second:
        ledger.close()
        places = enumerate([url, url, second, second, None, None])
        workers = [FORK.Process(target=worker, args=place) for place in places]
        for process in workers:
            process.start()
        assert [process.join() or process.exitcode for process in workers] == [0] * 6
    check_keys(ledger)
    assert len(list(ledger.stores.keys.places())) == 6 * 8
    journal.check(ledger)
