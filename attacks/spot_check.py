"""A cheap check for whoever holds a release: run the file itself on the forget data."""

from dataclasses import dataclass

from ..circuits.errors import InputError
from ..circuits.files import StrPath
from ..unlearning import Released
from ..unlearning.data import Data, Source
from .estimates import compare, exactly, share


@dataclass(frozen=True)
class SpotCheck:
    """The release's accuracy on the forget data, and the level that it should be down to."""

    accuracy: float
    level: float
    still_known: bool  # whether the first is above the second beyond the samples' error

    def __str__(self) -> str:
        verdict = "FAILED: the release still knows" if self.still_known else "No sign of"
        return (
            f"{verdict} the forget data: {self.accuracy:.1%} right, against {self.level:.1%} for a "
            "model without it."
        )


def spot_check(release: StrPath | Released, forget: Data, holdout: Data | None = None) -> SpotCheck:
    """Compare with chance, for a whole class, or with `holdout` records of the same classes."""
    released = release if isinstance(release, Released) else Released(release)
    if released.causal and holdout is None:
        raise InputError("give --holdout: text of the same kind that the model never saw")
    found, level = share(released.right(forget)), exactly(1 / released.classes)
    if holdout is not None:
        forgotten = Source(forget, "forget")
        forgotten.sample(1)
        unseen = Source(holdout, "holdout").sample(10_000, forgotten.classes)
        level = share(released.right((unseen.x, unseen.y)))
    return SpotCheck(found.value, level.value, compare(found, level) > 0)
