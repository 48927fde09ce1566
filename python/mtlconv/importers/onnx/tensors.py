"""The constants in an ONNX file, and those that it keeps in other files."""

from __future__ import annotations

import math
import os
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import limits
from ..quantization import BFLOAT16, INT4, UINT4, decoded, is_four_bit, stored_bytes

if TYPE_CHECKING:
    from ..parameters import Array, Value

# By TensorProto.DataType: the type, and the field that holds it unless it is raw.
_TYPES: dict[int, tuple[Any, str]] = {
    1: (np.float32, "float_data"),
    2: (np.uint8, "int32_data"),
    3: (np.int8, "int32_data"),
    4: (np.uint16, "int32_data"),
    5: (np.int16, "int32_data"),
    6: (np.int32, "int32_data"),
    7: (np.int64, "int64_data"),
    9: (np.bool_, "int32_data"),
    10: (np.float16, "int32_data"),
    11: (np.float64, "double_data"),
    12: (np.uint32, "uint64_data"),
    13: (np.uint64, "uint64_data"),
    16: (BFLOAT16, "int32_data"),
    21: (UINT4, "int32_data"),
    22: (INT4, "int32_data"),
}
_OTHERS = {8: "string", 14: "complex", 15: "complex"} | dict.fromkeys(range(17, 21), "float8")
_FIELD_TYPES = {"int32_data": "i4", "uint64_data": "u8"}
_EXTERNAL = 1


def dtype_of(code: int) -> np.dtype[Any]:
    if code not in _TYPES:
        raise ValueError(f"the element type {_OTHERS.get(code, code)} is not supported")
    dtype: np.dtype[Any] = np.dtype(_TYPES[code][0])
    return dtype


class Tensors:
    def __init__(self, model_path: Path | None) -> None:
        self._model_path = model_path
        self.external_sizes: dict[Path, int] = {}

    def dense(self, tensor: Any) -> Value:
        dtype, shape = dtype_of(tensor.data_type), list(tensor.dims)
        limits.check_shape(shape)
        if tensor.HasField("segment"):
            raise ValueError("tensors in segments are not supported")
        if tensor.data_location == _EXTERNAL:
            entries = {entry.key: entry.value for entry in tensor.external_data}
            # It joins the model, which a pickle then holds whole.
            tensor.raw_data = self._external(entries, stored_bytes(dtype, math.prod(shape)))
            tensor.ClearField("data_location")
        if data := tensor.raw_data:
            return decoded(data, dtype, shape)
        field = _TYPES[tensor.data_type][1]
        numbers = np.array(getattr(tensor, field), _FIELD_TYPES.get(field, dtype))
        if field in _FIELD_TYPES:  # Each holds the bits of an element, or of two of 4 bits.
            numbers = numbers.astype(f"u{1 if is_four_bit(dtype) else stored_bytes(dtype, 1)}")
        return decoded(numbers.view(np.uint8), dtype, shape)

    def sparse(self, tensor: Any) -> Array:
        values, indices = self.dense(tensor.values), self.dense(tensor.indices)
        shape = list(tensor.dims)
        limits.reserve(shape, values.itemsize)
        if values.ndim != 1 or len(indices) != len(values) or np.any(indices < 0):
            raise ValueError("the indices of a sparse tensor do not suit its values")
        whole = np.zeros(shape, values.dtype)
        places = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape)
        whole.reshape(-1)[places] = values
        return whole

    def _locate(self, location: str) -> Path:
        if not self._model_path:
            raise ValueError(
                f"it is external data, in '{location}', so load the model from its path, not bytes"
            )
        folder, relative = self._model_path.parent, PurePath(location)
        if not relative.is_absolute() and ".." not in relative.parts:
            path = Path(os.path.realpath(folder / relative))
            # A hub's cache links both the model and its data to one other folder.
            homes = folder.resolve(), self._model_path.resolve().parent
            if path.is_relative_to(homes[0]) or path.parent == homes[1]:
                return path
        raise ValueError(f"its external data, '{location}', is outside the model's folder")

    def _external(self, entries: dict[str, str], length: int) -> bytes:
        location = entries.get("location", "")
        offset, stated = int(entries.get("offset") or 0), int(entries.get("length") or 0)
        try:
            path = self._locate(location)
            if not path.is_file():
                raise ValueError(f"its external data, '{location}', is missing or is no file")
            if path not in self.external_sizes:
                self.external_sizes[path] = path.stat().st_size
                limits.allow_for(self.external_sizes[path])
            if stated not in (0, length) or not 0 <= offset <= self.external_sizes[path] - length:
                raise ValueError(
                    f"it needs {length} bytes of external data, but states {stated} at offset "
                    f"{offset} of '{location}', which has {self.external_sizes[path]}: one of "
                    "the files seems damaged or cut off"
                )
            limits.reserve([length // 4])
            with path.open("rb") as file:
                file.seek(offset)
                return file.read(length)
        except OSError as error:
            why = error.strerror
            raise ValueError(f"its external data, '{location}', cannot be read: {why}") from None
