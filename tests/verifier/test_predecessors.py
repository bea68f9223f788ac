"""The link to a model that was replaced, against an operator who misstates it."""

import json
import shutil

import numpy as np
import pytest
from msgspec.structs import replace

from tests import kit
from tests.cli.commands import run
from tests.verifier.test_chain import FIRST, OTHER, STORED, resign
from zkunlearn.circuits.evidence import ENROLLMENT, request_name
from zkunlearn.circuits.records import MAX_EARLIER_MODELS, MAX_EARLIER_REQUESTS
from zkunlearn.prover import unlearn
from zkunlearn.prover.enrollment import predecessor_of
from zkunlearn.prover.workspace import Workspace
from zkunlearn.verifier import Check, InputError, Rejected, verify
from zkunlearn.verifier.history import History


def successor(root, predecessor):
    return kit.enrolled(root, [(1, 2, 3)], np.random.default_rng(0), predecessor=predecessor)


@pytest.fixture(scope="module")
def claim():
    return predecessor_of(STORED / "evidence")


@pytest.fixture(scope="module")
def original(tmp_path_factory, claim):
    return successor(tmp_path_factory.mktemp("successor") / "space", claim)


@pytest.fixture
def space(original, tmp_path):
    return Workspace(shutil.copytree(original.root, tmp_path / "space"))


def with_model(claim, **changes):
    return replace(claim, models=(replace(claim.models[0], **changes),))


def many_requests(model, enrollment, count):
    listed = tuple(f"{number:064x}" for number in range(count))
    return replace(model, enrollment=enrollment, steps=count, requests=count, listed=listed)


def test_three_generations(space, rng, tmp_path):
    unlearn(space.root, kit.request(space, kit.random_masks(space, rng)))
    third = successor(tmp_path / "third", predecessor_of(space.evidence))
    text = run("verify", third.evidence).stdout
    assert "the operator's signed claim" in text
    assert "All 4 earlier deletion(s) are NO LONGER CERTIFIED" in text
    for earlier in (space.evidence, STORED / "evidence"):
        for request in verify(earlier).answered:
            assert f"no longer certified: request {request.digest}" in text
    assert text.index("the same operator key") < text.index("ANOTHER operator key")

    unlearn(space.root, kit.request(space, kit.random_masks(space, rng)))
    checked = ("verify", third.evidence, "--predecessor", space.evidence)
    assert "1 later step(s) that the link leaves out" in run(*checked).stdout
    found = json.loads(run(*checked, "--json").stdout)["predecessor"]
    assert (found["checked"], found["uncertified_requests"]) == (True, 4)
    assert [model["same_operator"] for model in found["models"]] == [True, False]


def test_an_earlier_models_request_is_not_answered_by_its_successor(space):
    with pytest.raises(Rejected, match="no longer certified") as caught:
        verify(space.evidence, request=STORED / "evidence" / request_name(1, 1))
    assert caught.value.check == Check.ANSWERED


def test_a_history_past_the_limits_is_still_counted(claim, tmp_path):
    model = claim.models[0]
    full = [many_requests(model, f"{k:064x}", 1) for k in range(1, MAX_EARLIER_MODELS)]
    full.insert(0, many_requests(model, OTHER, MAX_EARLIER_REQUESTS - len(full)))
    before = replace(claim, models=tuple(full), older_models=2, older_requests=5)
    space = successor(tmp_path / "second", before)
    masks = kit.random_masks(space, np.random.default_rng(0))
    unlearn(space.root, *(kit.request(space, masks, name) for name in "abc"))
    third = successor(tmp_path / "third", predecessor_of(space.evidence))
    found = verify(third.evidence, predecessor=space.evidence).predecessor
    assert (len(found.models), found.older_models) == (MAX_EARLIER_MODELS, 3)
    assert found.uncertified_requests == before.requests + 3
    assert sum(len(own.listed) for own in found.models) == MAX_EARLIER_REQUESTS
    assert "1 older request(s)" in "".join(found.lines())


IMPOSSIBLE = {
    "more steps than requests": lambda c: with_model(c, steps=4),
    "more requests than its steps hold": lambda c: with_model(c, requests=10**6),
    "steps without a certificate": lambda c: with_model(c, head=c.models[0].enrollment),
    "a request twice": lambda c: with_model(c, listed=(OTHER, OTHER)),
    "more listed than answered": lambda c: with_model(c, requests=2),
    "a model twice": lambda c: replace(c, models=c.models * 2),
    "requests of no model": lambda c: replace(c, older_requests=1),
}


@pytest.mark.parametrize("name", IMPOSSIBLE)
def test_a_history_that_contradicts_itself(space, claim, name):
    resign(space, ENROLLMENT, predecessor=IMPOSSIBLE[name](claim))
    with pytest.raises(Rejected) as caught:
        verify(space.evidence)
    assert caught.value.check == Check.PREDECESSOR


def test_too_many_listed_requests(space, claim):
    models = (*claim.models, many_requests(claim.models[0], OTHER, MAX_EARLIER_REQUESTS))
    resign(space, ENROLLMENT, predecessor=replace(claim, models=models))
    with pytest.raises(Rejected, match="earlier requests"):
        verify(space.evidence)


def test_version_1_has_no_predecessor(space):
    kit.relabel_as_version_1(space.evidence / ENROLLMENT)
    with pytest.raises(Rejected, match="format version 1 lacks"):
        History((space.evidence / ENROLLMENT).read_bytes())


FALSE = {
    "no link": lambda c: None,
    "another head": lambda c: with_model(c, head=OTHER),
    "more steps": lambda c: with_model(c, steps=3),
    "a deletion left out": lambda c: with_model(c, requests=2, listed=c.models[0].listed[:2]),
    "another operator": lambda c: with_model(c, operator=OTHER),
}


@pytest.mark.parametrize("name", FALSE)
def test_a_link_that_the_earlier_evidence_does_not_bear_out(claim, name, tmp_path):
    space = successor(tmp_path / "space", FALSE[name](claim))
    with pytest.raises(Rejected) as caught:
        verify(space.evidence, predecessor=STORED / "evidence")
    assert caught.value.check == Check.PREDECESSOR


def test_an_earlier_chain_with_a_false_proof_is_no_predecessor(space, rng, tmp_path):
    unlearn(space.root, kit.request(space, kit.random_masks(space, rng)))
    third = successor(tmp_path / "third", predecessor_of(space.evidence))
    resign(space, FIRST, body=kit.history(space).latest.body[:-32] + bytes(32))
    with pytest.raises(InputError, match="is not valid"):
        predecessor_of(space.evidence)
    with pytest.raises(Rejected, match="in the predecessor's evidence"):
        verify(third.evidence, predecessor=space.evidence)
