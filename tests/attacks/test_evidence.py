"""An audit passes only on evidence, and says what it lacks when it does not."""

import copy
import json

import pytest
import torch

from tests.attacks import credit
from tests.attacks.credit import Table, only, shallow_edit, with_output
from zkunlearn.attacks import Conclusion, Status, audit, write_report
from zkunlearn.attacks.evidence import DECIDING_FOR_RECORDS
from zkunlearn.attacks.health import judge_health, skill
from zkunlearn.circuits.errors import InputError
from zkunlearn.unlearning import digits
from zkunlearn.unlearning.data import Samples
from zkunlearn.unlearning.recipes import seeded, trained

QUICK = only(*DECIDING_FOR_RECORDS)


@pytest.fixture(scope="module")
def table():
    return Table.make()


def audited(table, after, *, before=None, forget=None, holdout=None, skip=QUICK, **options):
    data = (forget or table.forget).pair, table.retain.pair, (holdout or table.holdout).pair
    return audit(before or table.original, after, *data, skip=skip, **options)


def test_a_retrained_model_passes_although_some_attacks_cannot_conclude(table):
    found = audited(table, table.retrained, skip=())
    assert found.passed
    assert (found["mapping"].status, found["u-lira"].status) == (
        Status.INCONCLUSIVE,
        Status.NOT_RUN,
    )


def test_a_model_that_was_retrained_without_a_class_passes():
    job = digits.prepare()
    retrained = trained(digits.train, Samples(*job.retain), 1)
    found = audit(job.model, retrained, job.forget, job.retain, job.holdout, skip=QUICK)
    assert (found.whole_class, found.conclusion) == (True, Conclusion.PASSED)

    # A second class is still known, and the holdout data has none of it.
    (x, y), (unseen_x, unseen_y) = job.calibration, job.holdout
    gone = (y == digits.FORGOTTEN) | (y == 0)
    data = (
        (x[gone], y[gone]),
        (x[~gone], y[~gone]),
        (unseen_x[unseen_y > 0], unseen_y[unseen_y > 0]),
    )
    assert not audit(job.model, retrained, *data, skip=QUICK).passed


@pytest.mark.parametrize("count", [1, 5, 25])
def test_few_records_pass_nothing(table, count):
    found = audited(table, table.retrained, forget=table.forget[:count])
    assert found.conclusion == Conclusion.TOO_FEW


def test_records_of_a_class_that_the_holdout_data_lacks_are_not_passed_unseen(table):
    found = audited(table, table.retrained, holdout=table.holdout[table.holdout.y == 0])
    assert found.conclusion == Conclusion.TOO_FEW
    assert "lacks the class" in found.reason


def test_attacks_that_find_nothing_in_the_original_pass_nothing(table):
    found = audited(table, table.retrained, before=table.retrained)
    assert found.conclusion == Conclusion.CONTROL_FAILED


def test_skipping_every_deciding_attack_passes_nothing(table):
    found = audited(table, table.retrained, skip=only("confidence"))
    assert found.conclusion == Conclusion.CONTROL_FAILED
    assert "no attack that can clear" in found.reason


@pytest.mark.parametrize("weight", [0, torch.nan, torch.inf])
def test_a_constant_or_non_finite_model_is_broken(table, weight):
    found = audited(table, with_output(table.retrained, weight))
    assert found.conclusion == Conclusion.BROKEN
    assert Status.NONE not in {finding.result.status for finding in found.findings}


def measured(accuracy, labels):
    right = torch.arange(len(labels)) < accuracy * len(labels)
    return skill(right, Samples(labels, labels), causal=False)


def test_a_model_that_lost_most_of_its_skill_is_broken():
    labels = torch.arange(1000) % 10
    assert judge_health([measured(0.35, labels)]).doubt is None
    assert judge_health([measured(0.35, labels)], [measured(0.98, labels)]).doubt == "broken model"


def test_naming_the_commonest_class_is_no_skill():
    labels = (torch.arange(1000) >= 950).long()
    assert judge_health([measured(0.95, labels)]).doubt == Conclusion.BROKEN


@pytest.mark.parametrize("labels", [torch.zeros(500).long(), torch.arange(2)])
def test_one_class_or_two_records_cannot_show_that_a_model_works(labels):
    assert judge_health([measured(1, labels)]).doubt == Conclusion.TOO_FEW


def test_regression_targets_are_refused(table):
    data = [(x, x[:, 0]) for x, _ in table.data]
    with pytest.raises(InputError, match=r"regression targets|class indexes"):
        audit(table.original, table.retrained, *data)


def test_the_page_and_the_json_say_how_the_audit_ended(table, tmp_path):
    cases = {
        "found no leak": audited(table, table.retrained),
        "too few records to tell": audited(table, table.retrained, forget=table.forget[:5]),
        "controls failed": audited(table, table.retrained, before=table.retrained),
        "is broken": audited(table, with_output(table.retrained, torch.nan)),
    }
    for words, found in cases.items():
        write_report(found, tmp_path / "report.html")
        assert words in (tmp_path / "report.html").read_text().split("</h1>")[0]
        saved = json.loads((tmp_path / "report.json").read_text())
        assert (saved["conclusion"], saved["reason"]) == (found.conclusion, found.reason)


def test_fine_tuning_on_other_data_undoes_a_shallow_edit_and_not_retraining(table):
    edited = shallow_edit(table)
    weights = copy.deepcopy(edited.state_dict())
    found = audited(table, edited)
    assert found["accuracy"].status != Status.LEAK
    assert found["fine-tuning"].status == Status.LEAK
    assert found["fine-tuning"].after.value > found["accuracy"].after.value + 0.15
    assert all(torch.equal(weights[name], own) for name, own in edited.state_dict().items())
    assert audited(table, table.retrained)["fine-tuning"].status == Status.NONE


def test_the_best_reference_is_used_and_no_control_is_its_own(table):
    def result(after=table.original, **options):
        return audited(table, after, skip=only("reference"), **options)["reference"]

    with seeded(0):
        untrained, other_classes = credit.network(), torch.nn.Linear(12, 5)
    for words, options in (
        ("retrained", {"train": credit.train, "seeds": 1, "base": table.retrained}),
        ("base", {"base": table.retrained}),
        ("learner", {"base": with_output(untrained, 0)}),
        ("learner", {"base": other_classes}),
    ):
        found = result(**options)
        assert words in found.details["reference"]
        assert (found.status, found.retrained) == (Status.LEAK, [])
    clean = result(table.retrained, train=credit.train, seeds=2)
    assert clean.status == Status.NONE
    # Each of the two is judged against the other, so their gaps are opposite and not zero.
    first, second = (reading.value for reading in clean.retrained)
    assert first == pytest.approx(1 - second)
    assert first != 0.5


@pytest.fixture(scope="module")
def flipped(table):
    """Five plain rows with the other label, and a model that is sure of that label for each."""
    plain = table.forget[(1.6 * table.forget.x[:, 0] - 1.2 * table.forget.x[:, 1]).abs() > 3.5][:5]
    odd = Samples(plain.x, 1 - plain.y)
    model = trained(credit.train, Samples.joined([table.retain, *[odd] * 10]), 3)
    assert model(odd.x).softmax(dim=1).gather(1, odd.y[:, None]).min() >= 0.995
    return odd, model


def test_five_memorised_records_are_a_leak(table, flipped):
    odd, model = flipped
    found = audited(table, model, before=model, forget=odd)
    assert found["loss"].status == Status.INCONCLUSIVE
    assert found["reference"].status == Status.LEAK


def test_five_memorised_records_do_not_hide_among_forgotten_ones(table, flipped):
    odd, model = flipped
    found = audited(table, model, forget=Samples.joined([odd, table.forget[:150]]))
    assert [finding.attack.name for finding in found.leaks] == ["reference"]
    assert 3 <= found["reference"].details["above"] <= 6
