"""Choices that were made elsewhere: a stored tuning, and a kernel that only NVIDIA's build has."""

import pickle

import numpy as np
import pytest
from standin import in_fresh_python

import mtlconv

LEFT_OUT, RETIRED = "depthwise_pair_3x3_4x4", "depthwise_3x3_4x4"
X, W = np.ones((1, 8, 8, 4), np.float32), np.ones((3, 3, 4), np.float32)
LAYER = """
x, w = np.ones((1, 8, 8, 4), np.float32), np.ones((3, 3, 4), np.float32)
layer = mtlconv.Depthwise(w)
"""


def test_a_stored_tuning_is_checked_but_not_timed(tmp_path):
    cache = {"MTLCONV_CACHE_DIR": tmp_path}
    kernel = in_fresh_python(LAYER + "print(layer.tune(x.shape).kernel)", **cache).strip()
    script = f"""
assert not layer.plan(x.shape, device="cpu").tuned
plan = layer.plan(x.shape)
assert (plan.kernel, plan.tuned) == ({kernel!r}, True)
assert count("dispatches") == 2  # The checks, with and without a residual.
"""
    in_fresh_python(LAYER + script, **cache)
    script = f"""
with pytest.warns(RuntimeWarning, match="{kernel} .* is dropped"):
    assert not layer.plan(x.shape).tuned and (layer(x) == 9).all()
"""
    in_fresh_python(LAYER + script, STANDIN_WRONG_KERNEL=f"{kernel}_f32", **cache)
    in_fresh_python(
        LAYER + "assert not layer.plan(x.shape).tuned", STANDIN_GPU="no-matrix", **cache
    )


@pytest.mark.parametrize("kernel", [LEFT_OUT, RETIRED])
def test_a_layer_forced_to_a_left_out_kernel_warns_once_and_is_planned(kernel):
    layer = mtlconv.Depthwise(W, kernel=kernel)
    with pytest.warns(RuntimeWarning, match=f"leaves out kernel='{kernel}'") as caught:
        assert (layer(X) == 9).all() and (layer(X[:, :5].astype(np.float16)) == 9).all()
        assert layer.plan(X.shape) == mtlconv.Depthwise(W).plan(X.shape)
        assert layer.tune(X.shape).tuned
    assert len(caught) == 1
    with pytest.raises(ValueError, match="must be one of"):
        mtlconv.Depthwise(W, kernel=kernel + "0")(X)


@pytest.mark.parametrize("device", [None, "metal"])
def test_a_stored_layer_forced_to_it_warns_as_it_opens(device):
    stored = pickle.dumps(mtlconv.Depthwise(W, kernel=LEFT_OUT, device=device))
    with pytest.warns(RuntimeWarning, match=f"forces kernel='{LEFT_OUT}'"):
        layer = pickle.loads(stored)
    assert (layer(X) == 9).all()


def test_unpickling_opens_no_gpu():
    script = """
import pickle
kernels = None, "depthwise_general"
layers = pickle.loads(pickle.dumps([mtlconv.Depthwise(w, kernel=kernel) for kernel in kernels]))
assert count("live_objects") == 0
assert layers[1].plan(x.shape).kernel == "depthwise_general" and count("live_objects") > 0
"""
    in_fresh_python(LAYER + script)
