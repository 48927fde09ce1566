"""Precision, and values at the ends of a type's range."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import mtlconv
from mtlconv import _reference
from mtlconv._cases import Case, Trial
from support import assert_right, assert_same, call, small_case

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
