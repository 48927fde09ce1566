"""Convolutions, pools and resizes, with channels first."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ... import ops
from ..._layers import layer_class, layout_name
from .. import arrays, images

if TYPE_CHECKING:
    from ..parameters import Array, Operator, Value


def _each(given: list[int], rank: int) -> list[int]:
    """One element stands for every axis."""
    return [*given] * rank if len(given) == 1 else [*given]


def convolution(
    x: Value,
    weight: Value,
    bias: Value,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Value:
    if arrays.is_traced(weight, bias):
        raise ValueError("its weights are computed from an input")
    rank = weight.ndim - 2
    options: dict[str, Any] = {
        "stride": _each(stride, rank),
        "padding": _each(padding, rank),
        "dilation": _each(dilation, rank),
        "layout": layout_name(rank, channels_first=True),
    }
    if transposed:
        options["output_padding"] = _each(output_padding, rank)
    kind = layer_class("conv_transpose" if transposed else "conv", rank)
    return kind(weight, bias, groups=groups, **options)(x)


def _on_images(function: Operator, x: Value, *arguments: Any, **options: Any) -> Value:
    """Any axes before the channels are the batch."""
    y = images.on_nhwc(function, x.reshape(-1, *x.shape[-3:]), *arguments, **options)
    return y.reshape(*x.shape[:-3], *y.shape[1:])


def _pool(function: Operator, rank: int, x: Value, *window: list[int], **options: Any) -> Value:
    """`window` is the size, the stride, the dilation and the padding."""
    axes = zip(*(_each(sizes, rank) for sizes in window), strict=True)
    sides = [images.Side(size, step, apart, (pad, pad)) for size, step, apart, pad in axes]
    y = images.pool(function, x.reshape(-1, *x.shape[-rank - 1 :]), sides, **options)
    return y.reshape(*x.shape[: -rank - 1], *y.shape[1:])


def max_pool(
    rank: int,
    x: Value,
    size: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
) -> Value:
    window = size, stride or size, dilation, padding
    return _pool(ops.max_pool, rank, x, *window, ceil_mode=ceil_mode)


def avg_pool(
    rank: int,
    x: Value,
    size: list[int],
    stride: list[int],
    padding: list[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Value:
    if divisor_override:
        raise ValueError("divisor_override is not supported")
    options = {"ceil_mode": ceil_mode, "count_padding": count_include_pad}
    return _pool(ops.avg_pool, rank, x, size, stride or size, [1], padding, **options)


def _adaptive(kind: str, pool: Operator, rank: int, x: Value, counts: list[int]) -> Value:
    counts, axes = _each(counts, rank), range(-rank, 0)
    if counts == [1] * rank:
        return arrays.reduce(kind, x, axes, True)
    if not any(x.shape[axis] % counts[axis] for axis in axes):
        sizes = [x.shape[axis] // counts[axis] for axis in axes]
        return _pool(pool, rank, x, sizes, sizes, [1], [0])
    for axis, count in zip(axes, counts, strict=True):
        size = x.shape[axis]
        windows = (slice(i * size // count, -(-(i + 1) * size // count)) for i in range(count))
        parts = [arrays.reduce(kind, arrays.along(x, axis, at), [axis], True) for at in windows]
        x = arrays.concat(parts, axis)
    return x


def _pools(rank: int) -> dict[str, Operator]:
    return {
        f"_adaptive_avg_pool{rank}d": partial(_adaptive, "mean", ops.avg_pool, rank),
        f"adaptive_max_pool{rank}d": lambda x, size: [
            _adaptive("max", ops.max_pool, rank, x, size)
        ],
        f"avg_pool{rank}d": partial(avg_pool, rank),
        f"max_pool{rank}d": partial(max_pool, rank),
        f"max_pool{rank}d_with_indices": lambda *arguments: [max_pool(rank, *arguments)],
    }


def _coordinates(size: int, count: int, factor: float, mode: str, align_corners: bool) -> Array:
    """In float32 and in PyTorch's order, which breaks ties."""
    places = images.positions(count)
    if align_corners:
        return places * (np.float32(size - 1) / np.float32(max(count - 1, 1)))
    step = np.float32(1 / factor) if factor else np.float32(size) / np.float32(count)
    # PyTorch's own kernels disagree here: some take the scale from the sizes.
    if count in (size, 2 * size)[: 1 + (mode == "nearest")] and factor not in (0, count / size):
        raise ValueError(f"scale_factor={factor} is ambiguous for a size of {size}")
    if mode == "nearest":
        return places * step
    centres = (places + np.float32(0.5)) * step
    return centres if mode == "nearest-exact" else centres - np.float32(0.5)


def interpolate(
    x: Value,
    size: list[int] | None,
    scale_factor: list[float] | None,
    mode: str,
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Value:
    if "nearest" not in mode and "linear" not in mode:
        raise ValueError(f"mode={mode!r} is not supported")
    shape = x.shape[2:]
    counts = size or [math.floor(n * f) for n, f in zip(shape, scale_factor or (), strict=True)]
    factors = scale_factor if scale_factor and not recompute_scale_factor else [0] * len(shape)
    places = {
        2 + axis: _coordinates(n, counts[axis], factors[axis], mode, bool(align_corners))
        for axis, n in enumerate(shape)
    }
    return images.sample_axes(x, places, "nearest" if "nearest" in mode else "linear")


def _nearest(mode: str) -> Operator:
    return lambda x, size, factors: interpolate(x, size, factors, mode)


def _linear(x: Value, size: list[int] | None, corners: bool, factors: list[float] | None) -> Value:
    return interpolate(x, size, factors, "linear", corners)


OPERATORS: dict[str, Operator] = {
    **_pools(2),
    **_pools(3),
    "convolution": convolution,
    "mtlconv::interpolate": interpolate,
    "pixel_shuffle": lambda x, block: _on_images(ops.depth_to_space, x, block, "CRD"),
    "pixel_unshuffle": lambda x, block: _on_images(ops.space_to_depth, x, block, "CRD"),
    **{f"upsample_{name}d.vec": _linear for name in ("linear1", "bilinear2", "trilinear3")},
    **{f"upsample_nearest{rank}d.vec": _nearest("nearest") for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d.vec": _nearest("nearest-exact") for rank in (1, 2, 3)},
}
