"""The two ways in which a call fails, and the verifier's checks by number."""

from enum import IntEnum


class Check(IntEnum):
    """Every check that the verifier makes. The docs list them under these numbers."""

    FORMAT = 1
    LIMITS = 2
    SIGNATURE = 3
    OPERATOR = 4
    REQUESTER = 5
    LINK = 6
    REPLAY = 7
    NO_WRAP = 8
    POINTS = 9
    PROJECTION = 10
    RELATION = 11
    OUTER_PRODUCT = 12
    INNER_PRODUCT = 13
    BITS = 14
    OPENING = 15
    ANSWERED = 16
    MODEL_HASH = 17
    GRAPH = 18
    FIXED_POINT = 19
    WEIGHTS = 20
    LOG_SIGNATURE = 21
    LOG_TREE = 22
    LOG_CHAIN = 23
    RECEIPT = 24
    RECORD = 25
    ANCHOR = 26
    COMMITMENT = 27
    HALO2 = 28
    REPORT = 29
    PREDECESSOR = 30
    OWN_RECORDS = 31


class Error(Exception):
    """Base of all errors that zkunlearn raises on purpose."""


class InputError(Error):
    """The input cannot be used. The message says what to do."""


class CannotForget(InputError):
    """The inputs are in order, but no mask forgets this data at an acceptable cost."""


class NotFinite(InputError):
    """A model's scores are NaN or infinite."""


class Rejected(Error):
    """The evidence, request or release fails one of the verifier's checks."""

    def __init__(self, check: Check, reason: str) -> None:
        super().__init__(check, reason)
        self.check = check
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.reason} (check {self.check.value}, {self.check.name.lower()})"


def require(condition: object, check: Check, reason: str) -> None:
    """Reject unless the condition holds."""
    if not condition:
        raise Rejected(check, reason)
