"""What the formats' convolutions, pools and resizes have in common."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .. import ops
from .._layers import layer_class
from . import arrays
from .limits import reserve

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .._layers import Layer
    from .parameters import Array, Operator, Value


class Side(NamedTuple):
    """One axis of a pool."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    padding: tuple[int, int] = 0, 0


def check_rank(x: Value, rank: int, what: str = "its input") -> None:
    if x.ndim != rank:
        raise ValueError(f"{what} must have {rank} axes, but has shape {x.shape}")


def check_filter(channels: int, groups: int, bias: Array | None, outputs: int) -> None:
    """What a layer would refuse too, but only once it is made for some size of input."""
    if groups < 1 or channels % groups:
        raise ValueError(f"{groups} groups do not divide {channels} channels")
    if bias is not None and bias.shape != (outputs,):
        raise ValueError(f"a bias of shape {bias.shape} does not suit {outputs} outputs")


def reserve_windows(x: Value, taps: int) -> None:
    """For each element of x, if it is to be folded."""
    if not arrays.is_traced(x):
        arrays.reserve_work(x.size * taps)


def convolve(layer: Layer, x: Value, weights: Array) -> Value:
    check_rank(x, weights.ndim)
    reserve_windows(x, weights.size // max(min(x.shape[1], x.shape[-1]), 1))
    return arrays.computed(layer, x)


def transposed(
    w: Array,
    b: Array | None,
    whole: Sequence[int],
    starts: Sequence[int],
    sizes: Sequence[int],
    **options: Any,
) -> Layer:
    """The layer that gives `sizes` outputs from `starts`, of `whole` or past its end."""
    ends = [n - start - size for n, start, size in zip(whole, starts, sizes, strict=True)]
    padding = [(start, max(end, 0)) for start, end in zip(starts, ends, strict=True)]
    extra = [max(-end, 0) for end in ends]
    kind = layer_class("conv_transpose", len(sizes))
    layer: Layer = kind(w, b, padding=padding, output_padding=extra, **options)
    return layer


def positions(count: int) -> Array:
    """0, 1, 2 ... along an axis of a resize's result, in the type of the runtimes' own sums."""
    if count < 1:
        raise ValueError(f"it cannot resize to {count} pixels")
    reserve([count], 32)  # With what is worked out from them.
    return np.arange(count, dtype=np.float32)


def sample(x: Value, rows: Array, columns: Array, mode: str) -> Value:
    check_rank(x, 4)
    return arrays.computed(lambda t: ops.sample(t, rows, columns, mode=mode), x)


def on_nhwc(function: Operator, x: Value, *arguments: Any, **options: Any) -> Value:
    check_rank(x, 4)
    y = arrays.computed(
        lambda t: function(t, *arguments, **options), arrays.transpose(x, (0, 2, 3, 1))
    )
    return arrays.transpose(y, (0, 3, 1, 2))


def pool(function: Operator, x: Value, sides: Sequence[Side], **options: Any) -> Value:
    """Of (N, C, ...), with a side for each further axis."""
    check_rank(x, len(sides) + 2)
    reserve_windows(x, math.prod(side.size for side in sides))

    def on_images(images: Value, *pair: Side) -> Value:
        size, stride, dilation, padding = zip(*pair, strict=True)
        own = {"stride": stride, "dilation": dilation, "padding": padding}
        return arrays.computed(lambda t: function(t, size, **own, **options), images)

    x = arrays.transpose(x, (0, *range(2, x.ndim), 1))
    if len(sides) == 1:
        y = arrays.squeeze(on_images(arrays.expand_dims(x, [1]), Side(), *sides), [1])
    elif len(sides) == 2:
        y = on_images(x, *sides)
    else:
        # A box's maximum or mean is that of its planes', each of which has as many pixels.
        batch, depth, *_ = x.shape
        y = on_images(x.reshape(batch * depth, *x.shape[2:]), *sides[1:])
        _, height, width, channels = y.shape
        if sides[0] != Side():
            y = on_images(y.reshape(batch, depth, height * width, channels), sides[0], Side())
            depth = y.shape[1]
        y = y.reshape(batch, depth, height, width, channels)
    return arrays.transpose(y, (0, y.ndim - 1, *range(1, y.ndim - 1)))


def sample_axes(x: Value, places: dict[int, Array], mode: str) -> Value:
    """Read some axes of x at these coordinates."""
    places = {
        axis: at
        for axis, at in places.items()
        if len(at) != x.shape[axis] or np.any(at != np.arange(len(at)))
    }
    for axes in (2, 3), (1, 2):
        if x.ndim == 4 and places and places.keys() <= set(axes):
            pair = [places[i] if i in places else positions(x.shape[i]) for i in axes]
            if axes == (2, 3):
                return on_nhwc(ops.sample, x, *pair, mode=mode)
            return sample(x, pair[0], pair[1], mode)
    for axis, at in places.items():
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        row = arrays.reshape(x, [math.prod(before), 1, x.shape[axis], math.prod(after)])
        x = sample(row, np.zeros(1), at, mode).reshape(*before, len(at), *after)
    return x
