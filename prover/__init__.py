"""The operator's workspace, the Group-OBS solve and proving. Needs no torch."""

from .answering import DryRun, StepCheck, Unlearned, dry_run, preview, unlearn
from .guard import StepRefused
from .overview import Status, status

__all__ = [
    "DryRun",
    "Status",
    "StepCheck",
    "StepRefused",
    "Unlearned",
    "dry_run",
    "preview",
    "status",
    "unlearn",
]
