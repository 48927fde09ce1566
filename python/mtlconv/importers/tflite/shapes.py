"""Operators that move elements without changing them."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import arrays
from ..parameters import Axes, Constant, Flag, Ints, Operator, Value


def shape_(x: Value, /, *, out_type: int = 0, dtype: Value) -> Value:
    return np.array(x.shape, dtype)


def reshape(x: Value, shape: Constant | None = None, /, *, new_shape: Axes | None = None) -> Value:
    if shape is not None and shape.ndim == 1 and shape.dtype.kind == "i":
        return arrays.reshape(x, shape[:64].tolist())
    # In old files, [0] is a scalar's shape.
    return arrays.reshape(x, new_shape if new_shape and new_shape != [0] else [])


def squeeze(x: Value, /, *, squeeze_dims: Axes | None = None) -> Value:
    return arrays.squeeze(x, squeeze_dims)


def expand_dims(x: Value, axis: int, /) -> Value:
    return arrays.expand_dims(x, [axis])


def transpose(x: Value, perm: Axes, /) -> Value:
    return arrays.transpose(x, perm)


def tile(x: Value, multiples: Axes, /) -> Value:
    return arrays.tile(x, multiples)


def concatenation(first: Value, /, *rest: Value, axis: int = 0) -> Value:
    return arrays.concat([first, *rest], axis)


def _check_count(stated: int, actual: int) -> None:
    if stated != actual:
        raise ValueError(f"it states {stated} parts, but has {actual}")


def pack(*values: Value, values_count: int, axis: int = 0) -> Value:
    _check_count(values_count, len(values))
    return arrays.concat([arrays.expand_dims(x, [axis]) for x in values], axis)


def unpack(x: Value, /, *, num: int, axis: int = 0, outputs: int) -> list[Value]:
    _check_count(num, outputs)
    return [arrays.squeeze(part, [axis]) for part in arrays.split(x, axis, [1] * num)]


def split(axis: int, x: Value, /, *, num_splits: int, outputs: int) -> list[Value]:
    _check_count(num_splits, outputs)
    return arrays.split(x, axis, [x.shape[arrays.axis_index(axis, x.ndim)] // outputs] * outputs)


def split_v(x: Value, sizes: Ints, axis: int, /, *, num_splits: int, outputs: int) -> list[Value]:
    _check_count(num_splits, outputs)
    _check_count(len(sizes), outputs)
    rest = x.shape[arrays.axis_index(axis, x.ndim)] - sum(sizes) - 1
    return arrays.split(x, axis, [rest if size == -1 else size for size in sizes])


def slice_(x: Value, begin: Axes, size: Axes, /) -> Value:
    key = []
    for whole, start, count in zip(x.shape, begin, size, strict=True):
        end = whole if count == -1 else start + count
        if not 0 <= start <= end <= whole:
            raise ValueError(f"sizes {size} from {begin} are not within shape {x.shape}")
        key.append(slice(start, end))
    return x[tuple(key)]


def strided_slice(
    x: Value,
    begin: Axes,
    end: Axes,
    strides: Axes,
    /,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: Flag = 0,
) -> Value:
    if offset and (begin_mask or end_mask or min(begin, default=0) < 0):
        raise ValueError("offset is not supported with masks or negative starts")
    key: list[Any] = []
    for i, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        bit = 1 << i
        if (ellipsis_mask | new_axis_mask) & bit:
            key.append(... if ellipsis_mask & bit else None)
        elif shrink_axis_mask & bit:
            key.append((0 if step > 0 else -1) if begin_mask & bit else start)
        else:
            stop += start * offset
            key.append(
                slice(None if begin_mask & bit else start, None if end_mask & bit else stop, step)
            )
    return x[tuple(key)]


def _pairs(paddings: list[int]) -> list[tuple[int, int]]:
    if min(paddings, default=0) < 0 or len(paddings) % 2:
        raise ValueError(f"the paddings {paddings!r:.100} must be pairs of at least 0")
    return list(zip(paddings[::2], paddings[1::2], strict=True))


def pad(x: Value, paddings: Ints, constant_value: float = 0, /) -> Value:
    return arrays.pad(x, _pairs(paddings), "constant", constant_value)


def mirror_pad(x: Value, paddings: Ints, /, *, mode: Flag) -> Value:
    return arrays.pad(x, _pairs(paddings), ("reflect", "symmetric")[mode])


OPERATORS: dict[str, Operator] = {
    "CONCATENATION": concatenation,
    "EXPAND_DIMS": expand_dims,
    "MIRROR_PAD": mirror_pad,
    "PACK": pack,
    "PAD": pad,
    "PADV2": pad,
    "RESHAPE": reshape,
    "SHAPE": shape_,
    "SLICE": slice_,
    "SPLIT": split,
    "SPLIT_V": split_v,
    "SQUEEZE": squeeze,
    "STRIDED_SLICE": strided_slice,
    "TILE": tile,
    "TRANSPOSE": transpose,
    "UNPACK": unpack,
}
