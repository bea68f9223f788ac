"""A request's data: bounded samples of it, and what forgetting it means."""

from collections.abc import Iterable

import torch
from torch import nn

from ..circuits.errors import InputError
from ..circuits.progress import track
from .classifier import Classifier
from .data import Data, Samples, Source
from .goals import Goal, Records, WholeClass

_SAMPLE_FLOPS = 1e13  # of one forward pass over a sample
_LEAST_SAMPLES, _MOST_SAMPLES = 256, 8192
_LEAST_JUDGES = 30  # records that an accuracy is measured on, where there is a choice


class Job:
    """The copy of the model, and bounded samples of the data."""

    def __init__(self, model: nn.Module, forget: Data, retain: Data, holdout: Data | None) -> None:
        self._forget, kept = Source(forget, "forget"), Source(retain, "retain")
        self.classifier = Classifier(model, self._forget.sample(1).x)
        affordable = int(_SAMPLE_FLOPS / self.classifier.flops)
        self._limit = min(max(affordable, _LEAST_SAMPLES), _MOST_SAMPLES)
        forgotten, retained = self._forget.sample(self._limit), kept.sample(self._limit)
        if forgotten.x.shape[1:] != retained.x.shape[1:]:
            shapes = f"{tuple(forgotten.x.shape[1:])} and {tuple(retained.x.shape[1:])}"
            raise InputError(
                f"the forget and retain inputs have the shapes {shapes}; make them one"
            )
        self.whole_class = self._forget.classes.isdisjoint(kept.classes)
        self._class_share = len(self._forget.classes) / len(kept.classes)
        # Records that chose the mask flatter it, so where there are enough, others judge it.
        self._retain_fit, self._retain_check = _split(retained, len(retained) * 2 // 3)
        self._retain_read, self._forgotten = 0, forgotten
        self._forget_fit = self._forget_check = forgotten[: self._limit // 2]
        if self.whole_class:
            forgotten = forgotten[: self._limit * 3 // 4]
            self._forget_fit, self._forget_check = _split(forgotten, len(forgotten) // 3)
        self._holdout = None if holdout is None else Source(holdout, "holdout")
        if self.whole_class and self._holdout is not None:
            # A model that has memorised its records loses far more on them than in use.
            unseen = self._holdout.sample(self._limit // 2)
            staying = unseen[~torch.isin(unseen.y, torch.tensor(sorted(self._forget.classes)))]
            self._retain_check = staying if len(staying) >= _LEAST_JUDGES else self._retain_check

    def goal(self) -> Goal:
        """What forgetting means for this data."""
        if self.whole_class:
            return WholeClass(self._forget_check)
        if self._holdout is None:
            if self.classifier.causal:
                raise InputError("give --holdout: text of the same kind that the model never saw")
            raise InputError(
                "the forget data shares classes with the retain data: to forget records, give "
                "unseen ones with --holdout; to forget a class, take it out of the retain data"
            )
        unseen = self._holdout.sample(self._limit // 2, self._forget.classes)
        return Records(self._forget_check, unseen)

    def curvature_sample(self) -> Samples:
        """Like the operator's calibration data, which was chosen before any class was withdrawn."""
        count = int(len(self._retain_fit) * min(self._class_share, 1)) if self.whole_class else 0
        both = Samples.joined([self._retain_fit, self._forgotten[:count]])
        return both[torch.randperm(len(both), generator=torch.Generator().manual_seed(0))]

    def guide_sample(self) -> Samples | None:
        """Other records, whose curvature ranks the weights when single records are forgotten.

        A mask for records would else work through one sample's chance errors, which the operator's
        calibration data does not share, and forget far less than it seemed to.
        """
        apart = not self.whole_class and self._retain_check is not self._retain_fit
        return self._retain_check if apart else None

    def forget_batches(self) -> Iterable[Samples]:
        """To score on. A sample stands for a class, but each record only for itself."""
        if self.whole_class:
            return self.classifier.batches(self._forget_fit, "Scoring on forget data")
        label, size = "Scoring on forget data, batches", self.classifier.batch_size
        reads = track(self._forget.everything(), label, self._forget.batch_count())
        return (batch for read in reads for batch in read.batches(size))

    def retain_batches(self) -> Iterable[Samples]:
        """To score on. Each call takes the next share, so that the samples' errors average out."""
        size = min(self._limit // 4, len(self._retain_fit))
        rows = (self._retain_read + torch.arange(size)) % len(self._retain_fit)
        self._retain_read += size
        return self.classifier.batches(self._retain_fit[rows], "Scoring on retain data")

    def forget_accuracy(self) -> float:
        """Of the copy as it now is."""
        return self.classifier.margins(self._forget_check, "Measuring forget accuracy").accuracy

    def retain_accuracy(self) -> float:
        """Of the copy as it now is."""
        return self.classifier.margins(self._retain_check, "Measuring retain accuracy").accuracy


def _split(samples: Samples, count: int) -> tuple[Samples, Samples]:
    return (
        (samples[:count], samples[count:])
        if len(samples) >= 3 * _LEAST_JUDGES
        else (samples, samples)
    )
