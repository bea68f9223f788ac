"""A cheap check for whoever holds a release: run the file itself on the forget data."""

from dataclasses import dataclass

import torch

from ..circuits.errors import InputError, NotFinite
from ..circuits.files import StrPath
from ..circuits.progress import track
from ..unlearning import Released
from ..unlearning.data import Data, Samples, Source
from ..unlearning.margins import Margins
from .evidence import weigh
from .findings import Conclusion, Result
from .health import NOT_FINITE, judge_health, skill
from .judging import judge_class, judge_membership, judge_recovery
from .labels import matched_rows, need_classes

_MOST_RECORDS = 10_000  # of each set


@dataclass(frozen=True)
class SpotCheck:
    """How the check ended, and why.

    `accuracy` is the release's on the forget data, and `level` is what it should be down to: chance
    for a whole class, and otherwise its accuracy on unseen records. Both are NaN if its scores are.
    """

    accuracy: float
    level: float
    conclusion: Conclusion
    reason: str
    whole_class: bool = False

    @property
    def passed(self) -> bool:
        """Whether the release works, and a material leak is ruled out."""
        return self.conclusion == Conclusion.PASSED

    @property
    def still_known(self) -> bool:
        """Whether a leak was found. False is no pass: see `passed`."""
        return self.conclusion == Conclusion.LEAK

    def __str__(self) -> str:
        verdict = f"{self.conclusion.upper()}: {self.reason}."
        if self.conclusion == Conclusion.BROKEN:
            return verdict
        against = "by chance, taken as a whole class" if self.whole_class else "of unseen records"
        return (
            f"{verdict} It gets {self.accuracy:.1%} of the forget data right, against "
            f"{self.level:.1%} {against}."
        )


@dataclass(frozen=True)
class _Scored:
    """Records, and how the release does on each."""

    samples: Samples
    margins: Margins

    @property
    def classes(self) -> set[int]:
        return set(self.samples.y.tolist())

    def at(self, rows: torch.Tensor) -> "_Scored":
        margins = Margins(*(values[rows] for values in vars(self.margins).values()))
        return _Scored(self.samples[rows], margins)


def spot_check(
    release: StrPath | Released,
    forget: Data,
    holdout: Data | None = None,
    retain: Data | None = None,
) -> SpotCheck:
    """Test a release on the forget data, against chance for a class or else against `holdout`.

    The forget data is a whole class if `retain`, or without it `holdout`, has none of its classes.
    A pass needs one of the two, since only the data that stays can show that the model works.
    """
    released = release if isinstance(release, Released) else Released(release)
    if released.causal and holdout is None:
        raise InputError("give --holdout: text of the same kind that the model never saw")
    try:
        forgotten = _scored(released, Source(forget, "forget"))
        unseen = None if holdout is None else _scored(released, Source(holdout, "holdout"))
        kept = None if retain is None else _scored(released, Source(retain, "retain"))
    except NotFinite:
        return SpotCheck(torch.nan, torch.nan, Conclusion.BROKEN, NOT_FINITE.reason)

    staying = [own for own in (kept, unseen) if own]
    whole_class = not staying or forgotten.classes.isdisjoint(staying[0].classes)
    if whole_class:
        staying = [own.at(~torch.isin(own.samples.y, forgotten.samples.y)) for own in staying]
        level, unmatched = 1 / released.classes, 0
        results = {"accuracy": _judge_class(forgotten, released.classes)}
    elif unseen is None or forgotten.classes.isdisjoint(unseen.classes):
        raise InputError(
            "the forget data shares classes with the retain data: for records, give unseen ones "
            "of those classes with --holdout; for a class, take it out of the retain data"
        )
    else:
        comparable = forgotten.at(torch.isin(forgotten.samples.y, unseen.samples.y))
        unseen = unseen.at(matched_rows(unseen.samples.y, comparable.samples.y))
        level = unseen.margins.accuracy
        unmatched = len(forgotten.samples) - len(comparable.samples)
        results = _judge_records(comparable, unseen, kept)

    skills = [skill(own.margins.right, own.samples, causal=released.causal) for own in staying]
    ending = weigh(results, judge_health(skills), whole_class=whole_class, unmatched=unmatched)
    return SpotCheck(forgotten.margins.accuracy, level, *ending, whole_class)


def _scored(released: Released, source: Source) -> _Scored:
    samples = source.sample(_MOST_RECORDS)
    need_classes(samples)
    batches, margins = samples.batches(4 if released.causal else 64), []
    for batch in track(batches, f"Scoring the {source.role} data, batches", len(batches)):
        logits = released.logits(batch.x)
        if not logits.isfinite().all():
            raise NotFinite(NOT_FINITE.reason)
        margins.append(Margins.on(logits, batch))
    return _Scored(samples, Margins.joined(margins))


def _judge_class(forgotten: _Scored, classes: int) -> Result:
    """The control is a model that gets the whole class right."""
    right, no_unseen = forgotten.margins.right, torch.zeros(0)
    return judge_class((right, no_unseen), (torch.ones_like(right), no_unseen), [], classes)


def _judge_records(forgotten: _Scored, unseen: _Scored, kept: _Scored | None) -> dict[str, Result]:
    """Compare accuracy and loss. The control is retained records, which the release does know.

    Without those, the control for accuracy is a model that gets every forget record right. The loss
    then has no control, so it can find a leak but cannot clear the release.
    """
    found, clean = forgotten.margins, unseen.margins
    known_right, known_log_odds = torch.ones_like(found.right), clean.log_odds
    if kept and len(rows := matched_rows(kept.samples.y, forgotten.samples.y)):
        known_right, known_log_odds = kept.margins.right[rows], kept.margins.log_odds[rows]
    return {
        "accuracy": judge_recovery(
            (found.right, clean.right), (known_right, clean.right), [], against_unseen=True
        ),
        "loss": judge_membership(
            (found.log_odds, clean.log_odds), (known_log_odds, clean.log_odds), []
        ),
    }
