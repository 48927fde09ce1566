"""TFLite's sparse tensors: a tree with one level for each axis, and for each axis of a block."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..limits import MOST_AXES, reserve
from . import schema

if TYPE_CHECKING:
    from ..parameters import Array

_DENSE, _SPARSE_CSR = 0, 1


def _indices(kind: int, table: Any) -> Array:
    typed = schema.cast(table, schema.names_in("SparseIndexVector")[kind])
    values = schema.vector(typed.ValuesAsNumpy())
    reserve(values.shape, 8)
    return values.astype(np.int64)


class Sparsity:
    def __init__(self, described: Any, shape: tuple[int, ...]) -> None:
        reserve(shape, 16)  # The dense tensor, and the places in it.
        order, blocked = (
            schema.vector(given)[: 4 * MOST_AXES].tolist()
            for given in (described.TraversalOrderAsNumpy(), described.BlockMapAsNumpy())
        )
        count = len(shape) + len(blocked)
        self._require(
            sorted(order) == list(range(count)) and described.DimMetadataLength() == count
        )
        self._require(len(set(blocked) & set(range(len(shape)))) == len(blocked) and all(shape))
        levels = {axis: described.DimMetadata(level) for level, axis in enumerate(order)}

        # The size of each level, and how far one step along it moves in the dense tensor.
        sizes = list(shape)
        strides = [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
        for axis in blocked:
            block = levels[len(sizes)].DenseSize()
            self._require(block > 0 and sizes[axis] % block == 0)
            sizes.append(block)
            strides.append(strides[axis])
            sizes[axis] //= block
            strides[axis] *= block

        places = np.zeros(1, np.int64)
        for axis, level in levels.items():
            if level.Format() == _DENSE:
                self._require(level.DenseSize() == sizes[axis])
                places = (places[:, None] + np.arange(sizes[axis]) * strides[axis]).ravel()
                continue
            self._require(level.Format() == _SPARSE_CSR)
            segments = _indices(level.ArraySegmentsType(), level.ArraySegments())
            indices = _indices(level.ArrayIndicesType(), level.ArrayIndices())
            counts = np.diff(segments)
            self._require(
                len(counts) == len(places) and np.all((counts >= 0) & (counts <= sizes[axis]))
            )
            self._require(counts.sum() == len(indices) == segments[-1])
            self._require(np.all((indices >= 0) & (indices < sizes[axis])))
            places = np.repeat(places, counts) + indices * strides[axis]
        self._shape, self._places, self.count = shape, places, len(places)

    @staticmethod
    def _require(condition: object) -> None:
        if not condition:
            raise ValueError("its sparse indices seem damaged")

    def dense(self, values: Array) -> Array:
        whole = np.zeros(self._shape, values.dtype)
        whole.reshape(-1)[self._places] = values
        return whole
