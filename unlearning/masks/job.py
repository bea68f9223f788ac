"""A request's model and data: bounded samples of it, and which kind of deletion it asks for."""

import torch
from torch import nn

from ...circuits.errors import InputError
from ..classifier import Classifier
from ..data import Data, Samples, Source
from ..regression import is_regression
from ..several import Several
from ..signing import record_digests
from ..texts import PADDING

MOST_FORGOTTEN = 50_000  # single records; each one is measured in every round of the search
LEAST_JUDGES = 30  # records that an accuracy is measured on, where there is a choice

_SAMPLE_FLOPS = 1e13  # of one forward pass over a sample
_LEAST_SAMPLES, _MOST_SAMPLES = 256, 8192
_MOST_PROBES = 2048
_ROUND_FLOPS = 2e11  # of one forward pass over a round's probes
_LEAST_IN_ROUND, _MOST_IN_ROUND = 32, 512
_LEAST_OF_CLASS = 10  # this many forget records, all of classes that the retain data lacks
_DISTINCT = 0.9  # of the records of ordinary data
_BY_CHANCE = 0.01  # a class that the retain data lacks with a lower chance is truly absent


class Job:
    """A private copy of the model, and samples of the data.

    `probes` are retained records whose scores the search holds in place. `judges` are other
    records, on which the cost of the edit is measured. They are unseen ones if there are enough.
    """

    def __init__(
        self,
        model: nn.Module,
        forget: Data,
        retain: Data,
        holdout: Data | None,
        *,
        searching: bool = True,
    ) -> None:
        self.classifier = Classifier(model, Source(forget, "forget", labelled=False).sample(1).x)
        given = {"forget": forget, "retain": retain, "holdout": holdout}
        self.regression = not self.classifier.causal and is_regression(
            self.classifier.outputs, given
        )
        gone = Source(forget, "forget", numbers=self.regression)
        self._retained = Source(retain, "retain", numbers=self.regression)
        limit = self.affordable(_SAMPLE_FLOPS, _LEAST_SAMPLES, _MOST_SAMPLES)
        self.forget, self.retain = gone.sample(limit), self._retained.sample(limit)
        self.unseen = None
        if holdout is not None:
            self.unseen = Source(holdout, "holdout", numbers=self.regression).sample(limit // 2)
        self._check_shapes()
        self.classes = () if self.regression else tuple(sorted(gone.classes))
        self.whole_class = not self.regression and self._is_whole_class()
        if not self.whole_class:
            self.forget = _all_records(gone)
        self._forgotten = set(record_digests(self.forget.x))
        if searching:
            self.retain = self._without_forgotten(self.retain)
        if not self.retain:
            raise InputError("every retain record is in the forget data too; give data that stays")
        if searching:
            self.unseen = self._truly_unseen(self.unseen)
        self.absent, self.of_absent = self._absent_classes()
        self.unseen = self._staying(self.unseen)
        self._divide()

    def affordable(self, flops: float, least: int, most: int) -> int:
        """How many records one forward pass may take."""
        return min(max(int(flops / self.classifier.flops), least), most)

    @property
    def round_size(self) -> int:
        """How many probes one round of the search takes."""
        return self.affordable(_ROUND_FLOPS, _LEAST_IN_ROUND, _MOST_IN_ROUND)

    @property
    def tokens(self) -> float:
        """How many predictions a record's score is the mean of."""
        if not self.classifier.causal:
            return 1.0
        return float((self.probes.x != PADDING).sum(dim=1).double().mean())

    def all_retained(self) -> Samples:
        """All of the retain data, for retraining."""
        return self._without_forgotten(self._retained.whole())

    def _without_forgotten(self, samples: Samples) -> Samples:
        """A reference that learnt the forget records would say that they need no edit."""
        keep = [digest not in self._forgotten for digest in record_digests(samples.x)]
        return samples[torch.tensor(keep)]

    @property
    def measures_cost(self) -> bool:
        """Whether there are enough judges, other than the probes, to show what an edit costs."""
        return len(self.judges) >= LEAST_JUDGES and self.judges is not self.retain

    def calibration(self) -> Samples:
        """Records like the operator's calibration data, chosen before any class was withdrawn."""
        parts = [self.retain]
        if self.unseen is not None and len(self.retain) < _LEAST_SAMPLES:
            parts.append(self.unseen)
        if self.whole_class:
            share = min(len(self.classes) / len(self._retained.classes), 1)
            parts.append(self.forget[: int(len(self.retain) * share)])
        return Samples.joined(parts).shuffled()

    @torch.no_grad()
    def trim_padding(self) -> None:
        """Drop the padding that all of the texts end in, if the model's outputs stay the same."""
        sets = [own for own in (self.forget, self.retain, self.unseen, self.of_absent) if own]
        if not isinstance(self.forget.x, Several) or "attention_mask" not in self.forget.x.named:
            return
        real = torch.cat([own.x.named["attention_mask"] for own in sets]).any(dim=0)
        if real.ndim != 1 or real[-1] or not real.any():
            return
        length = int(real.nonzero().max()) + 1

        def cut(own: Samples) -> Samples:
            trimmed = own.x.map(lambda v: v[:, :length] if v.shape[1:2] == real.shape else v)
            return Samples(trimmed, own.y)

        try:
            before, after = (self.classifier(own.x) for own in (sets[0][:2], cut(sets[0][:2])))
        except InputError:  # the model takes one length only
            return
        if torch.allclose(before, after, rtol=1e-3, atol=1e-4):
            self.classifier.flops *= length / len(real)
            self.forget, self.retain = cut(self.forget), cut(self.retain)
            self.unseen = None if self.unseen is None else cut(self.unseen)
            self.of_absent = cut(self.of_absent)
            self._divide()

    def _divide(self) -> None:
        spare = len(self.retain) // 3
        self.judged_unseen = self.unseen is not None and len(self.unseen) >= min(
            spare, LEAST_JUDGES
        )
        self.probes = self.judges = self.retain
        if self.unseen is not None and self.judged_unseen:
            self.judges = self.unseen
        elif spare >= LEAST_JUDGES:  # records that chose the mask would flatter it
            self.probes, self.judges = self.retain[:-spare], self.retain[-spare:]
        self.probes = self.probes[:_MOST_PROBES]

    def _check_shapes(self) -> None:
        for role, own in (("retain", self.retain), ("holdout", self.unseen)):
            if own is not None and own.x.shape[1:] != self.forget.x.shape[1:]:
                shapes = f"{tuple(self.forget.x.shape[1:])} and {tuple(own.x.shape[1:])}"
                raise InputError(
                    f"the forget and {role} inputs have the shapes {shapes}; make them one"
                )

    def _shows_absence(self) -> bool:
        """Whether the retain data is large enough that a class it lacks must have been left out."""
        return (1 - 1 / self.classifier.classes) ** len(self.retain) < _BY_CHANCE

    def _is_whole_class(self) -> bool:
        """A little retain data lacks classes by chance, and one row must not wipe such a class."""
        lacking = self._retained.classes.isdisjoint(self.classes)
        enough = len(self.forget) >= _LEAST_OF_CLASS and len(self.retain) >= LEAST_JUDGES
        return lacking and (self._shows_absence() or enough)

    def _truly_unseen(self, unseen: Samples | None) -> Samples | None:
        """Without records that were trained on, which would make memorised ones look unseen."""
        if unseen is None:
            return None
        seen = set(record_digests(self.retain.x))
        if len(seen) < _DISTINCT * len(self.retain):  # in a table of few values, all rows recur
            return unseen
        seen |= self._forgotten
        keep = torch.tensor([digest not in seen for digest in record_digests(unseen.x)])
        if keep.double().mean() < 1 - _DISTINCT:
            raise InputError(
                "the holdout records are in the retain or forget data; give ones that were never "
                "used"
            )
        return unseen[keep]

    def _absent_classes(self) -> tuple[tuple[int, ...], Samples]:
        """The classes that earlier requests may have deleted, and any unseen records of them."""
        if not self.whole_class or not self._shows_absence():
            return (), self.forget[:0]
        absent = sorted(
            {*range(self.classifier.classes)} - {*self.classes} - self._retained.classes
        )
        unseen = self.forget[:0] if self.unseen is None else self.unseen
        return tuple(absent), unseen[torch.isin(unseen.y, torch.tensor(absent))]

    def _staying(self, unseen: Samples | None) -> Samples | None:
        """The records of the classes that the model should go on knowing."""
        if unseen is None or self.regression:
            return unseen
        keep = torch.ones(len(unseen), dtype=torch.bool)
        if self.whole_class:
            keep = ~torch.isin(unseen.y, torch.tensor(self.classes))
        if self._shows_absence():  # an earlier request may have deleted the classes that it lacks
            keep &= torch.isin(unseen.y, torch.tensor(sorted(self._retained.classes)))
        return unseen[keep] if keep.any() else None


def _all_records(source: Source) -> Samples:
    if (count := source.count()) > MOST_FORGOTTEN:
        raise InputError(
            f"the forget data has {count:,} records, and a request takes {MOST_FORGOTTEN:,}; "
            "retrain without them, or divide them among several requests"
        )
    return source.whole()
