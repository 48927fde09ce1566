"""What a TFLite file may hold around its operators: quantization, sparsity, state and sizes."""

import pickle

import numpy as np
import pytest

import mtlconv
from runtimes import assert_agree, litert, normal
from tflite_models import RELU6, TANH, Graph

ONES = {"strideH": 1, "strideW": 1}


def steps(*shape, most=127):
    return np.random.default_rng(shape).integers(-most, most + 1, shape).astype("i1")


def check(g, outputs, x, tolerance, device="cpu"):
    data = g.bytes(*outputs)
    model = mtlconv.load(data, device=device)
    assert_agree(model(x), litert(data, [x]), tolerance, outputs)
    return model


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_model_of_integers_gives_real_values(dtype, device):
    g, low = Graph(), np.iinfo(dtype).min
    x = g.input((1, 6, 6, 4), dtype, scale=0.02, zero_point=low + 100)
    scales = np.linspace(0.002, 0.004, 4) if dtype == "int8" else 0.003

    def filtered(op, x, shape, axis, scale, **options):
        w = (steps(*shape).astype(int) + low + 128).astype(dtype)
        w = g.constant(w, scale=scales, zero_point=low + 128, axis=axis)
        b = g.constant(steps(4).astype("i4") * 20, scale=0.02 * scales)
        return op(x, w, b, out=g.tensor((), dtype, scale, low), **ONES, **options)

    # The first has no ReLU but its range.
    y = filtered(g.CONV_2D, x, (4, 3, 3, 4), 0, 0.02)
    z = filtered(g.DEPTHWISE_CONV_2D, y, (1, 3, 3, 4), 3, 0.04, fusedActivationFunction=RELU6)
    total = g.ADD(x, z, out=g.tensor((), dtype, 0.03, low + 50), fusedActivationFunction=0)
    moved = g.RESHAPE(total, [-1], out=g.tensor((), dtype, 0.03, low + 50))
    outputs = [y, z, g.DEQUANTIZE(moved), g.LOGISTIC(total, out=g.tensor((), dtype, 1 / 256, low))]
    pixels = (steps(1, 6, 6, 4).astype(int) + low + 128).astype(dtype)
    model = check(g, outputs, pixels, 0.02, device)
    assert_agree(model((pixels - (low + 100.0)) * 0.02), model(pixels), 1e-6)


def test_scales_that_litert_does_not_read():
    g = Graph()
    x = g.input((1, 4, 4, 4), "int8", scale=0.05, zero_point=3)
    w = g.constant(steps(3, 1, 1, 4), scale=[0.01, 0.02, 0.03])
    bias = g.constant(np.array([9000, -8000, 3000], "i4"), scale=0.0005)
    outputs = [
        g.CONV_2D(x, w, bias, out=g.tensor((), "int8", 0.3), **ONES),
        g.RESHAPE(x, [-1], out=g.tensor((), "int8", 0.1, -20)),
        g.AVERAGE_POOL_2D(
            x, out=g.tensor((), "int8", 0.1, -20), filterHeight=2, filterWidth=2, **ONES
        ),
        g.RESIZE_BILINEAR(x, [5, 7], out=g.tensor((), "int8", 0.1, -20)),
    ]
    check(g, outputs, steps(1, 4, 4, 4), 0.02)


def test_quantize_clamps_and_cast_sees_the_integers():
    g = Graph()
    x = g.input((50,))

    def quantized(value):
        return g.QUANTIZE(value, out=g.tensor((), "int8", 0.01, -100))

    check(g, [g.DEQUANTIZE(quantized(x))], normal(50), 0.003)
    constant = g.ADD(x, g.DEQUANTIZE(quantized(normal(50))), fusedActivationFunction=0)
    check(g, [g.CAST(quantized(x)), constant], normal(50), 1e-6)


def test_weights_of_every_type(device):
    g = Graph()
    x, scales = g.input((3, 8)), np.exp(normal(4)) / 50
    stored = [
        g.constant(normal(4, 8).astype("f2")),
        g.constant(steps(4, 8), scale=scales, zero_point=[1, -9, 0, 4]),
        g.constant(steps(4, 8), scale=np.exp(normal(8)), axis=1),
        g.constant(steps(4, 8).view("u1"), scale=0.1, zero_point=120),
        g.constant(steps(4, 4), (4, 8), "int4", scale=scales),
    ]
    exact = [g.FULLY_CONNECTED(x, g.DEQUANTIZE(w), None, keepNumDims=False) for w in stored]
    check(g, exact, normal(3, 8), 1e-5, device)
    # LiteRT quantizes the data for these.
    hybrid = g.FULLY_CONNECTED(x, g.constant(steps(4, 8), scale=0.01), normal(4), keepNumDims=False)
    check(g, [hybrid], normal(3, 8), 0.02, device)


def test_weights_with_a_scale_for_each_block():
    g = Graph()
    scales, integers = np.exp(normal(3, 2)).astype("f2"), steps(3, 64, most=7)
    w = g.constant(integers[:, ::2] & 15 | integers[:, 1::2] << 4, (3, 64), "int4", scale=[])
    quantization = g.graph.tensors[w].quantization
    quantization.detailsType = g.schema.QuantizationDetails.BlockwiseQuantization
    quantization.details = g.schema.BlockwiseQuantizationT()
    vars(quantization.details).update(scales=g.constant(scales), zeroPoints=-1, blockSize=32)
    data = g.bytes(g.FULLY_CONNECTED(g.input((2, 64)), w, None, keepNumDims=False))
    wanted = normal(2, 64) @ (integers * scales.astype(float).repeat(32, 1)).T
    assert_agree(mtlconv.load(data, device="cpu")(normal(2, 64)), [wanted], 1e-5)


def sparse(g, dense, order, formats, blocks):
    """`blocks` has the size of a block on some axes, and `formats` 1 for a compressed level."""
    split = [
        n
        for axis, size in enumerate(dense.shape)
        for n in (-(-size // blocks.get(axis, 1)), blocks.get(axis, 1))
    ]
    outer, inner = range(0, len(split), 2), [2 * axis + 1 for axis in blocks]
    unused = sorted(set(range(len(split))) - {*outer, *inner})
    tree = dense.reshape(split).transpose(*outer, *inner, *unused)
    nodes = [tree.reshape(tree.shape[: len(order)]).transpose(order)]
    sparsity = g.schema.SparsityParametersT()
    sparsity.traversalOrder, sparsity.blockMap, sparsity.dimMetadata = order, list(blocks), []
    for is_compressed in formats:
        level = g.schema.DimensionMetadataT()
        level.format, level.denseSize = is_compressed, 0 if is_compressed else len(nodes[0])
        kept = [[i for i, x in enumerate(node) if x.any() or not is_compressed] for node in nodes]
        if is_compressed:
            level.arraySegmentsType, level.arraySegments = 1, g.schema.Int32VectorT()
            level.arraySegments.values = np.cumsum([0, *map(len, kept)]).tolist()
            level.arrayIndicesType, level.arrayIndices = 3, g.schema.Uint8VectorT()
            level.arrayIndices.values = [i for each in kept for i in each]
        nodes = [node[i] for node, each in zip(nodes, kept, strict=True) for i in each]
        sparsity.dimMetadata.append(level)
    index = g.constant(np.array(nodes), dense.shape)
    g.graph.tensors[index].sparsity = sparsity
    return index


@pytest.mark.parametrize(
    ("order", "formats", "blocks"),
    [
        ([0, 1], [0, 1], {}),
        ([1, 0], [1, 1], {}),
        ([0, 1, 2], [0, 1, 0], {1: 4}),
        ([1, 0, 3, 2], [1, 1, 0, 0], {0: 2, 1: 3}),
    ],
)
def test_sparse_weights(order, formats, blocks):
    g = Graph()
    dense = normal(6, 12) * (normal(12, 6).T > 1)
    w = g.DENSIFY(sparse(g, dense, order, formats, blocks))
    model = check(g, [g.ADD(g.input((6, 12)), w, fusedActivationFunction=0)], normal(6, 12), 1e-6)
    assert (model(np.zeros((6, 12))) == dense).all()


def test_sparse_weights_with_a_scale_for_each_channel():
    g, quantization = Graph(), {"dtype": "int8", "scale": np.exp(normal(6)) / 50}
    w = sparse(g, steps(6, 12) * (normal(12, 6).T > 1), [0, 1], [0, 1], {})
    dense = g.tensor((6, 12), **quantization)
    g.graph.tensors[w].quantization = g.graph.tensors[dense].quantization
    real = g.DEQUANTIZE(g.DENSIFY(w, out=dense))
    check(g, [g.ADD(g.input((6, 12)), real, fusedActivationFunction=0)], normal(6, 12), 1e-6)


def test_outputs_keep_their_order_and_may_be_chosen(device):
    g = Graph()
    x = g.input((-1, 6))
    y = g.TANH(x)
    outputs = [g.EXP(g.NEG(y)), x, g.RESHAPE(y, [-1]), y]
    model = check(g, outputs, normal(3, 6), 1e-6, device)
    assert model.inputs == (("t0", (None, 6)),)
    assert [port.name for port in model.outputs] == [f"t{index}" for index in outputs]
    chosen = mtlconv.load(g.bytes(g.SIN(y)), outputs=[f"t{y}"], device=device)
    assert_agree(pickle.loads(pickle.dumps(chosen))(normal(2, 6)), [np.tanh(normal(2, 6))], 1e-6)


def test_a_refusal_counts_subgraphs_and_state():
    g = Graph()
    x = g.input((1,))
    body = g.schema.SubGraphT()
    g.COS(g.COS(x))
    body.operators, g.graph.operators = g.graph.operators, []
    g.model.subgraphs.append(body)
    g.CALL_ONCE(outputs=0, initSubgraphIndex=1)
    handle = g.VAR_HANDLE(out=g.tensor(dtype="resource"))
    y = g.Mine(g.ADD(x, g.READ_VARIABLE(handle)))
    g.ASSIGN_VARIABLE(handle, g.RELU(x), outputs=0)
    g.SIN(x)
    with pytest.raises(ValueError) as caught:
        mtlconv.load(g.bytes(y))
    listed = [line.split(":")[0] for line in str(caught.value).split("\n  ")[1:]]
    state = ["READ_VARIABLE (1)", "VAR_HANDLE (1)"]
    assert listed == ["ASSIGN_VARIABLE (1)", "CALL_ONCE (1)", "COS (2)", "Mine (1)", *state]


W = normal(4, 1, 1, 4)
REFUSALS = {
    "activation TANH": lambda g, x: g.CONV_2D(x, W, None, fusedActivationFunction=TANH, **ONES),
    "weights must be constant": lambda g, x: g.CONV_2D(x, x, None, **ONES),
    "strides and dilations": lambda g, x: g.CONV_2D(x, W, None, strideH=1),
    "without a scale": lambda g, x: g.CONV_2D(x, steps(4, 1, 1, 4), None, **ONES),
    "takes as signed": lambda g, x: g.CONV_2D(x, g.constant(W.astype("u1"), scale=1), None, **ONES),
    "weights_format is 1": lambda g, x: g.FULLY_CONNECTED(x, W[:, 0, 0], None, weightsFormat=1),
    "newer than the package": lambda g, x: g.FULLY_CONNECTED(x, W[:, 0, 0], None, quantSpec=[1]),
    "both align_corners": lambda g, x: g.RESIZE_BILINEAR(
        x, [2, 2], alignCorners=True, halfPixelCenters=True
    ),
    "COMPLEX64": lambda g, x: g.CAST(x, out=g.tensor(dtype="complex64")),
    "nothing makes it": lambda g, x: g.MUL(x, g.tensor((4,))),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_load_refuses_what_does_not_depend_on_the_sizes(message):
    g = Graph()
    with pytest.raises(ValueError, match=f"(?s)^load: .*{message}"):
        mtlconv.load(g.bytes(REFUSALS[message](g, g.input((1, -1, -1, 4)))))
