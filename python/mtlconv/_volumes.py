"""The convolutions of volumes, as functions and as layers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import _core
from ._layers import Layer
from ._types import keeps_kind

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from ._core import Tensor
    from ._types import Activation, Array, Axes, Padding


@keeps_kind
def depthwise3d(
    x: ArrayLike,
    w: ArrayLike,
    b: ArrayLike | None = None,
    *,
    stride: Axes = 1,
    padding: Padding = "valid",
    dilation: Axes = 1,
    multiplier: int = 1,
    padding_mode: str = "zeros",
    activation: Activation = None,
    residual: ArrayLike | None = None,
    layout: str = "NDHWC",
    weights_layout: str | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    precision: str = "default",
    out: Tensor | Array | None = None,
) -> Tensor | Array:
    """Filter each channel of volumes by itself: activation(conv(x, w) + b + residual).

    x: (N, D, H, W, C), (D, H, W, C) or (D, H, W).
    w: (1, KD, KH, KW, C*M) or (KD, KH, KW, C*M), or one (KD, KH, KW) filter for all channels.
    multiplier: M. Output channel c*M + m reads input channel c.

    The other options are those of `conv3d`.

    >>> mtlconv.depthwise3d(np.ones((4, 8, 8)), np.ones((3, 3, 3)), padding="same").shape
    (4, 8, 8)
    """
    geometry = stride, padding, dilation, multiplier, padding_mode
    storage = layout, weights_layout, dtype, device, precision
    return _core.convolve("depthwise3d", x, w, b, residual, out, geometry, activation, storage)


@keeps_kind
def conv3d(
    x: ArrayLike,
    w: ArrayLike,
    b: ArrayLike | None = None,
    *,
    stride: Axes = 1,
    padding: Padding = "valid",
    dilation: Axes = 1,
    groups: int = 1,
    padding_mode: str = "zeros",
    activation: Activation = None,
    residual: ArrayLike | None = None,
    layout: str = "NDHWC",
    weights_layout: str | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    precision: str = "default",
    out: Tensor | Array | None = None,
) -> Tensor | Array:
    """Convolve volumes densely or in groups: activation(conv(x, w) + b + residual).

    x: (N, D, H, W, I), (D, H, W, I) or (D, H, W).
    w: (O, KD, KH, KW, I/groups); not flipped.
    stride, dilation: an integer or (planes, rows, columns).
    padding: "valid", "same", an integer, or for each of those axes an integer or (before, after).
    layout: "NDHWC", or "NCDHW" for channels first in x, residual and the result.

    The other options are those of `conv2d`.

    >>> x = np.ones((1, 4, 8, 8, 3), np.float32)
    >>> mtlconv.conv3d(x, np.ones((16, 3, 3, 3, 3)), stride=(1, 2, 2), padding=1).shape
    (1, 4, 4, 4, 16)
    """
    geometry = stride, padding, dilation, groups, padding_mode
    storage = layout, weights_layout, dtype, device, precision
    return _core.convolve("conv3d", x, w, b, residual, out, geometry, activation, storage)


@keeps_kind
def conv_transpose3d(
    x: ArrayLike,
    w: ArrayLike,
    b: ArrayLike | None = None,
    *,
    stride: Axes = 1,
    padding: Padding = "valid",
    dilation: Axes = 1,
    groups: int = 1,
    output_padding: Axes = 0,
    activation: Activation = None,
    residual: ArrayLike | None = None,
    layout: str = "NDHWC",
    weights_layout: str | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    precision: str = "default",
    out: Tensor | Array | None = None,
) -> Tensor | Array:
    """Upsample volumes: on each axis, input i and tap t add to i*stride + t*dilation - before.

    x: (N, D, H, W, I), (D, H, W, I) or (D, H, W).
    w: (O, KD, KH, KW, I/groups).

    The other options are those of `conv_transpose2d`, in the forms of `conv3d`.

    >>> x = np.ones((1, 4, 8, 8, 16), np.float32)
    >>> mtlconv.conv_transpose3d(x, np.ones((3, 2, 2, 2, 16)), stride=2).shape
    (1, 8, 16, 16, 3)
    """
    geometry = stride, padding, dilation, groups, output_padding
    storage = layout, weights_layout, dtype, device, precision
    return _core.convolve("conv_transpose3d", x, w, b, residual, out, geometry, activation, storage)


class Depthwise3d(Layer):
    """`depthwise3d` as a layer. `w` is (KD, KH, KW, C*M).

    >>> mtlconv.Depthwise3d(np.ones((3, 3, 3, 8)))(np.ones((1, 9, 9, 9, 8))).shape
    (1, 7, 7, 7, 8)
    """

    _op = "depthwise3d"

    def __init__(
        self,
        w: ArrayLike,
        b: ArrayLike | None = None,
        *,
        stride: Axes = 1,
        padding: Padding = "valid",
        dilation: Axes = 1,
        multiplier: int = 1,
        padding_mode: str = "zeros",
        activation: Activation = None,
        layout: str = "NDHWC",
        weights_layout: str | None = None,
        dtype: DTypeLike | None = None,
        device: str | None = None,
        precision: str = "default",
        kernel: str | None = None,
    ) -> None:
        geometry = stride, padding, dilation, multiplier, padding_mode
        storage = layout, weights_layout, dtype, device, precision
        super().__init__(self._op, w, b, geometry, activation, storage, kernel)


class Conv3d(Layer):
    """`conv3d` as a layer. `w` is (O, KD, KH, KW, I/groups).

    >>> mtlconv.Conv3d(np.ones((4, 3, 3, 3, 8)))(np.ones((1, 9, 9, 9, 8))).shape
    (1, 7, 7, 7, 4)
    """

    _op = "conv3d"

    def __init__(
        self,
        w: ArrayLike,
        b: ArrayLike | None = None,
        *,
        stride: Axes = 1,
        padding: Padding = "valid",
        dilation: Axes = 1,
        groups: int = 1,
        padding_mode: str = "zeros",
        activation: Activation = None,
        layout: str = "NDHWC",
        weights_layout: str | None = None,
        dtype: DTypeLike | None = None,
        device: str | None = None,
        precision: str = "default",
        kernel: str | None = None,
    ) -> None:
        geometry = stride, padding, dilation, groups, padding_mode
        storage = layout, weights_layout, dtype, device, precision
        super().__init__(self._op, w, b, geometry, activation, storage, kernel)


class ConvTranspose3d(Layer):
    """`conv_transpose3d` as a layer. `w` is (O, KD, KH, KW, I/groups).

    >>> mtlconv.ConvTranspose3d(np.ones((4, 3, 3, 3, 8)))(np.ones((1, 9, 9, 9, 8))).shape
    (1, 11, 11, 11, 4)
    """

    _op = "conv_transpose3d"

    def __init__(
        self,
        w: ArrayLike,
        b: ArrayLike | None = None,
        *,
        stride: Axes = 1,
        padding: Padding = "valid",
        dilation: Axes = 1,
        groups: int = 1,
        output_padding: Axes = 0,
        activation: Activation = None,
        layout: str = "NDHWC",
        weights_layout: str | None = None,
        dtype: DTypeLike | None = None,
        device: str | None = None,
        precision: str = "default",
        kernel: str | None = None,
    ) -> None:
        geometry = stride, padding, dilation, groups, output_padding
        storage = layout, weights_layout, dtype, device, precision
        super().__init__(self._op, w, b, geometry, activation, storage, kernel)
