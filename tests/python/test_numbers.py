"""Precision, and values at the ends of a type's range."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import mtlconv
from mtlconv import _reference
from mtlconv._cases import Case, Trial
from support import EMULATED, assert_right, assert_same, call, small_case

# Both suit Winograd's method.
WIDE = {
    "conv2d": Case("conv2d", (1, 10, 10, 16), (16, 3, 3, 16), bias=False),
    "conv_transpose2d": Case("conv_transpose2d", (1, 6, 6, 16), (16, 4, 4, 16), (2, 2), bias=False),
}


def strict_results(trial, device):
    kernels = trial.layer(device=device, precision="strict").kernels(trial.x.shape)
    assert kernels
    for kernel in kernels:
        yield kernel, trial.layer(device=device, precision="strict", kernel=kernel)(trial.x)


@pytest.mark.parametrize("case", WIDE.values(), ids=WIDE)
def test_strict_sums_are_plain_sums(device, case):
    rng, trial = np.random.default_rng(0), Trial(case)
    trial.w[:] = rng.random(case.w) < 0.7
    trial.w[:, 0, 0] = trial.w[:, 1, 1] = 0
    sparse = rng.random(case.x) * (rng.random((*case.x[:3], 1)) < 0.1)
    filled = rng.random(case.x)
    filled[0, 3, 3] = 1e20
    for x, rtol in (rng.integers(2**16, 2**17, case.x), 0), (sparse, 1e-5), (filled, 1e-5):
        trial.x[:] = x
        expected = case.convolve(trial.x, trial.w)
        for kernel, y in strict_results(trial, device):
            np.testing.assert_allclose(y, expected, rtol=rtol, atol=0, err_msg=kernel)


@pytest.mark.parametrize("case", WIDE.values(), ids=WIDE)
def test_only_strict_rules_winograd_out(case):
    trial = Trial(case)
    offered = {
        precision: trial.layer(device="cpu", precision=precision).kernels(case.x)
        for precision in ("default", "strict", "fast")
    }
    winograd = [kernel for kernel in offered["default"] if kernel.startswith("winograd")]
    assert offered["fast"] == offered["default"]
    assert offered["strict"] == [kernel for kernel in offered["default"] if kernel not in winograd]
    with pytest.raises(ValueError, match=f"{winograd[0]}.*precision='strict'"):
        trial.layer(device="cpu", precision="strict", kernel=winograd[0])(trial.x)


@pytest.mark.parametrize("precision", ["strict", "fast"])
def test_precision_is_an_option_like_the_others(device, op, precision):
    trial = Trial(small_case(op))
    assert_right(trial, call(trial, device=device, precision=precision))
    twin = pickle.loads(pickle.dumps(trial.layer(precision=precision)))
    assert twin.get_options()["precision"] == precision
    assert f"precision='{precision}'" in repr(twin)


@pytest.mark.parametrize("activation", _reference.SMOOTH_ACTIVATIONS)
def test_activations_have_their_limits_at_infinity(device, dtype, activation):
    limits = {"sigmoid": [0, 1], "tanh": [-1, 1]}.get(activation, [0, np.inf])
    for repeats in 1, 20:
        x = np.tile(np.array([[-np.inf, np.inf, np.nan]], dtype), repeats)
        expected = np.tile(np.array([[*limits, np.nan]], dtype), repeats)
        y = mtlconv.depthwise(x, [[1]], activation=activation, device=device)
        np.testing.assert_allclose(y, expected, rtol=2e-7)
        assert_same(_reference.activate(np.float64(x), activation).astype(dtype), expected)


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
def test_weights_that_are_not_finite_warn_and_can_be_tuned(device, op, value):
    trial = Trial(small_case(op))
    trial.w[:, 0, 0, 0] = value
    with pytest.warns(RuntimeWarning, match=f"^{op}: w holds an infinity or a NaN"):
        layer = trial.layer(device=device)
    assert layer.tune(trial.x.shape).tuned
    inside = np.s_[:, 1:-1, 1:-1]
    with np.errstate(invalid="ignore"):
        expected = trial.case.convolve(trial.x, trial.w)
    assert_same(layer(trial.x)[inside], np.float32(expected[inside]))


def test_weights_whose_sums_overflow_can_be_tuned(device):
    trial = Trial(small_case("conv2d"))
    trial.w[:] = np.sign(trial.w) * 3e38
    assert trial.layer(device=device).tune(trial.x.shape).tuned


@pytest.mark.parametrize("scale", [1e-40, 1e-8, 1e-7])
def test_weights_that_underflow_float16_warn_once(device, op, scale):
    trial = Trial(small_case(op))
    trial.w[:] = np.sign(trial.w) * scale
    half = np.float16(trial.x)
    layer = trial.layer(device=device)
    layer(trial.x)
    for use in (
        lambda: call(trial, half, device=device),
        lambda: trial.layer(device=device, dtype="float16")(trial.x),
        lambda: (layer.tune(half.shape, "float16"), layer(half), layer(half[:1])),
    ):
        with pytest.warns(RuntimeWarning, match=f"^{op}: w underflows float16") as caught:
            use()
        assert len(caught) == 1


def test_weights_that_underflow_float32_warn(dtype):
    x = np.ones((1, 2), dtype)
    with pytest.warns(RuntimeWarning, match="^depthwise: all of w underflows float32"):
        mtlconv.depthwise(x, [[1e-50, 0]], device="cpu")
    assert mtlconv.depthwise(x, [[1e-50, 2]], device="cpu").item() == 2


def test_weights_that_float16_holds_well_enough_do_not_warn():
    x = np.full((1, 2), 2**14, np.float16)
    for w in [0, 0], [1e-8, 0.5], [2**-24, 2**-23], [1e-5, 1e-5]:
        y = mtlconv.depthwise(x, [w], device="cpu")
        assert y.item() == pytest.approx(2**14 * sum(w), rel=0.01)


def test_tuning_refuses_weights_that_overflow_float16(device):
    trial = Trial(replace(small_case("conv2d"), bias=False))
    trial.w[0, 0, 0, 0] = -7e4
    with pytest.raises(ValueError, match="70000, which overflows float16"):
        trial.layer(device=device).tune(trial.x.shape, "float16")


def fast_results(trial, device):
    """Those of the planner's choice, and of every kernel that only precision="fast" offers."""
    usual = trial.layer(device=device, precision="default").kernels(trial.case.x, "float16")
    for kernel in None, *(kernel for kernel in trial.kernels(device) if kernel not in usual):
        yield kernel, trial.run(device, kernel).astype(np.float64)


FAST = {
    name: Case(op, x, w, stride, padding="same", dtype="float16", precision="fast")
    for name, (op, x, w, stride) in {
        "5x5": ("depthwise", (2, 9, 9, 4), (4, 5, 5, 1), (1, 1)),
        "5x5 stride 2": ("depthwise", (2, 9, 9, 4), (4, 5, 5, 1), (2, 2)),
        "7x7": ("depthwise", (2, 9, 9, 4), (4, 7, 7, 1), (1, 1)),
        "a photo": ("depthwise", (1, 9, 8, 3), (3, 5, 5, 1), (1, 1)),
        "51x51": ("depthwise", (1, 30, 30, 4), (4, 51, 51, 1), (1, 1)),
        "deep": ("conv2d", (1, 4, 4, 512), (4, 3, 3, 512), (1, 1)),
        "a stem": ("conv2d", (1, 14, 14, 3), (16, 11, 11, 3), (2, 2)),
    }.items()
}


@pytest.mark.parametrize("case", FAST.values(), ids=FAST)
def test_fast_sums_keep_to_their_bound(device, case):
    trial, rng = Trial(case), np.random.default_rng(0)
    # After a product of 1, float16 rounds away every one that is under 2^-11.
    swamped = np.full(case.w, 0.99 * 2**-11)
    swamped[:, 0, 0, 0] = 1
    trial.b[:] = 0
    for x, w in (rng.random(case.x), rng.random(case.w)), (1, 0.1), (1, swamped):
        trial.x[:], trial.w[:] = x, w
        expected = case.convolve(trial.x, trial.w)
        for kernel, y in fast_results(trial, device):
            np.testing.assert_allclose(y, expected, rtol=0.026, atol=0, err_msg=str(kernel))


@pytest.mark.parametrize("case", [FAST["7x7"], FAST["a photo"]], ids=["7x7", "a photo"])
def test_fast_sums_at_the_ends_of_float16(device, case):
    trial = Trial(case)
    trial.b[:] = 0
    trial.x[:], trial.w[:] = 2**-12, 1.3 * 2**-13
    expected, products = case.convolve(trial.x, trial.w), case.w[1] * case.w[2]
    flushes = device.startswith("metal") and device not in EMULATED
    for kernel, y in fast_results(trial, device):
        assert np.abs(y - expected).max() <= products * 2.0 ** (-14 if flushes else -25), kernel

    # Partial sums overflow, and the whole would not. The result is never finite and wrong.
    trial.x[:], trial.w[:] = 2**15, 0
    trial.w[:, 0, :2], trial.w[:, 1, :2] = 1, -0.75
    expected = case.convolve(trial.x, trial.w)
    for kernel, y in fast_results(trial, device):
        assert ((y == expected) | (y == np.inf)).all(), kernel
