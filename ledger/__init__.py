"""Records under shreddable keys, a public log, erasures and their receipts. Needs no torch."""

from ..circuits.receipts import Opening, Receipt
from ..verifier.receipts import check_receipt, check_record
from .api import LedgerApi
from .embedded import Ledger
from .errors import Conflict, Gone, NotFound, Pending, TooLarge, Unavailable
from .making import RequestOrder
from .messages import NewRecord, Recipe, Selection
from .stores.settings import Settings

__all__ = [
    "Conflict",
    "Gone",
    "Ledger",
    "LedgerApi",
    "NewRecord",
    "NotFound",
    "Opening",
    "Pending",
    "Receipt",
    "Recipe",
    "RequestOrder",
    "Selection",
    "Settings",
    "TooLarge",
    "Unavailable",
    "check_receipt",
    "check_record",
]
