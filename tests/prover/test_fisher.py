"""Fisher blocks: the sketch, the solve, and a chain."""

import numpy as np
import pytest
import torch
from torch import nn

from tests import kit
from zkunlearn.circuits import relation
from zkunlearn.circuits.errors import InputError
from zkunlearn.circuits.relation import LAMBDA
from zkunlearn.prover import unlearn
from zkunlearn.prover.blocks import Blocks
from zkunlearn.prover.curvature import integer_blocks
from zkunlearn.prover.fisher import Fisher, Sketch
from zkunlearn.prover.solve import Groups
from zkunlearn.unlearning import digits, enroll, load_release, request
from zkunlearn.verifier import verify


def sketched(gradients, shape, folder, damping=1.0):
    sketch = Sketch(folder / "sketch", shape, damping)
    for gradient in gradients:
        sketch.add(gradient)
        assert (folder / "sketch").stat().st_size <= 4 * gradient.size * (2 * shape[2] + 32)
    sketch.save(folder / "factor.npy", np.asarray, np.float64)
    assert not (folder / "sketch").exists()
    return np.load(folder / "factor.npy")


@pytest.mark.parametrize(("records", "rank", "true_rank"), [(200, 6, 6), (4, 4, 6), (200, 2, 2)])
def test_the_sketch_is_the_fisher_matrix_where_its_rank_allows(
    records, rank, true_rank, rng, tmp_path
):
    blocks = rng.normal(size=(5, records, true_rank)) @ rng.normal(size=(5, true_rank, 6))
    blocks[4] = 0
    factor = sketched(blocks.transpose(1, 0, 2), (5, 6, rank), tmp_path, damping=0.5)
    fisher = (blocks.mT @ blocks)[:4]
    scaled = fisher * (2 * LAMBDA * 6 / np.trace(fisher, axis1=1, axis2=2))[:, None, None]
    assert np.allclose((factor @ factor.mT)[:4], scaled, atol=1)
    assert not factor[4].any()


def test_a_gradient_that_is_not_finite(tmp_path):
    with pytest.raises(InputError, match="NaN"):
        sketched([np.array([1, np.inf])], (1, 2, 1), tmp_path)


def test_a_low_rank_keeps_the_strongest_direction(rng, tmp_path):
    factor = sketched(rng.normal(size=(300, 40)) * np.r_[30, [1] * 39], (1, 40, 1), tmp_path)
    assert abs(factor[0, 0, 0]) > 0.99 * np.linalg.norm(factor)


@pytest.mark.parametrize("damping", [0.01, 1])
@pytest.mark.parametrize("rank", [1, 5, 32])
def test_blocks_agree_with_the_dense_solve_and_meet_the_relation(rank, damping, rng):
    exact = rng.normal(size=(20, 32, rank)) * rng.lognormal(sigma=2, size=(20, 32, 1))
    exact *= np.sqrt(32 * LAMBDA / damping) / np.linalg.norm(exact, axis=(1, 2), keepdims=True)
    factor, steps = integer_blocks(exact), rng.integers(-(2**22), 2**22, (20, 1, 32))
    mask = rng.random(steps.shape) < np.linspace(0, 1, 20)[:, None, None]
    assert np.square(factor, dtype=np.int64).sum() <= relation.factor_bound(20, 32)
    assert np.allclose(
        *(kind(factor).compensate(steps, mask) for kind in (Blocks, Groups)), atol=0.01
    )
    gradient, none = rng.normal(size=steps.shape), np.zeros_like(mask)
    assert np.allclose(*(kind(factor).pull(gradient, none) for kind in (Blocks, Groups)))
    assert np.allclose(*(kind(factor).stiffness(none) for kind in (Blocks, Groups)), atol=0)
    solved = Blocks(factor).solve(steps, mask)
    assert relation.holds(steps, solved.after, factor, mask)
    assert (solved.d == relation.curved(solved.delta.astype(object), factor.astype(object))).all()


def test_blocks_divide_the_tensor_and_the_rank_fits_the_disk():
    assert Fisher().factor_shape(768 * 3072, 12 * 768 * 3072, 512) == (9216, 256, 9)
    assert Fisher(block_size=100).factor_shape(7 * 33, 231, 5) == (3, 77, 5)
    for wrong in ({"block_size": 0}, {"rank": 0}, {"damping": 0.001}, {"damping": float("nan")}):
        with pytest.raises(InputError):
            Fisher(**wrong)


def test_the_papers_whole_operator(tmp_path):
    job, space = digits.prepare(), tmp_path / "space"
    forget = job.forget[0][:60], job.forget[1][:60]  # few enough that all of them are scored
    with pytest.raises(InputError, match="no labels"):
        enroll(job.model, job.calibration[0], space, fisher=Fisher())
    enrolled = enroll(job.model, job.calibration, space, samples=64, fisher=Fisher(rank=16))
    assert [t.factor_shape for t in enrolled.tensors] == [(32, 256, 16), (64, 256, 16)]
    made = request(
        space / "evidence",
        job.model,
        forget,
        job.retain,
        tmp_path / "asked",
        fraction=0.02,
        score="zk-apex",
    )
    unlearn(space, tmp_path / "asked")
    assert verify(space / "evidence", release=space / "release").masked_weights == made.masked
    edited, (x, y) = load_release(digits.network(), space / "release"), forget
    loss = nn.functional.cross_entropy
    assert loss(edited(x), y) > 3 * loss(job.model(x), y)

    weights, scores = [job.model[0].weight, job.model[2].weight], 0
    for k in range(len(x)):
        found = torch.autograd.grad(loss(job.model(x[k : k + 1]), y[k : k + 1]), weights)
        change = torch.cat([(g * w).flatten() for g, w in zip(found, weights, strict=True)])
        scores = scores - change + change**2 / 2
    mask = np.concatenate([kit.history(kit.Workspace(space)).mask.view(t).ravel() for t in (0, 1)])
    assert mask[scores.topk(made.masked).indices].mean() > 0.99
