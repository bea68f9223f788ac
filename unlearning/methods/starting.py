"""A model that has learned nothing."""

import torch

from ...circuits.errors import InputError
from ..classifier import Classifier
from ..models import is_pretrained


@torch.no_grad()
def untrained(like: Classifier, *, whole: bool = True) -> Classifier:
    """A copy with new random weights. Unless `whole`, those that no layer can reset may stay."""
    made = like.copy()
    if is_pretrained(made.model):
        return Classifier(type(made.model)(made.model.config), like.example, like.device)
    stored = {k: v for k, v in made.model.state_dict().items() if v.is_floating_point()}
    for weight in stored.values() if whole else ():  # buffers too, which may hold records
        weight.fill_(torch.nan)
    for module in made.model.modules():
        for name in ("reset_parameters", "_reset_parameters"):
            if callable(reset := getattr(module, name, None)):
                reset()
    for name, weight in stored.items():
        if weight.isnan().any():
            raise InputError(f"no layer knows how to start {name} afresh; give --train or --base")
    return made
