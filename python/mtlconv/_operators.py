"""Tensor's operators, slicing and methods, which are all `ops`."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from . import _core, ops
from ._core import Tensor

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import DTypeLike


def _binary(
    name: str, function: Callable[[Any, Any], Any], is_reflected: bool
) -> Callable[..., Any]:
    def method(self: Tensor, other: object) -> Any:
        is_number = isinstance(other, int | float) and not isinstance(other, np.generic)
        if is_number or isinstance(other, Tensor) or self._is_traced:
            return function(other, self) if is_reflected else function(self, other)
        # Outside a trace, numpy's own operator takes over. Only np.matrix leaves it to us.
        if is_reflected and isinstance(other, np.ndarray):
            return getattr(operator, name)(other, np.asarray(self))
        return NotImplemented

    return method


def _equality(self: Tensor, other: object) -> Any:
    """Tensors compare by identity, which in a trace would pass for a comparison of values."""
    if self._is_traced and isinstance(other, int | float | np.generic | np.ndarray | Tensor):
        raise TypeError("trace: == and != do not compare a tensor's values; use mtlconv.ops.equal")
    return NotImplemented


def _index(self: Tensor, key: Any) -> Tensor:
    """Copy what integers, slices, `...` and None select."""
    keys = list(key) if isinstance(key, tuple) else [key]
    gaps = [i for i, each in enumerate(keys) if each is Ellipsis]
    spare = self.ndim - sum(each is not None and each is not Ellipsis for each in keys)
    if spare < 0 or len(gaps) > 1:
        raise IndexError(f"{key!r:.100} is too many indices for a tensor of shape {self.shape}")
    at = gaps[0] if gaps else len(keys)
    keys[at : at + 1] = [slice(None)] * spare
    sizes = iter(self.shape)
    ranges: list[int] = []
    shape = []
    for each in keys:
        if each is None:
            shape.append(1)
        elif isinstance(each, slice):
            taken = range(next(sizes))[each]
            ranges += taken.start, len(taken), taken.step if len(taken) > 1 else 1
            shape.append(len(taken))
        elif isinstance(each, bool) or np.shape(each) or not hasattr(each, "__index__"):
            raise TypeError(
                f"a Tensor takes integers, slices, ... and None as indices, but not {each!r:.100}; "
                "mtlconv.ops.take gathers by a list"
            )
        else:
            index, size = operator.index(each), next(sizes)
            if not -size <= index < size:
                raise IndexError(f"index {index} is out of range for an axis of size {size}")
            ranges += index % size, 1, 1
    return ops.reshape(
        cast("Tensor", _core.apply("slice", (self,), {"ranges": ranges}, None, None)), shape
    )


# It has no `order`, so that numpy.reshape gives up on it and makes an array.
def _reshape(self: Tensor, *shape: Any) -> Tensor:
    """Return a Tensor of another shape that shares this one's memory. One size may be -1."""
    return ops.reshape(self, shape[0] if len(shape) == 1 else shape)


def _astype(self: Tensor, dtype: DTypeLike, *, copy: bool = True) -> Tensor:
    """Return a copy as float32 or float16."""
    return ops.astype(self, dtype, copy=copy)


def _truth(self: Tensor) -> bool:
    if self._is_traced:
        raise TypeError("trace: a traced tensor has no value to branch on; use mtlconv.ops.where")
    return self.size != 1 or bool(self.numpy())


def install() -> None:
    methods: dict[str, object] = {
        "__neg__": lambda self: ops.negative(self),
        "__abs__": lambda self: ops.abs(self),
        "__getitem__": _index,
        "__iter__": None,  # Python would iterate by indexing, and `in` would compare identities.
        "__bool__": _truth,
        "__eq__": _equality,
        "__ne__": _equality,
        "reshape": _reshape,
        "astype": _astype,
        # Above an array's 0, numpy leaves an operator to the traced tensor.
        "__array_priority__": property(lambda self: 100.0 if self._is_traced else -1e6),
    }
    binary = {"add": ops.add, "sub": ops.subtract, "mul": ops.multiply, "truediv": ops.divide}
    for name, function in (binary | {"pow": ops.pow, "matmul": ops.matmul}).items():
        methods[f"__{name}__"] = _binary(name, function, is_reflected=False)
        methods[f"__r{name}__"] = _binary(name, function, is_reflected=True)
    for name, method in methods.items():
        setattr(Tensor, name, method)
