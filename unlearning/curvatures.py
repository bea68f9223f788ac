"""The curvature that a requester expects the operator to have, measured on its own copy."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..circuits.errors import InputError
from ..circuits.records import FISHER_BLOCKS, LAYER, Tensor
from ..prover.blocks import Blocks
from ..prover.curvature import integer_factor
from ..prover.parallel import in_order
from ..prover.solve import Groups
from .classifier import Classifier
from .data import Samples
from .fisher import FISHER_SAMPLES, sketches
from .layers import Editable, second_moments

Compensator = Groups | Blocks


def layer_curvatures(
    classifier: Classifier, editables: Sequence[Editable], samples: Samples
) -> list[Groups]:
    """From each layer's inputs."""
    moments = second_moments(classifier, editables, samples, "Measuring curvature")
    return list(in_order(lambda moment: Groups(integer_factor(moment)), moments))


def fisher_factors(
    classifier: Classifier,
    editables: Sequence[Editable],
    samples: Samples,
    shapes: Sequence[tuple[int, int, int]],
    damping: float,
) -> list[np.ndarray]:
    """L for Fisher blocks of these shapes, unrounded. Each is mapped from a file without a name."""
    with tempfile.TemporaryDirectory() as name:
        made = sketches(
            classifier, editables, samples[:FISHER_SAMPLES], shapes, damping, Path(name)
        )
        paths = [Path(name) / f"{k}.npy" for k in range(len(made))]
        for sketch, path in zip(made, paths, strict=True):
            sketch.save(path, np.asarray, np.float32)
        return [np.asarray(np.load(path, mmap_mode="r")) for path in paths]


def as_enrolled(
    classifier: Classifier,
    editables: Sequence[Editable],
    tensors: Sequence[Tensor],
    samples: Samples,
    damping: float,
) -> Sequence[Compensator]:
    """Of the kind and shape that the enrollment states."""
    kinds = {tensor.curvature for tensor in tensors}
    if kinds == {LAYER}:
        return layer_curvatures(classifier, editables, samples)
    if kinds != {FISHER_BLOCKS}:
        raise InputError("the enrollment mixes curvatures, which `enroll` never does")
    shapes = [tensor.factor_shape for tensor in tensors]
    return [*map(Blocks, fisher_factors(classifier, editables, samples, shapes, damping))]
