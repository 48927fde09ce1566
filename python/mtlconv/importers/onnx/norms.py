"""Normalizations and softmax."""

from __future__ import annotations

import math
from typing import Literal

from ... import ops
from .. import arrays, channels
from ..parameters import Flag, Operator, Value


def _flattened(x: Value, axis: int) -> Value:
    return arrays.reshape(x, [*x.shape[:axis], math.prod(x.shape[axis:])])


def _moments(x: Value, axes: list[int]) -> tuple[Value, Value]:
    mean = arrays.reduce("mean", x, axes, True)
    deviation = arrays.subtract(x, mean)
    return mean, arrays.reduce("mean", arrays.multiply(deviation, deviation), axes, True)


def batch_normalization(
    x: Value,
    scale: Value,
    b: Value,
    input_mean: Value,
    input_var: Value,
    /,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: Flag = 0,
    spatial: Literal[1] = 1,
    is_test: Literal[1] = 1,
    opset: int,
    outputs: int,
) -> list[Value]:
    mean, var = input_mean, input_var
    running = []
    if training_mode or (7 <= opset < 14 and outputs > 1):  # The outputs used to choose the mode.
        mean, var = (each.reshape(-1) for each in _moments(x, [0, *range(2, x.ndim)]))
        for old, new in (input_mean, mean), (input_var, var):
            step = arrays.multiply(new, 1 - momentum)
            running.append(arrays.add(arrays.multiply(old, momentum), step))
    return [channels.batch_norm(x, scale, b, mean, var, epsilon), *running]


def instance_normalization(x: Value, scale: Value, b: Value, /, *, epsilon: float = 1e-5) -> Value:
    return channels.group_norm(x, scale.size, scale, b, epsilon)


def group_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    /,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
    opset: int,
) -> Value:
    if opset < 21:  # They have a value for each group.
        shape = num_groups, x.shape[1] // num_groups
        scale, bias = (
            arrays.broadcast_to(each.reshape(num_groups, 1), shape).reshape(-1)
            for each in (scale, bias)
        )
    return channels.group_norm(x, num_groups, scale, bias, epsilon)


def layer_normalization(
    x: Value,
    scale: Value,
    b: Value = None,
    /,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
    outputs: int,
) -> list[Value]:
    axis = arrays.axis_index(axis, x.ndim)
    factors = [each for each in (scale, b) if each is not None]
    is_fused = arrays.is_traced(x) and all(each.shape == x.shape[axis:] for each in factors)
    fused = [arrays.reshape(each, [-1]) for each in factors if is_fused]
    y = arrays.computed(lambda t: ops.layer_norm(t, *fused, eps=epsilon), _flattened(x, axis))
    y = y.reshape(x.shape)
    if not is_fused:
        y = arrays.multiply(y, scale)
        y = y if b is None else arrays.add(y, b)
    if outputs == 1:
        return [y]
    mean, variance = _moments(x, list(range(axis, x.ndim)))
    return [y, mean, arrays.divide(1, arrays.sqrt(arrays.add(variance, epsilon)))]


def _softmax(function: Operator) -> Operator:
    def operator(x: Value, /, *, axis: int | None = None, opset: int) -> Value:
        if opset >= 13:
            return arrays.computed(lambda t: function(t, -1 if axis is None else axis), x)
        # It used to take all the axes from this one on together.
        rows = _flattened(x, arrays.axis_index(1 if axis is None else axis, x.ndim))
        return arrays.computed(function, rows).reshape(x.shape)

    return operator


OPERATORS: dict[str, Operator] = {
    "BatchNormalization": batch_normalization,
    "GroupNormalization": group_normalization,
    "InstanceNormalization": instance_normalization,
    "LayerNormalization": layer_normalization,
    "LogSoftmax": _softmax(ops.log_softmax),
    "Softmax": _softmax(ops.softmax),
}
