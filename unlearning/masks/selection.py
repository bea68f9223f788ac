"""The greedy choice among candidate weights whose effect on each record is known."""

from dataclasses import dataclass

import numpy as np

_LEFT = 0.3  # a round ends with this share of its distance left, since effects are estimates
_AT_ONCE = 48  # with this many chosen, two are taken at once, and so on
_CANCELLING = 0.5  # how far one weight's drift is trusted to cancel another's on other records


@dataclass(frozen=True)
class Effects:
    """How zeroing each candidate changes scores: records x candidates, and probes x candidates."""

    forget: np.ndarray
    probes: np.ndarray


def select(
    effects: Effects,
    room: tuple[np.ndarray, np.ndarray],
    drift: np.ndarray,
    price: float,
    tokens: float,
) -> tuple[list[int], float]:
    """The candidates to zero, and the harm that the last unit of progress was worth.

    `room` has the least and the most that each forget record's score should change by. `drift` is
    how far each probe is from where it should stay. A candidate's progress is the fall of the
    records' squared distances. Its cost is `price`, plus the rise of the probes' mean squared
    drift, in which its own harm counts once for each of a record's `tokens`.
    """
    forget, probes = effects.forget, effects.probes
    change, drift = np.zeros(len(forget), np.float32), drift.astype(np.float32)
    low, high = (bound.astype(np.float32) for bound in room)
    distance = change - change.clip(low, high)
    # Every candidate disturbs all records that have a range to keep, and those that are still off.
    own = np.square(forget[np.isfinite(low) | (distance != 0)]).sum(axis=0)
    # Probes are a sample. What moves the forget records also moves some record that is not in it.
    harm = (np.square(probes).sum(axis=0) + own / len(forget)) / (len(probes) + 1)
    fixed, cancelling = tokens * harm + price, 2 * _CANCELLING / len(probes)
    enough, worth = _LEFT**2 * float(distance @ distance), 0.0
    free, chosen = np.ones(forget.shape[1], bool), []
    while distance @ distance > enough and len(chosen) < max(len(free) // 4, 1):
        progress = -2 * (distance @ forget) - own
        cost = fixed + cancelling * (drift @ probes)
        if not len(helpful := np.flatnonzero(free & (progress > 0))):
            break
        progress, cost = progress[helpful], cost[helpful]
        size = min(1 + len(chosen) // _AT_ONCE, len(helpful))
        worth = max(worth, float(np.partition(cost / progress, size - 1)[size - 1]))
        best = helpful[np.argpartition(cost - worth * progress, size - 1)[:size]]
        chosen += best.tolist()
        free[best] = False
        change += forget[:, best].sum(axis=1)
        drift += probes[:, best].sum(axis=1)
        distance = change - change.clip(low, high)
    return chosen, worth
