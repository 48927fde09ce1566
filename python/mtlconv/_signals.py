"""The convolutions of signals, as functions and as layers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import _core
from ._layers import Layer
from ._streams import Stream
from ._types import keeps_kind

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from ._core import Tensor
    from ._types import Activation, Array, Axes, Padding


@keeps_kind
def depthwise1d(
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
    layout: str = "NLC",
    weights_layout: str | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    precision: str = "default",
    out: Tensor | Array | None = None,
) -> Tensor | Array:
    """Filter each channel of signals by itself: activation(conv(x, w) + b + residual).

    x: (N, L, C), (L, C) or (L,). A Tensor gives a Tensor, and anything else an array.
    w: (1, K, C*M) or (K, C*M), or one (K,) filter for all channels; not flipped.
    multiplier: M. Output channel c*M + m reads input channel c.

    The other options are those of `conv1d`.

    >>> mtlconv.depthwise1d([1.0, 2, 3, 4], [1, 1], padding="causal").tolist()
    [1.0, 3.0, 5.0, 7.0]
    """
    geometry = stride, padding, dilation, multiplier, padding_mode
    storage = layout, weights_layout, dtype, device, precision
    return _core.convolve("depthwise1d", x, w, b, residual, out, geometry, activation, storage)


@keeps_kind
def conv1d(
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
    layout: str = "NLC",
    weights_layout: str | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    precision: str = "default",
    out: Tensor | Array | None = None,
) -> Tensor | Array:
    """Convolve signals densely or in groups: activation(conv(x, w) + b + residual).

    x: (N, L, I), (L, I) or (L,). A Tensor gives a Tensor, and anything else an array.
    w: (O, K, I/groups); not flipped.
    padding: "valid", "same", an integer, (left, right), or "causal", which is dilation * (K - 1)
        at the start.
    layout: "NLC", or "NCL" for channels first in x, residual and the result.

    The other options are those of `conv2d`.

    >>> mtlconv.conv1d(np.ones((2, 100, 3)), np.ones((16, 5, 3)), stride=2, padding="same").shape
    (2, 50, 16)
    """
    geometry = stride, padding, dilation, groups, padding_mode
    storage = layout, weights_layout, dtype, device, precision
    return _core.convolve("conv1d", x, w, b, residual, out, geometry, activation, storage)


@keeps_kind
def conv_transpose1d(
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
    layout: str = "NLC",
    weights_layout: str | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    precision: str = "default",
    out: Tensor | Array | None = None,
) -> Tensor | Array:
    """Upsample signals: input i and tap t add to output i*stride + t*dilation - left.

    x: (N, L, I), (L, I) or (L,). A Tensor gives a Tensor, and anything else an array.
    w: (O, K, I/groups).
    padding: what is cropped from the output, in the forms of `conv1d`. So "causal" crops the start;
        a codec's causal upsampling is (0, K - stride).

    The other options are those of `conv_transpose2d`, with "NLC" or "NCL" as the layout.

    >>> mtlconv.conv_transpose1d([1.0, 2, 3], [[[1], [1]]], stride=2).tolist()
    [1.0, 1.0, 2.0, 2.0, 3.0, 3.0]
    """
    geometry = stride, padding, dilation, groups, output_padding
    storage = layout, weights_layout, dtype, device, precision
    return _core.convolve("conv_transpose1d", x, w, b, residual, out, geometry, activation, storage)


class Layer1d(Layer):
    def stream(self) -> Stream:
        """Return a new Stream, which runs this layer on a signal that arrives in chunks.

        The layer must be transposed, or padded with zeros by an amount that no length changes.
        """
        return Stream(self)


class Depthwise1d(Layer1d):
    """`depthwise1d` as a layer. `w` is (K, C*M).

    >>> mtlconv.Depthwise1d(np.ones((3, 8)))(np.ones((1, 9, 8))).shape
    (1, 7, 8)
    """

    _op = "depthwise1d"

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
        layout: str = "NLC",
        weights_layout: str | None = None,
        dtype: DTypeLike | None = None,
        device: str | None = None,
        precision: str = "default",
        kernel: str | None = None,
    ) -> None:
        geometry = stride, padding, dilation, multiplier, padding_mode
        storage = layout, weights_layout, dtype, device, precision
        super().__init__(self._op, w, b, geometry, activation, storage, kernel)


class Conv1d(Layer1d):
    """`conv1d` as a layer. `w` is (O, K, I/groups).

    >>> mtlconv.Conv1d(np.ones((4, 3, 8)))(np.ones((1, 9, 8))).shape
    (1, 7, 4)
    """

    _op = "conv1d"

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
        layout: str = "NLC",
        weights_layout: str | None = None,
        dtype: DTypeLike | None = None,
        device: str | None = None,
        precision: str = "default",
        kernel: str | None = None,
    ) -> None:
        geometry = stride, padding, dilation, groups, padding_mode
        storage = layout, weights_layout, dtype, device, precision
        super().__init__(self._op, w, b, geometry, activation, storage, kernel)


class ConvTranspose1d(Layer1d):
    """`conv_transpose1d` as a layer. `w` is (O, K, I/groups).

    >>> mtlconv.ConvTranspose1d(np.ones((4, 3, 8)))(np.ones((1, 9, 8))).shape
    (1, 11, 4)
    """

    _op = "conv_transpose1d"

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
        layout: str = "NLC",
        weights_layout: str | None = None,
        dtype: DTypeLike | None = None,
        device: str | None = None,
        precision: str = "default",
        kernel: str | None = None,
    ) -> None:
        geometry = stride, padding, dilation, groups, output_padding
        storage = layout, weights_layout, dtype, device, precision
        super().__init__(self._op, w, b, geometry, activation, storage, kernel)
