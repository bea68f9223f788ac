"""What the ledger's calls take and return, in Python and as JSON."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from ..circuits.receipts import Id
from ..circuits.records import MAX_REQUESTS, Hex32
from ..circuits.tlog.entries import MethodName

MAX_SUBJECT = 512
MAX_BATCH = 10_000
MAX_PAGE = 1000
MAX_NAMED = 100_000  # subjects or records that one call names
DEADLINE = 3600.0
MAX_DEADLINE = 90 * 86_400.0

Subject = Annotated[str, Meta(min_length=1, max_length=MAX_SUBJECT)]
Text = Annotated[str, Meta(min_length=1, max_length=4096)]
Scope = Literal["write", "read", "erase", "train", "operate"]


class Message(Struct, frozen=True, forbid_unknown_fields=True):
    """Base of all messages."""


class NewRecord(Message, frozen=True):
    """One record of a batch."""

    subject: Subject
    data: bytes


class Selection(Message, frozen=True):
    """These subjects' records and these records. With neither list, all records."""

    subjects: list[Subject] | None = None
    records: list[Id] | None = None


class Dataset(Message, frozen=True):
    """An export. A model's registration names the data sets that it was trained on."""

    id: Id
    records: int


class Item(Message, frozen=True):
    """A record in a page. `data` is None for one that is too large, and must be read alone."""

    id: Id
    data: bytes | None


class Page(Message, frozen=True):
    """Some of a data set's records. Pass `next` as `after` until it is None."""

    items: list[Item]
    next: int | None


class ErasureOrder(Message, frozen=True):
    """Exactly one of a subject and a record, and the seconds that making requests may take."""

    subject: Subject | None = None
    record: Id | None = None
    deadline: Annotated[float, Meta(ge=0, le=MAX_DEADLINE)] = DEADLINE


class Erasure(Message, frozen=True):
    """An erasure. Until it is `shredded` its records are fenced, and it has no receipt."""

    id: Id
    shredded: bool


class Recipe(Message, frozen=True):
    """How to make a model's requests: the arguments of `zkunlearn request`, and a decoder.

    `decoder` is `file.py:function`, from a record's bytes to (x, y); the default reads an .npz.
    `workspace` is the model's, where one party holds everything.
    """

    model: Text
    retain: Text
    holdout: Text | None = None
    weights: Text | None = None
    preprocess: Text | None = None
    decoder: Text | None = None
    key: Text | None = None
    workspace: Text | None = None
    classes: list[Text] | None = None
    fraction: Annotated[float, Meta(gt=0, le=1)] | None = None
    max_drop: Annotated[float, Meta(ge=0, le=1)] | None = None


class Registration(Message, frozen=True):
    """An enrollment's bytes, and its lineage. Without a recipe, only retraining settles it."""

    enrollment: bytes
    datasets: Annotated[list[Id], Meta(max_length=MAX_NAMED)]
    recipe: Recipe | None = None


class ModelStatus(Message, frozen=True):
    """A registered model. `chain` has its certificates' digests, in order."""

    enrollment: Hex32
    chain: list[Hex32]
    withdrawn: bool


class Step(Message, frozen=True):
    """A certificate's bytes, and those of the requests that it answers."""

    certificate: bytes
    requests: Annotated[list[bytes], Meta(max_length=MAX_REQUESTS)]


class Withdrawal(Message, frozen=True):
    """The operator's signature on withdrawing a model, for a retrained successor or for none."""

    successor: Hex32 | None
    signature: bytes
    method: MethodName | None = None  # by which the successor was unlearned, if not retrained


class Debt(Message, frozen=True):
    """A model that an erasure is still owed. With no request, only retraining settles it."""

    number: int
    enrollment: Hex32
    request: Hex32 | None


class Token(Message, frozen=True):
    """An access token, without its secret."""

    id: str
    scopes: list[Scope]
    name: str


class Problem(Message, frozen=True):
    """An error over HTTP. `error` is its class in Python, and `check` a rejection's check."""

    error: str
    detail: str
    check: int | None = None


def withdrawal_bytes(enrollment: str, successor: str | None, method: str | None = None) -> bytes:
    """What an operator signs to withdraw a model."""
    return b"zkunlearn withdrawal 1\0" + msgspec.json.encode(
        [enrollment, successor, *filter(None, [method])]
    )
