"""Integers that stand for real values: real = (integer - zero_point) * scale."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .. import ops
from . import arrays
from .limits import reserve

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .parameters import Array, Value

# Stored a byte each, once they are read.
INT4 = np.dtype(np.int8, metadata={"range": (-8, 7)})
UINT4 = np.dtype(np.uint8, metadata={"range": (0, 15)})
BFLOAT16 = np.dtype(np.float32, metadata={"stored": "<u2"})


def is_four_bit(dtype: np.dtype[Any]) -> bool:
    return "range" in (dtype.metadata or ())


def range_of(dtype: np.dtype[Any]) -> tuple[int, int]:
    return dtype.metadata["range"] if dtype.metadata else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def stored_bytes(dtype: np.dtype[Any], count: int) -> int:
    if is_four_bit(dtype):
        return (count + 1) // 2
    return count * (2 if dtype.metadata else dtype.itemsize)


def decoded(data: bytes | Array, dtype: np.dtype[Any], shape: Sequence[int]) -> Value:
    """The elements in a file's bytes, with the 16-bit floats widened."""
    count = math.prod(shape)
    if len(data) != stored_bytes(dtype, count):
        raise ValueError(f"it seems damaged: {len(data)} bytes do not fill shape {tuple(shape)}")
    if dtype.itemsize < 4 or dtype.metadata:
        reserve(shape)
    if is_four_bit(dtype):
        pairs = np.frombuffer(data, dtype)
        return (np.stack([pairs << 4, pairs], 1) >> 4).view(dtype).ravel()[:count].reshape(shape)
    if dtype.metadata:
        return (np.frombuffer(data, "<u2").astype("<u4") << 16).view("<f4").reshape(shape)
    elements = (
        np.frombuffer(data, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(data, dtype)
    )
    return arrays.widened(elements).reshape(shape)


def _spread(factor: Array, shape: tuple[int, ...], axis: int, block: int) -> Array:
    if factor.size == 1:
        return factor.reshape(())
    axis = arrays.axis_index(axis, len(shape))
    size, after = shape[axis], shape[axis + 1 :]
    if factor.shape != ((*shape[:axis], -(-size // block), *after) if block > 0 else (size,)):
        raise ValueError(f"scales of shape {factor.shape} do not suit axis {axis} of shape {shape}")
    if block > 0:
        reserve([size], 8)
        return np.asarray(arrays.take(factor, np.arange(size) // block, axis))
    return factor.reshape(size, *[1] * len(after))


class Encoding(NamedTuple):
    """Both broadcast to the values."""

    scale: Array
    zero_point: Array

    def spread(self, shape: tuple[int, ...], axis: int, block: int = 0) -> Encoding:
        """From one of each for all, for each index of an axis, or for each block along it."""
        return Encoding(*(_spread(factor, shape, axis, block) for factor in self))

    def matches(self, other: Encoding) -> bool:
        return all(map(np.array_equal, self, other))

    def real(self, integers: Value) -> Value:
        scale, zero_point = (np.asarray(factor, np.float32) for factor in self)
        if arrays.is_traced(integers):
            return (integers - zero_point) * scale
        reserve(np.broadcast_shapes(integers.shape, scale.shape, zero_point.shape))
        return np.subtract(integers, zero_point, dtype=np.float32) * scale

    def integers(self, real: Value, dtype: np.dtype[Any]) -> Value:
        """The nearest, within the type's range. A traced tie goes up, and a constant's to even."""
        low, high = range_of(dtype)
        steps = arrays.divide(real, self.scale)
        if not arrays.is_traced(real):
            return np.clip(np.rint(steps) + self.zero_point, low, high).astype(dtype)
        return ops.trunc(ops.clip(steps + (self.zero_point + (0.5 - low)), 0, high - low)) + low

    def bounds(self, dtype: np.dtype[Any]) -> tuple[Array, Array]:
        """The least and the greatest real value."""
        first, last = (self.real(np.array(end)) for end in range_of(dtype))
        return np.minimum(first, last), np.maximum(first, last)
