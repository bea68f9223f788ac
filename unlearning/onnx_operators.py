"""The ONNX operators of common classifiers, in torch, from opset 13 on.

`enroll` compares the result with onnxruntime's, so a form that these get wrong is refused.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..circuits.errors import InputError


def convolution(
    weight: nn.Parameter,
    group: int = 1,
    strides: Any = 1,
    dilations: Any = 1,
    pads: Any = None,
    auto_pad: str = "NOTSET",
    **_: Any,
) -> nn.Module:
    """A torch layer on this very weight."""
    kind: Any = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[weight.ndim - 3]
    sizes = weight.shape[1] * group, len(weight), tuple(weight.shape[2:])
    layer = kind(*sizes, strides, _even(pads, auto_pad), dilations, group, False, device="meta")
    layer.weight = weight
    return layer


def _even(pads: list[int] | None, auto_pad: str) -> Any:
    half = len(pads or ()) // 2
    if auto_pad.startswith("SAME") or (pads and pads[:half] != pads[half:]):
        raise InputError("the ONNX file pads one side more than the other; give the torch model")
    return tuple(pads[:half]) if pads else 0


def _conv(
    x: Tensor,
    w: Tensor,
    b: Any = None,
    group: int = 1,
    strides: Any = 1,
    dilations: Any = 1,
    pads: Any = None,
    auto_pad: str = "NOTSET",
    **_: Any,
) -> Tensor:
    run = getattr(functional, f"conv{w.ndim - 2}d")
    return run(x, w, b, strides, _even(pads, auto_pad), dilations, group)


def _pool(kind: str) -> Callable[..., Tensor]:
    def pool(
        x: Tensor,
        kernel_shape: Any,
        strides: Any = 1,
        pads: Any = None,
        auto_pad: str = "NOTSET",
        **more: Any,
    ) -> Tensor:
        extra = {"count_include_pad": bool(more.get("count_include_pad"))}
        extra = extra if kind == "avg" else {"dilation": more.get("dilations", 1)}
        run = getattr(functional, f"{kind}_pool{x.ndim - 2}d")
        return run(
            x,
            kernel_shape,
            strides,
            _even(pads, auto_pad),
            ceil_mode=bool(more.get("ceil_mode")),
            **extra,
        )

    return pool


def _gemm(a: Tensor, b: Tensor, c: Any = None, **given: Any) -> Tensor:
    product = (a.T if given.get("transA") else a) @ (b.T if given.get("transB") else b)
    return given.get("alpha", 1) * product + (0 if c is None else given.get("beta", 1) * c)


def _reduce(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduce(
        x: Tensor, given: Any = None, axes: Any = None, keepdims: int = 1, **_: Any
    ) -> Tensor:
        return function(
            x, (axes if given is None else given.tolist()) or [*range(x.ndim)], bool(keepdims)
        )

    return reduce


def _reshape(x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    return x.reshape([n if n or allowzero else x.shape[k] for k, n in enumerate(shape.tolist())])


def _unsqueeze(x: Tensor, axes: Tensor) -> Tensor:
    for axis in sorted(a % (x.ndim + axes.numel()) for a in axes.flatten().tolist()):
        x = x.unsqueeze(axis)
    return x


def _slice(x: Tensor, starts: Tensor, ends: Tensor, axes: Any = None, steps: Any = None) -> Tensor:
    for k, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis, step = k if axes is None else int(axes[k]), 1 if steps is None else int(steps[k])
        kept = range(x.shape[axis])[start:end:step]
        x = x.index_select(axis, torch.tensor(kept, dtype=torch.int64))
    return x


def _split(x: Tensor, sizes: Any = None, axis: int = 0, num_outputs: int = 2) -> tuple[Tensor, ...]:
    return tuple(x.chunk(num_outputs, axis) if sizes is None else x.split(sizes.tolist(), axis))


def _split_to_sequence(
    x: Tensor, sizes: Any = None, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    if sizes is None:
        return list(x.split(1, axis) if keepdims else x.unbind(axis))
    return list(x.split(sizes.tolist(), axis))


def _cumulative_sum(x: Tensor, axis: Tensor, exclusive: int = 0, reverse: int = 0) -> Tensor:
    along = int(axis)
    sums = x.flip(along).cumsum(along).flip(along) if reverse else x.cumsum(along)
    return (sums - x if exclusive else sums).to(x.dtype)


def _gather_elements(x: Tensor, indexes: Tensor, axis: int = 0) -> Tensor:
    return x.gather(axis, indexes.long() % x.shape[axis])


def _gather_nd(x: Tensor, indexes: Tensor, batch_dims: int = 0) -> Tensor:
    if batch_dims:
        pairs = zip(x, indexes, strict=True)
        return torch.stack([_gather_nd(own, at, batch_dims - 1) for own, at in pairs])
    return x[indexes.unbind(-1)]


def _pad(x: Tensor, pads: Tensor, value: Any = None, mode: str = "constant") -> Tensor:
    amounts = pads.view(2, -1).T.flip(0).flatten().tolist()
    return functional.pad(x, amounts, mode, None if value is None else float(value))


def _cast(x: Tensor, to: int, **_: Any) -> Tensor:
    return x.to(torch.from_numpy(np.zeros(0, onnx.helper.tensor_dtype_to_np_dtype(to))).dtype)


def _constant(**given: Any) -> Tensor:
    (value,) = given.values()
    return torch.as_tensor(value)


OPERATORS: dict[str, Callable[..., Any]] = {
    **{
        n: getattr(torch, n.lower())
        for n in [
            "Abs",
            "Add",
            "Erf",
            "Exp",
            "Greater",
            "Less",
            "Log",
            "MatMul",
            "Mul",
            "Neg",
            "Pow",
            "Reciprocal",
            "Relu",
            "Sigmoid",
            "Sqrt",
            "Sub",
            "Tanh",
            "Where",
        ]
    },
    "And": torch.logical_and,
    "AveragePool": _pool("avg"),
    "BatchNormalization": lambda x, w, b, mean, var, epsilon=1e-5, **_: functional.batch_norm(
        x, mean, var, w, b, eps=epsilon
    ),
    "Cast": _cast,
    "CastLike": lambda x, like, **_: x.to(like.dtype),
    "Clip": lambda x, low=None, high=None: x if low is high else x.clamp(low, high),
    "Concat": lambda *xs, axis: torch.cat(xs, axis),
    "Constant": _constant,
    "ConstantOfShape": lambda shape, value=None: (
        torch.zeros(()) if value is None else torch.as_tensor(value).reshape(())
    ).expand(shape.tolist()),
    "Conv": _conv,
    "CumSum": _cumulative_sum,
    "Div": lambda a, b: a.div(b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Dropout": lambda x, *_, **__: x,
    "Elu": lambda x, alpha=1.0: functional.elu(x, alpha),
    "Equal": torch.eq,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, shape.tolist())),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Gather": lambda x, index, axis=0: x[(*[slice(None)] * (axis % x.ndim), index.long())],
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "Gelu": functional.gelu,
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean([*range(2, x.ndim)], True),
    "GreaterOrEqual": torch.ge,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": functional.hardswish,
    "Identity": lambda x: x,
    "IsNaN": torch.isnan,
    "LayerNormalization": lambda x, w, b=None, axis=-1, epsilon=1e-5, **_: functional.layer_norm(
        x, x.shape[axis:], w, b, epsilon
    ),
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "LessOrEqual": torch.le,
    "LogSoftmax": lambda x, axis=-1: x.log_softmax(axis),
    "Max": lambda *xs: functools.reduce(torch.maximum, xs),
    "MaxPool": _pool("max"),
    "Mod": lambda a, b, fmod=0: a.fmod(b) if fmod else a % b,
    "Not": torch.logical_not,
    "Pad": _pad,
    "Range": lambda start, end, step: torch.arange(start, end, step),
    "ReduceMax": _reduce(torch.amax),
    "ReduceMean": _reduce(torch.mean),
    "ReduceSum": _reduce(torch.sum),
    "Reshape": _reshape,
    "SequenceAt": lambda sequence, position: sequence[int(position)],
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.int64),
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Softplus": functional.softplus,
    "Split": _split,
    "SplitToSequence": _split_to_sequence,
    "Squeeze": lambda x, axes=None: (
        x.squeeze() if axes is None else x.squeeze(axes.flatten().tolist())
    ),
    "Transpose": lambda x, perm=None: x.permute(perm or [*reversed(range(x.ndim))]),
    "Unsqueeze": _unsqueeze,
}
