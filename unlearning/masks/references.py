"""The reference: what stands for a model that never saw the forget data.

In order of quality it is a retrained model, the base that the model was fine-tuned from, a cheap
learner that is fitted here, or, for text, no more than the level of unseen passages.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import nn

from ...circuits.errors import InputError
from ...circuits.progress import log
from ...circuits.records import Reference
from ..classifier import Classifier
from ..data import Samples
from ..layers import Editable, editable_layers
from ..learner import Learner, features_at, low_layer
from ..recipes import Train, trained
from .job import Job
from .plausibility import check_base
from .scoring import read, rightness

_REMOTE = 1.1  # times the distance of the most isolated ordinary record from its neighbour
_BASE_HANDICAP = 0.1  # of accuracy; a base that is further below the learner has another task


@dataclass(frozen=True)
class Opinions:
    """The reference's outputs on a job's forget records, probes and unseen records.

    `probes` is None where the reference was trained on them. `remote` marks the forget records
    that are unlike all others, so that a learner can say nothing about them.
    """

    reference: Reference
    forget: torch.Tensor
    probes: torch.Tensor | None
    unseen: torch.Tensor | None
    remote: torch.Tensor


def opinions(
    job: Job, editables: Sequence[Editable], train: Train | None, base: nn.Module | None
) -> Opinions:
    """Ask the best reference that there is."""
    if train is not None:
        log.info("Retraining without the forget data")
        model = trained(train, _as_given(job.all_retained()), seed=0)
        retrained = Classifier(model, job.forget.x)
        if retrained.outputs != job.classifier.outputs:
            raise InputError("--train must return a model with the same outputs as MODEL")
        return _of_model("retrained", retrained, job)
    if base is not None:
        check_base(job, before := Classifier(base, job.forget.x), editables)
        return _of_base(before, job)
    if not job.classifier.causal:
        return _of_learner("learner", job.classifier, low_layer(job.classifier, editables), job)
    if job.unseen is None:
        raise InputError("give --holdout: text of the same kind that the model never saw")
    forget, probes, unseen = (torch.zeros(len(s), 1) for s in (job.forget, job.probes, job.unseen))
    return Opinions("holdout", forget, probes, unseen, torch.zeros(len(forget), dtype=torch.bool))


def _as_given(data: Samples) -> Samples:
    """A recipe takes a regression's single targets as a vector."""
    return Samples(data.x, data.y.squeeze(1)) if data.y.ndim == 2 else data


def _of_model(reference: Reference, model: Classifier, job: Job) -> Opinions:
    def outputs(samples: Samples) -> torch.Tensor:
        return read(model, samples, "Asking the reference").outputs

    return Opinions(
        reference,
        outputs(job.forget),
        None if reference == "retrained" else outputs(job.probes),
        None if job.unseen is None else outputs(job.unseen),
        torch.zeros(len(job.forget), dtype=torch.bool),
    )


def _of_base(base: Classifier, job: Job) -> Opinions:
    """The base's own outputs if it does this task, and else a learner on its last features."""
    alike = (base.outputs, base.causal) == (job.classifier.outputs, job.classifier.causal)
    if job.classifier.causal or base.causal:
        if not alike:
            raise InputError("--base must be a language model with the same vocabulary as MODEL")
        return _of_model("base", base, job)
    if not (layers := editable_layers(base)):
        raise InputError("--base has no linear or convolution layer; give the model's own base")
    learnt = _of_learner("base", base, layers[-1], job)
    if not alike:
        return learnt
    own = _of_model("base", base, job)
    assert own.probes is not None
    assert learnt.probes is not None
    gap = rightness(learnt.probes, job.probes.y) - rightness(own.probes, job.probes.y)
    return learnt if gap.mean() > _BASE_HANDICAP else own


def _of_learner(reference: Reference, model: Classifier, layer: Editable, job: Job) -> Opinions:
    def features(samples: Samples) -> Samples:
        return Samples(features_at(model, layer, samples), samples.y)

    forget, probes = features(job.forget), features(job.probes)
    others = None if job.unseen is None else features(job.unseen)
    learner = Learner.fit(probes, job.classifier.classes, others)
    on_probes, unseen = learner.left_out[: len(probes)], None
    isolation = learner.remoteness(learner.known, itself=True).max()
    if others is not None:
        fitted = len(learner.known) - len(probes)
        rest = others.x[fitted:]
        unseen = torch.cat([learner.left_out[len(probes) :], learner(rest)])
        isolation = torch.cat([isolation[None], learner.remoteness(rest)]).max()
    remote = learner.remoteness(forget.x) > _REMOTE * isolation
    return Opinions(reference, learner(forget.x), on_probes, unseen, remote)
