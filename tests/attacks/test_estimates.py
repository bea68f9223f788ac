import math

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.metrics import mutual_info_score, roc_auc_score

from zkunlearn.attacks import ATTACKS, Conclusion, Status
from zkunlearn.attacks.estimates import BOUND_LEVEL, BOUND_Z, LEVEL, Z, auc, compare_hits, share
from zkunlearn.attacks.information import estimate, mutual_information, readings
from zkunlearn.attacks.judging import MATERIAL_AUC, judge_membership, judge_recovery
from zkunlearn.attacks.likelihood import log_ratios
from zkunlearn.attacks.mapping import BUDGETS
from zkunlearn.attacks.reference import StandingOut


def normal(rng, count, mean=0.0):
    return torch.tensor(rng.normal(mean, size=count))


def test_auc_with_ties_matches_scikit_learn(rng):
    members, others = normal(rng, 50, 1).round(), normal(rng, 80).round()
    expected = roc_auc_score([1] * 50 + [0] * 80, torch.cat([members, others]))
    assert auc(members, others).value == pytest.approx(expected)


@pytest.mark.parametrize("shift", [0, 1.5])
def test_the_interval_covers_the_true_auc(rng, shift):
    true = stats.norm.cdf(shift / math.sqrt(2))
    found = [auc(normal(rng, 40, shift), normal(rng, 300)) for _ in range(300)]
    assert sum(not r.low <= true <= r.high for r in found) <= 5
    assert max(r.high - r.low for r in found) < 0.3


def test_true_positives_are_given_only_where_the_sample_allows():
    members = torch.tensor([999.5, 998.5, 990.5, 5.0])
    assert auc(members, torch.arange(1000)).true_positives == {"1.0%": 0.75, "0.1%": 0.5}
    assert list(auc(members, torch.arange(999)).true_positives) == ["1.0%"]
    assert auc(members, torch.arange(99)).true_positives == {}


def test_shares_have_wilsons_interval():
    found, expected = (
        share(torch.arange(40) < 7),
        stats.binomtest(7, 40).proportion_ci(LEVEL, "wilson"),
    )
    assert (found.low, found.high) == pytest.approx(tuple(expected), abs=1e-4)


@pytest.mark.parametrize(
    ("after", "original", "retrained", "count", "expected"),
    [
        (1.5, 1.5, [], 200, Status.LEAK),
        (-1.5, 1.5, [0, 0], 200, Status.LEAK),  # over-forgetting
        (0, 1.5, [0, 0], 200, Status.NONE),
        (0, 0, [], 200, Status.INCONCLUSIVE),  # the control fails
        (1, 3, [1, 1], 200, Status.INCONCLUSIVE),  # the records differ from the holdout data
        (3, 3, [1, 1], 200, Status.LEAK),
        (0, 9, [], 6, Status.INCONCLUSIVE),
    ],
)
def test_how_a_membership_attack_ends(rng, after, original, retrained, count, expected):
    def scores(shift):
        return normal(rng, count, shift), normal(rng, 400)

    assert (
        judge_membership(scores(after), scores(original), [*map(scores, retrained)]).status
        == expected
    )


def test_the_level_covers_every_test_that_an_audit_makes():
    single_records, mapping = 1, len(BUDGETS) / 2  # the mapping attack's tests are one-sided
    assert (len(ATTACKS) - 1 + mapping + single_records) * (1 - LEVEL) <= 0.05
    expected = stats.norm.ppf([(1 + LEVEL) / 2, BOUND_LEVEL])
    assert expected == pytest.approx([Z, BOUND_Z], abs=1e-3)


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("count", [30, 100])
def test_a_material_leak_is_cleared_at_most_once_in_twenty(rng, side, count):
    shift = side * math.sqrt(2) * stats.norm.ppf(0.5 + MATERIAL_AUC)
    control = normal(rng, count, 3), normal(rng, 400)
    found = [
        judge_membership((normal(rng, count, shift), normal(rng, 400)), control, []).status
        for _ in range(200)
    ]
    assert found.count(Status.NONE) <= 17  # 10 are expected at most


@pytest.mark.parametrize(("count", "accuracy"), [(3, 0.97), (10, 0.97), (100, 0.78)])
def test_comparing_hits_keeps_its_level_with_few_records(count, accuracy):
    unseen = torch.arange(2000) < 2000 * accuracy
    alarms = [k for k in range(count + 1) if compare_hits(torch.arange(count) < k, unseen)]
    assert 0 < stats.binom.pmf(alarms, count, accuracy).sum() <= 1 - LEVEL


def test_a_model_that_may_leak_as_much_as_its_control_is_not_cleared():
    def scores(right):
        return torch.arange(200) < right, torch.arange(2000) < 1800

    found = judge_recovery(scores(190), scores(194), [], against_unseen=True)
    assert (found.doubt, "its control's" in found.reason) == (Conclusion.TOO_FEW, True)


def test_the_chance_of_records_that_stand_out_is_hypergeometric():
    found = StandingOut.among(torch.tensor([5, 99, 100, 101, 102]), torch.arange(100))
    assert (found.records, found.significant) == (3, True)
    assert found.chance == pytest.approx(stats.hypergeom.pmf(3, 105, 5, 3))


def test_recovery_of_a_class_is_inconclusive_without_a_retrained_model():
    everything = (torch.ones(100, dtype=torch.bool),) * 2
    assert (
        judge_recovery(everything, everything, [], against_unseen=False).status
        == Status.INCONCLUSIVE
    )


def test_information_in_cases_with_a_known_answer():
    one, other = np.array([10, 0]), np.array([0, 7])
    assert mutual_information(one, one, 0.3) == pytest.approx(0)
    assert mutual_information(one, other, 1.0) == pytest.approx(math.log(2))
    flipped = math.log(2) + 0.1 * math.log(0.1) + 0.9 * math.log(0.9)  # a binary symmetric channel
    assert mutual_information(np.array([9, 1]), np.array([1, 9]), 1.0) == pytest.approx(flipped)
    table = np.array([[50, 30, 20], [40, 26, 34]])  # the second row mixes in a fifth of (0, 10, 90)
    expected = mutual_info_score(None, None, contingency=table)
    assert mutual_information(table[0], np.array([0, 1, 9]), 0.2) == pytest.approx(expected)


def test_the_estimate_loses_the_bias_of_small_samples(rng):
    uniform = np.full(12, 1 / 12)
    same = [(rng.multinomial(60, uniform), rng.multinomial(40, uniform)) for _ in range(30)]
    plain, fixed = (
        np.mean([f(*pair, 1.0) for pair in same]) for f in (mutual_information, estimate)
    )
    assert fixed < 0.3 * plain
    drawn = rng.multinomial(20_000, [0.9, 0.1]), rng.multinomial(20_000, [0.1, 0.9])
    assert estimate(*drawn, 1.0) == pytest.approx(0.368, abs=0.01)


def test_the_readings_of_information():
    found = readings(0.02)
    assert found["total_variation"] == pytest.approx(0.2)
    assert found["odds_within_e"] == pytest.approx(1 - 0.2 / math.tanh(0.5))


def test_likelihood_ratios_are_those_of_two_gaussians():
    shadows, inside = (
        torch.tensor([[4.0], [6.0], [-1.0], [1.0]]),
        torch.tensor([[1], [1], [0], [0]]),
    )
    expected = stats.norm.logpdf(4, 5, math.sqrt(2)) - stats.norm.logpdf(4, 0, math.sqrt(2))
    assert log_ratios(torch.tensor([4.0]), shadows, inside).item() == pytest.approx(expected)
