"""The evidence that a pass needs. An audit and a spot check share this rule."""

from collections.abc import Mapping

from .findings import Conclusion, Result, Status
from .health import Health

# The attacks that can clear a model. The others can only find a leak: they take too few records to
# bound one, or their controls seldom work, or they estimate a lower bound.
DECIDING_FOR_CLASS = ("accuracy",)
DECIDING_FOR_RECORDS = (
    "accuracy",
    "loss",
    "reference",
    "fine-tuning",
    "u-lira",
    "perplexity",
    "min-k",
)


def weigh(
    results: Mapping[str, Result], health: Health, *, whole_class: bool, unmatched: int
) -> tuple[Conclusion, str]:
    """Return how a check ends, and why, from each attack's result by its name.

    A pass needs a model that works, no leak, a deciding attack that cleared the model, and none
    that lacked the records to. `unmatched` counts forget records of classes that the holdout data
    lacks, which the attacks left out.
    """
    if health.doubt == Conclusion.BROKEN:
        return Conclusion.BROKEN, f"{health.reason}, so finding nothing in it would mean nothing"
    if leaks := [name for name, result in results.items() if result.status == Status.LEAK]:
        return Conclusion.LEAK, f"{results[leaks[0]].reason} ({', '.join(leaks)})"
    if health.doubt:
        return health.doubt, health.reason
    if unmatched:
        return Conclusion.TOO_FEW, (
            f"the holdout data lacks the class of {unmatched:,} of the forget records; add unseen "
            "records of every class that they have"
        )
    names = DECIDING_FOR_CLASS if whole_class else DECIDING_FOR_RECORDS
    return _decide({name: results[name] for name in names if name in results}, names)


def _decide(deciding: Mapping[str, Result], names: tuple[str, ...]) -> tuple[Conclusion, str]:
    def doubted(doubt: Conclusion) -> list[str]:
        return [name for name, result in deciding.items() if result.doubt == doubt]

    if unsure := doubted(Conclusion.TOO_FEW):
        return Conclusion.TOO_FEW, (
            f"no leak was found, but these records cannot rule one out ({', '.join(unsure)}); "
            "check more forgotten records at once, or give more unseen ones"
        )
    if cleared := [name for name, result in deciding.items() if result.status == Status.NONE]:
        reason = f"the model works, and a material leak is ruled out ({', '.join(cleared)})"
        return Conclusion.PASSED, reason
    if failed := doubted(Conclusion.CONTROL_FAILED):
        return Conclusion.CONTROL_FAILED, (
            "no leak was found, but these tests cannot tell a model that knows the records from "
            f"one that does not ({', '.join(failed)})"
        )
    skipped = ", ".join(deciding or names)
    return Conclusion.CONTROL_FAILED, f"no attack that can clear a model was run ({skipped})"
