"""Each of PyTorch's operators, through torch.compile and from_torch, against eager float64.

A warning is an error here, so none of them is left to PyTorch.
"""

import random

import pytest

pytest.importorskip("torch")

import torch
from torch.utils._pytree import tree_leaves

import mtlconv
from mtlconv.importers.aten import nodes, norms
from torch_modules import PLACES, Wrapped, assert_close, compiled, in_float64, randomized

nn, F = torch.nn, torch.nn.functional


def written(x):
    y = torch.zeros_like(x)
    y[:, 1:3] = x[:, :2] * 2
    y[:, -1] += x[:, 0]
    y[0, :, 2:4] = 1.5
    y[..., -3:].copy_(x[:1, :1, :, :3])
    return y


def masked_attention(x):
    mask = torch.arange(9, device=x.device)[:, None] > torch.arange(9, device=x.device)
    return F.scaled_dot_product_attention(x, x.flip(2), x * 2, mask)  # One row is wholly masked.


# Of x with shape (2, 8, 9, 12).
FUNCTIONS = {
    "arithmetic": lambda x: (
        *(x + 1, 2 - x, x * x[:1], x / (x * x + 1), -x, x.abs() ** 1.5, 2**x, x**2, 3 / (x + 9)),
        *(torch.add(x, x[0], alpha=3), torch.sub(x, 2, alpha=3), torch.rsub(x, x[1], alpha=2)),
        *(x.exp(), x.abs().sqrt(), (x + 9).log(), (x + 9).rsqrt(), x.erf(), x.tanh()),
        *((3 * x).floor(), (3 * x).ceil(), (3 * x).trunc(), x.maximum(x[0]), x.minimum(-x)),
        *(x.clamp(-1, 0.5), x.clamp(max=x[0]), x.clamp(1, -1), x.clamp_min(0.2), x.clamp_max(0.2)),
        *(torch.lerp(x, x[0], 0.3), torch.addcmul(x, x, x[1], value=2)),
    ),
    "activations": lambda x: [
        f(4 * x)
        for f in (
            *(F.relu, F.relu6, F.leaky_relu, F.elu, F.selu, F.gelu, F.silu, F.mish, F.softplus),
            *(F.hardswish, F.hardsigmoid, F.hardtanh, F.logsigmoid, F.glu, torch.sigmoid),
            lambda x: F.gelu(x, approximate="tanh"),
            lambda x: F.celu(x, 0.7),
            lambda x: F.softplus(x, 2, 1),
        )
    ],
    "comparisons": lambda x: (
        *(x > 0, x.floor() >= 0, x.floor() <= 0, x < x[0], x.floor() == 0, x.floor() != 0),
        *((x > 0) & (x < 1), (x > 1) | ~(x > 0), x.logical_and(x > 0), x.relu().logical_not()),
        *(x.relu().logical_or(x < -1), torch.where(x > 0, x, 0.5), x.masked_fill(x[0] > 0, 7)),
        (x > 0).to(x.dtype) * x,
    ),
    "reductions": lambda x: (
        *(x.abs().sum(), x.sum((1, -1)), x.abs().mean(), x.mean(2, True), x.amax((0, 2))),
        *(x.amin(1, True), x.max(), x.min(), x.max(1)[0], x.min(-1, True).values, x.std(1)),
        *(x.var((2, 3), unbiased=False), *torch.var_mean(x, 1, keepdim=True), F.normalize(x)),
        *(x.norm(p, dim=1) for p in (1, torch.inf, -torch.inf)),
    ),
    "products": lambda x: (
        *(x @ x.mT, x[0, 0] @ x[1, 1].t(), x[0, 0] @ x[0, 0, 0]),
        torch.einsum("nchw,ndhw->ncd", x, x),
        torch.addmm(x[0, 0, :, 0], x[0, 0], x[1, 1].T, beta=2, alpha=3),
        torch.baddbmm(x[0, :, :, :9], x[0], x[1].mT, beta=0),
    ),
    "softmax": lambda x: (x.softmax(1), x.log_softmax(-1), x.softmax(-1)),
    "attention": lambda x: (
        F.scaled_dot_product_attention(x, x.flip(2), x * 2),
        F.scaled_dot_product_attention(x, x[:, :, :5], x[:, :, 4:], is_causal=True, scale=0.5),
        masked_attention(x),
    ),
    "views": lambda x: [
        y + 1
        for y in (
            *(x.flatten(1), x.view(-1, 6), x.permute(0, 2, 3, 1).reshape(2, -1), x.transpose(1, 3)),
            *(x[1, 2:-1:2, None, -3:], x[:1].squeeze(), x[:1].squeeze(1), x[:1].squeeze((0, 2))),
            *(x[:, :1].expand(3, -1, 4, -1, -1), *x.chunk(3, 1), *x.split([2, 7], 2), *x.unbind()),
            *(x.detach(), x[...], x.narrow(1, 2, 3), x.movedim(1, 3), x.unflatten(1, (2, 4))),
        )
    ],
    "copies": lambda x: (
        *(torch.cat([x, x[:, :3] * 2, x[:, :0]], 1), torch.stack([x, -x], -2), x.flip(0, -1)),
        *(x.repeat(2, 1, 2, 1, 1), x.roll((2, -1), (1, 2)), x.roll(5), x.clone(), written(x)),
        *(x[:, [2, -1, 0]], x[:, :, [[1], [2]], [0, 3, -1]], F.channel_shuffle(x, 2)),
        x.index_select(-1, torch.arange(0, 12, 5, device=x.device)),
        *(F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 3), F.pixel_shuffle(x[0], 2)),
        x * x.new_ones(12).cumsum(0) + torch.full_like(x, 2),
    ),
    "padding": lambda x: (
        *(F.pad(x, (1, 2, 0, 3), how) for how in ("constant", "reflect", "replicate", "circular")),
        *(F.pad(x[0], (2, 1), mode) for mode in ("reflect", "replicate")),
        *(F.pad(x, (1, 2, 2, 1, 1, 0), mode) for mode in ("reflect", "replicate")),
        F.pad(x, (-1, 2, 0, 0, 1, -2), value=0.5),
    ),
    "adaptive pools": lambda x: [
        pool(y, size)
        for pool in (F.adaptive_avg_pool2d, F.adaptive_max_pool2d)
        for y, size in ((x, 1), (x, (3, 4)), (x[0], (4, 5)), (x, (11, None)))
    ],
    "3-D pools": lambda x: (
        *(F.max_pool3d(x, 3, 2, 1, ceil_mode=True), F.max_pool3d(x[None], (1, 2, 2), dilation=2)),
        F.avg_pool3d(x[None], (2, 3, 3), 2, 1, ceil_mode=True, count_include_pad=False),
        *(F.avg_pool3d(x, 3, 2, 1, ceil_mode=True), F.adaptive_avg_pool3d(x, (4, 3, 6))),
        *(F.adaptive_max_pool3d(x[None], (3, 2, 5)), F.adaptive_avg_pool3d(x[None], 1)),
    ),
    "1-D and 3-D convolutions": lambda x: (
        F.conv1d(x[0], torch.arange(27.0).to(x).reshape(9, 1, 3).sin(), padding=2, groups=9),
        F.conv3d(x[None], torch.arange(108.0).to(x).view(2, 2, 3, 3, 3).sin(), None, (1, 2, 2), 1),
        F.conv_transpose3d(x[None], torch.arange(48.0).to(x).reshape(2, 3, 2, 2, 2).sin(), None, 2),
    ),
    "1-D pools": lambda x: (
        F.max_pool1d(x[0], 3, 2), F.avg_pool1d(x[0], 2), F.adaptive_avg_pool1d(x[0], 3),
    ),
    "resizes of other ranks": lambda x: [
        F.interpolate(y, scale_factor=1.5, mode=mode)
        for y, linear in ((x[0], "linear"), (x[None], "trilinear"))
        for mode in (linear, "nearest", "nearest-exact")
    ],
}  # fmt: skip


def layers():
    return [
        *(nn.BatchNorm2d(8), nn.BatchNorm2d(8, affine=False), nn.GroupNorm(2, 8), nn.PReLU(8)),
        *(nn.BatchNorm2d(8, track_running_stats=False), nn.InstanceNorm2d(8, affine=True)),
        *(nn.InstanceNorm2d(8), nn.GroupNorm(8, 8, affine=False), nn.LayerNorm((9, 12))),
        *(nn.LayerNorm(12, bias=False), nn.RMSNorm(12, 1e-3), nn.Linear(12, 5), nn.Dropout()),
        *(nn.Linear(12, 1, bias=False), nn.Conv2d(8, 4, (2, 4), padding="same", bias=False)),
        *(nn.Conv2d(8, 8, 3, padding=1, padding_mode=mode) for mode in ("reflect", "circular")),
        nn.utils.parametrizations.weight_norm(nn.Conv2d(8, 3, 1)),
        nn.Sequential(nn.Flatten(2), nn.Conv1d(8, 6, 5, 2, 3, 2, 2), nn.BatchNorm1d(6)),
        nn.Sequential(nn.Flatten(2), nn.ConvTranspose1d(8, 6, 4, 3, 1, 2, 2)),
        nn.Sequential(nn.Flatten(0, 1), nn.TransformerEncoderLayer(12, 3, 16)),
    ]


def random_window(r):
    def pair(low, high):
        return r.randint(low, high), r.randint(low, high)

    size, stride, kind = pair(1, 4), pair(1, 3), r.randrange(6)
    padding = tuple(r.randint(0, k // 2) for k in size)
    groups, outputs, ceil_mode = r.choice([1, 2, 8]), r.choice([8, 16]), r.random() < 0.5
    if kind == 0:
        return nn.Conv2d(8, outputs, size, stride, pair(0, 3), pair(1, 2), groups)
    if kind == 1:
        extra = tuple(r.randrange(step) for step in stride)
        return nn.ConvTranspose2d(
            8, outputs, size, stride, padding, extra, groups, True, pair(1, 2)
        )
    if kind == 2:
        return nn.MaxPool2d(size, stride, padding, pair(1, 2), ceil_mode=ceil_mode)
    if kind == 3:
        return nn.AvgPool2d(size, stride, padding, ceil_mode, r.random() < 0.5)
    mode = r.choice(["nearest", "nearest-exact", "bilinear"])
    corners = r.random() < 0.5 if mode == "bilinear" else None
    if kind == 4:
        return nn.Upsample(pair(1, 30), None, mode, corners)
    factors = tuple(r.choice([0.3, 0.5, 1, 1.3, 1.7, 2, 3]) for _ in range(2))
    return nn.Upsample(None, factors, mode, corners, r.random() < 0.3)


def case(name):
    """It starts with a convolution, so that the whole is worth taking."""
    torch.manual_seed(0)
    first = nn.Conv2d(8, 8, 1)
    if name in FUNCTIONS:
        module = Wrapped(lambda m, x: FUNCTIONS[name](m.first(x)), first=first)
    else:
        r = random.Random(0)
        members = layers() if name == "layers" else [random_window(r) for _ in range(60)]
        module = Wrapped(
            lambda m, x: [layer(y) for y in [m.first(x)] for layer in m.layers],
            first=first,
            layers=nn.ModuleList(members),
        )
    return randomized(module), torch.randn(2, 8, 9, 12)


NAMES = [*FUNCTIONS, "layers", "windows"]


def expected(name, module, x):
    """In float64 a nearest resize breaks ties another way."""
    with torch.no_grad():
        return module(x) if name == "windows" else in_float64(module, x)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", NAMES)
def test_through_torch_compile(name, place):
    module, x = case(name)
    right = expected(name, module, x)
    module, x = module.to(place), x.to(place)
    with torch.inference_mode():
        results, eager = compiled(module, fullgraph=True)(x), module(x)
    assert_close(results, right)
    for y, own in zip(results, eager, strict=True):
        assert (y.dtype, y.device) == (own.dtype, own.device)


@pytest.mark.parametrize("name", NAMES)
def test_through_from_torch(name):
    module, x = case(name)
    results = mtlconv.from_torch(module, device="cpu")(x)
    assert_close(list(results), tree_leaves(expected(name, module, x)))


@pytest.mark.parametrize("name", norms.ATTENTION)
def test_the_arguments_of_each_attention_kernel(name):
    """Most run only on CUDA, so they are called here by their schemas' names."""
    op = getattr(torch.ops.aten, name).default
    q, k, v, mask = torch.randn(4, 1, 2, 6, 6).unbind()
    names = [each.name for each in op._schema.arguments]
    for causal in False, True:
        bias = None if causal or not {"attn_bias", "attn_mask"} & {*names} else mask.numpy()
        given = {"attn_bias": bias, "attn_mask": bias, "is_causal": causal, "scale": 0.3}
        rest = [given.get(each, 0) for each in names[3:]]
        model = mtlconv.trace(lambda *x, rest=rest: nodes.operator_of(op)(*x, *rest), device="cpu")
        right = F.scaled_dot_product_attention(
            q, k, v, bias if bias is None else mask, 0, causal, scale=0.3
        )
        assert_close(model(q, k, v), right)


def test_every_name_in_the_table_is_pytorch_s():
    for name in nodes.OPERATORS.keys() - {"mtlconv::interpolate"}:
        packet, _, overload = name.partition(".")
        assert not overload or overload in getattr(torch.ops.aten, packet).overloads()
        assert hasattr(torch.ops.aten, packet)
