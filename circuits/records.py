"""The headers of the three records in a chain, and the limits on what they may describe."""

import math
from datetime import datetime
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from .envelope import Header
from .errors import Check, InputError, Rejected, require
from .fixed_point import MAX_EXPONENT, MIN_EXPONENT

MAX_TENSORS = 4096
MAX_WEIGHTS = 2**32  # in all editable tensors together, and again in all their curvature factors
MAX_INPUTS = 2**14  # of one output neuron
MAX_REQUESTERS = 1024
MAX_REQUESTS = 1024  # that one certificate answers
MAX_INCLUDED = 2**14  # pending requests that one request was searched on top of
MAX_EARLIER_MODELS = 64  # that an enrollment describes one by one
MAX_EARLIER_REQUESTS = 2**13  # that an enrollment names by digest, over all earlier models
MILLION = 1_000_000  # a report gives each share as a whole number of millionths
MAX_MILLIONTHS = 10**12  # far above one million, since R squared has no lower bound

SUMCHECK, EZKL = BACKENDS = "sumcheck", "ezkl"
LAYER, FISHER_BLOCKS = CURVATURES = "layer", "fisher-blocks"
EDITED, NOT_NEEDED, FIXED_SIZE = "edited", "not-needed", "fixed-size"

Hex32 = Annotated[str, Meta(pattern="^[0-9a-f]{64}$", max_length=64)]
Name = Annotated[str, Meta(pattern=r"\A[^\x00-\x1f\x7f-\x9f]{1,512}\Z")]
Size = Annotated[int, Meta(ge=1, le=MAX_WEIGHTS)]
Count = Annotated[int, Meta(ge=0, le=2**53)]
Time = Annotated[str, Meta(pattern="^[0-9-]{10}T[0-9:]{8}Z$", max_length=20)]
Millionths = Annotated[int, Meta(ge=-MAX_MILLIONTHS, le=MAX_MILLIONTHS)]
Outcome = Literal["edited", "not-needed", "fixed-size"]
Basis = Literal["release", "copy"]
Reference = Literal["retrained", "base", "learner", "holdout", "chance", "none"]


class Tensor(Header, frozen=True):
    """One editable tensor: how it is stored, and how the relation views it."""

    name: Name
    shape: Annotated[tuple[Size, ...], Meta(min_length=2, max_length=8)]
    input_axis: Literal[0, 1]  # the other one of the first two axes counts the outputs
    exponent: Annotated[int, Meta(ge=MIN_EXPONENT, le=MAX_EXPONENT)]
    curvature: Name
    groups: Size
    rank: Size

    @property
    def size(self) -> int:
        """N, the number of weights."""
        return math.prod(self.shape)

    @property
    def view_shape(self) -> tuple[int, int, int]:
        """G, m and n."""
        if self.curvature == FISHER_BLOCKS:
            return self.groups, 1, self.size // self.groups
        outputs = self.shape[1 - self.input_axis]
        return self.groups, outputs // self.groups, self.size // outputs

    @property
    def factor_shape(self) -> tuple[int, int, int]:
        """G, n and r."""
        return self.groups, self.view_shape[2], self.rank

    def view(self, stored: np.ndarray) -> np.ndarray:
        """The stored tensor as G x m x n, sharing its memory."""
        if self.curvature == FISHER_BLOCKS:
            return stored.reshape(self.view_shape)
        return grouped(stored.reshape(self.shape), self.input_axis, self.groups)

    def check(self) -> None:
        """Reject a description that makes no sense or is past the limits."""
        if self.curvature not in CURVATURES:
            raise InputError(f"unknown curvature {self.curvature!r}; upgrade zkunlearn")
        lines = self.size if self.curvature == FISHER_BLOCKS else self.shape[1 - self.input_axis]
        require(lines % self.groups == 0, Check.FORMAT, f"the groups do not divide {self.name}")
        is_matrix = self.input_axis == 1 or len(self.shape) == 2
        require(is_matrix, Check.FORMAT, f"{self.name} is transposed, but is not a matrix")
        inputs = self.view_shape[2]
        require(inputs <= MAX_INPUTS, Check.LIMITS, f"{self.name} has over {MAX_INPUTS} inputs")
        require(self.rank <= inputs, Check.LIMITS, f"the rank of {self.name} exceeds its inputs")


def grouped(stored: np.ndarray, input_axis: int, groups: int) -> np.ndarray:
    """View a layer's weights as groups x outputs x inputs."""
    outputs_first = stored if input_axis == 1 else stored.T
    return outputs_first.reshape(groups, len(outputs_first) // groups, -1)


class EarlierModel(Header, frozen=True):
    """The chain of a model that was replaced, as it stood when its successor was enrolled."""

    enrollment: Hex32
    head: Hex32  # its last record
    operator: Hex32
    steps: Count
    requests: Count  # how many it had answered
    listed: Annotated[tuple[Hex32, ...], Meta(max_length=MAX_EARLIER_REQUESTS)]  # the newest ones

    def check(self) -> None:
        """Reject figures that no chain can have."""
        possible = self.steps <= self.requests <= self.steps * MAX_REQUESTS
        require(possible, Check.PREDECESSOR, "an earlier model's steps cannot answer its requests")
        fitting = (self.head == self.enrollment) == (self.steps == 0)
        require(fitting, Check.PREDECESSOR, "an earlier model's last record does not fit its steps")
        named_once = len(set(self.listed)) == len(self.listed) <= self.requests
        reason = "an earlier model lists a request twice, or more requests than it answered"
        require(named_once, Check.PREDECESSOR, reason)


class Predecessor(Header, frozen=True):
    """The operator's claim that a model replaces an earlier one, which may have replaced others.

    `models` starts with the model that is replaced, and goes back in time. The models that are
    too old to fit, and their requests, are only counted.
    """

    models: Annotated[tuple[EarlierModel, ...], Meta(min_length=1, max_length=MAX_EARLIER_MODELS)]
    older_models: Count
    older_requests: Count

    @property
    def requests(self) -> int:
        """The number of requests that all earlier models answered."""
        return self.older_requests + sum(model.requests for model in self.models)

    def check(self) -> None:
        """Reject a history that contradicts itself or is past the limits."""
        for model in self.models:
            model.check()
        distinct = len({model.enrollment for model in self.models}) == len(self.models)
        require(distinct, Check.PREDECESSOR, "the enrollment names an earlier model twice")
        counted = self.older_models > 0 or self.older_requests == 0
        require(counted, Check.PREDECESSOR, "the enrollment counts requests of no earlier model")
        listed = sum(len(model.listed) for model in self.models)
        reason = f"the enrollment lists over {MAX_EARLIER_REQUESTS:,} earlier requests"
        require(listed <= MAX_EARLIER_REQUESTS, Check.LIMITS, reason)


class Enrollment(Header, frozen=True, omit_defaults=True):
    """The operator's commitment to a model and its curvature. The body is the backend's."""

    operator: Hex32  # signs this record
    prover: Hex32  # a key of this workspace alone, which signs the certificates
    requesters: Annotated[tuple[Hex32, ...], Meta(min_length=1, max_length=MAX_REQUESTERS)]
    model: Hex32  # the salted hash of all but the editable weights
    backend: Name
    parameters: Annotated[dict[Name, int], Meta(max_length=16)]
    tensors: Annotated[tuple[Tensor, ...], Meta(min_length=1, max_length=MAX_TENSORS)]
    predecessor: Predecessor | None = None

    def least_version(self) -> int:
        """A predecessor needs format version 2."""
        return 1 if self.predecessor is None else 2

    @property
    def size(self) -> int:
        """The number of editable weights."""
        return sum(tensor.size for tensor in self.tensors)

    def check(self) -> None:
        """Reject a description that makes no sense or is past the limits."""
        if self.backend not in BACKENDS:
            raise InputError(f"unknown backend {self.backend!r}; upgrade zkunlearn")
        for tensor in self.tensors:
            tensor.check()
        strong = all(map(_is_sound_key, (self.operator, self.prover, *self.requesters)))
        require(strong, Check.SIGNATURE, "the enrollment names a key that anybody can sign for")
        distinct = len({tensor.name for tensor in self.tensors}) == len(self.tensors)
        require(distinct, Check.FORMAT, "two editable tensors have the same name")
        factors = sum(math.prod(tensor.factor_shape) for tensor in self.tensors)
        small = max(self.size, factors) <= MAX_WEIGHTS
        require(small, Check.LIMITS, f"over {MAX_WEIGHTS:,} weights or curvature entries")
        if self.predecessor is not None:
            self.predecessor.check()


def _is_sound_key(key: str) -> bool:
    """Whether an Ed25519 key is canonical, and not one of the points of order 1, 2, 4 or 8."""
    prime = 2**255 - 19
    y, d = int.from_bytes(bytes.fromhex(key), "little") % 2**255, -121665 * pow(121666, -1, prime)
    return y < prime and y * (y * y - 1) * (d * y**4 + 2 * y * y - 1) % prime != 0


class Report(Header, frozen=True):
    """The requester's signed word on what a request does. No proof backs any of it.

    The outcome `edited` means that the mask takes the records to the reference's level,
    `not-needed` that they are there already, and `fixed-size` that the mask had no target.
    The basis says whether that was measured on the `release`, or forecast on a `copy`.

    A request that was searched on top of pending masks carries those masks in its own, and names
    their requests in `includes`. Its mask is then not empty, so its outcome is never `not-needed`,
    even if it adds no weight to theirs.
    """

    time: Time  # in UTC
    records: Hex32  # a hiding commitment to the records that are to be forgotten
    outcome: Outcome
    basis: Basis
    reference: Reference  # what stood in for a model that never saw the records
    drop: Millionths  # the accuracy, or R squared, that this request alone costs
    error: Annotated[int, Meta(ge=0, le=MAX_MILLIONTHS)]  # the sampling error of that accuracy
    budget: Annotated[int, Meta(ge=0, le=MAX_MILLIONTHS)]  # the drop that the whole chain may have
    unseen: bool  # whether the drop was measured on data that the model never saw
    includes: Annotated[dict[Hex32, Millionths], Meta(max_length=MAX_INCLUDED)]  # with their drops

    def check(self, masked: int) -> None:
        """Reject a report that contradicts itself, or a mask of this many weights."""
        try:
            datetime.strptime(self.time, "%Y-%m-%dT%H:%M:%S%z")
        except ValueError:
            raise Rejected(Check.REPORT, f"the request's time, {self.time}, is no date") from None
        has_target = self.outcome == FIXED_SIZE or self.reference != "none"
        require(has_target, Check.REPORT, "the request claims an outcome without a reference")
        if self.outcome != NOT_NEEDED:
            require(masked, Check.REPORT, "the request claims an edit, but its mask is empty")
            return
        claim = "the request says that no edit is needed"
        require(not masked, Check.REPORT, f"{claim}, but it masks weights")
        require(not self.drop, Check.REPORT, f"{claim}, but it states a change in accuracy")
        require(not self.includes, Check.REPORT, f"{claim}, but it relies on pending masks")


class Request(Header, frozen=True, omit_defaults=True):
    """A demand to zero some weights. The body is the mask."""

    requester: Hex32  # signs this record
    enrollment: Hex32
    follows: Hex32  # the newest record that the requester had seen
    nonce: Hex32
    report: Report | None = None

    def least_version(self) -> int:
        """A report needs format version 2."""
        return 1 if self.report is None else 2

    def check(self, masked: int) -> None:
        """Reject a request whose header does not fit a mask of this many weights."""
        if self.report is None:
            require(masked, Check.FORMAT, "the request's mask is empty")
        else:
            self.report.check(masked)


class Certificate(Header, frozen=True):
    """One unlearning step. The body is the backend's."""

    enrollment: Hex32
    previous: Hex32
    requests: Annotated[tuple[Hex32, ...], Meta(min_length=1, max_length=MAX_REQUESTS)]
