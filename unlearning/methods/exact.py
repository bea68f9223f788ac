"""Retraining, and SISA (Bourtoule et al., 2021), which retrains a part."""

import copy
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

import msgspec
import torch
from torch import nn

from ...circuits.errors import InputError
from ...circuits.files import new_folder, sync, write_new
from ...circuits.progress import track
from ...prover.cluster import elsewhere
from ..classifier import Classifier, Logits
from ..data import Samples
from ..margins import class_scores
from ..recipes import seeded, trained
from . import state
from .loop import Guarantee, Run, Training
from .starting import untrained

_START = "start.safetensors"
_MOST_PIECES = 4096


@dataclass(frozen=True)
class Retraining(Training):
    """By the user's recipe. Without one, by plain training from the base or from random weights."""

    name: ClassVar[str] = "retrain"
    for_text: ClassVar[bool] = True
    wraps: ClassVar[bool] = False

    def apply(self, run: Run) -> Guarantee:
        """Nothing of the old model is used."""
        state.check_apart(run.forget, run.retain)
        if run.train is not None:
            model = trained(run.train, run.retain, int(torch.randint(2**31, ())))
            run.model = Classifier(model, run.model.example, run.model.device)
        else:
            run.model = untrained(run.model) if run.base is None else run.base.copy()
            _fit(self, run)
        started = "its recipe" if run.train else "its base model" if run.base else None
        trusted = f", provided that {started} did not bring it in" if started else ""
        return Guarantee("exact", f"The model was trained without the forget data{trusted}.")


class Ensemble(nn.Module):
    """The logarithm of its members' mean probabilities."""

    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(map(Logits, members))

    def forward(self, *one: torch.Tensor, **named: torch.Tensor) -> torch.Tensor:
        """Batch x classes."""
        x = named or one[0]
        logs = torch.stack([class_scores(member(x)).log_softmax(dim=1) for member in self.members])
        return logs.logsumexp(dim=0).log_softmax(dim=1)


class _State(msgspec.Struct, frozen=True, tag="sisa"):
    version: Literal[1]
    seed: int
    threads: int  # sums of floats depend on it
    shards: int
    slices: int
    lr: float
    epochs: int
    batch_size: int
    clip: float


@dataclass(frozen=True)
class _Stage:
    """A shard after one more slice. Its file's name stands for all that it has seen."""

    file: str
    rows: list[int]
    seed: int


@dataclass(frozen=True)
class Sisa(Training):
    """A record's hash puts it in a shard and a slice, so that no other moves when it goes."""

    name: ClassVar[str] = "sisa"
    wraps: ClassVar[bool] = False

    shards: int = 4
    slices: int = 4

    def make_state(
        self, start: Classifier, data: Samples, folder: Path, seed: int | None
    ) -> nn.Module:
        """Train from `start`, which must not have seen the data."""
        if min(self.shards, self.slices) < 1 or self.shards * self.slices > _MOST_PIECES:
            raise InputError(f"shards times slices must be from 1 to {_MOST_PIECES}")
        settings = self.shards, self.slices, self.lr, self.epochs, self.batch_size, self.clip
        kept = _State(1, seed or 0, torch.get_num_threads(), *settings)
        with new_folder(folder) as draft:
            write_new(draft / state.SETTINGS, msgspec.json.encode(kept))
            state.save(draft / _START, start.model.state_dict())
            shards = _stages(state.record_hashes(data, kept.seed), kept)
            return _catch_up(start, data, shards, draft, kept)

    def apply(self, run: Run) -> Guarantee:
        """Delete each checkpoint that saw the forget data, and train on from the one before it."""
        with state.opened(run.state, _State) as (folder, kept):
            leaving, staying = state.check_apart(run.forget, run.retain, kept.seed)
            state.load_into(run.model.model, state.load(folder / _START))
            run.fixed = {k: v for k, v in msgspec.structs.asdict(kept).items() if hasattr(self, k)}
            old, new = _stages(staying + leaving, kept), _stages(staying, kept)
            found = {path.name for path in folder.glob("shard-*")}
            if not found <= _files(old) | _files(new):
                raise state.not_the_training_data()
            before = _ensemble(run.model, folder, old) if found == _files(old) else None
            for name in found - _files(new):
                (folder / name).unlink()
            sync(folder)
            model = _catch_up(run.model, run.retain, new, folder, kept)
        run.model = Classifier(model, run.model.example, run.model.device)
        run.original = Classifier(before or model, run.model.example, run.model.device)
        return Guarantee(
            "exact",
            "The model is the one that SISA trains without the forget data, and no checkpoint "
            "that saw it is left in the state, provided that the starting weights never saw it.",
        )


def _stages(hashes: list[bytes], kept: _State) -> list[list[_Stage]]:
    """Each shard's stages, as far as it has any records."""
    pieces: list[list[int]] = [[] for _ in range(kept.shards * kept.slices)]
    for row in sorted(range(len(hashes)), key=hashes.__getitem__):
        pieces[int.from_bytes(hashes[row][-8:]) % len(pieces)].append(row)
    shards = []
    for shard in range(kept.shards):
        seen, rows, stages = hashlib.sha256(), [], []
        for number, piece in enumerate(pieces[shard * kept.slices :][: kept.slices]):
            seen.update(b"".join(hashes[row] for row in piece) + b"/")
            if rows := rows + piece:
                name = f"shard-{shard}-slice-{number}-{seen.hexdigest()[:32]}.safetensors"
                stages.append(_Stage(name, rows, kept.seed + shard * kept.slices + number))
        shards += [stages] if stages else []
    return shards


def _catch_up(
    like: Classifier, data: Samples, shards: list[list[_Stage]], folder: Path, kept: _State
) -> Ensemble:
    """Train and store the stages that the folder lacks."""
    on_cpu = like.on_cpu().model

    def jobs() -> Iterator[_Job]:
        for stages in shards:
            done = next((k for k, s in enumerate(stages) if not (folder / s.file).exists()), None)
            if done is not None:
                start = state.load(folder / (stages[done - 1].file if done else _START))
                yield on_cpu, start, data[torch.tensor(stages[-1].rows)], stages[done:], kept

    for checkpoints in track(elsewhere(_train_shard, jobs()), "Training shards", None):
        for name, weights in checkpoints.items():
            state.save(folder / name, weights)
    return _ensemble(like, folder, shards)


def _files(shards: list[list[_Stage]]) -> set[str]:
    return {stage.file for stages in shards for stage in stages}


def _ensemble(like: Classifier, folder: Path, shards: list[list[_Stage]]) -> Ensemble:
    members = [copy.deepcopy(like.model) for _ in shards]
    for member, stages in zip(members, shards, strict=True):
        state.load_into(member, state.load(folder / stages[-1].file))
    return Ensemble(members).eval()


_Job = tuple[nn.Module, dict[str, torch.Tensor], Samples, list[_Stage], _State]


def _train_shard(job: _Job) -> dict[str, dict[str, torch.Tensor]]:
    """The stages together cost as much as `epochs` passes over the shard. Each starts Adam anew."""
    like, start, data, stages, kept = job
    model, checkpoints = Classifier(like, data.x, "cpu"), {}  # a GPU's sums vary from run to run
    state.load_into(model.model, start)
    epochs = max(round(2 * kept.epochs / (kept.slices + 1)), 1)
    training = Training(kept.lr, epochs, kept.batch_size, kept.clip)
    for stage in stages:
        with _repeatable(stage.seed, kept.threads):
            _fit(training, Run(model, data[:0], data[: len(stage.rows)]))
        checkpoints[stage.file] = copy.deepcopy(model.model.state_dict())
    return checkpoints


def _fit(training: Training, run: Run) -> None:
    """With dropout and batch statistics, as a model is first trained."""
    run.model.net.train()
    training.descend(run, training.steps(run))
    run.model.net.eval()


@contextmanager
def _repeatable(seed: int, threads: int) -> Iterator[None]:
    with seeded(seed):
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        try:
            yield
        finally:
            torch.set_num_threads(before)
