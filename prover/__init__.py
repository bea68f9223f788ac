"""The operator's workspace, the Group-OBS solve and proving. Needs no torch."""

from .answering import Unlearned, preview, unlearn

__all__ = ["Unlearned", "preview", "unlearn"]
