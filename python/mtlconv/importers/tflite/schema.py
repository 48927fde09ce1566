"""The `tflite` package's accessors, and fields that are newer than the package."""

from __future__ import annotations

import functools
import re
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import missing_extra

if TYPE_CHECKING:
    from ..parameters import Array


def package() -> Any:
    try:
        import tflite
    except ImportError as error:
        raise missing_extra("tflite", "a TFLite") from error
    return tflite


@functools.cache
def names_in(enum: str) -> dict[int, str]:
    members = vars(getattr(package(), enum))
    return {code: name for name, code in members.items() if not name.startswith("_")}


def vector(given: Array | int) -> Array:
    """What an accessor named ...AsNumpy gave, which is 0 for a vector that is left out."""
    return np.zeros(0, np.uint8) if isinstance(given, int) else given


def offset_of(table: Any, field: int) -> int:
    """0 if it is left out. `table` is one of flatbuffers' own."""
    return int(table.Offset(4 + 2 * field))


def int_in(table: Any, field: int) -> int:
    offset = offset_of(table, field)
    return int(np.frombuffer(table.Bytes, "<i4", 1, table.Pos + offset)[0]) if offset else 0


def text_in(table: Any, field: int) -> str:
    """Unlike the package, this sees that a string lies within the file, and bounds its length."""
    if not (offset := offset_of(table, field)):
        return ""
    letters = np.frombuffer(table.Bytes, np.uint8, table.VectorLen(offset), table.Vector(offset))
    return letters[: 2**14].tobytes().decode(errors="replace")


def cast(table: Any, name: str) -> Any:
    """A member of a union, as its own type."""
    typed = getattr(package(), name)()
    typed.Init(table.Bytes, table.Pos)
    return typed


@functools.cache
def _fields(name: str) -> tuple[dict[str, str], int]:
    """Each keyword's accessor, and the number of fields, with those that are deprecated."""
    members = vars(getattr(package(), name))
    accessors = {
        re.sub("(?<!^)(?=[A-Z])", "_", each).lower(): each
        + "AsNumpy" * (f"{each}AsNumpy" in members)
        for each in members
        if not re.search("^_|^Init$|^GetRootAs|(Identifier|AsNumpy|Length|IsNone)$", each)
    }
    counts: list[int] = []
    getattr(package(), f"{name}Start")(SimpleNamespace(StartObject=counts.append))
    return accessors, counts[0]


def options_of(operator: Any) -> dict[str, Any]:
    """Its builtin options, as keywords."""
    kind, table = operator.BuiltinOptionsType(), operator.BuiltinOptions()
    if not kind or not table:
        return {}
    name = names_in("BuiltinOptions").get(kind)
    if not name or any(offset_of(table, _fields(name)[1] + later) for later in range(4)):
        raise ValueError("it has options that are newer than the package tflite")
    options = cast(table, name)
    return {
        keyword: vector(getattr(options, accessor)())
        if accessor.endswith("AsNumpy")
        else getattr(options, accessor)()
        for keyword, accessor in _fields(name)[0].items()
    }
