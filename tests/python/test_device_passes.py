"""The passes that suit a graph to its device: blocks, shared memory, shuffles and frames."""

import functools

import numpy as np
import pytest

import mtlconv
import numpy_ops
import random_graphs
from mtlconv import _core, ops
from runtimes import as_tuple
from support import assert_same, each_gpu

SHAPE = 1, 6, 7, 16


def run(network, shape=SHAPE, device="cpu", dtype="float32", tune=False):
    """Check `network(ops, layer, x)` against float64, and return its model and results."""

    def build(module, x):
        return network(module, random_graphs.Builder(module, 0, []).layer, x)

    x = np.random.default_rng(1).standard_normal(shape).astype(dtype)
    model = mtlconv.trace(functools.partial(build, ops), device=device, dtype=dtype)
    if tune:
        model.tune(shape)
    poisoned = tuple(np.full(each, np.nan, dtype) for each in model.output_shapes(shape))
    results = as_tuple(model(x, out=poisoned))
    for y, right in zip(results, as_tuple(build(numpy_ops, x.astype(float))), strict=True):
        tolerance = (1e-5 if dtype == "float32" else 1e-2) * np.abs(right).max()
        np.testing.assert_allclose(y, right, rtol=0, atol=tolerance)
    return model, results


def inverted_residual(o, layer, x):
    wide = layer(layer(x, 96, activation="relu6"), 96, 3, 96, activation="relu6")
    return layer(wide, 16) + x


def padded_residual(o, layer, x):
    return layer(layer(x, 16, 3, 16), 24) + o.pad(x, ((0, 0), (0, 0), (0, 0), (0, 8)))


def squeeze_and_excite(o, layer, x):
    squeezed = layer(o.mean(x, (1, 2), keepdims=True), 4, activation="relu")
    return layer(x * layer(squeezed, 16, activation="sigmoid"), 32)


def middle_is_an_output(o, layer, x):
    middle = layer(x, 16, 3, 16)
    return layer(middle, 16), middle


def middle_is_the_residual(o, layer, x):
    middle = layer(x, 16, 3, 16)
    return layer(middle, 16) + middle


@pytest.mark.parametrize(
    ("network", "launches"),
    [
        (inverted_residual, 1),
        (padded_residual, 1),
        (squeeze_and_excite, 3),
        (middle_is_an_output, 2),
        (middle_is_the_residual, 2),
    ],
)
def test_a_block_has_the_bits_of_its_layers(network, launches, dtype, one_thread, monkeypatch):
    model, fused = run(network, dtype=dtype)
    assert model.plan(SHAPE).launches == launches
    monkeypatch.setenv("MTLCONV_SKIP_PASSES", "fuse_blocks")
    np.testing.assert_array_equal(fused, run(network, dtype=dtype)[1])


def test_a_block_s_wide_values_take_no_arena(one_thread):
    shape = 2, 90, 100, 16
    model, _ = run(inverted_residual, shape)
    assert model.plan(shape).arena_bytes == 0
    assert [row.kernel for row in model.profile(shape)] == ["block"]


def test_a_block_leaves_no_long_task(one_thread):
    def launches(length):
        layer = mtlconv.Conv2d(np.ones((16, 1, 1, 16)))
        wide = mtlconv.Conv2d(np.ones((16, 1, 999, 16)))
        model = mtlconv.trace(lambda x: layer(wide(x)), device="cpu")
        return model.plan((1, 1, length, 16)).launches

    assert (launches(1000), launches(30_000)) == (1, 2)


def test_more_threads_get_a_new_plan(one_thread):
    shape = 1, 1, 2000, 16
    model, _ = run(inverted_residual, shape)
    assert model.plan(shape).launches == 1
    mtlconv.set_num_threads(4)
    assert model.plan(shape).launches == 3  # One row is one task.


def test_a_small_part_keeps_no_whole_alive(monkeypatch):
    def taps(o, layer, x):
        parts = []
        for _ in range(20):
            x = layer(x, 64, activation="tanh")
            parts.append(x[..., :1])
        return tuple(layer(part, 1) for part in parts)

    shared = run(taps)[0].plan(SHAPE).arena_bytes
    monkeypatch.setenv("MTLCONV_SKIP_PASSES", "share_memory")
    assert shared <= 1.5 * run(taps)[0].plan(SHAPE).arena_bytes


def inception(o, layer, x):
    return layer(o.concat([layer(x, 16), layer(x, 32, 3), layer(x, 16, 3, 16)], 3), 8)


def split(o, layer, x):
    y = layer(x, 48)
    return layer(y[..., :16], 16), layer(y[..., 16:], 32, 3, 32)


def nested(o, layer, x):
    inner = o.concat([layer(x, 16), layer(x, 16)], 3)
    return o.concat([layer(x, 32), inner], 3), layer(inner, 16)


def heads(o, layer, x):
    return o.concat([layer(x, n).reshape(1, -1, 4) for n in (16, 32)], 1)


@pytest.mark.parametrize(
    ("network", "copies"),
    [
        (inception, 0),
        (split, 0),
        (nested, 0),
        (heads, 0),
        (lambda o, layer, x: o.concat([x, layer(x, 16)], 3), 1),  # An input stays where it is.
        (lambda o, layer, x: o.concat([layer(x, 16)] * 2, 3), 2),
        (lambda o, layer, x: (y := layer(x, 16), o.concat([y, layer(x, 16)], 3)), 1),
    ],
)
def test_parts_are_written_and_read_in_place(network, copies, device, dtype):
    model, _ = run(network, device=device, dtype=dtype)
    if device == "cpu":  # On a GPU a profile takes seconds.
        assert sum("copy" in row.kernel for row in model.profile(SHAPE)) == copies


def test_sharing_saves_launches_on_every_device(device, monkeypatch):
    shared = run(inception, device=device)[0].plan(SHAPE).launches
    monkeypatch.setenv("MTLCONV_SKIP_PASSES", "share_memory")
    assert run(inception, device=device)[0].plan(SHAPE).launches >= shared + 3


@pytest.mark.parametrize("network", [inverted_residual, squeeze_and_excite, nested, split])
def test_the_tuner_s_choices_are_right(network):
    run(network, tune=True)


def test_a_saved_model_is_fused_when_it_is_loaded(tmp_path, one_thread, monkeypatch):
    model, _ = run(inverted_residual)
    model.save(tmp_path / "fused", SHAPE)
    assert mtlconv.load(tmp_path / "fused", device="cpu").plan().launches == 1
    monkeypatch.setenv("MTLCONV_SKIP_PASSES", "fuse_blocks")
    assert mtlconv.load(tmp_path / "fused", device="cpu").plan().launches == 3


def needs_matrix_units(gpu):
    if not any(kernel.startswith("matrix") for kernel in _core.device_kernels(gpu)):
        pytest.skip("needs matrix units")


def downsampling(o, layer, x):
    return layer(layer(x, 96, activation="hardswish"), 96, 3, 96, stride=2, activation="silu")


@each_gpu
@pytest.mark.parametrize(
    ("network", "launches"),
    [(inverted_residual, 2), (padded_residual, 1), (downsampling, 1), (squeeze_and_excite, 3)],
)
def test_a_gpu_fuses_blocks(gpu, network, launches, dtype, monkeypatch):
    needs_matrix_units(gpu)
    shape = 1, 16, 16, 16
    model, _ = run(network, shape, gpu, dtype)
    # NVIDIA's float32 expansion is slow enough to stay apart.
    assert model.plan(shape).launches <= launches + (dtype == "float32" and gpu.startswith("cuda"))
    rows = model._compare([np.ones(shape, dtype)], every_kernel=True)
    assert any(row[1].startswith(("block", "squeeze")) for row in rows)
    assert all(row[4] for row in rows)
    monkeypatch.setenv("MTLCONV_SKIP_PASSES", "fuse_blocks")
    assert run(network, shape, gpu, dtype)[0].plan(shape).launches > launches


@each_gpu
@pytest.mark.parametrize("activation", ["hardswish", "silu", "gelu", "sigmoid"])
def test_a_smooth_activation_takes_no_launch_of_its_own(gpu, activation, dtype):
    needs_matrix_units(gpu)
    model, _ = run(lambda o, layer, x: layer(x, 32, activation=activation), SHAPE, gpu, dtype)
    assert model.plan(SHAPE).launches == 1


def shuffled(o, x, groups=2):
    parts = x.reshape(*x.shape[:3], groups, -1)
    return o.permute_dims(parts, (0, 1, 2, 4, 3)).reshape(*x.shape)


def shuffle_stage(o, layer, x, half=10):
    """As in ShuffleNetV2: half of the channels pass each unit by."""
    x = shuffled(o, o.concat([layer(x, half), layer(x, half, activation="relu")], 3))
    for _ in range(3):
        branch = layer(layer(x[..., half:], half, activation="relu"), half)
        x = shuffled(o, o.concat([x[..., :half], branch], 3))
    return layer(x, 2 * half, 3, 2 * half)


@pytest.mark.parametrize(
    ("network", "launches"),
    [
        (shuffle_stage, 9),
        (lambda o, layer, x: layer(shuffled(o, layer(x, 24, 1, 4), 4), 24, 3, 24), 2),
        (lambda o, layer, x: shuffled(o, layer(x, 24), 3), 1),
        (lambda o, layer, x: (y := shuffled(o, layer(x, 24)), layer(y[..., :8], 8)), None),
        (lambda o, layer, x: (y := layer(x, 24), layer(shuffled(o, y), 8)), None),
        (lambda o, layer, x: layer(shuffled(o, layer(x, 24))[..., 3:], 8), None),
        (lambda o, layer, x: ((y := shuffled(o, layer(x, 24)))[..., :9], y[..., 9:] * 2), None),
        (lambda o, layer, x: layer(o.concat([shuffled(o, layer(x, 24)), x], 3), 8), None),
    ],
)
def test_a_shuffle_is_written_in_place(network, launches, device, dtype):
    model, _ = run(network, device=device, dtype=dtype)
    if launches and device != "cpu":
        needs_matrix_units(device)
        assert model.plan(SHAPE).launches == launches


MEAN, SPREAD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
PICTURES = 2, 9, 7, 3


@pytest.mark.parametrize(
    ("shape", "function"),
    [
        ((5, 11), lambda x: x),
        (PICTURES, lambda x: ops.permute_dims((x / 255 - MEAN) / SPREAD, (0, 3, 1, 2))),
        (PICTURES, lambda x: ops.permute_dims(x, (0, 3, 1, 2)) * SPREAD[:, None, None]),
        ((2, 3, 9, 7), lambda x: ops.clip(ops.permute_dims(x, (0, 2, 3, 1)) - MEAN, 0, 99)),
        ((9, 7, 4), lambda x: x[..., 2::-1] / 127.5 - MEAN),
        (PICTURES, lambda x: x[..., 1] * x[..., 1]),
        (PICTURES, lambda x: (x * 0.5, x + 1)),
        (PICTURES, lambda x: ops.permute_dims(x * SPREAD, (3, 0, 1, 2))),
        (PICTURES, lambda x: ops.permute_dims(x, (0, 2, 1, 3))),
        (PICTURES, lambda x: x * np.arange(7.0)[:, None]),
        (PICTURES, lambda x: ops.sigmoid(x / 50)),
        ((2, 3, 3, 3), lambda x: x - MEAN[:, None, None]),
    ],
)
def test_bytes_give_what_their_floats_do(shape, function, device, dtype):
    x = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    model = mtlconv.trace(function, device=device, dtype=dtype)
    expected = as_tuple(model(x.astype(dtype)))
    for given in x, np.asfortranarray(x):
        for y, right in zip(as_tuple(model(given)), expected, strict=True):
            # OpenCL's division need not be rounded correctly.
            if device.startswith("opencl"):
                np.testing.assert_allclose(y, right, rtol=1e-3, atol=1e-6)
            else:
                assert_same(y, right)


@pytest.fixture
def one_thread():
    """With more, whether a small block is worth fusing depends on their number."""
    before = mtlconv.get_num_threads()
    mtlconv.set_num_threads(1)
    yield
    mtlconv.set_num_threads(before)
