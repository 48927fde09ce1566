"""Seeded convolutions that reach every kernel, for `python -m mtlconv check` and the tests."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _reference
from ._layers import LAYERS, Layer, layout_name, op_name
from ._reference import Doubles, Pair, Sides, Sizes
from ._tensors import to_device


@dataclass(frozen=True)
class Case:
    """Shapes and options. `x` is (N, ..., C) and `w` is (O, ..., I/groups), whatever the op.

    With `channels_first` the layer takes them so, and `arranged` moves an array's.
    """

    op: str
    x: tuple[int, ...]
    w: tuple[int, ...]
    stride: Sizes = ()
    dilation: Sizes = ()
    padding: Sides | str = ()
    padding_mode: str = "zeros"
    output_padding: Sizes = ()
    activation: str | None = None
    bias: bool = True
    residual: bool = False
    dtype: str = "float32"
    seed: int = 0
    precision: str = "default"
    channels_first: bool = False

    def __post_init__(self) -> None:
        defaults = {"stride": 1, "dilation": 1, "padding": (0, 0), "output_padding": 0}
        for name, default in defaults.items():
            object.__setattr__(self, name, getattr(self, name) or (default,) * self.rank)

    @property
    def rank(self) -> int:
        return len(self.x) - 2

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the layer's input."""
        return (self.x[0], self.x[-1], *self.x[1:-1]) if self.channels_first else self.x

    def arranged(self, array: NDArray[Any]) -> NDArray[Any]:
        return np.moveaxis(array, -1, 1) if self.channels_first else array

    @property
    def groups(self) -> int:
        return self.x[-1] // self.w[-1]

    @property
    def is_transposed(self) -> bool:
        return self.op.startswith("conv_transpose")

    @property
    def allows_half_sums(self) -> bool:
        return (self.dtype, self.precision) == ("float16", "fast")

    def span(self, axis: int) -> int:
        return _reference.span(self.w[1 + axis], self.dilation[axis])

    def sides(self, axis: int) -> Pair:
        if not isinstance(self.padding, str):
            return self.padding[axis]
        size, stride = self.x[1 + axis], self.stride[axis]
        return _reference.same_padding(size, self.span(axis), stride, self.is_transposed)

    def output_size(self, axis: int) -> int:
        size, stride, padding = self.x[1 + axis], self.stride[axis], sum(self.sides(axis))
        if self.is_transposed:
            return (size - 1) * stride + self.span(axis) - padding + self.output_padding[axis]
        return (size + padding - self.span(axis)) // stride + 1

    @property
    def y(self) -> tuple[int, ...]:
        return self.x[0], *map(self.output_size, range(self.rank)), self.w[0]

    @property
    def multiplies(self) -> int:
        return math.prod((self.x if self.is_transposed else self.y)[:-1]) * math.prod(self.w)

    def options(self) -> dict[str, Any]:
        """The keyword arguments, but for the activation, that go with weights of shape `w`."""
        options: dict[str, Any] = {
            "stride": self.stride,
            "dilation": self.dilation,
            "padding": self.padding,
        }
        if self.precision != "default":
            options["precision"] = self.precision
        if self.channels_first:
            options |= {"layout": layout_name(self.rank, True), "weights_layout": "mlx"}
        if self.is_transposed:
            return options | {"groups": self.groups, "output_padding": self.output_padding}
        options["padding_mode"] = self.padding_mode
        if not self.op.startswith("depthwise"):
            return options | {"groups": self.groups}
        return options | {"multiplier": self.w[0] // self.groups, "weights_layout": "mlx"}

    def convolve(self, x: NDArray[Any], w: NDArray[Any]) -> Doubles:
        x, w = x.astype(np.float64), w.astype(np.float64)
        geometry = self.stride, self.dilation, tuple(map(self.sides, range(self.rank))), self.groups
        if self.is_transposed:
            return _reference.transposed(x, w, *geometry, self.output_padding)
        return _reference.forward(x, w, *geometry, self.padding_mode)


class Trial:
    """A case with random values, which may be changed before it is run."""

    def __init__(self, case: Case) -> None:
        rng = np.random.default_rng(case.seed)
        self.case = case
        self.x = rng.standard_normal(case.x, np.float32).astype(case.dtype)
        scale = 2 / math.sqrt(math.prod(case.w[1:]))  # Sums then cover the activations' bends.
        self.w = (rng.standard_normal(case.w, np.float32) * scale).astype(case.dtype)
        self.b = rng.standard_normal(case.w[0], np.float32) if case.bias else None
        self.residual = rng.standard_normal(case.y).astype(case.dtype) if case.residual else None
        parameters: dict[str | None, Any] = {
            "clamp": ("clamp", -0.5, 1.25),
            "leaky_relu": ("leaky_relu", 0.125),
            "prelu": ("prelu", rng.uniform(-1, 1, case.w[0]).astype(np.float32)),
        }
        self.activation = parameters.get(case.activation, case.activation)

    def options(self, **changes: Any) -> dict[str, Any]:
        return self.case.options() | {"activation": self.activation} | changes

    def layer(self, **changes: Any) -> Layer:
        layer: Layer = LAYERS[self.case.op](self.w, self.b, **self.options(**changes))
        return layer

    def kernels(self, device: str) -> list[str]:
        return self.layer(device=device).kernels(self.case.shape, self.case.dtype)

    def run(self, device: str, kernel: str | None = None) -> NDArray[Any]:
        """Run into a tensor full of NaN, so that an output that is never written shows."""
        case, layer = self.case, self.layer(device=device, kernel=kernel)
        out = to_device(case.arranged(np.full(case.y, np.nan, case.dtype)), device=device)
        residual = None if self.residual is None else case.arranged(self.residual)
        y = layer(to_device(case.arranged(self.x), device=device), residual=residual, out=out)
        return np.moveaxis(y.numpy(), 1, -1) if case.channels_first else y.numpy()

    def expectation(self) -> Expectation:
        with np.errstate(invalid="ignore"):
            total = self.case.convolve(self.x, self.w)
            magnitude = self.case.convolve(np.abs(self.x), np.abs(self.w))
            for term in self.b, self.residual:
                if term is not None:
                    total += term
                    magnitude += np.abs(term)
            y = _reference.activate(total, self.activation)
        # Far too little for TF32 or float16 sums, and for a bias added after narrowing.
        tolerance = 3e-6 * magnitude + 1e-7
        if self.case.allows_half_sums:  # Random values stay well within the documented bound.
            tolerance += 4e-3 * magnitude
        rounding = float(np.finfo(self.case.dtype).eps)
        if self.case.activation in _reference.SMOOTH_ACTIVATIONS:
            tolerance += 1e-6 + rounding * np.abs(total)
        return Expectation(y, tolerance + rounding / 2 * np.abs(y), self.case.dtype)


@dataclass(frozen=True)
class Expectation:
    y: Doubles
    tolerance: Doubles
    dtype: str

    def fault(self, y: NDArray[Any]) -> str | None:
        """Say how `y` is wrong, if it is."""
        if y.shape != self.y.shape or y.dtype != self.dtype:
            return f"the result is {y.dtype} {y.shape}, not {self.dtype} {self.y.shape}"
        with np.errstate(invalid="ignore"):
            close = (np.abs(y - self.y) <= self.tolerance) & np.isfinite(self.y)
        wrong = np.argwhere(~(close | (y == self.y) | np.isnan(y) & np.isnan(self.y)))
        if len(wrong) == 0:
            return None
        first = tuple(wrong[0].tolist())
        return (
            f"{len(wrong)} of {y.size} outputs are wrong, all within {wrong.min(0).tolist()} to "
            f"{wrong.max(0).tolist()}; y{list(first)} is {y[first]:.8g}, not {self.y[first]:.8g}"
        )


def _pair(rng: random.Random, values: list[int], unequal: float) -> Pair:
    first = rng.choice(values)
    return first, rng.choice(values) if rng.random() < unequal else first


def _channels(rng: random.Random, op: str) -> tuple[int, int, int]:
    """Groups, and the inputs and outputs of each."""
    few, odd = [1, 2, 3, 4], [5, 6, 7, 13, 18, 33, 58]
    whole, many = [4, 8, 8, 12, 16, 16, 24, 32, 40, 64], [96, 128, 130, 136, 160, 256]

    def count() -> int:
        return rng.choice(rng.choice([few, few, odd, whole, whole, whole, many]))

    if op == "depthwise" or (op == "conv_transpose2d" and rng.random() < 0.2):
        return count(), 1, rng.choice([1] * 10 + [2, 2, 4, 4, 3, 8])
    return rng.choice([1] * 12 + [2, 2, 3, 4, 8]), count(), count()


def _draw(rng: random.Random, op: str, seed: int) -> Case:
    groups, inputs, outputs = _channels(rng, op)
    is_transposed = op == "conv_transpose2d"
    kernel = _pair(rng, [1, 1, 2, 3, 3, 3, 3, 3, 4, 5, 5, 7, 7, 9, 13], 0.2)
    stride = _pair(rng, [1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 4], 0.2)
    if is_transposed and rng.random() < 0.5:
        stride = _pair(rng, [2, 2, 2, 2, 3, 4, 8], 0.1)
        multiple = rng.choice([1, 1.5, 2])
        kernel = int(stride[0] * multiple), int(stride[1] * multiple)
    dilation = _pair(rng, [2, 2, 3, 6, 1], 0.4) if rng.random() < 0.2 else (1, 1)
    size = _pair(rng, [1, 2, 3, 4, 5, 7, 8, 9, 12, 13, 16, 17, 23, 34, 67], 0.8)
    top, left = ((k - 1) * d // 2 for k, d in zip(kernel, dilation, strict=True))
    paddings: list[Sides | str] = [
        "same",
        ((0, 0), (0, 0)),
        ((top, top), (left, left)),
        (_pair(rng, [0, 1, 2, 3, 5], 1), _pair(rng, [0, 1, 2, 3, 5], 1)),
    ]
    modes = ["zeros"] * 12 + ["edge", "reflect", "symmetric", "wrap"]
    return Case(
        op,
        x=(rng.choice([1, 1, 2, 3]), *size, groups * inputs),
        w=(groups * outputs, *kernel, inputs),
        stride=stride,
        dilation=dilation,
        padding=rng.choice(paddings),
        padding_mode="zeros" if is_transposed else rng.choice(modes),
        output_padding=_pair(rng, [0, 0, 0, 1, 1, 2, 5], 0.3) if is_transposed else (0, 0),
        activation=rng.choice([None] * 6 + list(_reference.ACTIVATIONS)),
        bias=rng.random() < 0.75,
        residual=rng.random() < 0.3,
        dtype=rng.choice(["float32", "float16"]),
        seed=seed,
    )


def _as_picture(rng: random.Random, case: Case) -> Case:
    """A centred filter on each of a photograph's channels."""
    channels, size = rng.choice([1, 1, 2, 3, 3, 4]), rng.choice([3, 3, 5, 5, 7])
    width = rng.choice([4, 8, 8, 12, 20, 24, 40, 72, 21])
    multiplier = rng.choice([1, 2]) if size == 3 else 1
    x, w = (*case.x[:2], width, channels), (channels * multiplier, size, size, 1)
    return replace(case, x=x, w=w, stride=(1, 1), dilation=(1, 1), padding="same")


def _as_mobile_layer(rng: random.Random, case: Case) -> Case:
    """A square filter on each of several vectors of channels."""
    channels, stride = rng.choice([4, 8, 16, 24, 40, 72]), rng.choice([1, 2, 2])
    size = rng.choice([2, 3, 4] if case.is_transposed else [3, 5, 7])
    x, w = (*case.x[:3], channels), (channels, size, size, 1)
    return replace(case, x=x, w=w, stride=(stride, stride), dilation=(1, 1))


def _as_signal(rng: random.Random, case: Case) -> Case:
    """Several filters on each channel of a single row or column."""
    channels, multiplier = rng.choice([1, 2, 4]), rng.choice([1, 4, 8])
    length, taps = rng.choice([5, 33, 150]), rng.choice([3, 4, 9, 15])
    x, w = (length, 1), (taps, 1)
    if rng.random() < 0.3:
        x, w = x[::-1], w[::-1]
    return replace(
        case, x=(case.x[0], *x, channels), w=(channels * multiplier, *w, 1), padding="same"
    )


def _as_last_layer(rng: random.Random, case: Case) -> Case:
    """Upsampling to a mask or a picture."""
    w, stride = (rng.choice([1, 1, 2, 3, 4]), *case.w[1:3], case.x[3]), rng.choice([2, 2, 3, 4])
    return replace(case, w=w, stride=(stride, stride), dilation=(1, 1))


def _as_thin_layer(rng: random.Random, case: Case) -> Case:
    """A stem, a head, or groups of a few channels."""
    groups, inputs, size, outputs, stride = rng.choice(
        [
            (1, 3, 3, rng.choice([3, 4, 16]), rng.choice([1, 2])),
            (1, rng.choice([8, 20]), 1, rng.choice([1, 2, 4]), 1),
            *[(rng.choice([1, 3, 8]), rng.choice([4, 8]), 3, rng.choice([3, 4, 8]), 1)] * 2,
        ]
    )
    x, w = (*case.x[:3], groups * inputs), (groups * outputs, size, size, inputs)
    return replace(case, x=x, w=w, stride=(stride, stride), dilation=(1, 1))


def _as_deep_layer(rng: random.Random, case: Case) -> Case:
    """A projection or a classifier: many inputs, and few pixels."""
    inputs = rng.choice([36, 132, 272, 600, 1156])
    x = (case.x[0], min(case.x[1], 3), min(case.x[2], 7), inputs)
    w = (rng.choice([3, 16, 24, 37, 72]), 1, 1, inputs)
    return replace(case, x=x, w=w, stride=(1, 1), dilation=(1, 1), padding="same")


def _as_overlap_add(rng: random.Random, case: Case) -> Case:
    """Long frames, at a hop that need not divide them."""
    w = (min(case.w[0], 3), min(case.w[1], 3), rng.randint(4, 40), case.x[3])
    return replace(case, w=w, stride=(case.stride[0], rng.randint(9, 14)), dilation=(1, 1))


# Some kernels are for shapes that chance alone would seldom give.
_SPECIALITIES: dict[str, list[Callable[[random.Random, Case], Case]]] = {
    "depthwise": [*[_as_picture, _as_mobile_layer] * 3, _as_signal],
    "conv_transpose2d": [_as_last_layer, _as_mobile_layer],
}
_RARITIES = {"conv2d": _as_thin_layer, "conv_transpose2d": _as_overlap_add}


def _draw_image(rng: random.Random, op: str, seed: int) -> Case:
    case = _draw(rng, op, seed)
    if op in _RARITIES and seed % (7 if op == "conv2d" else 19) == 6:
        return _RARITIES[op](rng, case)
    if op == "conv2d" and seed % 41 == 4:
        return _as_deep_layer(rng, case)
    if op in _SPECIALITIES and rng.random() < 0.45:
        return rng.choice(_SPECIALITIES[op])(rng, case)
    return case


def _one_row(rng: random.Random, op: str, case: Case) -> Case:
    """An image's columns, and more of them."""
    length = rng.choice([case.x[2], case.x[2], 8, 40, 64, 131, 300])
    taps = rng.choice([case.w[2]] * 4 + [4, 31])
    causal = ((taps - 1) * case.dilation[1], 0)
    padding = case.padding if isinstance(case.padding, str) else case.padding[1:]
    return replace(
        case,
        op=op,
        x=(case.x[0], length, case.x[3]),
        w=(case.w[0], taps, case.w[3]),
        stride=case.stride[1:],
        dilation=case.dilation[1:],
        padding=rng.choice([padding, padding, (causal,)]),
        output_padding=case.output_padding[1:],
        channels_first=rng.random() < (0.7 if op == "depthwise1d" else 0.3),
    )


def _stacked(rng: random.Random, op: str, case: Case) -> Case:
    """A few planes of a smaller image, often with 3x3 taps on whole vectors of channels."""
    if rng.random() < 0.25:
        inputs, outputs, step = rng.choice([16, 18, 24, 40]), rng.choice([16, 20, 36]), (1, 1)
        w = (outputs, 3, 3, inputs)
        if op == "depthwise3d":
            w, step = (inputs, 3, 3, 1), rng.choice([(1, 1), (2, 2)])
        case = replace(case, x=(*case.x[:3], inputs), w=w, stride=step, dilation=(1, 1))
    sides = [size if size < 14 else size // 3 for size in case.x[1:3]]
    taps = [size if size < 7 else 3 for size in case.w[1:3]]
    stride = rng.choice([1, 1, 1, 2, 2, case.stride[0], 9 if case.is_transposed else 3])
    padding = case.padding
    if not isinstance(padding, str):
        padding = (_pair(rng, [0, 1, 1, 1, 2, 4], 0.5), *padding)
    return replace(
        case,
        op=op,
        x=(case.x[0], rng.choice([1, 2, 3, 4, 5, 7]), *sides, case.x[3]),
        w=(case.w[0], rng.choice([1, 2, 3, 3, 3, 4, 5]), *taps, case.w[3]),
        stride=(stride, *case.stride),
        dilation=(rng.choice([1, 1, 1, 1, 2, 3]), *case.dilation),
        padding=padding,
        output_padding=(rng.choice([0, 0, 1, 3]) * case.is_transposed, *case.output_padding),
        channels_first=rng.random() < 0.15,
    )


def random_cases(op: str, most_multiplies: float = 5e6) -> Iterator[Case]:
    """An endless series, the same each time, weighted to the shapes that kernels specialise in."""
    reshape = {"1d": _one_row, "3d": _stacked}.get(op[-2:])
    for seed in itertools.count():
        rng = random.Random(seed)
        case = _draw_image(rng, op_name(op[:-2], 2) if reshape else op, seed)
        case = reshape(rng, op, case) if reshape else case
        small = case.multiplies <= most_multiplies and math.prod(case.w) <= 2e5
        if min(case.y) >= 1 and small and max(math.prod(case.x), math.prod(case.y)) <= 1e5:
            yield case


def _kernels(case: Case, device: str) -> list[str]:
    options = case.options() | {"dtype": case.dtype, "device": device}
    layer: Layer = LAYERS[case.op](np.zeros(case.w, np.float32), **options)
    return layer.kernels(case.shape)


def cases_by_kernel(device: str, count: int) -> dict[str, list[Case]]:
    """For each kernel, those that it can run of each op's first cases: `count` in 2-D, else fewer.

    A case asks for precision="fast" only for the kernels that need it.
    """
    reached: dict[str, list[Case]] = {}
    for op in LAYERS:
        for case in itertools.islice(
            random_cases(op), count // {"1d": 15, "3d": 4}.get(op[-2:], 1)
        ):
            offers = dict.fromkeys(_kernels(case, device), case)
            if case.dtype == "float16" and device != "cpu":
                fast = replace(case, precision="fast")
                offers = dict.fromkeys(_kernels(fast, device), fast) | offers
            for kernel, taken in offers.items():
                reached.setdefault(kernel, []).append(taken)
    return reached
