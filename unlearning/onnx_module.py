"""An ONNX file as a torch module, so that it has gradients. Its release keeps its graph."""

from pathlib import Path
from typing import Any, Self

import onnx
import torch
from torch import nn

from ..circuits.errors import InputError
from ..circuits.files import size_of
from .onnx_operators import OPERATORS, convolution
from .user_code import brief
from .uses import Transposed

_LEAST_OPSET = 13
_STATISTICS = slice(3, 5)  # among BatchNormalization's inputs


class OnnxModule(nn.Module):
    """Its parameters are the float initializers, under their own names."""

    def __init__(self, model: onnx.ModelProto) -> None:
        super().__init__()
        graph = model.graph
        if unknown := {n.op_type for n in graph.node if n.domain or n.op_type not in OPERATORS}:
            raise InputError(
                f"the ONNX operator {min(unknown)} is not supported; give the torch model"
            )
        fixed = {
            n
            for node in graph.node
            if node.op_type == "BatchNormalization"
            for n in node.input[_STATISTICS]
        }
        for tensor in graph.initializer:
            values = torch.from_numpy(onnx.numpy_helper.to_array(tensor).copy())
            if values.is_floating_point() and values.dtype != torch.float32:
                raise InputError(
                    f"{tensor.name} is {values.dtype}; convert the ONNX file to float32"
                )
            if values.is_floating_point() and values.ndim and tensor.name not in fixed:
                self._parameters[tensor.name] = nn.Parameter(values)  # the names may hold dots
            else:
                self._buffers[tensor.name] = values
            tensor.CopyFrom(onnx.TensorProto(name=tensor.name))
        inputs = [v for v in graph.input if v.name not in self._parameters | self._buffers]
        del graph.input[:]  # old exporters list the initializers too, which lets a caller swap them
        graph.input.extend(inputs)
        del graph.value_info[:]  # and many fix the batch size where nothing depends on it
        for value in (*graph.input, *graph.output):
            for axis in value.type.tensor_type.shape.dim[:1]:
                axis.dim_param = "batch"
        self._skeleton, self._inputs = model.SerializeToString(), [v.name for v in inputs]
        self._output = graph.output[0].name
        self._nodes = [(n.op_type, [*n.input], [*n.output], _attributes(n)) for n in graph.node]
        self.onnx_layers = nn.ModuleDict(self._layers())

    @classmethod
    def load(cls, path: Path) -> Self:
        """With any external data."""
        size_of(path)
        try:
            model = onnx.load(path)
            version = max(entry.version for entry in model.opset_import if not entry.domain)
            if version < _LEAST_OPSET:
                model = onnx.version_converter.convert_version(model, _LEAST_OPSET)
        except Exception as error:
            raise InputError(f"{path} is not a readable ONNX file ({brief(error)})") from error
        model.ir_version = max(model.ir_version, 7)
        return cls(model)

    def graph(self) -> onnx.ModelProto:
        """The file, with the weights as they now are."""
        model, own = onnx.ModelProto.FromString(self._skeleton), self._parameters | self._buffers
        for tensor in model.graph.initializer:
            values: Any = own[tensor.name]
            tensor.CopyFrom(
                onnx.numpy_helper.from_array(values.detach().cpu().numpy(), tensor.name)
            )
        return model

    def get_parameter(self, target: str) -> nn.Parameter:
        """By an initializer's name."""
        found = self._parameters.get(target)
        return super().get_parameter(target) if found is None else found

    def forward(self, *given: torch.Tensor, **by_name: torch.Tensor) -> torch.Tensor:
        """The graph's first output."""
        values: dict[str, Any] = {"": None, **self._parameters, **self._buffers, **by_name}
        values |= zip(self._inputs, given, strict=False)
        with torch.device(next(self.parameters()).device):
            for number, (kind, inputs, outputs, attributes) in enumerate(self._nodes):
                operands = [values[name] for name in inputs]
                if str(number) in self.onnx_layers:
                    result = self._through(self.onnx_layers[str(number)], kind, operands)
                else:
                    result = OPERATORS[kind](*operands, **attributes)
                values |= zip(
                    outputs, result if isinstance(result, tuple) else [result], strict=False
                )
        return values[self._output]

    @staticmethod
    def _through(layer: nn.Module, kind: str, operands: list[Any]) -> torch.Tensor:
        result = layer(operands[0])
        if (bias := operands[2] if len(operands) > 2 else None) is None:
            return result
        return result + (bias.view(-1, *[1] * (result.ndim - 2)) if kind == "Conv" else bias)

    def _layers(self) -> dict[str, nn.Module]:
        """A torch layer for each node that multiplies with an initializer, to make it editable."""
        weights: dict[str, Any] = {name: (w, False) for name, w in self._parameters.items()}
        layers: dict[str, nn.Module] = {}
        for number, (kind, inputs, outputs, attributes) in enumerate(self._nodes):
            if (
                kind == "Transpose"
                and inputs[0] in weights
                and attributes.get("perm", [1, 0]) == [1, 0]
            ):
                weights[outputs[0]] = weights[inputs[0]][0], not weights[inputs[0]][1]
            if kind not in ("MatMul", "Gemm", "Conv") or inputs[1] not in weights:
                continue
            weight, turned = weights[inputs[1]]
            usual = all(
                attributes.get(k, v) == v for k, v in (("alpha", 1), ("beta", 1), ("transA", 0))
            )
            if kind == "Conv":
                layers[str(number)] = convolution(weight, **attributes)
            elif weight.ndim == 2 and usual and turned == bool(attributes.get("transB")):
                layers[str(number)] = Transposed(weight)
            elif weight.ndim == 2 and usual:
                layers[str(number)] = layer = nn.Linear(1, 1, bias=False)
                layer.weight, (layer.out_features, layer.in_features) = weight, weight.shape
        return layers


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, onnx.TensorProto):
            return torch.from_numpy(onnx.numpy_helper.to_array(value).copy())
        return value.decode() if isinstance(value, bytes) else value

    return {a.name: plain(onnx.helper.get_attribute_value(a)) for a in node.attribute}
