"""Releases that are not the committed model, and committed graphs that would run other weights."""

import shutil

import numpy as np
import onnx
import pytest
from msgspec.structs import replace
from onnx import TensorProto, helper

from tests import kit
from zkunlearn.circuits import release
from zkunlearn.prover import unlearn
from zkunlearn.prover.enrollment import Layer, commit, write_model
from zkunlearn.prover.workspace import Workspace
from zkunlearn.verifier import Check, Rejected, verify


@pytest.fixture
def answered(space, rng):
    shutil.copytree(space.release, space.root / "earlier")
    unlearn(space.root, kit.request(space, kit.random_masks(space, rng)))
    return space


def rejection(space, folder=None):
    verify(space.evidence)
    with pytest.raises(Rejected) as caught:
        verify(space.evidence, release=folder or space.release)
    return caught.value


@pytest.mark.parametrize(
    ("steps", "check"),
    [
        (1, Check.WEIGHTS),
        (2**45, Check.WEIGHTS),
        (0.5, Check.FIXED_POINT),
        (-0.0, Check.FIXED_POINT),
        (np.nan, Check.FIXED_POINT),
        (np.inf, Check.FIXED_POINT),
        (2**60, Check.FIXED_POINT),
    ],
)
def test_a_changed_weight(answered, steps, check):
    exponent = kit.history(answered).enrollment.header.tensors[0].exponent
    weights = np.fromfile(answered.release / release.EDITABLE, "<f4")
    weights[np.argmax(weights == 0)] = steps * 2.0**exponent
    weights.tofile(answered.release / release.EDITABLE)
    assert rejection(answered).check == check


@pytest.mark.parametrize(
    ("name", "check"),
    [
        (release.GRAPH, Check.MODEL_HASH),
        (release.FIXED, Check.MODEL_HASH),
        (release.EDITABLE, Check.WEIGHTS),
        (release.OPENING, Check.FORMAT),
    ],
)
def test_a_file_with_a_byte_more(answered, name, check):
    with (answered.release / name).open("ab") as file:
        file.write(b"\0")
    assert rejection(answered).check == check


def test_changed_external_data(answered):
    path = answered.release / release.FIXED
    path.write_bytes(b"\1" + path.read_bytes()[1:])
    assert rejection(answered).check == Check.MODEL_HASH


@pytest.mark.parametrize(
    ("change", "check"),
    [
        (lambda o: replace(o, salt="00" * 32), Check.MODEL_HASH),
        (lambda o: replace(o, record="00" * 32), Check.WEIGHTS),
        (lambda o: replace(o, blinds=o.blinds[32:]), Check.WEIGHTS),
        (lambda o: replace(o, blinds=o.blinds[32:] + o.blinds[:32]), Check.WEIGHTS),
    ],
)
def test_a_changed_opening(answered, change, check):
    opening = change(release.read_opening(answered.release))
    (answered.release / release.OPENING).write_bytes(opening.encode())
    assert rejection(answered).check == check


def test_the_release_from_before_the_step(answered):
    earlier = answered.root / "earlier"
    assert rejection(answered, earlier).check == Check.WEIGHTS
    opening = replace(release.read_opening(earlier), record=kit.history(answered).latest.digest)
    (earlier / release.OPENING).write_bytes(opening.encode())
    assert "not the committed" in rejection(answered, earlier).reason


def test_data_that_links_out_of_the_folder(answered):
    outside = (answered.release / release.FIXED).rename(answered.root / "outside")
    (answered.release / release.FIXED).symlink_to(outside)
    assert "links out" in rejection(answered).reason


def test_a_graph_that_links_to_a_folder_with_other_weights(answered):
    shutil.copytree(answered.root / "earlier", answered.release / "sub")
    (answered.release / release.GRAPH).unlink()
    (answered.release / release.GRAPH).symlink_to(f"sub/{release.GRAPH}")
    assert "is a link" in rejection(answered).reason


def test_a_graph_of_too_many_elements(answered, monkeypatch):
    monkeypatch.setattr("zkunlearn.verifier.graph._MAX_MESSAGES", 10)
    assert rejection(answered).check == Check.LIMITS


def tensor_value(name, shape=(4, 3, 1)):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def spare(name):
    return onnx.numpy_helper.from_array(np.ones((4, 3, 1), np.float32), name)


def also_an_input(model):
    model.graph.input.append(tensor_value("w0"))


def shadowed_in_a_subgraph(model):
    copy = helper.make_node("Identity", ["w0"], ["inner"])
    branch = helper.make_graph([copy], "branch", [], [tensor_value("inner")], [spare("w0")])
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(True), "yes"))
    node = helper.make_node("If", ["yes"], ["chosen"], then_branch=branch, else_branch=branch)
    model.graph.node.append(node)


def defined_twice(model):
    model.graph.initializer.insert(0, spare("w0"))


def an_unused_decoy(model):
    model.graph.initializer.append(spare("spare"))
    model.graph.node[0].input[1] = "spare"


def a_decoy_in_a_dead_layer(model):
    an_unused_decoy(model)
    model.graph.node.append(helper.make_node("Conv", ["x0", "w0"], ["dead"]))


def a_decoy_that_gives_only_its_shape(model):
    a_decoy_in_a_dead_layer(model)
    model.graph.node.append(helper.make_node("Shape", ["dead"], ["shape"]))
    model.graph.output.append(helper.make_tensor_value_info("shape", TensorProto.INT64, [3]))


def a_decoy_that_gives_only_its_type(model):
    a_decoy_in_a_dead_layer(model)
    model.graph.node.append(helper.make_node("CastLike", ["spare", "dead"], ["shown"]))
    model.graph.output.append(tensor_value("shown"))


def a_second_model_for_onnxruntime(model):
    model.producer_name = "ORTM"


def a_name_that_is_not_text(model):
    return model.SerializeToString().replace(b"bias", b"bia\xff")


def a_decoy_that_feeds_no_layer(model):
    an_unused_decoy(model)
    model.graph.node.append(helper.make_node("Relu", ["w0"], ["shown"]))
    model.graph.output.append(tensor_value("shown"))


def a_custom_domain(model):
    model.opset_import.append(helper.make_opsetid("custom", 1))
    model.graph.node[1].domain = "custom"


def a_function(model):
    body = [helper.make_node("Identity", ["a"], ["b"])]
    model.functions.append(helper.make_function("", "Conv", ["a"], ["b"], body, model.opset_import))


def an_unknown_field(model):
    model.graph.node[0].MergeFromString(b"\xf8\x7f\x01")


def an_invalid_node(model):
    model.graph.node[1].op_type = "NoSuchOperator"


def data_from_another_folder(model):
    model.graph.initializer[1].external_data[0].value = "../elsewhere"


def a_second_location(model):
    model.graph.initializer[1].external_data.add(key="location", value="elsewhere")


def weights_at_another_offset(model):
    model.graph.initializer[0].external_data[1].value = "4"


def weights_of_another_shape(model):
    model.graph.initializer[0].dims[:] = [3, 4, 1]


def weights_inside_the_graph(model):
    model.graph.initializer[0].raw_data = bytes(48)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (also_an_input, "also an input"),
        (shadowed_in_a_subgraph, "shadowed"),
        (defined_twice, "w0"),
        (an_unused_decoy, "no layer computes"),
        (a_decoy_in_a_dead_layer, "no layer computes"),
        (a_decoy_that_gives_only_its_shape, "no layer computes"),
        (a_decoy_that_feeds_no_layer, "no layer computes"),
        (a_decoy_that_gives_only_its_type, "no layer computes"),
        (a_second_model_for_onnxruntime, "ORT-format"),
        (a_name_that_is_not_text, "ONNX"),
        (a_custom_domain, "custom domains"),
        (a_function, "functions"),
        (an_unknown_field, "unknown fields"),
        (an_invalid_node, "not valid ONNX"),
        (data_from_another_folder, "from outside"),
        (a_second_location, "from outside"),
        (weights_at_another_offset, "not stored as"),
        (weights_of_another_shape, "not stored as"),
        (weights_inside_the_graph, "not stored as"),
        (lambda _: b"\xff no protobuf", "not an ONNX file"),
    ],
)
def test_a_dishonest_graph_that_was_enrolled_as_it_is(tmp_path, rng, change, reason):
    space = Workspace(tmp_path / "space")
    with space.creating() as draft:
        model = kit.onnx_model([rng.normal(size=(1, 4, 3))])
        tensors = write_model(draft, model, [Layer("w0", 1, kit.moments(rng, 1, 3))])
        data = change(model) or model.SerializeToString()
        (draft.release / release.GRAPH).write_bytes(data)
        commit(draft, tensors, kit.OPERATOR, ())
    error = rejection(space)
    assert error.check == Check.GRAPH
    assert reason in error.reason
