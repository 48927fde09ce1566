"""The convolutions in float64 numpy, written for clarity, for checking kernels against.

Arrays are (N, ..., C) and weights are (O, ..., I/groups), with any number of axes between.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Doubles: TypeAlias = NDArray[np.float64]
Pair: TypeAlias = tuple[int, int]
Sizes: TypeAlias = tuple[int, ...]
Sides: TypeAlias = tuple[Pair, ...]


def _mix(x: Doubles, tap: Doubles, groups: int) -> Doubles:
    """Multiply each pixel's channels by one tap's (O, I/groups) matrix."""
    pixels = x.reshape(-1, groups, tap.shape[1]).transpose(1, 0, 2)
    matrices = tap.reshape(groups, -1, tap.shape[1]).transpose(0, 2, 1)
    return (pixels @ matrices).transpose(1, 0, 2).reshape(*x.shape[:-1], len(tap))


def _every(start: int, step: int, count: int) -> slice:
    return slice(start, start + (count - 1) * step + 1, step)


def span(size: int, dilation: int) -> int:
    return (size - 1) * dilation + 1


def padding_sources(at: NDArray[np.int64], size: int, mode: str) -> NDArray[np.int64]:
    """The index that each position reads, or `size` for a zero. numpy.pad erred before 2.0."""
    if mode == "zeros":
        return np.where((at >= 0) & (at < size), at, size)
    if mode == "edge":
        return np.clip(at, 0, size - 1)
    up = np.arange(size)
    period = np.append(up, {"wrap": up[:0], "symmetric": up[::-1], "reflect": up[-2:0:-1]}[mode])
    return np.take(period, at % len(period))


def _under(tap: Sizes, stride: Sizes, dilation: Sizes, counts: Sizes) -> tuple[slice, ...]:
    """The pixels that one tap of so many windows meets."""
    axes = zip(tap, dilation, stride, counts, strict=True)
    return slice(None), *(_every(at * apart, step, count) for at, apart, step, count in axes)


def forward(
    x: Doubles, w: Doubles, stride: Sizes, dilation: Sizes, padding: Sides, groups: int, mode: str
) -> Doubles:
    x = np.pad(x, [(0, 0), *[(0, 1)] * len(padding), (0, 0)])
    sizes = []
    for axis, (before, after) in enumerate(padding):
        size = x.shape[1 + axis] - 1
        x = x.take(padding_sources(np.arange(-before, size + after), size, mode), 1 + axis)
        sizes.append(
            (x.shape[1 + axis] - span(w.shape[1 + axis], dilation[axis])) // stride[axis] + 1
        )
    y = np.zeros((len(x), *sizes, len(w)))
    for tap in np.ndindex(w.shape[1:-1]):
        y += _mix(x[_under(tap, stride, dilation, y.shape[1:-1])], w[(slice(None), *tap)], groups)
    return y


def transposed(
    x: Doubles, w: Doubles, stride: Sizes, dilation: Sizes, crop: Sides, groups: int, extra: Sizes
) -> Doubles:
    """A negative crop at the end extends the output, as `extra` does."""
    axes = range(len(crop))
    whole = [(x.shape[1 + i] - 1) * stride[i] + span(w.shape[1 + i], dilation[i]) for i in axes]
    ends = [whole[i] + extra[i] - crop[i][1] for i in axes]
    y = np.zeros((len(x), *map(max, whole, ends), len(w)))
    for tap in np.ndindex(w.shape[1:-1]):
        y[_under(tap, stride, dilation, x.shape[1:-1])] += _mix(x, w[(slice(None), *tap)], groups)
    return y[(slice(None), *(slice(crop[i][0], ends[i]) for i in axes))]


def same_padding(size: int, window: int, stride: int, is_transposed: bool) -> Pair:
    total = (
        window - stride if is_transposed else max((size - 1) // stride * stride + window - size, 0)
    )
    before = max(total, 0) // 2
    return before, total - before


def _sigmoid(y: Doubles) -> Doubles:
    return np.asarray((1 + np.tanh(y / 2)) / 2)


def _gated(y: Doubles, gate: Doubles) -> Doubles:
    """At minus infinity the product has the limit 0."""
    return np.where(y == -np.inf, 0, y) * gate


_ACTIVATIONS: dict[str | None, Callable[..., Any]] = {
    None: lambda y: y,
    "relu": lambda y: np.maximum(y, 0),
    "relu6": lambda y: np.clip(y, 0, 6),
    "clamp": np.clip,
    "leaky_relu": lambda y, slope: np.where(y < 0, y * slope, y),
    "prelu": lambda y, slopes: np.where(y < 0, y * np.ravel(slopes), y),
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
    "silu": lambda y: _gated(y, _sigmoid(y)),
    "hardswish": lambda y: _gated(y, np.clip(y + 3, 0, 6) / 6),
    "gelu": lambda y: _gated(y, (1 + np.vectorize(math.erf, [float])(y / math.sqrt(2))) / 2),
}
ACTIVATIONS = tuple(_ACTIVATIONS)
SMOOTH_ACTIVATIONS = "sigmoid", "tanh", "silu", "hardswish", "gelu"


def activate(y: Doubles, activation: Any) -> Doubles:
    name, *parameters = activation if isinstance(activation, tuple) else (activation,)
    return np.asarray(_ACTIVATIONS[name](y, *parameters))
