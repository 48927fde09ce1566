"""mtlconv.ops and the convolutions again, in float64 numpy, under the same names."""

import math

import numpy as np
from numpy import (  # noqa: F401
    abs,
    add,
    broadcast_to,
    clip,
    divide,
    equal,
    exp,
    expand_dims,
    less,
    log,
    matmul,
    max,
    maximum,
    mean,
    min,
    minimum,
    multiply,
    negative,
    reshape,
    sqrt,
    squeeze,
    subtract,
    sum,
    take,
    tanh,
    tile,
    trunc,
)
from numpy import concatenate as concat  # noqa: F401
from numpy import power as pow  # noqa: F401
from numpy import transpose as permute_dims  # noqa: F401

from mtlconv import _reference

activation = _reference.activate
erf = np.vectorize(math.erf, [float])


def greater(x1, x2):
    return np.greater(x1, x2).astype(float)  # Booleans would add up to True.


def where(condition, x1, x2):
    return np.where(np.asarray(condition) != 0, x1, x2)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softplus(x):
    return np.logaddexp(x, 0)


def leaky_relu(x, slope=0.01):
    return np.where(x < 0, x * slope, x)


def elu(x, alpha=1.0):
    return np.where(x < 0, np.expm1(x) * alpha, x)


def vector_norm(x, axis=None, keepdims=False):
    return np.sqrt(np.sum(x * x, axis, keepdims=keepdims))


def log_softmax(x, axis=-1):
    x = x - x.max(axis, keepdims=True)
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


def softmax(x, axis=-1):
    return np.exp(log_softmax(x, axis))


def _standardized(x, axis, eps):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + eps)


def layer_norm(x, scale=1, shift=0, eps=1e-5):
    return _standardized(x, -1, eps) * scale + shift


def group_norm(x, groups, scale=1, shift=0, eps=1e-5):
    grouped = x.reshape(len(x), -1, groups, x.shape[-1] // groups)
    return _standardized(grouped, (1, 3), eps).reshape(x.shape) * scale + shift


def pad(x, widths, mode="zeros", value=0):
    for axis, (before, after) in enumerate(np.broadcast_to(widths, (x.ndim, 2))):
        size = x.shape[axis]
        filled = np.concatenate([x, np.full_like(x.take([0], axis), value)], axis)
        x = filled.take(
            _reference.padding_sources(np.arange(-before, size + after), size, mode), axis
        )
    return x


def _windows(size, window, stride, dilation, padding, ceil_mode):
    """Each window's indices inside the image, and how many of its taps are inside the padding."""
    span = _reference.span(window, dilation)
    before, after = (
        _reference.same_padding(size, span, stride, False)
        if padding == "same"
        else (padding, padding)
    )
    for start in range(-before, size + after, stride):
        overhang = start + span - size - after
        if overhang <= 0 or (ceil_mode and overhang < stride and start < size):
            taps = range(start, start + span, dilation)
            yield [i for i in taps if 0 <= i < size], len([i for i in taps if i < size + after])


def _pool(combine, x, size, stride=None, padding=0, dilation=1, ceil_mode=False):
    rows, columns = (
        list(_windows(n, size, stride or size, dilation, padding, ceil_mode)) for n in x.shape[1:3]
    )
    y = [[combine(x[:, r][:, :, c], m * n) for c, n in columns] for r, m in rows]
    return np.transpose(y, (2, 0, 1, 3))


def max_pool(x, size, **options):
    return _pool(lambda pixels, _: pixels.max((1, 2)), x, size, **options)


def avg_pool(x, size, count_padding=False, **options):
    def average(pixels, taps):
        return pixels.sum((1, 2)) / taps if count_padding else pixels.mean((1, 2))

    return _pool(average, x, size, **options)


def resize(x, size, mode="linear", coordinates="half_pixel", rounding="round_prefer_floor"):
    for axis, outputs in enumerate(size, 1):
        inputs, i = x.shape[axis], np.arange(outputs)
        at = {
            "half_pixel": (i + 0.5) * inputs / outputs - 0.5,
            "asymmetric": i * inputs / outputs,
            "align_corners": i * (inputs - 1) / np.maximum(outputs - 1, 1),
        }[coordinates]
        if mode == "nearest":
            at = {
                "floor": np.floor(at),
                "ceil": np.ceil(at),
                "round_prefer_floor": np.ceil(at - 0.5),
                "round_prefer_ceil": np.floor(at + 0.5),
            }[rounding]
        weights = np.maximum(1 - np.abs(np.clip(at, 0, inputs - 1)[:, None] - np.arange(inputs)), 0)
        x = np.moveaxis(np.tensordot(weights, x, (1, axis)), 0, axis)
    return x


def _block_channels(channels, block, mode):
    """For each place in a block, the channels that go there."""
    every = np.arange(channels)
    return (
        every.reshape(block, block, -1)
        if mode == "DCR"
        else every.reshape(-1, block, block).transpose(1, 2, 0)
    )


def depth_to_space(x, block, mode="DCR"):
    n, h, w, c = x.shape
    y = np.empty((n, h * block, w * block, c // block**2))
    for i, j in np.ndindex(block, block):
        y[:, i::block, j::block] = x[..., _block_channels(c, block, mode)[i, j]]
    return y


def space_to_depth(x, block, mode="DCR"):
    n, h, w, c = x.shape
    y = np.empty((n, h // block, w // block, c * block**2))
    for i, j in np.ndindex(block, block):
        y[..., _block_channels(y.shape[-1], block, mode)[i, j]] = x[:, i::block, j::block]
    return y


def convolve(x, w, b, *, transposed, stride, padding, groups, layout, activation=None):
    """With weights as (O, KH, KW, I/groups)."""
    x = x.transpose(0, 2, 3, 1) if layout == "NCHW" else x
    geometry = (stride, stride), (1, 1), ((padding, padding),) * 2, groups
    run, last = (_reference.transposed, (0, 0)) if transposed else (_reference.forward, "zeros")
    y = _reference.activate(run(x, w, *geometry, last) + b, activation)
    return y.transpose(0, 3, 1, 2) if layout == "NCHW" else y
