"""Model, as `trace` and a saved file give it."""

import copy
import gc
import os
import pickle
import struct
import weakref
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mtlconv
import sample_model
from mtlconv import Tensor, ops
from sample_model import SHAPES, assert_results, inputs
from support import EMULATED, ROOT, assert_same, run_script

DATA = ROOT / "tests" / "python" / "data"


@pytest.fixture
def model(device):
    return sample_model.traced(device=device)


@pytest.fixture
def saved(tmp_path):
    sample_model.traced().save(tmp_path / "sample", *SHAPES)
    return tmp_path / "sample"


def test_arrays_give_arrays_and_tensors_give_tensors(model, device):
    x, gains = inputs()
    assert all(type(y) is np.ndarray for y in model(x, gains))
    assert_results(model(x, gains))
    assert_results(model({"gains": gains.tolist(), "x": np.asfortranarray(x, float)}))
    results = model(mtlconv.to_device(x, device=device), gains)
    assert all(isinstance(y, Tensor) and y.device == device for y in results)
    assert_results(results)


def test_types(device):
    half = sample_model.traced(device=device, dtype="float16")
    assert [y.dtype for y in half(*inputs())] == ["float16"] * 2
    assert_results(half(*inputs()), 1e-2)
    double = mtlconv.trace(lambda x: x * 2, device=device)
    for dtype in "float16", "uint8", "int64", "bool":
        assert_same(double(np.ones(3, dtype)), np.full(3, 2, np.float32))


def test_out(model, device):
    shapes = model.output_shapes(*SHAPES)
    for make in (
        lambda shape: np.full(shape, np.nan, np.float32),
        lambda shape: np.full(shape, np.nan, np.float32, order="F"),
    ):
        out = tuple(map(make, shapes))
        assert all(a is b for a, b in zip(model(*inputs(), out=out), out, strict=True))
        assert_results(out)
    out = tuple(mtlconv.to_device(np.full(shape, np.nan), device=device) for shape in shapes)
    model(*(mtlconv.to_device(x, device=device) for x in inputs()), out=out)
    assert_results(out)


def test_out_may_be_an_input(device):
    flip = mtlconv.trace(lambda x: x[::-1], device=device)
    for x in np.arange(3000, dtype=np.float32), mtlconv.to_device(np.arange(3000), device=device):
        assert flip(x, out=x) is x
        assert_same(x, np.arange(3000, dtype=np.float32)[::-1])


def test_a_wrong_out_is_refused_untouched(device):
    both = mtlconv.trace(lambda x: (x + 1, x + 2), device=device)
    x, y = np.zeros((2, 3), np.float32)
    for out, error, words in [
        (y, ValueError, "number of arrays"),
        ((y, y), ValueError, "overlap"),
        ((y, np.zeros(4, np.float32)), ValueError, "shape"),
        ((y, np.zeros(3)), ValueError, "dtype"),
        ((y, mtlconv.to_device(x, device=device)), TypeError, "numpy array"),
    ]:
        with pytest.raises(error, match=words):
            both(x, out=out)
    assert not y.any()


def test_outputs_that_are_inputs_constants_or_repeats_are_their_own(device):
    def function(x):
        y = x + 1
        return x, y, y.reshape(1, 3), np.arange(2), y * 2, x[:0]

    x = np.arange(3, dtype=np.float32)
    model = mtlconv.trace(function, device=device)
    results = model(x)
    model(x + 5)
    for result, expected in zip(results, function(x), strict=True):
        assert_same(result, expected.astype(np.float32))
    assert not np.shares_memory(results[0], x) and not np.shares_memory(*results[1:3])


def test_any_size_and_an_empty_batch(device):
    blur = mtlconv.Depthwise(np.ones((3, 3)), padding="same")
    shapes_seen = []
    model = mtlconv.trace(
        lambda x: shapes_seen.append(x.shape) or ops.max_pool(blur(x), 2), device=device
    )
    for shape in (1, 4, 4, 2), (0, 4, 4, 2), (6, 8), (1, 4, 4, 2):
        assert_same(model(np.ones(shape)), ops.max_pool(blur(np.ones(shape)), 2))
    assert len(shapes_seen) == 3


def test_ports(saved):
    model = sample_model.traced(device="cpu")
    assert model.inputs == (("x", None), ("gains", None)) and model.outputs == ()
    model.plan(*SHAPES)
    assert model.inputs[1].shape == (None, None)
    loaded = mtlconv.load(saved)
    assert loaded.inputs == tuple(zip(["x", "gains"], SHAPES, strict=True))
    assert loaded.outputs == (("output0", (1, 9, 9)), ("output1", (1, 9, 9, 4)))
    assert "'gains': (1, 4)" in repr(loaded)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (
            [(1, 8, 8, 3), (1, 4)],
            r"'x' has shape \(1, 8, 8, 3\), but must be \(1, 3, 8, 8\); it looks like NHWC",
        ),
        ([(3, 8, 8), (1, 4)], "batch axis"),
        ([(1, 3, 8, 8), (1, 2**40)], r"'gains' .* must be \(1, 4\)$"),
        ([(1, 3, 8, 8)], "given 1 inputs, but takes 2: 'x', 'gains'"),
        ([], "given 0 inputs"),
    ],
)
def test_a_wrong_input_is_named(saved, given, words):
    with pytest.raises(ValueError, match=words):
        mtlconv.load(saved, device="cpu")(*(np.broadcast_to(0.0, shape) for shape in given))


def test_wrong_names_and_missing_shapes():
    model = sample_model.traced(device="cpu")
    with pytest.raises(ValueError, match=r"named \['x', 'gains'\], but are \['x'\]"):
        model({"x": 1})
    with pytest.raises(ValueError, match="give a shape for each input"):
        model.plan()
    with pytest.raises(TypeError, match="tuple of integers"):
        model.plan(1, 3)


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda x: x.numpy(), ValueError, "no values"),
        (lambda x: np.exp(x), ValueError, "no values"),
        (lambda x: np.from_dlpack(x), ValueError, "no values"),
        (lambda x: x if ops.max(x) else -x, TypeError, "where"),
        (lambda x: mtlconv.Depthwise([[1]])(x, out=x), ValueError, "out"),
        (lambda x: x * (x != 0), TypeError, "ops.equal"),
        (lambda x: None, TypeError, "result of the function"),
        (lambda x: (), ValueError, "no result"),
        (lambda x: 1 / 0, ZeroDivisionError, "division"),
        (lambda x: mtlconv.trace(lambda y: x + y)(np.ones(1)), ValueError, "another trace"),
    ],
)
def test_what_cannot_be_traced_is_refused(function, error, words):
    with pytest.raises(error, match=words):
        mtlconv.trace(function, device="cpu")(np.ones((2, 2)))


def test_a_traced_tensor_does_not_outlive_its_trace():
    kept = []
    mtlconv.trace(lambda x: kept.append(x) or x, device="cpu")(1)
    with pytest.raises(ValueError, match="after its function had returned"):
        kept[0] + 1


def test_arrays_and_real_tensors_are_constants(device):
    gains, shift = np.float32([1, 2]), mtlconv.to_device([10, 20], device=device)
    model = mtlconv.trace(
        lambda x: np.float32(1) + gains * x + shift + (x @ np.eye(2)) * [1, 0], device=device
    )
    assert_same(model([3, 4]), np.float32([17, 29]))
    gains += 1
    assert_same(model([3, 4]), np.float32([17, 29]))


def test_a_traced_function_may_call_a_model(saved, device):
    x, gains = inputs()
    for inner in mtlconv.load(saved), sample_model.traced():
        outer = mtlconv.trace(lambda x, inner=inner: inner(x / 256, gains), device=device)
        assert_results(outer(x * 256))


def test_a_constant_that_float16_cannot_hold_is_refused():
    model = mtlconv.trace(lambda x: x * np.array([1, 1e6]), device="cpu", dtype="float16")
    with pytest.raises(ValueError, match=r"'multiply.*1e\+06, which overflows float16"):
        model([1, 1])


def test_threads(model):
    with ThreadPoolExecutor(4) as pool:
        for results in pool.map(lambda _: model(*inputs()), range(12)):
            assert_results(results)


def test_profile(model):
    rows = model.profile(*SHAPES)
    assert len(rows) == model.plan(*SHAPES).launches
    assert all(row.seconds > 0 and 0 < row.share <= 1 for row in rows)
    lines = str(rows).splitlines()
    assert len(lines) == len(rows) + 2 and rows[1].kernel in lines[2]
    assert any(row.layers.startswith("max_pool") for row in rows)


def test_tuning_keeps_the_result(device):
    layer = mtlconv.Depthwise(np.arange(9).reshape(3, 3))
    model, x = mtlconv.trace(lambda x: ops.mean(layer(x), -1), device=device), np.ones((1, 9, 9, 4))
    if device in EMULATED:
        pytest.skip("too slow on an emulated GPU")
    assert model.tune(x.shape).device == device
    np.testing.assert_allclose(model(x), np.full((1, 7, 7), 36), rtol=1e-6)


def test_a_model_in_a_cycle_is_collected():
    class Owner:
        def __init__(self):
            self.model = mtlconv.trace(lambda x: x * (self is not None), device="cpu")

    owner = Owner()
    owner.model(1)
    reference = weakref.ref(owner)
    del owner
    gc.collect()
    assert reference() is None


def test_saving(saved, device):
    assert_results(mtlconv.load(saved, device=device)(*inputs()))
    assert_results(
        mtlconv.load(saved.read_bytes(), device=device, dtype="float16")(*inputs()), 1e-2
    )
    assert mtlconv.load(saved, outputs=["output1"], device=device)(*inputs()).shape == (1, 9, 9, 4)
    with pytest.raises(ValueError, match="'x' is not one"):
        mtlconv.load(saved, outputs=["x"])
    sample_model.traced(dtype="float16").save(saved, *SHAPES)
    assert mtlconv.load(saved).dtype == "float16"


def test_what_version_1_stored_still_opens(device):
    assert_results(mtlconv.load(DATA / "model-v1.mtlconv", device=device)(*inputs()))
    assert_results(pickle.loads((DATA / "model-v1.pickle").read_bytes())(*inputs()))


def test_the_header_is_as_the_manual_says(saved):
    data = saved.read_bytes()
    assert struct.unpack("<8sIIQ", data[:24]) == (
        b"MTLCONV\0",
        1,
        zlib.crc32(data[24:]),
        len(data) - 24,
    )
    for spoiled, words in [
        (data[:12], "cut off"),
        (data[:-1], "cut off"),
        (data + b"0", "damaged"),
        (data[:500] + bytes([data[500] ^ 1]) + data[501:], "checksum"),
        (data[:8] + b"\2" + data[9:], "version 1, but this one's is 2; upgrade"),
    ]:
        with pytest.raises(ValueError, match=words):
            mtlconv.load(spoiled)


def test_a_failed_save_leaves_the_old_file(saved):
    before = saved.read_bytes()
    run_script(f"""
        import resource, signal, pytest
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        with pytest.raises(OSError, match="sample"):
            mtlconv.trace(lambda x: x + np.arange(5000)).save({str(saved)!r}, (5000,))
    """)
    assert saved.read_bytes() == before and os.listdir(saved.parent) == ["sample"]
    for path, error in (
        (saved.parent / "no" / "folder", FileNotFoundError),
        (saved.parent, IsADirectoryError),
    ):
        with pytest.raises(error):
            mtlconv.load(saved).save(path)


def test_a_pickle_has_the_shapes_that_were_compiled(device):
    model = mtlconv.trace(lambda x: x + np.arange(x.size), device=device, precision="strict")
    with pytest.raises(ValueError, match="no shapes yet"):
        pickle.dumps(model)
    model.note = "kept"
    model.plan((2,)), model.plan((3,))
    other = pickle.loads(pickle.dumps(model))
    assert (other.device, other.note, other.inputs) == (device, "kept", (("x", (None,)),))
    assert other([1, 1]).tolist() == [1, 2] and other([1, 1, 1]).tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match=r"only for inputs of shape \(3,\) or \(2,\)"):
        other([1])


def test_a_copy_takes_new_sizes_without_its_original():
    model = copy.deepcopy(mtlconv.trace(lambda x: x + 1, device="cpu"))
    gc.collect()
    assert model([1, 2]).tolist() == [2, 3]


def test_the_arena_is_close_to_the_live_values(model):
    plan = model.plan(*SHAPES)
    assert 0 < plan.live_bytes <= plan.arena_bytes <= 1.25 * plan.live_bytes


@pytest.mark.unsanitized
def test_memory_is_flat_over_many_sizes():
    run_script("""
        import resource, sys
        layers = [mtlconv.Conv2d(np.random.rand(128, 1, 1, 128)) for _ in range(4)]
        def function(x):
            for layer in layers:
                x = mtlconv.ops.tanh(layer(x) / 64)
            return x
        model, peaks = mtlconv.trace(function), []
        for width in range(1000):
            model(np.ones((1 + width // 40, 1 + width % 40, 128), np.float32))
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        grown = (peaks[-1] - peaks[100]) * (1 if sys.platform == "darwin" else 1024)
        assert grown < 20e6, grown  # The weights alone, kept for each size, would be 470 MB.
    """)


def test_the_limit_on_nodes():
    def long(x):
        for _ in range(100_000):
            x = -x
        return x

    with pytest.raises(ValueError, match="limit of 100000 nodes"):
        mtlconv.trace(long, device="cpu")(1)


@pytest.mark.heavy
def test_ops_on_a_batch_past_the_limit_for_one_launch(device):
    if device in EMULATED:
        pytest.skip("too slow on an emulated GPU")
    images = 2**31 // (64 * 64 * 8) + 9
    ramp = mtlconv.to_device(np.arange(images).reshape(-1, 1, 1, 1) % 7, "float16", device)

    def function(ramp):
        x = ops.multiply(ops.broadcast_to(ramp, (images, 64, 64, 8)), np.arange(8))
        return ops.max(ops.max_pool(ops.concat([x, x[:1]]), 2), axis=(1, 2, 3))

    expected = np.float16(np.append(np.arange(images) % 7 * 7, 0))
    assert_same(function(ramp), expected)
    assert_same(mtlconv.trace(function, dtype="float16")(ramp), expected)
