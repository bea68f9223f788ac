"""On the same witnesses, the plain definition, the ONNX graphs and both backends agree."""

import math

import numpy as np
import pytest

from tests.halo2 import liar
from tests.verifier import liar as sumcheck
from tests.verifier.naive import pad
from zkunlearn.circuits import relation
from zkunlearn.circuits.errors import Check
from zkunlearn.circuits.ezkl.columns import R
from zkunlearn.circuits.ezkl.plan import Plan
from zkunlearn.circuits.mask import Mask
from zkunlearn.prover.solve import Curvature

RNG = np.random.default_rng(2)
WEIGHTS = RNG.integers(-(2**21), 2**21, (2, 2, 4))
FACTOR = RNG.integers(-700, 700, (2, 4, 2)) * np.array([1, 0])[:, None, None]  # one group is flat
MASK = np.zeros(WEIGHTS.shape, bool)
MASK[0, 0, :2] = MASK[1, 1, 3] = True


def solved(weights=WEIGHTS, factor=FACTOR, mask=MASK):
    groups = zip(weights, factor, mask, strict=True)
    return np.stack([Curvature(f).solve(w, m).after for w, f, m in groups]).astype(object)


def changed(place, amount):
    after = solved()
    after[place] += amount
    return after


def with_residual(excess):
    """In the flat group, D is lambda Delta: move weights to the bound's edge, or just past."""
    after = solved()
    d = relation.curved(after - WEIGHTS, FACTOR.astype(object))
    room = (relation.residual_bound(after.size) - (d * d)[~MASK].sum()) // relation.LAMBDA**2
    for column in range(4):
        after[1, 0, column] += (move := math.isqrt(room) + (excess and column == 3))
        room -= move**2
    return after


WITNESSES = {
    "honest": (solved(), True),
    "at the tolerance": (with_residual(0), True),
    "just past the tolerance": (with_residual(1), False),
    "a masked weight of one step": (changed((1, 1, 3), 1), False),
    "no compensation": (np.where(MASK, 0, WEIGHTS).astype(object), False),
    "another curvature": (solved(factor=FACTOR[::-1]), False),
    "a huge weight": (changed((1, 0, 0), 2**40), False),
}


@pytest.fixture(scope="module")
def operator(srs, srs_file):
    return liar.Operator(srs, srs_file, [WEIGHTS], [FACTOR])


def step_values(after, weights=WEIGHTS, factor=FACTOR, mask=MASK, tile=4096, lies=None):
    header = liar.header_of([weights], [factor], tile)
    given = [after], [factor], [weights], Mask.of(header.tensors, [mask])
    return liar.Lying(Plan(header, liar.certificate()), *given, lies=lies or {})


@pytest.mark.parametrize(("after", "valid"), WITNESSES.values(), ids=WITNESSES)
def test_all_give_one_verdict(operator, after, valid, tmp_path):
    assert relation.holds(WEIGHTS, after, FACTOR, MASK) == valid
    assert all(liar.holds_in_onnxruntime(step_values(after, tile=t)) == valid for t in (4, 4096))
    chain = sumcheck.Operator([WEIGHTS], [FACTOR]).step([MASK], [pad(after)])
    assert (not chain.stopped_by(tmp_path)) == valid
    failed = operator.step_fails([MASK], *operator.step([MASK], [after]))
    assert failed == (None if valid else Check.HALO2)


@pytest.mark.parametrize("seed", range(12))
def test_the_graphs_agree_with_the_definition_on_any_tiling(seed):
    rng = np.random.default_rng(seed)
    groups, lines, columns = shape = tuple(rng.integers(1, (4, 5, 6)).tolist())
    weights, mask = rng.integers(-(2**22), 2**22, shape), rng.random(shape) < 0.3
    factor = rng.integers(-300, 300, (groups, columns, rng.integers(1, columns + 1)))
    after, tile = solved(weights, factor, mask), int(rng.integers(1, groups * lines * columns + 1))
    for noise in (0, 2, 400):
        moved = after + rng.integers(-noise, noise + 1, shape) * ~mask
        found = liar.holds_in_onnxruntime(step_values(moved, weights, factor, mask, tile))
        assert found == relation.holds(weights, moved, factor, mask)
    header = liar.header_of([weights], [factor], tile)
    assert liar.holds_in_onnxruntime(liar.Lying(Plan(header), [weights], [factor]))
    assert not liar.holds_in_onnxruntime(liar.Lying(Plan(header), [weights], [factor * 0 + 1281]))


def one_more(values):
    values.flat[0] += 1
    return values


def same_sum(digits):
    digits[0, 0] += 8
    digits[1, 0] -= 2
    return digits


HINTS = {
    "a false D": {"d": lambda d: d + MASK},
    "a false v": {"v": one_more},
    "a false norm": {"norm": lambda bits: bits * 0 + 1},
    "a digit out of range": {"digits": same_sum},
    "another number's digits": {"digits": lambda digits: -digits},
}


@pytest.mark.parametrize("lies", HINTS.values(), ids=HINTS)
def test_a_false_hint_fails(operator, lies):
    assert not liar.holds_in_onnxruntime(step_values(solved(), lies=lies))
    assert operator.step_fails([MASK], *operator.step([MASK], [solved()], lies)) == Check.HALO2


def test_a_budget_of_numbers_that_are_not_bits_cannot_go_below_zero(operator):
    """The bits of a negative budget, with the top one lowered by two, have exactly its value."""

    def negative(bits):
        bits[-1] -= 2
        return bits

    made = operator.step([MASK], [with_residual(1)], {"residual": negative})
    assert operator.step_fails([MASK], *made) == Check.HALO2


def test_entries_whose_squares_cancel_modulo_the_prime_fail(srs, srs_file):
    """ezkl does not bound committed inputs, and x and x sqrt(-1) add nothing to the norm."""
    weights, x = WEIGHTS.astype(object), 2**200
    weights[0, 0, :2] = 0
    left = relation.enrolled_bound(weights.size) - (weights * weights).sum()
    weights[0, 0, :2] = x, x * pow(7, (R - 1) // 4, R) % R
    assert (relation.enrolled_bound(weights.size) - (weights * weights).sum()) % R == left

    class Wrapping(liar.Lying):
        def budget(self, role, tile):
            return super().budget(role, tile) % R

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(liar, "Lying", Wrapping)
        assert liar.Operator(srs, srs_file, [weights], [FACTOR]).enrollment_fails() == Check.HALO2
