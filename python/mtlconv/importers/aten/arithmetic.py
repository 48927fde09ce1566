"""Elementwise operators, reductions and matrix products."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ... import ops
from .. import arrays

if TYPE_CHECKING:
    from ..parameters import Operator, Value


def _times(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * factor


def div(a: Value, b: Value, rounding_mode: str | None = None) -> Value:
    if rounding_mode:
        raise ValueError(f"rounding_mode={rounding_mode!r} is not supported")
    return a / b


def elu(x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    if input_scale <= 0:
        raise ValueError("input_scale must be positive")
    return _times(ops.elu(_times(x, input_scale), alpha * input_scale), scale / input_scale)


def softplus(x: Value, beta: float, threshold: float) -> Value:
    scaled = _times(x, beta)
    y = _times(ops.softplus(scaled), 1 / beta)
    # From there on the two are the same in float32.
    return y if threshold >= 17 else ops.where(ops.greater(scaled, threshold), x, y)


def glu(x: Value, dim: int) -> Value:
    value, gate = arrays.split(x, dim, [x.shape[dim] // 2] * 2)
    return value * ops.sigmoid(gate)


def addmm(c: Value, a: Value, b: Value, beta: float, alpha: float) -> Value:
    if alpha != 1:  # Until it is scaled, the product may overflow float16.
        a, b = (x.astype("float32", copy=False) for x in (a, b))
    y = _times(a @ b, alpha)
    return y + _times(c, beta) if beta else y


def linear(x: Value, weight: Value, bias: Value) -> Value:
    y = x @ (arrays.transpose_matrices(weight) if weight.ndim > 1 else weight)
    return y if bias is None else y + bias


def _axes(x: Value, dims: list[int] | int | None) -> list[int]:
    if not x.ndim:
        return []
    return [dims] if isinstance(dims, int) else dims or list(range(x.ndim))


def _reduction(kind: str) -> Operator:
    """The result's type needs no attention: its operand has been cast to it."""
    return lambda x, dims=None, keepdim=False, dtype=None: arrays.reduce(
        kind, x, _axes(x, dims), keepdim
    )


def vector_norm(x: Value, order: float, dims: list[int] | None, keepdim: bool, _: object) -> Value:
    kind = {1: "sum", 2: "vector_norm", math.inf: "max", -math.inf: "min"}.get(order)
    if not kind:
        raise ValueError(f"ord={order} is not supported")
    return arrays.reduce(kind, x if order == 2 else abs(x), _axes(x, dims), keepdim)


def var_mean(
    x: Value, dims: list[int] | None, correction: float | None, keepdim: bool
) -> list[Value]:
    axes = _axes(x, dims)
    mean = arrays.reduce("mean", x, axes, True)
    count = x.size // mean.size
    # The squares of float16 values may overflow it.
    deviation = x.astype("float32", copy=False) - mean
    var = arrays.reduce("mean", deviation * deviation, axes, keepdim)
    factor = count / max(count - (1 if correction is None else correction), 0)
    return [_times(var, factor), mean.reshape(var.shape)]


def _is_zero(x: Value) -> Value:
    return arrays.equal(x, 0) * 1.0


def _or_equal(compare: Operator) -> Operator:
    return lambda a, b: compare(a, b) + ops.equal(a, b)


# These give truth values, as 1 and 0.
TESTS: dict[str, Operator] = {
    "bitwise_and": ops.minimum,
    "bitwise_not": _is_zero,
    "bitwise_or": ops.maximum,
    "eq": ops.equal,
    "ge": _or_equal(ops.greater),
    "gt": ops.greater,
    "le": _or_equal(ops.less),
    "logical_and": lambda a, b: _is_zero(_is_zero(a) + _is_zero(b)),
    "logical_not": _is_zero,
    "logical_or": lambda a, b: _is_zero(_is_zero(a) * _is_zero(b)),
    "lt": ops.less,
    "ne": lambda a, b: 1 - ops.equal(a, b),
}

OPERATORS: dict[str, Operator] = {
    "_prelu_kernel": ops.leaky_relu,
    "abs": ops.abs,
    "add": lambda a, b, alpha: a + _times(b, alpha),
    "addcmul": lambda c, a, b, value: c + _times(a * b, value),
    "addmm": addmm,
    "amax": _reduction("max"),
    "amin": _reduction("min"),
    "baddbmm": addmm,
    "bmm": ops.matmul,
    "ceil": lambda x: -arrays.floor(-x),
    "celu": lambda x, alpha: elu(x, alpha, 1, 1 / alpha),
    "clamp": arrays.clip,
    "clamp_max": ops.minimum,
    "clamp_min": ops.maximum,
    "div": div,
    "elu": elu,
    "erf": ops.erf,
    "exp": ops.exp,
    "floor": arrays.floor,
    "gelu": lambda x, approximate: arrays.gelu(x, approximate == "tanh"),
    "glu": glu,
    "hardsigmoid": lambda x: arrays.clip(x * (1 / 6) + 0.5, 0, 1),
    "hardswish": arrays.activation("hardswish"),
    "hardtanh": arrays.clip,
    "leaky_relu": ops.leaky_relu,
    "lerp": lambda start, end, weight: start + (end - start) * weight,
    "linalg_vector_norm": vector_norm,
    "linear": linear,
    "log": ops.log,
    "log_sigmoid_forward": lambda x: [-ops.softplus(-x)],
    "masked_fill": lambda x, mask, value: ops.where(mask, value, x),
    "max.default": _reduction("max"),
    "max.dim": lambda x, dim, keepdim: [_reduction("max")(x, dim, keepdim)],
    "maximum": ops.maximum,
    "mean.default": lambda x, _dtype: ops.mean(x),
    "mean.dim": _reduction("mean"),
    "min.default": _reduction("min"),
    "min.dim": lambda x, dim, keepdim: [_reduction("min")(x, dim, keepdim)],
    "minimum": ops.minimum,
    "mish": lambda x: ops.tanh(ops.softplus(x)) * x,
    "mm": ops.matmul,
    "mul": ops.multiply,
    "mv": ops.matmul,
    "neg": ops.negative,
    "pow": ops.pow,
    "reciprocal": lambda x: 1 / x,
    "relu": lambda x: ops.maximum(x, 0),
    "rsqrt": lambda x: 1 / ops.sqrt(x),
    "rsub": lambda a, b, alpha: b - _times(a, alpha),
    "sigmoid": arrays.activation("sigmoid"),
    "silu": arrays.activation("silu"),
    "softplus": softplus,
    "sqrt": ops.sqrt,
    "std.correction": lambda *arguments: ops.sqrt(var_mean(*arguments)[0]),
    "sub": lambda a, b, alpha: a - _times(b, alpha),
    "sum.default": lambda x, _dtype: ops.sum(x),
    "sum.dim_IntList": _reduction("sum"),
    "tanh": ops.tanh,
    "trunc": ops.trunc,
    "var.correction": lambda *arguments: var_mean(*arguments)[0],
    "var_mean.correction": var_mean,
    "where.self": ops.where,
}
