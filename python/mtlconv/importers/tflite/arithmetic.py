"""Elementwise operators, reductions and matrix products."""

from __future__ import annotations

from typing import Literal

from ... import ops
from .. import arrays, images
from ..parameters import Flag, Ints, Operator, Value


def _sum(function: Operator) -> Operator:
    # The option only chooses between two ways to round integers.
    def operator(a: Value, b: Value, /, *, pot_scale_int16: Flag = 1) -> Value:
        return function(a, b)

    return operator


def square(x: Value, /) -> Value:
    return arrays.multiply(x, x)


def cast(x: Value, /, *, in_data_type: int = 0, out_data_type: int = 0, dtype: Value) -> Value:
    """As in LiteRT, the tensors' types count, since converters leave the options unset."""
    return arrays.cast(x, dtype)


def gelu(x: Value, /, *, approximate: Flag = 0) -> Value:
    return arrays.gelu(x, bool(approximate))


def leaky_relu(x: Value, /, *, alpha: float = 0.0) -> Value:
    return arrays.leaky_relu(x, alpha)


def softmax(x: Value, /, *, beta: float) -> Value:
    return arrays.computed(ops.softmax, x if beta == 1 else arrays.multiply(x, beta))


def _reduction(kind: str) -> Operator:
    def operator(x: Value, axes: Ints, /, *, keep_dims: Flag = 0) -> Value:
        distinct = {arrays.axis_index(axis, x.ndim) for axis in axes} if x.ndim else ()
        return arrays.reduce(kind, x, sorted(distinct), bool(keep_dims))

    return operator


# asymmetric_quantize_inputs and quantized_bias_type describe integer sums, which are floats here.
def fully_connected(
    x: Value,
    weights: Value,
    bias: Value = None,
    /,
    *,
    weights_format: Literal[0] = 0,
    keep_num_dims: Flag = 0,
    asymmetric_quantize_inputs: Flag = 0,
    quantized_bias_type: int = 0,
) -> Value:
    images.check_rank(weights, 2, "weights")
    if any(each is not None and each.dtype.kind != "f" for each in (weights, bias)):
        raise ValueError("its weights or its bias hold integers without a scale")
    rows = x if keep_num_dims else arrays.reshape(x, [-1, weights.shape[1]])
    y = arrays.matmul(rows, arrays.transpose_matrices(weights))
    return y if bias is None else arrays.add(y, arrays.reshape(bias, weights.shape[:1]))


def batch_matmul(
    a: Value, b: Value, /, *, adj_x: Flag = 0, adj_y: Flag = 0, asymmetric_quantize_inputs: Flag = 0
) -> Value:
    a, b = (arrays.transpose_matrices(x) if flag else x for x, flag in ((a, adj_x), (b, adj_y)))
    return arrays.matmul(a, b)


OPERATORS: dict[str, Operator] = {
    "ABS": arrays.unary(arrays.absolute),
    "ADD": _sum(arrays.add),
    "BATCH_MATMUL": batch_matmul,
    "CAST": cast,
    # Values are dense and real throughout.
    **dict.fromkeys(("DENSIFY", "DEQUANTIZE", "QUANTIZE"), lambda x, /: x),
    "DIV": arrays.binary(arrays.divide),
    "ELU": lambda x, /: arrays.computed(ops.elu, x),
    "EQUAL": arrays.binary(arrays.equal),
    "EXP": arrays.unary(arrays.exp),
    "FULLY_CONNECTED": fully_connected,
    "GELU": gelu,
    "GREATER": arrays.binary(arrays.greater),
    "HARD_SWISH": arrays.activation("hardswish"),
    "LEAKY_RELU": leaky_relu,
    "LESS": arrays.binary(arrays.less),
    "LOG": arrays.unary(arrays.log),
    "LOGISTIC": arrays.activation("sigmoid"),
    "MAXIMUM": arrays.binary(arrays.maximum),
    "MEAN": _reduction("mean"),
    "MINIMUM": arrays.binary(arrays.minimum),
    "MUL": arrays.binary(arrays.multiply),
    "NEG": arrays.unary(arrays.negative),
    "POW": arrays.binary(arrays.power),
    "PRELU": arrays.binary(arrays.leaky_relu),
    "REDUCE_MAX": _reduction("max"),
    "REDUCE_MIN": _reduction("min"),
    "RELU": lambda x, /: arrays.clip(x, 0, None),
    "RELU6": lambda x, /: arrays.clip(x, 0, 6),
    "RELU_N1_TO_1": lambda x, /: arrays.clip(x, -1, 1),
    "RSQRT": lambda x, /: arrays.divide(1, arrays.sqrt(x)),
    "SELECT_V2": lambda condition, x, y, /: arrays.where(condition, x, y),
    "SOFTMAX": softmax,
    "SQRT": arrays.unary(arrays.sqrt),
    "SQUARE": square,
    "SQUARED_DIFFERENCE": lambda a, b, /: square(arrays.subtract(a, b)),
    "SUB": _sum(arrays.subtract),
    "SUM": _reduction("sum"),
    "TANH": arrays.unary(arrays.tanh),
}
