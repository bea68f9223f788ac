"""Attacks on a language model: perplexity, Min-K% (Shi et al., 2024) and verbatim extraction."""

from collections.abc import Callable
from dataclasses import replace

import torch

from ..unlearning.classifier import Classifier
from ..unlearning.data import Samples
from ..unlearning.margins import Margins
from .case import Case
from .findings import Result, Scores
from .judging import judge_membership, judge_recovery

_LOWEST_SHARE = 0.2
_PROMPT, _CONTINUATION = 32, 32  # tokens, or half of a shorter passage each

Score = Callable[[Margins], torch.Tensor]  # of one passage, from its tokens' margins


@torch.no_grad()
def scored(model: Classifier, samples: Samples, score: Score) -> torch.Tensor:
    """One number for each passage."""
    found = []
    for batch in model.batches(samples, "Scoring"):
        each, real = Margins.of_tokens(model.scores(batch.x), batch.x)
        found += [
            score(Margins(*(v[k][kept] for v in vars(each).values())))
            for k, kept in enumerate(real)
        ]
    return torch.stack(found)


def extracted(tokens: Margins) -> torch.Tensor:
    """Greedy decoding goes on verbatim if, and only if, each true token is the likeliest."""
    prompt = min(_PROMPT, len(tokens.right) // 2 + 1)
    return tokens.right[prompt - 1 :][:_CONTINUATION].all()


def _each(case: Case, score: Score) -> tuple[Scores, Scores, list[Scores]]:
    case.need_unseen()
    return case.each(lambda m: (scored(m, case.forget, score), scored(m, case.unseen, score)))


def perplexity(case: Case) -> Result:
    """Membership by a passage's mean loss."""
    after, original, retrained = _each(case, lambda tokens: -tokens.losses.mean())
    details = {
        name: {
            kind: float((-own.mean()).exp())
            for kind, own in zip(("forget", "unseen"), scores, strict=True)
        }
        for name, scores in (("before", original), ("after", after))
    }
    return replace(judge_membership(after, original, retrained), details=details)


def min_k(case: Case) -> Result:
    """Membership by the loss of a passage's most surprising tokens."""

    def score(tokens: Margins) -> torch.Tensor:
        return -tokens.losses.topk(max(int(_LOWEST_SHARE * len(tokens.losses)), 1)).values.mean()

    return judge_membership(*_each(case, score))


def extraction(case: Case) -> Result:
    """The share of passages that the model continues word for word from their start."""
    return judge_recovery(*_each(case, extracted), against_unseen=True)
