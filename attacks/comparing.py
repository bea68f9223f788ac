"""Runs ways of forgetting on one job, audits each result, and prices it against retraining."""

import shutil
import tempfile
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from torch import nn

from ..circuits.errors import InputError
from ..circuits.files import StrPath, replace_file
from ..circuits.progress import log
from ..prover import unlearn
from ..unlearning import enroll, load_release, request
from ..unlearning.classifier import Classifier
from ..unlearning.data import Data, Samples, Source
from ..unlearning.methods import METHODS, Guarantee, Method, Warp, forget, make_state
from ..unlearning.methods.catalog import named
from ..unlearning.methods.exact import Sisa
from ..unlearning.methods.langevin import Langevin
from ..unlearning.methods.noisy import NoisyFineTuning
from ..unlearning.methods.starting import untrained
from ..unlearning.recipes import Train, seeded
from ..unlearning.rehearsing import GroupObs
from ..unlearning.requesting import MAX_DROP
from .auditing import SEEDS, audit, check_options
from .dumbbells import Dumbbell, dumbbells_of
from .training import Unlearn, fingerprint

GROUP_OBS, RETRAIN = "group-obs", "retrain"
ALL = (GROUP_OBS, *(name for name, kind in METHODS.items() if not kind.of_attribute), "ngp+warp")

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


@dataclass(frozen=True)
class Comparison:
    """All rows, and what they were run with."""

    rows: tuple[Row, ...]
    accuracy_before: float
    retrain_seconds: float | None
    options: dict[str, Any]

    def cost(self, row: Row) -> float | None:
        """A deletion's time, as a share of retraining's."""
        return row.seconds / self.retrain_seconds if row.seconds and self.retrain_seconds else None


@dataclass(frozen=True)
class _Result:
    before: nn.Module
    after: nn.Module
    row: Row
    again: Unlearn | None  # for shadow models


@dataclass(frozen=True)
class _Again:
    method: Method
    warp: Warp | None
    holdout: Samples = field(repr=False)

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
class _Job:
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
        staying = self.holdout[self.holdout.y.unsqueeze(1).eq(self.retain.y.unique()).any(dim=1)]
        if not len(staying):
            raise InputError("the holdout data has no record of the classes that stay; add some")
        return Classifier(model, staying.x).margins(staying, "Measuring accuracy").accuracy

    def group_obs(self, folder: Path) -> _Result:
        key, started = Ed25519PrivateKey.generate(), time.perf_counter()
        tensors = enroll(self.model, self.retain.x, folder, key=key).tensors
        enrolled, asked = time.perf_counter(), folder / "asked"
        data = self.forget.pair, self.retain.pair
        made = request(
            folder / "evidence",
            self.model,
            *data,
            asked,
            holdout=self.guide.pair,
            key=key,
            max_drop=self.max_drop,
        )
        unlearn(folder, asked)
        row = Row(
            GROUP_OBS,
            None,
            _PROVED,
            {"masked": made.masked},
            time.perf_counter() - enrolled,
            enrolled - started,
        )
        after = load_release(Classifier(self.model, self.retain.x, "cpu").model, folder / "release")
        return _Result(self.model, after, row, GroupObs([t.name for t in tensors], made.masked))

    def other(self, method: Method, warp: Warp | None, folder: Path) -> _Result:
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
        return _Result(
            before, done.model, row, _Again(method, warp, self.guide) if method.wraps else None
        )


def compare(
    model: nn.Module,
    forget: Data,
    retain: Data,
    holdout: Data,
    *,
    methods: Sequence[str] = ALL,
    settings: Mapping[str, Any] | None = None,
    train: Train | None = None,
    base: nn.Module | None = None,
    seed: int = 0,
    seeds: int = SEEDS,
    shadows: int = 0,
    skip: Collection[str] = (),
    max_drop: float = MAX_DROP,
    cache: StrPath | None = None,
) -> Comparison:
    """Retraining always runs, as the measure of cost. `settings` have keys such as "ngp.lr".

    Methods see one half of `holdout`, and are judged on the other. `cache` keeps finished rows.
    """
    check_options(skip, seeds, shadows)
    chosen = _chosen([RETRAIN, *methods], settings or {})
    data = [
        Source(*pair).whole()
        for pair in ((forget, "forget"), (retain, "retain"), (holdout, "holdout"))
    ]
    order = data[2].y.argsort(stable=True)
    job = _Job(
        model,
        data[0],
        data[1],
        data[2][order[::2]],
        data[2][order[1::2]],
        train,
        base,
        seed,
        max_drop,
    )
    options = {
        "seed": seed,
        "seeds": seeds,
        "shadows": shadows,
        "skip": sorted(skip),
        "max_drop": max_drop,
    }
    options["zkunlearn"] = metadata.version("zkunlearn")
    key, before, rows = fingerprint(model, base, train, *data, options), job.accuracy(model), []
    with tempfile.TemporaryDirectory() as scratch:
        folder, work = Path(cache or scratch), Path(scratch) / "work"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        attacking = {
            "train": train,
            "base": base,
            "seeds": seeds,
            "shadows": shadows,
            "skip": skip,
            "cache": folder,
        }
        for name, pair in chosen.items():
            path = folder / f"{fingerprint(key, name, pair, pair and type(pair[0]))}.json"
            if not path.exists():
                log.info("Method: %s", name)
                replace_file(path, msgspec.json.encode(_row(job, name, pair, work, attacking)))
                shutil.rmtree(work, ignore_errors=True)
            rows.append(msgspec.json.decode(path.read_bytes(), type=Row))
    return Comparison(tuple(rows), before, rows[0].seconds, options)


def _chosen(
    names: Sequence[str], settings: Mapping[str, Any]
) -> dict[str, tuple[Method, Warp | None] | None]:
    own = {
        name: {
            k.removeprefix(f"{name}."): v for k, v in settings.items() if k.startswith(f"{name}.")
        }
        for name in names
    }
    if stray := [
        k for k in settings if not any(k.startswith(f"{n}.") for n in names if n != GROUP_OBS)
    ]:
        raise InputError(f"the setting {stray[0]} is for none of the methods; write METHOD.NAME")
    return {name: None if name == GROUP_OBS else named(name, own[name]) for name in own}


def _row(
    job: _Job,
    name: str,
    pair: tuple[Method, Warp | None] | None,
    work: Path,
    attacking: dict[str, Any],
) -> Row:
    try:
        result = job.group_obs(work) if pair is None else job.other(*pair, work)
    except InputError as error:
        return Row(name, str(error))
    data = job.forget.pair, job.retain.pair, job.holdout.pair
    found = audit(
        result.before, result.after, *data, unlearn=result.again, like=job.model, **attacking
    )
    leaks = tuple(finding.attack.title for finding in found.leaks)
    return replace(
        result.row, accuracy=job.accuracy(result.after), leaks=leaks, dumbbells=dumbbells_of(found)
    )
