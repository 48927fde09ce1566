"""Winograd's method on a GPU: its error, its tiles and chunks, and what it must sum directly."""

import re
from dataclasses import replace

import numpy as np
import pytest

import mtlconv
from mtlconv import _core
from mtlconv._cases import Case, Trial
from support import EMULATED, assert_right, assert_same, assert_transformed, each_gpu

pytestmark = each_gpu
PLAIN = Case("conv2d", (2, 9, 10, 16), (16, 3, 3, 16), padding="same")
WIDE = replace(PLAIN, w=(16, 5, 5, 16))
# By taps and inputs: of the largest output, as docs/python.md states it.
ERRORS = {(3, 64): 3e-6, (3, 512): 7e-6, (3, 1024): 1e-5, (3, 4096): 1e-5}
ERRORS |= {(5, 64): 4e-6, (5, 512): 1e-5}


def offered(trial, gpu, **options):
    kernels = trial.layer(device=gpu, **options).kernels(trial.case.x, trial.case.dtype)
    return [kernel for kernel in kernels if kernel.startswith("winograd")]


def one_of_each_form(trial, gpu):
    if not any(kernel.startswith("matrix") for kernel in _core.device_kernels(gpu)):
        pytest.skip("needs matrix units")
    kernels = {re.sub(r"_\d+x\d+(_lean)?$", "", kernel): kernel for kernel in offered(trial, gpu)}
    assert kernels
    return kernels.values()


@pytest.mark.parametrize(("taps", "inputs"), ERRORS)
@pytest.mark.parametrize("data", ["normal", "rectified", "all positive", "wide range"])
def test_the_error_is_as_stated(gpu, taps, inputs, data):
    trial = Trial(replace(PLAIN, x=(1, 8, 8, inputs), w=(16, taps, taps, inputs), bias=False))
    if data in ("rectified", "all positive"):
        trial.x = np.maximum(trial.x, 0)
    if data == "all positive":
        trial.w = np.abs(trial.w)
    if data == "wide range":
        trial.x *= 10 ** np.random.default_rng(1).uniform(-4, 4, trial.x.shape)
    expected = trial.case.convolve(trial.x, trial.w)
    for kernel in one_of_each_form(trial, gpu):
        error = np.abs(trial.run(gpu, kernel) - expected).max() / np.abs(expected).max()
        assert error < ERRORS[taps, inputs], kernel


T = {"op": "conv_transpose2d"}
SHAPES = {
    "one pixel": {"x": (3, 1, 1, 16)},
    "no padding": {"padding": ((0, 0), (0, 0)), "activation": "gelu"},
    "the most zeros": {"padding": ((2, 0), (1, 2)), "activation": "relu6"},
    "unequal sub-grids": {"x": (2, 11, 19, 16), "dilation": (2, 4), "residual": True},
    "a dilation past the image": {"dilation": (12, 3), "dtype": "float16"},
    "odd groups": {"x": (2, 5, 6, 51), "w": (57, 3, 3, 17), "activation": "prelu"},
    "wide wrapping": {"x": (1, 3, 4, 16), "padding": ((7, 1), (0, 9)), "padding_mode": "wrap"},
    "dilated reflection": {"dilation": (2, 3), "padding_mode": "reflect", "dtype": "float16"},
    "transposed": T | {"padding": ((0, 0), (0, 0)), "dilation": (1, 2), "residual": True},
    "transposed and cropped": T | {"padding": ((3, 1), (0, 4)), "output_padding": (1, 2)},
    "5x5 in odd groups": {"x": (2, 7, 8, 34), "w": (38, 5, 5, 17), "activation": "prelu"},
    "5x5 with the most zeros": {"w": WIDE.w, "padding": ((4, 0), (1, 4)), "residual": True},
    "5x5 dilated": {"w": WIDE.w, "dilation": (2, 3), "padding_mode": "wrap", "dtype": "float16"},
    "5x5 transposed": T | {"w": WIDE.w, "padding": ((1, 0), (0, 3))},
}


@pytest.mark.parametrize("changes", SHAPES.values(), ids=SHAPES)
def test_tiles_are_right_at_their_edges(gpu, changes):
    finite, spoiled = Trial(replace(PLAIN, **changes)), Trial(replace(PLAIN, **changes))
    spoiled.x[0, 0, 0, 0], spoiled.x[-1, -1, -1, -1] = np.inf, np.nan
    for kernel in one_of_each_form(finite, gpu):
        for trial in finite, spoiled:
            assert_right(trial, trial.run(gpu, kernel))


def test_fused_blocks_are_right_where_they_are_short(gpu):
    trial = Trial(replace(PLAIN, x=(3, 9, 11, 140), w=(138, 3, 3, 70), residual=True))
    one_of_each_form(trial, gpu)
    trial.x[-1, -1, -1, -1] = np.nan
    expectation = trial.expectation()
    kernels = [kernel for kernel in offered(trial, gpu) if "fused" in kernel]
    assert kernels
    for kernel in kernels:
        assert expectation.fault(trial.run(gpu, kernel)) is None, kernel


def test_an_image_takes_several_chunks(gpu):
    # An M1 gets 4 MB of scratch, and no GPU more than 64 MB.
    side = 111 if gpu in EMULATED else 501
    trial = Trial(replace(PLAIN, x=(1, side, side + 24, 16), residual=True))
    trial.x[0, -9, -9, 0] = np.nan
    expectation = trial.expectation()
    for kernel in one_of_each_form(trial, gpu):
        assert expectation.fault(trial.run(gpu, kernel)) is None, kernel


def test_a_model_of_deep_layers_takes_it_with_bounded_scratch(gpu):
    trial = Trial(replace(PLAIN, x=(1, 4, 4, 256), w=(256, 3, 3, 256)))
    one_of_each_form(trial, gpu)
    plan = mtlconv.trace(trial.layer(), device=gpu).plan((1, 1000, 1000, 256))
    assert plan.launches > 100 and 1e6 < plan.arena_bytes < 65e6


@pytest.mark.parametrize("value", [np.nan, -np.inf, 3e38, -1e20])
@pytest.mark.parametrize("case", [PLAIN, WIDE], ids=["3x3", "5x5"])
def test_an_extreme_value_stays_in_its_windows(gpu, case, value):
    trial = Trial(case)
    trial.w /= 8  # So that no plain sum overflows, while the transforms may.
    for kernel in one_of_each_form(trial, gpu):
        neighbour = Trial(case).x[1]
        trial.x[:] = neighbour
        alone = trial.run(gpu, kernel)[1]
        for place in np.s_[0, 4, 5, 3], np.s_[0, 1:3, 1:3, :2], np.s_[0]:
            trial.x[place] = value
            y = trial.run(gpu, kernel)
            assert_right(trial, y)
            assert_same(y[1], alone)


def test_ordinary_values_are_not_summed_directly(gpu):
    one_of_each_form(Trial(PLAIN), gpu)
    for kernel in offered(Trial(PLAIN), gpu) + offered(Trial(WIDE), gpu):
        assert_transformed(gpu, kernel)


def test_what_rules_it_out(gpu):
    one_of_each_form(Trial(PLAIN), gpu)
    assert not offered(Trial(PLAIN), gpu, precision="strict")
    assert not offered(Trial(replace(PLAIN, padding=((0, 3), (0, 0)))), gpu)
    assert not offered(Trial(replace(PLAIN, x=(1, 4, 4, 4100), w=(16, 3, 3, 4100))), gpu)
    assert not offered(Trial(replace(PLAIN, x=(1, 4, 4, 516), w=(16, 5, 5, 516))), gpu)


def test_the_bound_on_packed_weights_counts_their_padding(gpu):
    one_of_each_form(Trial(PLAIN), gpu)
    # With 17 channels padded to 20 they take 144 MB, and in any fused block over 256 MB.
    kernels = offered(Trial(replace(PLAIN, x=(1, 1, 1, 42500), w=(42500, 3, 3, 17))), gpu)
    assert kernels and not any("fused" in kernel for kernel in kernels)


def test_a_single_call_does_not_pack_for_it_where_that_takes_longer(gpu):
    trial = Trial(replace(PLAIN, x=(1, 14, 14, 256), w=(256, 3, 3, 256)))
    one_of_each_form(trial, gpu)
    x, w = np.round(4 * trial.x), np.round(256 * trial.w)
    layer = mtlconv.Conv2d(w, padding="same", device=gpu)
    assert layer.plan(x.shape).kernel.startswith("winograd")
    # Plain sums of integers are exact, and Winograd's are not.
    assert (layer(x) % 1).any()
    assert not (mtlconv.conv2d(x, w, padding="same", device=gpu) % 1).any()
