"""What goes between convolutions, with the names and arguments of the Python array API.

With a Tensor among its operands, a function queues its work and returns a Tensor; otherwise it
returns a finished array. Arrays and numbers take the Tensors' type and device. Operands broadcast
as in numpy, with up to 6 axes. Each function also takes `dtype=` and `device=`, as a layer does.

>>> t = mtlconv.to_device(np.ones((1, 4, 4, 8)))
>>> (t * mtlconv.ops.sigmoid(mtlconv.ops.mean(t, axis=(1, 2), keepdims=True))).shape
(1, 4, 4, 8)
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from . import _core
from ._arrays import real
from ._core import Tensor
from ._types import follows_tensors, keeps_kind

if TYPE_CHECKING:
    from collections.abc import Iterable

    from numpy.typing import ArrayLike, DTypeLike
    from typing_extensions import Unpack

    from ._types import Activation, Axes, Padding, Pair, Result, Shape, Storage

__all__ = [
    "abs",
    "activation",
    "add",
    "astype",
    "avg_pool",
    "broadcast_to",
    "clip",
    "concat",
    "depth_to_space",
    "divide",
    "elu",
    "equal",
    "erf",
    "exp",
    "expand_dims",
    "greater",
    "group_norm",
    "layer_norm",
    "leaky_relu",
    "less",
    "log",
    "log_softmax",
    "matmul",
    "max",
    "max_pool",
    "maximum",
    "mean",
    "min",
    "minimum",
    "multiply",
    "negative",
    "pad",
    "permute_dims",
    "pow",
    "reshape",
    "resize",
    "sample",
    "sigmoid",
    "softmax",
    "softplus",
    "space_to_depth",
    "sqrt",
    "squeeze",
    "subtract",
    "sum",
    "take",
    "tanh",
    "tile",
    "trunc",
    "vector_norm",
    "where",
]


def _apply(
    op: str,
    operands: tuple[object, ...],
    options: dict[str, Any],
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    **others: object,
) -> Result:
    if others:
        raise TypeError(f"{op}() got an unexpected keyword argument {next(iter(others))!r}")
    return _core.apply(op, operands, options, dtype, device)


def _norm(
    op: str, x: object, scale: object, shift: object, options: dict[str, Any], storage: Storage
) -> Result:
    operands = x, *(factor for factor in (scale, shift) if factor is not None)
    given = {"has_scale": scale is not None, "has_shift": shift is not None}
    return _apply(op, operands, options | given, **storage)


@follows_tensors
def add(x1: ArrayLike, x2: ArrayLike, /, **storage: Unpack[Storage]) -> Result:
    """Return x1 + x2."""
    return _apply("add", (x1, x2), {}, **storage)


@follows_tensors
def subtract(x1: ArrayLike, x2: ArrayLike, /, **storage: Unpack[Storage]) -> Result:
    """Return x1 - x2."""
    return _apply("subtract", (x1, x2), {}, **storage)


@follows_tensors
def multiply(x1: ArrayLike, x2: ArrayLike, /, **storage: Unpack[Storage]) -> Result:
    """Return x1 * x2."""
    return _apply("multiply", (x1, x2), {}, **storage)


@follows_tensors
def divide(x1: ArrayLike, x2: ArrayLike, /, **storage: Unpack[Storage]) -> Result:
    """Return x1 / x2."""
    return _apply("divide", (x1, x2), {}, **storage)


@follows_tensors
def pow(x1: ArrayLike, x2: ArrayLike, /, **storage: Unpack[Storage]) -> Result:
    """Return x1 ** x2."""
    return _apply("pow", (x1, x2), {}, **storage)


@follows_tensors
def maximum(x1: ArrayLike, x2: ArrayLike, /, **storage: Unpack[Storage]) -> Result:
    """Return the larger of each pair, or NaN if either is."""
    return _apply("maximum", (x1, x2), {}, **storage)


@follows_tensors
def minimum(x1: ArrayLike, x2: ArrayLike, /, **storage: Unpack[Storage]) -> Result:
    """Return the smaller of each pair, or NaN if either is."""
    return _apply("minimum", (x1, x2), {}, **storage)


@follows_tensors
def equal(x1: ArrayLike, x2: ArrayLike, /, **storage: Unpack[Storage]) -> Result:
    """Return 1 where x1 == x2, and 0 elsewhere."""
    return _apply("equal", (x1, x2), {}, **storage)


@follows_tensors
def less(x1: ArrayLike, x2: ArrayLike, /, **storage: Unpack[Storage]) -> Result:
    """Return 1 where x1 < x2, and 0 elsewhere."""
    return _apply("less", (x1, x2), {}, **storage)


@follows_tensors
def greater(x1: ArrayLike, x2: ArrayLike, /, **storage: Unpack[Storage]) -> Result:
    """Return 1 where x1 > x2, and 0 elsewhere."""
    return _apply("greater", (x1, x2), {}, **storage)


@follows_tensors
def matmul(x1: ArrayLike, x2: ArrayLike, /, **storage: Unpack[Storage]) -> Result:
    """Return x1 @ x2. In a model, a constant matrix x2 is packed once, as a layer's weights are."""
    return _apply("matmul", (x1, x2), {}, **storage)


@follows_tensors
def where(
    condition: ArrayLike, x1: ArrayLike, x2: ArrayLike, /, **storage: Unpack[Storage]
) -> Result:
    """Return x1 where `condition` is not 0, and x2 elsewhere."""
    if not isinstance(condition, Tensor):
        # As 1 or 0, in a type that leaves the result's to x1 and x2.
        are_numbers = isinstance(x1, int | float) and isinstance(x2, int | float)
        condition = real("where", "condition", condition) != 0
        condition = np.asarray(condition, np.float32 if are_numbers else np.float16)
    return _apply("where", (condition, x1, x2), {}, **storage)


@keeps_kind
def clip(
    x: ArrayLike,
    /,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
    **storage: Unpack[Storage],
) -> Result:
    """Return minimum(maximum(x, min), max), where None is no bound."""
    bounds = -np.inf if min is None else min, np.inf if max is None else max
    return _apply("clip", (x, *bounds), {}, **storage)


@keeps_kind
def negative(x: ArrayLike, /, **storage: Unpack[Storage]) -> Result:
    """Return -x."""
    return _apply("negative", (x,), {}, **storage)


@keeps_kind
def abs(x: ArrayLike, /, **storage: Unpack[Storage]) -> Result:
    """Return the magnitude of each element."""
    return _apply("abs", (x,), {}, **storage)


@keeps_kind
def trunc(x: ArrayLike, /, **storage: Unpack[Storage]) -> Result:
    """Round each element towards zero."""
    return _apply("trunc", (x,), {}, **storage)


@keeps_kind
def sqrt(x: ArrayLike, /, **storage: Unpack[Storage]) -> Result:
    """Return the square root of each element."""
    return _apply("sqrt", (x,), {}, **storage)


@keeps_kind
def exp(x: ArrayLike, /, **storage: Unpack[Storage]) -> Result:
    """Return e to the power of each element."""
    return _apply("exp", (x,), {}, **storage)


@keeps_kind
def log(x: ArrayLike, /, **storage: Unpack[Storage]) -> Result:
    """Return the natural logarithm of each element."""
    return _apply("log", (x,), {}, **storage)


@keeps_kind
def tanh(x: ArrayLike, /, **storage: Unpack[Storage]) -> Result:
    """Return the hyperbolic tangent of each element."""
    return _apply("tanh", (x,), {}, **storage)


@keeps_kind
def sigmoid(x: ArrayLike, /, **storage: Unpack[Storage]) -> Result:
    """Return 1 / (1 + exp(-x))."""
    return _apply("sigmoid", (x,), {}, **storage)


@keeps_kind
def erf(x: ArrayLike, /, **storage: Unpack[Storage]) -> Result:
    """Return the error function of each element."""
    return _apply("erf", (x,), {}, **storage)


@keeps_kind
def softplus(x: ArrayLike, /, **storage: Unpack[Storage]) -> Result:
    """Return log(1 + exp(x)), without overflow."""
    return _apply("softplus", (x,), {}, **storage)


@keeps_kind
def leaky_relu(x: ArrayLike, /, slope: ArrayLike = 0.01, **storage: Unpack[Storage]) -> Result:
    """Return x * slope where x is negative, and x elsewhere. The two broadcast."""
    return _apply("leaky_relu", (x, slope), {}, **storage)


@keeps_kind
def elu(x: ArrayLike, /, alpha: ArrayLike = 1.0, **storage: Unpack[Storage]) -> Result:
    """Return (exp(x) - 1) * alpha where x is negative, and x elsewhere."""
    return _apply("elu", (x, alpha), {}, **storage)


@keeps_kind
def activation(x: ArrayLike, /, kind: Activation, **storage: Unpack[Storage]) -> Result:
    """Apply one of a layer's `activation` values, with the last axis as the channels."""
    return _apply("activation", (x,), {"kind": kind}, **storage)


@keeps_kind
def sum(
    x: ArrayLike, /, axis: Axes | None = None, *, keepdims: bool = False, **storage: Unpack[Storage]
) -> Result:
    """Sum over some axes, by default all, in float32."""
    return _apply("sum", (x,), {"axis": axis, "keepdims": keepdims}, **storage)


@keeps_kind
def mean(
    x: ArrayLike, /, axis: Axes | None = None, *, keepdims: bool = False, **storage: Unpack[Storage]
) -> Result:
    """Average over some axes, by default all, in float32."""
    return _apply("mean", (x,), {"axis": axis, "keepdims": keepdims}, **storage)


@keeps_kind
def max(
    x: ArrayLike, /, axis: Axes | None = None, *, keepdims: bool = False, **storage: Unpack[Storage]
) -> Result:
    """Return the largest value along some axes, by default all, or NaN if any is."""
    return _apply("max", (x,), {"axis": axis, "keepdims": keepdims}, **storage)


@keeps_kind
def min(
    x: ArrayLike, /, axis: Axes | None = None, *, keepdims: bool = False, **storage: Unpack[Storage]
) -> Result:
    """Return the smallest value along some axes, by default all, or NaN if any is."""
    return _apply("min", (x,), {"axis": axis, "keepdims": keepdims}, **storage)


@keeps_kind
def vector_norm(
    x: ArrayLike, /, axis: Axes | None = None, *, keepdims: bool = False, **storage: Unpack[Storage]
) -> Result:
    """Return the root of the sum of squares over some axes, by default all, in float32."""
    return _apply("vector_norm", (x,), {"axis": axis, "keepdims": keepdims}, **storage)


@keeps_kind
def softmax(x: ArrayLike, /, axis: int = -1, **storage: Unpack[Storage]) -> Result:
    """Return exp(x) over its sum along an axis."""
    return _apply("softmax", (x,), {"axis": axis}, **storage)


@keeps_kind
def log_softmax(x: ArrayLike, /, axis: int = -1, **storage: Unpack[Storage]) -> Result:
    """Return the logarithm of `softmax`, without its underflow."""
    return _apply("log_softmax", (x,), {"axis": axis}, **storage)


@keeps_kind
def layer_norm(
    x: ArrayLike,
    /,
    scale: ArrayLike | None = None,
    shift: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
    **storage: Unpack[Storage],
) -> Result:
    """Standardize along the last axis. `scale` and `shift` have one value for each channel."""
    return _norm("layer_norm", x, scale, shift, {"eps": eps}, storage)


@keeps_kind
def group_norm(
    x: ArrayLike,
    /,
    groups: int,
    scale: ArrayLike | None = None,
    shift: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
    **storage: Unpack[Storage],
) -> Result:
    """Standardize each group of channels of each item of (N, ..., C), then scale and shift.

    With a group for each channel, this is an instance norm.
    """
    return _norm("group_norm", x, scale, shift, {"eps": eps, "groups": groups}, storage)


@keeps_kind
def reshape(
    x: ArrayLike, /, shape: Axes, *, copy: bool | None = None, **storage: Unpack[Storage]
) -> Result:
    """Give x another shape, in which one size may be -1. Without `copy`, a Tensor is shared."""
    if copy and isinstance(x, Tensor):
        x = astype(x, x.dtype)
    return _apply("reshape", (x,), {"shape": shape}, **storage)


@keeps_kind
def squeeze(x: ArrayLike, /, axis: Axes | None = None, **storage: Unpack[Storage]) -> Result:
    """Drop axes of size 1, by default all. A Tensor shares its memory."""
    return _apply("squeeze", (x,), {"axis": axis}, **storage)


@keeps_kind
def expand_dims(x: ArrayLike, /, axis: Axes = 0, **storage: Unpack[Storage]) -> Result:
    """Insert axes of size 1. A Tensor shares its memory."""
    return _apply("expand_dims", (x,), {"axis": axis}, **storage)


@keeps_kind
def permute_dims(x: ArrayLike, /, axes: Shape, **storage: Unpack[Storage]) -> Result:
    """Copy x with its axes in this order."""
    return _apply("permute_dims", (x,), {"axes": axes}, **storage)


@keeps_kind
def broadcast_to(x: ArrayLike, /, shape: Axes, **storage: Unpack[Storage]) -> Result:
    """Copy x, repeated along its axes of size 1."""
    return _apply("broadcast_to", (x,), {"shape": shape}, **storage)


@keeps_kind
def tile(x: ArrayLike, /, repetitions: Axes, **storage: Unpack[Storage]) -> Result:
    """Copy x, repeated whole along each axis."""
    return _apply("tile", (x,), {"repetitions": repetitions}, **storage)


@keeps_kind
def astype(
    x: ArrayLike, dtype: DTypeLike, /, *, copy: bool = True, device: str | None = None
) -> Result:
    """Copy x as float32 or float16. With `copy=False`, a Tensor of that type is returned itself."""
    if not copy and isinstance(x, Tensor) and x.dtype == dtype and device in (None, x.device):
        return x
    return _apply("astype", (x,), {"dtype": dtype}, device=device)


@follows_tensors
def concat(
    arrays: Iterable[ArrayLike], /, axis: int | None = 0, **storage: Unpack[Storage]
) -> Result:
    """Join arrays along an axis. With None they are flattened first."""
    if axis is None:
        arrays = [x.reshape(-1) if isinstance(x, Tensor) else np.ravel(x) for x in arrays]
    return _apply("concat", tuple(arrays), {"axis": 0 if axis is None else axis}, **storage)


@keeps_kind
def take(
    x: ArrayLike, indices: ArrayLike, /, axis: int | None = None, **storage: Unpack[Storage]
) -> Result:
    """Gather along an axis, by one axis of integers from the host. With None, x is flattened."""
    if axis is None:
        x = x.reshape(-1) if isinstance(x, Tensor) else np.ravel(x)
    if np.ndim(indices) != 1:
        raise ValueError(f"take: indices must have one axis, but has shape {np.shape(indices)}")
    options = {"indices": np.asarray(indices).tolist(), "axis": 0 if axis is None else axis}
    return _apply("take", (x,), options, **storage)


@keeps_kind
def pad(
    x: ArrayLike,
    /,
    widths: ArrayLike,
    mode: str = "zeros",
    value: float = 0,
    **storage: Unpack[Storage],
) -> Result:
    """Pad by numpy.pad's widths, in one of a layer's padding modes. "zeros" fills with `value`.

    >>> mtlconv.ops.pad(np.arange(3), (1, 2), "reflect").tolist()
    [1.0, 0.0, 1.0, 2.0, 1.0, 0.0]
    """
    rank = x.ndim if isinstance(x, Tensor) else np.ndim(x)
    try:
        pairs = np.broadcast_to(widths, (rank, 2))
    except ValueError:
        raise ValueError(
            f"pad: widths must be an integer, (before, after) or such a pair for each of the "
            f"{rank} axes of x, but is {widths!r:.100}"
        ) from None
    options = {"widths": pairs.ravel().tolist(), "mode": mode, "value": value}
    return _apply("pad", (x,), options, **storage)


@keeps_kind
def max_pool(
    x: ArrayLike,
    /,
    size: Pair,
    *,
    stride: Pair | None = None,
    padding: Padding = "valid",
    dilation: Pair = 1,
    ceil_mode: bool = False,
    **storage: Unpack[Storage],
) -> Result:
    """Return the largest value in each window of (N, H, W, C), (H, W, C) or (H, W).

    stride: by default the window's size.
    padding: as a layer's. It never wins.
    ceil_mode: keeps a last window that is only partly filled, unless it would start in the padding.

    >>> mtlconv.ops.max_pool(np.ones((1, 9, 9, 4)), 3, stride=2, padding="same").shape
    (1, 5, 5, 4)
    """
    return _apply(
        "max_pool",
        (x,),
        {
            "size": size,
            "stride": stride,
            "padding": padding,
            "dilation": dilation,
            "ceil_mode": ceil_mode,
        },
        **storage,
    )


@keeps_kind
def avg_pool(
    x: ArrayLike,
    /,
    size: Pair,
    *,
    stride: Pair | None = None,
    padding: Padding = "valid",
    dilation: Pair = 1,
    ceil_mode: bool = False,
    count_padding: bool = False,
    **storage: Unpack[Storage],
) -> Result:
    """Average each window, as `max_pool` lays them. With `count_padding` the padding is zeros."""
    return _apply(
        "avg_pool",
        (x,),
        {
            "size": size,
            "stride": stride,
            "padding": padding,
            "dilation": dilation,
            "ceil_mode": ceil_mode,
            "count_padding": count_padding,
        },
        **storage,
    )


@keeps_kind
def resize(
    x: ArrayLike,
    /,
    size: Pair,
    *,
    mode: str = "linear",
    coordinates: str = "half_pixel",
    rounding: str = "round_prefer_floor",
    scale: tuple[float, float] | None = None,
    **storage: Unpack[Storage],
) -> Result:
    """Resize images to (rows, columns), with the names and meanings of ONNX's Resize.

    mode: "linear" or "nearest".
    coordinates: "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
        "asymmetric" or "tf_half_pixel_for_nn".
    rounding: for "nearest", "round_prefer_floor", "round_prefer_ceil", "floor" or "ceil".
    scale: of the rows and the columns, where that is not just the ratio of the sizes.
    """
    row_scale, column_scale = (0, 0) if scale is None else scale
    rules = {"mode": mode, "coordinates": coordinates, "rounding": rounding}
    sizes = {"size": size, "row_scale": row_scale, "column_scale": column_scale}
    return _apply("resize", (x,), rules | sizes, **storage)


@keeps_kind
def sample(
    x: ArrayLike,
    /,
    rows: ArrayLike,
    columns: ArrayLike,
    *,
    mode: str = "linear",
    **storage: Unpack[Storage],
) -> Result:
    """Read images at these rows and columns, clamped to the image. "nearest" rounds them down."""
    return _apply("sample", (x,), {"rows": rows, "columns": columns, "mode": mode}, **storage)


@keeps_kind
def depth_to_space(
    x: ArrayLike, /, block: int, mode: str = "DCR", **storage: Unpack[Storage]
) -> Result:
    """Spread the channels of images over blocks of pixels, in the order "DCR" or "CRD"."""
    return _apply("depth_to_space", (x,), {"block": block, "mode": mode}, **storage)


@keeps_kind
def space_to_depth(
    x: ArrayLike, /, block: int, mode: str = "DCR", **storage: Unpack[Storage]
) -> Result:
    """Undo `depth_to_space`."""
    return _apply("space_to_depth", (x,), {"block": block, "mode": mode}, **storage)
