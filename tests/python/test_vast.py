"""Strides, dilations and paddings of up to 2^31 with a small result, on every kernel.

Offsets that overflow 32 bits show here. Nothing may take time or memory in proportion to them.
"""

import random
from dataclasses import dataclass, replace

import numpy as np
import pytest

from mtlconv._cases import Case, Trial
from mtlconv._reference import padding_sources
from support import assert_every_kernel, scaled


@dataclass(frozen=True)
class SparseCase(Case):
    """Its reference never builds the padded input or the uncropped output."""

    def sources(self, axis, tap):
        """For each output, the input that this tap brings to it; the input's size if none."""
        size, stride = self.x[1 + axis], self.stride[axis]
        outputs = np.arange(self.y[1 + axis], dtype=np.int64)
        offset = tap * self.dilation[axis] - self.sides(axis)[0]
        if self.is_transposed:
            at, remainder = np.divmod(outputs - offset, stride)
            return np.where((remainder == 0) & (at >= 0) & (at < size), at, size)
        return padding_sources(outputs * stride + offset, size, self.padding_mode)

    def convolve(self, x, w):
        x = np.pad(x, [(0, 0), (0, 1), (0, 1), (0, 0)])
        pointwise = Case("conv2d", self.x, (len(w), 1, 1, w.shape[3]))
        return sum(
            pointwise.convolve(
                x[:, self.sources(0, row)][:, :, self.sources(1, column)],
                w[:, row, column, None, None],
            )
            for row, column in np.ndindex(w.shape[1:3])
        )


def draw_axis(rng, vast):
    size, taps = rng.randint(1, 7), rng.choice([1, 2, 3, 3, 3, 4])
    style = rng.choice(["stride", "dilation", "both", "neither"])
    stride = vast() if style in ("stride", "both") else rng.choice([1, 2])
    dilation = vast() if style in ("dilation", "both") else 1
    before = rng.randrange(size) * (stride - 1) + rng.randrange(taps) * dilation
    after = (size - 1) * (stride - 1) + (taps - 1) * dilation - before
    return size, taps, stride, dilation, (before, after)


def cases(op, count, sizes):
    rng = random.Random(0)
    while count:
        axes = [draw_axis(rng, lambda: rng.choice(sizes) + rng.randint(-1, 0)) for _ in range(2)]
        size, taps, stride, dilation, padding = zip(*axes, strict=True)
        groups, inputs, outputs = rng.choice(
            [(1, 8, 8), (1, 3, 16), (1, 8, 1), (2, 4, 5), (8, 1, 1)]
        )
        if op == "depthwise":
            groups, inputs, outputs = rng.choice([3, 4, 8, 8]), 1, rng.choice([1, 1, 1, 2])
        modes = ["zeros"] * 4 + ["edge", "reflect", "symmetric", "wrap"]
        case = SparseCase(
            op,
            (2, *size, groups * inputs),
            (groups * outputs, *taps, inputs),
            stride,
            dilation,
            padding,
            "zeros" if op == "conv_transpose2d" else rng.choice(modes),
            dtype=rng.choice(["float32", "float16"]),
            seed=count,
        )
        if max(*stride, *dilation, *np.add(size, np.sum(padding, 1))) < 2**31:
            count -= 1
            yield case


def test_the_sparse_reference_agrees_with_the_plain_one(op):
    for case in cases(op, 60, [3, 6]):
        trial = Trial(case)
        plain = Case(**vars(case)).convolve(trial.x, trial.w)
        np.testing.assert_allclose(case.convolve(trial.x, trial.w), plain, atol=1e-12)


def test_vast_steps(device, op):
    for case in cases(op, scaled(60), [2**15, 2**16, 2**24, 2**27, 2**28, 2**29, 2**30]):
        assert_every_kernel(case, device)


@pytest.mark.parametrize("stride", [(2**31 - 1, 1), (2, 2**31 - 1)])
def test_the_largest_stride(device, op, stride):
    size = [1 if op == "conv_transpose2d" and step > 2 else 5 for step in stride]
    case = SparseCase(op, (2, *size, 8), (8, 3, 3, 1 if op == "depthwise" else 8), stride)
    assert_every_kernel(case, device)
    assert_every_kernel(replace(case, padding=((1, 1), (1, 1)), dtype="float16"), device)


def test_more_merged_phases_than_a_product_has_columns(device):
    case = SparseCase("conv_transpose2d", (1, 1, 1, 4), (256, 1, 1, 4), (4097, 4097))
    assert_every_kernel(case, device)
