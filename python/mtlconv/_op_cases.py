"""Uses of each op that only moves memory, for `check` and `bench ops`, and of each fused block."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import ops
from ._functions import conv2d

if TYPE_CHECKING:
    from collections.abc import Callable


class OpCase(NamedTuple):
    op: str
    name: str
    function: Callable[..., Any]  # Of NHWC images, which all have one shape.
    channels: int = 64
    share_read: float = 1


def _ramp(x: Any) -> Any:
    return np.linspace(0.5, 1, x.shape[-1])


def _shuffle(x: Any) -> Any:
    return ops.permute_dims(x.reshape(*x.shape[:3], 2, -1), (0, 1, 2, 4, 3))


def _doubled(x: Any, mode: str) -> Any:
    return ops.resize(x, (2 * x.shape[1], 2 * x.shape[2]), mode=mode)


OP_CASES = [
    OpCase("elementwise", "ReLU", lambda x: ops.activation(x, "relu")),
    OpCase("elementwise", "x + y", lambda x, y: x + y),
    OpCase("elementwise", "scale, shift, clamp", lambda x: ops.clip(x * _ramp(x) + _ramp(x), 0, 6)),
    OpCase("elementwise", "scale of 3 channels", lambda x: x * _ramp(x), 3),
    OpCase("elementwise", "where", lambda x, y: ops.where(ops.less(x, 0), x, y)),
    OpCase("elementwise", "sigmoid", lambda x: ops.sigmoid(x)),
    OpCase("elementwise", "GELU", lambda x: ops.activation(x, "gelu")),
    OpCase("copy", "NHWC to NCHW", lambda x: ops.permute_dims(x, (0, 3, 1, 2))),
    OpCase("copy", "the same, 3 channels", lambda x: ops.permute_dims(x, (0, 3, 1, 2)), 3),
    OpCase("copy", "pad", lambda x: ops.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), "reflect")),
    OpCase("copy", "half the channels", lambda x: x[..., 32:], share_read=0.5),
    OpCase("copy", "concat", lambda x, y: ops.concat([x, y], axis=-1)),
    OpCase("copy", "depth to space", lambda x: ops.depth_to_space(x, 2)),
    OpCase("copy", "channel shuffle", _shuffle),
    OpCase("reduce", "mean of each image", lambda x: ops.mean(x, (1, 2))),
    OpCase("reduce", "max of the channels", lambda x: ops.max(x, -1)),
    OpCase("reduce", "mean of everything", lambda x: ops.mean(ops.reshape(x, -1))),
    OpCase("pool", "max 2x2", lambda x: ops.max_pool(x, 2)),
    OpCase("pool", "max 3x3, stride 2", lambda x: ops.max_pool(x, 3, stride=2, padding=1)),
    OpCase("pool", "average 3x3, stride 1", lambda x: ops.avg_pool(x, 3, stride=1, padding=1)),
    OpCase("resize", "nearest, 2x", lambda x: _doubled(x, "nearest")),
    OpCase("resize", "linear, 2x", lambda x: _doubled(x, "linear")),
    OpCase("resize", "the same, 3 channels", lambda x: _doubled(x, "linear"), 3),
    OpCase("normalize", "softmax of 1,000", lambda x: ops.softmax(x), 1000),
    OpCase("normalize", "layer norm of 96", lambda x: ops.layer_norm(x, _ramp(x), _ramp(x)), 96),
    OpCase("normalize", "layer norm of 768", lambda x: ops.layer_norm(x, _ramp(x), _ramp(x)), 768),
    OpCase("normalize", "group norm", lambda x: ops.group_norm(x, 8)),
    OpCase("normalize", "instance norm", lambda x: ops.group_norm(x, 64)),
]


def _layer(x: Any, outputs: int, size: int = 1, **options: Any) -> Any:
    """Pointwise, or else depthwise."""
    groups = outputs if size > 1 else 1
    shape = outputs, size, size, x.shape[-1] // groups
    w = np.random.default_rng(0).standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
    return conv2d(x, w, padding="same", groups=groups, weights_layout="litert", **options)


def _block(
    size: int, stride: int, expands: bool, projects: bool, side: int | None = None
) -> OpCase:
    def function(x: Any) -> Any:
        x = x[:, :side, :side]
        x = _layer(x, 40, activation="relu6") if expands else x
        x = _layer(x, x.shape[-1], size, stride=stride, activation="silu")
        return _layer(x, 24) if projects else x

    return OpCase("block", f"{size}x{size} at stride {stride}", function, 24)


def _excited(x: Any) -> Any:
    squeezed = _layer(ops.mean(x, (1, 2), keepdims=True), 6, activation="relu")
    return _layer(x * _layer(squeezed, x.shape[-1], activation="sigmoid"), 24)


BLOCK_CASES = [
    *(
        _block(size, stride, *ends)
        for size, stride in [(3, 1), (3, 2), (5, 1)]
        for ends in [(True, True), (True, False), (False, True)]
    ),
    *(_block(size, 1, True, False, side=7) for size in (3, 5)),  # For the kernels that crop.
    OpCase("block", "squeeze-and-excite", _excited, 72),
]


def random_inputs(case: OpCase, pixels: tuple[int, int, int], dtype: str) -> list[Any]:
    """From -0.5 to 1.5. They repeat after a prime, since drawing is slower than any op."""
    shape, count = (*pixels, case.channels), case.function.__code__.co_argcount
    periods = np.random.default_rng(0).uniform(-0.5, 1.5, (count, 65521)).astype(dtype)
    return [np.resize(period, shape) for period in periods]
