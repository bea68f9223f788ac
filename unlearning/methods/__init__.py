"""The ways to forget that have no zero-knowledge certificate."""

from .catalog import METHODS
from .forgetting import Forgotten, forget, make_state
from .loop import Guarantee, Method, Run
from .warp import Warp

__all__ = ["METHODS", "Forgotten", "Guarantee", "Method", "Run", "Warp", "forget", "make_state"]
