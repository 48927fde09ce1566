"""Arrays as people hold them give the same result as clean ones."""

import numpy as np
import pytest

import mtlconv
from mtlconv._cases import Trial
from support import assert_right, assert_same, call, small_case


def unaligned(array):
    return np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(
        array.shape
    )


def offset(array):
    """Aligned to its type, but not to a vector."""
    return np.append(array.flat[0], array)[1:].reshape(array.shape)


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


class Wrapped:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


DISGUISES = {
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "fortran": np.asfortranarray,
    "channel slice": lambda array: np.stack([np.full_like(array, np.nan), array], -1)[..., 1],
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "unaligned": unaligned,
    "offset": offset,
    "read-only": read_only,
    "memoryview": memoryview,
    "__array__": Wrapped,
}


@pytest.mark.parametrize("disguise", DISGUISES.values(), ids=DISGUISES)
def test_any_strides_and_byte_order(device, op, dtype, disguise):
    trial = Trial(small_case(op, residual=True, activation="prelu", dtype=dtype))
    expected = call(trial, device=device)
    assert_right(trial, expected)
    trial.x, trial.w, trial.b = map(disguise, (trial.x, trial.w, trial.b))
    trial.residual = disguise(trial.residual)
    trial.activation = "prelu", disguise(trial.activation[1])
    assert_same(call(trial, device=device), expected)


@pytest.mark.parametrize("type_", ["bool", "u1", "i1", "u2", "i4", "i8", ">u4", "f8", "longdouble"])
def test_other_real_types_become_float32(device, op, type_):
    trial = Trial(small_case(op, residual=True))
    for name in "x", "w", "b", "residual":
        setattr(trial, name, np.floor(np.abs(2 * getattr(trial, name))).astype(type_))
    assert_right(trial, call(trial, device=device))


def test_lists(device, op):
    trial = Trial(small_case(op))
    y = getattr(mtlconv, op)(
        trial.x.tolist(), trial.w.tolist(), tuple(trial.b), **trial.options(device=device)
    )
    assert_right(trial, y)
    y = mtlconv.depthwise([[1, 2, 3], [4, 5, 6]], [[1, 10]], [0.5], device=device)
    assert_same(y, np.float32([[21.5, 32.5], [54.5, 65.5]]))


def test_a_large_view_is_copied_whole():
    x = (
        np.random.default_rng(0)
        .integers(0, 255, (1, 3, 1201, 2501), np.uint8)
        .transpose(0, 3, 2, 1)
    )
    assert_same(mtlconv.to_device(x, device="cpu"), x.astype(np.float32))


def test_zero_strides(device, op):
    trial = Trial(small_case(op))
    trial.x = np.broadcast_to(trial.x[:1, :, :1], trial.x.shape)
    trial.b = np.broadcast_to(np.float32(2), 5)
    assert_right(trial, call(trial, device=device))


def test_slopes_may_have_any_shape(device):
    trial = Trial(small_case("conv2d", activation="prelu"))
    for slopes in trial.activation[1].reshape(-1, 1, 1), trial.activation[1].tolist():
        assert_right(trial, call(trial, activation=["prelu", slopes], device=device))


def test_memory_mapped_input_and_output(device, op, tmp_path):
    trial = Trial(small_case(op))
    np.save(tmp_path / "x.npy", trial.x)
    out = np.memmap(tmp_path / "y", np.float32, "w+", shape=trial.case.y)
    assert call(trial, np.load(tmp_path / "x.npy", mmap_mode="r"), out=out, device=device) is out
    assert_right(trial, out)


def test_an_empty_batch_gives_an_empty_result(device, op, dtype):
    trial = Trial(small_case(op, dtype=dtype))
    for x in trial.x[:0], mtlconv.to_device(trial.x[:0], device=device):
        assert_same(call(trial, x, device=device), np.empty((0, 7, 6, 5), dtype))


@pytest.mark.parametrize("name", ["reversed", "fortran", "channel slice", "unaligned", "offset"])
def test_out_may_have_any_strides(device, op, name):
    trial = Trial(small_case(op))
    out = DISGUISES[name](np.full(trial.case.y, np.nan, np.float32))
    assert call(trial, out=out, device=device) is out
    assert_right(trial, out)


@pytest.mark.parametrize("shift", [0, 1, 35])
@pytest.mark.parametrize("overlapped", ["x", "residual"])
def test_out_may_overlap_an_input(device, op, overlapped, shift):
    trial = Trial(small_case(op, residual=True))
    inputs = {"x": trial.x, "residual": trial.residual}
    memory = np.append(inputs[overlapped], np.zeros(shift, np.float32))
    inputs[overlapped] = memory[: trial.x.size].reshape(trial.x.shape)
    out = memory[shift:].reshape(trial.x.shape)
    assert_right(trial, call(trial, **inputs, out=out, device=device))


def test_functions_see_weights_that_changed_in_place(device, op):
    trial = Trial(small_case(op))
    for _ in range(2):
        assert_right(trial, call(trial, device=device))
        trial.w *= -2
        trial.b += 1


def test_a_result_is_an_ordinary_array_that_later_calls_leave_alone(device):
    trial = Trial(small_case("depthwise"))
    layer = trial.layer(device=device)
    view = layer(trial.x)[:]
    for _ in range(5):
        layer(-trial.x)
    del layer
    assert type(view) is np.ndarray
    assert view.flags.writeable and view.flags.c_contiguous and view.flags.aligned
    assert_right(trial, view)
