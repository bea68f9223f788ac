"""A backup from before an erasure brings nothing back, and never makes the log sign twice."""

import shutil

import hvac
import pytest
from sqlalchemy import delete, insert, select

from tests.ledger.both import both_stacks
from tests.ledger.test_records import row_of
from zkunlearn.circuits.tlog.notes import LogKey
from zkunlearn.ledger import (
    Conflict,
    Gone,
    Ledger,
    NewRecord,
    NotFound,
    Unavailable,
    check_receipt,
    erasures,
    upkeep,
)
from zkunlearn.ledger.messages import ErasureOrder
from zkunlearn.ledger.stores.schema import metadata
from zkunlearn.verifier import check_log


def backup(ledger, settings, store):
    """Returns the function that restores it."""
    if store == "database":
        with ledger.stores.database.reading() as db:
            rows = {t: db.execute(select(t)).mappings().all() for t in metadata.tables.values()}

        def restore():
            with ledger.stores.database.writing() as db:
                for table, saved in rows.items():
                    db.execute(delete(table))
                    if saved:
                        db.execute(insert(table), saved)
                db.commit()

        return restore
    if store == "keys" and settings.vault:
        vault, mount = hvac.Client(settings.vault), f"{settings.vault_name}-keys"
        paths = [f"groups/{k}" for k in vault.list(f"{mount}/metadata/groups")["data"]["keys"]]
        saved = {
            p: vault.read(f"{mount}/data/{p}")["data"]["data"] for p in [*paths, "secrets/mark"]
        }
        return lambda: [
            vault.write_data(f"{mount}/data/{p}", data={"data": d}) for p, d in saved.items()
        ]
    root = ledger.stores.folder
    folder = root.parent / "bucket" if settings.blobs else root / store
    copy = shutil.copytree(folder, root.parent / f"backup-{store}")
    return lambda: shutil.copytree(copy, folder, dirs_exist_ok=True)


@pytest.fixture
def stored(ledger):
    return ledger.put_batch([NewRecord("leaves", b"secret"), NewRecord("stays", b"kept")])


def key_of(ledger, row):
    return ledger.stores.keys.get([(row.id, row.slot)])[0]


@both_stacks
@pytest.mark.parametrize(
    "stores", [["database"], ["blobs"], ["keys"], ["database", "blobs"], ["keys", "blobs"]], ids=str
)
def test_a_restored_backup_brings_nothing_back(ledger, settings, stored, stores):
    restores, row = [backup(ledger, settings, s) for s in stores], row_of(ledger, stored[0].record)
    ledger.shred(subject="leaves")
    for restore in restores:
        restore()
    with pytest.raises(Gone):  # by a server that kept running
        ledger.get(stored[0].record)
    with Ledger(ledger.stores.folder) as reopened:
        with pytest.raises(Gone):
            reopened.get(stored[0].record)
        assert key_of(reopened, row) is None
        assert reopened.get(stored[1].record) == b"kept"


@both_stacks
def test_a_restored_database_signs_nothing_until_a_new_log_starts(ledger, settings, stored):
    restore, old_key = backup(ledger, settings, "database"), ledger.key
    receipt, lost = ledger.shred(subject="leaves"), ledger.put("later", b"lost")
    lost_row = row_of(ledger, lost.record)
    with pytest.raises(Conflict, match="is whole"):
        ledger.recover(new_log=True)
    restore()
    for call in (
        lambda: ledger.put("new", b""),
        lambda: ledger.log_file("checkpoint"),
        ledger.recover,
    ):
        with pytest.raises(Unavailable, match="older than the log"):
            call()

    found = ledger.recover(new_log=True)
    assert (found.stray_keys, found.keyless_records) == (1, 1)
    assert key_of(ledger, lost_row) is None
    with pytest.raises(NotFound):
        ledger.get(lost.record)
    assert LogKey.load(ledger.stores.folder / "log.pub") == ledger.key != old_key
    assert check_receipt(receipt, ledger.stores.folder / "0.log.pub").records == 1
    assert check_receipt(ledger.shred(subject="leaves"), ledger.key, stored[0]).records == 1
    assert ledger.get(ledger.put("new", b"1").record) == b"1"
    assert check_log(ledger.log_file, ledger.key).checkpoint.size == 5


def test_a_database_with_another_history_of_the_same_length_is_noticed(ledger, settings, tmp_path):
    start, mark = backup(ledger, settings, "database"), ledger.stores.keys.mark()
    ledger.put("ann", b"one history")
    first = backup(ledger, settings, "database")
    start()
    ledger.stores.keys.set_mark(mark)
    ledger.put("ann", b"another")
    first()
    with pytest.raises(Unavailable, match="older than the log"):
        ledger.log_file("checkpoint")


@both_stacks
def test_recover_removes_restored_ciphertext(ledger, settings, stored):
    row, restore = row_of(ledger, stored[0].record), backup(ledger, settings, "blobs")
    ledger.shred(subject="leaves")
    restore()
    span = row.start, row.length
    assert any(b"".join(ledger.stores.blobs.read(row.blob, span)))
    ledger.recover()
    assert not any(b"".join(ledger.stores.blobs.read(row.blob, span)))
    assert ledger.get(stored[1].record) == b"kept"


@both_stacks
def test_an_old_key_store_exposes_a_key_until_rotation(ledger, settings, stored):
    row, restore = row_of(ledger, stored[0].record), backup(ledger, settings, "keys")
    key = key_of(ledger, row)
    ledger.shred(subject="leaves")
    restore()
    assert key_of(ledger, row) == key  # for whoever reads the store directly
    ledger.rotate_keys()
    ledger.rotate_keys()
    assert ledger.get(stored[1].record) == b"kept"
    restore()
    with pytest.raises(Unavailable, match=r"too old|different rotations"):
        key_of(ledger, row)


def test_old_secrets_or_an_empty_key_store_are_named_and_destroy_nothing(ledger, settings, stored):
    old = backup(ledger, settings, "secrets")
    ledger.rotate_keys()
    slots, secrets = ledger.stores.folder / "keys/slots", ledger.stores.folder / "secrets/wrapping"
    good = {path: path.read_bytes() for path in (slots, secrets)}
    for damage in (old, lambda: slots.write_bytes(b"")):
        damage()
        for call in (lambda: ledger.put("ann", b""), lambda: ledger.recover(new_log=True)):
            with pytest.raises(Unavailable, match="key store is damaged"):
                call()
        for path, data in good.items():
            path.write_bytes(data)
    assert ledger.get(stored[1].record) == b"kept"


def test_a_key_store_that_has_lost_keys_takes_no_records_until_that_is_settled(ledger, settings):
    old = backup(ledger, settings, "keys")
    record = ledger.put("ann", b"1").record
    newer = (ledger.stores.folder / "keys/slots").read_bytes()
    old()
    with pytest.raises(Unavailable, match="keys lost"):
        ledger.put("bob", b"")
    assert ledger.recover().keyless_records == 1
    (ledger.stores.folder / "keys/slots").write_bytes(newer)
    assert ledger.recover().keyless_records == 0
    assert [ledger.get(r) for r in (record, ledger.put("bob", b"2").record)] == [b"1", b"2"]
    old()
    assert ledger.recover(accept_loss=True).keyless_records == 2
    assert ledger.get(ledger.put("bob", b"3").record) == b"3"


def test_a_database_that_has_lost_only_a_fence_is_noticed(ledger, settings, stored):
    restore = backup(ledger, settings, "database")
    erasures.begin(ledger.stores, ErasureOrder("leaves"))
    restore()
    with pytest.raises(Unavailable, match="older than the log"):
        ledger.put("new", b"")


def test_a_new_log_that_was_cut_short_is_finished(ledger, settings, stored):
    restore = backup(ledger, settings, "database")
    ledger.shred(subject="leaves")
    restore()
    upkeep._start_new_log(ledger.stores)
    assert ledger.recover(new_log=True) == upkeep.Recovered(0, 0, 1, True)


@pytest.mark.parametrize("settings", ["servers"], indirect=True)
def test_a_writer_that_has_lost_the_lock_cannot_put_a_key_back(ledger, settings, stored):
    row = row_of(ledger, stored[0].record)
    stale = ledger.stores.keys._load(row.slot)
    path = f"{settings.vault_name}-keys/data/groups/{row.slot}"
    for subject in ("leaves", "stays"):
        ledger.shred(subject=subject)
        with pytest.raises(Unavailable, match="check-and-set"):
            ledger.stores.keys._store(row.slot, *stale)
        assert hvac.Client(settings.vault).read(f"{path}?version={stale[1]}") is None


@pytest.mark.parametrize("settings", ["servers"], indirect=True)
def test_a_deleted_wrapping_key_is_not_made_anew_in_silence(ledger, settings):
    vault, key = hvac.Client(settings.vault), f"{settings.vault_name}-wrapping/keys/records"
    vault.write_data(f"{key}/config", data={"deletion_allowed": True})
    vault.delete(key)
    with pytest.raises(Unavailable):
        ledger.put("ann", b"")
    assert vault.read(key) is None
