"""The types of the arguments, for annotations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    ParamSpec,
    Protocol,
    SupportsIndex,
    TypeAlias,
    TypedDict,
    cast,
    overload,
)

import numpy as np

from ._core import Tensor

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

Array: TypeAlias = "NDArray[np.floating[Any]]"
Shape: TypeAlias = Sequence[SupportsIndex]
Axes: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Pair: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Padding: TypeAlias = str | SupportsIndex | Sequence[Pair]
Activation: TypeAlias = "str | tuple[str, ArrayLike] | tuple[str, float, float] | None"
Result: TypeAlias = "Tensor | Array"

Rest = ParamSpec("Rest")


class Storage(TypedDict, total=False):
    dtype: DTypeLike | None
    device: str | None


class KindKeeping(Protocol[Rest]):
    @overload
    def __call__(self, x: Tensor, /, *args: Rest.args, **kwargs: Rest.kwargs) -> Tensor: ...
    @overload
    def __call__(self, x: ArrayLike, /, *args: Rest.args, **kwargs: Rest.kwargs) -> Array: ...


def keeps_kind(function: Callable[Concatenate[Any, Rest], Tensor | Array]) -> KindKeeping[Rest]:
    """Tell type checkers that a Tensor in gives a Tensor out, and anything else an array."""
    return cast("KindKeeping[Rest]", function)


def follows_tensors(function: Callable[Rest, Result]) -> Callable[Rest, Any]:
    """For a function whose result is a Tensor if any operand is, which no annotation can say."""
    return function
