"""What an ONNX file may hold around its operators: types, quantization, external data, order."""

import pickle

import numpy as np
import pytest

import mtlconv
from onnx_models import Graph
from runtimes import assert_agree, normal, onnxruntime

FLOAT, FLOAT16, BFLOAT16, UINT4, INT4 = 1, 10, 16, 21, 22


def check(g, outputs, x, device="cpu", tolerance=1e-5):
    data = g.bytes(*outputs)
    model = mtlconv.load(data, device=device)
    assert_agree(model(x), onnxruntime(data, [x]), tolerance, outputs)
    return model


def test_fusion_keeps_every_value_that_is_read(device):
    g = Graph()
    x, w = g.input((2, 4, 7, 6)), normal(4, 4, 3, 3)
    norm = *normal(3, 4), np.exp(normal(4))
    y = g.Conv(x, w, normal(4), pads=[1] * 4)
    pads = [0, 0, 1, 2, 0, 0, 2, 1]
    outputs = [
        y,
        x,
        g.Relu(g.Add(y, x)),
        g.BatchNormalization(g.Relu(y), *norm),
        g.Conv(g.BatchNormalization(x, *norm), w, pads=[1] * 4),
        g.BatchNormalization(g.ConvTranspose(x, w[:, :2], normal(4), group=2), *norm, epsilon=0.5),
        g.Add(normal(4), g.Conv(x, w)),
        g.MaxPool(g.Pad(x, pads), kernel_shape=[2, 2]),
        g.Conv(g.Pad(x, pads, 1.0), w),
        g.Conv(g.Pad(x, pads, mode="reflect"), w, pads=[1] * 4),
        g.Softmax(g.Flatten(g.Concat(y, x, axis=2))),
    ]
    check(g, outputs, normal(2, 4, 7, 6), device)


def test_a_variance_beyond_float16_is_folded_first(device):
    g = Graph()
    y = g.Conv(g.input((1, 4, 5, 5)), normal(4, 4, 1, 1) * 1e4)
    data = g.bytes(g.BatchNormalization(y, *normal(3, 4), np.full(4, 1e8, "f4")))
    x = normal(1, 4, 5, 5) * 10
    assert_agree(
        mtlconv.load(data, dtype="float16", device=device)(x), onnxruntime(data, [x]), 4e-3
    )


def test_free_sizes_and_inputs_that_are_initializers():
    g = Graph()
    x, shapeless = g.input(["batch", -1, 0, 3]), g.input(None)
    bias = g.constant(normal(3))
    g.inputs.insert(0, g.onnx.helper.make_tensor_value_info(bias, FLOAT, [3]))
    y = g.Mul(g.Add(x, bias), shapeless)
    g.nodes.reverse()
    model = mtlconv.load(g.bytes(y), device="cpu")
    assert model.inputs == (("x0", (None, None, None, 3)), ("x1", None))
    for shape in (1, 2, 5, 3), (4, 1, 1, 3):
        assert_agree(model(normal(*shape), np.float32(2)), [(normal(*shape) + normal(3)) * 2], 1e-6)
    with pytest.raises(ValueError, match=r"^model: at node 'Mul1' \(Mul\), .*do not broadcast"):
        model(normal(1, 1, 1, 3), normal(2))


def test_outputs_leave_off_a_head_and_keep_the_inputs():
    g = Graph()
    x, other = g.input((2, 3)), g.input((1,), np.int64)
    y = g.Relu(g.Neg(x))
    g.constant(np.array(["no operator reads this"]))
    data = g.bytes(g.TopK(y, other, outputs=2)[0])
    model = mtlconv.load(data, outputs=[y, "Neg0", x], device="cpu")
    assert model.outputs == ((y, (2, 3)), ("Neg0", (2, 3)), (x, (2, 3)))
    given = normal(2, 3)
    assert_agree(model(given, [1]), [np.maximum(-given, 0), -given, given], 0)
    assert [row.layers for row in mtlconv.load(data, outputs=y).profile()] == ["Neg0 + Relu1"]
    with pytest.raises(ValueError, match=r"outputs names 'Neg', but no value .* \['TopK2'\]"):
        mtlconv.load(data, outputs=["Neg"])


def test_one_refusal_counts_all_that_the_outputs_need():
    g, inner = Graph(), Graph()
    x = g.input([None] * 4)
    branch = inner.graph(inner.Cos(inner.Cos(g.Sin(x))))
    unneeded = g.Tan(x)
    branch.node[-1].output[0] = branch.output[0].name = "If2"  # Its own, as the If's is too.
    outputs = [
        g.If(np.array(True), then_branch=branch, else_branch=branch),
        g.Relu(x, domain="com.example"),
        g.Resize(x, None, [1.0] * 4, mode="cubic"),
        getattr(g, "Clear\x1b[2J")(x),
    ]
    with pytest.raises(ValueError) as caught:
        mtlconv.load(g.bytes(*outputs))
    listed = [line.split(":")[0] for line in str(caught.value).split("\n  ")[1:]]
    ops = r"Clear\x1b[2J (1)", "Cos (4)", "If (1)", "Sin (1)", "com.example.Relu (1)", "Resize (1)"
    assert listed == list(ops) and unneeded not in str(caught.value)


W = normal(4, 4, 1, 1)
REFUSALS = {
    "'colour' is not supported": lambda g, x: g.Relu(x, colour=1),
    "'opset' is not supported": lambda g, x: g.Softmax(x, opset=1),
    "antialias is 1": lambda g, x: g.Resize(x, None, [1.0] * 4, mode="linear", antialias=1),
    "auto_pad is 'ALL'": lambda g, x: g.Conv(x, W, auto_pad="ALL"),
    "weights must be constant": lambda g, x: g.Conv(x, g.Relu(x)),
    "indices must be constant": lambda g, x: g.Gather(W, g.Cast(x, to=7)),
    "it is 4-D": lambda g, x: g.Conv(x, normal(1, 1, 1, 1, 1, 1)),
    "kernel_shape is 4-D": lambda g, x: g.MaxPool(x, kernel_shape=[1, 1, 1, 1]),
    "strides must be positive": lambda g, x: g.Conv(x, W, strides=[0, 1]),
    "3 groups do not divide": lambda g, x: g.Conv(x, W, group=3),
    "a bias of shape": lambda g, x: g.Conv(x, W, normal(3)),
    "only its first output": lambda g, x: g.MaxPool(x, kernel_shape=[2, 2], outputs=2)[1],
    "training_mode": lambda g, x: g.Dropout(x, 0.5, np.array(True)),
    "float8": lambda g, x: g.Cast(x, to=17),
    "limit of 6 axes": lambda g, x: g.Reshape(x, [1] * 6 + [-1]),
    "axis is missing": lambda g, x: g.Concat(x, x),
    "takes at most 1": lambda g, x: g.Relu(x, x),
    "'ghost': nothing makes it": lambda g, x: g.Add(x, "ghost"),
    "part of a cycle": lambda g, x: g.Add(x, g.Relu("Add1")),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_load_refuses_what_does_not_depend_on_the_sizes(message):
    g = Graph(21)
    with pytest.raises(ValueError, match=f"(?s)^load: .*{message}"):
        mtlconv.load(g.bytes(REFUSALS[message](g, g.input([None] * 4))))


@pytest.mark.parametrize(("auto_pad", "most"), [("SAME_UPPER", 3), ("SAME_LOWER", 4)])
def test_same_padding_is_refused_where_strides_make_it_ambiguous(auto_pad, most):
    g = Graph()
    y = g.Conv(g.input((1, 4, 2, None)), W, auto_pad=auto_pad, strides=[1, 8])
    model = check(g, [y], normal(1, 4, 2, 8 + most))
    with pytest.raises(ValueError, match="runtimes disagree"):
        model(normal(1, 4, 2, 9 + most))


def test_a_newer_opset_is_refused():
    g = Graph(99)
    with pytest.raises(ValueError, match="opset 99"):
        mtlconv.load(g.bytes(g.Relu(g.input([1]))))


@pytest.mark.parametrize("is_raw", [True, False])
@pytest.mark.parametrize("code", [1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 16, 21, 22])
def test_constants_of_every_type(code, is_raw):
    g = Graph(21)
    dtype = g.onnx.helper.tensor_dtype_to_np_dtype(code)
    values = np.array([-3, 0, 1, 7, 5] if "u" not in dtype.name else [15, 0, 1, 7, 9]).astype(dtype)
    listed = g.onnx.helper.make_tensor("", code, [5], values)
    tensor = g.onnx.numpy_helper.from_array(values) if is_raw else listed
    model = mtlconv.load(g.bytes(g.Add(g.input([5]), g.Cast(tensor, to=FLOAT))), device="cpu")
    assert_agree(model(np.zeros(5)), [values], 0)


def test_a_constant_cast_to_a_narrow_float_is_rounded():
    g = Graph(21)
    casts = [g.Cast(g.Cast(normal(99), to=code), to=FLOAT) for code in (FLOAT16, BFLOAT16)]
    narrow = map(g.onnx.helper.tensor_dtype_to_np_dtype, (FLOAT16, BFLOAT16))
    g.input([1])
    results = mtlconv.load(g.bytes(*casts), device="cpu")([0])
    assert_agree(results, [normal(99).astype(dtype) for dtype in narrow], 0)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_constants(indices):
    g = Graph()
    parts = np.array([2, -3], "f4"), np.array(indices)
    sparse = g.onnx.helper.make_sparse_tensor(*map(g.onnx.numpy_helper.from_array, parts), [2, 3])
    sparse.values.name = "sparse"
    model = g.model(g.Sum(g.input([2, 3]), "sparse", g.Constant(sparse_value=sparse)))
    model.graph.sparse_initializer.append(sparse)
    y = mtlconv.load(model.SerializeToString(), device="cpu")(np.zeros((2, 3)))
    assert y.tolist() == [[0, 4, 0], [0, 0, -6]]


def test_quantized_weights_are_exact():
    g = Graph(21)
    x, scales = g.input((3, 6)), np.exp(normal(4))
    steps = (normal(6, 4) * 3).clip(-8, 7).astype("i1")

    def narrow(code, values):
        return g.onnx.helper.make_tensor("", code, values.shape, values.ravel().tolist())

    zero = narrow(INT4, np.array([1, -2, 0, 3]))
    weights = [
        g.DequantizeLinear((steps + 100).astype("u1"), 0.1, np.array(99, "u1")),
        g.DequantizeLinear(steps, scales, np.array([1, -2, 0, 3], "i1"), axis=-1),
        g.DequantizeLinear(narrow(INT4, steps), np.exp(normal(2, 4)), axis=0, block_size=4),
        g.DequantizeLinear(narrow(UINT4, steps + 8), 0.5, narrow(UINT4, np.array(8))),
        g.DequantizeLinear(g.QuantizeLinear(normal(6, 4) * 9, scales, zero), scales, zero.name),
    ]
    check(g, [g.MatMul(x, w) for w in weights], normal(3, 6))


def test_a_quantized_activation_keeps_its_range(device):
    g = Graph(21)
    x, scales, low = g.input((1, 4, 6, 6)), np.full(4, 0.005, "f4"), np.array(-128, "i1")
    q = g.QuantizeLinear(g.Conv(x, W), 0.01, low)
    pooled = g.MaxPool(g.Concat(q, q, axis=2), kernel_shape=[2, 2])
    outputs = [
        g.DequantizeLinear(g.Transpose(pooled), 0.01, low),
        g.DequantizeLinear(q, 0.5, np.array(3, "i1")),
        g.Cast(q, to=FLOAT),
        g.DequantizeLinear(g.QuantizeLinear(x, scales, low.repeat(4)), scales, low.repeat(4)),
    ]
    check(g, outputs, normal(1, 4, 6, 6), device, tolerance=1.01 / 128)
    real = mtlconv.load(g.bytes(q), device=device)(normal(1, 4, 6, 6))
    assert (real.min(), real.max()) == (0, np.float32(2.55))


def test_only_a_quantized_input_scales_integers():
    g = Graph()
    x = g.input((2, 3), np.uint8)
    pixels = np.array([[0, 7, 255], [128, 3, 99]], np.uint8)
    real = g.DequantizeLinear(g.Transpose(x), 0.5, np.array(128, "u1"))
    model = check(g, [real], pixels)
    assert_agree(model((pixels - 128.0) / 2), [model(pixels)], 0)
    check(g, [g.Cast(x, to=FLOAT)], pixels)
    check(g, [real, g.Cast(g.Div(x, np.array(2, "u1")), to=FLOAT)], pixels)


@pytest.fixture
def external(tmp_path):
    """Writes a model whose weights are elsewhere. Good ones lie both in its folder and outside."""
    folder = tmp_path / "model"
    (folder / "data").mkdir(parents=True)
    for path in tmp_path / "outside.bin", folder / "data/weights.bin":
        path.write_bytes(bytes(8) + normal(3).tobytes())
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    (folder / "up").symlink_to(tmp_path)

    def write(**changes):
        g = Graph()
        tensor = g.onnx.TensorProto(data_type=FLOAT, dims=[3], data_location=1)
        for key, value in ({"location": "data/weights.bin", "offset": 8} | changes).items():
            tensor.external_data.add(key=key, value=str(value).format(outside=tmp_path))
        (folder / "model.onnx").write_bytes(g.bytes(g.Add(g.input([None, 3]), tensor)))
        return folder / "model.onnx"

    return write


def test_external_data_is_read_and_goes_into_a_pickle(external):
    path = external(length=12)
    model = mtlconv.load(path, device="cpu")
    with pytest.raises(ValueError, match="from its path, not bytes"):
        mtlconv.load(path.read_bytes())
    (path.parent / "data/weights.bin").unlink()
    for each in model, pickle.loads(pickle.dumps(model)):
        assert_agree(each(np.zeros((1, 3))), [normal(3)[None]], 0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        *(
            ({"location": location}, "outside the model's folder")
            for location in (
                "../outside.bin",
                "{outside}/outside.bin",
                "link.bin",
                "up/outside.bin",
            )
        ),
        *(({"location": location}, "missing or is no file") for location in ("lost", "data", "")),
        *(({"offset": offset}, "damaged or cut off") for offset in (9, -4, 2**70)),
        *(({"length": length}, "damaged or cut off") for length in (8, 2**40, -12)),
    ],
)
def test_external_data_is_checked(external, changes, message):
    with pytest.raises(ValueError, match=message):
        mtlconv.load(external(**changes))
