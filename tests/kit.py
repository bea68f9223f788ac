"""Small workspaces without torch."""

from hashlib import sha256

import numpy as np
import onnx
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from onnx import TensorProto, helper

from zkunlearn.circuits.evidence import EvidenceFolder
from zkunlearn.circuits.fixed_point import to_steps
from zkunlearn.circuits.mask import Mask
from zkunlearn.circuits.records import Report
from zkunlearn.circuits.release import EDITABLE, EditableFile
from zkunlearn.circuits.requests import sign_request
from zkunlearn.prover.enrollment import Layer, commit, write_model
from zkunlearn.prover.workspace import Workspace
from zkunlearn.verifier.history import History

OPERATOR = Ed25519PrivateKey.generate()
STRANGER = Ed25519PrivateKey.generate()


def onnx_model(weights):
    """For each G x m x n array, a grouped convolution w<k> from x<k> to y<k>."""
    nodes, inputs, outputs, initializers = [], [], [], []
    for k, values in enumerate(weights):
        groups, lines, columns = values.shape
        stored = values.reshape(groups * lines, columns, 1).astype(np.float32)
        initializers.append(onnx.numpy_helper.from_array(stored, f"w{k}"))
        nodes.append(helper.make_node("Conv", [f"x{k}", f"w{k}"], [f"c{k}"], group=groups))
        nodes.append(helper.make_node("Add", [f"c{k}", "bias"], [f"y{k}"]))
        shapes = {"x": ["n", groups * columns, 300], "y": ["n", groups * lines, 300]}
        inputs.append(helper.make_tensor_value_info(f"x{k}", TensorProto.FLOAT, shapes["x"]))
        outputs.append(helper.make_tensor_value_info(f"y{k}", TensorProto.FLOAT, shapes["y"]))
    initializers.append(onnx.numpy_helper.from_array(np.ones(300, np.float32), "bias"))
    graph = helper.make_graph(nodes, "test", inputs, outputs, initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def moments(rng, groups, columns, samples=None):
    """Second moments of correlated inputs with a mean, as a real layer's are."""
    x = rng.normal(size=(groups, samples or 2 * columns, columns)) * rng.lognormal(size=columns) + 1
    return x.transpose(0, 2, 1) @ x


def enrolled(
    root,
    shapes,
    rng,
    parameters=None,
    requesters=(),
    weights=None,
    samples=None,
    srs=None,
    predecessor=None,
):
    weights = weights or [rng.normal(size=shape) for shape in shapes]
    layers = [Layer(f"w{k}", 1, moments(rng, g, n, samples)) for k, (g, _, n) in enumerate(shapes)]
    space = Workspace(root)
    with space.creating() as draft:
        tensors = write_model(draft, onnx_model(weights), layers)
        commit(draft, tensors, OPERATOR, requesters, parameters, srs, predecessor)
    return space


def history(space):
    return History.read(EvidenceFolder(space.evidence))


def random_masks(space, rng, share=0.1):
    masks = [rng.random(t.view_shape) < share for t in history(space).enrollment.header.tensors]
    masks[0].flat[rng.integers(masks[0].size)] = True
    return masks


def no_masks(space):
    return [np.zeros(t.view_shape, bool) for t in history(space).enrollment.header.tensors]


def report(**changes):
    """An edit that was measured on the release, and cost nothing."""
    fields = {
        "time": "2027-01-04T12:00:00Z",
        "records": "cd" * 32,
        "outcome": "edited",
        "basis": "release",
        "reference": "learner",
        "drop": 0,
        "error": 10_000,
        "budget": 30_000,
        "unseen": True,
        "includes": {},
    }
    return Report(**fields | changes)


def request(space, masks, name="request.zku", key=OPERATOR, report=None):
    chain = history(space)
    mask = Mask.of(chain.enrollment.header.tensors, masks)
    path = space.root.parent / name
    path.write_bytes(sign_request(mask, chain.enrollment.digest, chain.latest.digest, key, report))
    return path


def relabel_as_version_1(path):
    """Rewrite one of the operator's records with the first format's number, and sign it again."""
    signed = bytearray(path.read_bytes()[:-64])
    signed[10] = 1
    path.write_bytes(signed + OPERATOR.sign(b"zkunlearn" + sha256(signed).digest()))


def steps(space):
    tensors = history(space).enrollment.header.tensors
    file = EditableFile(space.release / EDITABLE, tensors)
    return [to_steps(file.view(k), tensor.exponent) for k, tensor in enumerate(tensors)]


def snapshot(root):
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}
