"""Casts and quantization. The graph has only floats, so traced integers carry their type here."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from .. import arrays
from ..parameters import Constant, Flag, Operator, Value
from ..quantization import Encoding, is_four_bit
from ..walk import Key, Program, Step, results_of
from .tensors import dtype_of

if TYPE_CHECKING:
    from ..._core import Tensor

# These only choose among the elements of their first input, so they work on real values as well.
_MOVES = {
    *("DepthToSpace", "Expand", "Flatten", "Gather", "Identity", "MaxPool", "Reshape", "Slice"),
    *("SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
}
_SELECTS = _MOVES | {"Clip", "Concat", "Max", "Min", "Pad", "ReduceMax", "ReduceMin", "Where"}
_DIVIDES = {"Div", "Pow", "ReduceL2", "ReduceMean"}
_SETS_TYPE = {"Cast", "Equal", "Greater", "Less", "QuantizeLinear"}


class Integers(NamedTuple):
    """With an encoding, the tensor holds the real values that they stand for, unrounded."""

    tensor: Tensor
    dtype: np.dtype[Any]
    encoding: Encoding | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape


def as_stored(x: Value) -> Value:
    return x.tensor if isinstance(x, Integers) else x


def _as_numbers(x: Value) -> Value:
    is_encoded = isinstance(x, Integers) and x.encoding
    return x.encoding.integers(x.tensor, x.dtype) if is_encoded else as_stored(x)


def _shared_encoding(op: str, inputs: list[Value]) -> Encoding | None:
    """One that the results have too."""
    if op not in _MOVES and op != "Concat":
        return None
    first, *rest = (
        getattr(x, "encoding", None) for x in (inputs if op == "Concat" else inputs[:1])
    )
    is_shared = first and all(other and first.matches(other) for other in rest)
    return first if is_shared and first and first.scale.size == 1 else None


def around(op: str, function: Operator, inputs: list[Value]) -> list[Value]:
    typed = inputs[1:] if op == "Where" else inputs[:1]
    dtype = getattr(typed[0], "dtype", None) if typed else None
    if op in ("DequantizeLinear", "Shape") or dtype is None:
        return results_of(function, inputs)
    encoding = _shared_encoding(op, inputs)
    results = results_of(function, list(map(as_stored if encoding else _as_numbers, inputs)))
    if dtype.kind not in "iu" or op in _SETS_TYPE or not arrays.is_traced(*results):
        return results
    if op in _DIVIDES:
        results = list(map(arrays.whole_quotient, results))
    if op not in _SELECTS:
        results = [arrays.cast(x, dtype) for x in results]
    return [Integers(x, dtype, encoding) for x in results]


def input_encodings(program: Program) -> list[Encoding | None]:
    """Each input's, if it is only ever moved and then dequantized, by one scale."""
    origins = {key: index for index, key in enumerate(program.inputs)}
    uses: list[list[Encoding | None]] = [[] for _ in origins]
    for step in program.steps:
        for _, key, _ in step.reads:
            if key in origins and step.op in _MOVES:
                origins |= dict.fromkeys(step.outputs, origins[key])
            elif key in origins and step.op != "Shape":
                uses[origins[key]].append(_single_encoding(step))
    outputs: set[Key] = {origins.get(key) for key in program.outputs}
    return [
        first
        if first and index not in outputs and all(x and x.matches(first) for x in rest)
        else None
        for index, (first, *rest) in enumerate(each or [None] for each in uses)
    ]


def _single_encoding(step: Step) -> Encoding | None:
    if step.op != "DequantizeLinear" or len(step.reads) > 1:
        return None
    encoding = _encoding(*step.arguments[1:])
    is_single = encoding.scale.size == encoding.zero_point.size == 1
    return encoding.spread((), 0) if is_single and 0 < encoding.scale.item() < np.inf else None


def _encoding(scale: Constant, zero_point: Constant | None = None) -> Encoding:
    return Encoding(scale, np.zeros((), np.uint8) if zero_point is None else zero_point)


def cast(
    x: Value,
    /,
    *,
    to: int,
    # These two are only for 8-bit floats, which are refused.
    saturate: Flag = 1,
    round_mode: Literal["up", "down", "nearest"] = "up",
) -> Value:
    dtype = dtype_of(to)
    if is_four_bit(dtype):
        raise ValueError("casts to 4-bit integers are not supported")
    y = arrays.cast(x, dtype)
    if dtype.metadata and not arrays.is_traced(y):  # To bfloat16, with ties to even.
        bits = y.view(np.uint32)
        return np.where(y != y, y, ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16 << 16).view("f4"))
    return Integers(y, dtype) if arrays.is_traced(y) and dtype.kind in "iu" else y


def quantize_linear(
    x: Value,
    y_scale: Constant,
    y_zero_point: Constant | None = None,
    /,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: Literal[0, 1] = 0,
    saturate: Flag = 1,  # Only for 8-bit floats.
) -> Value:
    encoding = _encoding(y_scale, y_zero_point)
    dtype = dtype_of(output_dtype) if output_dtype else encoding.zero_point.dtype
    if dtype.kind not in "iu":
        raise ValueError("it can only quantize to integers")
    encoding = encoding.spread(x.shape, axis, block_size)
    if not arrays.is_traced(x):
        return encoding.integers(x, dtype)
    return Integers(arrays.clip(x, *encoding.bounds(dtype)), dtype, encoding)


def dequantize_linear(
    x: Value,
    x_scale: Constant,
    x_zero_point: Constant | None = None,
    /,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Literal[0, 1, 10, 16] = 0,
) -> Value:
    encoding = _encoding(x_scale, x_zero_point).spread(x.shape, axis, block_size)
    if isinstance(x, Integers) and x.encoding and x.encoding.matches(encoding):
        return x.tensor
    return encoding.real(_as_numbers(x))


OPERATORS: dict[str, Operator] = {
    "Cast": cast,
    "DequantizeLinear": dequantize_linear,
    "QuantizeLinear": quantize_linear,
}
