"""Convolutions, pools, resizes and blocks, with channels last."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import ops
from ..._layers import Conv2d, Depthwise
from ..._volumes import Conv3d
from .. import arrays, images
from ..parameters import Array, Axes, Flag, Operator, Value, Weights

_PADDINGS = "same", "valid"


def _geometry(padding: int, *pairs: tuple[int, ...]) -> dict[str, Any]:
    """From the strides, and any dilations."""
    if min(map(min, pairs)) < 1:
        raise ValueError(f"its strides and dilations must be positive, but are {pairs}")
    return {"padding": _PADDINGS[padding], **dict(zip(("stride", "dilation"), pairs, strict=False))}


def _check_filter(weights: Array, bias: Array | None, axis: int, rank: int = 4) -> None:
    images.check_rank(weights, rank, "weights")
    images.check_filter(1, 1, bias, weights.shape[axis])


def conv_2d(
    x: Value,
    weights: Weights,
    bias: Weights | None = None,
    /,
    *,
    padding: Flag,
    stride_w: int,
    stride_h: int,
    dilation_w_factor: int = 1,
    dilation_h_factor: int = 1,
    quantized_bias_type: int = 0,  # Of integer sums, which are floats here.
) -> Value:
    options = _geometry(padding, (stride_h, stride_w), (dilation_h_factor, dilation_w_factor))
    _check_filter(weights, bias, 0)
    groups = max(x.shape[-1] // weights.shape[3], 1)
    return images.convolve(Conv2d(weights, bias, groups=groups, **options), x, weights)


def depthwise_conv_2d(
    x: Value,
    weights: Weights,
    bias: Weights | None = None,
    /,
    *,
    padding: Flag,
    stride_w: int,
    stride_h: int,
    depth_multiplier: int = 0,  # As in LiteRT, the shapes give it.
    dilation_w_factor: int = 1,
    dilation_h_factor: int = 1,
) -> Value:
    options = _geometry(padding, (stride_h, stride_w), (dilation_h_factor, dilation_w_factor))
    _check_filter(weights, bias, 3)
    multiplier = max(weights.shape[3] // x.shape[-1], 1)
    return images.convolve(Depthwise(weights, bias, multiplier=multiplier, **options), x, weights)


def _transposed(
    x: Value, weights: Array, bias: Array | None, options: dict[str, Any], shape: list[int] | None
) -> Value:
    strides, is_same = options["stride"], options.pop("padding") == "same"
    _check_filter(weights, bias, 0, len(strides) + 2)
    images.check_rank(x, weights.ndim)
    taps = zip(weights.shape[1:-1], options.get("dilation", (1, 1)), strict=True)
    spans = [(kernel - 1) * dilation + 1 for kernel, dilation in taps]
    sides = list(zip(x.shape[1:-1], strides, spans, strict=True))
    whole = [(size - 1) * stride + span for size, stride, span in sides]
    sizes = [size * stride for size, stride, _ in sides] if is_same else whole
    if shape is not None:
        if len(shape) != x.ndim or (shape[0], shape[-1]) != (x.shape[0], len(weights)):
            raise ValueError(f"the output shape {shape} does not suit an input of shape {x.shape}")
        sizes = shape[1:-1]
    # The padding is that of a convolution from the output to the input.
    starts = [
        max(span - 1 - (size - 1) % stride, 0) // 2 if is_same else 0
        for size, (_, stride, span) in zip(sizes, sides, strict=True)
    ]
    layer = images.transposed(weights, bias, whole, starts, sizes, **options)
    return images.convolve(layer, x, weights)


def transpose_conv(
    output_shape: Axes,
    weights: Weights,
    x: Value,
    bias: Weights | None = None,
    /,
    *,
    padding: Flag,
    stride_w: int,
    stride_h: int,
    quantized_bias_type: int = 0,
) -> Value:
    return _transposed(x, weights, bias, _geometry(padding, (stride_h, stride_w)), output_shape)


def convolution_2d_transpose_bias(
    x: Value, weights: Weights, bias: Weights, /, *, padding: Flag, stride_w: int, stride_h: int
) -> Value:
    """MediaPipe's."""
    return _transposed(x, weights, bias, _geometry(padding, (stride_h, stride_w)), None)


def conv_3d(
    x: Value,
    weights: Weights,
    bias: Weights | None = None,
    /,
    *,
    padding: Flag,
    stride_d: int,
    stride_w: int,
    stride_h: int,
    dilation_d_factor: int = 1,
    dilation_w_factor: int = 1,
    dilation_h_factor: int = 1,
) -> Value:
    dilations = dilation_d_factor, dilation_h_factor, dilation_w_factor
    options = _geometry(padding, (stride_d, stride_h, stride_w), dilations)
    _check_filter(weights, bias, 4, 5)
    return images.convolve(Conv3d(weights, bias, weights_layout="keras", **options), x, weights)


def conv_3d_transpose(
    output_shape: Axes,
    weights: Weights,
    x: Value,
    bias: Weights | None = None,
    /,
    *,
    padding: Flag,
    stride_d: int,
    stride_w: int,
    stride_h: int,
    dilation_d_factor: int = 1,
    dilation_w_factor: int = 1,
    dilation_h_factor: int = 1,
) -> Value:
    dilations = dilation_d_factor, dilation_h_factor, dilation_w_factor
    options = _geometry(padding, (stride_d, stride_h, stride_w), dilations)
    images.check_rank(weights, 5, "weights")
    return _transposed(x, np.moveaxis(weights, 3, 0), bias, options, output_shape)


def _pool(function: Operator) -> Operator:
    def operator(
        x: Value,
        /,
        *,
        padding: Flag,
        stride_w: int,
        stride_h: int,
        filter_width: int,
        filter_height: int,
    ) -> Value:
        options = _geometry(padding, (stride_h, stride_w))
        images.check_rank(x, 4)
        images.reserve_windows(x, abs(filter_height * filter_width))
        return arrays.computed(lambda t: function(t, (filter_height, filter_width), **options), x)

    return operator


def _coordinates(x: Value, size: list[int], align_corners: int, offset: float) -> list[Array]:
    """In float32 and in LiteRT's order, which breaks ties."""
    images.check_rank(x, 4)
    places = []
    for old, new in zip(x.shape[1:3], size, strict=True):
        inset = align_corners and new > 1
        scale = np.float32(old - inset) / np.float32(new - inset)
        places.append((images.positions(new) + np.float32(offset)) * scale)
    return places


def resize_bilinear(
    x: Value, size: Axes, /, *, align_corners: Flag = 0, half_pixel_centers: Flag = 0
) -> Value:
    if align_corners and half_pixel_centers:
        raise ValueError("it cannot have both align_corners and half_pixel_centers")
    offset = half_pixel_centers / 2
    rows, columns = _coordinates(x, size, align_corners, offset)
    return images.sample(x, rows - offset, columns - offset, "linear")


def resize_nearest_neighbor(
    x: Value, size: Axes, /, *, align_corners: Flag = 0, half_pixel_centers: Flag = 0
) -> Value:
    places = _coordinates(x, size, align_corners, half_pixel_centers / 2)
    rows, columns = (np.floor(at.astype(float) + align_corners / 2) for at in places)
    return images.sample(x, rows, columns, "nearest")


def _blocks(function: Operator) -> Operator:
    def operator(x: Value, /, *, block_size: int) -> Value:
        images.check_rank(x, 4)
        return arrays.computed(lambda t: function(t, block_size), x)

    return operator


OPERATORS: dict[str, Operator] = {
    "AVERAGE_POOL_2D": _pool(ops.avg_pool),
    "CONV_2D": conv_2d,
    "CONV_3D": conv_3d,
    "CONV_3D_TRANSPOSE": conv_3d_transpose,
    "Convolution2DTransposeBias": convolution_2d_transpose_bias,
    "DEPTH_TO_SPACE": _blocks(ops.depth_to_space),
    "DEPTHWISE_CONV_2D": depthwise_conv_2d,
    "MAX_POOL_2D": _pool(ops.max_pool),
    "RESIZE_BILINEAR": resize_bilinear,
    "RESIZE_NEAREST_NEIGHBOR": resize_nearest_neighbor,
    "SPACE_TO_DEPTH": _blocks(ops.space_to_depth),
    "TRANSPOSE_CONV": transpose_conv,
}
