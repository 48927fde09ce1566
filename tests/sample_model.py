"""A small network with every kind of op, of which tests/python/data has a saved copy."""

import numpy as np

import mtlconv
import numpy_ops

SHAPES = (1, 3, 8, 8), (1, 4)


def network(ops, x, gains):
    def weights(*shape):
        return np.sin(np.arange(np.prod(shape))).reshape(shape).astype(np.float32) / 3

    def convolve(x, w, transposed=False, **given):
        options = {"stride": 1, "padding": 0, "groups": 1, "layout": "NHWC"} | given
        if ops is numpy_ops:
            return ops.convolve(x, w, weights(len(w)), transposed=transposed, **options)
        function = mtlconv.conv_transpose2d if transposed else mtlconv.conv2d
        return function(x, w, weights(len(w)), weights_layout="litert", **options)

    x = convolve(x, weights(4, 3, 3, 3), padding=1, layout="NCHW", activation="hardswish")
    x = ops.permute_dims(x, (0, 2, 3, 1))
    x = ops.leaky_relu(convolve(x, weights(4, 3, 3, 1), padding=1, groups=4) + x, weights(4))
    small = ops.where(ops.greater(gains, 0), ops.max_pool(x, 3, stride=2, padding=1) * gains, -1)
    grown = convolve(small, weights(2, 2, 2, 4), transposed=True, stride=2)
    x = ops.concat([grown, ops.resize(small, (8, 8))[..., ::-2]], axis=-1)
    x = ops.layer_norm(ops.pad(x, ((0, 0), (1, 0), (0, 1), (0, 0)), "reflect"), weights(4), eps=0.1)
    rows = ops.mean(x, axis=2)
    return ops.softmax(rows @ ops.permute_dims(rows, (0, 2, 1))), x


def traced(**options):
    return mtlconv.trace(lambda x, gains: network(mtlconv.ops, x, gains), **options)


def inputs():
    return [np.cos(np.arange(np.prod(s), dtype=np.float32) * 2).reshape(s) for s in SHAPES]


def assert_results(results, tolerance=1e-5):
    expected = network(numpy_ops, *(x.astype(float) for x in inputs()))
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=0, atol=tolerance)
