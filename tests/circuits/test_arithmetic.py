import numpy as np
import pytest
from py_arkworks_bls12381 import G1Point, Scalar

from tests.verifier import naive
from tests.verifier.test_lies import off_the_subgroup
from zkunlearn.circuits import fixed_point
from zkunlearn.circuits.errors import InputError, Rejected
from zkunlearn.circuits.sumcheck import field, group
from zkunlearn.circuits.sumcheck.field import P
from zkunlearn.circuits.sumcheck.layout import Block


def test_p_is_the_groups_order():
    assert G1Point() * Scalar(P - 1) == -G1Point()


@pytest.mark.parametrize("bits", [1, 22, 28, 40, 62])
@pytest.mark.parametrize("extreme", [False, True])
def test_exact_products_match_python_integers(rng, bits, extreme):
    rows = rng.integers(-(2**bits), 2**bits, (513, 7))
    weights = [field.random_scalar() for _ in rows]
    if extreme:
        rows[:], weights = -(2**bits) + 1, [2**254 - 1] * len(rows)
    assert field.combine_rows(weights, rows) == list(
        naive.vector(weights) @ rows.astype(object) % P
    )


def test_eq_and_lagrange_match_their_definitions():
    point = [field.random_scalar() for _ in range(4)]
    assert field.eq_table(point) == list(naive.eq_table(point))
    assert field.eq(point, [1, 0, 1, 1]) == field.eq_table(point)[0b1101]
    cubic = [x**3 + 7 * x + 1 for x in (0, 1, 2, 3, point[0])]
    assert field.dot(field.lagrange(3, point[0]), cubic[:4]) == cubic[4] % P


def test_the_shipped_generators_are_the_hashed_ones():
    assert group.derive_table() == group._TABLE.read_bytes()


def test_an_altered_generator_table_is_refused(tmp_path, monkeypatch):
    table = group._TABLE.read_bytes()
    (tmp_path / "table").write_bytes(table[:96] * 2 + table[192:])  # V = H, so nothing would bind
    monkeypatch.setattr(group, "_TABLE", tmp_path / "table")
    with pytest.raises(InputError, match="altered"):
        group.generators.__wrapped__(512)


def test_multiexp_never_truncates():
    with pytest.raises(ValueError, match="as many"):
        group.multiexp([G1Point()] * 2, [1])
    assert group.multiexp([G1Point()] * 5001, [-1] * 5001) == -G1Point() * Scalar(5001)


@pytest.mark.parametrize("count", [3, 2000])
def test_points_off_the_subgroup_are_found_even_if_they_cancel(count):
    good = group.generators(2048).columns[:count]
    group.check_subgroup(good)
    third = G1Point.from_xy_bytes_unchecked_le(bytes(48) + (2).to_bytes(48, "little"))
    assert third + third + third == G1Point.identity()
    for extra in ([off_the_subgroup()], [third], [third, -third]):
        with pytest.raises(Rejected, match="subgroup"):
            group.check_subgroup([*good, *(good[0] + point for point in extra)])


@pytest.mark.parametrize("seed", range(30))
def test_blocks_tile_the_stored_rows(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(int(rng.integers(1, 2 ** rng.integers(1, top))) for top in (5, 7, 12))
    whole, values = Block.whole(shape, 512), rng.integers(1, 100, shape)
    expected = naive.Rows.of(naive.pad(values), shape)
    rows = whole.arrange(values)
    assert whole.row_ids.tolist() == expected.stored
    assert np.array_equal(rows, expected.values[expected.stored, : rows.shape[1]])
    variables = min(whole.variables, max(int(rng.integers(9, 14)), whole.bits[2]))
    blocks = list(whole.cut(variables))
    assert sum(block.size for block in blocks) == whole.size
    for block in blocks:
        assert np.array_equal(block.arrange(values[block.where]), rows[block.rows])


@pytest.mark.parametrize("peak", [0.0, 1e-44, 1e-20, 0.3, 1.0, 0.99999994, 5e20])
def test_fixed_point_uses_22_bits_and_opens_again(peak):
    weights = np.array([peak, -peak / 3, -1e-45], np.float32)
    weights[2] *= peak > 0
    exponent = fixed_point.exponent_for(weights)
    steps = fixed_point.to_steps(weights, exponent)
    assert (2**21 if peak > 1e-30 else 0) <= np.abs(steps).max() <= 2**22
    stored = fixed_point.to_weights(steps, exponent)
    assert np.array_equal(fixed_point.open_steps(stored, exponent), steps)
