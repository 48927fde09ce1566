"""Tensors, chains of layers on a device, and the slice conversions."""

import pickle

import numpy as np
import pytest

import mtlconv
from mtlconv._cases import Trial
from support import DEVICES, DTYPES, assert_right, assert_same, call, small_case


def random(*shape, dtype="float32"):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def test_a_tensor_describes_itself(device, dtype):
    x = random(2, 3, 5, dtype=dtype)
    tensor = mtlconv.to_device(x, device=device)
    assert (tensor.shape, tensor.dtype, tensor.device) == (x.shape, x.dtype, device)
    assert (tensor.ndim, tensor.size, tensor.nbytes) == (x.ndim, x.size, x.nbytes)
    assert repr(tensor) == f"Tensor(shape=(2, 3, 5), dtype={dtype}, device='{device}')"
    assert_same(np.asarray(tensor, np.float64), x.astype(np.float64))
    unpickled = pickle.loads(pickle.dumps(tensor))
    assert unpickled.device == device
    assert_same(unpickled, x)


def test_to_device_and_numpy_copy(device):
    x = random(4, 4)
    tensor = mtlconv.to_device(x, device=device)
    x += 1
    tensor.numpy()[:] = 0
    copy = mtlconv.to_device(tensor)
    mtlconv.depthwise(tensor, [[2]], out=tensor)
    assert_same(copy, random(4, 4))
    assert_same(tensor, 2 * random(4, 4))
    with pytest.raises(ValueError, match="copy"):
        tensor.__array__(copy=False)


@pytest.mark.parametrize("target", DEVICES)
def test_tensors_move_between_devices(device, target):
    moved = mtlconv.to_device(mtlconv.to_device(random(3, 5), device=device), "float16", target)
    assert moved.device == target
    assert_same(moved, random(3, 5).astype(np.float16))


def test_type_conversion_rounds_as_numpy_does(device):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(256, 256)
    assert_same(mtlconv.to_device(halves, "float32", device), halves.astype(np.float32))
    with np.errstate(over="ignore", invalid="ignore"):
        wide = halves.astype(np.float32).ravel()
        ties = (wide[1:] + wide[:-1]) / 2
        x = np.stack([ties, np.nextafter(ties, np.float32(0)), ties * np.float32(1.001)])
        expected = x.astype(np.float16)
    assert_same(mtlconv.to_device(x, "float16", device), expected)


def test_x_decides_the_kind_of_the_result(device, op):
    trial = Trial(small_case(op, residual=True))
    x, residual = (mtlconv.to_device(array, device=device) for array in (trial.x, trial.residual))
    for given, kind in (trial.x, np.ndarray), (x, mtlconv.Tensor):
        for added in trial.residual, residual:
            y = call(trial, given, residual=added)
            assert type(y) is kind
            assert_right(trial, y)
    assert call(trial, x).device == device


def test_out_may_be_an_input(device, op):
    trial = Trial(small_case(op, residual=True))
    for index in range(2):
        inputs = [mtlconv.to_device(array, device=device) for array in (trial.x, trial.residual)]
        assert call(trial, inputs[0], residual=inputs[1], out=inputs[index]) is inputs[index]
        assert_right(trial, inputs[index])


def test_a_queued_chain_equals_one_step_at_a_time(device):
    trials = [Trial(small_case(op, activation="tanh")) for op in ("depthwise", "conv2d")]
    trials.append(Trial(small_case("conv_transpose2d", activation="relu6")))
    layers = [trial.layer(device=device) for trial in trials] * 10
    array = trials[0].x
    tensor = mtlconv.to_device(array, device=device)
    for layer in layers:
        tensor = layer(tensor, residual=tensor)
    for layer in layers:
        array = layer(array, residual=array)
    assert_same(tensor, array)


def test_queued_work_outlives_its_layer_and_its_arrays(device):
    trial = Trial(small_case("conv2d", residual=True))
    residual = trial.residual.copy()
    y = trial.layer()(mtlconv.to_device(trial.x, device=device), residual=residual)
    residual[:] = np.nan
    for _ in range(4):
        mtlconv.to_device(residual, device=device)
    mtlconv.synchronize(device)
    assert_right(trial, y)


@pytest.mark.parametrize("target", DTYPES)
@pytest.mark.parametrize(
    "shape", [(1, 1, 1, 1), (2, 3, 5, 3), (3, 5, 2, 8), (1, 9, 35, 42), (0, 2, 2, 5)]
)
def test_slices(device, dtype, target, shape):
    x = random(*shape, dtype=dtype)
    count = -(-shape[3] // 4)
    expected = np.zeros((count, *shape[1:3], shape[0], 4), dtype)
    poisoned = np.full_like(expected, np.nan)
    for channel in range(shape[3]):
        plane = np.s_[channel // 4, ..., channel % 4]
        expected[plane] = poisoned[plane] = x[..., channel].transpose(1, 2, 0)

    assert_same(mtlconv.to_slices(x, target, device), expected.astype(target))
    assert_same(mtlconv.from_slices(poisoned, shape[3], target, device), x.astype(target))
    slices = mtlconv.to_slices(mtlconv.to_device(x, device=device))
    back = mtlconv.from_slices(slices, shape[3])
    assert slices.device == back.device == device
    assert_same(back, x)


@pytest.mark.parametrize(
    ("shape", "channels"),
    [((2, 3, 3, 1, 4), 9), ((2, 3, 3, 1, 4), 4), ((2, 3, 3, 1, 3), 5), ((3, 3, 4), 4)],
)
def test_from_slices_checks_the_shape(shape, channels):
    with pytest.raises(ValueError, match=r"^from_slices: "):
        mtlconv.from_slices(np.ones(shape), channels)
