"""The convolutions of images as functions, which pack their weights at every call."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import _core
from ._types import keeps_kind

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from ._core import Tensor
    from ._types import Activation, Array, Padding, Pair


@keeps_kind
def depthwise(
    x: ArrayLike,
    w: ArrayLike,
    b: ArrayLike | None = None,
    *,
    stride: Pair = 1,
    padding: Padding = "valid",
    dilation: Pair = 1,
    multiplier: int = 1,
    padding_mode: str = "zeros",
    activation: Activation = None,
    residual: ArrayLike | None = None,
    layout: str = "NHWC",
    weights_layout: str | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    precision: str = "default",
    out: Tensor | Array | None = None,
) -> Tensor | Array:
    """Filter each channel of `x` by itself: activation(conv(x, w) + b + residual).

    x: (N, H, W, C), (H, W, C) or (H, W). A Tensor gives a Tensor, and anything else an array.
    w: (1, KH, KW, C*M) or (KH, KW, C*M), or one (KH, KW) filter for all channels; not flipped.
    b: (C*M,).
    multiplier: M. Output channel c*M + m reads input channel c.

    The other options are those of `conv2d`. For signals use `depthwise1d`: here (N, L, C) is one
    image, so a (K, C) filter would mix the batch.

    >>> x = np.ones((1, 8, 8, 3), np.float32)
    >>> mtlconv.depthwise(x, np.ones((3, 3, 6)), multiplier=2, stride=2, padding="same").shape
    (1, 4, 4, 6)
    """
    geometry = stride, padding, dilation, multiplier, padding_mode
    storage = layout, weights_layout, dtype, device, precision
    return _core.convolve("depthwise", x, w, b, residual, out, geometry, activation, storage)


@keeps_kind
def conv2d(
    x: ArrayLike,
    w: ArrayLike,
    b: ArrayLike | None = None,
    *,
    stride: Pair = 1,
    padding: Padding = "valid",
    dilation: Pair = 1,
    groups: int = 1,
    padding_mode: str = "zeros",
    activation: Activation = None,
    residual: ArrayLike | None = None,
    layout: str = "NHWC",
    weights_layout: str | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    precision: str = "default",
    out: Tensor | Array | None = None,
) -> Tensor | Array:
    """Convolve densely or in groups: activation(conv(x, w) + b + residual).

    x: (N, H, W, I), (H, W, I) or (H, W). A Tensor gives a Tensor, and anything else an array.
    w: (O, KH, KW, I/groups); not flipped.
    b: (O,).
    stride, dilation: an integer or (rows, columns).
    padding: "valid", "same", an integer, (rows, columns) or ((top, bottom), (left, right)).
    padding_mode: "zeros", or "edge", "reflect", "symmetric" or "wrap" as in numpy.pad.
    activation: "relu", "relu6", "sigmoid", "tanh", "silu", "hardswish", "gelu",
        ("leaky_relu", slope), ("prelu", slopes) or ("clamp", low, high).
    residual: an array of the result's shape.
    layout: "NHWC", or "NCHW" for channels first in x, residual and the result.
    weights_layout: "litert" (as above; the default with NHWC), "torch" (the default with NCHW),
        "keras" or "mlx".
    dtype: float32 or float16, for storage and the result. None follows x.
    device: one of `devices()`. None takes a Tensor's, else MTLCONV_DEVICE, else the first.
    precision: "strict" keeps to plain sums of products, so that integers and signs stay exact.
        "default" allows any float32 algorithm, and "fast" also float16 sums for float16 data.
    out: receives the result, and has exactly its kind, shape and type.

    >>> x = np.ones((1, 8, 8, 3), np.float32)
    >>> mtlconv.conv2d(x, np.ones((16, 3, 3, 3)), padding=1, activation="relu").shape
    (1, 8, 8, 16)
    """
    geometry = stride, padding, dilation, groups, padding_mode
    storage = layout, weights_layout, dtype, device, precision
    return _core.convolve("conv2d", x, w, b, residual, out, geometry, activation, storage)


@keeps_kind
def conv_transpose2d(
    x: ArrayLike,
    w: ArrayLike,
    b: ArrayLike | None = None,
    *,
    stride: Pair = 1,
    padding: Padding = "valid",
    dilation: Pair = 1,
    groups: int = 1,
    output_padding: Pair = 0,
    activation: Activation = None,
    residual: ArrayLike | None = None,
    layout: str = "NHWC",
    weights_layout: str | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    precision: str = "default",
    out: Tensor | Array | None = None,
) -> Tensor | Array:
    """Upsample: input pixel i and tap t add to output pixel i*stride + t*dilation - top.

    x: (N, H, W, I), (H, W, I) or (H, W). A Tensor gives a Tensor, and anything else an array.
    w: (O, KH, KW, I/groups).
    b: (O,).
    padding: what is cropped from the output. "same" leaves stride times the input's size.
    output_padding: an integer or (rows, columns), which extends the end of the output.

    The other options are those of `conv2d`.

    >>> x = np.ones((1, 8, 8, 16), np.float32)
    >>> mtlconv.conv_transpose2d(x, np.ones((3, 4, 4, 16)), stride=2, padding="same").shape
    (1, 16, 16, 3)
    """
    geometry = stride, padding, dilation, groups, output_padding
    storage = layout, weights_layout, dtype, device, precision
    return _core.convolve("conv_transpose2d", x, w, b, residual, out, geometry, activation, storage)
