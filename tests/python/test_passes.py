"""The graph's passes: they keep every result, and they do what they are for."""

import functools
import pickle
import re

import numpy as np
import pytest

import mtlconv
import numpy_ops
import random_graphs
from mtlconv import ops
from support import EMULATED, ROOT, scaled

PASSES = re.findall(r'\{"(\w+)", ', (ROOT / "cpp/graph/passes/passes.h").read_text())
NCHW = 1, 8, 10, 12
GENERATOR = np.random.default_rng(0)


def check_random_graph(seed, device, dtype="float32"):
    inputs = np.random.default_rng(seed).standard_normal((2, *random_graphs.SHAPE)).astype(dtype)
    expected = random_graphs.build(numpy_ops, seed, *inputs.astype(float))
    model = mtlconv.trace(
        functools.partial(random_graphs.build, ops, seed), device=device, dtype=dtype
    )
    results = model(*inputs)
    results = results if isinstance(results, tuple) else (results,)
    for result, wanted in zip(results, expected, strict=True):
        tolerance = (1e-4 if dtype == "float32" else 3e-2) * max(np.abs(wanted).max(), 1)
        np.testing.assert_allclose(result, wanted, rtol=0, atol=tolerance, err_msg=f"seed {seed}")
    return model, inputs, results


@pytest.mark.parametrize("skipped", ["", "all"])
def test_random_graphs(device, dtype, skipped, monkeypatch):
    monkeypatch.setenv("MTLCONV_SKIP_PASSES", skipped)
    for seed in range(scaled(15 if device in EMULATED else 250)):
        check_random_graph(seed, device, dtype)


@pytest.mark.parametrize("skipped", PASSES)
def test_each_pass_can_be_left_out(skipped, monkeypatch):
    monkeypatch.setenv("MTLCONV_SKIP_PASSES", skipped)
    for seed in range(1000, 1000 + scaled(60)):
        check_random_graph(seed, "cpu")


def test_random_graphs_survive_storing_and_tracing_again(dtype):
    for seed in range(2000, 2000 + scaled(100)):
        model, inputs, results = check_random_graph(seed, "cpu", dtype)
        stored = pickle.loads(pickle.dumps(model))
        for other, tolerance in (
            (stored, 0),
            (mtlconv.trace(stored, device="cpu", dtype=dtype), 2e-2),
        ):
            again = other(*inputs)
            for a, b in zip(again if len(results) > 1 else [again], results, strict=True):
                np.testing.assert_allclose(a, b, atol=tolerance * max(np.abs(b).max(), 1), rtol=0)


def test_an_unknown_pass_is_refused(monkeypatch):
    monkeypatch.setenv("MTLCONV_SKIP_PASSES", "join_chains,fold")
    with pytest.raises(ValueError, match="no pass named 'fold'"):
        mtlconv.trace(ops.exp, device="cpu")(1)


def conv(x, size=3, **options):
    w = GENERATOR.standard_normal((8, x.shape[1], size, size))
    return mtlconv.conv2d(x, w, layout="NCHW", **{"padding": size // 2} | options)


def channels():
    return GENERATOR.uniform(0.5, 1, (8, 1, 1))


def spelled_norm(x, axis):
    centred = x - ops.mean(x, axis, keepdims=True)
    return centred / ops.sqrt(ops.mean(centred**2, axis, keepdims=True) + 1e-5)


def shuffled(x):
    return ops.permute_dims(x.reshape(1, 2, 4, 10, 12), (0, 2, 1, 3, 4)).reshape(NCHW)


# What stands between two NCHW convolutions, and the launches that it should add.
@pytest.mark.parametrize(
    ("between", "launches"),
    [
        (lambda x: (x - channels()) / channels() * channels() + channels(), 0),
        (lambda x: ops.pad(x, ((0, 0), (0, 0), (1, 2), (0, 1))), 0),
        (lambda x: x * (0 * channels()) + channels(), 0),
        (lambda x: ops.clip(x, 0, 6) * channels(), 0),
        (lambda x: ops.leaky_relu(x, channels()), 0),
        (lambda x: x * ops.sigmoid(x), 0),
        (lambda x: x * ops.clip(x + 3, 0, 6) / 6 * 1.5, 0),
        (lambda x: ops.clip(x * 0.1666667 + 0.5, 0, 1) * x, 0),
        (lambda x: x * (ops.erf(x / 1.4142135) + 1) * 0.5, 0),
        (lambda x: ops.activation(conv(x) * channels() + x, "relu"), 1),
        (lambda x: (ops.exp(x), x)[1], 0),
        (lambda x: ops.maximum(x, 0) + channels(), 1),
        (lambda x: 0.5 * x * (1 + ops.tanh(0.8 * (x + 0.04 * x**3))), 1),
        (lambda x: spelled_norm(x, 1) * channels() + channels(), 1),
        (lambda x: spelled_norm(x, (2, 3)) * channels() + channels(), 1),
        (lambda x: ops.softmax(x, 1), 1),
        (shuffled, 1),
        (lambda x: ops.concat([x, x], 1), 2),
        (lambda x: x * ops.sigmoid(conv(ops.mean(x, (2, 3), keepdims=True), 1)), 3),
    ],
)
def test_what_the_passes_leave(between, launches, monkeypatch):
    monkeypatch.setenv("MTLCONV_SKIP_PASSES", "fuse_blocks,share_memory")
    model = mtlconv.trace(lambda x: conv(between(conv(x))), device="cpu")
    assert model.plan(NCHW).launches == 4 + launches  # With a transposition at each end.


@pytest.mark.parametrize("axis", [1, 2])
def test_a_growing_concatenation_copies_two_parts(axis, monkeypatch):
    def dense(o, x):
        parts = [x]
        for _ in range(8):
            parts.append(o.mean(o.concat(parts, axis=axis), axis, keepdims=True))
        # The same parts along another axis, and in another shape, are not the same.
        flat = [o.reshape(part, (-1,)) for part in parts]
        return [o.concat(each, axis=at) for each, at in ((parts, axis), (flat, 0))]

    monkeypatch.setenv("MTLCONV_SKIP_PASSES", "share_memory")
    x, model = GENERATOR.standard_normal(NCHW), mtlconv.trace(lambda x: dense(ops, x), device="cpu")
    for result, wanted in zip(model(x), dense(numpy_ops, x), strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-5)
    assert model.plan(NCHW).launches <= 8 + 1 + 8 * 2 + 9


def test_an_nchw_input_s_padding_is_folded():
    model = mtlconv.trace(
        lambda x: conv(ops.pad(x, ((0, 0), (0, 0), (0, 1), (2, 1)))), device="cpu"
    )
    assert model.plan(NCHW).launches == 3


def test_strict_precision_keeps_integers_exact():
    x = GENERATOR.integers(-99, 99, NCHW) * 3.0
    layer = mtlconv.Conv2d(np.ones((8, 8, 3, 3)), layout="NCHW")
    model = mtlconv.trace(lambda x: layer(x / 3), device="cpu", precision="strict")
    assert (model(x) == layer(x / 3).round()).all()


def test_folding_comes_before_narrowing(device):
    """Apart, the taps vanish in float16 and the scale overflows it."""
    x = GENERATOR.standard_normal((1, 4, 4, 2)).astype(np.float16)
    layer = mtlconv.Conv2d(np.eye(2).reshape(2, 1, 1, 2) * 1e-9)
    model = mtlconv.trace(lambda x: layer(x) * np.array([1e9, 2e9]), device=device, dtype="float16")
    assert (model(x) == x * [1, 2]).all()


@pytest.mark.parametrize(
    ("taps", "before", "x"),
    [
        ([1e-3, 1e-3], lambda x: x * 1e-5, [3e4, 6e4]),
        ([2e-4, 1e-4], lambda x: x / 255, [200, 100]),
        ([5e-4, 0.5], lambda x: x / np.array([2e4, 1]), [2e4, 0]),
        ([0.3, 0.7], lambda x: x - 15, [15.0078125, 15]),
    ],
)
def test_nothing_is_folded_that_would_spoil_float16(taps, before, x, tmp_path):
    x, layer = np.float16([[x]]), mtlconv.Conv2d([[[taps]]])
    mtlconv.trace(lambda x: layer(before(x))).save(tmp_path / "single", x.shape)
    for model in (
        mtlconv.trace(lambda x: layer(before(x)), device="cpu", dtype="float16"),
        mtlconv.load(tmp_path / "single", device="cpu", dtype="float16"),
    ):
        np.testing.assert_allclose(model(x)[..., 0], before(x.astype(float)) @ taps, rtol=3e-3)
