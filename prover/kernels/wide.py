# pyright: reportCallIssue=false, reportOptionalMemberAccess=false, reportAttributeAccessIssue=false
"""Multi-word integers for numba, written on LLVM's wide integer types.

An element is a tuple of 64-bit words, lowest first. Arrays of elements are C-contiguous uint64.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils

kernel: Callable[..., Any] = njit(cache=True, nogil=True, error_model="numpy")
intrinsic: Callable[..., Any] = extending.intrinsic

_WORD = ir.IntType(64)


class Montgomery:
    """Arithmetic modulo a prime, on elements x R with R = 2^(64 words), callable from kernels."""

    def __init__(self, modulus: int) -> None:
        self.modulus = modulus
        self.words = modulus.bit_length() // 64 + 1  # the sum of two elements must fit
        self.radix = 2 ** (64 * self.words) % modulus
        self._integer = ir.IntType(64 * self.words)
        self._tuple = types.UniTuple(types.uint64, self.words)
        self.add = self._operation("add", self._add)
        self.sub = self._operation("sub", self._sub)
        self.mul = self._operation("mul", self._mul)
        self.load, self.store = self._accessors()

    def constant(self, value: int) -> tuple[np.uint64, ...]:
        """An integer's words, as they are."""
        return tuple(np.uint64(value >> (64 * k) & 2**64 - 1) for k in range(self.words))

    def _operation(self, name: str, body: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            kind = ir.FunctionType(self._integer, [self._integer] * 2)
            function = cgutils.get_or_insert_function(builder.module, kind, f"{name}{self.words}")
            if function.is_declaration:
                function.linkage = "internal"
                inner = ir.IRBuilder(function.append_basic_block())
                inner.ret(body(inner, *function.args))
            operands = [_join(builder, cgutils.unpack_tuple(builder, a)) for a in arguments]
            return cgutils.pack_array(builder, _split(builder, builder.call(function, operands)))

        return intrinsic(lambda _, a, b: (self._tuple(self._tuple, self._tuple), generate))

    def _accessors(self) -> tuple[Any, Any]:
        """load(array, k) and store(array, k, value), for the k-th element of any shape of array."""

        def load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            place = _address(context, builder, signature, arguments, self.words)
            value = builder.load(place, typ=self._integer, align=8)
            return cgutils.pack_array(builder, _split(builder, value))

        def store(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            value = _join(builder, cgutils.unpack_tuple(builder, arguments[2]))
            builder.store(value, _address(context, builder, signature, arguments, self.words), 8)

        return (
            intrinsic(lambda _, array, k: (self._tuple(array, types.int64), load)),
            intrinsic(lambda _, array, k, v: (types.void(array, types.int64, self._tuple), store)),
        )

    def _add(self, builder: Any, a: Any, b: Any) -> Any:
        return self._sub(builder, builder.add(a, b), self._integer(self.modulus))

    def _sub(self, builder: Any, a: Any, b: Any) -> Any:
        """Without a branch, which would be mispredicted half of the time."""
        difference = builder.sub(a, b)
        sign = builder.ashr(_split(builder, difference)[-1], _WORD(63))
        words = [builder.and_(sign, _WORD(int(word))) for word in self.constant(self.modulus)]
        return builder.add(difference, _join(builder, words))

    def _mul(self, builder: Any, a: Any, b: Any) -> Any:
        """a b / R, a word of b at a time. Only a has to be reduced."""
        wider = ir.IntType(64 * (self.words + 1))
        inverse = _WORD(-pow(self.modulus, -1, 2**64) % 2**64)
        modulus = [_WORD(int(word)) for word in self.constant(self.modulus)]
        total = wider(0)
        for word in _split(builder, b):
            total = builder.add(total, _times_word(builder, _split(builder, a), word))
            clearing = builder.mul(builder.trunc(total, _WORD), inverse)
            total = builder.add(total, _times_word(builder, modulus, clearing))
            total = builder.lshr(total, wider(64))
        return self._sub(builder, builder.trunc(total, self._integer), self._integer(self.modulus))


@intrinsic
def add_scaled(_: Any, sums: Any, k: Any, element: Any, word: Any) -> Any:
    """sums[k] += element * word, where a sum is two words longer than an element."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        product = _times_word(builder, cgutils.unpack_tuple(builder, arguments[2]), arguments[3])
        place = _address(context, builder, signature, arguments, element.count + 2)
        _increase(builder, place, builder.zext(product, ir.IntType(64 * (element.count + 2))))

    return types.void(sums, types.int64, element, types.uint64), generate


@intrinsic
def add_product(_: Any, sums: Any, k: Any, a: Any, b: Any) -> Any:
    """sums[k] += a * b, for signed words and sums of three words in two's complement."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        product = builder.mul(*(builder.sext(word, ir.IntType(128)) for word in arguments[2:]))
        place = _address(context, builder, signature, arguments, 3)
        _increase(builder, place, builder.sext(product, ir.IntType(192)))

    return types.void(sums, types.int64, types.int64, types.int64), generate


def _address(context: Any, builder: Any, signature: Any, arguments: Any, words: int) -> Any:
    assert signature.args[0].layout == "C"
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    place = builder.gep(data, [builder.mul(arguments[1], _WORD(words))])
    return builder.bitcast(place, ir.IntType(64 * words).as_pointer())


def _increase(builder: Any, place: Any, amount: Any) -> None:
    builder.store(builder.add(builder.load(place, typ=amount.type, align=8), amount), place, 8)


def _split(builder: Any, value: Any) -> list[Any]:
    shifts = range(0, value.type.width, 64)
    return [builder.trunc(builder.lshr(value, value.type(shift)), _WORD) for shift in shifts]


def _join(builder: Any, words: list[Any]) -> Any:
    kind = ir.IntType(64 * len(words))
    total = kind(0)
    for k, word in enumerate(words):
        total = builder.or_(total, builder.shl(builder.zext(word, kind), kind(64 * k)))
    return total


def _times_word(builder: Any, words: list[Any], word: Any) -> Any:
    """One word longer than `words`. The low and the high halves meet in one carry chain."""
    double = ir.IntType(128)
    factor = builder.zext(word, double)
    halves = [_split(builder, builder.mul(builder.zext(w, double), factor)) for w in words]
    low = _join(builder, [*(pair[0] for pair in halves), _WORD(0)])
    return builder.add(low, _join(builder, [_WORD(0), *(pair[1] for pair in halves)]))
