"""Gradients of single records, for the empirical Fisher matrix."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import torch

from ..circuits.progress import track
from ..prover.fisher import Sketch
from .classifier import Classifier
from .data import Samples
from .layers import Editable

FISHER_SAMPLES = 512  # each takes a backward pass of its own


def record_gradients(
    classifier: Classifier, editables: Sequence[Editable], records: Iterable[Samples]
) -> Iterator[Sequence[torch.Tensor]]:
    """For each record, the gradient of its loss at each editable weight."""
    weights = [editable.weight.requires_grad_(True) for editable in editables]
    for one in (one for batch in records for one in batch.batches(1)):
        with torch.enable_grad():
            loss = classifier.judged(one).losses.sum()
        yield torch.autograd.grad(loss, weights, materialize_grads=True)


def sketches(
    classifier: Classifier,
    editables: Sequence[Editable],
    samples: Samples,
    shapes: Sequence[tuple[int, int, int]],
    damping: float,
    scratch: Path,
) -> list[Sketch]:
    """Each weight's Fisher blocks, of these shapes, in files under `scratch`."""
    made = [Sketch(scratch / f"sketch-{k}", shape, damping) for k, shape in enumerate(shapes)]
    gradients = record_gradients(classifier, editables, [samples])
    for each in track(gradients, "Gradients of single records", len(samples)):
        for sketch, gradient in zip(made, each, strict=True):
            sketch.add(gradient.numpy())
    return made
