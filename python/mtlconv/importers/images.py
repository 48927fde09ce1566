"""What the formats' convolutions and resizes have in common."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .. import ops
from .._layers import ConvTranspose2d
from . import arrays
from .limits import reserve

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .._layers import Layer
    from .parameters import Array, Value


def check_rank(x: Value, rank: int, what: str = "its input") -> None:
    if x.ndim != rank:
        raise ValueError(f"{what} must have {rank} axes, but has shape {x.shape}")


def check_filter(channels: int, groups: int, bias: Array | None, outputs: int) -> None:
    """What a layer would refuse too, but only once it is made for some size of input."""
    if groups < 1 or channels % groups:
        raise ValueError(f"{groups} groups do not divide {channels} channels")
    if bias is not None and bias.shape != (outputs,):
        raise ValueError(f"a bias of shape {bias.shape} does not suit {outputs} outputs")


def reserve_windows(x: Value, taps: int) -> None:
    """For each element of x, if it is to be folded."""
    if not arrays.is_traced(x):
        arrays.reserve_work(x.size * taps)


def convolve(layer: Layer, x: Value, weights: Array) -> Value:
    check_rank(x, 4)
    reserve_windows(x, weights.size // max(min(x.shape[1], x.shape[3]), 1))
    return arrays.computed(layer, x)


def transposed(
    w: Array,
    b: Array | None,
    whole: Sequence[int],
    starts: Sequence[int],
    sizes: Sequence[int],
    **options: Any,
) -> Layer:
    """The layer that gives `sizes` outputs from `starts`, of `whole` or past its end."""
    ends = [n - start - size for n, start, size in zip(whole, starts, sizes, strict=True)]
    padding = [(start, max(end, 0)) for start, end in zip(starts, ends, strict=True)]
    extra = [max(-end, 0) for end in ends]
    return ConvTranspose2d(w, b, padding=padding, output_padding=extra, **options)


def positions(count: int) -> Array:
    """0, 1, 2 ... along an axis of a resize's result, in the type of the runtimes' own sums."""
    if count < 1:
        raise ValueError(f"it cannot resize to {count} pixels")
    reserve([count], 32)  # With what is worked out from them.
    return np.arange(count, dtype=np.float32)


def sample(x: Value, rows: Array, columns: Array, mode: str) -> Value:
    check_rank(x, 4)
    return arrays.computed(lambda t: ops.sample(t, rows, columns, mode=mode), x)
