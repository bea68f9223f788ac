"""Single records are forgotten as retraining would forget them, on the released ONNX file."""

import pytest
import torch
from torch import nn

from tests.unlearning.masks.cases import auc, digits, fit, noisy_table, scores, train_digits
from zkunlearn.circuits.errors import CannotForget, InputError
from zkunlearn.prover import unlearn
from zkunlearn.unlearning import Fisher, Released, enroll, request
from zkunlearn.unlearning.data import Samples
from zkunlearn.unlearning.masks import job
from zkunlearn.verifier import verify


def released(space):
    return Released(space / "release")


def subject(number, each=4):
    return slice(each * number, each * (number + 1))


def test_forty_subjects_leave_and_the_model_stays_useful(tmp_path):
    case = digits()
    before = released(case.enrolled(tmp_path)).accuracy(case.test.pair)
    outcomes = {case.delete(tmp_path, subject(k)).outcome for k in range(40)}
    assert outcomes == {"edited", "not-needed"}
    assert released(tmp_path).accuracy(case.test.pair) >= before - 0.015
    assert verify(tmp_path / "evidence", release=tmp_path / "release").certificates == 40


@pytest.mark.parametrize("on_copy", [False, True])
def test_wrong_labels_stay_forgotten_after_later_deletions(tmp_path, on_copy):
    case = digits(0.15)
    before, wrong = released(case.enrolled(tmp_path)), case.data[:100][case.wrong[:100]]
    source = (tmp_path / "evidence", case.model) if on_copy else (tmp_path, None)
    for k in range(25):
        data = case.data[subject(k)].pair, case.retain.pair
        request(*source, *data, tmp_path / "asked", holdout=case.holdout.pair)
        unlearn(tmp_path, tmp_path / "asked")
    assert before.accuracy(wrong.pair) > 0.9
    assert released(tmp_path).accuracy(wrong.pair) <= 0.15
    assert released(tmp_path).accuracy(case.test.pair) > before.accuracy(case.test.pair) - 0.04


@pytest.mark.parametrize("one_step", [False, True])
def test_many_requests_end_at_the_level_of_unseen_records(tmp_path, one_step):
    case, paths = noisy_table(), [tmp_path / f"{k}.zku" for k in range(15)]
    before = released(case.enrolled(tmp_path))
    for k, path in enumerate(paths):
        made = case.ask(tmp_path, subject(k, 10), path, max_drop=0.06)  # 15% of the records go
        assert made.pending == (k if one_step else 0)
        if not one_step:
            unlearn(tmp_path, path)
    if one_step:
        unlearn(tmp_path, *paths)
    after, gone = released(tmp_path), case.data[:150]
    assert auc(before.logits, gone, case.test) > 0.7
    assert auc(after.logits, gone, case.test) == pytest.approx(0.5, abs=0.06)
    assert after.accuracy(gone.pair) == pytest.approx(after.accuracy(case.test.pair), abs=0.1)
    assert {one.report.basis for one in verify(tmp_path / "evidence").answered} == {"release"}


def test_three_hundred_records_stand_out_to_no_simple_attack(tmp_path):
    case = noisy_table()
    before = released(case.enrolled(tmp_path)).accuracy(case.test.pair)
    case.delete(tmp_path, slice(300), max_drop=0.06)
    for attack in ("loss", "confidence", "entropy"):
        found = auc(released(tmp_path).logits, case.data[:300], case.test, attack)
        assert found == pytest.approx(0.5, abs=0.06)
    assert released(tmp_path).accuracy(case.test.pair) > before - 0.06


def test_the_figures_on_a_workspace_are_the_outcome(tmp_path):
    case = noisy_table()
    case.delete(case.enrolled(tmp_path), slice(20))
    made, after = case.delete(tmp_path, slice(20, 60)), released(tmp_path)
    assert made.forget_accuracy[1] == pytest.approx(after.accuracy(case.data[20:60].pair))
    assert made.retain_accuracy[1] == pytest.approx(after.accuracy(case.holdout.pair), abs=0.002)
    assert "Measured on the release" in "\n".join(made.summary())


@pytest.mark.parametrize("retained", [1, 5, 40])
@pytest.mark.parametrize("with_holdout", [False, True])
def test_one_row_goes_with_little_retain_data_and_takes_no_class_along(
    tmp_path, retained, with_holdout
):
    case = digits(0.15)
    before, row = released(case.enrolled(tmp_path)), case.data[case.wrong][:1]
    holdout = case.holdout.pair if with_holdout else None
    data = row.pair, case.retain[:retained].pair
    made = request(tmp_path, None, *data, tmp_path / "asked", holdout=holdout)
    unlearn(tmp_path, tmp_path / "asked")
    assert not made.whole_class
    assert (before.accuracy(row.pair), released(tmp_path).accuracy(row.pair)) == (1, 0)
    assert released(tmp_path).accuracy(case.test.pair) > before.accuracy(case.test.pair) - 0.03


@pytest.mark.parametrize("outputs", [1, 2])
def test_a_regression_forgets_its_targets(tmp_path, outputs):
    case = noisy_table(outputs)
    before, gone = released(case.enrolled(tmp_path)), case.data[:60]
    made = case.delete(tmp_path, slice(60))
    after = released(tmp_path)
    assert auc(before.logits, gone, case.test) > 0.9
    assert auc(after.logits, gone, case.test) == pytest.approx(0.5, abs=0.12)
    assert after.accuracy(case.test.pair) > before.accuracy(case.test.pair) - 0.05
    assert "R squared" in "\n".join(made.summary())


def test_a_retrained_reference_brings_each_record_nearer_to_it(tmp_path):
    case, gone = digits(0.15), digits(0.15).data[:40]
    case.enrolled(tmp_path)
    staying, options = case.data[40:], {"holdout": case.holdout.pair, "train": train_digits}
    made = request(tmp_path, None, gone.pair, staying.pair, tmp_path / "asked", **options)
    unlearn(tmp_path, tmp_path / "asked")
    truth = scores(train_digits(*staying.pair), gone)
    gaps = [
        (scores(run, gone) - truth).clamp(min=0).mean()
        for run in (case.model, released(tmp_path).logits)
    ]
    assert made.reference == "retrained"
    assert gaps[1] < gaps[0] / 4


@pytest.mark.parametrize("head", [10, 3])
def test_a_base_is_the_reference_with_or_without_the_same_head(tmp_path, head):
    case = digits(0.15)
    torch.manual_seed(0)
    base = train_digits(*digits().data[400:].pair)
    base[2] = base[2] if head == 10 else nn.Linear(256, head)
    made = case.delete(case.enrolled(tmp_path), slice(60), base=base)
    assert made.reference == "base"
    assert released(tmp_path).accuracy(case.data[:60][case.wrong[:60]].pair) == 0


def test_records_unlike_all_others_lose_labels_that_nothing_vouches_for(tmp_path):
    case = digits()
    torch.manual_seed(0)
    odd = Samples(2 * torch.rand(5, 64), torch.arange(5))
    model = train_digits(*Samples.joined([odd, case.retain]).pair)
    enroll(model, case.retain.x, tmp_path)
    request(tmp_path, None, odd.pair, case.retain.pair, tmp_path / "a", holdout=case.holdout.pair)
    unlearn(tmp_path, tmp_path / "a")
    assert scores(model, odd).sigmoid().min() > 0.99
    assert scores(released(tmp_path).logits, odd).sigmoid().max() < 0.5


def test_a_head_on_a_frozen_encoder_is_what_forgets(tmp_path):
    case = digits(0.15)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 1024).requires_grad_(False), nn.ReLU(), nn.Linear(1024, 10))
    fit(model, *case.data.pair, steps=600, rate=0.03)
    wrong = case.data[:60][case.wrong[:60]]
    assert [t.name for t in enroll(model, case.data.x, tmp_path).tensors] == ["2.weight"]
    assert released(tmp_path).accuracy(wrong.pair) > 0.7
    case.delete(tmp_path, slice(60))
    assert released(tmp_path).accuracy(wrong.pair) <= 0.15


@pytest.mark.parametrize("options", [{"fisher": Fisher()}, {}])
def test_fisher_blocks_and_the_papers_ranking_reach_the_targets_too(tmp_path, options):
    case = digits(0.15)
    case.enrolled(tmp_path, **options)
    wrong = case.wrong.nonzero()[:2, 0]
    case.delete(tmp_path, wrong, score="compensated" if options else "zk-apex", max_drop=0.1)
    assert released(tmp_path).accuracy(case.data[wrong].pair) == 0


def test_the_budget_counts_from_the_enrolled_model_and_ends_the_chain(tmp_path):
    case = noisy_table()
    start = released(case.enrolled(tmp_path)).accuracy(case.holdout.pair)
    data = case.data[:10].pair, case.retain.pair
    for fraction in (0.15, 0.15):
        request(tmp_path, None, *data, tmp_path / "a", holdout=case.holdout.pair, fraction=fraction)
        unlearn(tmp_path, tmp_path / "a", force=True)
    lost = start - released(tmp_path).accuracy(case.holdout.pair)
    assert lost > 0.06
    assert verify(tmp_path / "evidence").spent == pytest.approx(lost, abs=0.003)
    for source in ((tmp_path, None), (tmp_path / "evidence", case.model)):
        with pytest.raises(CannotForget, match=r"^retrain: .*--method retrain.*enroll .*--after"):
            request(
                *source, case.data[10:40].pair, data[1], tmp_path / "b", holdout=case.holdout.pair
            )
    assert not (tmp_path / "b").exists()
    assert case.ask(tmp_path, slice(10, 40), max_drop=lost + 0.03).spent > lost - 0.03


def test_too_many_records_are_refused_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(job, "MOST_FORGOTTEN", 10)
    with pytest.raises(InputError, match="has 11 records"):
        digits().ask(digits().enrolled(tmp_path), slice(11))


def test_an_extreme_record_that_follows_from_the_others_keeps_its_label(tmp_path):
    case = noisy_table()
    extreme = Samples(12 * torch.eye(32)[:1], torch.tensor([0]))
    options = {"holdout": case.holdout.pair}
    made = request(case.enrolled(tmp_path), None, extreme.pair, case.retain.pair, **options)
    assert made.forget_accuracy == (1, 1)
