"""Storing, reading and shredding."""

import hashlib
import io
import os
from pathlib import Path
from shutil import copytree

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from tests.ledger.both import both_stacks
from zkunlearn.circuits.errors import InputError
from zkunlearn.ledger import (
    Conflict,
    Gone,
    Ledger,
    NewRecord,
    NotFound,
    Opening,
    Receipt,
    Selection,
    Settings,
    TooLarge,
    Unavailable,
    check_receipt,
    check_record,
    erasures,
    reading,
)
from zkunlearn.ledger.messages import MAX_BATCH, ErasureOrder
from zkunlearn.ledger.stores import schema
from zkunlearn.verifier import check_log, verify

STORED = Path(__file__).parent / "stored-ledger-v1"


def row_of(ledger, record):
    with ledger.stores.database.reading() as db:
        return reading.find(db, record)


def ciphertexts(ledger):
    return [name for name in ledger.stores.blobs.names() if name.startswith("records")]


def blob_of(ledger, record):
    (path,) = ledger.stores.folder.parent.rglob(row_of(ledger, record).blob)
    return path


def secrets_of(ledger, opening):
    """The key as it is and as it is stored, the blind in its forms, and some of the ciphertext."""
    row = row_of(ledger, opening.record)
    (key,) = ledger.stores.keys.get([(row.id, row.slot)])
    blind = bytes.fromhex(opening.blind)
    found = [key, key.hex().encode(), blind, blind[::-1], opening.blind.encode()]
    if (slots := ledger.stores.folder / "keys/slots").exists():
        found.append(slots.read_bytes()[128 * row.slot + 32 :][:32])
    return [*found, blob_of(ledger, opening.record).read_bytes()[row.start + 40 :][:32]]


@both_stacks
def test_records_of_any_size_come_back_and_match_the_log(ledger):
    for size in (0, 1, 16_384 - 32, 16_384, 2**20, 9 * 2**20 + 1):
        data = os.urandom(size)
        opening = ledger.put("ann", io.BytesIO(data))
        assert ledger.get(opening.record) == data
        assert check_record(opening, hashlib.sha256(data).digest(), ledger.key) == opening.index
        assert ledger.opening(opening.record.upper()).blind == opening.blind


@both_stacks
def test_a_shred_takes_one_subject_or_record_and_repeats_safely(ledger):
    batch = [NewRecord(f"subject {k % 3}", b"%d" % k) for k in range(9)]
    openings = ledger.put_batch(batch)
    by_record = ledger.shred(record=openings[1].record)
    by_subject = ledger.shred(subject="subject 0")
    for k, opening in enumerate(openings):
        if k % 3 == 0 or k == 1:
            for call in (ledger.get, ledger.opening):
                with pytest.raises(Gone):
                    call(opening.record)
        else:
            assert ledger.get(opening.record) == b"%d" % k
    size = ledger.log_file("checkpoint")
    assert ledger.shred(subject="subject 0").statement == by_subject.statement
    assert ledger.shred(record=openings[1].record).statement == by_record.statement
    assert ledger.log_file("checkpoint") == size
    assert check_receipt(by_subject, ledger.key, openings[6]).records == 3
    assert check_receipt(ledger.shred(subject="subject 1"), ledger.key, openings[1]).records == 3


def test_a_subject_that_is_unknown_gets_no_receipt_and_one_that_left_may_return(ledger):
    first = ledger.put("Zoe\u0301", b"1")
    with pytest.raises(NotFound):
        ledger.shred(subject="zoe")
    receipt = ledger.shred(subject="Zo\u00e9")  # the same name, composed
    again = ledger.put("Zo\u00e9", b"2")
    assert ledger.get(again.record) == b"2"
    assert check_receipt(ledger.shred(subject="Zo\u00e9"), ledger.key, again).records == 2
    assert check_receipt(ledger.receipt(receipt.statement.erasure), ledger.key, first).records == 1


@both_stacks
def test_after_churn_no_file_holds_anything_of_a_shredded_record(ledger, request, tmp_path):
    shredded, kept, waiting = [], [], {}
    for turn in range(30):
        names = [f"subject-{turn}-{k}-{os.urandom(8).hex()}" for k in range(3)]
        batch = [NewRecord(names[k % 3], os.urandom(40) * (1 + k)) for k in range(12)]
        openings = ledger.put_batch(batch, idempotency_key=names[0])
        for record, opening in zip(batch, openings, strict=True):
            digest = hashlib.sha256(record.data).digest()
            needles = [
                *secrets_of(ledger, opening),
                record.subject.encode(),
                record.data[:40],
                digest,
            ]
            waiting.setdefault(record.subject, []).extend(needles)
        kept.append(waiting.pop(names[2])[5])
        for name in list(waiting)[:-3]:
            ledger.shred(subject=name)
            shredded += waiting.pop(name)
    folders = [tmp_path]
    if ledger.stores.database.engine.name == "postgresql":
        (server := request.getfixturevalue("postgres")).run("CHECKPOINT")
        folders.append(server.folder)
    own = ledger.stores.database.engine.url.database
    with ledger.stores.database.reading() as db:
        oid = len(folders) > 1 and db.scalar(
            text(f"SELECT oid FROM pg_database WHERE datname='{own}'")
        )
    files = [p for f in folders for p in f.rglob("*") if p.is_file()]
    files = [p for p in files if p.parent.parent.name != "base" or p.parent.name == str(oid)]
    found = occurring([*shredded, *kept], files)
    assert len(shredded) > 2000
    assert found == set(kept)  # which also shows that the scan finds what is there


def occurring(needles, files):
    """The needles in any of the files. Each has an aligned piece of 8 bytes wherever it lies."""
    pieces = np.array(
        [int.from_bytes(n[k : k + 8], "little") for n in needles for k in range(8)], "u8"
    )
    found = set()
    for file in files:
        try:
            data = file.read_bytes()
        except FileNotFoundError:  # the server has just removed it
            continue
        hit = np.isin(pieces, np.frombuffer(data, "<u8", len(data) // 8)).reshape(-1, 8).any(axis=1)
        found.update(n for n, maybe in zip(needles, hit, strict=True) if maybe and n in data)
    return found


def test_each_record_has_its_own_key_and_commitment(ledger):
    openings = ledger.put_batch([NewRecord("ann", b"same")] * 50)
    assert len({opening.commitment for opening in openings}) == 50
    assert len({secrets_of(ledger, opening)[0] for opening in openings}) == 50
    assert [opening.index for opening in openings] != sorted(o.index for o in openings)


def test_the_log_does_not_say_which_records_an_erasure_took(ledger):
    opening = ledger.put("ann", b"data")
    ledger.shred(subject="ann")
    entries = ledger.log_file("tile/entries/000.p/2")
    assert entries.count(opening.commitment.encode()) == 1
    assert opening.record.encode() not in entries


@both_stacks
def test_an_idempotency_key_stores_once_and_never_revives(ledger):
    batch = [NewRecord("ann", b"1"), NewRecord("bob", b"2")]
    first = ledger.put_batch(batch, idempotency_key="k")
    assert ledger.put_batch(batch, idempotency_key="k") == first
    for other in (batch[:1], batch[::-1], [*batch, batch[0]], [batch[0], NewRecord("eve", b"2")]):
        with pytest.raises(Conflict):
            ledger.put_batch(other, idempotency_key="k")
    ledger.shred(subject="ann")
    with pytest.raises(Gone):
        ledger.put_batch(batch, idempotency_key="k")
    assert len(ciphertexts(ledger)) == 1


def test_a_fence_stops_reads_writes_and_exports(ledger):
    opening, other = ledger.put("ann", b"1"), ledger.put("bob", b"2")
    dataset = ledger.create_dataset(Selection())
    erasures.begin(ledger.stores, ErasureOrder("ann"))
    with pytest.raises(Gone):
        ledger.get(opening.record)
    with pytest.raises(Conflict):
        ledger.put("ann", b"3")
    assert [record for record, _ in ledger.records(dataset.id)] == [other.record]
    assert ledger.create_dataset(Selection(["ann", "bob"][1:])).records == 1


def test_a_write_that_an_erasure_overtakes_is_refused(ledger):
    def upload():
        yield b"begun before"
        ledger.shred(subject="ann")

    ledger.put("ann", b"1")
    with pytest.raises(Conflict):
        ledger.put("ann", upload())
    assert not ciphertexts(ledger)


def test_a_read_that_an_erasure_overtakes_ends_in_an_error(ledger):
    pieces = ledger.read(ledger.put("ann", bytes(20 * 2**20)).record)
    next(pieces)
    ledger.shred(subject="ann")
    with pytest.raises(Gone):
        list(pieces)


@pytest.mark.parametrize("damage", [lambda d: d[:-1], lambda d: d[:-9] + bytes(9), lambda d: b""])
@pytest.mark.parametrize("size", [5, 3 * 2**20 - 32])
def test_damaged_ciphertext_never_reads_as_a_whole_record(ledger, damage, size):
    record, read = ledger.put("ann", bytes(size)).record, []
    blob_of(ledger, record).write_bytes(damage(blob_of(ledger, record).read_bytes()))
    with pytest.raises(Unavailable, match="damaged"):
        read.extend(ledger.read(record))
    assert len(b"".join(read)) < size


@both_stacks
def test_an_export_pages_through_small_and_large_records(ledger, tmp_path):
    data = [os.urandom(70_000 if k % 500 == 0 else k % 7) for k in range(1100)]
    openings = ledger.put_batch([NewRecord(f"s{k % 2}", d) for k, d in enumerate(data)])
    assert ledger.export(tmp_path / "all").records == 1100
    written = {file.name: file.read_bytes() for file in (tmp_path / "all").iterdir()}
    assert written == {opening.record: d for opening, d in zip(openings, data, strict=True)}
    some = ledger.create_dataset(Selection(["s0"], [openings[1].record]))
    assert some.records == 551
    with pytest.raises(NotFound):
        ledger.read(openings[3].record, some.id)
    with pytest.raises(NotFound, match="1 of the named"):
        ledger.create_dataset(Selection(["s0", "typo"]))
    assert check_receipt(ledger.shred(record=openings[0].record), ledger.key).exports == 2


def test_settings_that_would_lose_records_or_show_secrets(tmp_path, monkeypatch):
    for settings in (
        Settings(blobs="memory://x"),
        Settings(vault="http://vault.invalid"),
        Settings(database="postgresql://user:hunter2/db"),
        Settings(database="postgresql://user:a@hunter2@host.invalid/db"),
    ):
        with pytest.raises(InputError) as caught:
            Ledger.create(tmp_path / "ledger", settings)
        assert "hunter2" not in str(caught.value)
    monkeypatch.chdir(tmp_path)
    with Ledger.create("ledger", Settings(blobs="bucket")) as ledger:
        record = ledger.put("ann", b"1").record
        monkeypatch.chdir("ledger")
        assert Ledger(".").get(record) == b"1"
        (tmp_path / "bucket").rename(tmp_path / "unmounted")
        with pytest.raises(Unavailable, match="blob store"):
            ledger.shred(subject="ann")


def test_limits(ledger):
    with pytest.raises(TooLarge):
        ledger.put_batch([NewRecord("ann", b"")] * (MAX_BATCH + 1))
    for subject in ("", "x" * 513):
        with pytest.raises(InputError, match="characters"):
            ledger.put(subject, b"")
    with pytest.raises(InputError, match="either"):
        ledger.shred()
    assert ledger.put_batch([]) == []


@both_stacks
def test_the_migrations_give_the_schema_and_a_later_one_is_refused(ledger, settings, tmp_path):
    if settings.database:
        with pytest.raises(InputError, match="holds a ledger already"):
            Ledger.create(tmp_path / "second", settings)
    with ledger.stores.database.writing() as db:
        assert compare_metadata(MigrationContext.configure(db), schema.metadata) == []
        db.execute(text("UPDATE alembic_version SET version_num = '9999'"))
        db.commit()
    with pytest.raises(InputError, match="upgrade"):
        Ledger(ledger.stores.folder)


def test_the_stored_ledger_opens_for_ever(tmp_path):
    stored = copytree(STORED, tmp_path / "stored")
    key, kept = stored / "ledger/log.pub", Opening.load(stored / "kept.json")
    old = check_receipt(
        Receipt.load(stored / "receipt.json"), key, Opening.load(stored / "left.json")
    )
    assert [model.state for model in old.models] == ["certified"]
    with Ledger(stored / "ledger") as ledger:
        assert (
            check_record(kept, hashlib.sha256(ledger.get(kept.record)).digest(), key) == kept.index
        )
        assert check_receipt(ledger.shred(subject="left"), key).models == old.models
        ledger.fetch_evidence(old.models[0].enrollment, tmp_path / "evidence")
        assert verify(tmp_path / "evidence", log=check_log(ledger.log_file, key)).certificates == 1
        assert check_receipt(ledger.shred(subject="kept", deadline=0), key, kept).owed
