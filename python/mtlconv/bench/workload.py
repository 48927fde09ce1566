"""A layer to be timed: its shapes from a file, its random weights, and the least work it takes."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._cases import Case
from .._layers import LAYERS, Layer, op_name


def _case(entry: dict[str, Any]) -> Case:
    *sides, channels = entry["input"]
    groups = entry.get("groups", channels if str(entry["op"]).startswith("depthwise") else 1)
    if entry["op"] not in LAYERS or groups < 1 or channels % groups:
        raise ValueError(f"no op {entry['op']!r} has {channels} channels in {groups} groups")
    case = Case(
        entry["op"],
        x=(1, *sides, channels),
        w=(entry["out_channels"], *entry["kernel"], channels // groups),
        stride=tuple(entry.get("stride", [])),
        dilation=tuple(entry.get("dilation", [])),
        padding=tuple((before, after) for before, after in entry.get("padding", [])),
        output_padding=tuple(entry.get("output_padding", [])),
        channels_first=entry.get("channels_first", False),
    )
    LAYERS[case.op](np.zeros(case.w), **case.options(), device="cpu").output_shape(case.shape)
    return case


def read_layers(path: Path) -> dict[str, Case]:
    cases = {}
    for number, entry in enumerate(json.loads(path.read_text()), 1):
        try:
            cases[entry["name"]] = _case(entry)
        except KeyError as error:
            raise ValueError(f"{path}: layer {number} has no {error}") from None
        except (TypeError, ValueError) as error:
            raise ValueError(f"{path}: layer {number}: {error}") from None
    return cases


@dataclass(frozen=True)
class Workload:
    case: Case
    w: NDArray[Any]  # (O, ..., I/groups)
    b: NDArray[np.float32]

    @classmethod
    def random(cls, case: Case, batch: int = 1, dtype: str = "float32") -> Workload:
        rng = np.random.default_rng(case.seed)
        w = rng.standard_normal(case.w, np.float32) / math.sqrt(math.prod(case.w[1:]))
        b = rng.uniform(-0.5, 0.5, case.w[0]).astype(np.float32)
        return cls(replace(case, x=(batch, *case.x[1:]), dtype=dtype), w.astype(dtype), b)

    def random_input(self) -> NDArray[Any]:
        x = np.random.default_rng(1).standard_normal(self.case.x, np.float32)
        return x.astype(self.case.dtype, copy=False)

    def layer(self, **options: Any) -> Layer:
        layer: Layer = LAYERS[self.case.op](self.w, self.b, **self.case.options(), **options)
        return layer

    def as_row(self) -> Workload:
        """A signal's as that of an image with one row, for which peers have more kernels."""
        case = self.case
        if case.rank > 1:
            return self
        row = replace(
            case,
            op=op_name(case.op[:-2], 2),
            x=(case.x[0], 1, *case.x[1:]),
            w=(case.w[0], 1, *case.w[1:]),
            stride=(1, *case.stride),
            dilation=(1, *case.dilation),
            padding=((0, 0), case.sides(0)),
            output_padding=(0, *case.output_padding),
        )
        return Workload(row, self.w[:, None], self.b)

    def torch_weights(self) -> NDArray[Any]:
        """The weights as PyTorch and ONNX hold them."""
        if not self.case.is_transposed:
            return np.ascontiguousarray(np.moveaxis(self.w, -1, 1))
        grouped = np.moveaxis(self.w.reshape(self.case.groups, -1, *self.w.shape[1:]), -1, 1)
        return np.ascontiguousarray(grouped).reshape(-1, *grouped.shape[2:])

    def nbytes(self, shape: tuple[int, ...]) -> int:
        return math.prod(shape) * self.w.itemsize

    @property
    def least_bytes(self) -> int:
        return sum(map(self.nbytes, (self.case.x, self.case.w, self.case.y)))

    @property
    def least_multiplies(self) -> int:
        """Those that involve neither padding nor a cropped output."""
        case = self.case
        coarse, fine = (case.x, case.y) if case.is_transposed else (case.y, case.x)
        count = case.x[0] * case.w[0] * case.w[-1]
        for axis in range(case.rank):
            starts = np.arange(coarse[1 + axis]) * case.stride[axis] - case.sides(axis)[0]
            taps = np.arange(case.w[1 + axis]) * case.dilation[axis]
            inside = np.searchsorted(starts, fine[1 + axis] - taps) - np.searchsorted(starts, -taps)
            count *= int(inside.sum())
        return count
