"""Bad arguments raise at once, with the op, the argument, the value and the rule."""

import ast
import tracemalloc

import numpy as np
import pytest

import mtlconv
from mtlconv._cases import Trial
from support import assert_right, call, each_gpu, small_case


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def vast(*shape):
    return np.broadcast_to(np.float32(1), shape)


def convolve(op, **changes):
    trial = Trial(small_case(op))
    arguments = {"x": trial.x, "w": trial.w, "b": trial.b} | trial.options() | changes
    return getattr(mtlconv, op)(**arguments)


def assert_names(caught, op, *words):
    message = str(caught.value)
    assert message.startswith(f"{op}: ")
    for word in words:
        assert word in message


@pytest.mark.parametrize(
    ("name", "value", "error", "words"),
    [
        ("stride", 0, ValueError, ["0"]),
        ("stride", (1, -2), ValueError, ["-2"]),
        ("stride", 1.5, TypeError, ["1.5", "integer"]),
        ("stride", True, TypeError, ["True", "integer"]),
        ("stride", None, TypeError, ["None", "integer"]),
        ("stride", (1, 1, 1), ValueError, ["(1, 1, 1)", "(rows, columns)"]),
        ("stride", 2**70, ValueError, [str(2**70), "64 bits"]),
        ("stride", 2**32 + 1, ValueError, [str(2**32 + 1)]),
        ("stride", vast(2**40), TypeError, ["integer"]),
        ("dilation", 0, ValueError, ["0"]),
        ("dilation", 2**31 - 1, ValueError, [str(2**31 - 1)]),
        ("dilation", 2**63 - 1, ValueError, [str(2**63 - 1)]),
        ("padding", -1, ValueError, ["-1"]),
        ("padding", 2**62, ValueError, [str(2**62)]),
        ("padding", "full", ValueError, ["'full'", "'same'"]),
        ("padding", (1, 1, 1, 1), ValueError, ["(1, 1, 1, 1)", "((top, bottom), (left, right))"]),
        ("activation", "swish", ValueError, ["'swish'", "'silu'"]),
        ("activation", "leaky_relu", ValueError, ["('leaky_relu', slope)"]),
        ("activation", ("clamp", 1), ValueError, ["('clamp', low, high)"]),
        ("activation", ("clamp", 2, 1), ValueError, ["2", "1"]),
        ("activation", ("clamp", np.nan, 1), ValueError, ["nan"]),
        ("activation", ("leaky_relu", "a"), TypeError, ["'a'"]),
        ("activation", ("leaky_relu", np.complex64(1)), TypeError, ["1+0j"]),
        ("activation", ("leaky_relu", 1e300), ValueError, ["float32"]),
        ("activation", ("prelu", [1, 2, np.nan, 4, 5]), ValueError, ["nan", "finite"]),
        ("activation", ("prelu", [1, 2]), ValueError, ["2", "5"]),
        ("activation", np.tanh, TypeError, ["'relu'"]),
        ("layout", "CHWN", ValueError, ["'CHWN'", "'NCHW'"]),
        ("weights_layout", "onnx", ValueError, ["'onnx'", "'torch'"]),
        ("weights_layout", 3, TypeError, ["3", "'torch'"]),
        ("dtype", np.float64, ValueError, ["float64", "float32"]),
        ("dtype", "banana", TypeError, ["'banana'", "float32"]),
        ("device", "tpu", ValueError, ["tpu", "cpu"]),
        ("device", 0, TypeError, ["0", "'cpu'"]),
        ("x", ones(5), ValueError, ["(5,)"]),
        ("x", ones(1, 1, 7, 6, 5), ValueError, ["(1, 1, 7, 6, 5)"]),
        ("x", ones(2, 7, 6, 4), ValueError, ["4", "5"]),
        ("x", ones(2, 0, 6, 5), ValueError, ["(2, 0, 6, 5)"]),
        ("x", ones(2, 7, 6, 5, dtype=complex), TypeError, ["complex128", "real"]),
        ("x", ones(2, 7, 6, 5, dtype=object), TypeError, ["object", "real"]),
        ("x", np.full((7, 6, 5), "1"), TypeError, ["U1", "real"]),
        ("x", "cat.png", TypeError, ["'cat.png'", "real"]),
        ("x", None, TypeError, ["None"]),
        ("x", [[1, 2], [3]], ValueError, ["list"]),
        ("w", ones(5), ValueError, ["(5,)"]),
        ("w", ones(5, 0, 3, 1), ValueError, ["(5, 0, 3, 1)"]),
        ("w", ones(5, 3, 3, 1, dtype=np.complex64), TypeError, ["complex64"]),
        ("b", ones(4), ValueError, ["(4,)", "5"]),
        ("b", np.full(5, 1e300), ValueError, ["1e+300", "float32"]),
        ("residual", ones(7, 6, 5), ValueError, ["(7, 6, 5)", "(2, 7, 6, 5)"]),
        ("out", ones(2, 7, 6, 4), ValueError, ["(2, 7, 6, 4)", "(2, 7, 6, 5)"]),
        ("out", ones(2, 7, 6, 5, dtype=float), ValueError, ["float64", "float32"]),
        ("out", ones(2, 7, 6, 5, dtype=np.float16), ValueError, ["float16", "float32"]),
        ("out", vast(2, 7, 6, 5), ValueError, ["read-only"]),
        ("out", [], TypeError, ["numpy array"]),
    ],
)
def test_a_bad_argument(op, name, value, error, words):
    with pytest.raises(error) as caught:
        convolve(op, **{name: value})
    assert_names(caught, op, *words)
    caught.match(rf"\b{name}\b")


@pytest.mark.parametrize(
    ("op", "changes", "words"),
    [
        ("depthwise", {"multiplier": 0}, ["multiplier", "0"]),
        ("depthwise", {"multiplier": 2}, ["multiplier", "2", "5"]),
        ("depthwise", {"padding_mode": "replicate"}, ["padding_mode", "'replicate'", "'edge'"]),
        ("depthwise", {"w": ones(10, 3, 3, 1), "b": None}, ["multiplier=2"]),
        ("conv2d", {"groups": 0}, ["groups", "0"]),
        ("conv2d", {"groups": 2}, ["groups", "2", "5"]),
        ("conv2d", {"w": ones(5, 5, 3, 3)}, ["weights_layout", "torch"]),
        ("conv2d", {"w": ones(3, 3, 5, 8), "b": None}, ["weights_layout", "keras"]),
        ("conv2d", {"padding": 0, "dilation": 4}, ["7 rows", "dilation 4", "no output pixel"]),
        ("conv2d", {"w": ones(5, 3, 3, 5) * 7e4, "dtype": "float16"}, ["70000", "float16"]),
        ("conv2d", {"w": np.full((5, 3, 3, 5), 1e39)}, ["1e+39", "float32"]),
        ("conv_transpose2d", {"output_padding": -1}, ["output_padding", "-1"]),
        ("conv_transpose2d", {"padding": 5}, ["padding", "output"]),
        ("conv_transpose2d", {"stride": 2**20}, ["2^31"]),
    ],
)
def test_options_that_do_not_fit(op, changes, words):
    with pytest.raises(ValueError) as caught:
        convolve(op, **changes)
    assert_names(caught, op, *words)


@pytest.mark.parametrize(
    ("op", "x", "w", "options", "ways"),
    [
        ("depthwise", (5, 5, 4), (3, 3, 8), {}, "multiplier=2"),
        ("depthwise", (5, 5, 4), (3, 3, 4), {"multiplier": 3}, "multiplier=1"),
        ("depthwise", (5, 5, 4), (3, 3, 4, 2), {}, "weights_layout='keras'"),
        ("depthwise", (5, 5, 4), (8, 1, 3, 3), {}, "weights_layout='torch' with multiplier=2"),
        ("depthwise", (5, 5, 4), (4, 3, 3, 1), {}, "weights_layout='mlx'"),
        ("depthwise", (5, 5, 4), (3, 3, 4), {"layout": "NCHW"}, "layout='NHWC'"),
        ("conv2d", (5, 5, 4), (8, 3, 3, 2), {}, "groups=2"),
        ("conv2d", (5, 5, 4), (8, 2, 3, 3), {}, "weights_layout='torch' with groups=2"),
        ("conv2d", (1, 4, 5, 5), (8, 4, 3, 3), {}, "layout='NCHW'"),
        ("conv_transpose2d", (5, 5, 4), (4, 8, 3, 3), {}, "weights_layout='torch'"),
        ("conv_transpose2d", (5, 5, 4), (4, 3, 3, 1), {}, "groups=4, or weights_layout='torch'"),
    ],
)
def test_the_error_names_options_that_do_fit(op, x, w, options, ways):
    with pytest.raises(ValueError, match=f"; {ways}.* would fit$") as caught:
        getattr(mtlconv, op)(ones(*x), ones(*w), **options)
    for way in str(caught.value).split("; ")[1].removesuffix(" would fit").split(", or "):
        changes = (option.split("=") for option in way.split(" with "))
        mended = options | {name: ast.literal_eval(value) for name, value in changes}
        getattr(mtlconv, op)(ones(*x), ones(*w), **mended | {"padding": "same"})


VAST_CALLS = {
    "x": lambda op: convolve(op, x=vast(1, 2**15, 2**15, 5)),
    "x of the wrong depth": lambda op: convolve(op, x=vast(1, 2**12, 2**12, 4)),
    "x with a wrong out": lambda op: convolve(op, x=vast(1, 2**12, 2**12, 5), out=ones(1)),
    "x with a wrong residual": lambda op: convolve(op, x=vast(1, 2**12, 2**12, 5), residual=[1]),
    "w": lambda op: convolve(op, w=vast(5, 2**15, 2**15, 1)),
    "b": lambda op: convolve(op, b=vast(2**28)),
    "residual": lambda op: convolve(op, residual=vast(2**20, 7, 6, 5)),
    "residual of a Tensor": lambda op: convolve(
        op, x=mtlconv.to_device(ones(2, 7, 6, 5), device="cpu"), residual=vast(2**20, 7, 6, 5)
    ),
    "slopes": lambda op: convolve(op, activation=("prelu", vast(2**28))),
    "to_device": lambda op: mtlconv.to_device(vast(1, 2**15, 2**15, 5)),
    "to_slices": lambda op: mtlconv.to_slices(vast(1, 2**15, 2**15, 5)),
    "from_slices": lambda op: mtlconv.from_slices(vast(1, 2**12, 2**12, 1, 4), 5),
    "from_dlpack": lambda op: mtlconv.from_dlpack(vast(1, 2**15, 2**15, 5)),
}


@pytest.mark.parametrize("name", VAST_CALLS)
def test_a_vast_view_is_refused_before_it_is_copied(op, name):
    convolve(op, x=ones(2, 7, 6, 5, dtype=int))  # Whatever is imported lazily.
    tracemalloc.start()
    try:
        with pytest.raises(ValueError):
            VAST_CALLS[name](op)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2**20


@pytest.mark.unsanitized
def test_out_of_memory_leaves_the_library_usable(device, op):
    with pytest.raises(MemoryError, match=f"^{op}: .* x"):
        convolve(op, x=vast(2**40, 7, 6, 5), device=device)
    larger = {"output_padding" if op == "conv_transpose2d" else "padding": 2**14}
    for x in ones(2**18, 1, 1, 1), mtlconv.to_device(ones(2**18, 1, 1, 1), device=device):
        with pytest.raises(MemoryError, match=device):
            getattr(mtlconv, op)(x, ones(1, 1, 1, 1), device=device, **larger)
    trial = Trial(small_case(op))
    assert_right(trial, call(trial, device=device))


def test_a_refused_call_leaves_out_alone(device):
    out = ones(2, 7, 6, 5)
    with pytest.raises(ValueError):
        convolve("conv2d", out=out, residual=ones(3), device=device)
    assert (out == 1).all()


def test_a_named_device_is_never_swapped_for_another():
    assert issubclass(mtlconv.DeviceError, RuntimeError)
    for name in "metal:99", "cuda:99", "opencl:99":
        with pytest.raises(mtlconv.DeviceError, match=f"^conv2d: device='{name}'"):
            convolve("conv2d", device=name)


@each_gpu
@pytest.mark.parametrize("name", ["device", "w", "residual", "out"])
def test_mixing_devices(gpu, name):
    x = mtlconv.to_device(ones(2, 7, 6, 5), device=gpu)
    shape = (5, 3, 3, 5) if name == "w" else x.shape
    other = "cpu" if name == "device" else mtlconv.to_device(ones(*shape), device="cpu")
    with pytest.raises(ValueError) as caught:
        convolve("conv2d", x=x, **{name: other})
    assert_names(caught, "conv2d", gpu, "cpu")


def test_out_is_of_the_same_kind_as_x(device):
    tensor = mtlconv.to_device(ones(2, 7, 6, 5), device=device)
    with pytest.raises(TypeError, match="out must be a Tensor"):
        convolve("conv2d", x=tensor, out=tensor.numpy())
    with pytest.raises(TypeError, match="out must be a numpy array"):
        convolve("conv2d", out=tensor)
    with pytest.raises(ValueError, match=r"out.*float16"):
        convolve("conv2d", x=tensor, out=mtlconv.to_device(tensor, "float16"))


def test_forcing_a_kernel_that_cannot_run(device):
    with pytest.raises(ValueError, match=r"^conv2d: .*'no_such_kernel'"):
        Trial(small_case("conv2d")).run(device, "no_such_kernel")


@pytest.mark.parametrize("count", [0, -1, 2**32 + 1])
def test_a_bad_thread_count(count):
    with pytest.raises(ValueError, match=f"^set_num_threads: .*{count}"):
        mtlconv.set_num_threads(count)
