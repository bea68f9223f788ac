import numpy as np
import pytest

from tests import kit
from zkunlearn.circuits import relation
from zkunlearn.prover.curvature import integer_factor
from zkunlearn.prover.solve import Curvature, Rounding


def dense_kkt(c, weights, mask):
    """Minimise delta^T C delta subject to delta = -w on the mask, a row at a time."""
    result = []
    for w, m in zip(weights, mask, strict=True):
        picks = np.eye(len(w))[m]
        system = np.block([[c / c.max(), picks.T], [picks, np.zeros((len(picks),) * 2)]])
        result.append(w + np.linalg.solve(system, np.r_[np.zeros(len(w)), -w[m]])[: len(w)])
    return np.array(result)


@pytest.mark.parametrize("seed", range(20))
def test_the_solve_matches_a_dense_kkt_solve(seed):
    rng = np.random.default_rng(seed)
    lines, columns = rng.integers(1, 30), rng.integers(1, 150)
    factor = integer_factor(kit.moments(rng, 1, columns, rng.integers(1, 300)))
    weights = rng.integers(-(2**22), 2**22, (lines, columns))
    mask = rng.random(weights.shape) < rng.choice([0.02, 0.3, 0.9, 1.0], (lines, 1))
    curvature = Curvature(factor[0])
    exact = dense_kkt(curvature.matrix, weights, mask)
    assert np.allclose(curvature.compensate(weights, mask), exact, rtol=0, atol=0.01)
    solved = curvature.solve(weights, mask)
    assert relation.holds(weights[None], solved.after[None], factor, mask[None])
    assert np.sqrt(np.mean((solved.after - exact) ** 2)) <= relation.TOLERANCE
    assert np.array_equal(solved.after.astype(np.float32), solved.after)
    assert np.array_equal(solved.d, solved.delta.astype(object) @ curvature.matrix.astype(int))


def test_products_past_53_bits_are_exact(rng):
    curvature = Curvature(rng.integers(-5000, 5000, (64, 64)))
    delta = rng.integers(-(2**27), 2**27, (5, 64))
    expected = delta.astype(object) @ curvature.matrix.astype(int).astype(object)
    assert np.abs(expected).max() > 2**53
    assert np.array_equal(curvature.times(delta), expected)


def test_weights_past_24_bits_round_to_what_float32_holds(rng):
    rounded = Rounding(np.eye(3)).round(
        np.array([[2**26 + 3.0, 0.4, 7]]), np.array([[0, 0, 1]]) > 0
    )
    assert rounded.tolist() == [[2**26, 0, 0]]


@pytest.mark.parametrize("share", [0.04, 0.5, 0.9])
@pytest.mark.parametrize("outlier", [1, 30, 3000])
def test_the_tolerance_is_met_when_one_input_dwarfs_the_rest(rng, outlier, share):
    x = rng.normal(size=(600, 300)) + 1
    x[:, 5] *= outlier
    factor = integer_factor((x.T @ x)[None])
    weights, mask = rng.integers(-(2**22), 2**22, (20, 300)), rng.random((20, 300)) < share
    after = Curvature(factor[0]).solve(weights, mask).after
    assert relation.holds(weights[None], after[None], factor, mask[None])


@pytest.mark.parametrize("samples", [3, 200])
def test_the_factor_stands_for_the_moments_at_one_percent_damping(rng, samples):
    moments = kit.moments(rng, 2, 40, samples)
    factor = integer_factor(moments).astype(float)
    assert factor.shape[2] <= min(samples, 40)
    assert 0.99 < (factor**2).sum() / relation.factor_bound(2, 40) <= 1
    for moment, own in zip(moments, factor, strict=True):
        scaled = moment * (own**2).sum() / np.trace(moment)
        assert np.linalg.norm(own @ own.T - scaled) < 0.01 * np.linalg.norm(scaled)


def test_a_layer_that_only_ever_sees_zeros():
    assert not integer_factor(np.zeros((1, 4, 4))).any()
