"""The headers of the three records in a chain, and the limits on what they may describe."""

import math
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from .envelope import Header
from .errors import Check, InputError, require
from .fixed_point import MAX_EXPONENT, MIN_EXPONENT

MAX_TENSORS = 4096
MAX_WEIGHTS = 2**32  # in all editable tensors together, and again in all their curvature factors
MAX_INPUTS = 2**14  # of one output neuron
MAX_REQUESTERS = 1024
MAX_REQUESTS = 1024  # that one certificate answers

SUMCHECK, EZKL = BACKENDS = "sumcheck", "ezkl"
LAYER, FISHER_BLOCKS = CURVATURES = "layer", "fisher-blocks"

Hex32 = Annotated[str, Meta(pattern="^[0-9a-f]{64}$", max_length=64)]
Name = Annotated[str, Meta(pattern=r"\A[^\x00-\x1f\x7f-\x9f]{1,512}\Z")]
Size = Annotated[int, Meta(ge=1, le=MAX_WEIGHTS)]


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


class Enrollment(Header, frozen=True):
    """The operator's commitment to a model and its curvature. The body is the backend's."""

    operator: Hex32  # signs this record
    prover: Hex32  # a key of this workspace alone, which signs the certificates
    requesters: Annotated[tuple[Hex32, ...], Meta(min_length=1, max_length=MAX_REQUESTERS)]
    model: Hex32  # the salted hash of all but the editable weights
    backend: Name
    parameters: Annotated[dict[Name, int], Meta(max_length=16)]
    tensors: Annotated[tuple[Tensor, ...], Meta(min_length=1, max_length=MAX_TENSORS)]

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


def _is_sound_key(key: str) -> bool:
    """Whether an Ed25519 key is canonical, and not one of the points of order 1, 2, 4 or 8."""
    prime = 2**255 - 19
    y, d = int.from_bytes(bytes.fromhex(key), "little") % 2**255, -121665 * pow(121666, -1, prime)
    return y < prime and y * (y * y - 1) * (d * y**4 + 2 * y * y - 1) % prime != 0


class Request(Header, frozen=True):
    """A demand to zero some weights. The body is the mask."""

    requester: Hex32  # signs this record
    enrollment: Hex32
    follows: Hex32  # the newest record that the requester had seen
    nonce: Hex32


class Certificate(Header, frozen=True):
    """One unlearning step. The body is the backend's."""

    enrollment: Hex32
    previous: Hex32
    requests: Annotated[tuple[Hex32, ...], Meta(min_length=1, max_length=MAX_REQUESTS)]
