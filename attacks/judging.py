"""The rules that turn one attack's scores into a result.

A leak is a significant difference from a clean model. The lack of one clears nothing: an attack
clears a model only if it works on its control, and its bounds exclude both a material leak and the
leak that the control shows.
"""

from dataclasses import replace

from .estimates import (
    BOUND_Z,
    Reading,
    across_seeds,
    auc,
    compare,
    compare_hits,
    difference,
    exactly,
    share,
)
from .findings import Conclusion, Result, Scores, Status

LEAST_RECORDS = 10
MATERIAL_AUC, MATERIAL_SHARE = 0.1, 0.15  # the distances from a clean model that must be ruled out
NEEDS_RETRAINED = "only a retrained model can show how much of this is a leak; give --train"
RETRAINED_TOO = "it tells these records apart after retraining too"

_GUESSING = exactly(0.5)


def judge_membership(after: Scores, original: Scores, retrained: list[Scores]) -> Result:
    """Judge forget records against unseen ones. An AUC on either side of 0.5 tells them apart."""
    found, control, clean = auc(*after), auc(*original), [auc(*scores) for scores in retrained]
    # Records that differ from the holdout data stand out even to a model that never saw them.
    shifted = most([compare(reading, _GUESSING) != 0 for reading in clean])
    side = compare(found, _GUESSING)
    if clean:
        mean = across_seeds(clean)
        if compare(found, mean if shifted else exactly(mean.value)) != side:
            side = 0
    excess = difference(auc(*after, BOUND_Z), _GUESSING)
    result = conclude(
        side,
        len(after[0]),
        works=compare(control, _GUESSING) != 0,
        shifted=shifted,
        excludes_material=max(excess.high, -excess.low) < MATERIAL_AUC,
        excludes_control=excess.high < abs(control.value - _GUESSING.value),
    )
    unseen = auc(after[1][::2], after[1][1::2]) if len(after[1]) > 1 else None
    return replace(
        result, after=found, original=control, unseen=unseen, retrained=clean, excess=excess
    )


def judge_recovery(
    after: Scores, original: Scores, retrained: list[Scores], *, against_unseen: bool
) -> Result:
    """Judge the share of forget records that come out right, against unseen ones or retraining."""
    if against_unseen and len(after[1]):
        result = _against_unseen(after, original, retrained)
    elif retrained:
        level = across_seeds([share(forget) for forget, _ in retrained])
        bounds = across_seeds([share(forget, BOUND_Z) for forget, _ in retrained])
        result = _against_level(after, original, level, bounds)
    else:
        result = Result(Status.INCONCLUSIVE, NEEDS_RETRAINED)
    return _with_shares(result, after, original, retrained)


def judge_class(after: Scores, original: Scores, retrained: list[Scores], classes: int) -> Result:
    """Judge a forgotten class, which must come out right no more often than by chance."""
    chance = exactly(1 / classes)
    result = _with_shares(
        _against_level(after, original, chance, chance), after, original, retrained
    )
    return replace(result, details={"chance": chance.value})


def conclude(
    side: int,
    records: int,
    *,
    works: bool,
    excludes_material: bool,
    excludes_control: bool,
    shifted: bool = False,
) -> Result:
    """Decide how an attack ends.

    `side` is 1 or -1 if the model differs from a clean one, and otherwise 0. `works` says that the
    control leaked, and `shifted` that retrained models did too. The other two say what the bounds
    on the model's excess rule out.
    """
    if side > 0:
        return Result(Status.LEAK, "the model shows more of this data than if it had never seen it")
    if side < 0:
        reason = "the forgotten data stands out, by scoring below data never seen"
        return Result(Status.LEAK, reason)
    if records < LEAST_RECORDS:
        return too_few(f"it has fewer than {LEAST_RECORDS} records to judge by")
    if shifted:
        return _control_failed(RETRAINED_TOO)
    if not excludes_material:
        return too_few("it has too few records to rule out a material leak")
    if not works:
        return _control_failed("it finds nothing even where there must be a leak")
    if not excludes_control:
        return too_few("it has too few records to rule out a leak as large as its control's")
    return Result(Status.NONE, "it works on its control, and rules out a material leak here")


def most(votes: list[bool]) -> bool:
    """Whether more than half of the votes are yes."""
    return 2 * sum(votes) > len(votes)


def too_few(reason: str) -> Result:
    """The result of an attack that more records could decide."""
    return Result(Status.INCONCLUSIVE, reason, doubt=Conclusion.TOO_FEW)


def _control_failed(cause: str) -> Result:
    reason = f"its control failed: {cause}"
    return Result(Status.INCONCLUSIVE, reason, doubt=Conclusion.CONTROL_FAILED)


def _against_unseen(after: Scores, original: Scores, retrained: list[Scores]) -> Result:
    found = share(after[0])
    side = compare_hits(*after)
    if retrained and compare(found, across_seeds([share(s[0]) for s in retrained])) != side:
        side = 0
    excess = difference(share(after[0], BOUND_Z), share(after[1], BOUND_Z))
    control = difference(share(original[0]), share(original[1]))
    result = conclude(
        side,
        len(after[0]),
        works=compare_hits(*original) > 0,
        shifted=most([compare_hits(*scores) != 0 for scores in retrained]),
        excludes_material=max(excess.high, -excess.low) < MATERIAL_SHARE,
        excludes_control=excess.high < control.value,
    )
    return replace(result, excess=excess)


def _against_level(after: Scores, original: Scores, level: Reading, bounds: Reading) -> Result:
    """Only a share above the level is a leak. `bounds` is that level with its narrower interval."""
    excess = difference(share(after[0], BOUND_Z), bounds)
    control = difference(share(original[0]), level)
    result = conclude(
        max(compare(share(after[0]), level), 0),
        len(after[0]),
        works=control.low > 0,
        excludes_material=excess.high < MATERIAL_SHARE,
        excludes_control=excess.high < control.value,
    )
    return replace(result, excess=excess)


def _with_shares(
    result: Result, after: Scores, original: Scores, retrained: list[Scores]
) -> Result:
    return replace(
        result,
        after=share(after[0]),
        original=share(original[0]),
        unseen=share(after[1]) if len(after[1]) else None,
        retrained=[share(forget) for forget, _ in retrained],
    )
