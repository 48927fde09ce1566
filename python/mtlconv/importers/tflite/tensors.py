"""The tensors in a TFLite file, and the values of those that are constant."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ..limits import check_shape
from ..quantization import BFLOAT16, INT4, UINT4, Encoding, decoded, stored_bytes
from . import schema
from .sparse import Sparsity

if TYPE_CHECKING:
    from ..parameters import Array, Value

# By TensorType.
_TYPES: dict[int, Any] = {
    0: np.float32,
    1: np.float16,
    2: np.int32,
    3: np.uint8,
    4: np.int64,
    6: np.bool_,
    7: np.int16,
    9: np.int8,
    10: np.float64,
    12: np.uint64,
    15: np.uint32,
    16: np.uint16,
    17: INT4,
    18: BFLOAT16,
    20: UINT4,
}
_BLOCKWISE = 2  # Of QuantizationDetails.


class Record:
    """What the file says of a tensor. Each accessor is slow, so it is called at most once."""

    def __init__(self, source: Any) -> None:
        self.source = source
        self.name = schema.text_in(source._tab, 3)
        self._type = source.Type()
        self.dtype = np.dtype(_TYPES[self._type]) if self._type in _TYPES else None
        self.is_integer = self.dtype is not None and self.dtype.kind in "iu"

    def refusal(self) -> ValueError:
        name = schema.names_in("TensorType").get(self._type, self._type)
        return ValueError(f"the element type {name} is not supported")

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(schema.vector(self.source.ShapeAsNumpy())[:64].tolist())

    @functools.cached_property
    def quantization(self) -> Any:
        return self.source.Quantization() if self.is_integer else None

    @property
    def axis(self) -> int:
        """Of its scales. Converters have given a bias the axis of its weights."""
        has_axis = self.encoding and self.encoding.scale.size > 1 and len(self.shape) != 1
        return self.quantization.QuantizedDimension() if has_axis else 0

    @functools.cached_property
    def encoding(self) -> Encoding | None:
        """Not yet spread along its axis."""
        scale = schema.vector(self.quantization.ScaleAsNumpy() if self.quantization else 0)
        if not scale.any():  # Converters leave that on plain integers.
            return None
        zero_point = schema.vector(self.quantization.ZeroPointAsNumpy())
        if len(zero_point) not in (0, 1, len(scale)) or not np.all((scale >= 0) & (scale < np.inf)):
            raise ValueError("its scales and zero points seem damaged")
        return Encoding(scale, zero_point if len(zero_point) else np.zeros(1, np.int64))


class Tensors:
    def __init__(self, data: bytes, model: Any, graph: Any) -> None:
        self.records = [Record(graph.Tensors(i)) for i in range(graph.TensorsLength())]
        self._buffers = [self._bytes(data, model.Buffers(i)) for i in range(model.BuffersLength())]

    @staticmethod
    def _bytes(data: bytes, buffer: Any) -> Array:
        inline = schema.vector(buffer.DataAsNumpy())
        # The weights of a large model follow the flatbuffer.
        if len(inline) or (offset := buffer.Offset()) <= 1:
            return inline
        return np.frombuffer(data, np.uint8, buffer.Size(), offset)

    def _stored(self, record: Record) -> Value:
        if record.dtype is None:
            raise record.refusal()
        if record.source.IsVariable() or schema.offset_of(record.source._tab, 10):
            raise ValueError("variables and weights in other files are not supported")
        check_shape(record.shape)
        data = self._buffers[record.source.Buffer()]
        if described := record.source.Sparsity():
            sparsity = Sparsity(described, record.shape)
            return sparsity.dense(decoded(data, record.dtype, [sparsity.count]))
        if not len(data) and all(record.shape):
            raise ValueError("nothing makes it, so the file seems damaged")
        # A buffer may be padded.
        size = stored_bytes(record.dtype, math.prod(record.shape))
        return decoded(data[:size] if len(data) < size + 16 else data, record.dtype, record.shape)

    def constant(self, record: Record) -> Value:
        values = self._stored(record)
        if record.quantization and record.quantization.DetailsType():
            return self._blockwise(record.quantization, values.shape).real(values)
        encoding = record.encoding
        return encoding.spread(values.shape, record.axis).real(values) if encoding else values

    def _blockwise(self, quantization: Any, shape: tuple[int, ...]) -> Encoding:
        details = quantization.Details()
        if quantization.DetailsType() != _BLOCKWISE or schema.offset_of(details, 3):
            raise ValueError("its kind of quantization is not supported")
        scales, zero_points, block = (schema.int_in(details, field) for field in range(3))
        if scales < 0 or block < 1:
            raise ValueError("its blocks of scales seem damaged")
        factors = [
            self._stored(self.records[index]).reshape(*shape[:-1], -1)
            if index >= 0
            else np.zeros(1)
            for index in (scales, zero_points)
        ]
        return Encoding(*factors).spread(shape, -1, block)
