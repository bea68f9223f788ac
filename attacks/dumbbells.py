"""An audit in two lines: from each standard verdict to the strongest attack of its kind."""

from dataclasses import dataclass
from statistics import fmean

from .auditing import Audit, Finding
from .findings import Metric, Status

_RANKS = {Status.LEAK: 2, Status.NONE: 1}


@dataclass(frozen=True)
class Dumbbell:
    """`low` and `high` are the attack's interval, and `retrained` what it gets from such models."""

    metric: Metric
    standard: float
    attack: str
    status: Status
    value: float
    low: float
    high: float
    retrained: float | None


def dumbbells_of(audit: Audit) -> tuple[Dumbbell, ...]:
    """The strongest attack is the conclusive one that ends furthest from a clean model."""
    found = []
    for metric in ("share", "auc"):
        ran = [f for f in audit.findings if f.attack.metric == metric and f.result.after]
        standard = audit.standard(metric)
        if standard and (best := max(ran, key=_strength)).result.after:
            title, status, reading = best.attack.title, best.result.status, best.result.after
            numbers = reading.value, reading.low, reading.high, _retrained(best)
            found.append(Dumbbell(metric, standard.value, title, status, *numbers))
    return tuple(found)


def _retrained(finding: Finding) -> float | None:
    return fmean(r.value for r in finding.result.retrained) if finding.result.retrained else None


def _strength(finding: Finding) -> tuple[int, float]:
    assert finding.result.after is not None
    level = 0.5 if finding.attack.metric == "auc" else _retrained(finding) or 0
    return _RANKS.get(finding.result.status, 0), abs(finding.result.after.value - level)
