"""The link from a model to the one that it replaces: what it must say, and what it shows."""

from dataclasses import dataclass

from msgspec.structs import replace

from ..circuits.errors import Check, require
from ..circuits.records import MAX_EARLIER_MODELS, MAX_EARLIER_REQUESTS, EarlierModel, Predecessor
from .history import History


@dataclass(frozen=True)
class EarlierModelVerdict:
    """One earlier model, as the operator describes it."""

    enrollment: str
    head: str
    operator: str
    same_operator: bool  # whether that is the key which signed the present enrollment
    steps: int
    requests: int
    listed: tuple[str, ...]  # the digests of its requests, or of the newest of them


@dataclass(frozen=True)
class PredecessorVerdict:
    """The models that this one replaces. None of their deletions is certified for this one."""

    models: tuple[EarlierModelVerdict, ...]  # the newest first
    older_models: int  # that are too old to be described
    uncertified_requests: int  # that all the earlier models answered
    checked: bool  # whether the description was compared with the replaced model's evidence
    later_steps: int | None  # that this evidence has beyond the link; None if it was not given

    def lines(self) -> list[str]:
        """The history in plain words."""
        source = "the operator's signed claim; check it with --predecessor"
        if self.checked:
            source = "it matches the earlier evidence that you gave"
        lines = [f"This model replaces an earlier one ({source}):"]
        for model in self.models:
            signer = "the same operator key"
            if not model.same_operator:
                signer = f"ANOTHER operator key, {model.operator}"
            lines.append(
                f"  - model {model.enrollment}, signed by {signer}, answered {model.requests:,} "
                f"request(s) in {model.steps:,} step(s)"
            )
            lines += [f"      no longer certified: request {digest}" for digest in model.listed]
            if unlisted := model.requests - len(model.listed):
                lines.append(f"      no longer certified: {unlisted:,} older request(s)")
        if self.older_models:
            lines.append(f"  - {self.older_models:,} older model(s), which are only counted")
        if self.later_steps:
            lines.append(
                f"  The replaced chain has {self.later_steps:,} later step(s) that the link leaves "
                "out. Their deletions are not certified here either."
            )
        if self.uncertified_requests:
            lines.append(
                f"  All {self.uncertified_requests:,} earlier deletion(s) are NO LONGER CERTIFIED: "
                "nothing shows that this model was made without their records."
            )
        return lines


def describe_predecessor(earlier: History, steps: int) -> Predecessor:
    """How a successor's enrollment describes this chain, as it stood after `steps` steps.

    The models that it replaced in its turn are carried along. Past the format's limits, the oldest
    models and requests are counted and no longer named.
    """
    header = earlier.enrollment.header
    answered = tuple(digest for digest, step in earlier.answered.items() if step <= steps)
    replaced = EarlierModel(
        enrollment=earlier.enrollment.digest,
        head=earlier.digests[steps],
        operator=header.operator,
        steps=steps,
        requests=len(answered),
        listed=answered,
    )
    before = header.predecessor or Predecessor((), 0, 0)
    models = [replaced, *before.models]
    described, room = [], MAX_EARLIER_REQUESTS
    for model in models[:MAX_EARLIER_MODELS]:
        newest = model.listed[max(len(model.listed) - room, 0) :]
        described.append(replace(model, listed=newest))
        room -= len(newest)
    too_old = models[MAX_EARLIER_MODELS:]
    return Predecessor(
        models=tuple(described),
        older_models=before.older_models + len(too_old),
        older_requests=before.older_requests + sum(model.requests for model in too_old),
    )


def predecessor_verdict(history: History, earlier: History | None) -> PredecessorVerdict | None:
    """What a chain says of its predecessor. With that model's verified chain, it must be true."""
    header = history.enrollment.header
    claim = header.predecessor
    if claim is None:
        require(earlier is None, Check.PREDECESSOR, "the enrollment names no predecessor")
        return None
    if earlier is not None:
        _check_claim(claim, earlier)
    models = tuple(
        EarlierModelVerdict(
            enrollment=model.enrollment,
            head=model.head,
            operator=model.operator,
            same_operator=model.operator == header.operator,
            steps=model.steps,
            requests=model.requests,
            listed=model.listed,
        )
        for model in claim.models
    )
    return PredecessorVerdict(
        models=models,
        older_models=claim.older_models,
        uncertified_requests=claim.requests,
        checked=earlier is not None,
        later_steps=None if earlier is None else earlier.steps - models[0].steps,
    )


def _check_claim(claim: Predecessor, earlier: History) -> None:
    replaced = claim.models[0]
    reached = earlier.digests[replaced.steps : replaced.steps + 1] == [replaced.head]
    reason = "the earlier evidence does not hold the record that the enrollment links to"
    require(reached, Check.PREDECESSOR, reason)
    true = claim == describe_predecessor(earlier, replaced.steps)
    require(true, Check.PREDECESSOR, "the enrollment misstates its predecessor's history")
