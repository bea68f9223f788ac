"""What a request does, in figures and in plain words."""

from dataclasses import dataclass, field

from ..circuits.records import FIXED_SIZE, NOT_NEEDED, Basis, Outcome, Reference
from .signing import RecordsOpening

_REFERENCES = {
    "retrained": "a model retrained without them",
    "base": "the base model",
    "learner": "a learner fitted on the other records",
    "holdout": "unseen text",
}


@dataclass(frozen=True)
class Requested:
    """A signed request, and its effect. The pairs are accuracies before and after.

    For regression, R squared stands in the place of each accuracy.
    """

    masked: int  # weights that it adds to the chain's mask and to those of pending requests
    fraction: float  # the same, as a share of the editable weights
    whole_class: bool
    forget_accuracy: tuple[float, float]
    retain_accuracy: tuple[float, float]  # on unseen records, if `unseen` says so
    target_accuracy: float | None  # chance for a class, and the reference's level for records
    outcome: Outcome
    basis: Basis  # whether the figures are measured on the `release`, or forecast on a `copy`
    reference: Reference
    unseen: bool
    regression: bool
    cost_measured: bool  # false if there were too few records for the accuracy to mean much
    spent: float  # the accuracy that the chain has lost since it was enrolled, with this request
    max_drop: float
    pending: int  # requests that it was searched on top of, whose masks it carries too
    data: bytes = field(repr=False)  # the signed request
    opening: RecordsOpening | None = field(repr=False)  # of its commitment to the records

    def summary(self) -> list[str]:
        """In plain words, as lines."""
        basis = "Measured on the release:"
        if self.basis == "copy":
            basis = "A forecast, on your copy of the model:"
        aim = "chance" if self.whole_class else "the reference"
        aim = "" if self.target_accuracy is None else f" ({aim}: {self.target_accuracy:.1%})"
        stays = "holdout" if self.unseen else "retain"
        figures = [
            "  forget accuracy {:.1%} -> {:.1%}".format(*self.forget_accuracy) + aim,
            f"  {stays} accuracy " + "{:.1%} -> {:.1%}".format(*self.retain_accuracy),
        ]
        if self.regression:
            figures = [f"  {stays} R squared " + "{:.3f} -> {:.3f}".format(*self.retain_accuracy)]
        budget = (
            f"Since it was enrolled, the model has lost {100 * max(self.spent, 0):.1f} points. "
            f"The budget is {100 * self.max_drop:.1f} beyond sampling error."
        )
        if not self.cost_measured and self.outcome != NOT_NEEDED:
            budget = "There are too few records to measure what this costs; give --holdout."
        return [self._headline(), basis, *figures, budget]

    def _headline(self) -> str:
        reference = _REFERENCES.get(self.reference)
        if self.outcome == NOT_NEEDED:
            return (
                f"No edit is needed: the records score no higher than {reference} suggests for a "
                "model that never saw them. The request zeroes nothing."
            )
        size = f"The mask zeroes {self.masked:,} editable weights ({100 * self.fraction:.3g}%)"
        if self.pending:
            size += f", and carries the masks of {self.pending} pending request(s)"
        if self.outcome == FIXED_SIZE:
            return f"{size}. Its size is fixed, so it has no target."
        if self.whole_class:
            return f"{size}. It takes the class below chance."
        return f"{size}. It takes each record to its target, which comes from {reference}."
