"""A model's launches, and their table."""

from __future__ import annotations

from typing import NamedTuple

from ._text import printable


class Launch(NamedTuple):
    """One launch of a kernel."""

    layers: str  # The file's names for what it does.
    kernel: str
    seconds: float
    share: float  # Of the device's limit, for its layer as a whole.


class Profile(tuple[Launch, ...]):
    """A model's launches in their order. It prints as a table."""

    __slots__ = ()

    @property
    def seconds(self) -> float:
        return sum(launch.seconds for launch in self)

    def __repr__(self) -> str:
        rows = [("Layers", "Kernel", "us", "Of limit")]
        for layers, kernel, seconds, share in self:
            rows.append((printable(layers, 60), kernel, f"{seconds * 1e6:.1f}", f"{share:.0%}"))
        rows.append((f"{len(self)} launches", "", f"{self.seconds * 1e6:.1f}", ""))
        a, b, c, d = (max(map(len, column)) for column in zip(*rows, strict=True))
        return "\n".join(f"{w:{a}}  {x:{b}}  {y:>{c}}  {z:>{d}}".rstrip() for w, x, y, z in rows)
