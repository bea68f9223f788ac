"""What a maker is given, and how its request's outcome reaches the log and the receipt."""

import shutil
import threading
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests import kit
from tests.ledger.test_models import Maker, register, states
from zkunlearn.circuits.envelope import parse
from zkunlearn.circuits.errors import Check, Rejected
from zkunlearn.circuits.keys import private_key
from zkunlearn.circuits.records import Request
from zkunlearn.circuits.requests import sign_request
from zkunlearn.ledger import (
    Ledger,
    Opening,
    Pending,
    Receipt,
    Recipe,
    Selection,
    check_receipt,
    models,
)
from zkunlearn.prover import unlearn
from zkunlearn.prover.guard import StepRefused
from zkunlearn.prover.settling import answer, settle
from zkunlearn.prover.workspace import Workspace
from zkunlearn.verifier import check_log, verify

STORED = Path(__file__).with_name("stored-market-v1")


@pytest.fixture
def market(ledger, space):
    ledger.maker = Maker()
    for subject in ("ann", "bob", "cy"):
        ledger.put(subject, subject.encode())
    register(ledger, space)
    return ledger


def verified(market, space):
    return verify(space.evidence, log=check_log(market.log_file, market.key))


def model_line(market, receipt):
    current = check_receipt(market.receipt(receipt.statement.erasure), market.key)
    return str(current.models[0])


@pytest.mark.parametrize(
    ("report", "words"),
    [
        ({}, "edited to the target (measured on the release), on the requester's signed word"),
        ({"basis": "copy"}, "edited to the target (a forecast"),
        ({"outcome": "fixed-size"}, "which had no target"),
        ({"outcome": "not-needed"}, "no edit needed"),
    ],
)
def test_a_receipt_says_the_outcome(market, space, report, words):
    market.maker = Maker(**report)
    verdict = check_receipt(settle(market, market.shred(subject="ann")), market.key)
    assert words in str(verdict)
    assert ("edited" in str(verdict)) == bool(verified(market, space).masked_weights)
    assert verdict.owed == ()


@pytest.mark.parametrize(
    "lie",
    [
        lambda report: None,
        lambda report: replace(report, outcome="edited"),
        lambda report: replace(report, basis="release"),
        lambda report: replace(report, records="ab" * 32),
    ],
    ids=["no report", "outcome", "basis", "records"],
)
def test_a_log_that_misstates_a_report(market, space, monkeypatch, lie):
    true = models.logged_report
    monkeypatch.setattr(models, "logged_report", lambda *given: lie(true(*given)))
    market.maker = Maker(outcome="not-needed", basis="copy")
    settle(market, market.shred(subject="ann"))
    with pytest.raises(Rejected, match="misstates what a request reports") as caught:
        verified(market, space)
    assert caught.value.check == Check.LOG_CHAIN


def test_the_maker_is_given_the_pending_requests(market, space):
    receipts = [market.shred(subject=subject) for subject in ("ann", "bob")]
    answer(market, space.root)
    market.shred(subject="cy")
    first = market.evidence(receipts[0].models[0].owed.request)
    assert [order.pending for order in market.maker.orders] == [[], [first], []]
    assert all("measured on the release)" in model_line(market, own) for own in receipts)


def test_a_measurement_that_the_operator_overtook_is_logged_as_a_forecast(market, space, rng):
    receipt = market.shred(subject="ann")
    unlearn(space.root, kit.request(space, kit.random_masks(space, rng)))
    answer(market, space.root)
    assert "a forecast" in model_line(market, receipt)
    assert verified(market, space).certificates == 2


def test_a_workspace_that_is_ahead_of_the_log(market, space, tmp_path):
    first = market.shred(subject="ann")
    (tmp_path / "asked").write_bytes(market.evidence(market.owed()[0].request))
    unlearn(space.root, tmp_path / "asked")
    second = market.shred(subject="bob")
    assert market.maker.orders[-1].pending == []
    assert states(market, first) == ["certified"]
    request = parse(market.evidence(second.models[0].owed.request), Request)
    assert request.header.follows == kit.history(space).latest.digest


def test_a_workspace_that_moves_on_while_the_request_is_made(market, space, rng):
    def maker(order):
        if not kit.history(space).steps:
            unlearn(space.root, kit.request(space, kit.random_masks(space, rng)))
        chain, report = kit.history(space), kit.report(records=order.commitment)
        digests = chain.enrollment.digest, chain.latest.digest
        return sign_request(chain.mask, *digests, kit.OPERATOR, report)

    market.maker = maker
    assert states(market, market.shred(subject="ann")) == ["awaiting certificate"]


def test_a_workspace_of_another_model_is_named(market, space, tmp_path, rng):
    other = kit.enrolled(tmp_path / "other", [(1, 2, 2)], rng)
    market.register(space.evidence, [], Recipe("some/model", __file__, workspace=str(other.root)))
    with pytest.raises(Pending, match="holds another model"):
        market.shred(subject="ann")


def test_of_two_erasures_at_once_one_is_searched_again_on_top_of_the_other(market, space):
    maker, both_searching = Maker(), threading.Barrier(2, timeout=30)

    def slow(order):
        if not order.pending:
            both_searching.wait()
        return maker(order)

    market.maker = slow
    thread = threading.Thread(target=market.shred, kwargs={"subject": "ann"})
    thread.start()
    market.shred(subject="bob")
    thread.join()
    assert [len(order.pending) for order in maker.orders] == [0, 0, 1]
    assert answer(market, space.root) == 2
    assert [own.report.basis for own in verified(market, space).answered] == ["release"] * 2


def test_a_request_that_is_always_overtaken_is_kept_in_the_end(market, space, rng):
    maker = Maker()

    def overtaken(order):
        unlearn(space.root, kit.request(space, kit.random_masks(space, rng)))
        return maker(order)

    market.maker = overtaken
    receipt = settle(market, market.shred(subject="ann"))
    assert len(maker.orders) == 3
    assert "a forecast" in model_line(market, receipt)


def test_a_version_1_ledger_and_workspace_take_further_deletions(tmp_path):
    stored = shutil.copytree(STORED, tmp_path / "stored")
    space, key = Workspace(stored / "workspace"), stored / "ledger/log.pub"
    assert (space.evidence / "enrollment.zku").read_bytes()[10] == 1
    old = check_receipt(Receipt.load(stored / "receipt.json"), key)
    assert "Its request states no outcome" in str(old)

    maker = Maker(private_key(stored / "throwaway-operator.key"))
    with Ledger(stored / "ledger", maker) as ledger:
        ledger.register(space.evidence, [], Recipe("a/b", __file__, workspace=str(space.root)))
        receipt = settle(ledger, ledger.shred(subject="stays"))
        log = check_log(ledger.log_file, key)
    (model,) = check_receipt(receipt, key, Opening.load(stored / "stays.json"), log).models
    assert (model.outcome, model.basis, model.covers_your_record) == ("edited", "release", True)
    verdict = verify(space.evidence, release=space.release, log=log, cache=False)
    assert [request.report is None for request in verdict.answered] == [True, True, False]
    assert str(verdict).count("states no outcome") == 2


def test_a_step_that_the_guard_refuses_stays_owed_and_holds_up_no_other_model(
    market, space, tmp_path, rng
):
    register(market, kit.enrolled(tmp_path / "other", [(1, 6, 10)], rng))
    makers = [Maker(drop=500_000), Maker()]
    market.maker = lambda order: makers.pop(0)(order)
    receipt = market.shred(subject="ann")
    with pytest.raises(StepRefused, match="stays owed"):
        settle(market, receipt)
    assert states(market, receipt) == ["awaiting certificate", "certified"]
    assert answer(market, market.recipe(market.owed()[0].enrollment).workspace, force=True) == 1
    assert market.owed() == []


def test_a_request_is_not_kept_if_the_lineage_grew_while_it_was_made(market, space):
    market.put("ann", b"in a later data set")
    later, maker = market.create_dataset(Selection()).id, Maker()

    def growing(order):
        market.register(space.evidence, [later])
        return maker(order)

    market.maker = growing
    with pytest.raises(Pending, match="lineage grew"):
        market.shred(subject="ann")
    (model,) = settle(market, market.shred(subject="ann")).models
    assert len(model.records) == 2
