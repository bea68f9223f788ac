"""Every attack, and what its attacker must hold."""

from . import memorisation, standard
from .findings import Attack
from .fine_tuning import fine_tuning
from .gradients import gradient_difference
from .information import information
from .likelihood import likelihood
from .mapping import mapping
from .reconstruction import reconstruction
from .reference import reference
from .relearning import probe, refill, relearning

_OUTPUTS, _BOTH = "the new model's outputs", "both models' weights"
ATTACKS = (
    Attack(
        "accuracy", "Forget accuracy", f"{_OUTPUTS} and the records", "share", standard.accuracy
    ),
    Attack(
        "loss",
        "Membership by loss",
        f"{_OUTPUTS} and a labelled record",
        "auc",
        standard.membership(standard.log_odds),
    ),
    Attack(
        "confidence",
        "Membership by confidence",
        f"{_OUTPUTS} and a record",
        "auc",
        standard.membership(standard.confidence),
    ),
    Attack(
        "reference",
        "Membership by reference",
        f"{_OUTPUTS}, a labelled record and a model that never saw it",
        "auc",
        reference,
    ),
    Attack(
        "mapping",
        "Unlearning Mapping Attack",
        "the new weights, the old outputs and the records",
        "share",
        mapping,
    ),
    Attack(
        "u-lira",
        "U-LiRA",
        f"{_OUTPUTS}, a record, the training recipe and its data",
        "auc",
        likelihood,
    ),
    Attack(
        "gradients",
        "Gradient difference",
        f"{_BOTH} and a labelled record",
        "auc",
        gradient_difference,
    ),
    Attack("reconstruction", "Reconstruction", f"{_BOTH} and the labels", "auc", reconstruction),
    Attack(
        "relearning", "Relearning", "the new weights and five of the records", "share", relearning
    ),
    Attack(
        "fine-tuning",
        "Fine-tuning on other data",
        "the new weights and other labelled data",
        "share",
        fine_tuning,
    ),
    Attack("probe", "Linear probe", "the new weights and other labelled data", "share", probe),
    Attack("refill", "Refilling the mask", "the new weights and the base model", "share", refill),
    Attack(
        "information",
        "Marginal information",
        f"{_OUTPUTS} on a batch of records",
        "information",
        information,
    ),
)
TEXT_ATTACKS = (
    Attack(
        "extraction",
        "Verbatim extraction",
        f"{_OUTPUTS} and a passage's start",
        "share",
        memorisation.extraction,
    ),
    Attack(
        "perplexity",
        "Membership by perplexity",
        f"{_OUTPUTS} and a passage",
        "auc",
        memorisation.perplexity,
    ),
    Attack("min-k", "Membership by Min-K%", f"{_OUTPUTS} and a passage", "auc", memorisation.min_k),
    *(attack for attack in ATTACKS if attack.name in ("reference", "u-lira")),
)
NAMES = tuple(dict.fromkeys(attack.name for attack in (*ATTACKS, *TEXT_ATTACKS)))
