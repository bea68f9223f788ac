"""One way of forgetting, run on the job that all of a comparison's rows share."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from torch import nn

from ..circuits.errors import InputError
from ..prover import unlearn
from ..unlearning import enroll, load_release, request
from ..unlearning.classifier import Classifier
from ..unlearning.data import Data, Samples
from ..unlearning.methods import Guarantee, Method, Warp, forget, make_state
from ..unlearning.methods.exact import Sisa
from ..unlearning.methods.langevin import Langevin
from ..unlearning.methods.noisy import NoisyFineTuning
from ..unlearning.methods.starting import untrained
from ..unlearning.recipes import Train, seeded
from ..unlearning.rehearsing import GroupObs
from .dumbbells import Dumbbell
from .findings import Conclusion
from .training import Unlearn, fingerprint

GROUP_OBS = "group-obs"
_PROVED = Guarantee("proved edit", "A zero-knowledge proof shows the edit, but not its effect.")


@dataclass(frozen=True)
class Row:
    """One method's run. If it was stopped, `problem` says why, and it has no figures."""

    method: str
    problem: str | None = None
    guarantee: Guarantee | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    seconds: float | None = None  # of one deletion
    setup_seconds: float | None = None  # of enrolling, or of training a state
    accuracy: float | None = None  # on holdout records of the classes that stay
    leaks: tuple[str, ...] = ()
    dumbbells: tuple[Dumbbell, ...] = ()
    conclusion: Conclusion | None = None  # of its audit


@dataclass(frozen=True)
class Outcome:
    """The models before and after, and the row less its audit."""

    before: nn.Module
    after: nn.Module
    row: Row
    again: Unlearn | None  # for shadow models


@dataclass(frozen=True)
class _Again:
    method: Method
    warp: Warp | None
    holdout: Samples

    def __repr__(self) -> str:
        return fingerprint(self.method, type(self.method), self.warp, self.holdout)

    def __call__(self, model: nn.Module, gone: Data, kept: Data) -> nn.Module:
        return forget(
            self.method,
            model,
            gone,
            kept,
            warp=self.warp,
            holdout=self.holdout.pair,
            max_drop=1,
            seed=0,
        ).model


@dataclass(frozen=True)
class Trial:
    """The model and its data."""

    model: nn.Module
    forget: Samples
    retain: Samples
    holdout: Samples  # for the attacks and the accuracy
    guide: Samples  # other unseen records, for the methods that aim at their level
    train: Train | None
    base: nn.Module | None
    seed: int
    max_drop: float

    def accuracy(self, model: nn.Module) -> float:
        """On unseen records of the classes that stay."""
        staying = self.holdout[self.holdout.y.unsqueeze(1).eq(self.retain.y.unique()).any(dim=1)]
        if not len(staying):
            raise InputError("the holdout data has no record of the classes that stay; add some")
        return Classifier(model, staying.x).margins(staying, "Measuring accuracy").accuracy

    def group_obs(self, folder: Path) -> Outcome:
        """With a real workspace and proof."""
        key, started = Ed25519PrivateKey.generate(), time.perf_counter()
        tensors = enroll(self.model, self.retain.x, folder, key=key).tensors
        enrolled, asked = time.perf_counter(), folder / "asked"
        data = self.forget.pair, self.retain.pair
        made = request(
            folder,
            self.model,
            *data,
            asked,
            holdout=self.guide.pair,
            base=self.base,
            key=key,
            max_drop=self.max_drop,
        )
        unlearn(folder, asked, force=True)  # `max_drop` has limited the loss already
        row = Row(
            GROUP_OBS,
            None,
            _PROVED,
            {"masked": made.masked},
            time.perf_counter() - enrolled,
            enrolled - started,
        )
        after = load_release(Classifier(self.model, self.retain.x, "cpu").model, folder / "release")
        return Outcome(
            self.model, after, row, GroupObs([t.name for t in tensors], None, self.guide)
        )

    def other(self, method: Method, warp: Warp | None, folder: Path) -> Outcome:
        """SISA and Langevin first train a model of their own."""
        before, start, setup = self.model, self.model, None
        if isinstance(method, Sisa | Langevin):
            with seeded(self.seed):
                start = self.base or untrained(Classifier(self.model, self.retain.x)).model
            started, everything = time.perf_counter(), Samples.joined([self.retain, self.forget])
            before = make_state(method, start, everything.pair, folder, seed=self.seed)
            setup = time.perf_counter() - started
        done = forget(
            method,
            start,
            self.forget.pair,
            self.retain.pair,
            warp=warp,
            holdout=self.guide.pair,
            train=self.train,
            base=self.base,
            state=folder,
            max_drop=self.max_drop,
            seed=None if isinstance(method, NoisyFineTuning | Langevin) else self.seed,
        )
        row = Row(done.method, None, done.guarantee, done.settings, done.seconds, setup)
        return Outcome(
            before, done.model, row, _Again(method, warp, self.guide) if method.wraps else None
        )
