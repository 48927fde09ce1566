"""Every kernel of every device, forced by name, against the float64 reference."""

import math
from dataclasses import replace

import numpy as np
import pytest

from mtlconv import _core
from mtlconv._cases import Case, Trial
from support import DEVICES, DTYPES, EFFORT, assert_right, assert_same, each_gpu, reached, scaled

every_kernel = pytest.mark.parametrize(
    ("device", "kernel"),
    [(device, kernel) for device in DEVICES for kernel in _core.device_kernels(device)],
)


def cases_for(device, kernel):
    """A list for each type that the kernel has."""
    cases = reached(device).get(kernel)
    assert cases, f"no seeded case reaches {kernel}"
    by_type = [[case for case in cases if case.dtype == dtype] for dtype in DTYPES]
    return [typed for typed in by_type if typed]


def fills_tiles(case):
    return (
        min(math.prod(case.y[:-1]), 200) * min(case.w[0] // case.groups, 160) * min(case.x[-1], 80)
    )


def telling(cases):
    """The first few, the one that fills most tiles, and the one with the longest reduction."""
    return [*cases[: scaled(20)], max(cases, key=fills_tiles), max(cases, key=lambda c: c.w[-1])]


def has_interior(case):
    return min(case.x[1:-1]) >= 7 and min(case.y[1:-1]) >= 3


def test_the_device_lists_every_kernel_that_layers_offer(device):
    kernels = _core.device_kernels(device)
    assert sorted(kernels) == sorted(reached(device))


@every_kernel
def test_kernel_agrees_with_the_reference(device, kernel):
    # The least effort takes only the last type, since each is a compilation of its own.
    for cases in cases_for(device, kernel)[-scaled(20) :]:
        for case in telling(cases):
            trial = Trial(case)
            assert_right(trial, trial.run(device, kernel))


@every_kernel
def test_nan_and_infinity_stay_in_their_windows(device, kernel):
    for cases in cases_for(device, kernel):
        for case in sorted(cases, key=has_interior, reverse=True)[: scaled(4)]:
            trial = Trial(replace(case, activation=None, residual=False))
            # Corners are what a clamped load reads, and the end channels are a tail's neighbours.
            trial.x.flat[0], trial.x.flat[-1] = np.inf, np.nan
            trial.x[(0, *[-1] * (case.rank - 1), 0, -1)] = -np.inf
            trial.x[(-1, *(size // 2 for size in case.x[1:-1]), 0)] = np.nan
            assert_right(trial, trial.run(device, kernel))


@every_kernel
def test_results_repeat_exactly(device, kernel):
    cases = cases_for(device, kernel)[0]
    trial = Trial(max(cases[: scaled(20)], key=fills_tiles))
    assert_same(trial.run(device, kernel), trial.run(device, kernel))


@each_gpu
def test_an_images_place_in_the_batch_does_not_change_its_bits(gpu):
    trial = Trial(Case("conv2d", (3, 7, 7, 16), (32, 3, 3, 16), padding="same"))
    trial.x[1:] = trial.x[0]
    for kernel in trial.kernels(gpu):
        y = np.asarray(trial.run(gpu, kernel))
        assert_same(y[0], y[-1])


def dense(x, w, op="conv2d", **options):
    return Case(op, x, w, **{"padding": "same", "dtype": "float16"} | options)


PATCH_CASES = {
    "several strips": dense((1, 3, 203, 9), (5, 3, 3, 9), dilation=(2, 1)),
    "strips of a tall window": dense((1, 3, 203, 9), (5, 3, 3, 9), dilation=(4, 1)),
    "strips with folded padding": dense((1, 5, 150, 7), (4, 5, 3, 7), padding_mode="reflect"),
    "a window wider than the image": dense((2, 5, 1, 11), (3, 3, 7, 11)),
    "more padding than window": dense((2, 3, 4, 8), (3, 2, 2, 8), padding=((5, 0), (1, 6))),
    "several patches of channels": dense((1, 5, 7, 275), (9, 3, 3, 275)),
    "an input that ends within a slot": dense((1, 3, 3, 19), (3, 3, 3, 19), padding_mode="edge"),
    "an input shorter than a slot": dense((1, 1, 1, 3), (2, 1, 1, 3)),
    "groups at every alignment": dense((1, 4, 5, 72), (16, 3, 3, 9)),
    "a column past the widest tile": dense((1, 4, 5, 17), (145, 1, 1, 17), residual=True),
    "merged phases cut at every edge": dense(
        (2, 4, 5, 9), (5, 6, 6, 9), "conv_transpose2d", stride=(3, 3), padding=((1, 2), (2, 1))
    ),
    "phases of unequal taps": dense((2, 4, 5, 9), (5, 3, 5, 9), "conv_transpose2d", stride=(2, 3)),
    "phases without taps": dense((1, 4, 5, 9), (5, 1, 2, 9), "conv_transpose2d", stride=(2, 3)),
}
NOT_FOR_APPLE = PATCH_CASES["strips of a tall window"], PATCH_CASES["an input shorter than a slot"]


@each_gpu
@pytest.mark.parametrize("case", PATCH_CASES.values(), ids=PATCH_CASES)
def test_patches_are_right_at_their_edges(gpu, case):
    trial = Trial(case)
    kernels = [kernel for kernel in trial.kernels(gpu) if kernel.startswith("matrix_patch")]
    if not any(kernel.startswith("matrix") for kernel in _core.device_kernels(gpu)):
        pytest.skip("needs matrix units")
    if gpu.startswith("metal") and case in NOT_FOR_APPLE:
        kernels = trial.kernels(gpu)
    assert kernels
    # These are the neighbours of another pixel's channels, in the slots that it is cut from.
    trial.x[0, 0, -1, -1] = np.inf
    trial.x[-1, -1, 0, 0] = np.nan
    for tested in trial, Trial(case):
        expectation = tested.expectation()
        for kernel in kernels[:: 1 if EFFORT >= 1 else 4]:
            assert expectation.fault(tested.run(gpu, kernel)) is None, kernel


RING_CASES = {
    "strips too tall for one threadgroup": {"x": (1, 8300, 2, 8)},
    "several strips across and blocks of channels": {"x": (2, 19, 67, 56), "residual": True},
    "more padding than window": {"x": (2, 3, 4, 8), "padding": ((9, 0), (1, 11))},
    "no padding": {"x": (1, 30, 9, 40), "padding": ((0, 0), (0, 0)), "activation": "hardswish"},
}


@each_gpu
@pytest.mark.parametrize("changes", RING_CASES.values(), ids=RING_CASES)
def test_rings_are_right_at_their_edges(gpu, changes):
    rings = [kernel for kernel in _core.device_kernels(gpu) if kernel.startswith("depthwise_ring")]
    if not rings:
        pytest.skip("has no such kernel")
    for kernel in rings:
        own = cases_for(gpu, kernel)[0][0]
        w = (changes["x"][3], *own.w[1:])
        plain = Case("depthwise", own.x, w, own.stride, padding="same", dtype=own.dtype)
        trial = Trial(replace(plain, precision=own.precision, **changes))
        trial.x[0, -1, -1, -1], trial.x[-1, 0, 0, 0] = np.inf, np.nan
        assert_right(trial, trial.run(gpu, kernel))
