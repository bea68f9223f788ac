"""What requests say of themselves, against a requester who holds a valid key and lies."""

import json
import shutil
from hashlib import sha256

import numpy as np
import pytest
from msgspec.structs import replace

from tests import kit
from tests.cli.commands import run
from zkunlearn.circuits import envelope
from zkunlearn.circuits.commitments import commit_records, opening_path, salted_digest
from zkunlearn.circuits.ezkl.engine import make_srs
from zkunlearn.circuits.records import MAX_INCLUDED, Request
from zkunlearn.prover import unlearn
from zkunlearn.prover.workspace import Workspace
from zkunlearn.verifier import Check, InputError, Rejected, verify

OTHER = "ab" * 32
NOT_NEEDED = kit.report(outcome="not-needed")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("reports") / "space"
    return kit.enrolled(root, [(1, 4, 12)], np.random.default_rng(1))


@pytest.fixture
def space(original, tmp_path):
    return Workspace(shutil.copytree(original.root, tmp_path / "space"))


def ask(space, name, weights, report):
    """A request file that masks the weights with these numbers."""
    masks = kit.no_masks(space)
    masks[0].flat[weights] = True
    return kit.request(space, masks, name, report=report)


def digest_of(path):
    return envelope.parse(path.read_bytes(), Request).digest


def stopped_by(space, path):
    """The check that fails. The verifier, the operator and the ledger all admit in this way."""
    with pytest.raises(Rejected) as caught:
        kit.history(space).admit([path.read_bytes()])
    return caught.value.check


def bases(space):
    return [request.report.basis for request in verify(space.evidence).answered]


@pytest.mark.parametrize(
    ("weights", "changes", "check"),
    [
        ([], {"outcome": "edited"}, Check.REPORT),
        ([], {"outcome": "fixed-size"}, Check.REPORT),
        ([0], {"outcome": "not-needed"}, Check.REPORT),
        ([], {"outcome": "not-needed", "reference": "none"}, Check.REPORT),
        ([0], {"outcome": "edited", "reference": "none"}, Check.REPORT),
        ([], {"outcome": "not-needed", "drop": -50_000}, Check.REPORT),
        ([], {"outcome": "not-needed", "includes": {OTHER: 0}}, Check.REPORT),
        ([0], {"time": "2027-02-30T12:00:00Z"}, Check.REPORT),
        ([0], {"time": "yesterday\x1b[2J"}, Check.FORMAT),
        ([0], {"outcome": "forgotten"}, Check.FORMAT),
        ([0], {"drop": 10**13}, Check.FORMAT),
        ([0], {"drop": 0.5}, Check.FORMAT),
        ([0], {"budget": -1}, Check.FORMAT),
        ([0], {"includes": {"no digest": 0}}, Check.FORMAT),
        ([0], {"includes": {f"{k:064x}": 0 for k in range(MAX_INCLUDED + 1)}}, Check.FORMAT),
    ],
)
def test_a_report_that_cannot_be_true(space, weights, changes, check):
    assert stopped_by(space, ask(space, "lie", weights, kit.report(**changes))) == check


def test_a_lying_report_is_rejected_even_if_the_operator_certifies_it(space):
    lie = ask(space, "lie", [], kit.report(outcome="edited"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Request, "check", lambda *_: None)
        unlearn(space.root, lie)
    with pytest.raises(Rejected, match="claims an edit, but its mask is empty"):
        verify(space.evidence)


@pytest.mark.parametrize(("weights", "report"), [([0], kit.report()), ([], None)])
def test_version_1_has_neither_reports_nor_empty_masks(space, weights, report):
    kit.relabel_as_version_1(path := ask(space, "old", weights, report))
    assert stopped_by(space, path) == Check.FORMAT


def test_a_request_cannot_include_one_that_was_no_longer_pending(space):
    unlearn(space.root, first := ask(space, "first", [0], kit.report()))
    late = ask(space, "late", [0, 1], kit.report(includes={digest_of(first): 0}))
    assert stopped_by(space, late) == Check.REPORT


@pytest.mark.parametrize("backend", ["sumcheck", "ezkl"])
def test_a_step_that_zeroes_nothing_proves_and_never_reads_as_an_edit(backend, tmp_path, rng):
    srs = make_srs(10) if backend == "ezkl" else None
    space = kit.enrolled(tmp_path / "space", [(1, 1, 2)], rng, srs=srs)
    (before,) = kit.steps(space)
    unlearn(space.root, ask(space, "asked", [], NOT_NEEDED))
    verdict = verify(space.evidence, release=space.release, srs=space.srs, cache=False)
    assert (verdict.backend, verdict.certificates, verdict.masked_weights) == (backend, 1, 0)
    assert np.array_equal(kit.steps(space)[0], before)
    assert "No weight was zeroed" in str(verdict)
    assert "no edit needed" in str(verdict)
    for words in ("edited", "added an update", "masked weights are zero"):
        assert words not in str(verdict)


def test_verify_says_each_requests_time_and_outcome(space):
    fixed = kit.report(outcome="fixed-size", reference="none", basis="copy", drop=-1000)
    for name, weights, report in [
        ("edited", [0], kit.report(drop=12_500)),
        ("not needed", [], NOT_NEEDED),
        ("fixed", [1], fixed),
        ("silent", [2], None),
    ]:
        unlearn(space.root, ask(space, name, weights, report))
    text = run("verify", space.evidence).stdout
    edited, not_needed, sized, silent = (line for line in text.splitlines() if "- step" in line)
    assert "2027-01-04T12:00:00Z: edited to the target (measured on the release)" in edited
    assert "accuracy on unseen data: -1.25 points" in edited
    assert "no edit needed" in not_needed
    assert "edited" not in not_needed
    assert "fixed size, which had no target (a forecast" in sized
    assert silent.endswith("states no outcome")
    assert "their signed word, which no proof backs" in text

    verdict = json.loads(run("verify", space.evidence, "--json").stdout)
    outcomes = [own["report"] and own["report"]["outcome"] for own in verdict["answered"]]
    assert outcomes == ["edited", "not-needed", "fixed-size", None]
    assert verdict["spent"] == 0.0115


class TestPendingRequests:
    @pytest.fixture
    def stacked(self, space):
        """Three requests, each searched on top of those before it."""
        paths = []
        for number, drop in enumerate((1000, 2000, 4000)):
            pending = kit.history(space).pending(path.read_bytes() for path in paths[-1:])
            report = kit.report(drop=drop, includes=pending.includes)
            paths.append(ask(space, f"request-{number}", range(number + 1), report))
        return paths

    def test_they_add_up_without_the_answered_masks_or_what_needs_no_edit(self, space):
        unlearn(space.root, ask(space, "answered", [9], kit.report(drop=500)))
        paths = [
            ask(space, "edit", [0, 1], kit.report(drop=1000)),
            ask(space, "silent", [1, 2], None),
            ask(space, "not needed", [], NOT_NEEDED),
        ]
        pending = kit.history(space).pending(path.read_bytes() for path in paths)
        assert pending.digests == tuple(map(digest_of, paths))
        assert pending.includes == {digest_of(paths[0]): 1000, digest_of(paths[1]): 0}
        assert (pending.mask.count(), pending.spent) == (3, 0.0015)

    def test_each_drop_counts_once_in_any_order(self, space, stacked):
        for path in reversed(stacked):
            unlearn(space.root, path, force=True)
            assert kit.history(space).spent == 0.007
        assert bases(space) == ["release"] * 3

    def test_answered_together_they_stay_measured(self, space, stacked):
        unlearn(space.root, *stacked)
        assert bases(space) == ["release"] * 3

    def test_what_is_answered_is_not_included_again(self, space, stacked):
        unlearn(space.root, stacked[0])
        pending = kit.history(space).pending([stacked[2].read_bytes()])
        assert set(pending.includes) == set(map(digest_of, stacked[1:]))

    def test_nobody_lowers_another_requests_drop(self, space):
        costly = ask(space, "costly", [0], kit.report(drop=9000))
        honest, liar = (
            ask(space, name, [0, 1], kit.report(includes={digest_of(costly): drop}))
            for name, drop in (("honest", 9000), ("liar", -9000))
        )
        history = kit.history(space)
        for paths in ([costly, liar], [honest, liar]):
            assert history.pending(path.read_bytes() for path in paths).spent == 0.009

    def test_a_measurement_that_another_edit_overtook_is_a_forecast(self, space):
        first, second = (ask(space, f"request-{k}", [k], kit.report()) for k in range(2))
        not_needed = ask(space, "not needed", [], NOT_NEEDED)
        for path in (first, second, not_needed):
            unlearn(space.root, path)
        assert bases(space) == ["release", "copy", "copy"]
        assert "another edit reached the release" in str(verify(space.evidence))

    def test_separate_edits_in_one_step_are_forecasts(self, space):
        unlearn(space.root, *(ask(space, f"request-{k}", [k], kit.report()) for k in range(2)))
        assert bases(space) == ["copy", "copy"]

    def test_a_request_that_needs_no_edit_overtakes_nothing(self, space):
        paths = [ask(space, "not needed", [], NOT_NEEDED), ask(space, "edit", [0], kit.report())]
        for path in paths:
            unlearn(space.root, path)
        assert bases(space) == ["release", "release"]


class TestOwnRecords:
    DIGESTS = tuple(sha256(name).digest() for name in (b"ann", b"bob", b"cy"))

    @pytest.fixture
    def asked(self, space):
        commitment, self.opening = commit_records(self.DIGESTS)
        path = ask(space, "asked", [0], kit.report(records=commitment))
        opening_path(path).write_bytes(self.opening.text())
        unlearn(space.root, path)
        return path

    def test_all_of_them_in_any_order_or_some(self, space, asked):
        whole = verify(space.evidence, request=asked, records=self.DIGESTS[::-1])
        assert "exactly your 3 record(s)" in str(whole)
        part = verify(space.evidence, request=asked, records=self.DIGESTS[:1] * 2)
        assert "your 1 record(s) are among the 3" in str(part)

    def test_the_commitment_confirms_no_guess(self, space, asked):
        assert commit_records(self.DIGESTS)[0] != self.opening.commitment()
        evidence = b"".join(kit.snapshot(space.evidence).values())
        assert not any(
            own.encode() in evidence for own in (self.opening.salt, *self.opening.records)
        )

    def test_a_record_that_was_left_out(self, space, asked):
        with pytest.raises(Rejected, match="does not commit to 1 of your 4") as caught:
            verify(space.evidence, request=asked, records=[*self.DIGESTS, bytes(32)])
        assert caught.value.check == Check.OWN_RECORDS

    def test_an_opening_to_which_a_record_was_added_later(self, space, asked):
        added = (*self.opening.records, salted_digest(self.opening.salt, bytes(32)))
        opening_path(asked).write_bytes(replace(self.opening, records=added).text())
        with pytest.raises(Rejected, match="not the one of this request"):
            verify(space.evidence, request=asked, records=[bytes(32)])

    def test_input_that_cannot_be_checked(self, space, asked):
        unlearn(space.root, silent := ask(space, "silent", [1], None))
        for options, words in [
            ({"records": self.DIGESTS}, "against a request"),
            ({"request": asked, "opening": asked}, "against records"),
            ({"request": asked, "records": []}, "no records to check"),
            ({"request": silent, "records": self.DIGESTS}, "commits to no records"),
            ({"request": asked, "records": self.DIGESTS, "opening": "absent"}, "give the opening"),
        ]:
            with pytest.raises(InputError, match=words):
                verify(space.evidence, **options)
        with pytest.raises(Rejected, match="is no opening of a request"):
            verify(space.evidence, request=asked, records=self.DIGESTS, opening=asked)
