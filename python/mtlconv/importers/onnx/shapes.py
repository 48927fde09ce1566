"""Operators that make constants, or that move elements without changing them."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from .. import arrays
from ..limits import reserve
from ..parameters import Axes, Constant, Flag, Floats, Ints, Operator, Value


def constant(
    *,
    value: Constant | None = None,
    sparse_value: Constant | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> Value:
    given = [x for x in (value, sparse_value) if x is not None]
    given += [np.array(x, np.float32) for x in (value_float, value_floats) if x is not None]
    given += [np.array(x, np.int64) for x in (value_int, value_ints) if x is not None]
    if len(given) != 1 or given[0].dtype.kind not in "biuf":
        raise ValueError("it must have exactly one value, of numbers")
    return given[0]


def constant_of_shape(shape: Axes, /, *, value: Constant | None = None) -> Value:
    return arrays.broadcast_to(np.float32(0) if value is None else value.reshape(()), shape)


def range_(
    start: Constant, limit: Constant, delta: Constant, /, *, stash_type: Literal[1] = 1
) -> Value:
    first, last, step = start.item(), limit.item(), delta.item()
    is_float = start.dtype.kind == "f"
    count = max(math.ceil((last - first) / step) if is_float else -((first - last) // step), 0)
    reserve([count], 16)
    return (np.arange(count) * step + first).astype(start.dtype, copy=False)


def shape_(data: Value, /, *, start: int = 0, end: int | None = None) -> Value:
    return np.array(data.shape[start:end], np.int64)


def reshape(data: Value, /, shape: Axes, *, allowzero: Flag = 0) -> Value:
    copies = [] if allowzero else [axis for axis, size in enumerate(shape) if size == 0]
    return arrays.reshape(data, [data.shape[i] if i in copies else n for i, n in enumerate(shape)])


def flatten(x: Value, /, *, axis: int = 1) -> Value:
    axis = axis if axis == x.ndim else arrays.axis_index(axis, x.ndim)
    return arrays.reshape(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


def squeeze(data: Value, /, axes: Axes | None = None) -> Value:
    return arrays.squeeze(data, axes)


def unsqueeze(data: Value, /, axes: Axes) -> Value:
    return arrays.expand_dims(data, axes)


def transpose(data: Value, /, *, perm: Axes | None = None) -> Value:
    return arrays.transpose(data, range(data.ndim)[::-1] if perm is None else perm)


def expand(x: Value, shape: Axes, /) -> Value:
    return arrays.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape)))


def tile(x: Value, repeats: Axes, /) -> Value:
    return arrays.tile(x, repeats)


def concat(first: Value, /, *rest: Value, axis: int) -> Value:
    return arrays.concat([first, *rest], axis)


def split_(
    x: Value,
    /,
    split: Ints | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    outputs: int,
) -> list[Value]:
    if num_outputs not in (None, outputs) or (split and len(split) != outputs):
        raise ValueError(f"its parts do not suit its {outputs} outputs")
    size = x.shape[arrays.axis_index(axis, x.ndim)]
    most = -(-size // outputs)
    return arrays.split(x, axis, split or [*[most] * (outputs - 1), size - most * (outputs - 1)])


def _backwards(size: int, start: int, end: int, step: int) -> slice:
    """Unlike Python's, it starts within the axis. As in onnxruntime, the largest end is no end."""
    return slice(max(start, -size), None if end in (2**31 - 1, 2**63 - 1) else end, step)


def slice_(
    data: Value, /, starts: Axes, ends: Axes, axes: Axes | None = None, steps: Axes | None = None
) -> Value:
    axes, steps = axes or list(range(len(starts))), steps or [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps) or 0 in steps:
        raise ValueError("it needs a start, an end and a step other than 0 for each axis")
    key = [slice(None)] * data.ndim
    for axis, *bounds in zip(
        arrays.axis_indices(axes, data.ndim), starts, ends, steps, strict=True
    ):
        key[axis] = slice(*bounds) if bounds[2] > 0 else _backwards(data.shape[axis], *bounds)
    return data[tuple(key)]


def gather(data: Value, indices: Constant, /, *, axis: int = 0) -> Value:
    return arrays.take(data, indices, axis)


def pad(
    data: Value,
    /,
    pads: Ints,
    value: float = 0,  # As an input, it is named constant_value.
    axes: Axes | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Value:
    padded = arrays.axis_indices(range(data.ndim) if axes is None else axes, data.ndim)
    if len(pads) != 2 * len(padded):
        raise ValueError(f"there are {len(pads)} pads for {len(padded)} axes")
    widths = {axis: pads[i :: len(padded)] for i, axis in enumerate(padded)}
    return arrays.pad(data, [widths.get(axis, (0, 0)) for axis in range(data.ndim)], mode, value)


OPERATORS: dict[str, Operator] = {
    "Concat": concat,
    "Constant": constant,
    "ConstantOfShape": constant_of_shape,
    "Expand": expand,
    "Flatten": flatten,
    "Gather": gather,
    "Identity": lambda x, /: x,
    "Pad": pad,
    "Range": range_,
    "Reshape": reshape,
    "Shape": shape_,
    "Slice": slice_,
    "Split": split_,
    "Squeeze": squeeze,
    "Tile": tile,
    "Transpose": transpose,
    "Unsqueeze": unsqueeze,
}
