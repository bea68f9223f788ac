"""Evidence in; a verified statement out, or an error. Needs neither torch nor numba."""

from ..circuits.errors import Check, InputError, Rejected
from .chain import verify
from .log import check_log
from .verdict import Verdict

__all__ = ["Check", "InputError", "Rejected", "Verdict", "check_log", "verify"]
