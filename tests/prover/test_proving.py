"""Honest steps must verify, whatever their shapes and masks."""

import itertools

import numpy as np
import pytest

from tests import kit
from zkunlearn.circuits import relation
from zkunlearn.circuits.errors import InputError
from zkunlearn.circuits.sumcheck.plan import FAN_IN, enrollment_plan
from zkunlearn.prover import preview, solve, unlearn
from zkunlearn.prover.sumcheck import projection
from zkunlearn.verifier import verify

SMALL_PARTS = {"width": 512, "part_bits": 9}


def answer(space, masks, force=False):
    """One step, checked by the verifier and against the plain relation."""
    before, asked = kit.steps(space), kit.request(space, masks)
    unlearn(space.root, asked, force=force)
    verdict = verify(space.evidence, request=asked, release=space.release)
    union = kit.history(space).mask
    for k, (old, new) in enumerate(zip(before, kit.steps(space), strict=True)):
        assert relation.holds(old, new, space.factor(k), union.view(k))
    return verdict


@pytest.mark.parametrize("seed", range(16))
def test_random_shapes_and_masks(tmp_path, seed):
    rng = np.random.default_rng(seed)
    shapes = [
        tuple(int(rng.integers(1, 2 ** rng.integers(1, top) + 1)) for top in (4, 6, 6))
        for _ in range(rng.integers(1, 4))
    ]
    parameters = {"width": int(rng.choice([512, 1024])), "part_bits": int(rng.integers(9, 14))}
    space = kit.enrolled(tmp_path / "s", shapes, rng, parameters, samples=int(rng.integers(1, 50)))
    masks = kit.random_masks(space, rng, rng.random() ** 2)
    assert answer(space, masks, force=True).certificates == 1  # some zero most of a tensor


@pytest.mark.parametrize(
    "shape",
    [(1, 1, 1), (1, 1, 9), (1, 9, 1), (9, 1, 1), (3, 5, 7), (3, 300, 2), (40, 1, 9), (1, 3, 600)],
    ids=str,
)
def test_awkward_shapes_in_small_parts(tmp_path, rng, shape):
    space = kit.enrolled(tmp_path / "s", [shape], rng, SMALL_PARTS, samples=2)
    whole_tensor = shape == (1, 1, 1)
    assert answer(space, kit.random_masks(space, rng), force=whole_tensor).certificates == 1


def test_more_parts_than_the_join_holds_at_once(tmp_path, rng):
    space = kit.enrolled(tmp_path / "s", [(1, 1100, 16)], rng, SMALL_PARTS)
    assert len(enrollment_plan(kit.history(space).enrollment.header).parts) > 2 * FAN_IN
    assert answer(space, kit.random_masks(space, rng)).certificates == 1


def test_an_unmasked_tensor_a_masked_row_and_a_zero_tensor(tmp_path, rng):
    shapes = [(1, 4, 6)] * 3
    weights = [rng.normal(size=shapes[0]), rng.normal(size=shapes[0]), np.zeros(shapes[0])]
    space = kit.enrolled(tmp_path / "s", shapes, rng, weights=weights)
    before, masks = kit.steps(space), [np.zeros(shape, bool) for shape in shapes]
    masks[1][0, 2] = masks[2][0, 0, 0] = True
    answer(space, masks)
    after = kit.steps(space)
    assert np.array_equal(after[0], before[0])
    assert np.array_equal(after[1], before[1] * ~masks[1])
    assert not after[2].any()


def test_three_deletions_keep_every_mask_at_zero(space, rng):
    rounds = [kit.random_masks(space, rng, 0.1) for _ in range(3)]
    assert [answer(space, masks).certificates for masks in rounds] == [1, 2, 3]
    for masks in rounds:
        assert not any(u[mask].any() for u, mask in zip(kit.steps(space), masks, strict=True))


def test_requests_made_at_one_point_are_answered_in_turn_or_together(space, rng):
    a, b, c = (kit.request(space, kit.random_masks(space, rng), name) for name in "abc")
    unlearn(space.root, b)
    unlearn(space.root, a, c)
    assert [verify(space.evidence, request=r).request_answered_by for r in (a, b, c)] == [2, 1, 2]


def test_a_forced_restart(space, rng, monkeypatch):
    draws, honest = itertools.count(), projection.draw_masks

    def at_the_edge_at_first():
        return [0, *honest()[1:]] if next(draws) < 2 else honest()

    monkeypatch.setattr(projection, "draw_masks", at_the_edge_at_first)
    answer(space, kit.random_masks(space, rng))
    assert next(draws) == 2 + 2  # two parts


def test_a_preview_is_what_the_step_releases(space, rng):
    asked, before = kit.request(space, kit.random_masks(space, rng)), kit.snapshot(space.root)
    weights = preview(space.root, asked)
    assert kit.snapshot(space.root) == before
    unlearn(space.root, asked)
    released = (space.release / "editable.data").read_bytes()
    assert b"".join(values.tobytes() for values in weights.values()) == released


def test_an_update_over_the_tolerance_is_never_released(space, rng, monkeypatch):
    asked, before = kit.request(space, kit.random_masks(space, rng)), kit.snapshot(space.root)
    monkeypatch.setattr(
        solve.Curvature, "compensate", lambda _, weights, mask: weights * 1.0 * ~mask
    )
    with pytest.raises(InputError, match="tolerance"):
        unlearn(space.root, asked)
    assert kit.snapshot(space.root) == before
