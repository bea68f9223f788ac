"""A ledger that lies in a receipt, an opening or its log, with its own key."""

import base64
import hashlib
from types import SimpleNamespace

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from tests import kit
from tests.ledger.test_models import Maker, register
from zkunlearn.circuits.errors import Check, InputError, Rejected
from zkunlearn.circuits.tlog import entries
from zkunlearn.circuits.tlog.merkle import Frontier, leaf_hash
from zkunlearn.circuits.tlog.notes import Checkpoint, LogSigner, open_checkpoint
from zkunlearn.circuits.tlog.tiles import encode_bundle
from zkunlearn.ledger import Ledger, Receipt, check_receipt, check_record
from zkunlearn.prover.settling import settle
from zkunlearn.verifier import check_log

A, B = "aa" * 32, "bb" * 32


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    root = tmp_path_factory.mktemp("receipts")
    with Ledger.create(root / "ledger", maker=Maker()) as ledger:
        ann, bob = ledger.put("ann", b"a"), ledger.put("bob", b"b")
        space = kit.enrolled(root / "space", [(1, 3, 3)], np.random.default_rng(0))
        register(ledger, space)
        untrained = ledger.put("ann", b"put after the export")
        early, other = ledger.shred(subject="ann"), ledger.shred(subject="bob")
        receipt, other = settle(ledger, early), ledger.receipt(other.statement.erasure)
        ledger.put("ann", b"again")
        summed = ledger.shred(subject="ann")
        signer = ledger.stores.signer(0)
    return SimpleNamespace(**locals(), key=signer.key)


def stopped_by(call, *arguments):
    with pytest.raises(Rejected) as caught:
        call(*arguments)
    return caught.value.check


def model(receipt, **changes):
    return replace(receipt, models=(replace(receipt.models[0], **changes),))


def settled_as(receipt, other):
    settled = other.models[0]
    return model(
        receipt,
        settled=settled.settled,
        settled_proof=settled.settled_proof,
        records=settled.records,
    )


def with_report(receipt, **changes):
    settled = receipt.models[0].settled
    return model(receipt, settled=replace(settled, report=replace(settled.report, **changes)))


LIES = {
    "another record": (
        lambda c: replace(
            c.receipt,
            statement=replace(c.receipt.statement, records=c.other.statement.records),
            models=(),
        ),
        Check.LOG_TREE,
    ),
    "an earlier erasure left out": (lambda c: replace(c.summed, earlier=()), Check.RECEIPT),
    "a model left out": (lambda c: replace(c.receipt, models=()), Check.RECEIPT),
    "a model twice": (lambda c: replace(c.receipt, models=c.receipt.models * 2), Check.RECEIPT),
    "another erasure's model": (lambda c: replace(c.receipt, models=c.other.models), Check.RECEIPT),
    "another request's answer": (lambda c: settled_as(c.receipt, c.other), Check.RECEIPT),
    "another model's withdrawal": (
        lambda c: model(c.receipt, settled=entries.Retrained(A, None), records=None),
        Check.RECEIPT,
    ),
    "a settlement that is not logged": (
        lambda c: model(c.receipt, settled=replace(c.receipt.models[0].settled, certificate=A)),
        Check.LOG_TREE,
    ),
    "a settlement without a proof": (lambda c: model(c.receipt, settled_proof=None), Check.FORMAT),
    "a debt that is not logged": (
        lambda c: model(c.early, owed=replace(c.early.models[0].owed, request=None)),
        Check.LOG_TREE,
    ),
    "a changed outcome": (
        lambda c: with_report(c.receipt, outcome="not-needed"),
        Check.LOG_TREE,
    ),
    "a report in format version 1": (lambda c: replace(c.receipt, version=1), Check.FORMAT),
    "a request's records left out": (lambda c: model(c.receipt, records=None), Check.RECEIPT),
    "another erasure's record in a request": (
        lambda c: model(c.receipt, records=(c.bob.index,)),
        Check.RECEIPT,
    ),
    "other records than a request commits to": (
        lambda c: model(c.receipt, records=(c.ann.index, c.untrained.index)),
        Check.RECEIPT,
    ),
    "records without an answer": (lambda c: model(c.early, records=(c.ann.index,)), Check.RECEIPT),
    "two checkpoints": (lambda c: settled_as(c.early, c.receipt), Check.RECEIPT),
}


@pytest.mark.parametrize("name", LIES)
def test_a_signed_receipt_that_the_log_does_not_back(case, name):
    lie, check = LIES[name]
    forged = lie(case)
    signed = replace(forged, signature=case.signer.private.sign(forged.signed_bytes()))
    assert stopped_by(check_receipt, signed, case.key) == check


def test_a_contributor_sees_whether_the_request_commits_to_their_record(case):
    trained, untrained, unasked = (
        check_receipt(case.receipt, case.key, opening)
        for opening in (case.ann, case.untrained, None)
    )
    covered = [verdict.models[0].covers_your_record for verdict in (trained, untrained, unasked)]
    assert covered == [True, False, None]
    assert "The request commits to your record" in str(trained)
    assert "does NOT commit to your record" in str(untrained)


def test_a_receipt_under_another_key_or_for_another_record(case):
    stranger = LogSigner(case.key.origin, Ed25519PrivateKey.generate()).key
    assert stopped_by(check_receipt, case.receipt, stranger) == Check.LOG_SIGNATURE
    assert stopped_by(check_receipt, case.receipt, case.key, case.bob) == Check.RECORD
    later = replace(case.receipt, time="2099-01-01T00:00:00Z")
    assert stopped_by(check_receipt, later, case.key) == Check.LOG_SIGNATURE


def test_any_changed_character_of_a_receipt_is_refused(case, tmp_path):
    data = case.receipt.encode()
    for at in range(0, len(data) - 6, 3):  # the last base64 digit has bits that mean nothing
        (tmp_path / "receipt").write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        with pytest.raises((Rejected, InputError)):
            check_receipt(Receipt.load(tmp_path / "receipt"), case.key)


def test_a_receipt_as_an_editor_saves_it(case, tmp_path):
    (tmp_path / "receipt").write_bytes(
        b"\xef\xbb\xbf" + case.receipt.text().replace(b"\n", b"\r\n")
    )
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbf" + f"{case.key}\r\n".encode())
    assert not check_receipt(Receipt.load(tmp_path / "receipt"), tmp_path / "key").owed


@pytest.mark.parametrize(
    ("data", "changes", "check"),
    [
        (b"other bytes", lambda c: {}, Check.RECORD),
        (b"a", lambda c: {"blind": c.bob.blind}, Check.RECORD),
        (b"a", lambda c: {"index": 1}, Check.RECORD),
        (b"a", lambda c: {"proof": None}, Check.RECORD),
        (b"a", lambda c: {"proof": c.bob.proof}, Check.LOG_TREE),
    ],
)
def test_a_false_opening(case, data, changes, check):
    opening = replace(case.ann, **changes(case))
    assert stopped_by(check_record, opening, hashlib.sha256(data).digest(), case.key) == check


def log_of(signer, logged, served=None):
    tree = Frontier()
    for entry in logged:
        tree.add(leaf_hash(entry))
    note = signer.sign(Checkpoint(tree.size, tree.root())).encode()
    return lambda path: note if path == "checkpoint" else encode_bundle(served or logged)


ENROLLED, STEP = entries.Enrolled(A).encode(), entries.Certified(A, 1, B).encode()
ASKED, ANSWER = entries.Requested(A, A).encode(), entries.Answered(A, A, B).encode()


@pytest.mark.parametrize(
    ("logged", "served", "check"),
    [
        ([ENROLLED, STEP], [ENROLLED, entries.Erased(A).encode()], Check.LOG_TREE),
        ([ENROLLED, STEP], [ENROLLED], Check.FORMAT),
        ([ENROLLED], [ENROLLED, STEP], Check.FORMAT),
        ([ENROLLED, STEP, entries.Certified(A, 1, A).encode()], None, Check.LOG_CHAIN),
        ([ENROLLED, STEP, ENROLLED], None, Check.LOG_CHAIN),
        ([STEP], None, Check.LOG_CHAIN),
        ([ENROLLED, STEP, ANSWER], None, Check.LOG_CHAIN),
        ([ENROLLED, ASKED, ANSWER], None, Check.LOG_CHAIN),
        ([ENROLLED, ASKED, STEP, ANSWER, ANSWER], None, Check.LOG_CHAIN),
        ([ENROLLED, entries.Owed(A, A, None).encode()], None, Check.LOG_CHAIN),
        ([ENROLLED[:-1] + b',"subject":"ann"}'], None, Check.FORMAT),
        ([ENROLLED, STEP.replace(b":", b": ")], None, Check.FORMAT),
    ],
)
def test_a_log_that_lies(case, logged, served, check):
    assert stopped_by(check_log, log_of(case.signer, logged, served), case.key) == check


def test_a_log_that_was_rewritten_or_cut_back(case):
    saved = check_log(log_of(case.signer, [ENROLLED, STEP]), case.key).checkpoint
    erased = entries.Erased(A).encode()
    assert check_log(log_of(case.signer, [ENROLLED, STEP, erased]), case.key, [saved])
    for logged in ([ENROLLED], [ENROLLED, erased], [ENROLLED, erased, STEP]):
        assert (
            stopped_by(check_log, log_of(case.signer, logged), case.key, [saved]) == Check.LOG_TREE
        )


def test_checkpoints(case):
    checkpoint, witness = (
        Checkpoint(5, bytes(32)),
        LogSigner("witness", Ed25519PrivateKey.generate()),
    )
    note, foreign = case.signer.sign(checkpoint), witness.sign(checkpoint)
    assert open_checkpoint(note + foreign.rpartition("\n\n")[2], case.key) == checkpoint
    renamed = (
        LogSigner("elsewhere", case.signer.private).sign(checkpoint).partition("\n\n")[0] + "\n"
    )
    signature = base64.b64encode(case.key.id + case.signer.private.sign(renamed.encode())).decode()
    for text, check in [
        (foreign, Check.LOG_SIGNATURE),
        (note.replace("\n5\n", "\n6\n"), Check.LOG_SIGNATURE),
        (f"{renamed}\n\u2014 {case.key.origin} {signature}\n", Check.LOG_SIGNATURE),
        (note[:-1], Check.FORMAT),
        (note[:-3] + "\n", Check.FORMAT),
        (note.replace("\n5", "\t\n5"), Check.FORMAT),
    ]:
        assert stopped_by(open_checkpoint, text, case.key) == check
