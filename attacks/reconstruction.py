"""Reconstruction: optimise inputs until their gradient at the original matches the edit."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from skimage.metrics import structural_similarity
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..circuits.progress import track
from ..unlearning.data import Samples
from .case import Case
from .findings import Result, Scores
from .judging import judge_membership
from .pairs import Pair, each_pair

_STEPS, _SHOWN = 120, 8


@dataclass(frozen=True)
class Pictures:
    """Forgotten records and their nearest reconstructions: height x width x channels, 0 to 1."""

    records: list[np.ndarray]
    reconstructions: list[np.ndarray]


def reconstruction(case: Case) -> Result:
    """A record scores by its likeness to the nearest reconstruction, less what its class shares."""
    span = case.input_range()
    case.need_unseen(4)
    forget = case.forget[: case.affordable(10 * _STEPS, 4, 32)]
    unseen = case.unseen[torch.isin(case.unseen.y, forget.y)][: 8 * len(forget) + 200]
    made = each_pair(case, forget, lambda pair: invert(pair, forget, case.retain, span))
    centre = torch.cat([forget.x, unseen.x]).mean(dim=0)

    def scores(guesses: torch.Tensor) -> Scores:
        members, others = (
            _likeness(own.x, guesses, centre).amax(dim=1) for own in (forget, unseen)
        )
        return members, others

    result = judge_membership(scores(made[0]), scores(made[1]), [*map(scores, made[2])])
    details = {
        "after": quality(forget.x, made[0], span),
        "control": quality(forget.x, made[1], span),
        "unseen": quality(unseen.x, made[0], span),
    }
    shown, nearest = forget.x[:_SHOWN], _nearest(forget.x[:_SHOWN], made[0])
    images = [[i for x in own if (i := as_image(x, span)) is not None] for own in (shown, nearest)]
    pictures = Pictures(*images) if images[0] else None
    return replace(result, details=details, pictures=pictures)


def invert(pair: Pair, forget: Samples, retain: Samples, span: tuple[float, float]) -> torch.Tensor:
    """The attacker knows the labels, and starts from the mean of the retain data."""
    model, wanted, width = pair.before, -pair.difference(), span[1] - span[0]
    noise = torch.randn(forget.x.shape, generator=torch.Generator().manual_seed(0))
    x = (retain.x.mean(dim=0) + 0.02 * width * noise).clamp(*span).requires_grad_(True)
    optimizer = torch.optim.Adam([x], 0.05 * width)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _STEPS)
    for _ in track(range(_STEPS), "Reconstructing, steps", _STEPS):
        with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):  # others have no second derivative
            slope = pair.gradient(
                model, lambda: model.judged(Samples(x, forget.y)).log_odds.sum(), graph=True
            )
            mismatch = 1 - torch.cosine_similarity(slope, wanted, dim=0)
            (x.grad,) = torch.autograd.grad(mismatch, x, materialize_grads=True)
        optimizer.step()
        schedule.step()
        x.data.clamp_(*span)
    return x.detach()


def _likeness(records: torch.Tensor, guesses: torch.Tensor, centre: torch.Tensor) -> torch.Tensor:
    left, right = (
        torch.nn.functional.normalize((x - centre).flatten(1)) for x in (records, guesses)
    )
    return left @ right.T


def _nearest(records: torch.Tensor, guesses: torch.Tensor) -> torch.Tensor:
    return guesses[torch.cdist(records.flatten(1), guesses.flatten(1)).argmin(dim=1)]


def quality(records: torch.Tensor, guesses: torch.Tensor, span: tuple[float, float]) -> dict:
    """Mean PSNR and, for images, SSIM, of each record against its nearest reconstruction."""
    nearest, width = _nearest(records, guesses), max(span[1] - span[0], 1e-12)
    errors = ((records - nearest) / width).flatten(1).square().mean(dim=1).clamp(min=1e-12)
    similarities = [
        structural_similarity(a, b, data_range=1, channel_axis=2)
        for record, guess in zip(records, nearest, strict=True)
        if (a := as_image(record, span)) is not None and (b := as_image(guess, span)) is not None
    ]
    ssim = float(np.mean(similarities)) if similarities else None
    return {"psnr": float((-10 * errors.log10()).mean()), "ssim": ssim}


def as_image(x: torch.Tensor, span: tuple[float, float]) -> np.ndarray | None:
    """An input as a picture of at least 7 x 7, if it has the shape of one. A square row counts."""
    values = ((x - span[0]) / max(span[1] - span[0], 1e-12)).clamp(0, 1).numpy()
    if values.ndim == 1 and (side := math.isqrt(len(values))) ** 2 == len(values):
        values = values.reshape(side, side)
    if values.ndim == 3 and len(values) in (1, 3):
        values = values.transpose(1, 2, 0)
    values = values[:, :, None] if values.ndim == 2 else values
    fits = values.ndim == 3 and values.shape[-1] in (1, 3) and min(values.shape[:2]) >= 7
    return values if fits else None
