"""Readers of other runtimes' files. Each makes a function of layers and `ops`, to be traced."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence


class Declared(NamedTuple):
    """An input or an output, as its file describes it."""

    name: str
    shape: tuple[int, ...] | None  # With -1 for a free size.
    scale: float = 0  # Of a quantized input.
    zero_point: float = 0

    @property
    def is_fixed(self) -> bool:
        return self.shape is not None and -1 not in self.shape


@dataclass(frozen=True)
class Imported:
    inputs: list[Declared]
    outputs: list[Declared]
    run: Callable[..., Sequence[object]]  # From traced Tensors to Tensors or constant arrays.
    file: Callable[[], bytes]  # The model with all its weights, for a pickle.


def missing_extra(extra: str, what: str) -> ImportError:
    return ImportError(
        f"load: this is {what} model, which needs the package '{extra}': "
        f"pip install 'mtlconv[{extra}]'",
        name=extra,
    )
