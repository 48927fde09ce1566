"""What follows an operator: its fused activation, and whatever its result's type implies."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .. import arrays
from ..quantization import Encoding
from ..walk import Around, results_of

if TYPE_CHECKING:
    from ..parameters import Operator, Value
    from .tensors import Record

# By ActivationFunctionType. Most of LiteRT's kernels skip the others, TANH and SIGN_BIT.
_ACTIVATIONS = {0: (-np.inf, np.inf), 1: (0, np.inf), 2: (-1, 1), 3: (0, 6)}
# These only choose among the elements of their inputs.
_SELECTS = {
    *("CONCATENATION", "DEPTH_TO_SPACE", "EXPAND_DIMS", "MAX_POOL_2D", "MAXIMUM", "MINIMUM"),
    *("MIRROR_PAD", "PACK", "PAD", "REDUCE_MAX", "REDUCE_MIN", "RESHAPE", "SELECT_V2", "SLICE"),
    *("RESIZE_NEAREST_NEIGHBOR", "SPACE_TO_DEPTH", "SPLIT", "SPLIT_V", "SQUEEZE"),
    *("STRIDED_SLICE", "TILE", "TRANSPOSE", "UNPACK"),
}
# LiteRT runs these on the stored integers, and does not rescale them.
_UNSCALED = _SELECTS - {"CONCATENATION"} | {"AVERAGE_POOL_2D", "RESIZE_BILINEAR"}
_DIVIDES = {"DIV", "MEAN", "POW"}
_FILTERS = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"}


class _Type(NamedTuple):
    dtype: np.dtype[Any]
    encoding: Encoding | None
    axis: int


def _type_of(record: Record) -> _Type:
    if record.dtype is None:
        raise record.refusal()
    return _Type(record.dtype, record.encoding, record.axis)


def _finish(op: str, y: Value, result: _Type, bounds: tuple[float, float], clamps: bool) -> Value:
    dtype, (low, high) = result.dtype, bounds
    encoding = result.encoding and result.encoding.spread(y.shape, result.axis)
    if encoding and not arrays.is_traced(y):
        y = encoding.real(encoding.integers(y, dtype) if y.dtype.kind == "f" else y)
    elif encoding and clamps:  # One clamp for both, which a convolution can take in.
        return arrays.clip(y, *(np.clip(bound, low, high) for bound in encoding.bounds(dtype)))
    elif not encoding and dtype.kind in "iu" and arrays.is_traced(y) and op not in _SELECTS:
        y = arrays.cast(arrays.whole_quotient(y) if op in _DIVIDES else y, dtype)
    return arrays.clip(y, None if low == -np.inf else low, None if high == np.inf else high)


def _cast(source: _Type, result: _Type, function: Operator, inputs: list[Value]) -> list[Value]:
    """It works on the stored integers, whatever they stand for."""
    (x,) = inputs
    if source.encoding:
        x = source.encoding.spread(x.shape, source.axis).integers(x, source.dtype)
    y = function(x)
    return [result.encoding.spread(y.shape, result.axis).real(y) if result.encoding else y]


def _assumed(op: str, stated: list[Encoding | None], result: _Type) -> dict[int, Encoding]:
    """The encodings that LiteRT takes some inputs to have, whatever the file states."""
    if op in _FILTERS and len(stated) > 2:
        a, b, _ = stated[-3:]  # The data and the weights, and then the bias.
        return {len(stated) - 1: Encoding(a.scale * b.scale, np.zeros(1))} if a and b else {}
    own = result.encoding
    is_shared = op in _UNSCALED and own and own.scale.size == 1
    return dict.fromkeys(range(len(stated)), own) if own and is_shared else {}


def _reread(x: Value, stated: Encoding | None, assumed: Encoding) -> Value:
    """What the same integers stand for in another encoding."""
    if not stated or stated.matches(assumed):
        return x
    ratio = np.where(stated.scale > 0, assumed.scale / stated.scale, 0).squeeze()
    return arrays.add(arrays.multiply(x, ratio), assumed.real(stated.zero_point).squeeze())


def around(op: str, activation: int, inputs: list[Record], outputs: list[Record]) -> Around:
    if activation not in _ACTIVATIONS:
        name = {4: "TANH", 5: "SIGN_BIT"}.get(activation, activation)
        raise ValueError(f"the fused activation {name} is not supported")
    types = [_type_of(record) for record in outputs]
    if op == "CAST":
        return functools.partial(_cast, _type_of(inputs[0]), types[0])
    if (
        op in ("CONV_2D", "FULLY_CONNECTED")
        and not inputs[0].is_integer
        and inputs[1].dtype == "u1"
    ):
        raise ValueError(
            "uint8 weights beside float data, which LiteRT takes as signed, are refused"
        )
    stated = [record.encoding for record in inputs]
    assumed = _assumed(op, stated, types[0])
    encodings = [
        record.encoding for record in (*inputs, *outputs) if op in _SELECTS and record.encoding
    ]
    clamps = len(encodings) <= len(outputs) or not all(map(encodings[0].matches, encodings))

    def call(function: Operator, arguments: list[Value]) -> list[Value]:
        for index, encoding in assumed.items():
            arguments[index] = _reread(arguments[index], stated[index], encoding)
        made = zip(results_of(function, arguments), types, strict=False)
        return [_finish(op, y, own, _ACTIVATIONS[activation], clamps) for y, own in made]

    return call
