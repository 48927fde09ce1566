"""What the three ops compute, with the planner's kernel or with all that fit."""

from dataclasses import replace

import numpy as np
import pytest

import mtlconv
from mtlconv import _reference
from mtlconv._cases import Case, Trial
from support import assert_every_kernel, assert_right, assert_same, call, small_case, some_cases

T = "conv_transpose2d"
SHAPES = {
    "depthwise 3x3 on one pixel": Case("depthwise", (2, 1, 1, 8), (8, 3, 3, 1), padding="same"),
    "depthwise on a photograph": Case("depthwise", (1, 21, 37, 3), (3, 5, 5, 1), (2, 2)),
    "depthwise 31x31": Case("depthwise", (1, 9, 12, 8), (8, 31, 31, 1), padding="same"),
    "depthwise signal": Case("depthwise", (1, 1, 300, 2), (2, 1, 65, 1), padding="same"),
    "padding wider than the kernel": Case(
        "conv2d", (1, 2, 3, 4), (4, 3, 3, 4), padding=((7, 6), (5, 9))
    ),
    "58 channels": Case("conv2d", (1, 6, 5, 58), (58, 1, 1, 58)),
    "stem": Case("conv2d", (1, 23, 23, 3), (24, 7, 7, 3), (2, 2), padding="same"),
    "long reduction": Case("conv2d", (1, 3, 3, 520), (24, 3, 3, 520), padding="same"),
    "several large tiles": Case("conv2d", (1, 12, 12, 136), (136, 1, 1, 136), residual=True),
    "one long row of taps": Case("conv2d", (1, 1, 20, 512), (8, 1, 3, 512), padding="same"),
    "groups with tails": Case("conv2d", (2, 5, 5, 9), (15, 3, 3, 3), padding="same"),
    "transposed, one pixel wide": Case(T, (2, 5, 1, 8), (8, 3, 3, 8), (2, 2), padding="same"),
    "transposed, two pixels wide": Case(
        T, (1, 2, 2, 8), (8, 3, 3, 8), (2, 2), padding=((1, 1), (1, 1)), output_padding=(1, 1)
    ),
    "transposed groups": Case(T, (2, 4, 5, 12), (15, 4, 4, 4), (2, 2), padding="same"),
    "transposed, long reduction": Case(T, (1, 2, 2, 264), (16, 4, 4, 264), (2, 2)),
    "stride and dilation share a factor": Case(T, (1, 4, 4, 4), (4, 3, 3, 4), (4, 6), (2, 4)),
    "stride above the kernel": Case(T, (1, 3, 4, 4), (8, 2, 3, 4), (5, 4), padding="same"),
    "a filter as large as its image": Case("depthwise", (3, 7, 7, 150), (150, 7, 7, 1)),
    "a strided filter down one column": Case("depthwise", (2, 300, 1, 1), (1, 9, 1, 1), (2, 1)),
    "a hop that does not divide the window": Case(T, (1, 1, 6, 10), (1, 1, 64, 10), (1, 19)),
    "a hop far beyond the window": Case(T, (1, 2, 5, 10), (3, 2, 2, 10), (1, 70)),
}


@pytest.mark.parametrize("name", SHAPES)
def test_telling_shapes(device, dtype, name):
    assert_every_kernel(replace(SHAPES[name], dtype=dtype), device)


def test_functions_agree_with_the_reference(device, op):
    for case in some_cases(op, 150):
        trial = Trial(case)
        assert_right(trial, call(trial, device=device))


@pytest.mark.parametrize("activation", _reference.ACTIVATIONS)
def test_activations_follow_bias_and_residual(device, op, dtype, activation):
    trial = Trial(small_case(op, activation=activation, residual=True, dtype=dtype))
    trial.residual[0, 0, :4, 0] = np.nan, 100, -100, 6e4
    assert_right(trial, trial.run(device))


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap"])
@pytest.mark.parametrize("op", ["depthwise", "conv2d"])
def test_padding_modes_repeat_as_numpy_does(device, op, mode):
    for x in (1, 1, 2, 5), (2, 3, 4, 5):
        case = small_case(op, x=x, padding=((7, 2), (1, 9)), padding_mode=mode)
        assert_every_kernel(case, device)


def test_a_padding_mode_without_padding_costs_no_kernel(device):
    case = Case("depthwise", (2, 7, 7, 16), (16, 7, 7, 1))
    reflecting = replace(case, padding_mode="reflect")
    assert Trial(reflecting).kernels(device) == Trial(case).kernels(device)
    assert_every_kernel(replace(reflecting, padding=((0, 0), (0, 1))), device)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.0.0", reason="numpy.pad has a bug")
@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap"])
def test_the_reference_pads_as_numpy_does(mode):
    for size, before, after in np.ndindex(5, 12, 12):
        at = np.arange(-before, size + 1 + after)
        expected = np.pad(np.arange(size + 1), (before, after), mode)
        assert_same(_reference.padding_sources(at, size + 1, mode), expected)


def test_float16_sums_are_float32(device, op):
    trial = Trial(small_case(op, padding=((0, 0), (0, 0)), dtype="float16", bias=False))
    trial.x[:] = 200
    trial.w[:] = 0
    trial.w[:, 0, :2], trial.w[:, 1, :2] = 200, -200
    for kernel in trial.kernels(device):
        assert not trial.run(device, kernel)[:, 1:-2].any(), kernel


def test_bias_is_added_before_narrowing(device, op):
    trial = Trial(small_case(op, dtype="float16"))
    trial.x[:] = 400
    trial.w[:] = 0
    trial.w[:, 1, 1, 0] = 250
    trial.b[:] = -99_999
    for kernel in trial.kernels(device):
        assert (trial.run(device, kernel) == 1).all(), kernel


def test_gaps_of_a_wide_stride_equal_the_bias(device):
    trial = Trial(Case(T, (1, 3, 3, 4), (6, 2, 2, 4), (3, 3), output_padding=(0, 4)))
    trial.x[:] = np.nan
    for kernel in trial.kernels(device):
        y = trial.run(device, kernel)
        assert (y[:, 2::3] == trial.b).all(), kernel
        assert (y[:, :, 2::3] == trial.b).all(), kernel
        assert (y[:, :, 8:] == trial.b).all(), kernel


def swap_inputs_and_outputs(case, w):
    grouped = w.reshape(case.groups, -1, *case.w[1:])
    return grouped.swapaxes(1, 4).reshape(case.x[3], *case.w[1:3], -1)


def test_the_transposed_op_is_the_adjoint(device):
    for case in some_cases("conv2d", 40):
        padding = case.sides(0), case.sides(1)
        trial = Trial(
            Case("conv2d", case.x, case.w, case.stride, case.dilation, padding, bias=False)
        )
        y = np.random.default_rng(0).standard_normal(case.y, np.float32)
        w = swap_inputs_and_outputs(case, trial.w)
        unread = [
            (case.x[1 + axis] + sum(padding[axis]) - case.span(axis)) % case.stride[axis]
            for axis in range(2)
        ]
        geometry = {"stride": case.stride, "dilation": case.dilation, "padding": padding}
        back = mtlconv.conv_transpose2d(
            y, w, **geometry, groups=case.groups, output_padding=unread, device=device
        )
        products = call(trial, device=device).astype(np.float64) * y
        difference = products.sum() - (back.astype(np.float64) * trial.x).sum()
        assert abs(difference) <= 1e-5 * (1 + np.abs(products).sum()), case


def two_groups(op):
    """No two axes of the weights have the same length."""
    inputs = 1 if op == "depthwise" else 4
    return Case(op, (2, 6, 7, 2 * inputs), (6, 2, 5, inputs))


def in_layout(case, w, layout):
    """Reorder (O, KH, KW, I/groups) weights."""
    if case.op == "depthwise":
        taps = w[..., 0].transpose(1, 2, 0)
        return {
            "litert": taps[None],
            "torch": w.transpose(0, 3, 1, 2),
            "keras": taps.reshape(*case.w[1:3], case.groups, -1),
            "mlx": w,
        }[layout]
    if case.is_transposed and layout in ("torch", "keras"):
        w = swap_inputs_and_outputs(case, w)
    return w.transpose({"torch": (0, 3, 1, 2), "keras": (1, 2, 3, 0)}.get(layout, range(4)))


@pytest.mark.parametrize("layout", ["litert", "torch", "keras", "mlx"])
def test_weights_layouts(device, op, layout):
    case = two_groups(op)
    trial = Trial(case)
    options = trial.options(weights_layout=layout, device=device)
    if layout == "keras":
        options.pop("multiplier", None)
    w = in_layout(case, trial.w, layout)
    assert_right(trial, getattr(mtlconv, op)(trial.x, w, trial.b, **options))


def test_nchw_moves_the_channels_and_takes_torch_weights(device, op, dtype):
    case = two_groups(op)
    trial = Trial(replace(case, residual=True, activation="prelu", dtype=dtype))
    x, residual = trial.x.transpose(0, 3, 1, 2), trial.residual.transpose(0, 3, 1, 2)
    w = in_layout(case, trial.w, "torch")
    options = trial.options(layout="NCHW", weights_layout=None, device=device)
    y = getattr(mtlconv, op)(x, w, trial.b, residual=residual, **options)
    assert_right(trial, y.transpose(0, 2, 3, 1))
    image = getattr(mtlconv, op)(x[1], w, trial.b, residual=residual[1], **options)
    assert_right(trial, np.stack([y[0], image]).transpose(0, 2, 3, 1))


def test_one_filter_serves_any_number_of_channels(device):
    w = np.arange(6, dtype=np.float32).reshape(2, 3)
    layer = mtlconv.Depthwise(w, device=device)
    for channels in 1, 3, 8, 3:
        trial = Trial(Case("depthwise", (1, 5, 6, channels), (channels, 2, 3, 1), bias=False))
        trial.w[..., 0] = w
        assert_right(trial, layer(trial.x))


def test_one_layer_filters_down_images_of_any_width():
    first = Trial(Case("depthwise", (1, 200, 1, 3), (6, 5, 1, 1), (2, 1), activation="prelu"))
    layer = first.layer(device="cpu")
    for width in 1, 2, 5, 2, 60:
        trial = Trial(replace(first.case, x=(1, 200, width, 3)))
        trial.w, trial.b, trial.activation = first.w, first.b, first.activation
        assert_right(trial, layer(trial.x))


def test_the_result_has_the_rank_of_the_input(device, op):
    for outputs in 1, 3:
        trial = Trial(Case(op, (1, 5, 6, 1), (outputs, 3, 3, 1)))
        y = call(trial, device=device)
        assert_same(call(trial, trial.x[0], device=device), y[0])
        grey = call(trial, trial.x[0, :, :, 0], device=device)
        assert_same(grey, y[0] if outputs > 1 else y[0, :, :, 0])


def test_dtype_converts_the_input_and_the_residual(device, op, dtype):
    trial = Trial(small_case(op, residual=True, dtype="float16"))
    trial.case = replace(trial.case, dtype=dtype)
    for x_type, residual_type in ("float32", "float16"), ("float16", "float64"):
        x, residual = trial.x.astype(x_type), trial.residual.astype(residual_type)
        assert_right(trial, call(trial, x, residual=residual, dtype=dtype, device=device))
        x = mtlconv.to_device(x, device=device)
        assert_right(trial, call(trial, x, residual=residual, dtype=dtype))


def test_spellings_of_options(device):
    trial = Trial(small_case("conv2d", stride=(2, 2), padding=((1, 1), (2, 2))))
    expected = call(trial, device=device)
    for stride in 2, [2, 2], np.int8(2), np.array([2, 2]), np.array(2), (np.uint64(2), 2):
        assert_same(call(trial, stride=stride, device=device), expected)
    for padding in (1, 2), [[1, 1], [2, 2]], np.array([[1, 1], [2, 2]]):
        assert_same(call(trial, padding=padding, device=device), expected)
    for padding, same_as in ("SAME", "same"), ("VALID", 0), ("valid", 0):
        assert_same(call(trial, padding=padding), call(trial, padding=same_as))
