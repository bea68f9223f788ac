"""Lineage, requests, certificates and what stays owed."""

import shutil
import threading

import numpy as np
import pytest
from msgspec.structs import replace

from tests import kit
from tests.ledger.both import both_stacks
from tests.ledger.servers import until
from tests.verifier.test_chain import FIRST, resign
from zkunlearn.circuits.errors import CannotForget, Check, InputError, Rejected
from zkunlearn.circuits.evidence import ENROLLMENT, EvidenceFolder
from zkunlearn.circuits.mask import Mask
from zkunlearn.circuits.requests import sign_request
from zkunlearn.ledger import Conflict, Gone, Pending, Recipe, Selection, check_receipt, resuming
from zkunlearn.ledger.api import enrollment_digest
from zkunlearn.ledger.messages import ErasureOrder, Step, Withdrawal, withdrawal_bytes
from zkunlearn.ledger.stores import log
from zkunlearn.prover import unlearn
from zkunlearn.prover.settling import answer, settle
from zkunlearn.prover.workspace import Workspace
from zkunlearn.verifier import check_log, verify


class Maker:
    """Masks a few weights on top of the pending ones, and notes what it was given."""

    def __init__(self, key=kit.OPERATOR, **report):
        self.seen, self.orders, self.key, self.report = [], [], key, report

    def __call__(self, order):
        self.seen.append(sorted(order.records))
        self.orders.append(order)
        chain = kit.History.read(EvidenceFolder(order.evidence))
        tensors, pending = chain.enrollment.header.tensors, chain.pending(order.pending)
        masks = [np.arange(t.size) % 7 == len(self.seen) for t in tensors]
        mask, includes = Mask.of(tensors, masks) | pending.mask, pending.includes
        if self.report.get("outcome") == "not-needed":
            mask, includes = Mask.empty(tensors), {}
        report = kit.report(**{"records": order.commitment, "includes": includes} | self.report)
        return sign_request(mask, chain.enrollment.digest, chain.latest.digest, self.key, report)


def failing(error):
    def maker(*_):
        raise error

    return maker


def register(ledger, space, selection=None):
    recipe = Recipe("some/model", __file__, workspace=str(space.root))
    dataset = ledger.create_dataset(selection or Selection())
    return ledger.register(space.evidence, [dataset.id], recipe).enrollment


def states(ledger, receipt):
    current = ledger.receipt(receipt.statement.erasure)
    return [model.state for model in check_receipt(current, ledger.key).models]


@pytest.fixture
def market(ledger, space):
    ledger.maker = Maker()
    for subject, data in (("ann", b"a1"), ("ann", b"a2"), ("bob", b"b")):
        ledger.put(subject, data)
    register(ledger, space)
    return ledger


@both_stacks
def test_all_three_deletes(market, space, tmp_path):
    market.put("ann", b"put after the export, so in no model")
    receipt = market.shred(subject="ann")
    assert market.maker.seen == [[b"a1", b"a2"]]
    waiting = check_receipt(receipt, market.key)
    assert (waiting.records, waiting.owed) == (3, (enrollment_digest(space.evidence),))
    assert "STILL OWED" in str(waiting)

    done = check_receipt(settle(market, receipt), market.key)
    verdict = verify(space.evidence, log=check_log(market.log_file, market.key))
    assert (done.owed, done.models[0].certificate, market.owed()) == ((), verdict.head, [])
    assert "model deletion" not in f"{waiting}{done}".lower()
    market.fetch_evidence(verdict.enrollment, tmp_path / "fetched")
    assert kit.snapshot(tmp_path / "fetched") == kit.snapshot(space.evidence)


def test_only_the_models_that_were_trained_on_a_record_are_owed(market, space, tmp_path, rng):
    other = kit.enrolled(tmp_path / "other", [(1, 3, 3)], rng)
    register(market, other, Selection(["bob"]))
    assert len(market.shred(subject="ann").models) == 1
    assert len(market.shred(subject="bob").models) == 2
    assert answer(market, space.root) == 2
    assert verify(space.evidence).certificates == 1
    assert [debt.enrollment for debt in market.owed()] == [enrollment_digest(other.evidence)]


def test_a_failed_request_holds_the_shred_until_it_is_mended(market):
    record, market.maker = market.put("ann", b"").record, failing(FileNotFoundError("retain.npz"))
    with pytest.raises(Pending, match=r"retain\.npz"):
        market.shred(subject="ann")
    with pytest.raises(Gone):
        market.get(record)
    assert len(resuming.resume(market)) == 1
    market.maker = Maker()
    assert resuming.resume(market) == []
    assert states(market, market.shred(subject="ann")) == ["awaiting certificate"]
    assert market.maker.seen == [[b"a1", b"a2"]]


def test_a_request_that_was_made_is_kept_when_another_fails(market, tmp_path, rng):
    register(market, kit.enrolled(tmp_path / "other", [(1, 3, 3)], rng))
    maker, calls = Maker(), iter([True, False, True])
    market.maker = lambda *arguments: maker(*arguments) if next(calls) else 1 / 0
    with pytest.raises(Pending):
        market.shred(subject="ann")
    assert states(market, market.shred(subject="ann")) == ["awaiting certificate"] * 2
    assert len(maker.seen) == 2


def test_a_subjects_shred_waits_for_its_single_records_too(market):
    (first, *_), market.maker = (
        market.page(market.create_dataset(Selection(["ann"])).id).items,
        None,
    )
    with pytest.raises(Pending):
        market.shred(record=first.id)
    receipt = market.shred(subject="ann", deadline=0)
    assert states(market, receipt) == ["awaiting retraining"] * 2
    assert len(list(market.stores.keys.places())) == 1


@pytest.mark.parametrize(
    "maker",
    [None, failing(OSError()), Maker(kit.STRANGER), Maker(records="ab" * 32), lambda *_: b"junk"],
)
def test_past_the_deadline_it_shreds_anyway(market, maker):
    market.maker = maker
    with pytest.raises(Pending):
        market.shred(subject="ann")
    assert states(market, market.shred(subject="ann", deadline=0)) == ["awaiting retraining"]
    assert len(list(market.stores.keys.places())) == 1


def test_a_maker_that_hangs_does_not_hold_the_shred(market):
    release = threading.Event()
    market.maker = lambda *_: release.wait()
    assert states(market, market.shred(subject="ann", deadline=0.3)) == ["awaiting retraining"]
    release.set()


def test_no_last_look_begins_after_the_deadline(market):
    looks = []
    with pytest.raises(Pending):
        market.erase(ErasureOrder("ann"), lambda *_: 1 / 0)
    assert market.erase(ErasureOrder("ann", deadline=0), lambda *_: looks.append(1)).shredded
    assert looks == []


def test_a_server_keeps_deadlines_by_itself(market):
    market.maker = failing(OSError())
    erasure = resuming.start(market, ErasureOrder("ann", deadline=1.5))
    with resuming.in_background(market):
        assert until(lambda: market.erasure(erasure.id).shredded)


def test_retraining_settles_what_no_request_can(market, space, tmp_path, rng):
    market.maker, old = (
        failing(CannotForget("it would wreck the model")),
        enrollment_digest(space.evidence),
    )
    stale = market.create_dataset(Selection())
    receipt = market.shred(subject="ann")
    assert [debt.request for debt in market.owed()] == [None]

    late, fresh = (kit.enrolled(tmp_path / name, [(1, 2, 2)], rng) for name in ("late", "fresh"))
    tainted, clean = market.register(late.evidence, [stale.id]).enrollment, register(market, fresh)
    assert states(market, receipt) == ["awaiting retraining"] * 2
    with pytest.raises(Conflict, match="same erasures"):
        market.withdraw(old, tainted, kit.OPERATOR)
    with pytest.raises(Rejected, match="only the model's operator"):
        market.withdraw(old, clean, kit.STRANGER)
    market.withdraw(old, clean, kit.OPERATOR)
    assert states(market, receipt) == ["retrained", "awaiting retraining"]
    with pytest.raises(Conflict, match="withdrawn"):
        register(market, space)
    assert "WITHDRAWN" in str(verify(space.evidence, log=check_log(market.log_file, market.key)))


def test_another_method_settles_as_the_operators_word(market, space):
    model, receipt = enrollment_digest(space.evidence), market.shred(subject="ann")
    for name in ("Ann's data", "ngp\n", ""):
        with pytest.raises(InputError, match="goes on the log"):
            market.withdraw(model, None, kit.OPERATOR, method=name)
    for signed, claimed in (("ascent", "sisa"), ("ascent", None), (None, "sisa")):
        signature = kit.OPERATOR.sign(withdrawal_bytes(model, None, signed))
        with pytest.raises(Rejected, match="only the model's operator"):
            market.submit_withdrawal(model, Withdrawal(None, signature, claimed))
    market.withdraw(model, None, kit.OPERATOR, method="ngp+warp")
    log = check_log(market.log_file, market.key)
    verdict = check_receipt(market.receipt(receipt.statement.erasure), market.key, log=log)
    assert "unlearned by ngp+warp, on its operator's signed word. No proof" in str(verdict)
    assert (verdict.owed, market.owed(), log.withdrawn) == ((), [], {model})


def test_more_lineage_reopens_a_debt_that_its_request_may_not_cover(market, space):
    same = market.create_dataset(Selection())
    market.put("ann", b"a3")
    later = market.create_dataset(Selection())
    receipt = settle(market, market.shred(subject="ann"))
    market.register(space.evidence, [same.id])
    assert states(market, receipt) == ["certified"]
    market.register(space.evidence, [later.id])
    with pytest.raises(Rejected, match="other models are owed"):
        check_receipt(receipt, market.key, log=check_log(market.log_file, market.key))
    assert states(market, receipt) == ["awaiting retraining"]


class TestCertificates:
    def test_a_false_proof_is_not_accepted(self, market, space, rng):
        unlearn(space.root, kit.request(space, kit.random_masks(space, rng)))
        body = kit.history(space).latest.body
        resign(space, FIRST, body=body[:-32] + bytes(32))
        with pytest.raises(Rejected) as caught:
            market.submit(space.evidence)
        assert caught.value.check == Check.OPENING
        assert market.model(enrollment_digest(space.evidence)).chain == []

    def test_a_false_enrollment_is_not_accepted(self, ledger, space):
        resign(space, ENROLLMENT, model="00" * 32)
        with pytest.raises(Rejected):
            ledger.register(space.evidence, [])

    def test_a_fork_is_refused_and_does_not_verify(self, market, space, rng, tmp_path):
        fork, stale = (Workspace(shutil.copytree(space.root, tmp_path / n)) for n in ("f", "s"))
        for own in (space, fork):
            unlearn(own.root, kit.request(own, kit.random_masks(own, rng)))
        assert market.submit(space.evidence) == market.submit(space.evidence)
        folder = EvidenceFolder(fork.evidence)
        with pytest.raises(Conflict, match="one chain"):
            market.submit(fork.evidence)
        with pytest.raises(Conflict, match="one chain"):
            market.submit_step(Step(folder.certificate(1), list(folder.requests(1))))

        read, unknown = (
            check_log(market.log_file, market.key),
            kit.enrolled(tmp_path / "u", [(1, 1, 1)], rng),
        )
        for own, words in (
            (fork, "not on the log"),
            (stale, "later certificate"),
            (unknown, "enrollment"),
        ):
            with pytest.raises(Rejected, match=words) as caught:
                verify(own.evidence, log=read)
            assert caught.value.check == Check.LOG_CHAIN

    def test_a_log_that_credits_a_certificate_with_another_request(self, market, space):
        (done,), (waiting,) = (
            settle(market, market.shred(subject="ann")).models,
            market.shred(subject="bob").models,
        )
        with market.stores.writing() as db:
            log.append(db, [replace(done.settled, request=waiting.owed.request)])
        with pytest.raises(Rejected, match="misstates"):
            verify(space.evidence, log=check_log(market.log_file, market.key))

    def test_a_certificate_that_was_never_submitted_is_picked_up(self, market, space, tmp_path):
        receipt = market.shred(subject="ann")
        (tmp_path / "asked").write_bytes(market.evidence(market.owed()[0].request))
        unlearn(space.root, tmp_path / "asked")
        assert answer(market, space.root) == 0
        assert states(market, receipt) == ["certified"]


def test_a_recipe_is_checked_when_it_is_registered(ledger, space):
    with pytest.raises(InputError, match="fraction"):
        ledger.register(space.evidence, [], Recipe("a/b", __file__, fraction=5))
    with pytest.raises(InputError, match=r"absent\.npz does not exist"):
        ledger.register(space.evidence, [], replace(Recipe("a/b", __file__), holdout="absent.npz"))
