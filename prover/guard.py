"""The guard of `unlearn`, which refuses a step that would wreck the only copy of the model.

It has no data. It reads the figures that the requests state, and makes an estimate of its own
from the weights. `python -m benchmarks.guard` measures what the limits catch.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ..circuits.envelope import parse
from ..circuits.errors import InputError
from ..circuits.records import EDITED, MILLION, NOT_NEEDED, Request, Tensor
from ..circuits.relation import LAMBDA
from ..verifier.history import History, PendingRequests
from .sensitivity import Sensitivity
from .workspace import Workspace

MOST_REPORTED_DROP = 0.1  # of accuracy since the enrollment, beyond sampling error
MOST_CHANGED_PREDICTIONS = 0.25
MOST_CHANGED_PREDICTIONS_IF_MEASURED = 0.5
MOST_CHANGED_OUTPUT = 0.5  # of the energy of any one layer's output
MOST_CHANGED_OUTPUT_FOR_CLASSES = 0.7  # the same, for a step that deletes classes

_MOST_ERROR = 0.05  # the sampling error of a measurement that loosens the limit
_DIRECTIONS = 64  # random ones, in which a large layer's energy is measured
_CHUNK_ENTRIES = 2**20
_ADVICE = (
    "ask for a smaller mask, or retrain. --force answers it all the same, and --force with "
    "--check DATA does so only if the accuracy holds"
)

Weights = Callable[[int], np.ndarray]  # gives an editable tensor in its stored shape


class StepRefused(InputError):
    """The requests are valid, but answering them would harm the model. Nothing was changed."""


def objection_to_reports(pending: PendingRequests, spent_before: float) -> str | None:
    """Why the requests' own figures rule the step out, or None if they do not.

    The limit is on the whole chain, so that several steps cannot do what one may not. A step
    that costs nothing beyond sampling error always passes.
    """
    errors = [report.error for report in pending.reports.values() if report is not None]
    error = max(errors, default=0) / MILLION
    cost = pending.spent - spent_before
    if cost <= error or pending.spent - error <= MOST_REPORTED_DROP:
        return None
    return (
        f"this step would wreck the model: by the requests' own figures it costs {100 * cost:.1f} "
        f"points of accuracy, and {100 * pending.spent:.1f} since the enrollment; {_ADVICE}"
    )


def measured_by_operator(history: History, requests: Sequence[bytes]) -> bool:
    """Whether the operator's own key says that this very step was tried on enough unseen records.

    That counts for much, since a model that is often wrong can change many answers at no cost.
    """
    records = [parse(data, Request) for data in requests]
    reports = {record.digest: record.header.report for record in records}
    edits = {d for d, report in reports.items() if not report or report.outcome != NOT_NEEDED}
    wanted = history.enrollment.header.operator, history.latest.digest
    return any(
        (record.header.requester, record.header.follows) == wanted
        and (report := record.header.report) is not None
        and (report.outcome, report.basis, report.unseen) == (EDITED, "release", True)
        and report.error <= _MOST_ERROR * MILLION
        and edits <= {record.digest, *report.includes}
        for record in records
    )


def objection_to_weights(
    space: Workspace,
    tensors: Sequence[Tensor],
    before: Weights,
    after: Weights,
    *,
    deletes_classes: bool,
    measured: bool,
) -> str | None:
    """Why the operator's own estimate rules the new weights out, or None if it does not.

    A step that says it `deletes_classes` is meant to change much, so its limits are looser.
    So is the limit on predictions for a step that the operator has `measured`.
    """
    if space.sensitivity.exists():
        changed = Sensitivity.load(space.sensitivity, tensors).changed_predictions(
            before, after, deletes_classes=deletes_classes
        )
        limit = MOST_CHANGED_PREDICTIONS_IF_MEASURED if measured else MOST_CHANGED_PREDICTIONS
        if changed <= limit:
            return None
        return (
            f"this step would probably wreck the model: it changes an estimated {changed:.0%} of "
            f"the predictions, and the limit is {limit:.0%}; {_ADVICE}"
        )
    limit = MOST_CHANGED_OUTPUT_FOR_CLASSES if deletes_classes else MOST_CHANGED_OUTPUT
    for index, tensor in enumerate(tensors):
        old, new = tensor.view(before(index)), tensor.view(after(index))
        changed = changed_output(old, new, space.factor(index))
        if changed > limit:
            return (
                f"this step would probably wreck the model: it changes {changed:.0%} of the output "
                f"of {tensor.name}, and the limit is {limit:.0%}; {_ADVICE}"
            )
    return None


def changed_output(before: np.ndarray, after: np.ndarray, factor: np.ndarray) -> float:
    """The energy of a layer's change over that of its weights, both under the curvature C.

    The weights are G x m x n, and `factor` is L. The energy of X is the trace of X C X^T, which
    for the `layer` curvature is the mean square of the layer's output on the calibration data.
    """
    groups, rows, inputs = before.shape
    rows_at_once = max(_CHUNK_ENTRIES // inputs, 1)
    groups_at_once = max(_CHUNK_ENTRIES // (inputs * max(rows, factor.shape[2])), 1)
    change = whole = 0.0
    for first in range(0, groups, groups_at_once):
        span = slice(first, first + groups_at_once)
        directions = _directions(factor[span], rows)
        for start in range(0, rows, rows_at_once):
            box = span, slice(start, start + rows_at_once)
            change += _energy(after[box] - before[box], directions)
            whole += _energy(before[box], directions)
    return change / whole if whole else 0.0


def _directions(factor: np.ndarray, rows: int) -> np.ndarray:
    """L itself or, where that saves work, a few random mixtures of its columns."""
    rank = factor.shape[2]
    if min(rows, rank) <= _DIRECTIONS:
        return factor.astype(np.float32)
    random = np.random.default_rng(0)  # fixed, so that a dry run decides as the step does
    signs = random.choice(np.array([-1, 1], np.float32), (rank, _DIRECTIONS))
    return factor.astype(np.float32) @ signs / _DIRECTIONS**0.5


def _energy(weights: np.ndarray, directions: np.ndarray) -> float:
    along = np.square(weights @ directions, dtype=np.float64).sum()
    return float(along) + LAMBDA * float(np.linalg.norm(weights)) ** 2
