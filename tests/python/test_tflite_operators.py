"""Each TFLite operator against LiteRT, on an input and again on a constant, which is folded."""

import itertools
import random
import struct

import numpy as np
import pytest

import mtlconv
from mtlconv.importers.tflite import OPERATORS
from runtimes import assert_agree, litert, normal
from support import scaled
from tflite_models import RELU, RELU6, RELU_N1_TO_1, SAME, VALID, Graph

SHAPE = 2, 4, 6, 4
ONES = {"strideH": 1, "strideW": 1}


def unary(g, x):
    names = "ABS ELU EXP HARD_SWISH LOGISTIC NEG RELU RELU_N1_TO_1 SQUARE TANH"
    yield from (getattr(g, op)(x) for op in names.split())
    yield from (getattr(g, op)(g.EXP(x)) for op in ("LOG", "RELU6", "RSQRT", "SQRT"))
    yield from (g.GELU(x, approximate=flag) for flag in (False, True))
    yield from (g.LEAKY_RELU(x, alpha=1.5), g.PRELU(x, normal(1, 1, 4) * 5), g.SOFTMAX(x, beta=0.4))


def binary(g, x):
    column, largest = normal(4, 1, 1), g.REDUCE_MAX(x, [3], keepDims=True)
    for op, activation in zip(
        ["ADD", "SUB", "MUL", "DIV"], [0, RELU, RELU_N1_TO_1, RELU6], strict=True
    ):
        yield getattr(g, op)(column, x, fusedActivationFunction=activation)
    yield from (getattr(g, op)(x, column) for op in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"))
    for op in "EQUAL", "GREATER", "LESS":
        yield g.SELECT_V2(getattr(g, op)(x, largest, out=g.tensor(dtype="bool")), x, column)
    yield g.POW(g.ABS(x), 1.5)
    whole = g.CAST(g.MUL(x, 30.0), out=g.tensor(dtype="int32"))
    yield g.CAST(g.DIV(whole, -7, out=g.tensor(dtype="int32"), fusedActivationFunction=0))


def reductions(g, x):
    for op in g.MEAN, g.REDUCE_MAX, g.REDUCE_MIN, g.SUM:
        yield from (op(x, [1, 2], keepDims=True), op(x, [-1, 0, 3], keepDims=False))
    yield g.SUM(x, np.zeros(0, "i4"), keepDims=False)


def products(g, x):
    yield g.FULLY_CONNECTED(x, normal(5, 24), normal(5), fusedActivationFunction=RELU6)
    yield g.FULLY_CONNECTED(x, normal(3, 4), None, keepNumDims=True)
    yield g.FULLY_CONNECTED(x, g.RESHAPE(x, [8, 24]), None, keepNumDims=False)
    yield from (g.BATCH_MATMUL(x, x, adjY=True), g.BATCH_MATMUL(x, normal(4, 6, 3), adjX=True))


def moves(g, x):
    yield from (
        g.RESHAPE(x, newShape=[-1, 8]),
        g.TRANSPOSE(x, [3, 0, 2, 1]),
        g.TILE(x, [1, 2, 1, 3]),
    )
    yield g.SQUEEZE(g.EXPAND_DIMS(g.EXPAND_DIMS(x, -1), 1), squeezeDims=[-1])
    yield from (g.CONCATENATION(x, g.NEG(x), axis=-2), g.PACK(x, g.NEG(x), valuesCount=2, axis=-1))
    yield from g.UNPACK(x, num=2, axis=-4, outputs=2)
    yield from g.SPLIT(2, x, numSplits=3, outputs=3)
    yield from g.SPLIT_V(x, [1, -1, 2], -2, numSplits=3, outputs=3)
    yield g.SLICE(x, [1, 0, 2, 1], [1, -1, 3, -1])
    bounds = [1, -1, 1, 0], [2, 0, -1, 9], [1, -1, 2, 1]
    yield g.STRIDED_SLICE(x, *bounds, beginMask=4, endMask=2, shrinkAxisMask=1)
    yield g.STRIDED_SLICE(x, [0, 0, 1], [0, 0, 3], [1, 1, 1], newAxisMask=1, ellipsisMask=2)
    yield g.STRIDED_SLICE(x, [1, 1, 2, 0], [1, 2, 3, 2], [1] * 4, offset=True)
    widths = [[0, 0], [1, 2], [3, 0], [0, 1]]
    yield from (g.PAD(x, widths), g.PADV2(x, widths, -2.5))
    yield from (g.MIRROR_PAD(x, widths, mode=mode) for mode in (0, 1))
    yield from (g.DEPTH_TO_SPACE(x, blockSize=2), g.SPACE_TO_DEPTH(x, blockSize=2))
    shape = g.SHAPE(x, out=g.tensor(dtype="int32"), outType=2)
    last = g.STRIDED_SLICE(shape, [-1], [0], [1], shrinkAxisMask=1, out=g.tensor(dtype="int32"))
    yield g.RESHAPE(x, g.PACK(last, -1, valuesCount=2, out=g.tensor((2,), "int32")))


def windows(g, x):
    options = {"strideH": 2, "strideW": 1, "dilationHFactor": 1, "dilationWFactor": 2}
    yield g.CONV_2D(x, normal(6, 3, 2, 2), normal(6), fusedActivationFunction=RELU, **options)
    yield g.DEPTHWISE_CONV_2D(x, normal(1, 2, 3, 8), normal(8), padding=VALID, **options)
    w, b = normal(3, 3, 2, 4), normal(3)
    yield g.TRANSPOSE_CONV(
        [2, 8, 6, 3], w, x, b, strideH=2, strideW=1, fusedActivationFunction=RELU
    )
    for pool in g.AVERAGE_POOL_2D, g.MAX_POOL_2D:
        yield pool(x, filterHeight=2, filterWidth=3, fusedActivationFunction=RELU_N1_TO_1, **ONES)
    yield from (
        op(x, [7, 5], alignCorners=True) for op in (g.RESIZE_BILINEAR, g.RESIZE_NEAREST_NEIGHBOR)
    )


def volumes(g, x):
    x = g.RESHAPE(x, [2, 4, 3, 4, 2])
    strides = {"strideD": 2, "strideH": 1, "strideW": 3}
    options = {"dilationDFactor": 1, "dilationHFactor": 2, "dilationWFactor": 1, **strides}
    for padding, shape in (SAME, [2, 7, 3, 12, 5]), (VALID, [2, 9, 5, 11, 5]):
        options |= {"padding": padding, "fusedActivationFunction": RELU * padding}
        yield g.CONV_3D(x, normal(3, 2, 2, 2, 5), normal(5), **options)
        yield g.CONV_3D_TRANSPOSE(shape, normal(3, 2, 2, 5, 2), x, normal(5), **options)


def mediapipe(g, x):
    for padding, shape in (SAME, (2, 8, 18, 3)), (VALID, (2, 10, 18, 3)):
        options = list(struct.pack("<3i", padding + 1, 3, 2))
        w, b = normal(3, 4, 3, 4), normal(3)
        yield g.Convolution2DTransposeBias(x, w, b, custom=options, out=g.tensor(shape))


GROUPS = [unary, binary, reductions, products, moves, windows, volumes, mediapipe]


def built(group, x=None):
    g = Graph()
    given = g.input(SHAPE)
    return g, list(group(g, given if x is None else g.constant(x)))


@pytest.mark.parametrize("group", GROUPS)
def test_on_an_input(group, device):
    g, outputs = built(group)
    data, x = g.bytes(*outputs), normal(*SHAPE)
    assert_agree(mtlconv.load(data, device=device)(x), litert(data, [x]), 1e-5, outputs)


@pytest.mark.parametrize("group", GROUPS)
def test_on_a_constant(group):
    x = normal(*SHAPE)
    (g, outputs), (folded, same) = built(group), built(group, x)
    results = mtlconv.load(folded.bytes(*same), device="cpu")(x * 0)
    assert_agree(results, litert(g.bytes(*outputs), [x]), 1e-5, outputs)


def test_the_groups_cover_every_operator():
    graphs = [built(group)[0] for group in GROUPS]
    names = {
        code: name
        for name, code in vars(graphs[0].schema.BuiltinOperator).items()
        if name.isupper()
    }
    used = {x.customCode or names[x.builtinCode] for g in graphs for x in g.model.operatorCodes}
    assert OPERATORS.keys() - used == {"DENSIFY", "DEQUANTIZE", "QUANTIZE"}  # In test_tflite.py.


def random_window(g, x, shape, r):
    op = r.choice(
        ["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "MAX_POOL_2D", "AVERAGE_POOL_2D"]
    )
    kernel, strides = ([r.randint(1, 4), r.randint(1, 4)] for _ in range(2))
    options = {"padding": r.randrange(2), "strideH": strides[0], "strideW": strides[1]}
    if "POOL" in op:
        return getattr(g, op)(x, filterHeight=kernel[0], filterWidth=kernel[1], **options)
    if op == "TRANSPOSE_CONV":  # To any size from which a convolution comes back.
        sides = zip(shape[1:3], strides, kernel, strict=True)
        sizes = [
            (n - 1) * s + (k if options["padding"] else 1) + r.randrange(s) for n, s, k in sides
        ]
        return g.TRANSPOSE_CONV([1, *sizes, 3], normal(3, *kernel, 4), x, normal(3), **options)
    options |= {"dilationHFactor": r.randint(1, 2), "dilationWFactor": r.randint(1, 2)}
    return getattr(g, op)(x, normal(4 if op == "CONV_2D" else 1, *kernel, 4), normal(4), **options)


def random_resize(g, x, shape, r):
    op = r.choice([g.RESIZE_BILINEAR, g.RESIZE_NEAREST_NEIGHBOR])
    corners, centers = r.choice(list(itertools.product([False, True], repeat=2))[:3])
    return op(
        x, [r.randint(1, 40), r.randint(1, 40)], alignCorners=corners, halfPixelCenters=centers
    )


@pytest.mark.parametrize("make", [random_window, random_resize])
def test_random_geometry(make):
    for seed in range(scaled(200)):
        r, g = random.Random(seed), Graph()
        x = normal(1, r.randint(7, 14), r.randint(7, 14), 4)
        data = g.bytes(make(g, g.input(x.shape), x.shape, r))
        assert_agree(
            mtlconv.load(data, device="cpu")(x), litert(data, [x]), 1e-5, [f"of seed {seed}"]
        )
