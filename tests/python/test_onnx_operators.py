"""Each ONNX operator against onnxruntime, on an input and again on a constant, which is folded."""

import random

import numpy as np
import pytest

import mtlconv
from mtlconv.importers.onnx import OPERATORS
from onnx_models import Graph
from runtimes import assert_agree, normal, onnxruntime
from support import scaled

SHAPE = 2, 4, 5, 6
FLOAT, UINT8, INT8, INT32, INT64, BOOL, FLOAT16 = 1, 2, 3, 6, 7, 9, 10
END = 2**63 - 1


def unary(g, x):
    names = "Abs Elu Erf Exp Gelu HardSigmoid HardSwish Identity LeakyRelu Mish Neg Relu Sigmoid"
    yield from (getattr(g, op)(x) for op in [*names.split(), "Softplus", "Tanh", "Dropout"])
    yield from (g.Ceil(x), g.Floor(x), g.Floor(g.Ceil(x)))
    yield from (getattr(g, op)(g.Exp(x)) for op in ("Log", "Reciprocal", "Sqrt"))
    yield from (g.Elu(x, alpha=0.3), g.LeakyRelu(x, alpha=-2.0), g.Gelu(x, approximate="tanh"))
    yield from (g.HardSigmoid(x, alpha=0.7, beta=0.1), g.PRelu(x, normal(4, 1, 1) * 5))
    yield from (g.Clip(x, None, 0.5), g.Clip(x, 1.0, -1.0), g.Clip(x, g.ReduceMean(x, keepdims=0)))


def binary(g, x):
    row, column = normal(6), g.ReduceMax(x, [3])
    for op in "Add", "Sub", "Mul", "Div":
        yield from (getattr(g, op)(row, x), getattr(g, op)(x, column))
    yield from (getattr(g, op)(x, row, column) for op in ("Max", "Mean", "Min", "Sum"))
    yield from (g.Where(getattr(g, op)(x, column), x, row) for op in ("Equal", "Greater", "Less"))
    yield from (g.Pow(x, 3), g.Pow(g.Abs(x), 0.3), g.Pow(2.0, x))


def integers(g, x):
    whole = g.Cast(g.Mul(x, 100.0), to=INT32)
    narrow = g.Cast(whole, to=UINT8)
    made = [
        whole,
        g.Div(whole, np.int32(-7)),
        g.Div(g.Mul(whole, np.int32(41)), np.int32(41)),
        g.Div(g.Where(g.Less(x, 0.0), 7, -9), 2),
        g.ReduceMean(whole, [1]),
        g.Add(narrow, narrow),
        g.Cast(whole, to=INT8),
        g.Cast(g.Relu(x), to=BOOL),
        g.Cast(g.Add(x, 1000.0), to=FLOAT16),
    ]
    return [g.Sub(g.Cast(y, to=FLOAT), 1000.0 * (y == made[-1])) for y in made]


def reductions(g, x):
    for kind in "L2", "Max", "Mean", "Min", "Sum", "SumSquare":
        op = getattr(g, f"Reduce{kind}")
        yield from (op(x), op(x, [-1, 1], keepdims=0), op(x, noop_with_empty_axes=1))
    yield from (g.GlobalAveragePool(x), g.GlobalMaxPool(g.Reshape(x, [2, 4, -1])))


def norms(g, x):
    yield from (g.Softmax(x), g.Softmax(x, axis=1), g.LogSoftmax(x, axis=-2))
    yield g.BatchNormalization(x, *normal(3, 4), np.exp(normal(4)), epsilon=0.1)
    yield g.InstanceNormalization(x, *normal(2, 4), epsilon=0.1)
    yield g.InstanceNormalization(normal(1, 4, 7), g.ReduceMax(x, [0, 2, 3], keepdims=0), normal(4))
    yield g.GroupNormalization(x, *normal(2, 4), num_groups=2)
    yield g.LayerNormalization(x, normal(6))
    yield g.LayerNormalization(x, *normal(2, 6), axis=2)
    yield from g.LayerNormalization(x, *normal(2, 5, 6), axis=-2, outputs=3)


def products(g, x):
    matrix = g.Flatten(x, axis=2)
    yield from (g.MatMul(x, normal(6, 3)), g.MatMul(normal(5), x), g.MatMul(x, normal(4, 6, 2)))
    yield g.MatMul(x, g.Transpose(x, perm=[0, 1, 3, 2]))
    yield g.Gemm(matrix, normal(3, 30), normal(8, 1), alpha=0.5, beta=-2.0, transB=1)
    yield g.Gemm(matrix, matrix, transA=1)


def moves(g, x):
    yield from (g.Reshape(x, [0, -1, 0]), g.Flatten(x, axis=4), g.Flatten(x, axis=-1))
    yield from (g.Transpose(x), g.Squeeze(g.Unsqueeze(x, [5, -6])), g.Tile(x, [1, 2, 1, 3]))
    yield from (g.Expand(g.ReduceMax(x, [1]), [2, 1, 3, 1, 1]), g.Concat(x, x, axis=-3))
    yield from (
        *g.Split(x, [1, 3], axis=1, outputs=2),
        *g.Split(x, axis=2, num_outputs=2, outputs=2),
    )
    yield from (g.Gather(x, -1, axis=1), g.Gather(x, [[4, 0], [-2, 0]], axis=2))
    yield g.Slice(x, [-1, 1], [-END - 1, END], [3, -3], [-2, 2])
    yield from (g.Slice(x, [-99], [-END], [2], [-1]), g.Slice(x, [3], [END], [2], [-1]))
    yield from (g.Slice(x, [3], [1], [1]), g.Pad(x, [2, -1], 0.5, [-2]))
    yield from (g.Pad(x, [0, 1, 2, -1, 0, 0, 3, 2], mode=m) for m in ("reflect", "edge", "wrap"))
    for mode in "DCR", "CRD":
        yield g.SpaceToDepth(g.DepthToSpace(x, blocksize=2, mode=mode), blocksize=2)


def sizes(g, x):
    shape = g.Shape(x)
    width = g.Gather(shape, -1)
    yield g.Add(x, g.Cast(g.Range(width, g.Neg(width), -2), to=FLOAT))
    ones = g.onnx.numpy_helper.from_array(np.ones(1, "f4"))
    yield g.Concat(x, g.ConstantOfShape(shape, value=ones), g.ConstantOfShape(shape), axis=0)
    yield g.Reshape(x, g.Concat(g.Div(g.Shape(x, start=1, end=-2), 3), [-1], axis=0))
    yield from (g.Cast(g.Mod(g.Neg(shape), 4, fmod=fmod), to=FLOAT) for fmod in (0, 1))
    yield g.Div(x, g.Cast(g.ReduceProd(shape, keepdims=0), to=FLOAT))
    yield from (g.ReduceProd(normal(2, 3), [-1]), g.ReduceProd(normal(2), noop_with_empty_axes=1))
    # Exact, where float64 would not be.
    yield g.Cast(g.Sub(g.Div(g.Sub(-(2**60), width), 2), -(2**59)), to=FLOAT)
    yield g.Mul(x, g.Resize(normal(1, 1, 2, 2), None, None, g.Max(g.Mul(shape, [0, 0, 1, 1]), 1)))
    yield from (g.Add(x, g.Constant(value_float=0.5)), g.Add(x, g.Constant(value_floats=normal(6))))
    yield g.Gather(g.Gather(x, g.Constant(value_ints=[1, 0])), g.Constant(value_int=1))


def windows(g, x):
    yield g.Conv(x, normal(6, 2, 3, 2), normal(6), group=2, pads=[0, 1, 2, 0], dilations=[2, 1])
    yield g.Conv(g.Reshape(x, [2, 4, -1]), normal(8, 1, 4), group=4, strides=[3], pads=[2, 1])
    yield g.ConvTranspose(x, normal(4, 3, 3, 2), normal(6), group=2, strides=[2, 3])
    yield g.MaxPool(x, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1)
    yield g.AveragePool(x, kernel_shape=[3, 3], pads=[1, 0, 1, 2], count_include_pad=1)
    yield g.Resize(x, None, [1.0, 1.5, 0.7, 2.0], mode="nearest")
    yield g.Resize(x, None, None, [7, 9], axes=[3, 2], keep_aspect_ratio_policy="not_larger")


def opset_9(g, x):
    yield from (
        g.Softmax(x),
        g.LogSoftmax(x, axis=-2),
        g.Clip(x, max=0.5),
        g.ReduceSum(x, axes=[1]),
    )
    yield from (g.Upsample(x, [1.0, 1.0, 2.5, 2.0], mode=mode) for mode in ("nearest", "linear"))
    yield from (g.Slice(x, starts=[1], ends=[-1], axes=[2]), g.Dropout(x, ratio=0.3))
    yield g.Pad(x, pads=[0, 0, 1, 2, 0, 1, 0, 0], value=2.0)
    yield from (
        g.Squeeze(g.Unsqueeze(x, axes=[0, 2]), axes=[2]),
        *g.Split(x, split=[1, 1], outputs=2),
    )


def opset_10(g, x):
    return [g.Resize(x, [1.0, 1.0, 0.7, 1.6], mode=mode) for mode in ("nearest", "linear")]


def opset_11(g, x):
    nothing = np.zeros(0, "f4")
    rule = {"coordinate_transformation_mode": "tf_half_pixel_for_nn"}
    yield g.Resize(x, nothing, nothing, [2, 4, 3, 11], **rule)
    yield g.BatchNormalization(x, *normal(3, 4), np.exp(normal(4)), outputs=5)[0]


def opset_18(g, x):
    return [g.GroupNormalization(x, *normal(2, 2), num_groups=2)]


GROUPS = [unary, binary, integers, reductions, norms, products, moves, sizes, windows]
GROUPS += [opset_9, opset_10, opset_11, opset_18]


def built(group, x=None):
    g = Graph(int(group.__name__[6:]) if group.__name__.startswith("opset") else 21)
    given = g.input([None, *SHAPE[1:]])
    return g, list(group(g, given if x is None else g.Identity(x)))


@pytest.mark.parametrize("group", GROUPS)
def test_on_an_input(group, device):
    g, outputs = built(group)
    data, x = g.bytes(*outputs), normal(*SHAPE)
    assert_agree(mtlconv.load(data, device=device)(x), onnxruntime(data, [x]), 1e-5, outputs)


@pytest.mark.parametrize("group", GROUPS)
def test_on_a_constant(group, monkeypatch):
    x = normal(*SHAPE)
    g, outputs = built(group, x)
    data = g.bytes(*outputs)
    monkeypatch.setenv("MTLCONV_DEVICE", "metal:99")  # Folding never opens the default device.
    model = mtlconv.load(data, device="cpu")
    assert_agree(model(x), onnxruntime(data, [x]), 1e-5, outputs)


def test_the_groups_cover_every_operator():
    used = {node.op_type for group in GROUPS for node in built(group)[0].nodes}
    assert OPERATORS.keys() - used == {"QuantizeLinear", "DequantizeLinear"}  # In test_onnx.py.


def random_window(g, x, rank, r):
    def sizes(low, high, count=rank):
        return [r.randint(low, high) for _ in range(count)]

    op = r.choice(["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
    kernel, strides = sizes(1, 4), sizes(1, 3)
    options = {"kernel_shape": kernel, "strides": strides}
    options["auto_pad"] = r.choice(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
    if options["auto_pad"] == "NOTSET":
        options |= {"pads": [r.randrange(k) for k in kernel * 2], "dilations": sizes(1, 2)}
    if op.endswith("Pool"):
        if options["auto_pad"].startswith("SAME"):  # Longer strides are refused.
            options["strides"] = list(map(min, strides, kernel))
        options |= {"count_include_pad": r.randrange(2)} if op == "AveragePool" else {}
        return getattr(g, op)(x, ceil_mode=r.randrange(2), **options)
    if op == "ConvTranspose":
        options["output_padding"] = [r.randrange(stride) for stride in strides]
    return getattr(g, op)(x, normal(4, 2, *kernel), normal(4), group=2, **options)


def random_resize(g, x, rank, r):
    rules = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    rule = r.choice([*rules, "half_pixel_symmetric", "tf_crop_and_resize"])
    options = {"coordinate_transformation_mode": rule, "axes": list(range(2, 2 + rank))}
    options["mode"] = r.choice(["nearest", "linear"])
    options["nearest_mode"] = r.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
    roi = [r.uniform(-0.2, 0.4) + end for end in [0] * rank + [0.8] * rank]
    if r.randrange(2) or rule in ("align_corners", "tf_crop_and_resize"):
        sizes = [r.choice([*range(1, 7), *range(15, 40)]) for _ in range(rank)]
        return g.Resize(x, roi, None, sizes, extrapolation_value=3.0, **options)
    scales = [r.choice([0.3, 0.5, 1.0, 1.05, 1.5, 2.0, 2.2, 3.0]) for _ in range(rank)]
    return g.Resize(x, None, scales, **options)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("make", [random_window, random_resize])
def test_random_geometry(make, rank):
    for seed in range(scaled(150 if rank < 3 else 60)):
        r, g = random.Random(seed), Graph(19)
        x = normal(1, 4, *(r.randint(7, 14) for _ in range(rank)))
        data = g.bytes(make(g, g.input(x.shape), rank, r))
        name = g.onnx.printer.to_text(g.nodes[0]) + f" on {x.shape}, seed {seed}"
        assert_agree(mtlconv.load(data, device="cpu")(x), onnxruntime(data, [x]), 1e-5, [name])
