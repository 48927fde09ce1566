"""Convolutions, pools and blocks, on NCHW images. 1-D is 2-D with one row."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from ... import ops
from ..._layers import Conv2d
from .. import arrays, images
from ..parameters import Flag, Ints, Operator, Value, Weights, Window

if TYPE_CHECKING:
    from collections.abc import Sequence

AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


class _Geometry:
    """A node's window, as a 2-D one."""

    def __init__(
        self,
        kernel: Sequence[int],
        strides: Sequence[int] | None,
        dilations: Sequence[int] | None,
        pads: Sequence[int] | None,
        auto_pad: str,
    ) -> None:
        self.rank, self.auto_pad = len(kernel), auto_pad
        if self.rank not in (1, 2):
            raise ValueError(f"it is {self.rank}-D, and only 1-D and 2-D windows are supported")
        pads = pads or [0] * 2 * self.rank
        if min(pads) < 0 or (any(pads) and auto_pad != "NOTSET"):
            raise ValueError(f"pads={pads!r:.100} must be at least 0, and 0 beside auto_pad")
        self.kernel = self.pair(kernel, 1)
        self.options = {"stride": self.pair(strides, 1), "dilation": self.pair(dilations, 1)}
        self.strides, dilations = self.options.values()
        self.spans = [(k - 1) * d + 1 for k, d in zip(self.kernel, dilations, strict=True)]
        self.starts, self.ends = self.pair(pads[: self.rank], 0), self.pair(pads[self.rank :], 0)

    def pair(self, given: Sequence[int] | None, default: int) -> list[int]:
        if given and len(given) != self.rank:
            raise ValueError(f"{given!r:.100} does not suit a {self.rank}-D window")
        return [default, default, *(given or ())][-2:]

    def first_part(self, total: int) -> int:
        """Of the padding that is worked out for one axis."""
        return max(total if self.auto_pad == "SAME_UPPER" else total + 1, 0) // 2

    def padding(self, x: Value, is_pool: bool = False) -> list[tuple[int, int]]:
        if not self.auto_pad.startswith("SAME"):
            return list(zip(self.starts, self.ends, strict=True))
        sides = zip(x.shape[2:], self.spans, self.strides, strict=True)
        totals = [span - 1 - (size - 1) % stride for size, span, stride in sides]
        # Past this, onnxruntime centres the windows, where ONNX starts them at the first pixel.
        if min(totals) < (-2 if self.auto_pad == "SAME_UPPER" else -3) + is_pool:
            raise ValueError("runtimes disagree on SAME padding where strides skip so many pixels")
        totals = [max(total, 0) for total in totals]
        return [(self.first_part(total), total - self.first_part(total)) for total in totals]

    def raised(self, x: Value) -> Value:
        images.check_rank(x, self.rank + 2)
        return x if self.rank == 2 else arrays.expand_dims(x, [2])

    def lowered(self, y: Value) -> Value:
        return y if self.rank == 2 else arrays.squeeze(y, [2])


def _kernel(w: Weights, kernel_shape: Window | None) -> tuple[int, ...]:
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise ValueError(f"kernel_shape={kernel_shape} does not suit weights of shape {w.shape}")
    return w.shape[2:]


def conv(
    x: Value,
    weights: Weights,
    bias: Weights | None = None,
    /,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Window | None = None,
    group: int = 1,
    kernel_shape: Window | None = None,
    pads: Ints | None = None,
    strides: Window | None = None,
) -> Value:
    window = _Geometry(_kernel(weights, kernel_shape), strides, dilations, pads, auto_pad)
    images.check_filter(len(weights), group, bias, len(weights))
    x, w = window.raised(x), window.raised(weights)
    options: dict[str, Any] = {"padding": window.padding(x), **window.options}
    layer = Conv2d(w, bias, groups=group, layout="NCHW", **options)
    return window.lowered(images.convolve(layer, x, w))


def conv_transpose(
    x: Value,
    weights: Weights,
    bias: Weights | None = None,
    /,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Window | None = None,
    group: int = 1,
    kernel_shape: Window | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Window | None = None,
) -> Value:
    window = _Geometry(_kernel(weights, kernel_shape), strides, dilations, pads, auto_pad)
    images.check_filter(len(weights), group, bias, weights.shape[1] * group)
    extras = window.pair(output_padding, 0)
    x, w = window.raised(x), window.raised(weights)
    spread = [size * stride for size, stride in zip(x.shape[2:], window.strides, strict=True)]
    whole = [spread[i] - window.strides[i] + window.spans[i] for i in (0, 1)]
    starts = window.starts
    sizes = [whole[i] + extras[i] - starts[i] - window.ends[i] for i in (0, 1)]
    if output_shape or auto_pad.startswith("SAME"):
        # As in onnxruntime, SAME only crops, even where the kernel is shorter than the stride.
        same = list(map(min, spread, sizes))
        sizes = window.pair(output_shape[-window.rank :], 1) if output_shape else same
        starts = [window.first_part(whole[i] + extras[i] - sizes[i]) for i in (0, 1)]
    options = {"groups": group, "layout": "NCHW", **window.options}
    layer = images.transposed(w, bias, whole, starts, sizes, **options)
    return window.lowered(images.convolve(layer, x, w))


def _pool(function: Operator, x: Value, window: _Geometry, **options: Any) -> Value:
    x = window.raised(x)
    images.reserve_windows(x, math.prod(window.kernel))
    options |= {"padding": window.padding(x, is_pool=True), **window.options}
    return window.lowered(images.on_nhwc(function, x, window.kernel, **options))


def max_pool(
    x: Value,
    /,
    *,
    kernel_shape: Window,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: Window | None = None,
    pads: Ints | None = None,
    storage_order: Flag = 0,  # Only of the indices, which are refused.
    strides: Window | None = None,
) -> Value:
    window = _Geometry(kernel_shape, strides, dilations, pads, auto_pad)
    return _pool(ops.max_pool, x, window, ceil_mode=bool(ceil_mode))


def average_pool(
    x: Value,
    /,
    *,
    kernel_shape: Window,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    count_include_pad: Flag = 0,
    dilations: Window | None = None,
    pads: Ints | None = None,
    strides: Window | None = None,
) -> Value:
    window = _Geometry(kernel_shape, strides, dilations, pads, auto_pad)
    options = {"ceil_mode": bool(ceil_mode), "count_padding": bool(count_include_pad)}
    return _pool(ops.avg_pool, x, window, **options)


def _blocks(function: Operator) -> Operator:
    def operator(x: Value, /, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
        return images.on_nhwc(function, x, blocksize, mode)

    return operator


OPERATORS: dict[str, Operator] = {
    "AveragePool": average_pool,
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "DepthToSpace": _blocks(ops.depth_to_space),
    "GlobalAveragePool": lambda x, /: arrays.reduce("mean", x, range(2, x.ndim), True),
    "GlobalMaxPool": lambda x, /: arrays.reduce("max", x, range(2, x.ndim), True),
    "MaxPool": max_pool,
    "SpaceToDepth": _blocks(ops.space_to_depth),
}
