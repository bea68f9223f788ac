"""What a request says happened, and the inputs on which it refuses to say anything."""

import pytest
import torch
from torch import nn

from tests.unlearning.masks.cases import digits, mlp, noisy_table, scores, train_digits
from zkunlearn.circuits.errors import InputError
from zkunlearn.circuits.keys import keygen
from zkunlearn.prover import StepRefused, dry_run, guard, unlearn
from zkunlearn.unlearning import Released, request
from zkunlearn.unlearning.data import Samples
from zkunlearn.unlearning.signing import opening_path
from zkunlearn.verifier import verify


def easy_rows(case):
    return scores(case.model, case.data[:400]).argsort()[-60:-58]


def test_records_that_score_as_unseen_ones_do_are_not_edited(tmp_path):
    case = digits()
    weights = (case.enrolled(tmp_path) / "release/editable.data").read_bytes()
    made = case.delete(tmp_path, easy_rows(case))
    verdict = verify(tmp_path / "evidence", release=tmp_path / "release")
    assert (made.outcome, made.masked, verdict.masked_weights) == ("not-needed", 0, 0)
    assert (tmp_path / "release/editable.data").read_bytes() == weights
    assert "edited" not in " ".join(made.summary()).lower()


def test_a_reference_that_cannot_tell_never_says_that_no_edit_is_needed(tmp_path):
    case = digits()
    case.enrolled(tmp_path)
    easy, few = case.data[easy_rows(case)], case.retain[:3].pair
    assert request(tmp_path, None, easy.pair, few).outcome == "edited"
    unlikely = easy.x, case.model(easy.x).argmin(1)
    with pytest.raises(InputError, match="reference is too weak"):
        request(tmp_path, None, unlikely, few)


def test_forget_records_that_are_also_in_the_retain_data_teach_no_reference(tmp_path):
    case = digits(0.15)
    wrong = case.enrolled(tmp_path) and case.data[case.wrong][:3]
    made = request(tmp_path, None, wrong.pair, case.data.pair, train=train_digits)
    assert made.forget_accuracy == (1, 0)


def test_a_copy_that_was_not_trained_on_the_records_is_refused(tmp_path):
    case = digits(0.15)
    evidence, data = case.enrolled(tmp_path) / "evidence", (case.data[:60].pair, case.retain.pair)
    torch.manual_seed(0)
    untrained = mlp(64, 256, 10)
    untrained[0].weight.data *= 10  # to the enrolled scale
    with pytest.raises(InputError, match="no better than chance"):
        request(evidence, untrained, *data, holdout=case.holdout.pair)
    with pytest.raises(InputError, match="was not trained on them"):
        request(evidence, train_digits(*case.data[60:].pair), *data, holdout=case.holdout.pair)


def test_a_copy_that_never_saw_one_wrong_label_is_refused(tmp_path):
    case = digits(0.15)
    wrong, evidence = case.data[case.wrong][:1], case.enrolled(tmp_path) / "evidence"
    with pytest.raises(InputError, match="was not trained on them"):
        request(evidence, train_digits(*case.retain.pair), wrong.pair, case.retain.pair)


def test_the_trained_model_is_no_base(tmp_path):
    case = digits(0.15)
    case.delete(case.enrolled(tmp_path), slice(4))
    with pytest.raises(InputError, match="from before training"):
        case.ask(tmp_path, slice(4, 20), base=case.model)


def test_forget_records_among_the_holdout_data_change_nothing(tmp_path):
    case = digits(0.15)
    rows = case.enrolled(tmp_path) and case.wrong.nonzero()[:3, 0]
    mixed = Samples.joined([case.data[rows], case.retain[:100], case.holdout])
    clean, found = (case.ask(tmp_path, rows, holdout=own.pair) for own in (case.holdout, mixed))
    assert found.forget_accuracy == clean.forget_accuracy == (1, 0)
    assert found.retain_accuracy[0] == pytest.approx(clean.retain_accuracy[0])


def test_a_cost_that_too_few_records_cannot_show_is_not_claimed(tmp_path):
    case = digits(0.15)
    row = case.enrolled(tmp_path) and case.data[case.wrong][:1]
    made = request(tmp_path, None, row.pair, case.retain[:5].pair)
    assert "too few records" in made.summary()[-1]


def test_a_workspace_takes_only_the_architecture_from_a_model(tmp_path):
    case = digits(0.15)
    data = case.enrolled(tmp_path) and (case.data[:8].pair, case.retain.pair)
    torch.manual_seed(0)
    made = [
        request(tmp_path, m, *data, holdout=case.holdout.pair) for m in (None, mlp(64, 256, 10))
    ]
    assert made[0].forget_accuracy == made[1].forget_accuracy
    other = mlp(64, 256, 10)
    other[1] = nn.Tanh()
    with pytest.raises(InputError, match="other scores than the release"):
        request(tmp_path, other, *data)


def test_a_request_carries_the_pending_masks_and_applies_none_unasked(tmp_path):
    case = noisy_table()
    case.enrolled(tmp_path)
    first, second = (case.ask(tmp_path, slice(k, k + 20), tmp_path / f"{k}.zku") for k in (0, 20))
    with pytest.raises(StepRefused, match="carry the masks of 1 other"):
        unlearn(tmp_path, tmp_path / "20.zku")
    assert unlearn(tmp_path, tmp_path / "20.zku", force=True).masked == first.masked + second.masked
    found = Released(tmp_path / "release").accuracy(case.data[20:40].pair)
    assert found == pytest.approx(second.forget_accuracy[1])
    assert unlearn(tmp_path, tmp_path / "0.zku").newly_masked == 0


def test_only_searched_requests_for_this_model_count_as_pending(tmp_path):
    case, space, other = noisy_table(), tmp_path / "space", tmp_path / "other"
    case.ask(case.enrolled(other), slice(10), tmp_path / "foreign")
    case.ask(case.enrolled(space), slice(10), tmp_path / "fixed", fraction=0.01)
    (tmp_path / "broken").write_bytes(b"zkunlearnR")
    assert case.ask(space, slice(10), tmp_path / "first").pending == 0
    assert case.ask(space, slice(10, 20), tmp_path / "alone", pending=()).pending == 0
    assert case.ask(space, slice(10, 20), pending=[tmp_path / "fixed"]).pending == 1
    with pytest.raises(InputError, match="foreign: the request is for another"):
        case.ask(space, slice(10, 20), pending=[tmp_path / "foreign"])


def test_no_edit_is_needed_beside_a_pending_request_too(tmp_path):
    case = digits()
    hardest = scores(case.model, case.data[:400]).argsort()[:2]
    assert case.ask(case.enrolled(tmp_path), hardest, tmp_path / "first").outcome == "edited"
    made = case.ask(tmp_path, easy_rows(case), tmp_path / "second")
    assert (made.outcome, made.pending) == ("not-needed", 0)
    assert unlearn(tmp_path, tmp_path / "second").masked == 0


def test_an_earlier_opening_is_kept_when_its_file_name_is_used_again(tmp_path):
    case = digits()
    first = case.delete(case.enrolled(tmp_path), slice(4))
    second = case.delete(tmp_path, slice(4, 8))
    assert opening_path(tmp_path / "asked").read_bytes() == second.opening.text()
    assert first.opening.text() in {path.read_bytes() for path in tmp_path.glob("asked*")}
    assert opening_path(tmp_path / "asked").stat().st_mode & 0o077 == 0


def test_only_the_operators_own_measurement_loosens_the_guard(tmp_path, monkeypatch):
    monkeypatch.setattr(guard, "MOST_CHANGED_PREDICTIONS", -1)  # the plain limit refuses everything
    case, space = noisy_table(), tmp_path / "space"
    keys = {name: tmp_path / name for name in ("operator", "market")}
    case.enrolled(space, key=keys["operator"], requesters=[*map(keygen, keys.values())])

    def asked(name, rows, key="operator", **options):
        case.ask(space, rows, tmp_path / f"{name}.zku", key=keys[key], pending=(), **options)
        return tmp_path / f"{name}.zku"

    first, second = asked("first", slice(10)), asked("second", slice(10, 20))
    assert dry_run(space, first).refusal is None
    assert dry_run(space, first, second).refusal  # nobody measured the two together
    assert dry_run(space, asked("foreign", slice(10), "market")).refusal
    assert dry_run(space, asked("blind", slice(10), holdout=None, max_drop=0.2)).refusal
    unlearn(space, first)
    assert dry_run(space, second).refusal  # it was measured on the release before this one
