"""Elementwise operators, reductions and matrix products."""

from __future__ import annotations

import functools
from typing import Literal

import numpy as np

from ... import ops
from .. import arrays
from ..limits import reserve
from ..parameters import Axes, Constant, Flag, Operator, Value


def _aligned(b: Value, axis: int, rank: int) -> Value:
    """Before opset 7, an operand's axes could start at any of the other's."""
    return arrays.reshape(b, [*b.shape, *[1] * (rank - arrays.axis_index(axis, rank) - b.ndim)])


def _binary(function: Operator) -> Operator:
    def operator(a: Value, b: Value, /, *, axis: int | None = None, broadcast: Flag = 0) -> Value:
        if axis is not None and not broadcast:
            raise ValueError("it has an axis, but does not broadcast")
        return function(a, b if axis is None else _aligned(b, axis, a.ndim))

    return operator


def _variadic(function: Operator) -> Operator:
    return lambda first, /, *rest: functools.reduce(function, rest, first)


def mean(first: Value, /, *rest: Value) -> Value:
    return arrays.divide(functools.reduce(arrays.add, rest, first), 1 + len(rest))


def clip(x: Value, /, min: Value = None, max: Value = None) -> Value:
    return arrays.clip(x, min, max)


def elu(x: Value, /, *, alpha: float = 1.0) -> Value:
    return arrays.computed(lambda t: ops.elu(t, alpha), x)


def gelu(x: Value, /, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return arrays.gelu(x, approximate == "tanh")


def hard_sigmoid(x: Value, /, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return arrays.clip(arrays.add(arrays.multiply(x, alpha), beta), 0, 1)


def leaky_relu(x: Value, /, *, alpha: float = 0.01) -> Value:
    return arrays.leaky_relu(x, alpha)


def prelu(x: Value, slope: Value, /, *, opset: int) -> Value:
    is_per_channel = opset < 7 and slope.ndim == 1 and x.ndim > 1
    return arrays.leaky_relu(x, _aligned(slope, 1, x.ndim) if is_per_channel else slope)


def dropout(
    data: Value,
    /,
    ratio: float = 0.5,
    training_mode: int = 0,
    *,
    seed: int = 0,
    is_test: Literal[1] = 1,
    outputs: int,
) -> list[Value]:
    if training_mode and ratio:
        raise ValueError("training_mode drops values at random, which is not supported")
    return [data, np.broadcast_to(True, data.shape)]


def gemm(
    a: Value,
    b: Value,
    c: Value = None,
    /,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
    broadcast: Flag = 0,  # Before opset 7, whether C may be the smaller.
) -> Value:
    if b.ndim != 2:
        raise ValueError(f"B must be a matrix, but has shape {b.shape}")
    a = arrays.transpose_matrices(a) if transA and a.ndim > 1 else a
    y = arrays.matmul(a, arrays.transpose_matrices(b) if transB else b)
    y = y if alpha == 1 else arrays.multiply(y, alpha)
    if c is None or beta == 0:
        return y
    return arrays.add(y, c if beta == 1 else arrays.multiply(c, beta))


def _reduction(kind: str, of_squares: bool = False) -> Operator:
    def operator(
        data: Value,
        /,
        axes: Axes | None = None,
        *,
        keepdims: Flag = 1,
        noop_with_empty_axes: Flag = 0,
    ) -> Value:
        over = axes or range(0 if noop_with_empty_axes else data.ndim)
        terms = arrays.multiply(data, data) if of_squares else data
        return arrays.reduce(kind, terms, over, bool(keepdims))

    return operator


# Exporters work out sizes with these two, and the graph has neither.
def mod(a: Constant, b: Constant, /, *, fmod: Flag = 0) -> Value:
    reserve(np.broadcast_shapes(a.shape, b.shape), a.itemsize)
    return np.fmod(a, b) if fmod else np.mod(a, b)


def reduce_prod(
    data: Constant,
    /,
    axes: Axes | None = None,
    *,
    keepdims: Flag = 1,
    noop_with_empty_axes: Flag = 0,
) -> Value:
    reserve([max(size, 1) for size in data.shape], data.itemsize)
    over = axes or range(0 if noop_with_empty_axes else data.ndim)
    return np.prod(data, tuple(over), data.dtype, keepdims=bool(keepdims))


def _computed(function: Operator) -> Operator:
    return lambda x, /: arrays.computed(function, x)


OPERATORS: dict[str, Operator] = {
    "Abs": arrays.unary(arrays.absolute),
    "Add": _binary(arrays.add),
    "Ceil": lambda x, /: arrays.negative(arrays.floor(arrays.negative(x))),
    "Clip": clip,
    "Div": _binary(arrays.divide),
    "Dropout": dropout,
    "Elu": elu,
    "Equal": _binary(arrays.equal),
    "Erf": _computed(ops.erf),
    "Exp": arrays.unary(arrays.exp),
    "Floor": arrays.unary(arrays.floor),
    "Gelu": gelu,
    "Gemm": gemm,
    "Greater": _binary(arrays.greater),
    "HardSigmoid": hard_sigmoid,
    "HardSwish": arrays.activation("hardswish"),
    "LeakyRelu": leaky_relu,
    "Less": _binary(arrays.less),
    "Log": arrays.unary(arrays.log),
    "MatMul": arrays.binary(arrays.matmul),
    "Max": _variadic(arrays.maximum),
    "Mean": mean,
    "Min": _variadic(arrays.minimum),
    "Mish": _computed(lambda x: ops.tanh(ops.softplus(x)) * x),
    "Mod": mod,
    "Mul": _binary(arrays.multiply),
    "Neg": arrays.unary(arrays.negative),
    "PRelu": prelu,
    "Pow": _binary(arrays.power),
    "Reciprocal": lambda x, /: arrays.divide(1, x),
    "ReduceL2": _reduction("vector_norm"),
    "ReduceMax": _reduction("max"),
    "ReduceMean": _reduction("mean"),
    "ReduceMin": _reduction("min"),
    "ReduceProd": reduce_prod,
    "ReduceSum": _reduction("sum"),
    "ReduceSumSquare": _reduction("sum", of_squares=True),
    "Relu": lambda x, /: arrays.maximum(x, 0),
    "Sigmoid": arrays.activation("sigmoid"),
    "Softplus": _computed(ops.softplus),
    "Sqrt": arrays.unary(arrays.sqrt),
    "Sub": _binary(arrays.subtract),
    "Sum": _variadic(arrays.add),
    "Tanh": arrays.unary(arrays.tanh),
    "Where": lambda condition, x, y, /: arrays.where(condition, x, y),
}
