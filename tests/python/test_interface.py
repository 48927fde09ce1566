"""Valid and invalid arguments at random: a call is right, or raises a documented error."""

import random

import numpy as np
import pytest

import mtlconv
from mtlconv._cases import Trial
from mtlconv._layers import LAYERS
from support import assert_right, assert_same, small_case, some_cases
from test_arrays import DISGUISES
from test_ops import in_layout

NONSENSE = ["", "?", "\udc80", b"1", 1j, object(), {}, [None, None], ((1, 2), "ab"), len]
BAD_COUNTS = [-1, 1.0, 2**31, 2**63, -(2**63), (1,), (1, 2, 3), None, np.ones(2), *NONSENSE]
BAD_ARRAYS = [np.ones((1,) * 6), np.ones((0, 0)), np.ones(3, complex), [[1], []], *NONSENSE]
# Nothing here is valid for any case.
INVALID = {
    "x": [None, 1.0, np.broadcast_to(1, (1, 2**20, 2**20, 1)), *BAD_ARRAYS],
    "w": [None, 1.0, np.broadcast_to(1, (2**20, 3, 3, 2**20)), *BAD_ARRAYS],
    "b": [np.broadcast_to(1, 2**40), np.ones(0), *BAD_ARRAYS],
    "residual": [1.0, np.broadcast_to(1, (2**30, 3, 3, 4)), *BAD_ARRAYS],
    "out": [1.0, *BAD_ARRAYS],
    "stride": [0, *BAD_COUNTS],
    "dilation": [0, *BAD_COUNTS],
    "padding": BAD_COUNTS,
    "output_padding": BAD_COUNTS,
    "groups": [0, *BAD_COUNTS],
    "multiplier": [0, *BAD_COUNTS],
    "padding_mode": [None, 0, *NONSENSE],
    "activation": [(), ("relu", 1), ("prelu", []), ("prelu", None), ("clamp", 1, 0), *NONSENSE],
    "layout": [None, 0, *NONSENSE],
    "weights_layout": [0, *NONSENSE],
    "dtype": [int, "float64", ">f4", *NONSENSE],
    "precision": [None, 0, "STRICT", *NONSENSE],
    "device": [0, "cpu:-1", "cpu:x", "cuda:" + "9" * 30, "cpu\0", *NONSENSE],
}


def valid_arguments(rng, trial, device):
    def disguised(array):
        return None if array is None else rng.choice([np.asarray, *DISGUISES.values()])(array)

    def placed(array):
        as_tensor = array is not None and rng.random() < 0.4
        return mtlconv.to_device(array, device=device) if as_tensor else disguised(array)

    def moved(array):
        return array if array is None or layout == "NHWC" else array.transpose(0, 3, 1, 2)

    layout = rng.choice(["NHWC", "NCHW"])
    weights_layout = rng.choice(["litert", "torch", "keras", "mlx"])
    w = in_layout(trial.case, trial.w, weights_layout)
    x, out = placed(moved(trial.x)), None
    if rng.random() < 0.4:
        out = moved(np.full(trial.case.y, np.nan, trial.case.dtype))
        out = mtlconv.to_device(out, device=device) if isinstance(x, mtlconv.Tensor) else out
    arrays = {"x": x, "w": placed(w), "b": disguised(trial.b), "out": out}
    dtype = rng.choice([None, trial.case.dtype, np.dtype(trial.case.dtype)])
    return trial.options(
        **arrays,
        residual=placed(moved(trial.residual)),
        dtype=dtype,
        device=device,
        precision=rng.choice(["default", "strict", "fast"]),
        layout=layout,
        weights_layout=weights_layout,
    )


def run(rng, op, arguments):
    if rng.random() < 0.5:
        return getattr(mtlconv, op)(**arguments)
    options = dict(arguments)
    operands = {name: options.pop(name) for name in ("x", "residual", "out")}
    return LAYERS[op](**options)(**operands)


def test_random_calls(device, op):
    for case in some_cases(op, 150):
        rng, trial = random.Random(case.seed), Trial(case)
        arguments = valid_arguments(rng, trial, device)
        for name in rng.choices(sorted(arguments), k=20):
            value = rng.choice(INVALID[name])
            try:
                run(rng, op, arguments | {name: value})
            except (ValueError, TypeError) as error:
                assert str(error).startswith(f"{op}: "), (name, value)
            else:
                raise AssertionError(f"{name}={value!r} was accepted in {case}")
        y = run(rng, op, arguments)
        channel_axis = arguments["layout"].index("C")
        assert_right(trial, np.moveaxis(np.asarray(y), channel_axis, 3))
        assert arguments["out"] is None or arguments["out"] is y
        assert_same(
            mtlconv.from_slices(mtlconv.to_slices(y, device=device), y.shape[3], device=device),
            np.asarray(y),
        )


def test_the_rest_of_the_interface_refuses_the_same_things(device):
    x = np.ones((2, 7, 6, 5), np.float32)
    layer = Trial(small_case("conv2d")).layer(device=device)
    shapes = [(), (5,), (2, 7, 6, 4), (-1, 7, 6, 5), (2**62, 7, 6, 5), (2.0, 7, 6, 5), x, *NONSENSE]
    invalid = INVALID | {
        "shape": [None, 3, *shapes],
        "s": INVALID["x"],
        "channels": [0, 4, 9, *BAD_COUNTS],
        "n": [0, *BAD_COUNTS],
        "obj": [None, np.ones(2, complex), *NONSENSE],
    }
    storage = {"dtype": None, "device": device}
    calls = [
        (mtlconv.to_slices, {"x": x} | storage),
        (mtlconv.from_slices, {"s": np.ones((2, 7, 6, 2, 4)), "channels": 5} | storage),
        (lambda **arguments: mtlconv.to_device(x, **arguments), storage),
        (mtlconv.from_dlpack, {"obj": x, "device": device}),
        (mtlconv.synchronize, {"device": device}),
        (mtlconv.set_num_threads, {"n": mtlconv.get_num_threads()}),
        (layer.output_shape, {"shape": x.shape}),
        *((ask, {"shape": x.shape} | storage) for ask in (layer.kernels, layer.plan, layer.tune)),
    ]
    for function, arguments in calls:
        for name in arguments:
            for value in invalid[name]:
                with pytest.raises((ValueError, TypeError), match=r"^\w+: "):
                    function(**arguments | {name: value})
        function(**arguments)
