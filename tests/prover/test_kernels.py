"""The compiled arithmetic against Python integers and the curve library."""

import numpy as np
import pytest
from py_arkworks_bls12381 import G1Point

from tests.verifier import naive
from zkunlearn.circuits.sumcheck.field import P, random_scalar
from zkunlearn.circuits.sumcheck.group import generators, multiexp
from zkunlearn.prover.kernels import curve, tables
from zkunlearn.prover.sumcheck.commit import Hidden, commit_rows

UNDO = pow(2**256, -1, P)  # these have awkward words in Montgomery form
EDGES = [0, 1, P - 1, P // 2, *(x * UNDO % P for x in (1, P - 1, 2**64 - 1, 2**192 - 1, 2**254))]


def elements(count):
    return naive.vector([*EDGES, *(random_scalar() for _ in range(count))][:count])


def test_products_and_sums():
    a, b = elements(40), elements(40)[::-1]
    ta, tb = tables.table(a), tables.table(b)
    assert tables.integers(tables.outer(ta, tb)) == list(np.outer(a, b).ravel() % P)
    assert tables.integers(tables.weighted_sum([-1, b[0]], [ta, tb])) == list((b[0] * b - a) % P)
    assert tables.integers(tables.bind(ta, b[0])) == list(naive.bind(a, b[0]))
    assert tables.integers(tables.eq_table(b[:5])) == list(naive.eq_table(b[:5]))


@pytest.mark.parametrize("factors", [2, 3])
def test_round_sums(factors):
    values = [np.roll(elements(32), 3 * k) for k in range(factors)]
    values[0][4:6] = 0
    expected = [np.prod([naive.bind(v, x) for v in values], axis=0).sum() % P for x in (0, 2, 3)]
    assert tables.round_sums([tables.table(v) for v in values]) == expected


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 17, 130), (1, 300, 2)])
@pytest.mark.parametrize("transposed", [False, True])
def test_integers_times_field_vectors(rng, shape, transposed):
    rows = rng.integers(-(2**62), 2**62, shape)
    rows = np.ascontiguousarray(rows.transpose(0, 2, 1)).transpose(0, 2, 1) if transposed else rows
    weights = elements(shape[0] * shape[1])
    expected = weights.reshape(shape[0], 1, -1) @ rows.astype(object) % P
    assert tables.integers(tables.combine(tables.table(weights), rows)) == list(expected.ravel())


@pytest.mark.parametrize("size", [1, 4, 16])
def test_gram_sums(rng, size):
    values, keep = rng.integers(-(2**62), 2**62, (200, size)), rng.random((200, size)) < 0.7
    values[3] = 0
    x = values.astype(object)
    total, kept = tables.gram(values, keep)
    assert tables.integers(total) == list((x.T @ x).ravel() % P)
    expected = np.stack([x.T @ (x * keep[:, [c]]) for c in range(size)], axis=2)
    assert tables.integers(kept) == list(expected.ravel() % P)


@pytest.mark.parametrize("bits", [1, 9, 10, 20, 22, 31, 48])
def test_row_commitments_match_the_library(rng, bits):
    basis, rows = generators(512).columns, rng.integers(1 - 2**bits, 2**bits, (5, 512))
    rows[1], rows[2], rows[3, 1:] = 0, 2**bits - 1, 0
    expected = [multiexp(basis, row) for row in rows.tolist()]
    assert curve.multiply(curve.affine(basis), rows) == expected


def test_points_that_double_or_cancel(rng):
    g = G1Point()
    basis, rows = [g, g, -g, g + g, G1Point.identity(), -g], rng.integers(-3, 4, (20_000, 6))
    found, multiples = curve.multiply(curve.affine(basis), rows), rows @ [1, 1, -1, 2, 0, -1]
    expected = {k: multiexp([g], [k]) for k in set(multiples.tolist())}
    assert found == [expected[k] for k in multiples.tolist()]


def test_hidden_scalars_and_rows_open_as_the_protocol_says():
    value, blind = random_scalar(), random_scalar()
    assert Hidden(value, blind).point() == naive.point_of([], blind, value)
    points, blinds = commit_rows(np.zeros((2, 512), np.int64), 512)
    assert points == [naive.point_of([], b) for b in blinds]
    assert points[0] != points[1]  # even rows of zeros are blinded
