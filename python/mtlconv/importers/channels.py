"""The norms of (N, C, ...) that ONNX and PyTorch share."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .. import ops
from . import arrays

if TYPE_CHECKING:
    from .parameters import Value


def _per_channel(factor: Value, x: Value) -> Value:
    if x.ndim < 2 or factor.shape != x.shape[1:2]:
        raise ValueError(f"shape {factor.shape} does not suit the channels of shape {x.shape}")
    return arrays.reshape(factor, [x.shape[1], *[1] * (x.ndim - 2)])


def batch_norm(x: Value, scale: Value, b: Value, mean: Value, var: Value, epsilon: float) -> Value:
    # A variance may lie far outside float16's range, where its root does not.
    scale, b, mean, var = (
        _per_channel(each if arrays.is_traced(each) else arrays.cast(each, np.dtype(float)), x)
        for each in (scale, b, mean, var)
    )
    factor = arrays.divide(scale, arrays.sqrt(arrays.add(var, epsilon)))
    shift = arrays.subtract(b, arrays.multiply(mean, factor))
    y = arrays.add(arrays.multiply(x, factor), shift)
    return y if arrays.is_traced(y) else arrays.cast(y, x.dtype)


def group_norm(x: Value, groups: int, scale: Value, bias: Value, epsilon: float) -> Value:
    factors = _per_channel(scale, x), _per_channel(bias, x)
    if arrays.is_traced(scale, bias) and not arrays.is_traced(x):
        ones = np.ones(scale.shape, np.float32)
        y = group_norm(x, groups, ones, ones - 1, epsilon)
        return y * factors[0] + factors[1]
    last = arrays.transpose(x, [0, *range(2, x.ndim), 1])
    y = arrays.computed(lambda t: ops.group_norm(t, groups, scale, bias, eps=epsilon), last)
    return arrays.transpose(y, [0, -1, *range(1, x.ndim - 1)])
