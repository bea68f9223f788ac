"""One round of the search: rank all free weights roughly, and choose among the best exactly."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from ...prover.parallel import in_order
from ..data import Samples
from .gradients import Score, Traced, Tracer
from .selection import Effects, select
from .simulation import Places, Simulation

_KEPT_ENTRIES = 2**28  # of gradients. Those beyond it are worked out a second time.
_EFFECT_ENTRIES = 2**21  # records times candidates, and up to four times that on a large model
_MOVE_ENTRIES = 2**25  # candidates times a neuron's inputs
_STEP = 1.5  # in units: the most that a round asks of a record,
_STEP_SHARE = 0.5  # or this share of its distance, if that is more

# Each weight has a price, or the search would take ever more and ever smaller ones. Those use up a
# small model, and do not survive fine-tuning. Zeroing all free weights, or this many on a larger
# model, costs as much as this mean squared drift, in units.
_PRICED_WEIGHTS, _PRICE = 2**14, 0.125
_SPARE = 4  # the candidates should offer this many times the progress that is needed
_HIGHEST_PRICE = 4  # times a typical candidate's harm. A higher price only admits harmful weights.


@dataclass(frozen=True)
class Aimed:
    """Records, how they are scored, and the range that each one's score should be in."""

    samples: Samples
    score: Score
    low: torch.Tensor
    high: torch.Tensor

    def __getitem__(self, rows: torch.Tensor) -> "Aimed":
        return Aimed(self.samples[rows], self.score, self.low[rows], self.high[rows])

    def distances(self, scores: torch.Tensor) -> torch.Tensor:
        """How far each score is above its range, or below it if negative."""
        return scores - scores.clamp(self.low, self.high)


class Round:
    """The gradients of some forget records and probes, at the simulation's present weights."""

    def __init__(
        self, simulation: Simulation, tracer: Tracer, forget: Aimed, probes: Aimed, unit: float
    ) -> None:
        self._simulation, self._tracer, self._unit = simulation, tracer, unit
        self._forget, self._probes = forget, probes
        self._kept: list[Traced] | None = None

    def gains_and_harms(self, worth: float) -> tuple[np.ndarray, np.ndarray]:
        """For every weight, to first order: the progress from zeroing it, and the probes' drift.

        With compensation, zeroing w_j moves its row by -w_j H_j / H_jj, so a function with the
        gradient g falls by (g H)_j w_j / H_jj. `worth` is the drift that a unit of progress is
        worth; with it, mending the probes counts as progress too.
        """
        layers, count = self._simulation.layers, len(self._forget.samples)
        probes = len(self._probes.samples)
        low, high = (torch.cat([getattr(a, n) for a in self._both]) for n in ("low", "high"))
        mending = 1 / (2 * probes * worth) if worth else 0.0
        shares = torch.tensor([1.0] * count + [mending] * probes)
        presence = torch.tensor([1 / count] * count + [1.0] * probes) / (probes + 1)
        totals = [torch.zeros(layer.weights.shape).flatten(0, 1) for layer in layers]
        energies = [torch.zeros(len(total)) for total in totals]
        kept, scores, entries, done = [], [], 0, 0
        for traced in self._traces():
            span = slice(done, done := done + len(traced.scores))
            distances = traced.scores - traced.scores.clamp(low[span], high[span])
            distances = self._steps(distances)
            for total, energy, layer in zip(totals, energies, traced.layers, strict=True):
                total += layer.total(2 * distances * shares[span])
                energy += presence[span] @ layer.energy()
            scores.append(traced.scores)
            if (entries := entries + sum(g.entries for g in traced.layers)) <= _KEPT_ENTRIES:
                kept.append(traced)
        self._kept, self._scores = kept, torch.cat(scores)

        def rank(k: int) -> tuple[np.ndarray, np.ndarray]:
            layer, shape = layers[k], layers[k].weights.shape
            gains = layer.guide.pull(totals[k].view(shape).numpy(), layer.zeroed) * layer.weights
            harms = layer.guide.stiffness(layer.zeroed) * energies[k].view(*shape[:2], 1).numpy()
            return gains.astype(np.float32).ravel(), (harms * layer.weights**2).astype("f4").ravel()

        gains, harms = zip(*in_order(rank, range(len(layers))), strict=True)
        return np.concatenate(gains), np.concatenate(harms)

    def choose(
        self, worth: float, tokens: float, allowed: np.ndarray | None = None
    ) -> tuple[Places, float]:
        """The weights to zero, and the drift that the last unit of progress was worth.

        A score that is a mean over `tokens` hides most of their drift, so harm counts that many
        times. `allowed` limits the choice to these indexes, which count through all tensors.
        """
        gains, harms = self.gains_and_harms(worth)
        harms *= tokens
        if allowed is not None:
            gains[np.isin(np.arange(len(gains)), allowed, invert=True)] = 0
        count = len(self._forget.samples)
        scores, probed = self._scores[:count], self._scores[count:]
        distances = self._forget.distances(scores)
        excess = distances - self._steps(distances)  # is left for later rounds
        low, high = ((b + excess - scores).numpy() for b in (self._forget.low, self._forget.high))
        widest = max(layer.weights.shape[2] for layer in self._simulation.layers)
        entries = max(_EFFECT_ENTRIES, min(len(gains), 4 * _EFFECT_ENTRIES))
        most = min(entries // len(self._scores), _MOVE_ENTRIES // widest)
        # No weight cancels another's harm to single tokens, so text does best with many small ones.
        priced = min(self._simulation.free / tokens, _PRICED_WEIGHTS * tokens)
        needed = float((distances - excess).square().sum())
        wanted = needed * (_SPARE if tokens == 1 else 1)
        flat, price = _candidates(gains, harms, most, _PRICE * self._unit**2 / priced, wanted)
        if not len(flat) or not needed:
            return self._simulation.places(flat[:0]), worth
        effects = self._effects(self._simulation.places(flat))
        drift = self._probes.distances(probed).numpy()
        chosen, worth = select(
            Effects(effects[:count], effects[count:]), (low, high), drift, price, tokens
        )
        return self._simulation.places(flat[chosen]), worth

    def _steps(self, distances: torch.Tensor) -> torch.Tensor:
        """As much of each distance as one round should cover, since effects are only linear."""
        most = (_STEP_SHARE * distances.abs()).clamp(min=_STEP * self._unit)
        return distances.clamp(-most, most)

    @property
    def _both(self) -> tuple[Aimed, Aimed]:
        return self._forget, self._probes

    def _traces(self) -> Iterator[Traced]:
        kept = self._kept or []
        yield from kept
        done = sum(len(traced.scores) for traced in kept)
        for aimed in self._both:
            yield from self._tracer(aimed.samples[done:], aimed.score)
            done = max(done - len(aimed.samples), 0)

    def _effects(self, places: Places) -> np.ndarray:
        """Records x candidates: the change of each score, with the rows' true masks."""
        layers = self._simulation.layers
        used = [k for k in range(len(layers)) if len(places[k])]
        found = in_order(lambda k: layers[k].moves(places[k]), used)
        moves = [(torch.from_numpy(rows), torch.from_numpy(own)) for rows, own in found]
        batches = (
            torch.cat([traced.layers[k].effects(*m) for k, m in zip(used, moves, strict=True)], 1)
            for traced in self._traces()
        )
        return torch.cat(list(batches)).numpy()


def _candidates(
    gains: np.ndarray, harms: np.ndarray, most: int, price: float, wanted: float
) -> tuple[np.ndarray, float]:
    """The weights with the most gain for their harm and price, and that price.

    At a low price the best weights are tiny ones. It rises until the `most` that a round can weigh
    offer the `wanted` gain.
    """
    helpful = np.flatnonzero(gains > 0)
    gains, harms = gains[helpful], harms[helpful]
    while len(helpful) > most:
        best = np.argpartition(gains / (harms + price), -most)[-most:]
        decides = price > _HIGHEST_PRICE * np.median(harms[best])
        if decides or gains[best].sum() >= wanted:
            return np.sort(helpful[best]), price
        price *= 4
    return helpful, price
