"""What a file may ask for. A few bytes can describe terabytes, so each is checked beforehand."""

from __future__ import annotations

import math
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

MOST_NODES = 100_000
MOST_AXES = 6
# For the constants that are worked out at load, and again for those of each set of input shapes.
CONSTANT_BYTES = 2**28
CONSTANT_BYTES_PER_FILE_BYTE = 32
# For any one value that is computed from the inputs.
VALUE_ELEMENTS = 2**29
VALUE_ELEMENTS_PER_INPUT_ELEMENT = 1024


class Budget:
    def __init__(self, file_bytes: int) -> None:
        self.file_bytes = file_bytes
        self.spent = 0


_budget: ContextVar[Budget] = ContextVar("budget")


@contextmanager
def folding(file_bytes: int) -> Iterator[None]:
    """Give `reserve` a new budget. Constants overflow quietly, as values on a device do."""
    token = _budget.set(Budget(file_bytes))
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _budget.reset(token)


def allow_for(file_bytes: int) -> None:
    """Count another of the model's files."""
    _budget.get().file_bytes += file_bytes


def check_shape(shape: Sequence[int]) -> None:
    if len(shape) > MOST_AXES:
        raise ValueError(f"a value of rank {len(shape)} is past the limit of {MOST_AXES} axes")
    if min(shape, default=0) < 0:
        raise ValueError(f"the shape {tuple(shape)} has a negative size")


def check_growth(shape: Sequence[int], input_elements: int) -> None:
    limit = VALUE_ELEMENTS + VALUE_ELEMENTS_PER_INPUT_ELEMENT * input_elements
    if math.prod(shape) > limit:
        raise ValueError(
            f"a value of shape {tuple(shape)} is past the limit, which is {limit} elements for "
            "inputs of this size"
        )


def reserve(shape: Sequence[int], itemsize: int = 4) -> None:
    """Call this before making a constant. Whatever its type, it may be widened to float32."""
    check_shape(shape)
    budget = _budget.get()
    limit = CONSTANT_BYTES + CONSTANT_BYTES_PER_FILE_BYTE * budget.file_bytes
    spent = budget.spent + math.prod(shape) * max(itemsize, 4)
    if spent > limit:
        raise ValueError(
            f"a constant of shape {tuple(shape)} takes the model's constants past their limit, "
            f"which is {limit >> 20} MiB for a file of this size"
        )
    budget.spent = spent
