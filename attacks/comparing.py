"""Runs ways of forgetting on one job, audits each result, and prices it against retraining."""

import shutil
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec
from torch import nn

from ..circuits.errors import InputError
from ..circuits.files import StrPath, replace_file
from ..circuits.progress import log
from ..unlearning.data import Data, Source
from ..unlearning.devices import default_device
from ..unlearning.methods import METHODS, Method, Warp
from ..unlearning.methods.catalog import named
from ..unlearning.methods.forgetting import MAX_DROP
from ..unlearning.recipes import Train
from .auditing import SEEDS, audit, check_options
from .catalog import NAMES
from .dumbbells import dumbbells_of
from .labels import need_classes
from .training import fingerprint
from .trials import GROUP_OBS, Row, Trial

RETRAIN = "retrain"
ALL = (GROUP_OBS, *(name for name, kind in METHODS.items() if not kind.of_attribute), "ngp+warp")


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
    need_classes(data[0])
    order = data[2].y.argsort(stable=True)
    job = Trial(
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
    options |= {"zkunlearn": metadata.version("zkunlearn"), "device": str(default_device())}
    key = fingerprint(model, base, train, *data, options, NAMES)
    before, rows = job.accuracy(model), []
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
            if path.exists():
                rows.append(msgspec.json.decode(path.read_bytes(), type=Row))
                continue
            log.info("Method: %s", name)
            rows.append(_row(job, name, pair, work, attacking))
            shutil.rmtree(work, ignore_errors=True)
            if rows[-1].problem is None:  # else its cause may pass
                replace_file(path, msgspec.json.encode(rows[-1]))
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
    job: Trial,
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
        result.row,
        accuracy=job.accuracy(result.after),
        leaks=leaks,
        dumbbells=dumbbells_of(found),
        conclusion=found.conclusion,
    )
