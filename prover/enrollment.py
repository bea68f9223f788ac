"""Commits to an ONNX model and its curvature, and fills a new workspace."""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ..circuits import envelope, keys, release
from ..circuits.errors import InputError, Rejected
from ..circuits.evidence import ENROLLMENT
from ..circuits.ezkl.plan import TILE, Plan
from ..circuits.ezkl.srs import DEFAULT_LOGROWS, Srs
from ..circuits.files import StrPath, write_new
from ..circuits.fixed_point import MAX_EXPONENT, exponent_for, to_steps, to_weights
from ..circuits.progress import track
from ..circuits.records import EZKL, FISHER_BLOCKS, LAYER, SUMCHECK, Enrollment, Predecessor, Tensor
from ..verifier import verify
from ..verifier.chain import verified_history
from ..verifier.graph import check_graph, external_data
from ..verifier.predecessors import describe_predecessor
from .backends import prover_of
from .curvature import integer_blocks, integer_factor
from .fisher import Sketch
from .workspace import Workspace

_INLINE_BYTES = 1024  # runtimes read small constants, such as shapes, before any external data


@dataclass(frozen=True)
class Layer:
    """An editable initializer, and the G x n x n second moments of the inputs that it meets.

    For `fisher-blocks`, a sketch of its gradients stands in their place.
    """

    name: str
    input_axis: int
    moments: np.ndarray | Sketch

    def save_factor(self, path: Path) -> tuple[int, ...]:
        """Write L, and return its shape."""
        if isinstance(self.moments, Sketch):
            return self.moments.save(path, integer_blocks, np.int32)
        np.save(path, factor := integer_factor(self.moments))
        return factor.shape


def write_model(draft: Workspace, model: onnx.ModelProto, layers: Sequence[Layer]) -> list[Tensor]:
    """Write the release, less its opening, and the curvature. Takes the weights out of `model`."""
    initializers = {initializer.name: initializer for initializer in model.graph.initializer}
    tensors = []
    with (draft.release / release.EDITABLE).open("xb") as file:
        for index, layer in enumerate(track(layers, "Factoring the curvature", len(layers))):
            initializer = initializers.pop(layer.name)
            weights = onnx.numpy_helper.to_array(initializer)
            factor = layer.save_factor(draft.factor_path(index))
            tensors.append(tensor := _describe(layer, weights, factor))
            data = to_weights(to_steps(weights, tensor.exponent), tensor.exponent).tobytes()
            _point_at(initializer, release.EDITABLE, file.tell(), len(data))
            file.write(data)
    with (draft.release / release.FIXED).open("xb") as file:
        for initializer in initializers.values():
            if len(data := initializer.raw_data) > _INLINE_BYTES:
                file.write(bytes(-file.tell() % 64))
                _point_at(initializer, release.FIXED, file.tell(), len(data))
                file.write(data)
    graph = model.SerializeToString(deterministic=True)
    try:
        check_graph(graph, tensors)
    except Rejected as error:
        raise InputError(f"this model cannot be certified: {error.reason}") from None
    write_new(draft.release / release.GRAPH, graph)
    return tensors


def commit(
    draft: Workspace,
    tensors: Sequence[Tensor],
    key: Ed25519PrivateKey,
    requesters: Iterable[str],
    parameters: dict[str, int] | None = None,
    srs: Srs | None = None,
    predecessor: Predecessor | None = None,
) -> Enrollment:
    """Commit to what `write_model` wrote, prove it well formed, and sign. With `srs`, in ezkl."""
    if srs is not None:
        write_new(draft.srs, srs.data)
    backend = SUMCHECK if srs is None else EZKL
    prover = prover_of(backend, draft)
    salt, signer = secrets.token_hex(32), Ed25519PrivateKey.generate()
    operator, graph = keys.public_hex(key.public_key()), draft.release / release.GRAPH
    header = Enrollment(
        operator=operator,
        prover=keys.public_hex(signer.public_key()),
        requesters=tuple(dict.fromkeys(requesters)) or (operator,),
        model=release.model_hash(draft.release, graph.read_bytes(), salt),
        backend=backend,
        parameters=parameters or prover.parameters_for(tensors),
        tensors=tuple(tensors),
        predecessor=predecessor,
    )
    _check(header)
    weights = release.EditableFile(draft.release / release.EDITABLE, tensors)

    def steps(tensor: int, where: tuple[slice, slice]) -> np.ndarray:
        return to_steps(weights.view(tensor)[where], tensors[tensor].exponent)

    with draft.staged():
        body, witness = prover.prove_enrollment(header, steps, draft.factor)
    record = envelope.seal(header, body, key)
    opening = release.Opening(1, envelope.parse(record, Enrollment).digest, salt, witness.weights)
    keys.save_private(signer, draft.key)
    write_new(draft.factor_blinds, witness.factors)
    write_new(draft.release / release.OPENING, opening.encode())
    write_new(draft.evidence / ENROLLMENT, record)
    verify(draft.evidence, srs=draft.srs, cache=False)
    return header


def predecessor_of(evidence: StrPath, srs: StrPath | None = None) -> Predecessor:
    """Verify the chain of a model that is being replaced, and describe it for `commit`.

    `srs` is as for `verify`.
    """
    try:
        history = verified_history(evidence, srs)
    except Rejected as error:
        raise InputError(f"the earlier chain in {evidence} is not valid: {error}") from error
    return describe_predecessor(history, history.steps)


def check_size(tensors: Sequence[Tensor], backend: str) -> None:
    """Refuse tensors that the backend cannot take, before any time goes into them."""
    key = keys.public_hex(Ed25519PrivateKey.generate().public_key())
    parameters = {"logrows": DEFAULT_LOGROWS, "tile": TILE}  # only ezkl's limits depend on them
    _check(Enrollment(key, key, (key,), key, backend, parameters, tuple(tensors)))


def _check(header: Enrollment) -> None:
    try:
        envelope.decode_header(header.encode(), Enrollment).check()
        if header.backend == EZKL:
            Plan(header)
    except Rejected as error:
        default = f"use the default backend, {SUMCHECK}, or " if header.backend == EZKL else ""
        advice = f"{default}make less editable"
        raise InputError(f"this model cannot be enrolled: {error.reason}; {advice}") from None


def _describe(layer: Layer, weights: np.ndarray, factor: tuple[int, ...]) -> Tensor:
    if weights.dtype != np.float32:
        raise InputError(f"{layer.name} is {weights.dtype}; convert the model to float32")
    if not np.isfinite(weights).all() or exponent_for(weights) > MAX_EXPONENT:
        raise InputError(f"{layer.name} holds NaN or huge weights; check the model's training")
    return Tensor(
        name=layer.name,
        shape=weights.shape,
        input_axis=1 if layer.input_axis else 0,
        exponent=exponent_for(weights),
        curvature=FISHER_BLOCKS if isinstance(layer.moments, Sketch) else LAYER,
        groups=factor[0],
        rank=factor[2],
    )


def _point_at(initializer: onnx.TensorProto, location: str, offset: int, length: int) -> None:
    bare = onnx.TensorProto(
        name=initializer.name,
        dims=initializer.dims,
        data_type=initializer.data_type,
        data_location=onnx.TensorProto.EXTERNAL,
    )
    for key, value in external_data(location, offset, length):
        bare.external_data.add(key=key, value=value)
    initializer.CopyFrom(bare)
