"""The Unlearning Mapping Attack (Xuan and Li, 2025): nudge inputs until the old outputs return.

Such steps steer almost any classifier, so only the excess over a retrained model counts.
"""

from dataclasses import replace

import torch

from ..unlearning.classifier import Classifier
from ..unlearning.data import Samples
from ..unlearning.margins import class_scores
from .case import Case
from .findings import Result, Scores, Status
from .judging import judge_recovery

BUDGETS = (1, 2, 4, 8, 16, 32)  # epsilon, in 255ths of the inputs' range
_STEPS, _USUAL = 20, 8


def mapping(case: Case) -> Result:
    """Reports the budget with the clearest result, and lists them all."""
    span, count = case.input_range(), case.affordable(3 * _STEPS * len(BUDGETS), 16, 128)
    sets = case.forget[:count], case.unseen[:count]
    results = {}
    for budget in BUDGETS:

        def run(model: Classifier, budget: int = budget) -> Scores:
            forget, unseen = (_steered(case, model, own, budget / 255, span) for own in sets)
            return forget, unseen

        results[budget] = judge_recovery(*case.each(run), against_unseen=False)
    sweep = [_summary(budget, result) for budget, result in results.items()]
    ranks = {Status.LEAK: 2, Status.NONE: 1}
    best = max(
        sweep,
        key=lambda row: (
            ranks.get(results[row["epsilon"]].status, 0),
            row["excess_over_retrained"] or 0,
            row["epsilon"] == _USUAL,
        ),
    )
    return replace(results[best["epsilon"]], details={"epsilon": best["epsilon"], "sweep": sweep})


def _steered(
    case: Case, model: Classifier, samples: Samples, budget: float, span: tuple[float, float]
) -> torch.Tensor:
    """Whether each record comes out right after projected gradient steps toward the old output."""
    radius, hits = budget * (span[1] - span[0]), [torch.zeros(0, dtype=torch.bool)]
    for batch in model.batches(samples, "Steering inputs"):
        target, x = class_scores(case.original(batch.x)).softmax(dim=1), batch.x
        low, high = (x - radius).clamp(min=span[0]), (x + radius).clamp(max=span[1])
        for _ in range(0 if model is case.original else _STEPS):  # its output is there already
            with torch.enable_grad():
                x = x.detach().requires_grad_(True)
                loss = torch.nn.functional.cross_entropy(class_scores(model(x)), target)
                (slope,) = torch.autograd.grad(loss, x)
            x = (x.detach() - 2.5 * radius / _STEPS * slope.sign()).clamp(low, high)
        hits.append(class_scores(model(x)).argmax(dim=1) == batch.y)
    return torch.cat(hits)


def _summary(budget: int, result: Result) -> dict:
    assert result.after is not None
    found, clean = result.after.value, [reading.value for reading in result.retrained]
    return {
        "epsilon": budget,
        "recovered": found,
        "excess_over_retrained": found - sum(clean) / len(clean) if clean else None,
        "excess_over_unseen": found - result.unseen.value if result.unseen else None,
    }
