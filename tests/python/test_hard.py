"""Shapes on which GPU convolutions are known to go wrong: long axes, and over 2^31 elements."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import mtlconv
from mtlconv._cases import Case, Trial
from mtlconv._layers import LAYERS
from support import (
    DEVICES,
    EFFORT,
    EMULATED,
    assert_every_kernel,
    assert_right,
    cases_of,
    small_case,
)

FILE = os.environ.get("MTLCONV_HARD_CASES")
ENTRIES = json.loads(Path(FILE).read_text()) if FILE else []
UNSET = [pytest.param(None, marks=pytest.mark.skip(reason="MTLCONV_HARD_CASES is not set"))]
T = "conv_transpose2d"
LONG = 2**16 + 1


def listed(wanted):
    return [
        pytest.param(case, id=f"{index}-{case.op}-{entry['kind']}")
        for index, entry in enumerate(ENTRIES)
        if wanted(entry)
        for case in cases_of(entry, entry["x_shape"], entry["w_shape"])
    ] or UNSET


def assert_as_many_kernels_as_time_allows(trial, device):
    affordable = int(1e8 * EFFORT // trial.case.multiplies) if device in EMULATED else None
    if affordable == 0:
        pytest.skip("too much arithmetic for an emulated GPU: raise MTLCONV_TEST_EFFORT")
    assert_every_kernel(trial, device, at_most=affordable)


@pytest.mark.parametrize("case", listed(lambda entry: "y_shape" in entry and "heavy" not in entry))
def test_listed_shapes(device, case):
    assert_as_many_kernels_as_time_allows(Trial(case), device)


@pytest.mark.parametrize("case", listed(lambda entry: entry.get("expect") == "error"))
def test_listed_errors(device, case):
    with pytest.raises(ValueError, match=f"^{case.op}: .*dilat"):
        layer = LAYERS[case.op](np.ones(case.w), device=device, **case.options())
        layer(np.ones(case.x))


@pytest.mark.parametrize("axis", ["batch", "rows", "columns", "inputs", "outputs", "taps"])
def test_no_16_bit_counter_shows(device, op, axis):
    inputs = 1 if op == "depthwise" else 4
    x, w = {
        "batch": ((LONG, 1, 1, 4), (4, 1, 3, inputs)),
        "rows": ((1, LONG, 1, 4), (4, 3, 3, inputs)),
        "columns": ((1, 1, LONG, 4), (4, 3, 3, inputs)),
        "inputs": ((1, 1, 2, LONG), (LONG, 1, 3, 1) if op == "depthwise" else (3, 1, 3, LONG)),
        "outputs": ((1, 1, 2, 1), (LONG, 1, 3, 1)),
        "taps": ((1, 1, 2, 1), (1, 1, LONG, 1)),
    }[axis]
    stride = (2, 2) if op == T else (1, 1)
    assert_as_many_kernels_as_time_allows(Trial(Case(op, x, w, stride, padding="same")), device)


def test_a_long_float16_sum_does_not_stall(device):
    trial = Trial(Case("depthwise", (1, 49, 49, 4), (4, 49, 49, 1), bias=False, dtype="float16"))
    trial.x[:] = trial.w[:] = 1
    for kernel in trial.kernels(device):
        assert (trial.run(device, kernel) == 2400).all(), kernel


def test_a_huge_value_stays_in_its_windows(device, op):
    trial = Trial(small_case(op, x=(4, 7, 6, 5), bias=False))
    trial.x[:] = 0
    trial.x[:, -1, -1, 0] = 1e10
    for kernel in trial.kernels(device):
        y = trial.run(device, kernel)
        assert y[:, -1, -1, 0].all(), kernel
        y[:, -2:, -2:] = 0
        assert not y.any(), kernel


def test_recycled_buffers_leave_no_trace(device, op, dtype):
    trial = Trial(small_case(op, dtype=dtype))
    for kernel in trial.kernels(device):
        layer = trial.layer(device=device, kernel=kernel)
        sizes = [2**power for power in range(6, 13) for _ in range(3)]
        poison = [mtlconv.to_device(np.full((1, n), np.nan, dtype), device=device) for n in sizes]
        del poison
        assert_right(trial, layer(trial.x))


@pytest.mark.skipif("cpu" not in DEVICES, reason="a GPU would need all of it: see --heavy")
def test_the_cpu_reads_images_past_2_to_the_32_elements(op, dtype, tmp_path):
    """The batch is a sparse file, of which only one corner of each image is read."""
    side, corner = 2**14, 6
    trial = Trial(small_case(op, x=(5, corner, corner, 5), padding=((0, 0), (0, 0)), dtype=dtype))
    x = np.memmap(tmp_path / "x", dtype, "w+", shape=(5, side, side, 5))
    (tmp_path / "x").unlink()
    x[:, -corner:, -corner:] = trial.x
    if op == T:
        options = {"padding": [(side - corner, 0)] * 2}
    else:  # The first window is zeros, and the second is the corner.
        options, trial.x = {"stride": side - 3}, trial.x[:, -3:, -3:]
    for kernel in trial.layer(device="cpu", **options).kernels(x.shape, dtype):
        y = trial.layer(device="cpu", kernel=kernel, **options)(x)
        assert_right(trial, y if op == T else y[:, 1:, 1:])


def spot_checks(trial, x):
    """Pairs of an index into the result and what it must hold, at both ends of the batch."""
    case = trial.case
    is_small = case.multiplies < 5e7
    rows = case.w[1] + 4  # Larger images, which all have stride 1, are checked at their ends.
    ends = [(np.s_[:rows], np.s_[:4]), (np.s_[-rows:], np.s_[-4:])]
    for image in sorted({0, len(x) // 2, len(x) - 1}):
        for read, written in [(np.s_[:], np.s_[:])] if is_small else ends:
            trial.x = x[image : image + 1, read].cpu().numpy()
            whole = trial.expectation()
            part = replace(whole, y=whole.y[0, written], tolerance=whole.tolerance[0, written])
            yield (image, written), part


@pytest.mark.heavy
@pytest.mark.parametrize(
    "case",
    [
        *listed(lambda entry: "heavy" in entry),
        Case("depthwise", (65540, 64, 64, 8), (8, 3, 3, 1), padding="same", dtype="float16"),
        Case("conv2d", (65540, 64, 64, 8), (8, 3, 3, 8), padding="same", dtype="float16"),
        Case(T, (65540, 32, 32, 8), (8, 3, 3, 8), (2, 2), padding="same", dtype="float16"),
    ],
)
def test_gigabytes_are_right_to_the_last_image(case):
    torch = pytest.importorskip("torch")
    device = DEVICES[0]
    if device == "cpu" and case.multiplies > 1e12:
        case = replace(case, x=(2, *case.x[1:]))
    there = {"device": device.replace("metal", "mps"), "dtype": getattr(torch, case.dtype)}
    x, y = torch.empty(case.x, **there).uniform_(-1, 1), torch.empty(case.y, **there)
    trial = Trial(replace(case, x=(1, *case.x[1:])))
    checks = list(spot_checks(trial, x))
    for kernel in trial.layer(device=device).kernels(case.x, case.dtype):
        out = mtlconv.from_dlpack(y.fill_(np.nan), copy=False)
        trial.layer(kernel=kernel)(mtlconv.from_dlpack(x, copy=False), out=out)
        mtlconv.synchronize(device)
        assert not y.amax().isnan(), kernel
        for index, expectation in checks:
            assert expectation.fault(y[index].cpu().numpy()) is None, kernel


@pytest.mark.heavy
def test_gigabytes_change_layout():
    torch = pytest.importorskip("torch")
    device = DEVICES[0].replace("metal", "mps")
    x = torch.empty(87400, 64, 64, 6, device=device, dtype=torch.float16).uniform_()
    shared = mtlconv.from_dlpack(x, copy=False)
    slices = mtlconv.to_slices(shared)
    assert torch.from_dlpack(slices)[1, :, :, -1, :2].equal(x[-1, :, :, 4:])
    assert torch.from_dlpack(mtlconv.from_slices(slices, 6)).equal(x)
    del slices
    assert torch.from_dlpack(mtlconv.depthwise(shared, [[1]], layout="NCHW")).equal(x)
