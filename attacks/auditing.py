"""Runs every attack on a pair of models, certified or not."""

import time
from collections.abc import Collection
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..circuits.errors import InputError
from ..circuits.files import StrPath
from ..circuits.keys import PublicKey
from ..circuits.progress import log
from ..circuits.records import FIXED_SIZE
from ..unlearning import load_release
from ..unlearning.classifier import unwrapped
from ..unlearning.data import Data, Source
from ..unlearning.models import spec_of
from ..unlearning.recipes import Train
from ..unlearning.rehearsing import GroupObs
from ..verifier import Verdict, verify
from .case import Case, Counts
from .catalog import ATTACKS, NAMES, TEXT_ATTACKS
from .estimates import Reading
from .evidence import weigh
from .findings import Attack, CannotRun, Conclusion, Result, Status
from .health import NOT_FINITE, Health
from .training import Trainer, Unlearn

SEEDS, SHADOWS = 3, 16

_SHADOWS_HOLDOUT = 1024  # records from which a shadow model's search takes its targets


@dataclass(frozen=True)
class Finding:
    """An attack, and how it ended."""

    attack: Attack
    result: Result
    seconds: float


@dataclass(frozen=True)
class Audit:
    """All findings, and the `conclusion` that they support, with its `reason` in plain words.

    `certificate` is the verdict on the chain, if the model has one.
    """

    findings: tuple[Finding, ...]
    whole_class: bool
    classes: tuple[str, ...]
    counts: Counts
    conclusion: Conclusion
    reason: str
    certificate: Verdict | None = None

    def __getitem__(self, name: str) -> Result:
        others = dict.fromkeys(NAMES, Result(Status.NOT_RUN, "it is for another kind of model"))
        return (others | {finding.attack.name: finding.result for finding in self.findings})[name]

    def standard(self, metric: str) -> Reading | None:
        """The usual verdict among the shares, or among the AUCs: the first attack's."""
        own = [f.result.after for f in self.findings if f.attack.metric == metric != "information"]
        return own[0] if own else None

    @property
    def passed(self) -> bool:
        """Whether the model works, no attack found a leak, and a material one is ruled out."""
        return self.conclusion == Conclusion.PASSED

    @property
    def summary(self) -> str:
        """The conclusion and its reason, on one line."""
        return f"{self.conclusion.upper()}: {self.reason}."

    @property
    def retrained(self) -> bool:
        """Whether there were retrained controls."""
        return any(finding.result.retrained for finding in self.findings)

    @property
    def leaks(self) -> list[Finding]:
        """The attacks that found a leak. An empty list is no pass: see `passed`."""
        return [finding for finding in self.findings if finding.result.status == Status.LEAK]


@torch.no_grad()
def audit(
    before: nn.Module,
    after: nn.Module,
    forget: Data,
    retain: Data,
    holdout: Data,
    *,
    train: Train | None = None,
    unlearn: Unlearn | None = None,
    base: nn.Module | None = None,
    seeds: int = SEEDS,
    shadows: int = SHADOWS,
    cache: StrPath | None = None,
    skip: Collection[str] = (),
    class_names: tuple[str, ...] | None = None,
    like: nn.Module | None = None,
) -> Audit:
    """Attack `after`, with `before` as a control. Neither is changed.

    `train(x, y)` makes `seeds` retrained controls, on all of `retain`. With `unlearn(model, forget,
    retain)` it also makes `shadows` shadow models. `cache` is a folder to keep and resume them in.
    `like` has the architecture that `train` makes, where `before` has another.
    """
    check_options(skip, seeds, shadows)
    trainer = train and Trainer(
        train, unlearn, seeds, shadows, None if cache is None else Path(cache)
    )
    case = Case(before, after, (forget, retain, holdout), trainer, base, like)
    attacks = TEXT_ATTACKS if case.original.causal else ATTACKS
    health = case.health()
    findings = tuple(_run(attack, case, health, attack.name in skip) for attack in attacks)
    results = {finding.attack.name: finding.result for finding in findings}
    ending = weigh(results, health, whole_class=case.whole_class, unmatched=case.unmatched)
    names = class_names or spec_of(before).classes or ()
    classes = tuple(names[k] if k < len(names) else str(k) for k in case.classes)
    return Audit(findings, case.whole_class, classes, case.counts, *ending)


def audit_release(
    workspace: StrPath,
    before: nn.Module,
    forget: Data,
    retain: Data,
    holdout: Data,
    *,
    operator: PublicKey | None = None,
    **options: Any,
) -> Audit:
    """Verify the `evidence` and `release` in a folder, and `audit` that release."""
    release = Path(workspace) / "release"
    verdict = verify(Path(workspace) / "evidence", release=release, operator=operator)
    if not verdict.certificates:
        raise InputError("the chain has no certificate yet; run `zkunlearn unlearn` first")
    before = unwrapped(before)
    after = load_release(deepcopy(before), release)
    names = [tensor.name for tensor in verdict.tensors]
    zeroed = sum(
        int(((after.get_parameter(n) == 0) & (before.get_parameter(n) != 0)).sum()) for n in names
    )
    searched = GroupObs(names, None, Source(holdout, "holdout").sample(_SHADOWS_HOLDOUT))
    has_target = any(one.report and one.report.outcome != FIXED_SIZE for one in verdict.answered)
    options.setdefault("unlearn", searched if has_target else GroupObs(names, max(zeroed, 1)))
    return replace(audit(before, after, forget, retain, holdout, **options), certificate=verdict)


def check_options(skip: Collection[str], seeds: int, shadows: int) -> None:
    """Refuse what `audit` cannot take."""
    if unknown := set(skip) - set(NAMES):
        raise InputError(f"no attack is called {min(unknown)}; choose from {', '.join(NAMES)}")
    if seeds < 0 or shadows < 0 or shadows % 2:
        raise InputError("--seeds and --shadows cannot be negative, and shadows come in pairs")


def _run(attack: Attack, case: Case, health: Health, skipped: bool) -> Finding:
    started = time.perf_counter()
    try:
        if skipped:
            raise CannotRun("it was skipped")
        if health == NOT_FINITE:
            raise CannotRun(health.reason)
        log.info("Attack: %s", attack.title)
        result = attack.run(case)
    except CannotRun as error:
        result = Result(Status.NOT_RUN, str(error), doubt=error.doubt)
    if result.status == Status.NONE and health.doubt == Conclusion.BROKEN:
        reason = "it finds nothing, but the model is broken"
        result = replace(result, status=Status.INCONCLUSIVE, reason=reason, doubt=health.doubt)
    return Finding(attack, result, time.perf_counter() - started)
