"""Checks that a release folder is the model that a chain commits to."""

from pathlib import Path

from ..circuits import release as files
from ..circuits.errors import Check, InputError, require
from ..circuits.files import read_capped
from .backends import Backend
from .history import History


def check_release(release: Path, history: History, backend: Backend) -> None:
    """Reject unless the release is the model after the chain's last step."""
    from .graph import check_graph  # onnx is slow to import, and only this check needs it

    enrollment = history.enrollment.header
    if not (release / files.GRAPH).exists():
        raise InputError(f"{release} has no {files.GRAPH}; give a workspace's release folder")
    for name in files.FILES:
        path = release / name
        inside = path.exists() and path.resolve().is_relative_to(release.resolve())
        require(inside, Check.GRAPH, f"the release's {name} is missing, or links out of its folder")
    # A loader that follows such a link looks for the weights beside its target.
    require(not (release / files.GRAPH).is_symlink(), Check.GRAPH, f"{files.GRAPH} is a link")
    opening = files.read_opening(release)
    graph = read_capped(release / files.GRAPH, files.MAX_GRAPH_BYTES)
    same = files.model_hash(release, graph, opening.salt) == enrollment.model
    require(
        same, Check.MODEL_HASH, "the release's graph or fixed weights are not the enrolled ones"
    )
    check_graph(graph, enrollment.tensors)
    current = opening.record == history.latest.digest
    require(current, Check.WEIGHTS, "the release does not belong to the chain's last step")
    weights = files.EditableFile(release / files.EDITABLE, enrollment.tensors)
    last = history.latest.body if history.steps else None
    committed = backend.stored_rows(enrollment, history.enrollment.body, last)
    backend.check_weights(enrollment, committed, weights, opening.blinds)
