"""mtlconv.ops and Tensor's operators, against float64 numpy."""

import numpy as np
import pytest

import mtlconv
import numpy_ops
from mtlconv import Tensor, ops
from support import EMULATED, assert_same, each_gpu

IMAGE = 2, 6, 9, 8
CHANNELS = np.linspace(-1, 1, 8)

# Each takes the module of ops, and two arrays of IMAGE's shape.
CALLS = {
    **{
        name: lambda o, x, y, name=name: getattr(o, name)(x, y[0, :, :1])
        for name in [
            "add",
            "subtract",
            "multiply",
            "maximum",
            "minimum",
            "less",
            "greater",
            "leaky_relu",
            "elu",
        ]
    },
    **{
        name: lambda o, x, y, name=name: getattr(o, name)(x)
        for name in [
            "negative",
            "abs",
            "trunc",
            "exp",
            "tanh",
            "sigmoid",
            "erf",
            "softplus",
            "softmax",
        ]
    },
    **{
        f"{name} {axis}": lambda o, x, y, name=name, axis=axis: getattr(o, name)(x, axis=axis)
        for name in ["sum", "mean", "max", "min", "vector_norm"]
        for axis in [None, (1, 2), (0, -2)]
    },
    **{
        f"activation {kind[0] if isinstance(kind, tuple) else kind}": lambda o, x, y, kind=kind: (
            o.activation(x, kind)
        )
        for kind in [
            None,
            "relu",
            "relu6",
            "silu",
            "hardswish",
            "gelu",
            ("leaky_relu", 3),
            ("prelu", CHANNELS),
            ("clamp", -1, 0.5),
        ]
    },
    **{
        f"pad {mode}": lambda o, x, y, mode=mode: o.pad(
            x, ((0, 0), (7, 1), (0, 2), (1, 3)), mode, 1.5
        )
        for mode in ["zeros", "edge", "reflect", "symmetric", "wrap"]
    },
    **{
        f"resize {rule}": lambda o, x, y, rule=rule: o.resize(x, (13, 4), coordinates=rule)
        for rule in ["half_pixel", "asymmetric", "align_corners"]
    },
    **{
        f"nearest {rule}": lambda o, x, y, rule=rule: o.resize(
            x, (24, 18), mode="nearest", coordinates="asymmetric", rounding=rule
        )
        for rule in ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
    },
    "divide": lambda o, x, y: o.divide(x, o.add(o.abs(y), 1)),
    "into a number": lambda o, x, y: o.divide(2, o.add(o.abs(y), 1)),
    "sqrt and log": lambda o, x, y: o.log(o.sqrt(o.add(o.abs(x), 0.5))),
    "pow": lambda o, x, y: o.pow(o.add(o.abs(x), 0.5), y),
    "square": lambda o, x, y: o.pow(x, 2),
    "odd power": lambda o, x, y: o.pow(x, 5),
    "number to a power": lambda o, x, y: o.pow(2, x),
    "equal": lambda o, x, y: o.equal(o.trunc(x), o.trunc(y)),
    "clip": lambda o, x, y: o.clip(x, CHANNELS, None),
    "where": lambda o, x, y: o.where(o.greater(x[..., :1], 0), y, -2),
    "both broadcast": lambda o, x, y: o.subtract(
        x[:, :1, None, :, None], y[:, None, :, :1, :, None]
    ),
    "keepdims": lambda o, x, y: o.mean(x, axis=-1, keepdims=True),
    "no axes": lambda o, x, y: o.sum(x, axis=()),
    "alternating axes": lambda o, x, y: o.sum(o.reshape(x, (2, 2, 3, 3, 3, 8)), axis=(0, 2, 4)),
    "softmax inside": lambda o, x, y: o.softmax(x, axis=1),
    "log_softmax": lambda o, x, y: o.log_softmax(x, axis=2),
    "layer_norm": lambda o, x, y: o.layer_norm(x, CHANNELS, y[0, 0, 0]),
    "shift alone": lambda o, x, y: o.layer_norm(x, shift=CHANNELS, eps=0.5),
    "group_norm": lambda o, x, y: o.group_norm(x, 2, CHANNELS, CHANNELS),
    "instance norm": lambda o, x, y: o.group_norm(x, 8),
    "groups of one pixel": lambda o, x, y: o.group_norm(x[:, 0, 0], 2, CHANNELS, CHANNELS, eps=0.1),
    "matmul": lambda o, x, y: o.matmul(x, o.permute_dims(y, (0, 1, 3, 2))),
    "matmul, broadcast": lambda o, x, y: o.matmul(x[:, :1], y[0, :, :8]),
    "matmul, one matrix": lambda o, x, y: o.matmul(x[0, 0], y[:, :, :8]),
    "matmul, constant": lambda o, x, y: o.matmul(x, np.outer(CHANNELS, [1, 2, 3])),
    "matmul, constant first": lambda o, x, y: o.matmul(np.ones((2, 9)), x),
    "matmul, vectors": lambda o, x, y: o.matmul(o.matmul(x, y[0, 0, 0])[0, 0], y[1, 1, :, 0]),
    "reshape": lambda o, x, y: o.squeeze(o.expand_dims(o.reshape(x, (4, -1, 1)), 1), -1),
    "permute_dims": lambda o, x, y: o.permute_dims(x, (3, -3, 0, 2)),
    "concat": lambda o, x, y: o.concat(
        [x, y[..., :3], x[..., :0], np.ones((2, 6, 9, 1)), x, y], axis=-1
    ),
    "concat, flat": lambda o, x, y: o.concat([x, y[0]], axis=None),
    "broadcast_to": lambda o, x, y: o.broadcast_to(x[0, :, :1], (3, 6, 4, 8)),
    "tile": lambda o, x, y: o.tile(x, (2, 1, 3)),
    "take": lambda o, x, y: o.take(x, [4, -1, 0, 4], axis=2),
    "slices": lambda o, x, y: o.negative(x[-1, ::-2, None, ..., 1:100:3]),
    "max_pool": lambda o, x, y: o.max_pool(x, 3, stride=2, padding="same"),
    "dilated pool": lambda o, x, y: o.max_pool(x, 2, stride=1, dilation=2, padding=1),
    "whole pool": lambda o, x, y: o.max_pool(x[:, :, :6], 6),
    "avg_pool": lambda o, x, y: o.avg_pool(x, 2),
    "uncounted padding": lambda o, x, y: o.avg_pool(x, 3, stride=2, padding=1, ceil_mode=True),
    "counted padding": lambda o, x, y: o.avg_pool(
        x, 3, stride=2, padding=1, ceil_mode=True, count_padding=True
    ),
    "window in the padding": lambda o, x, y: o.avg_pool(x, 2, stride=2, padding=1, ceil_mode=True),
    "depth_to_space": lambda o, x, y: o.concat(
        [o.depth_to_space(x, 2), o.depth_to_space(x, 2, "CRD")], axis=0
    ),
    "space_to_depth": lambda o, x, y: o.concat(
        [o.space_to_depth(x, 3), o.space_to_depth(x, 3, "CRD")], axis=0
    ),
}


@pytest.fixture
def x():
    return np.random.default_rng(1).standard_normal(IMAGE).astype(np.float32)


@pytest.mark.parametrize("name", CALLS)
def test_an_op_agrees_with_numpy(name, device, dtype):
    arrays = np.random.default_rng(0).standard_normal((2, *IMAGE)).astype(dtype)
    expected = np.asarray(CALLS[name](numpy_ops, *arrays.astype(float)), float)
    result = CALLS[name](ops, *(mtlconv.to_device(array, device=device) for array in arrays))
    assert (result.device, result.dtype, result.shape) == (device, dtype, expected.shape)
    tolerance = (1e-5 if dtype == "float32" else 4e-3) * np.abs(expected).max()
    np.testing.assert_allclose(result.numpy(), expected, rtol=0, atol=tolerance)


def test_arrays_as_people_hold_them_give_arrays(device):
    x = np.arange(24, dtype=np.uint8).reshape(4, 6)
    x.flags.writeable = False
    for held in x, x.astype(">f8"), np.asfortranarray(x), x.tolist():
        assert_same(ops.add(held, x[:, ::-1], device=device), (x + x[:, ::-1]).astype(np.float32))
        assert_same(ops.max(held, 1, device=device), x.max(1).astype(np.float32))
    assert_same(ops.add(1, 2, device=device), np.float32(3))
    assert_same(ops.where(x > 3, 1, 0, device=device), (x > 3).astype(np.float32))


def test_types(device, x):
    half, single = (mtlconv.to_device(x, dtype, device) for dtype in ("float16", "float32"))
    assert ops.add(half, x).dtype == ops.add(x.astype("f2"), 1, device=device).dtype == "float16"
    assert (
        ops.add(half, single).dtype == ops.add(x.astype("f2"), x, device=device).dtype == "float32"
    )
    assert (
        ops.exp(single, dtype="float16").dtype
        == ops.exp(x, dtype="f2", device=device).dtype
        == "float16"
    )
    assert_same(single.astype("float16"), x.astype(np.float16))
    assert single.astype("float32", copy=False) is single
    assert_same(ops.where([1e-10, 0], np.float16([3, 4]), 5, device=device), np.float16([3, 5]))
    # A number is not rounded to float16, and nor is a sum.
    assert_same(mtlconv.to_device(np.float16([1e4]), device=device) * 1e-8, np.float16([1e-4]))
    assert ops.mean(np.full(3000, 60000, np.float16), device=device) == 60000


def test_operators(device, x):
    t = mtlconv.to_device(x, device=device)
    result = (1 - (-t * t + 2) / 4 + abs(t) ** 2)[0] @ t[1, 0, :8].reshape(8, -1)
    assert isinstance(result, Tensor)
    np.testing.assert_allclose(result, (1 - (-x * x + 2) / 4 + x**2)[0] @ x[1, 0, :8], atol=1e-4)
    assert t and ops.greater(ops.max(t), 0) and not ops.less(ops.max(t), 0)
    assert t == t and t != t[:] and t in {t} and not np.iterable(t)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_numpy_keeps_its_own_operators_and_functions(device, x):
    t = mtlconv.to_device(x, device=device)
    for result, expected in [
        (t + x, x + x),
        (x * t, x * x),
        (t * np.float32(2), x * 2),
        (np.float32(2) - t, 2 - x),
        ((np.eye(6, dtype="f").view(np.matrix) * t[0, :, 0]).A, x[0, :, 0]),
        (np.reshape(t, -1), x.ravel()),
        (np.array([t, t]), np.array([x, x])),
    ]:
        assert type(result) is np.ndarray
        assert_same(result, expected)
    assert type(t * np.float64(2)) is np.ndarray


def test_a_reshape_shares_memory_and_a_slice_does_not(device, x):
    t = mtlconv.to_device(x, device=device)
    flat, copy = t.reshape(-1), t[:]
    mtlconv.Depthwise([[2]])(copy, out=t)
    assert_same(flat, 2 * x.ravel())
    assert_same(copy, x)


def test_empty_and_scalar_operands(device):
    empty = mtlconv.to_device(np.zeros((0, 4, 4, 3)), device=device)
    assert ops.max_pool(ops.softmax(empty + 1), 2).shape == (0, 2, 2, 3)
    assert_same(ops.sum(empty, axis=(0, 1, 2)), np.zeros(3, np.float32))
    assert_same(ops.pad(empty[:, 0, 0], ((1, 0), (0, 0)), value=2), np.full((1, 3), 2, np.float32))
    assert_same(
        ops.permute_dims(empty[:, 0, 0], (1, 0)) @ empty[:, 0, 0], np.zeros((3, 3), np.float32)
    )
    assert_same(ops.sum(mtlconv.to_device(3, device=device)[()] + 1), np.float32(4))


def test_nan_passes_through(device):
    x = mtlconv.to_device([[1, np.nan], [-np.inf, 2]], device=device)
    for y in ops.maximum(x, 0), ops.clip(x, 0, 1), ops.activation(x, "relu"):
        assert_same(np.isnan(y), np.array([[False, True], [False, False]]))
    assert np.isnan(ops.max(x)) and np.isnan(ops.min(x)) and np.isnan(ops.max_pool(x, (1, 2))[0])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda t: t + t[..., :3], ValueError, r"add: shapes \(2, 6, 9, 8\) and \(2, 6, 9, 3\)"),
        (lambda t: t + "a", TypeError, "unsupported operand"),
        (lambda t: ops.add(t, 1j), TypeError, "real numbers"),
        (
            lambda t: ops.add(t, 1, axis=0),
            TypeError,
            "add.. got an unexpected keyword argument 'axis'",
        ),
        (lambda t: ops.add(t, np.broadcast_to(0.0, (2**20, 2**20))), ValueError, r"2\^31"),
        (lambda t: ops.exp(t.reshape(1, 1, 1, *IMAGE)), ValueError, "limit of 6 axes"),
        (lambda t: ops.sum(t, 4), ValueError, "axis 4 is out of range"),
        (lambda t: ops.sum(t, (1, -3)), ValueError, "twice"),
        (lambda t: ops.sum(t, 1.5), TypeError, "axis must be an integer"),
        (lambda t: ops.max(t[:0], 0), ValueError, "no element"),
        (lambda t: t.reshape(5, -1), ValueError, r"cannot take the shape \(5, -1\)"),
        (lambda t: t.reshape(-1, -1), ValueError, "cannot take"),
        (lambda t: t.astype("int8"), ValueError, "float32"),
        (lambda t: t[2], IndexError, "out of range"),
        (lambda t: t[0, 0, 0, 0, 0], IndexError, "too many"),
        (lambda t: t[[0, 1]], TypeError, "take"),
        (lambda t: t[::0], ValueError, "zero"),
        (lambda t: t @ t, ValueError, "summed over"),
        (lambda t: ops.squeeze(t, 0), ValueError, "not of size 1"),
        (lambda t: ops.permute_dims(t, (0, 1)), ValueError, "not all"),
        (lambda t: ops.broadcast_to(t, (6, 9, 8)), ValueError, "does not broadcast"),
        (lambda t: ops.concat([]), ValueError, "at least one"),
        (lambda t: ops.concat([t, t[:, :2]]), ValueError, "only on axis 0"),
        (lambda t: ops.take(t, [2], 0), ValueError, "index 2"),
        (lambda t: ops.pad(t, -1), ValueError, "at least 0"),
        (lambda t: ops.pad(t, (1, 2, 3)), ValueError, "4 axes"),
        (lambda t: ops.pad(t, 1, "constant"), ValueError, "'zeros'"),
        (lambda t: ops.pad(t, 1, value=1e9, dtype="float16"), ValueError, "overflows float16"),
        (lambda t: 0 in t, TypeError, "not iterable"),
        (lambda t: ops.layer_norm(t, np.ones(3)), ValueError, "each channel"),
        (lambda t: ops.layer_norm(t, eps=-1), ValueError, "eps"),
        (lambda t: ops.group_norm(t, 3), ValueError, "divide the 8 channels"),
        (lambda t: ops.activation(t, ("prelu", [1, 2])), ValueError, "needs 8"),
        (lambda t: ops.max_pool(t, 7), ValueError, "no output pixel"),
        (lambda t: ops.max_pool(t, 2, stride=0), ValueError, "stride"),
        (lambda t: ops.resize(t, (0, 2)), ValueError, "size"),
        (lambda t: ops.resize(t, 4, mode="cubic"), ValueError, "'linear'"),
        (lambda t: ops.sample(t, [np.nan], [0]), ValueError, "NaN"),
        (lambda t: ops.depth_to_space(t, 3), ValueError, "block=3"),
        (lambda t: ops.space_to_depth(t, 2), ValueError, "block=2"),
        (lambda t: ops.tile(t, (2**40, 2**40, 1, 1)), ValueError, "tile"),
    ],
)
def test_a_mistake_is_named(call, error, words, x):
    with pytest.raises(error, match=words):
        call(mtlconv.to_device(x, device="cpu"))


def test_devices_do_not_mix(device, x):
    if device == "cpu":
        pytest.skip("needs a GPU")
    with pytest.raises(ValueError, match="device"):
        mtlconv.to_device(x, device=device) + mtlconv.to_device(x, device="cpu")


@each_gpu
def test_a_product_waits_for_the_work_that_makes_its_second_operand(gpu):
    depth = 64 if gpu in EMULATED else 32768  # Long work that leaves most of a GPU free.
    a = mtlconv.to_device(np.eye(32, dtype=np.float32), device=gpu)
    left = mtlconv.to_device(np.ones((32, depth), np.float32), device=gpu)
    for value in range(1, 5):
        right = mtlconv.to_device(np.full((depth, 32), value, np.float32), device=gpu)
        assert (ops.matmul(a, ops.matmul(left, right)).numpy() == value * depth).all()
