"""Streams, against one call on the whole signal in float64."""

import random
import threading
from dataclasses import replace

import numpy as np
import pytest

import mtlconv
from mtlconv._cases import Case, Trial
from support import EMULATED, GPUS, assert_right, assert_same, some_cases

OPS = "depthwise1d", "conv1d", "conv_transpose1d"


def streamable(case):
    padding = tuple(map(case.sides, range(1))) if not case.is_transposed else case.padding
    return replace(case, padding=padding, padding_mode="zeros", residual=False)


def certain(case, frames):
    """By the definition: the leading outputs that exist and that no later frame reaches."""
    (before, _), stride, span = case.sides(0), case.stride[0], case.span(0)
    whole = max(replace(case, x=(1, frames, case.x[2])).output_size(0), 0) if frames else 0
    if case.is_transposed:
        return sum(output + before < frames * stride for output in range(whole))
    return sum(output * stride + span - before <= frames for output in range(whole))


def streamed(trial, stream, lengths, given=np.asarray):
    case, parts, done = trial.case, [], 0
    axis = 2 if case.channels_first else 1
    while done < case.x[1]:
        chunk = trial.x[:, done : done + next(lengths)]
        done += chunk.shape[1]
        expected = stream.output_shape(case.arranged(chunk).shape)
        parts.append(np.asarray(stream(given(case.arranged(chunk)))))
        assert parts[-1].shape == expected
        assert sum(part.shape[axis] for part in parts) == certain(case, done), case
    y = np.concatenate([*parts, np.asarray(stream.flush())], axis)
    return np.moveaxis(y, axis, 1)


@pytest.mark.parametrize("op", OPS)
def test_chunks_join_to_the_whole(device, op):
    def on_device(chunk):
        return mtlconv.to_device(chunk, device=device)

    for case in map(streamable, some_cases(op, 60)):
        trial, rng = Trial(case), random.Random(case.seed)
        stream = trial.layer(device=device).stream()
        # The same stream starts afresh each time.
        for choices in [1] * (case.x[1] < 50) or [9], [0, 1, 2, 3, 7, 20], [case.x[1]]:
            lengths = iter(lambda choices=choices, rng=rng: rng.choice(choices), None)
            assert_right(
                trial, streamed(trial, stream, lengths, rng.choice([np.asarray, on_device]))
            )


HARD = {
    "a large dilation": Case(
        "conv1d", (2, 700, 6), (5, 2, 6), dilation=(256,), padding=((256, 0),)
    ),
    "a stride past the window": Case("conv1d", (1, 61, 3), (4, 2, 3), (7,), padding=((1, 3),)),
    "padding past the window": Case("depthwise1d", (2, 9, 4), (4, 3, 1), padding=((8, 11),)),
    "same": Case("depthwise1d", (1, 20, 3), (6, 4, 1), padding="same", activation="silu"),
    "a crop of several frames": Case(
        "conv_transpose1d", (1, 30, 4), (3, 4, 4), (2,), padding=((9, 14),)
    ),
    "gaps between frames": Case(
        "conv_transpose1d", (1, 12, 4), (3, 2, 4), (5,), output_padding=(4,)
    ),
    "overlap-add": Case("conv_transpose1d", (1, 9, 34), (1, 64, 34), (20,), padding=((32, 32),)),
    "a deep sum": Case("conv1d", (1, 6, 700), (3, 3, 700), padding=((2, 0),)),
    "chunks worth the layer's kernels": Case(
        "conv1d", (2, 250, 96), (80, 3, 96), padding=((2, 0),)
    ),
    "and transposed": Case("conv_transpose1d", (2, 250, 96), (64, 5, 96), (3,), padding=((1, 0),)),
}


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize("case", HARD.values(), ids=HARD)
def test_hard_signals(device, case, channels_first):
    trial = Trial(replace(case, channels_first=channels_first))
    lengths = iter([1, 1, 1, 2, 0, 1, 100, 1, 101, 1, 1, 300, 1, 1, 1, 1000])
    assert_right(trial, streamed(trial, trial.layer(device=device).stream(), lengths))


def causal(device, **options):
    w = np.arange(1.0, 7).reshape(3, 2)
    return mtlconv.Depthwise1d(w, padding="causal", device=device, **options)


@pytest.mark.parametrize(
    ("chunk", "error", "words"),
    [
        (np.ones((3, 4, 2)), ValueError, "batch of 3"),
        (np.ones((1, 4, 5)), ValueError, "5 channels"),
        (np.ones((1, 1, 4, 2)), ValueError, r"\(N, L, C\)"),
        (np.broadcast_to(1.0, (1, 2**40, 2)), ValueError, r"2\^31"),
        (np.ones((1, 4, 2), complex), TypeError, "chunk"),
    ],
)
def test_a_refused_chunk_changes_nothing(device, chunk, error, words):
    layer, x = causal(device), np.arange(16, dtype=np.float32).reshape(1, 8, 2)
    stream = layer.stream()
    first = stream(x[:, :5])
    with pytest.raises(error, match=words):
        stream(chunk)
    with pytest.raises(ValueError, match="out"):
        stream(x[:, 5:], out=np.empty((1, 2, 2), np.float32))
    with pytest.raises(ValueError, match="out"):
        stream(mtlconv.to_device(x[:, 5:], device=device), out=mtlconv.to_device(x, device=device))
    assert_same(np.concatenate([first, stream(x[:, 5:])], 1), layer(x))


def test_what_cannot_be_streamed():
    w = np.ones((3, 2))
    with pytest.raises(ValueError, match="padding='same' at stride=2"):
        mtlconv.Depthwise1d(w, stride=2, padding="same").stream()
    with pytest.raises(ValueError, match="padding_mode='zeros'"):
        mtlconv.Depthwise1d(w, padding=1, padding_mode="reflect").stream()
    with pytest.raises(ValueError, match="traced"):
        mtlconv.trace(causal("cpu").stream(), device="cpu")(np.ones((1, 4, 2)))


def test_kinds_ranks_and_types(device):
    stream = mtlconv.Depthwise1d([1, 1, 1], padding="same", device=device).stream()
    assert stream.flush().size == 0
    assert_same(stream(np.array([1, 2], np.float16)), np.array([3], np.float16))
    later = stream(mtlconv.to_device(np.array([[3], [4]], np.float32), device=device))
    assert isinstance(later, mtlconv.Tensor)
    assert_same(later, np.array([[6], [9]], np.float16))
    rest = stream.flush()
    assert isinstance(rest, mtlconv.Tensor)
    assert_same(rest, np.array([[7]], np.float16))
    # The next signal may differ in everything, and `reset` drops it.
    assert stream(np.ones((2, 3, 5), np.uint8)).shape == (2, 2, 5)
    stream.reset()
    assert stream(np.ones((0, 3, 5))).shape == (0, 2, 5)
    assert stream.flush().shape == (0, 1, 5)


def test_out_may_be_the_chunk(device):
    layer, x = causal(device), np.arange(16, dtype=np.float32).reshape(1, 8, 2)
    stream = layer.stream()
    halves = [mtlconv.to_device(half, device=device) for half in np.split(x, 2, 1)]
    assert all(stream(half, out=half) is half for half in halves)
    assert_same(np.concatenate(halves, 1), layer(x))


def test_streams_of_one_layer_are_apart(device):
    layer, results = causal(device), {}
    xs = np.random.default_rng(0).integers(9, size=(4, 1, 5 if device in EMULATED else 200, 2))

    def run(index):
        stream = layer.stream()
        results[index] = [stream(frame) for frame in np.split(xs[index], xs.shape[2], 1)]

    threads = [threading.Thread(target=run, args=[index]) for index in range(len(xs))]
    for step in threading.Thread.start, threading.Thread.join:
        for thread in threads:
            step(thread)
    for index, x in enumerate(xs):
        assert_same(np.concatenate(results[index], 1), layer(x))


@pytest.mark.skipif(not GPUS, reason="needs a GPU")
def test_a_signal_stays_on_its_device():
    stream = causal(None).stream()
    stream(mtlconv.to_device(np.ones((1, 2)), device=GPUS[0]))
    with pytest.raises(ValueError, match="devices cannot be mixed"):
        stream(mtlconv.to_device(np.ones((1, 2)), device="cpu"))
