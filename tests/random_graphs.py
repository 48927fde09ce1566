"""Seeded random networks, which can be built of mtlconv's ops or of numpy_ops.

They favour what the passes rewrite, with second readers and outputs in the middle of it.
"""

import math
import random

import numpy as np

import mtlconv
import numpy_ops

SHAPE = 2, 4, 6, 8


class Builder:
    def __init__(self, ops, seed, inputs):
        self.ops, self.random, self.values = ops, random.Random(seed), list(inputs)
        self.generator = np.random.default_rng(seed)

    def pick(self, *choices):
        return self.random.choice(choices)

    def constant(self, *shape):
        return self.generator.uniform(-1, 1, shape).astype(np.float32)

    def keep(self, x):
        """Now and then, something else will read a value from the middle of a pattern."""
        if self.random.random() < 0.12 and x.ndim == 4:
            self.values.insert(self.random.randrange(len(self.values)), x)
        return x

    def some_axes(self):
        return tuple(sorted(self.random.sample(range(4), self.pick(1, 1, 2, 2, 3))))

    def broadcastable(self, x):
        axes = self.pick((1,), (3,), (), self.some_axes())
        shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
        return self.constant(*shape[self.pick(0, min(axes, default=4)) :])

    def layer(self, x, outputs, size=1, groups=1, transposed=False, **options):
        options = {"stride": 1, "layout": "NHWC", "padding": size // 2, "groups": groups} | options
        depth = x.shape[options["layout"].index("C")] // groups
        w = self.constant(outputs, size, size, depth) * 1.5 / (size * depth**0.5)
        b = self.constant(outputs)
        if self.ops is numpy_ops:
            return numpy_ops.convolve(x, w, b, transposed=transposed, **options)
        function = mtlconv.conv_transpose2d if transposed else mtlconv.conv2d
        return function(x, w, b, weights_layout="litert", **options)

    def convolution(self, x):
        layout = self.pick("NCHW", "NCHW", "NHWC")
        axis = 1 if layout == "NCHW" else 3
        if self.pick(True, False, False):
            sides = [
                (0, 0) if i in (0, axis) else (self.pick(0, 1), self.pick(0, 1, 2))
                for i in range(4)
            ]
            x = self.keep(self.ops.pad(x, sides, *self.pick((), (), ("zeros", 1), ("edge",))))
        inputs = x.shape[axis]
        groups = self.pick(1, 1, inputs, math.gcd(inputs, 2))
        y = self.layer(
            x,
            self.pick(inputs, inputs, 2 * groups),
            self.pick(1, 1, 3),
            groups,
            self.pick(True, False, False, False),
            stride=self.pick(1, 1, 1, 2),
            layout=layout,
            activation=self.pick(None, None, None, None, "relu", "tanh"),
        )
        for _ in range(self.pick(0, 1, 2, 3)):
            y = self.pick(self.affine, self.affine, self.binary, self.activation)(self.keep(y))
        return y

    def block(self, x):
        """Some of expand, depthwise, squeeze-and-excite, project and a padded residual."""
        o, k, y = self.ops, self.keep, x
        if self.pick(True, False):
            y = k(self.layer(y, 12, activation="relu6"))
        y = k(self.layer(y, y.shape[3], 3, y.shape[3], activation=self.pick(None, "hardswish")))
        if self.pick(True, False):
            squeezed = k(self.layer(o.mean(y, (1, 2), keepdims=True), 3, activation="relu"))
            gates = self.layer(squeezed, y.shape[3] + 2, activation="sigmoid")
            y = k(y * k(gates[..., 1:-1]))
        zeros = self.pick((0, 0), (0, 3), (2, 2))
        shortcut = k(o.pad(x, ((0, 0),) * 3 + (zeros,), "zeros", self.pick(0, 0, 0, 1)))
        return self.layer(y, shortcut.shape[3]) + self.pick(shortcut, shortcut, 0)

    def branches(self, x):
        """Splits and nested concatenations, whose parts have other readers."""
        axis, parts = self.pick(3, 3, 3, 1, 0), [x]
        for _ in range(self.pick(2, 3, 4)):
            y = self.pick(*parts)
            first = self.random.randrange(y.shape[3])
            window = self.pick(y, y, y[..., first : first + self.pick(1, 4, 8)])
            outputs = self.pick(1, 4, 8) if axis == 3 else x.shape[3]
            y = self.pick(
                lambda v=window, n=outputs: self.layer(v, n, self.pick(1, 3), activation="tanh"),
                lambda v=y: self.layer(v, v.shape[3]) + v,
                lambda v=y: self.ops.concat([v, parts[-1]], axis=axis),
                lambda: self.ops.concat(parts[: self.pick(2, 3, 9)], axis=axis),
                lambda v=window if axis == 3 else y: v,
            )()
            parts.append(self.keep(y))
        chosen = self.pick(parts, self.random.sample(parts, 2), self.random.sample(parts, 3))
        return self.ops.concat(chosen, axis=axis)

    def affine(self, x):
        c = self.broadcastable(x)
        return self.pick(
            lambda: x + c, lambda: c * x, lambda: c - x, lambda: x - c, lambda: x / (c + 2)
        )()

    def binary(self, x):
        fitting = [
            y
            for y in self.values
            if all(a in (1, b) for a, b in zip(y.shape, x.shape, strict=True))
        ]
        o, y = self.ops, self.pick(x, *fitting, *fitting)
        return self.pick(
            lambda: x + y,
            lambda: y + x,
            lambda: y - x,
            lambda: o.maximum(y, x),
            lambda: self.keep(o.tanh(y)) * x,
            lambda: o.where(
                self.keep(o.greater(self.values[0][:1, :1, :1, :1] * 1, 0)), y * 0.5, x + 1
            ),
        )()

    def activation(self, x):
        o, k = self.ops, self.keep
        return self.pick(
            lambda: o.activation(
                x, self.pick("relu", "relu6", "silu", "gelu", ("clamp", -0.5, 0.25))
            ),
            lambda: o.leaky_relu(x, 3 * self.broadcastable(x)),
            lambda: o.minimum(k(o.maximum(x, self.pick(-1, 0.5))), self.pick(0.25, 1)),
            lambda: x * k(o.sigmoid(self.pick(x, x * 1.7))),
            lambda: k(x * k(o.clip(k(x + self.pick(3, 3, 2)), 0, 6))) / self.pick(6, 5),
            lambda: o.clip(x * self.pick(1 / 6, 0.2) + 0.5, 0, 1) * x,
            lambda: k(x * 0.5) * k(self.pick(1, 1, 2) + o.erf(x / self.pick(2**0.5, 1.5))),
            lambda: x * o.tanh(o.softplus(x)),
        )()

    def norm(self, x):
        o, axes = self.ops, self.some_axes()
        centred = self.keep(x - o.mean(x, axis=axes, keepdims=True))
        variance = o.mean(
            o.pow(centred, 2), axis=self.pick(axes, axes, self.some_axes()), keepdims=True
        )
        y = self.pick(
            lambda: centred / o.sqrt(variance + 0.1),
            lambda: 1 / o.sqrt(variance + 0.1) * centred,
            lambda: o.softmax(x, axis=axes[0]),
            lambda: o.layer_norm(x, self.constant(x.shape[3]), eps=0.1),
            lambda: o.group_norm(x, math.gcd(x.shape[3], 2), eps=0.1),
        )()
        return self.affine(self.affine(self.keep(y)))

    def reduction(self, x):
        y = self.pick(self.ops.mean, self.ops.max)(
            x, axis=self.some_axes(), keepdims=self.pick(True, False)
        )
        return y.reshape((1,) * (4 - y.ndim) + y.shape)

    def rearrangement(self, x):
        o, (n, c, h, w), axis = self.ops, x.shape, self.random.randrange(4)
        groups, order = math.gcd(c, 2), self.random.sample(range(4), 4)
        alike = [y for y in self.values if y.shape == x.shape]
        return self.pick(
            lambda: o.permute_dims(x, self.pick(order, (0, 2, 3, 1), (0, 3, 1, 2))),
            lambda: x.reshape(
                self.pick((n, c * h, 1, w), (n, c, h * w, 1), (1, n * c, h, w), (n, h, w, c))
            ),
            lambda: o.permute_dims(x.reshape(n, groups, -1, h, w), (0, 2, 1, 3, 4)).reshape(
                x.shape
            ),
            lambda: x[(slice(None),) * axis + (slice(None, None, self.pick(2, -1)),)],
            lambda: o.concat(
                [x, self.pick(x, *alike), self.constant(*x.shape)][: self.pick(1, 2, 3)], axis=axis
            ),
            lambda: o.pad(x, (1, 0), self.pick("zeros", "reflect")),
            lambda: o.take(x, [-1, 0], axis),
        )()

    def image(self, x):
        o = self.ops
        return self.pick(
            lambda: o.max_pool(x, 2, stride=self.pick(1, 2), padding="same"),
            lambda: o.avg_pool(x, 3, stride=1, padding=1),
            lambda: o.resize(x, (3, 8)),
            lambda: x @ self.constant(x.shape[3], 4) / 2,
            lambda: o.tanh(x) @ o.permute_dims(o.sigmoid(x), (0, 1, 3, 2)) / x.shape[3],
        )()


def build(ops, seed, *inputs):
    """The outputs of network `seed`, for two inputs of SHAPE."""
    b = Builder(ops, seed, inputs)
    steps = [b.convolution] * 3 + [b.rearrangement] * 2
    steps += [b.affine, b.binary, b.activation, b.norm, b.reduction, b.image, b.block, b.branches]
    for _ in range(b.random.randint(2, 12)):
        y = b.pick(*steps)(b.pick(*[b.values[-1]] * 8, *b.values))
        if y.size < 5000:
            b.values.append(y)
    return [b.values[-1], *(b.pick(*b.values) for _ in range(b.pick(0, 1, 3)))]
