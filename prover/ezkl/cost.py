"""What ezkl is expected to cost, from its time and memory for each cell on one x86 core."""

from dataclasses import dataclass

from ...circuits.ezkl.columns import MAX_STEPS
from ...circuits.ezkl.plan import Plan, Statement
from ...circuits.records import Enrollment

_SECONDS, _KEY_BYTES, _MEMORY_BYTES = 70e-6, 1250, 2500  # for each cell, at 2^14 rows
_BASE_BYTES = 150e6


@dataclass(frozen=True)
class Cost:
    """Times are CPU seconds, and leave out deriving the keys, which happens once."""

    enroll_seconds: float
    unlearn_seconds: float
    memory_bytes: float
    key_bytes: float
    deletions: int

    def __str__(self) -> str:
        return (
            f"With ezkl, expect about {self.enroll_seconds:,.0f} CPU s to enroll and "
            f"{self.unlearn_seconds:,.0f} CPU s to prove each deletion, in "
            f"{self.memory_bytes / 1e9:.1f} GB of memory, with {self.key_bytes / 1e9:.1f} GB of "
            f"cached keys. The salts cover {self.deletions} deletions."
        )


def cost_of(enrollment: Enrollment) -> Cost:
    """Of an enrollment for the `ezkl` backend."""
    plan = Plan(enrollment)
    slower = max(2 ** ((14 - plan.columns.logrows) / 3), 1)  # short columns cost more a cell

    def seconds(statements: list[Statement]) -> float:
        return _SECONDS * slower * sum(plan.cells(s.circuit) for s in statements)

    sizes = [plan.cells(c) for c in {s.circuit for s in plan.enrolling + plan.stepping}]
    memory = _BASE_BYTES + _MEMORY_BYTES * max(sizes)
    keys = _KEY_BYTES * sum(sizes)
    return Cost(seconds(plan.enrolling), seconds(plan.stepping), memory, keys, MAX_STEPS)
