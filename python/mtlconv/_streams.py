"""A 1-D layer on a signal that arrives in chunks."""

from __future__ import annotations

from typing import TYPE_CHECKING, overload

from . import _core

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ._core import Tensor
    from ._layers import Layer
    from ._types import Array, Shape


class Stream:
    """Made by a 1-D layer's `stream()`. Joined, its results are the layer's on the whole signal.

    A signal's first chunk fixes the batch, the type and the device, where the history stays. A
    chunk that is refused leaves the stream as it was.

    >>> stream = mtlconv.Depthwise1d([1, 1, 1], padding="same").stream()
    >>> stream([1, 2, 3]).tolist(), stream([4]).tolist(), stream.flush().tolist()
    ([3.0, 6.0], [9.0], [7.0])
    """

    def __init__(self, layer: Layer) -> None:
        self._stream = _core.Stream(layer)
        self._gives_tensors = False

    @overload
    def __call__(self, chunk: Tensor, *, out: Tensor | None = None) -> Tensor: ...
    @overload
    def __call__(self, chunk: ArrayLike, *, out: Array | None = None) -> Array: ...
    def __call__(self, chunk: ArrayLike, *, out: Tensor | Array | None = None) -> Tensor | Array:
        """Take a chunk of any length, and return every output that is now certain, if any.

        A Tensor gives a Tensor without waiting, and anything else a finished array.
        """
        y = self._stream.call(chunk, out)
        self._gives_tensors = isinstance(y, _core.Tensor)
        return y

    def output_shape(self, shape: Shape) -> tuple[int, ...]:
        """Return the shape that a chunk of this shape would give now."""
        return self._stream.output_shape(shape)

    def flush(self) -> Tensor | Array:
        """Return the remaining outputs, of the last chunk's kind and rank, and start afresh."""
        rest = self._stream.flush()
        return rest if self._gives_tensors else rest.numpy()

    def reset(self) -> None:
        """Start afresh, and drop the remaining outputs."""
        self._stream.reset()
