"""U-LiRA: is the model more like shadows that unlearned a record, or ones that never saw it?"""

from dataclasses import replace

import torch

from ..unlearning.classifier import Classifier
from ..unlearning.data import Samples
from ..unlearning.recipes import seeded, trained
from .case import Case
from .findings import CannotRun, Result, Scores
from .judging import judge_membership
from .training import Tensors, Trainer, fingerprint

LEAST_SHADOWS = 4
_POOLED_VARIANCE_BELOW = 64  # shadows; with fewer, each record's own variance is too noisy


def likelihood(case: Case) -> Result:
    """The control on the original uses the same shadows, as they were before they unlearned."""
    trainer = case.trainer
    if trainer is None or trainer.unlearn is None or trainer.shadows < LEAST_SHADOWS:
        raise CannotRun(
            f"it needs --train, the way of unlearning, and {LEAST_SHADOWS} shadow models"
        )
    case.need_unseen()
    # Half of these are as many as were forgotten, so that a shadow's job is like the real one.
    records = Samples.joined([case.forget, case.unseen[: len(case.forget)]])
    retain = case.sources[1].whole()
    key = fingerprint(trainer.train, trainer.unlearn, records, retain)
    jobs = {f"{key}-shadow-{k}": (trainer, records, retain, k) for k in range(trainer.shadows)}
    shadows = trainer.cached(_shadow, jobs, "Shadow models")
    stacked = {name: torch.stack([shadow[name] for shadow in shadows]) for name in shadows[0]}

    def run(model: Classifier) -> Scores:
        seen = stacked["trained" if model is case.original else "unlearned"]
        ratios = log_ratios(model.margins(records, "Scoring").log_odds, seen, stacked["inside"])
        return ratios[: len(case.forget)], ratios[len(case.forget) :]

    return replace(judge_membership(*case.each(run)), details={"shadows": trainer.shadows})


def log_ratios(observed: torch.Tensor, shadows: torch.Tensor, inside: torch.Tensor) -> torch.Tensor:
    """For each record, of two Gaussians: over the shadows that had it, and over the others."""
    densities = []
    for chosen in (inside.double(), 1 - inside.double()):
        mean = (shadows * chosen).sum(dim=0) / chosen.sum(dim=0)
        variance = ((shadows - mean) ** 2 * chosen).sum(dim=0) / (chosen.sum(dim=0) - 1)
        variance = (variance.mean() if len(shadows) < _POOLED_VARIANCE_BELOW else variance) + 1e-12
        densities.append(-((observed - mean) ** 2 / variance + variance.log()) / 2)
    return densities[0] - densities[1]


def half(records: int, number: int) -> torch.Tensor:
    """Shadows come in pairs with opposite halves, so every record is in as many as it is out."""
    order = torch.randperm(records, generator=torch.Generator().manual_seed(number // 2))
    return (order < records // 2) ^ bool(number % 2)


def _shadow(job: tuple[Trainer, Samples, Samples, int]) -> Tensors:
    trainer, records, retain, number = job
    assert trainer.unlearn is not None
    inside, seed = half(len(records), number), 1000 + number
    forget = records[inside]
    model = trained(trainer.train, Samples.joined([retain, forget]), seed)
    before = Classifier(model, records.x).margins(records, "Scoring").log_odds
    with seeded(seed), torch.enable_grad():
        edited = trainer.unlearn(model, (forget.x, forget.y), (retain.x, retain.y))
    after = Classifier(edited, records.x).margins(records, "Scoring").log_odds
    return {"inside": inside, "trained": before, "unlearned": after}
