"""Convolutions, pools and blocks, with channels first."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from ... import ops
from ..._layers import layer_class, layout_name
from .. import arrays, images
from ..parameters import Flag, Ints, Operator, Value, Weights, Window

if TYPE_CHECKING:
    from collections.abc import Sequence

AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


class _Geometry:
    """A node's window."""

    def __init__(
        self,
        kernel: Sequence[int],
        strides: Sequence[int] | None,
        dilations: Sequence[int] | None,
        pads: Sequence[int] | None,
        auto_pad: str,
    ) -> None:
        self.rank, self.auto_pad = len(kernel), auto_pad
        if self.rank not in (1, 2, 3):
            raise ValueError(f"it is {self.rank}-D, and only 1-D to 3-D windows are supported")
        pads = pads or [0] * 2 * self.rank
        if min(pads) < 0 or (any(pads) and auto_pad != "NOTSET"):
            raise ValueError(f"pads={pads!r:.100} must be at least 0, and 0 beside auto_pad")
        self.layout = layout_name(self.rank, channels_first=True)
        self.kernel = self.each(kernel, 1)
        self.options = {"stride": self.each(strides, 1), "dilation": self.each(dilations, 1)}
        self.strides, dilations = self.options.values()
        self.spans = [(k - 1) * d + 1 for k, d in zip(self.kernel, dilations, strict=True)]
        self.starts, self.ends = self.each(pads[: self.rank], 0), self.each(pads[self.rank :], 0)

    def each(self, given: Sequence[int] | None, default: int) -> list[int]:
        if given and len(given) != self.rank:
            raise ValueError(f"{given!r:.100} does not suit a {self.rank}-D window")
        return list(given or [default] * self.rank)

    def first_part(self, total: int) -> int:
        """Of the padding that is worked out for one axis."""
        return max(total if self.auto_pad == "SAME_UPPER" else total + 1, 0) // 2

    def padding(self, x: Value, is_pool: bool = False) -> list[tuple[int, int]]:
        images.check_rank(x, self.rank + 2)
        if not self.auto_pad.startswith("SAME"):
            return list(zip(self.starts, self.ends, strict=True))
        sides = zip(x.shape[2:], self.spans, self.strides, strict=True)
        totals = [span - 1 - (size - 1) % stride for size, span, stride in sides]
        # Past this, onnxruntime centres the windows, where ONNX starts them at the first pixel.
        if min(totals) < (-2 if self.auto_pad == "SAME_UPPER" else -3) + is_pool:
            raise ValueError("runtimes disagree on SAME padding where strides skip so many pixels")
        totals = [max(total, 0) for total in totals]
        return [(self.first_part(total), total - self.first_part(total)) for total in totals]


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
    options = {"padding": window.padding(x), "layout": window.layout, **window.options}
    layer = layer_class("conv", window.rank)(weights, bias, groups=group, **options)
    return images.convolve(layer, x, weights)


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
    extras = window.each(output_padding, 0)
    images.check_rank(x, window.rank + 2)
    axes = range(window.rank)
    spread = [size * stride for size, stride in zip(x.shape[2:], window.strides, strict=True)]
    whole = [spread[i] - window.strides[i] + window.spans[i] for i in axes]
    starts = window.starts
    sizes = [whole[i] + extras[i] - starts[i] - window.ends[i] for i in axes]
    if output_shape or auto_pad.startswith("SAME"):
        # As in onnxruntime, SAME only crops, even where the kernel is shorter than the stride.
        same = list(map(min, spread, sizes))
        sizes = window.each(output_shape[-window.rank :], 1) if output_shape else same
        starts = [window.first_part(whole[i] + extras[i] - sizes[i]) for i in axes]
    options = {"groups": group, "layout": window.layout, **window.options}
    layer = images.transposed(weights, bias, whole, starts, sizes, **options)
    return images.convolve(layer, x, weights)


def _pool(function: Operator, x: Value, window: _Geometry, **options: Any) -> Value:
    sides = zip(
        window.kernel, *window.options.values(), window.padding(x, is_pool=True), strict=True
    )
    return images.pool(function, x, [images.Side(*side) for side in sides], **options)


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
