"""What is particular to 1-D and 3-D layers. test_kernels.py forces their kernels with the rest."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import mtlconv
from mtlconv import ops
from mtlconv._cases import Case, Trial
from mtlconv._layers import LAYERS
from support import EMULATED, assert_every_kernel, assert_right, assert_same, call, some_cases

OPS = [op for op in LAYERS if op.endswith(("1d", "3d"))]
each_op = pytest.mark.parametrize("op", OPS)


def plain(op):
    rank, depth = int(op[-2]), 1 if op.startswith("depthwise") else 3
    x, w = (2, *(4, 5, 6)[-rank:], 3), (6, *(2, 4, 3)[-rank:], depth)
    return Case(op, x, w, (1, 2, 2)[-rank:], padding=((1, 0), (2, 2), (0, 3))[-rank:])


@each_op
def test_the_planners_choice_is_right(device, op):
    for case in some_cases(op, 80):
        trial = Trial(case)
        assert_right(trial, trial.run(device))


HARD = {
    "an STFT": Case("conv1d", (2, 2000, 1), (34, 512, 1), (160,), padding=((256, 256),)),
    "its inverse": Case(
        "conv_transpose1d", (2, 9, 34), (1, 512, 34), (160,), padding=((256, 256),)
    ),
    "a long filter": Case("depthwise1d", (1, 5000, 1), (1, 301, 1), padding="same"),
    "a large dilation": Case("conv1d", (1, 9000, 4), (4, 3, 4), dilation=(4096,), padding="same"),
    "the same with channels first": Case(
        "depthwise1d",
        (2, 9000, 3),
        (3, 3, 1),
        dilation=(4096,),
        padding="same",
        channels_first=True,
    ),
    "several stretches of a signal": Case(
        "depthwise1d", (1, 9001, 2), (4, 9, 1), (2,), (3,), "same", "wrap", channels_first=True
    ),
    "several boxes of a plane": Case(
        "depthwise3d", (1, 3, 37, 70, 72), (72, 3, 3, 3, 1), padding="same"
    ),
    "planes kept apart": Case("conv3d", (2, 3, 5, 6, 8), (8, 1, 3, 3, 8), padding="same"),
    "only planes": Case("depthwise3d", (2, 7, 3, 4, 8), (8, 5, 1, 1, 1), (2, 1, 1), padding="same"),
    "planes without taps": Case("conv_transpose3d", (1, 3, 4, 5, 16), (16, 2, 3, 3, 16), (3, 1, 1)),
    "windows in the padding": Case(
        "conv3d", (2, 2, 6, 6, 16), (16, 3, 3, 3, 16), padding=((4, 5), (1, 1), (1, 1))
    ),
    "a deep volume": Case("conv3d", (1, 3, 3, 3, 136), (24, 3, 3, 3, 136), padding="same"),
}


@pytest.mark.parametrize("case", HARD.values(), ids=HARD)
def test_hard_layers(device, case):
    for dtype in "float32", "float16":
        assert_every_kernel(
            replace(case, dtype=dtype), device, at_most=2 if device in EMULATED else None
        )


@pytest.mark.parametrize(
    "layer", [mtlconv.Depthwise1d([1, 2, 4]), mtlconv.Conv1d([[[1], [2], [4]]])]
)
def test_a_signal_of_a_hundred_million_samples(device, layer):
    if device in EMULATED:
        pytest.skip("takes an emulator minutes")
    x = np.zeros(10**8, np.float16)
    x[[2, 2**26 + 1, -1]] = 1
    y = layer(mtlconv.to_device(x, device=device)).numpy()
    found = np.flatnonzero(y.view(np.uint16))
    assert found.tolist() == [0, 1, 2, 2**26 - 1, 2**26, 2**26 + 1, 10**8 - 3]
    assert y[found].tolist() == [4, 2, 1, 4, 2, 1, 4]


@each_op
def test_weights_layouts(op):
    trial = Trial(plain(op))
    w, is_depthwise = trial.w, op.startswith("depthwise")
    keras = np.moveaxis(w, 0, -2 if trial.case.is_transposed else -1)
    layouts = {
        "litert": np.swapaxes(w, 0, -1) if is_depthwise else w,
        "torch": np.moveaxis(w, -1, 0 if trial.case.is_transposed else 1),
        "keras": keras.reshape(*keras.shape[:-2], 3, 2) if is_depthwise else keras,
    }
    for name, given in [*layouts.items(), *[("litert", layouts["litert"][0])] * is_depthwise]:
        layer = LAYERS[op](given, trial.b, **trial.options(weights_layout=name, device="cpu"))
        assert_right(trial, layer(trial.x))
        assert_same(layer.get_weights()[0], given)


@each_op
def test_functions_ranks_and_pickles(device, op):
    trial = Trial(plain(op))
    y = call(trial, device=device)
    assert_right(trial, y)
    layer = pickle.loads(pickle.dumps(trial.layer(device=device)))
    assert type(layer) is LAYERS[op]
    assert (
        type(layer)(*layer.get_weights(), **layer.get_options()).output_shape(trial.case.x)
        == y.shape
    )
    np.testing.assert_allclose(layer(trial.x[1]), y[1], 1e-5, 1e-5)
    assert layer(trial.x[:0]).shape == (0, *y.shape[1:])
    assert layer.tune(trial.case.x, device="cpu").tuned


def test_lone_channels_and_paddings():
    x = np.arange(1.0, 6)
    forms = {
        "causal": [1, 2, 4, 6, 8],
        (2, 0): [1, 2, 4, 6, 8],
        "same": [2, 4, 6, 8, 4],
        0: [4, 6, 8],
    }
    for padding, y in forms.items():
        layer = mtlconv.Depthwise1d([1, 1], dilation=2, padding=padding, device="cpu")
        assert layer(x).tolist() == y
        assert layer.get_options()["padding"] == (padding or "valid")
    assert mtlconv.conv1d(x, np.ones((4, 2, 1))).shape == (4, 4)
    assert mtlconv.conv1d(x, np.ones((3, 1, 2)), layout="NCL").shape == (3, 4)
    assert mtlconv.depthwise3d(np.ones((3, 4, 5)), np.ones((2, 2, 2)), padding=(1, 0, 2)).shape == (
        4,
        3,
        8,
    )


@pytest.mark.parametrize(
    ("op", "changes", "words"),
    [
        ("conv1d", {"stride": (1, 2)}, "stride must be an integer"),
        ("conv1d", {"stride": 0}, "stride=0 must be at least 1"),
        ("conv1d", {"padding": (1, -1)}, r"padding=\(1, -1\)"),
        ("conv1d", {"padding": ((1, 1), (1, 1))}, r"\(left, right\)"),
        ("conv1d", {"layout": "NHWC"}, "'NLC', 'NCL'"),
        ("conv1d", {"x": np.ones((1, 2, 6, 3))}, r"\(N, L, C\), \(L, C\) or \(L,\)"),
        ("conv1d", {"x": np.ones((1, 3, 9))}, "layout='NCL'"),
        ("conv1d", {"dilation": 9}, "x has 6 frames"),
        ("conv1d", {"x": np.broadcast_to(1.0, (2**30, 3))}, r"one signal is under 2\^31"),
        ("conv3d", {"padding": "causal"}, "padding must be"),
        ("conv3d", {"stride": (2, 2)}, r"\(planes, rows, columns\)"),
        ("conv3d", {"dilation": (0, 1, 1)}, r"dilation=\(0, 1, 1\)"),
        ("conv3d", {"dilation": (9, 1, 1)}, "x has 4 planes"),
        ("conv3d", {"weights_layout": "torch"}, r"\(O, I/groups, KD, KH, KW\)"),
        ("conv_transpose3d", {"stride": 2**10}, r"one volume is under 2\^31"),
    ],
)
def test_errors(op, changes, words):
    with pytest.raises((ValueError, TypeError), match=f"^{op}: .*{words}"):
        call(Trial(plain(op)), device="cpu", **changes)


@each_op
@pytest.mark.parametrize("channels_first", [False, True])
def test_in_a_saved_model(device, op, channels_first, tmp_path):
    case = plain(op)
    case = replace(case, x=(*case.x[:-2], 60, 3), stride=(), channels_first=channels_first)
    trial = Trial(replace(case, activation="relu", padding=()))
    layer, widths = trial.layer(activation=None), [(0, 0), *case.padding]
    widths.insert(1 if channels_first else len(widths), (0, 0))

    def network(x):
        return ops.activation(layer(x if case.is_transposed else ops.pad(x, widths)), "relu")

    mtlconv.trace(network, device="cpu").save(tmp_path / "m", case.shape)
    model = mtlconv.load(tmp_path / "m", device=device)
    y = model(case.arranged(trial.x))
    trial.case = replace(trial.case, padding=() if case.is_transposed else case.padding)
    assert_right(trial, np.moveaxis(y, 1, -1) if channels_first else y)
    converts = channels_first and op != "depthwise1d"
    launches = [row for row in model.profile() if not row.kernel.startswith("sum_splits")]
    assert len(launches) == 1 + 2 * converts
