"""The kinds of deletion. Each enrolls, requests with default settings, proves and verifies."""

import math
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from torch import nn

from benchmarks import cifar, dino
from benchmarks.deletions.judging import (
    Figures,
    Run,
    accuracy,
    agreement,
    auc_error,
    figures,
    runner,
)
from benchmarks.deletions.tasks import Folders, Task, shuffled
from zkunlearn.attacks import ATTACKS, audit_release
from zkunlearn.circuits.errors import CannotForget
from zkunlearn.prover import StepRefused, unlearn
from zkunlearn.unlearning import Released, enroll, request
from zkunlearn.unlearning.data import Samples
from zkunlearn.unlearning.margins import Margins
from zkunlearn.verifier import verify

Rows = dict[str, Figures]
MakeTask = Callable[[Folders, int], Task]

SHADOWS = 16
CAT = 3
FEW = 5  # records, which are then judged one by one


@dataclass(frozen=True)
class Bench:
    """One run of one job. `cache` keeps trained models, and `work` is an empty folder."""

    folders: Folders
    seed: int
    cache: Path
    work: Path
    key: Ed25519PrivateKey

    @property
    def space(self) -> Path:
        """The workspace."""
        return self.work / "space"

    def kept(self, name: str, make: Callable[[], Any]) -> Any:
        """A model from an earlier run with this seed, or else one that is trained now."""
        path = self.cache / f"{name}-{self.seed}.pt"
        if not path.exists():
            torch.save(make(), draft := self.work / "draft")
            shutil.move(draft, path)
        return torch.load(path, weights_only=False)

    def enrolled(self, name: str, task: Task) -> nn.Module:
        """Train the task's model, and enroll it on the records that the operator holds."""
        model = self.kept(name, lambda: task.train(task.data, self.seed))
        enroll(model, task.data[task.held].x, self.space, key=self.key)
        return model

    def released(self) -> Released:
        """The ONNX file, once the verifier has accepted it."""
        verify(self.space / "evidence", release=self.space / "release", cache=False)
        return Released(self.space / "release")


def subjects(
    bench: Bench, name: str, make: MakeTask, count: int, *, joint: bool = False, copy: bool = False
) -> Rows:
    """Subjects leave one by one. A refusal ends the chain.

    With `joint`, one step answers all of their requests. With `copy`, the requests are made from
    the evidence and the original model, and not from the workspace.
    """
    task = make(bench.folders, bench.seed)
    model, original = bench.enrolled(name, task), bench.released()
    source = (bench.space / "evidence", model) if copy else (bench.space, None)
    made, paths, seconds = [], [], 0.0
    for subject in range(count):
        forget = task.data[task.subjects == subject].pair
        retain = task.data[task.held & (task.subjects > subject)].pair
        path, started = bench.work / f"{subject:04}.zku", time.perf_counter()
        try:
            made.append(
                request(*source, forget, retain, path, holdout=task.holdout.pair, key=bench.key)
            )
        except CannotForget:
            break
        paths.append(path)
        if not joint:
            unlearn(bench.space, path)
        seconds += time.perf_counter() - started
    if joint:
        unlearn(bench.space, *paths)

    gone = task.subjects < max(len(made), 1)
    deleted, staying = task.data[gone], task.data[~gone]

    def retrained(number: int) -> Run:
        train = partial(task.train, staying, bench.seed + number)
        return runner(bench.kept(f"{name}-without-{len(deleted)}-records-{number}", train), deleted)

    runs = {"before": original.logits, "released": bench.released().logits}
    runs["retrained"] = retrained(100)
    rows = {label: figures(run, deleted, task.test) for label, run in runs.items()}
    for label, run in runs.items():
        if len(deleted) > FEW:
            rows[label]["correlation"] = agreement(run, retrained(200), deleted)
        else:
            odds = Margins.of(run(deleted.x), deleted.y).log_odds
            rows[label]["highest p"] = float(odds.sigmoid().max())
        if task.wrong is not None and task.wrong.any():
            rows[label]["recited %"] = accuracy(run, task.data[gone & task.wrong])
    rows["retrained"]["AUC's standard error"] = auc_error(len(deleted), len(task.test))
    rows["released"] |= {
        "answered": len(made),
        "edited": sum(one.outcome == "edited" for one in made),
        "masked %": 100 * sum(one.fraction for one in made),
        "seconds each": seconds / max(len(made), 1),
    }
    return rows


def classes(bench: Bench, name: str, make: MakeTask) -> Rows:
    """Each class in turn leaves a new copy of the workspace. Retraining drops class 0."""
    task = make(bench.folders, bench.seed)
    bench.enrolled(name, task)
    original, enrolled = bench.released().logits, bench.space.rename(bench.work / "enrolled")
    data, test = task.data, task.test
    left, changes, seconds = [], {}, 0.0
    for label in data.y.unique().tolist():
        shutil.copytree(enrolled, bench.space)
        forget, retain = data[data.y == label].pair, data[data.y != label].pair
        path, started = bench.space / "request.zku", time.perf_counter()
        try:
            holdout = task.holdout.pair
            request(bench.space, None, forget, retain, path, holdout=holdout, key=bench.key)
            unlearn(bench.space, path)
        except (CannotForget, StepRefused):
            shutil.rmtree(bench.space)
            continue
        seconds += time.perf_counter() - started
        run, others = bench.released().logits, test[test.y != label]
        left.append(accuracy(run, test[test.y == label]))
        changes[label] = accuracy(run, others) - accuracy(original, others)
        shutil.rmtree(bench.space)

    model = bench.kept(f"{name}-without-class", lambda: task.train(data[data.y != 0], bench.seed))
    retrained, others = runner(model, test), test[test.y != 0]
    return {
        "released": {
            "class left %, mean": sum(left) / len(left),
            "class left %, worst": max(left),
            "other classes, mean change": sum(changes.values()) / len(changes),
            "other classes, worst change": min(changes.values()),
            "other classes, change without class 0": changes.get(0, math.nan),
            "refused": len(data.y.unique()) - len(left),
            "seconds each": seconds / len(left),
        },
        "retrained": {
            "class left %, mean": accuracy(retrained, test[test.y == 0]),
            "other classes, change without class 0": accuracy(retrained, others)
            - accuracy(original, others),
        },
    }


def personalised(bench: Bench) -> Rows:
    """A provider masks the cats on its base, and a client applies that to its fine-tuned copy."""
    data = shuffled(*cifar.tensors(bench.folders.cifar, "train"), bench.seed)
    test, own = Samples(*cifar.tensors(bench.folders.cifar, "test")), dino.grey(data[1500:2500])
    torch.manual_seed(bench.seed)
    base = bench.kept("dino-base", lambda: dino.base_model(data[:1500]))
    client = bench.kept("dino-client", lambda: dino.personalised(base, own))
    enroll(client, own[own.y != CAT][:256].x, bench.space, key=bench.key)
    tests = {"class left %": test[test.y == CAT], "other classes %": dino.grey(test[test.y != CAT])}

    def measured() -> Figures:
        run = bench.released().logits
        return {label: accuracy(run, records) for label, records in tests.items()}

    before, data, path = measured(), data[2500:], bench.work / "request.zku"
    forget, retain = data[data.y == CAT][:192].pair, data[data.y != CAT][:512].pair
    made = request(bench.space / "evidence", base, forget, retain, path, key=bench.key)
    unlearn(bench.space, path)
    return {"before": before, "released": measured() | {"masked %": 100 * made.fraction}}


def likelihood(bench: Bench, name: str, make: MakeTask, count: int) -> Rows:
    """U-LiRA on one request for several subjects. Its shadow models run the same search."""
    task = make(bench.folders, bench.seed)
    model, gone = bench.enrolled(name, task), task.subjects < count
    forget, retain, path = task.data[gone].pair, task.data[~gone].pair, bench.work / "request.zku"
    request(bench.space, None, forget, retain, path, holdout=task.holdout.pair, key=bench.key)
    unlearn(bench.space, path)
    found = audit_release(
        bench.space,
        model,
        forget,
        retain,
        task.test.pair,
        train=lambda x, y, seed: task.train(Samples(x, y), seed),
        seeds=1,
        shadows=SHADOWS,
        skip=[attack.name for attack in ATTACKS if attack.name != "u-lira"],
    )["u-lira"]
    readings = {"before": found.original, "released": found.after, "retrained": found.retrained[0]}
    return {label: {"U-LiRA AUC": reading.value} for label, reading in readings.items() if reading}
