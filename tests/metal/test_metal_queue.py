"""How work reaches the GPU: few commits, recycled buffers, short launches and small GPUs."""

import time

import numpy as np
import pytest
from standin import count, in_fresh_python

import mtlconv
from mtlconv._cases import Trial
from support import assert_right, small_case

CHAIN = """
x = np.random.default_rng(0).standard_normal((1, 6, 6, 16), np.float32)
shift, swap = np.zeros((3, 3)), np.eye(16)[::-1].reshape(16, 1, 1, 16)
shift[1, 0] = 1
layers = [mtlconv.Depthwise(shift, padding=1, padding_mode="wrap"), mtlconv.Conv2d(swap)]
expected = np.roll(x, 25, axis=2)[..., ::-1]
def chain():
    tensor = mtlconv.to_device(x, device="metal")
    for layer in layers * 25:
        tensor = layer(tensor)
    return tensor
assert (chain().numpy() == expected).all()
"""


def test_a_warm_chain_of_50_layers_makes_few_commits_one_wait_and_no_buffer():
    in_fresh_python(
        CHAIN
        + """
commits, waits, buffers = count("commits"), count("waits"), count("buffers")
y = chain()
assert count("waits") == waits
assert (y.numpy() == expected).all()
assert count("commits") - commits <= 3
assert count("waits") - waits == 1
assert count("buffers") == buffers
"""
    )


def test_a_streams_frame_is_one_launch_and_no_buffer():
    in_fresh_python(
        """
w, frame = np.ones((8, 3, 8)), mtlconv.to_device(np.ones((2, 1, 8), np.float32), device="metal")
for layer in (
    mtlconv.Conv1d(w, dilation=4, padding="causal", activation="gelu"),
    mtlconv.Depthwise1d(w[0], stride=2),
    mtlconv.ConvTranspose1d(w, stride=2),
):
    stream = layer.stream()
    for _ in range(5):
        stream(frame).numpy()
    launches, buffers = count("dispatches"), count("buffers")
    for _ in range(30):
        stream(frame).numpy()
    assert (count("dispatches") - launches, count("buffers")) == (30, buffers)
"""
    )


def test_channels_first_depthwise_is_one_launch():
    layer = mtlconv.Depthwise1d(np.ones((6, 1, 4)), padding="causal", layout="NCL", device="metal")
    x = mtlconv.to_device(np.ones((2, 6, 37), np.float32), device="metal")
    assert layer(x).numpy().max() == 4
    launches = count("dispatches")
    layer(x).numpy()
    assert count("dispatches") - launches == 1


def test_a_warm_model_makes_one_wait_and_no_buffer():
    """Its first result is finished some command buffers before its second."""
    in_fresh_python(
        """
import sample_model
def function(x, gains):
    rows, x = sample_model.network(mtlconv.ops, x, gains)
    for _ in range(100):
        x = x[:, ::-1]
    return rows, x
model = mtlconv.trace(function, device="metal")
model(*sample_model.inputs())
before = {name: count(name) for name in ("waits", "buffers", "dispatches")}
sample_model.assert_results(model(*sample_model.inputs()))
made = {name: count(name) - before[name] for name in before}
assert made == {"waits": 1, "buffers": 0, "dispatches": model.plan(*sample_model.SHAPES).launches}
"""
    )


def test_a_model_reports_a_failed_frame_and_runs_the_next():
    in_fresh_python(
        """
import sample_model
model = sample_model.traced(device="metal")
model.plan(*sample_model.SHAPES)
os.environ["STANDIN_FAIL_COMMANDS"] = "1"
with pytest.raises(mtlconv.DeviceError, match="failed"):
    model(*sample_model.inputs())
del os.environ["STANDIN_FAIL_COMMANDS"]
sample_model.assert_results(model(*sample_model.inputs()))
"""
    )


@pytest.mark.parametrize("calls", [1, 5, 50])
def test_work_that_is_left_alone_starts(calls):
    layer = mtlconv.Depthwise([[2]], device="metal")
    y = mtlconv.to_device(np.ones((1, 1), np.float32), device="metal")
    layer(y).numpy()
    waits = count("waits")
    for _ in range(2):  # The second time, the GPU is busy.
        for _ in range(calls):
            y = layer(y)
        deadline = time.monotonic() + 10
        while count("uncommitted") and time.monotonic() < deadline:
            time.sleep(0.001)
        assert count("uncommitted") == 0 and count("waits") == waits
    assert y.numpy() == 4.0**calls


def test_an_upload_never_takes_a_buffer_that_queued_work_still_uses():
    in_fresh_python(
        CHAIN
        + """
results = []
for _ in range(5):
    results.append(chain())
    others = [mtlconv.to_device(x * np.nan, device="metal") for _ in range(4)]
assert all((y.numpy() == expected).all() for y in results)
"""
    )


def test_results_are_right_in_pooled_buffers_full_of_nan():
    in_fresh_python("""
        from mtlconv._cases import Trial
        from support import OPS, assert_right, call, some_cases

        for trial in (Trial(case) for op in OPS for case in some_cases(op, 60)):
            call(trial, device="metal")
            arrays = [trial.x, trial.w, np.empty(trial.case.y, trial.case.dtype)] * 3
            nans = [mtlconv.to_device(np.full_like(a, np.nan), device="metal") for a in arrays]
            del nans
            buffers = count("buffers")
            assert_right(trial, call(trial, device="metal"))
            assert count("buffers") == buffers
    """)


def test_the_pool_and_the_live_objects_are_bounded():
    in_fresh_python(
        """
        layer = mtlconv.Depthwise([[2]], device="metal")
        for width in range(1, 40_000, 97):
            y = layer(mtlconv.to_device(np.ones((1, width), np.float32), device="metal"))
            if width % 3:
                assert (y.numpy() == 2).all()
            assert count("live_bytes") < 2**21 and count("live_objects") < 600
        """,
        MTLCONV_POOL_MB=1,
    )


def test_a_long_queue_that_nobody_reads_is_bounded():
    layer = mtlconv.Depthwise([[1]], device="metal")
    x = mtlconv.to_device(np.ones((1, 1), np.float32), device="metal")
    y = layer(x)
    before = count("live_objects")
    for _ in range(10_000):
        layer(x, out=y)
    assert count("live_objects") - before < 100
    assert y.numpy() == 1


@pytest.mark.parametrize(
    ("op", "weights"),
    [
        ("depthwise", (301, 301)),
        ("conv2d", (4, 151, 151, 4)),
        ("conv_transpose2d", (4, 151, 151, 4)),
    ],
)
@pytest.mark.parametrize("call", ["layer(x)", "time('metal', lambda: layer(x))"])
def test_long_work_is_split_for_the_watchdog(op, weights, call):
    in_fresh_python(f"""
        from mtlconv._core import time
        from mtlconv._layers import LAYERS

        x, w = np.ones((1, 1500, 1500, 4), np.float32), np.ones({weights}, np.float32)
        layer = LAYERS[{op!r}](w, padding="same", device="metal")
        layer.plan(x.shape)
        os.environ["STANDIN_LAST_GROUPS"] = "0"
        x = mtlconv.to_device(x, device="metal")
        {call}
        seconds_at_the_peak_of_an_m1 = x.size * 301**2 / 1.3e12
        longest_share = count("most_threads_in_a_commit") / count("threads")
        assert longest_share * seconds_at_the_peak_of_an_m1 < 0.03, longest_share
    """)


def test_ctrl_c_stops_long_work_after_a_few_launches():
    in_fresh_python("""
        import signal

        x = np.ones((1, 1500, 1500, 4), np.float32)
        layer = mtlconv.Depthwise(np.ones((301, 301)), padding="same", device="metal")
        layer.plan(x.shape)
        os.environ["STANDIN_LAST_GROUPS"] = "0"
        x = mtlconv.to_device(x, device="metal")
        before = count("commits")
        layer(x).numpy()
        whole = count("commits") - before

        os.environ["STANDIN_LAST_GROUPS"] = "1"
        signal.signal(signal.SIGVTALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
        with pytest.raises(KeyboardInterrupt):
            layer(x)
        interrupted = count("commits") - before - whole
        assert 0 < interrupted < whole / 2, (interrupted, whole)
        del os.environ["STANDIN_LAST_GROUPS"]
        assert mtlconv.depthwise([[2]], [[3]], device="metal") == 6
    """)


@pytest.mark.parametrize("gpu", ["no-matrix", "96-threads", "discrete"])
def test_a_smaller_gpu_runs_every_kernel_that_it_is_offered(gpu):
    in_fresh_python(
        f"""
        from mtlconv._cases import Trial
        from support import OPS, assert_right, call, some_cases

        seen = set()
        for trial in (Trial(case) for op in OPS for case in some_cases(op, 200)):
            assert_right(trial, call(trial, device="metal"))
            for kernel in set(trial.kernels("metal")) - seen:
                assert_right(trial, trial.run("metal", kernel))
                seen.add(kernel)
        assert len(seen) > 30
        assert {gpu!r} == "96-threads" or not any("matrix" in kernel for kernel in seen)
        from mtlconv._check import _conversion_fault
        assert _conversion_fault("metal") is None
        assert (count("shared_bindings") == 0) == ({gpu!r} == "discrete")
        """,
        STANDIN_GPU=gpu,
    )


def test_a_discrete_gpu_copies_in_order_and_keeps_no_staging_buffer():
    in_fresh_python(
        CHAIN
        + """
results = []
for _ in range(3):
    results.append(chain())
    others = [mtlconv.to_device(x * np.nan, device="metal") for _ in range(4)]
assert all((y.numpy() == expected).all() for y in results)
assert layers[0].tune(x.shape).tuned and count("shared_bindings") == 0

for size in 1, 3, 2**24, 2**25 + 1:  # Of a half word, and of several blits.
    array = np.random.default_rng(size).integers(2**14, size=size, dtype=np.uint16)
    assert mtlconv.to_device(array.view(np.float16)).numpy().tobytes() == array.tobytes()
assert count("live_bytes") < 2**20

y = chain()
y.numpy()
os.environ["STANDIN_FAIL_COMMANDS"] = "1"
for copy in y.numpy, lambda: mtlconv.to_device(x):
    with pytest.raises(mtlconv.DeviceError, match="GPU Timeout"):
        copy()
del os.environ["STANDIN_FAIL_COMMANDS"]
assert (y.numpy() == expected).all() and (chain().numpy() == expected).all()
""",
        STANDIN_GPU="discrete",
    )


def test_a_mac_with_two_gpus_lists_the_default_first():
    in_fresh_python(
        """
        from mtlconv._core import device_info

        assert mtlconv.devices() == ["metal", "metal:1", "cpu"]
        models = [dict(device_info(name))["model"] for name in ("metal", "metal:1")]
        assert models == ["Stand-in GPU 1", "Stand-in GPU 2"]
        assert mtlconv.depthwise([[2]], [[3]], device="metal:1") == 6
        """,
        STANDIN_GPU="two",
    )


def test_a_mac_without_a_default_gpu_still_finds_one():
    in_fresh_python("assert mtlconv.devices() == ['metal', 'cpu']", STANDIN_GPU="headless")


def test_the_tuner_reads_the_command_buffers_clock(op):
    trial = Trial(small_case(op))
    layer = trial.layer(device="metal")
    plan = layer.tune(trial.x.shape)
    assert plan.tuned and 0 < plan.seconds < 1
    assert_right(trial, layer(trial.x, residual=trial.residual))


def test_timed_work_is_committed_in_parts_but_not_for_a_pause():
    layer = mtlconv.Depthwise([[2]], device="metal")
    x = mtlconv.to_device(np.ones((1, 1), np.float32), device="metal")
    y = layer(x)
    y.numpy()

    def enqueue():
        for call in range(100):
            layer(x, out=y)
            time.sleep(0.05 if call == 0 else 0)

    commits = count("commits")
    assert mtlconv._core.time("metal", enqueue) > 0
    assert count("commits") - commits == 3


def test_exit_releases_nothing_of_metals_even_with_work_queued():
    assert in_fresh_python(CHAIN + "queued = chain()") == ""
