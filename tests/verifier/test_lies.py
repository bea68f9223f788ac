"""A prover that lies at one point and is honest otherwise, and the checks that stop it."""

import numpy as np
import pytest
from py_arkworks_bls12381 import G1Point

from tests.verifier import naive
from tests.verifier.liar import Operator, stopped_by
from tests.verifier.naive import BASIS, LAMBDA, P, pad
from zkunlearn.circuits import relation
from zkunlearn.circuits.envelope import Cursor
from zkunlearn.circuits.errors import Check
from zkunlearn.circuits.mask import Mask
from zkunlearn.circuits.sumcheck.transcript import Transcript
from zkunlearn.verifier.sumcheck import Commitments, arguments, check_step
from zkunlearn.verifier.sumcheck.equations import Equations, Sum
from zkunlearn.verifier.sumcheck.reader import Reader

RELATION, OPENING, BITS = Check.RELATION, Check.OPENING, Check.BITS
OUTER, INNER = Check.OUTER_PRODUCT, Check.INNER_PRODUCT
SQRT_MINUS_ONE = pow(7, (P - 1) // 4, P)

RNG = np.random.default_rng(1)
SHAPES = [(3, 3, 5), (1, 3, 3)]
WEIGHTS = [RNG.integers(-(2**21), 2**21, shape) for shape in SHAPES]
FACTORS = [RNG.integers(-700, 700, (g, n, 3)) for g, _, n in SHAPES]
MASKS = [np.zeros(shape, bool) for shape in SHAPES]
MASKS[0][:, 0, :2] = MASKS[1][0, 1, 1] = True
IN_RANGE = {"z": lambda z: z % 2**88}  # the best that a prover with long entries can send


def plus(amount):
    return lambda value: value + amount


def first_plus_one(values):
    values = np.array(values, object)
    values.flat[0] += 1
    return values


@pytest.fixture(scope="module")
def operator():
    return Operator(WEIGHTS, FACTORS)


@pytest.fixture(scope="module")
def flat():
    """With L = 0 the weights do not interact, so a lie in one leaves the residual alone."""
    return Operator(WEIGHTS, [factor * 0 for factor in FACTORS])


def test_the_naive_prover_is_accepted_when_honest(operator, tmp_path):
    second = [np.roll(mask, 1) for mask in MASKS]
    assert operator.step(MASKS).step(second).stopped_by(tmp_path) == set()


class TestRelation:
    def test_a_masked_weight_of_one_step(self, flat, tmp_path):
        after = flat.solved(MASKS)
        after[0][0, 0, 0] = 1
        assert flat.step(MASKS, after).stopped_by(tmp_path) == {RELATION}

    @pytest.mark.parametrize("hides_the_old_mask", [False, True])
    def test_an_earlier_mask_refilled(self, flat, tmp_path, hides_the_old_mask):
        first, second = flat.step(MASKS), [np.roll(mask, 1, axis=1) for mask in MASKS]
        after = first.solved([a | b for a, b in zip(MASKS, second, strict=True)])
        after[0][0, 0, 0] = 1
        chain = first.step(second, after, proved_masks=second if hides_the_old_mask else None)
        assert min(chain.stopped_by(tmp_path)) == RELATION

    def test_no_compensation(self, operator, tmp_path):
        after = [pad(w * ~mask) for w, mask in zip(WEIGHTS, MASKS, strict=True)]
        assert operator.step(MASKS, after).stopped_by(tmp_path) == {OPENING}

    @pytest.mark.parametrize(("over", "expected"), [(0, set()), (1, {OPENING})])
    def test_a_residual_of_tau_squared_plus_one(self, tmp_path, over, expected):
        before, after, mask = (np.zeros((1, 4, 4), kind) for kind in (int, int, bool))
        factor = np.array([[[1], [1], [0], [0]]])
        mask[0, 0, 0], before[0, 0, 0], after[0, 3, 3] = True, over, 128 * 4
        d = (after - before) @ (factor @ factor.transpose(0, 2, 1) + LAMBDA * np.eye(4, dtype=int))
        assert (d[~mask] ** 2).sum() == relation.residual_bound(16) + over
        assert relation.holds(before, after, factor, mask) == (not over)
        chain = Operator([before], [factor]).step([mask], [pad(after)])
        assert chain.stopped_by(tmp_path) == expected

    @pytest.mark.parametrize(("over", "expected"), [(0, set()), (1, {OPENING})])
    def test_new_weights_over_their_bound(self, over, expected):
        weights, mask = np.zeros((1, 4, 4), int), np.eye(4, dtype=bool)[None]
        weights[0, 0, 1], weights[0, 0, 2] = 4 * 2**28, over
        start = Operator([weights], [np.zeros((1, 4, 1), int)])  # only the step is checked here
        before = Commitments([start.rows[0].points()], [start.factor_rows[0].points()])
        record, masks = start.step([mask]).record, Mask.of(start.header.tensors, [mask])
        assert stopped_by(lambda: check_step(start.header, record, masks, before)) == expected

    def test_another_w(self, operator, tmp_path):
        other = [pad(w // 2) for w in WEIGHTS]
        assert operator.step(MASKS, weights=other).stopped_by(tmp_path) == {OPENING}

    def test_another_l(self, operator, tmp_path):
        other = [pad(f // 2) for f in FACTORS]
        assert operator.step(MASKS, factors=other).stopped_by(tmp_path) == {OPENING}

    def test_another_groups_l(self, operator, tmp_path):
        other = [pad(np.roll(f, 1, axis=0)) for f in FACTORS]
        assert operator.step(MASKS, factors=other).stopped_by(tmp_path) == {OPENING}


class TestIntegers:
    @pytest.mark.parametrize(
        "cells",
        [
            [(0, 0, 0), (0, 0, 1)],
            [(0, 0, 6), (0, 0, 7)],
            [(0, 3, 0), (1, 3, 0)],
            [(3, 0, 0), (3, 1, 1)],
        ],
        ids=["mask", "padded columns", "padded lines", "padded group"],
    )
    def test_a_pair_whose_squares_cancel(self, flat, tmp_path, cells):
        after = flat.solved(MASKS)
        after[0][cells[0]], after[0][cells[1]] = 5, 5 * SQRT_MINUS_ONE
        assert sum(after[0][cell] ** 2 for cell in cells) % P == 0
        assert flat.step(MASKS, after, IN_RANGE).stopped_by(tmp_path) == {RELATION}

    def test_a_step_in_the_padding(self, flat, tmp_path):
        after = flat.solved(MASKS)
        after[0][0, 0, 7] = 1
        assert flat.step(MASKS, after).stopped_by(tmp_path) == {RELATION}

    def test_a_solution_modulo_p(self, tmp_path):
        start = Operator([np.array([[[1000, 5]]])], [np.array([[[300], [400]]])])
        delta = 1000 * 300 * 400 * pow(400**2 + LAMBDA, -1, P)
        assert (-1000 * 300 * 400 + delta * (400**2 + LAMBDA)) % P == 0
        after = np.array([[[0, (5 + delta) % P]]], object)
        chain = start.step([np.array([[[True, False]]])], [after], IN_RANGE)
        assert min(chain.stopped_by(tmp_path)) == RELATION

    @pytest.mark.parametrize(("over", "expected"), [(0, set()), (1, {OPENING})])
    @pytest.mark.parametrize("which", ["W", "L"])
    def test_an_oversized_enrollment(self, tmp_path, which, over, expected):
        weights, factor = np.zeros((1, 4, 4), int), np.zeros((1, 4, 1), int)
        weights[0, 0, 0], factor[0, 0, 0] = 4 * 2**22, 10 * 2 * 2**7
        (weights if which == "W" else factor)[0, 1, 0] = over
        assert Operator([weights], [factor]).stopped_by(tmp_path) == expected

    @pytest.mark.parametrize("which", ["weights", "factors"])
    def test_an_enrollment_whose_norm_wraps(self, tmp_path, which):
        def edit(operator):
            getattr(operator, which)[0][0, 0, :2] = 1, SQRT_MINUS_ONE

        assert Operator(WEIGHTS, FACTORS, IN_RANGE, edit).stopped_by(tmp_path) == {RELATION}

    @pytest.mark.parametrize("which", ["weights", "factors"])
    def test_an_enrollment_with_something_in_its_padding(self, tmp_path, which):
        def edit(operator):
            getattr(operator, which)[0][3, 0, 0] = 1

        assert Operator(WEIGHTS, FACTORS, edit=edit).stopped_by(tmp_path) == {RELATION}

    @pytest.mark.parametrize(("z", "expected"), [(2**88 - 1, set()), (2**88, {Check.PROJECTION})])
    def test_a_true_projection_at_the_edge_of_the_range(self, tmp_path, z, expected):
        zero, lies = np.zeros((1, 2, 2), int), {"mu": lambda mu: naive.vector([z, *mu[1:]])}
        assert Operator([zero], [zero], lies).stopped_by(tmp_path) == expected


MESSAGE_LIES = {
    "z": ({"z": first_plus_one}, {RELATION}),
    "z with an h to match": ({"z": first_plus_one, "mu for h": first_plus_one}, {OPENING}),
    "h": ({"h": plus(1)}, {RELATION, OPENING}),
    "s": ({"s": plus(-1)}, {RELATION}),
    "q": ({"q": plus(-1)}, {RELATION}),
    "D = 0": ({"D": lambda d: d * 0}, {OUTER}),
    "-D(rho), which has the same square": ({"D(rho)": lambda d: -d}, {OUTER}),
    "U(rho)": ({"U(rho)": plus(1)}, {RELATION, OPENING}),
    "Z": ({"Z": first_plus_one}, {OUTER, INNER}),
    "Z(sigma)": ({"Z(sigma)": plus(1)}, {OUTER, INNER}),
    "Delta(rho)": ({"Delta(rho)": plus(1)}, {OUTER, OPENING}),
    "Delta(pi)": ({"Delta(pi)": plus(1)}, {INNER, OPENING}),
    "L(sigma)": ({"L(sigma)": plus(1)}, {OUTER, OPENING}),
    "L(pi)": ({"L(pi)": plus(1)}, {INNER, OPENING}),
    "the bit": ({"bit": plus(1)}, {BITS, OPENING}),
    "the opening's vector": ({"opening answers": first_plus_one}, {OPENING}),
    "the opening's blind": ({"opening answers": lambda a: [*a[:-1], a[-1] + 1]}, {OPENING}),
    "V in a row": ({"row points": lambda rows: [rows[0] + BASIS.value, *rows[1:]]}, {OPENING}),
    "errors that cancel across parts": (
        {(0, "main answer 4"): plus(1), (1, "main answer 4"): plus(-1)},
        {RELATION},
    ),
    "norms that cancel across parts": ({(0, "s"): plus(1), (1, "s"): plus(-1)}, {RELATION}),
}
SUMCHECKS = [  # who sends it, its name, its rounds, and the check that ends it
    (0, "main", 7, RELATION),
    (0, "outer", 4, OUTER),
    (0, "inner", 5, INNER),
    (0, "merge", 9, OPENING),
    ("join", "bits", 9, BITS),
    ("join", "merge", 9, OPENING),
]


class TestMessages:
    @pytest.mark.parametrize("name", MESSAGE_LIES)
    def test_a_false_message(self, operator, tmp_path, name):
        lies, expected = MESSAGE_LIES[name]
        assert operator.step(MASKS, lies=lies).stopped_by(tmp_path) == expected

    def test_a_zero_z_and_d_to_match_an_uncompensated_edit(self, operator, tmp_path):
        after = [pad(w * ~mask) for w, mask in zip(WEIGHTS, MASKS, strict=True)]
        lies = {"Z": lambda z: z * 0}
        for k in range(len(SHAPES)):
            lies[k, "D"] = lambda _, k=k: LAMBDA * (after[k] - pad(WEIGHTS[k]))
        assert operator.step(MASKS, after, lies).stopped_by(tmp_path) == {INNER}

    @pytest.mark.parametrize(
        ("who", "name", "number", "check"),
        [(who, name, k, check) for who, name, rounds, check in SUMCHECKS for k in range(rounds)],
    )
    def test_each_sumcheck_round(self, operator, tmp_path, who, name, number, check):
        at = (0, 2, 3)[number % (2 if name == "merge" else 3)]
        lies = {(who, f"{name} round {number} at {at}"): plus(1)}
        assert operator.step(MASKS, lies=lies).stopped_by(tmp_path) == {check}

    @pytest.mark.parametrize(
        ("name", "answer", "check"),
        [
            (name, k, check)
            for _, name, _, check in SUMCHECKS
            for k in range({"main": 5, "merge": 0}.get(name, 3))
        ],
    )
    def test_each_answer_of_each_product_proof(self, operator, tmp_path, name, answer, check):
        lies = {f"{name} answer {answer}": plus(1)}
        assert operator.step(MASKS, lies=lies).stopped_by(tmp_path) == {check}

    def test_a_bit_of_two(self, operator, tmp_path):
        def lie(bits):
            place = next(k for k in range(127) if (bits[0, k], bits[0, k + 1]) == (0, 1))
            bits[0, place : place + 2] = 2, 0  # the sum stays right
            return bits

        assert operator.step(MASKS, lies={"bits": lie}).stopped_by(tmp_path) == {BITS}

    @pytest.mark.parametrize("lie", [lambda bits: 1 - bits, lambda bits: bits[::-1]])
    def test_a_wrong_bit_sum(self, operator, tmp_path, lie):
        assert operator.step(MASKS, lies={"bits": lie}).stopped_by(tmp_path) == {OPENING}

    @pytest.mark.parametrize(("moved", "expected"), [(0, set()), (5, {OPENING})])
    def test_v_in_a_row_that_makes_up_for_a_false_value(self, moved, expected):
        row, point = naive.vector(range(naive.WIDTH)), [naive.rand() for _ in range(9)]
        value = naive.vector([row @ naive.eq_table(point) - moved, 2])
        io = naive.Channel({}, 0)
        io.open((row, 1, point, value))
        equations = Equations(naive.WIDTH)
        x, y = equations.known([naive.point_of(row, 1, moved), naive.point_of([], 2, value[0])])
        claim = arguments.Claim(Sum({x: 1}), point, Sum({y: 1}))
        arguments.check_opening(Reader(Cursor(io.data), Transcript(), equations), claim)
        assert stopped_by(lambda: equations.settle()) == expected


def off_the_subgroup():
    for x in range(1, 100):
        try:
            return G1Point.from_compressed_bytes_unchecked((x | 1 << 383).to_bytes(48, "big"))
        except ValueError:
            continue
    raise AssertionError


class TestStructure:
    @pytest.mark.parametrize(
        "lie",
        [
            lambda p: p[1:],
            lambda p: [p[0], *p],
            lambda p: [*p[:2], *p[3:]],
            lambda p: [*p[:3], *p[2:]],
            lambda p: p[:-1],
            lambda p: [],
        ],
        ids=["missing row", "extra row", "missing part", "extra part", "no join", "nothing"],
    )
    def test_missing_or_extra_pieces(self, operator, tmp_path, lie):
        found = operator.step(MASKS, lies={"pieces": lie}).stopped_by(tmp_path)
        assert found in ({Check.FORMAT}, {Check.POINTS}, {Check.PROJECTION})  # as the bytes fall

    def test_swapped_rows(self, operator, tmp_path):
        lies = {"pieces": lambda p: [p[1], p[0], *p[2:]]}
        assert min(operator.step(MASKS, lies=lies).stopped_by(tmp_path)) == RELATION

    def test_swapped_parts_of_one_shape(self, tmp_path):
        twins = Operator([WEIGHTS[1]] * 2, [FACTORS[1]] * 2)
        lies = {"pieces": lambda p: [p[1], p[0], p[3], p[2], p[4]]}
        assert min(twins.step([MASKS[1]] * 2, lies=lies).stopped_by(tmp_path)) == RELATION

    def test_trailing_bytes(self, operator, tmp_path):
        lies = {"pieces": lambda pieces: [*pieces, b"\0"]}
        assert operator.step(MASKS, lies=lies).stopped_by(tmp_path) == {Check.FORMAT}

    def test_an_opening_that_is_one_scalar_short(self, operator, tmp_path):
        lies = {"opening answers": lambda answers: answers[1:]}
        assert operator.step(MASKS, lies=lies).stopped_by(tmp_path) == {Check.FORMAT}

    @pytest.mark.parametrize(
        ("label", "check"),
        [
            *((label, RELATION) for label in ("certificate", "part", "mask", "rows")),
            *((label, BITS) for label in ("join", "part state")),
        ],
    )
    def test_each_transcript_input_altered(self, operator, tmp_path, label, check):
        lies = {f"absorbed {label}": lambda data: bytes([data[0] ^ 1]) + data[1:]}
        assert min(operator.step(MASKS, lies=lies).stopped_by(tmp_path)) == check

    def test_an_enrollment_proof_made_for_another_header(self, tmp_path):
        lies = {"absorbed enrollment": lambda digest: digest[::-1]}
        assert min(Operator(WEIGHTS, FACTORS, lies).stopped_by(tmp_path)) == RELATION

    def test_a_row_off_the_subgroup(self, operator, tmp_path):
        lies = {"row points": lambda rows: [rows[0] + off_the_subgroup(), *rows[1:]]}
        assert min(operator.step(MASKS, lies=lies).stopped_by(tmp_path)) == Check.POINTS

    @pytest.mark.parametrize(
        "point",
        [b"\xc0" + bytes(46) + b"\1", b"\xe0" + bytes(47), bytes(48), b"\x9f" + b"\xff" * 47],
        ids=["infinity with an x", "negative infinity", "uncompressed", "x over the modulus"],
    )
    def test_a_point_that_is_not_canonical(self, operator, tmp_path, point):
        lies = {"bytes of mu": lambda _: point}
        assert operator.step(MASKS, lies=lies).stopped_by(tmp_path) == {Check.POINTS}

    def test_a_scalar_that_is_not_reduced(self, operator, tmp_path):
        def lie(data):
            return (int.from_bytes(data[:32], "little") + P).to_bytes(32, "little") + data[32:]

        lies = {"bytes of opening answers": lie}
        assert operator.step(MASKS, lies=lies).stopped_by(tmp_path) == {Check.FORMAT}
