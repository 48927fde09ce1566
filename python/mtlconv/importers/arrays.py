"""`ops` for values that may be constants, which are folded on the host and keep their types."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import ops
from .._core import Tensor
from .._models import trace
from .limits import check_shape, reserve

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from .parameters import Array, Operator, Value


def is_traced(*values: Value) -> bool:
    return any(isinstance(x, Tensor) for x in values)


def reserve_work(multiplies: int) -> None:
    """Folding is bounded in time as well."""
    reserve([multiplies // 256])


def computed(function: Callable[[Tensor], Value], x: Value) -> Value:
    """Apply a function of layers and ops, which numpy lacks. A constant is folded by the CPU."""
    if is_traced(x):
        return function(x)
    reserve(x.shape)
    if x.dtype.kind in "iu" and np.any(x.astype(np.float32) != x.astype(np.float64)):
        raise ValueError("it would round integers that float32 does not hold")
    model = trace(function, device="cpu", precision="strict")
    reserve(model.output_shapes(x.shape)[0])
    return model(x).astype(x.dtype, copy=False)


def _elementwise(traced: Operator, exact: Operator) -> Operator:
    def apply(*operands: Value) -> Value:
        if is_traced(*operands):
            return traced(*operands)
        arrays = [x for x in operands if not isinstance(x, int | float)]
        reserve(np.broadcast_shapes(*(x.shape for x in arrays)), max(x.itemsize for x in arrays))
        return exact(*operands)

    return apply


def _quotient(a: Value, b: Array) -> Value:
    """Integers round towards zero."""
    return (a - np.fmod(a, b)) // b if np.result_type(a, b).kind in "iu" else a / b


def _floor(x: Tensor) -> Value:
    whole = ops.trunc(x)
    return whole - ops.less(x, whole)


def _power(a: Array, b: Array) -> Value:
    return np.power(a if np.all(b >= 0) else a.astype(np.float64), b).astype(a.dtype)


add = _elementwise(ops.add, np.add)
subtract = _elementwise(ops.subtract, np.subtract)
multiply = _elementwise(ops.multiply, np.multiply)
divide = _elementwise(ops.divide, _quotient)
power = _elementwise(ops.pow, _power)
maximum = _elementwise(ops.maximum, np.maximum)
minimum = _elementwise(ops.minimum, np.minimum)
equal = _elementwise(ops.equal, np.equal)
less = _elementwise(ops.less, np.less)
greater = _elementwise(ops.greater, np.greater)
where = _elementwise(ops.where, np.where)
negative = _elementwise(ops.negative, np.negative)
absolute = _elementwise(ops.abs, np.abs)
sqrt = _elementwise(ops.sqrt, np.sqrt)
exp = _elementwise(ops.exp, np.exp)
log = _elementwise(ops.log, np.log)
tanh = _elementwise(ops.tanh, np.tanh)
floor = _elementwise(_floor, np.floor)
leaky_relu = _elementwise(ops.leaky_relu, lambda x, slope: np.where(x < 0, x * slope, x))


def unary(function: Operator) -> Operator:
    return lambda x, /: function(x)


def binary(function: Operator) -> Operator:
    return lambda a, b, /: function(a, b)


def clip(x: Value, low: Value, high: Value) -> Value:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def activation(kind: str) -> Operator:
    return lambda x, /: computed(lambda t: ops.activation(t, kind), x)


def gelu(x: Value, is_approximate: bool) -> Value:
    if not is_approximate:
        return activation("gelu")(x)
    # (1 + tanh(u)) / 2 is sigmoid(2u).
    root = 2 * math.sqrt(2 / math.pi)
    return computed(lambda t: ops.sigmoid((t * t * (0.044715 * root) + root) * t) * t, x)


def cast(x: Value, dtype: np.dtype[Any]) -> Value:
    """A traced value gets the other type's numbers, but is stored as before."""
    if not is_traced(x):
        reserve(x.shape, dtype.itemsize)
        return widened(x.astype(dtype))
    if dtype.kind == "f":
        return x.astype(dtype).astype(x.dtype) if dtype.itemsize < x.dtype.itemsize else x
    if dtype.kind == "b":
        return 1 - ops.equal(x, 0)
    x = ops.trunc(x)
    if dtype.itemsize > 2:
        return x
    turns = (x - int(np.iinfo(dtype).min)) / 256**dtype.itemsize
    return x - floor(turns) * 256**dtype.itemsize


def whole_quotient(x: Tensor) -> Tensor:
    """Lift a quotient of integers, which may be a few bits short, before it is truncated."""
    return x * (1 + 2**-21)


def widened(x: Array) -> Array:
    return x.astype(np.float32) if x.dtype == np.float16 else x


def axis_index(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axis_indices(axes: Sequence[int], rank: int) -> list[int]:
    indices = [axis_index(axis, rank) for axis in axes]
    if len(set(indices)) < len(indices):
        raise ValueError(f"the axes {indices} name one twice")
    return indices


def reduce(kind: str, x: Value, axes: Sequence[int], keepdims: bool) -> Value:
    """`kind` is "sum", "mean", "max", "min" or "vector_norm"."""
    axis = tuple(axis_indices(axes, x.ndim))
    if is_traced(x) and x.size:
        return getattr(ops, kind)(x, axis, keepdims=keepdims)
    x = np.empty(x.shape, np.float32) if is_traced(x) else x
    reserve([max(size, 1) for size in x.shape], x.itemsize)
    if kind in ("max", "min"):
        empty = {"initial": np.inf if kind == "min" else -np.inf} if x.dtype.kind == "f" else {}
        return getattr(np, kind)(x, axis, keepdims=keepdims, **empty)
    wide = np.float64 if x.dtype.kind == "f" else np.int64
    total = np.sum(x * x if kind == "vector_norm" else x, axis, wide, keepdims=keepdims)
    if kind == "mean":
        total = _quotient(total, np.array(math.prod(x.shape[i] for i in axis)))
    return (np.sqrt(total) if kind == "vector_norm" else total).astype(x.dtype)


def matmul(a: Value, b: Value) -> Value:
    if is_traced(a, b):
        return ops.matmul(a, b)
    columns = b.shape[-1:] if b.ndim > 1 else ()
    shape = *np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns
    reserve(shape, a.itemsize)
    # numpy's products of integers are plain loops.
    reserve_work(math.prod(shape) * a.shape[-1] * (1 if a.dtype.kind == "f" else 32))
    return a @ b


def reshape(x: Value, shape: Sequence[int]) -> Value:
    if min(shape, default=0) < -1:
        raise ValueError(f"the shape {tuple(shape)} has a negative size")
    if not is_traced(x) and not x.flags.c_contiguous:
        reserve(x.shape, x.itemsize)
    return x.reshape(tuple(shape))


def squeeze(x: Value, axes: Sequence[int] | None) -> Value:
    """Without axes it drops all of size 1."""
    axis = tuple({axis_index(axis, x.ndim) for axis in axes}) if axes else None
    return (ops.squeeze if is_traced(x) else np.squeeze)(x, axis)


def expand_dims(x: Value, axes: Sequence[int]) -> Value:
    return (ops.expand_dims if is_traced(x) else np.expand_dims)(x, tuple(axes))


def transpose(x: Value, axes: Sequence[int]) -> Value:
    return ops.permute_dims(x, tuple(axes)) if is_traced(x) else x.transpose(axes)


def transpose_matrices(x: Value) -> Value:
    return transpose(x, [*range(x.ndim - 2), -1, -2])


def broadcast_to(x: Value, shape: Sequence[int]) -> Value:
    if is_traced(x):
        return ops.broadcast_to(x, shape)
    reserve(shape, x.itemsize)
    return np.broadcast_to(x, shape)


def tile(x: Value, repeats: Sequence[int]) -> Value:
    if len(repeats) != x.ndim or min(repeats, default=0) < 0:
        raise ValueError(f"the repeats {repeats} do not suit shape {x.shape}")
    if is_traced(x):
        return ops.tile(x, repeats)
    shape = [size * times for size, times in zip(x.shape, repeats, strict=True)]
    reserve(shape, x.itemsize)
    return np.tile(x, repeats) if all(shape) else np.empty(shape, x.dtype)


def concat(parts: Sequence[Value], axis: int) -> Value:
    # Exporters join empty lists of any rank to others.
    parts = [x for x in parts if x.shape != (0,)] or parts
    if is_traced(*parts):
        return ops.concat(parts, axis)
    reserve([sum(x.size for x in parts)], parts[0].itemsize)
    return np.concatenate(parts, axis)


def along(x: Value, axis: int, key: int | slice) -> Value:
    return x[(slice(None),) * axis_index(axis, x.ndim) + (key, ...)]


def split(x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    if min(sizes) < 0 or sum(sizes) != x.shape[axis_index(axis, x.ndim)]:
        raise ValueError(f"{sizes!r:.100} do not add up to axis {axis} of shape {x.shape}")
    bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [along(x, axis, slice(*pair)) for pair in bounds]


def take(x: Value, indices: Array, axis: int) -> Value:
    axis = axis_index(axis, x.ndim)
    size = x.shape[axis]
    if indices.dtype.kind not in "iu" or np.any(indices < -size) or np.any(indices >= size):
        raise ValueError(f"the indices must be integers within axis {axis} of shape {x.shape}")
    shape = *x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]
    if not is_traced(x):
        reserve(shape, x.itemsize)
        return np.take(x, indices, axis)
    if indices.size == 1:
        return along(x, axis, indices.item()).reshape(shape)
    reserve(indices.shape, 48)  # They pass through a list.
    return ops.take(x, indices.ravel(), axis).reshape(shape)


def pad(x: Value, widths: Sequence[Sequence[int]], mode: str, value: float = 0) -> Value:
    """With numpy's modes. Negative widths crop, before the others pad."""
    if len(widths) != x.ndim:
        raise ValueError(f"there are {len(widths)} pairs of widths for shape {x.shape}")
    if any(min(pair) < 0 for pair in widths):
        kept = [(max(-a, 0), n - max(-b, 0)) for n, (a, b) in zip(x.shape, widths, strict=True)]
        if any(start > end for start, end in kept):
            raise ValueError(f"the widths {widths} crop more than all of shape {x.shape}")
        x = x[tuple(slice(*bounds) for bounds in kept)]
        widths = [(max(before, 0), max(after, 0)) for before, after in widths]
    if not any(map(any, widths)):
        return x
    if is_traced(x):
        return ops.pad(x, widths, "zeros" if mode == "constant" else mode, value)
    reserve([size + sum(pair) for size, pair in zip(x.shape, widths, strict=True)], x.itemsize)
    options: Any = {"mode": mode} | ({"constant_values": value} if mode == "constant" else {})
    return np.pad(x, widths, **options)


def checked(result: Value) -> Value:
    """What a node gave, with numpy's scalars as arrays."""
    check_shape(result.shape)
    return np.asarray(result) if isinstance(result, np.generic) else result
