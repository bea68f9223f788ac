"""The ledger's errors. Each has an HTTP status, and none quotes a subject or a record's bytes."""

from ..circuits.errors import Error, InputError


class NotFound(InputError):
    """The ledger knows no such thing."""


class Gone(InputError):
    """The record has been shredded, or is about to be."""


class Conflict(InputError):
    """The call contradicts what the ledger holds."""


class TooLarge(InputError):
    """The input is past a stated limit."""


class Unauthorized(InputError):
    """The token is missing, unknown or revoked."""


class Forbidden(InputError):
    """The token lacks the scope."""


class Unavailable(Error):
    """A store failed, or is not in a state to be used. Nothing was acknowledged."""


class Pending(Conflict):
    """The erasure's records are fenced, and not shredded yet."""


STATUS: dict[type[Error], int] = {
    InputError: 400,
    Unauthorized: 401,
    Forbidden: 403,
    NotFound: 404,
    Conflict: 409,
    Pending: 409,
    Gone: 410,
    TooLarge: 413,
    Unavailable: 503,
}
