"""The requester's step: choose a mask on one's own copy of the model, and sign it."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from torch import nn

from ..circuits import keys
from ..circuits.envelope import MAX_RECORD_BYTES, parse
from ..circuits.errors import Error, InputError
from ..circuits.evidence import EvidenceFolder
from ..circuits.files import StrPath, read_capped, replace_file
from ..circuits.mask import Mask
from ..circuits.records import Request
from ..circuits.requests import sign_request
from ..prover.fisher import DAMPING, Fisher
from ..verifier.history import History
from .curvatures import as_enrolled
from .data import Data
from .job import Job
from .matching import matching_layers
from .search import fill, search
from .simulation import COMPENSATED, SCORES, Simulation

MAX_DROP = 0.1


@dataclass(frozen=True)
class Requested:
    """A request, and what it is expected to do. The pairs are accuracies before and after."""

    masked: int
    fraction: float
    whole_class: bool
    forget_accuracy: tuple[float, float]
    retain_accuracy: tuple[float, float]
    target_accuracy: float | None  # chance, or the holdout's level; None with a fixed fraction
    data: bytes = field(repr=False)  # the signed request

    def summary(self) -> list[str]:
        """In plain words, as lines."""
        aim = "chance" if self.whole_class else "unseen records"
        aim = "" if self.target_accuracy is None else f" ({aim}: {self.target_accuracy:.1%})"
        return [
            f"The mask zeroes {self.masked:,} editable weights ({100 * self.fraction:.3g}%).",
            "Expected on the requester's copy of the model:",
            "  forget accuracy {:.1%} -> {:.1%}".format(*self.forget_accuracy) + aim,
            "  retain accuracy {:.1%} -> {:.1%}".format(*self.retain_accuracy),
        ]


def request(
    evidence: StrPath,
    model: nn.Module,
    forget: Data,
    retain: Data,
    out: StrPath | None = None,
    *,
    holdout: Data | None = None,
    fraction: float | None = None,
    key: keys.PrivateKey = None,
    max_drop: float = MAX_DROP,
    score: str = COMPENSATED,
    damping: float = DAMPING,
) -> Requested:
    """Make a signed request, and write it to the file `out`. `model` is left as it is.

    Classes that `retain` lacks are forgotten whole, down to chance. Otherwise the records are
    brought to the level of `holdout`, which the model has never seen. The search gives up if the
    retain accuracy would fall by more than `max_drop`. `fraction` fixes the mask's size instead.
    `score` may be "zk-apex", for that paper's. `damping` is the operator's, for Fisher blocks.
    """
    out, signer = None if out is None else Path(out), keys.private_key(key)
    history = History.read(EvidenceFolder(Path(evidence)))
    header = history.enrollment.header
    _check_arguments(out, keys.public_hex(signer.public_key()), history, fraction, max_drop)
    if score not in SCORES:
        raise InputError(f"--score is one of {', '.join(SCORES)}")
    Fisher(damping=damping)
    job = Job(model, forget, retain, holdout)
    editables = matching_layers(job.classifier, header.tensors)
    goal = job.goal() if fraction is None else None

    measure = partial(as_enrolled, job.classifier, editables, header.tensors, damping=damping)
    curvatures, apart = measure(job.curvature_sample()), job.guide_sample()
    guides = None if apart is None or score != COMPENSATED else measure(apart)
    earlier = [history.mask.view(index) for index in range(len(editables))]
    simulation = Simulation(job.classifier, editables, curvatures, earlier, score, guides)
    if not simulation.free:
        raise InputError("the mask would be empty: every editable weight is zeroed already")
    if goal is None:
        found = fill(simulation, job, round((fraction or 0) * header.size))
    else:
        found = search(simulation, job, goal, max_drop)
    mask = Mask.of(header.tensors, simulation.mask())
    data = sign_request(mask, history.enrollment.digest, history.latest.digest, signer)
    if out is not None:
        out.parent.mkdir(parents=True, exist_ok=True)
        replace_file(out, data)
    share = simulation.count / header.size
    return Requested(simulation.count, share, job.whole_class, *found, data)


def _is_answered(path: Path, history: History) -> bool:
    """Such a request may be replaced, since the evidence has a copy of it."""
    try:
        return parse(read_capped(path, MAX_RECORD_BYTES), Request).digest in history.answered
    except Error:
        return False


def _check_arguments(
    out: Path | None, signer: str, history: History, fraction: float | None, max_drop: float
) -> None:
    header = history.enrollment.header
    if out is not None and out.exists() and not _is_answered(out, history):
        raise InputError(f"{out} exists already; choose another name")
    if signer not in header.requesters:
        raise InputError(f"the key {signer} may not make requests; give an enrolled one with --key")
    if not 0 <= max_drop <= 1:
        raise InputError("--max-drop is a share of the retain data, from 0 to 1")
    if fraction is not None and not 0 <= fraction <= 1:
        raise InputError("--fraction is a share of the editable weights, above 0 and at most 1")
    if fraction is not None and not round(fraction * header.size):
        raise InputError(
            f"the mask would be empty; give --fraction of at least {1 / header.size:.2g}"
        )
