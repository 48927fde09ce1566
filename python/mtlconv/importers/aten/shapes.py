"""Views and copies."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from ... import ops
from .. import arrays

if TYPE_CHECKING:
    from ..parameters import Operator, Value


def transpose(x: Value, first: int = 0, second: int = -1) -> Value:
    axes = list(range(x.ndim))
    if axes:
        axes[first], axes[second] = axes[second], axes[first]
    return arrays.transpose(x, axes)


def squeeze(x: Value, dims: list[int] | int | None = None) -> Value:
    listed = range(x.ndim) if dims is None else [dims] if isinstance(dims, int) else dims
    axes = {dim % max(x.ndim, 1) for dim in listed}
    return x.reshape([size for axis, size in enumerate(x.shape) if size != 1 or axis not in axes])


def expand(x: Value, sizes: list[int], _implicit: bool = False) -> Value:
    shape = tuple(x.shape[i - len(sizes)] if size < 0 else size for i, size in enumerate(sizes))
    return x.reshape(shape) if math.prod(shape) == x.size else arrays.broadcast_to(x, shape)


def split(x: Value, size: int, dim: int) -> list[Value]:
    return [arrays.along(x, dim, slice(at, at + size)) for at in range(0, x.shape[dim], size)]


def _joined(parts: list[Value], dim: int) -> Value:
    parts = [x for x in parts if x.size] or parts
    return parts[0] if len(parts) == 1 else arrays.concat(parts, dim)


def slice_scatter(
    x: Value, part: Value, dim: int, start: int | None, end: int | None, step: int
) -> Value:
    if step != 1:
        raise ValueError("it writes into a slice with a step")
    start = range(x.shape[dim])[start:end].start
    before, after = slice(start), slice(start + part.shape[dim], None)
    return _joined([arrays.along(x, dim, before), part, arrays.along(x, dim, after)], dim)


def roll(x: Value, shifts: list[int], dims: list[int]) -> Value:
    if not dims:
        return roll(x.reshape(-1), shifts, [0]).reshape(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        cut = -shift % x.shape[dim]
        x = _joined([arrays.along(x, dim, key) for key in (slice(cut, None), slice(cut))], dim)
    return x


def flip(x: Value, dims: list[int]) -> Value:
    axes = arrays.axis_indices(dims, x.ndim)
    return x[tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(x.ndim))]


def index(x: Value, indices: list[Value]) -> Value:
    """The indexed axes become one, which is gathered."""
    axes = [axis for axis, each in enumerate(indices) if each is not None]
    first, end = axes[0], axes[-1] + 1
    if arrays.is_traced(*indices) or len(axes) < end - first:
        raise ValueError("its indices must be constant, and for neighbouring axes")
    sizes = x.shape[first:end]
    places = [
        arrays.take(np.arange(n), at, 0) for n, at in zip(sizes, indices[first:end], strict=True)
    ]
    flat = x.reshape(*x.shape[:first], -1, *x.shape[end:])
    return arrays.take(flat, np.asarray(np.ravel_multi_index(places, sizes)), first)


def _pad(mode: str) -> Operator:
    def operator(x: Value, pad: list[int], value: float = 0) -> Value:
        if min(pad, default=0) < 0 and mode != "constant":
            raise ValueError("it crops as well as pads")
        widths = [*zip(pad[::2], pad[1::2], strict=True), *[(0, 0)] * (x.ndim - len(pad) // 2)]
        return arrays.pad(x, widths[::-1], mode, value)

    return operator


def channel_shuffle(x: Value, groups: int) -> Value:
    return transpose(x.reshape(x.shape[0], groups, -1, *x.shape[2:]), 1, 2).reshape(x.shape)


OPERATORS: dict[str, Operator] = {
    # The cast is made for every operator, and a move to another device is refused for any.
    "_to_copy": lambda x, *options: x,
    "_unsafe_index.Tensor": index,
    "_unsafe_view": arrays.reshape,
    "alias": lambda x: x,
    "as_strided": lambda x, *layout: x,  # The survey refuses any that moves an element.
    "cat": _joined,
    "channel_shuffle": channel_shuffle,
    "clone": lambda x, _memory_format: x,
    "constant_pad_nd": _pad("constant"),
    "copy.default": lambda x, source, _non_blocking: expand(source, x.shape),
    "detach": lambda x: x,
    "expand": expand,
    "fill.Tensor": lambda x, value: expand(value, x.shape),
    "flip": flip,
    "index.Tensor": index,
    "index_select": lambda x, dim, at: index(x, [*[None] * (dim % x.ndim), at.reshape(-1)]),
    "permute": arrays.transpose,
    "repeat": lambda x, repeats: ops.tile(x, repeats),
    "roll": roll,
    "select.int": arrays.along,
    "select_scatter": lambda x, part, dim, at: slice_scatter(
        x, arrays.expand_dims(part, [dim]), dim, at, None, 1
    ),
    "slice.Tensor": lambda x, dim, *bounds: arrays.along(x, dim, slice(*bounds)),
    "slice_scatter": slice_scatter,
    "split.Tensor": split,
    "split_with_sizes": lambda x, sizes, dim: arrays.split(x, dim, sizes),
    "squeeze": squeeze,
    "stack": lambda parts, dim: arrays.concat([arrays.expand_dims(x, [dim]) for x in parts], dim),
    "t": transpose,
    "transpose.int": transpose,
    "unbind.int": lambda x, dim: [arrays.along(x, dim, at) for at in range(x.shape[dim])],
    "unsqueeze": lambda x, dim: arrays.expand_dims(x, [dim]),
    "view.default": arrays.reshape,
    **{f"reflection_pad{rank}d": _pad("reflect") for rank in (1, 2, 3)},
    **{f"replication_pad{rank}d": _pad("edge") for rank in (1, 2, 3)},
}
