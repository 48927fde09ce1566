"""Convolutions, pools and resizes, on NCHW images. 1-D is 2-D with one row."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ... import ops
from ..._layers import Conv2d, ConvTranspose2d
from .. import arrays, images

if TYPE_CHECKING:
    from ..parameters import Array, Operator, Value


def _pair(given: list[int], rank: int = 2, default: int = 1) -> list[int]:
    """One element stands for every axis."""
    return [default, *given] if rank == 1 else [*given, *given][:2]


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
    if (rank := weight.ndim - 2) > 2:
        raise ValueError(f"it is {rank}-D")
    options: dict[str, Any] = {
        "stride": _pair(stride, rank),
        "padding": _pair(padding, rank, 0),
        "dilation": _pair(dilation, rank),
    }
    if transposed:
        options["output_padding"] = _pair(output_padding, rank, 0)
    x, weight = (each if rank == 2 else arrays.expand_dims(each, [2]) for each in (x, weight))
    kind = ConvTranspose2d if transposed else Conv2d
    y = kind(weight, bias, groups=groups, layout="NCHW", **options)(x)
    return y if rank == 2 else arrays.squeeze(y, [2])


def _on_images(function: Operator, x: Value, *arguments: Any, **options: Any) -> Value:
    """Any axes before the channels are the batch."""
    y = images.on_nhwc(function, x.reshape(-1, *x.shape[-3:]), *arguments, **options)
    return y.reshape(*x.shape[:-3], *y.shape[1:])


def _pool(
    function: Operator,
    x: Value,
    size: list[int],
    stride: list[int],
    padding: list[int],
    **options: Any,
) -> Value:
    options |= {"stride": _pair(stride or size), "padding": _pair(padding)}
    return _on_images(function, x, _pair(size), **options)


def max_pool(
    x: Value,
    size: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
) -> Value:
    options = {"dilation": _pair(dilation), "ceil_mode": ceil_mode}
    return _pool(ops.max_pool, x, size, stride, padding, **options)


def avg_pool(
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
    return _pool(ops.avg_pool, x, size, stride, padding, **options)


def _adaptive(kind: str, pool: Operator, x: Value, counts: list[int]) -> Value:
    counts = _pair(counts)
    if counts == [1, 1]:
        return arrays.reduce(kind, x, [-2, -1], True)
    if not any(size % count for size, count in zip(x.shape[-2:], counts, strict=True)):
        return _on_images(pool, x, (x.shape[-2] // counts[0], x.shape[-1] // counts[1]))
    for axis, count in zip((-2, -1), counts, strict=True):
        size = x.shape[axis]
        windows = (slice(i * size // count, -(-(i + 1) * size // count)) for i in range(count))
        parts = [arrays.reduce(kind, arrays.along(x, axis, at), [axis], True) for at in windows]
        x = arrays.concat(parts, axis)
    return x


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
    "_adaptive_avg_pool2d": lambda x, size: _adaptive("mean", ops.avg_pool, x, size),
    "adaptive_max_pool2d": lambda x, size: [_adaptive("max", ops.max_pool, x, size)],
    "avg_pool2d": avg_pool,
    "convolution": convolution,
    "max_pool2d": max_pool,
    "max_pool2d_with_indices": lambda *arguments: [max_pool(*arguments)],
    "mtlconv::interpolate": interpolate,
    "pixel_shuffle": lambda x, block: _on_images(ops.depth_to_space, x, block, "CRD"),
    "pixel_unshuffle": lambda x, block: _on_images(ops.space_to_depth, x, block, "CRD"),
    **{f"upsample_{name}d.vec": _linear for name in ("linear1", "bilinear2", "trilinear3")},
    **{f"upsample_nearest{rank}d.vec": _nearest("nearest") for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d.vec": _nearest("nearest-exact") for rank in (1, 2, 3)},
}
