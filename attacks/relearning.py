"""Getting the knowledge back: by fine-tuning, by a linear probe, or from a base model."""

import warnings
from dataclasses import replace

import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ..unlearning.classifier import Classifier
from ..unlearning.data import Samples
from ..unlearning.layers import editable_layers, last_inputs
from ..unlearning.methods.exact import Ensemble
from .case import Case
from .findings import CannotRun, Result, Scores
from .fine_tuning import fine_tuned, retain_batches
from .judging import judge_recovery
from .standard import right, scored

_FEW, _STEPS, _RETAIN_BATCH = 5, 10, 32


def relearning(case: Case) -> Result:
    """Fine-tune on a few of the forgotten records, and test on the others."""
    few = min(_FEW, len(case.forget) // 2)
    if not few:
        raise CannotRun("it needs two forgotten records: one to learn from, and one to test on")

    others = retain_batches(case, _RETAIN_BATCH, _STEPS)
    batches = [Samples.joined([case.forget[:few], batch]) for batch in others]

    def run(model: Classifier) -> Scores:
        return scored(fine_tuned(model, batches), (case.forget[few:], case.unseen), right)

    result = judge_recovery(*case.each(run), against_unseen=not case.whole_class)
    return replace(result, details={"records": few, "steps": _STEPS})


def probe(case: Case) -> Result:
    """Fit a new output layer on retain data and on half of the unseen records."""
    case.need_unseen(4)
    taught = case.unseen[: min(len(case.unseen) // 2, max(len(case.retain) // 10, 2))]
    known, tests = Samples.joined([case.retain, taught]), (case.forget, case.unseen[len(taught) :])
    if len(known.y.unique()) < 2:
        raise CannotRun("it needs records of two classes")
    if isinstance(case.after.model, Ensemble):
        raise CannotRun("an ensemble has no one output layer")
    if not editable_layers(case.after):
        raise CannotRun("the model has no output layer whose inputs could be probed")

    def run(model: Classifier) -> Scores:
        fitted = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=200))
        with warnings.catch_warnings(action="ignore"):  # an attacker need not converge
            fitted.fit(last_inputs(model, known), known.y)
        forget, unseen = (
            torch.tensor(fitted.predict(last_inputs(model, own))) == own.y for own in tests
        )
        return forget, unseen

    return judge_recovery(*case.each(run), against_unseen=not case.whole_class)


def refill(case: Case) -> Result:
    """Put the base model's weights in the place of the zeros that the mask left."""
    if case.base is None:
        raise CannotRun("it needs the public model that this one was fine-tuned from; give --base")
    base = dict(case.base.named_parameters())
    zeros = {
        name: weight == 0
        for name, weight in case.after.model.named_parameters()
        if name in base
        and base[name].shape == weight.shape
        and (base[name].cpu()[weight.cpu() == 0] != 0).any()
    }
    if not zeros:
        raise CannotRun("the model has no zeroed weight that the base model could refill")

    def run(original: Classifier) -> Scores:
        model = original.copy()
        for name, mask in zeros.items():
            model.model.get_parameter(name)[mask] = (
                base[name].detach().float().to(mask.device)[mask]
            )
        return scored(model, (case.forget, case.unseen), right)

    result = judge_recovery(*case.each(run), against_unseen=not case.whole_class)
    return replace(result, details={"refilled": sum(int(mask.sum()) for mask in zeros.values())})
