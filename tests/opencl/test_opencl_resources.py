"""Running out of memory and Ctrl-C, on a device that is the CPU."""

import pytest

import mtlconv
from support import run_script

pytestmark = pytest.mark.skipif(
    dict(mtlconv._core.device_info("opencl"))["type"] != "CPU",
    reason="a GPU has its own memory and clock",
)


@pytest.mark.parametrize(("limit", "field"), [("RLIMIT_AS", 0), ("RLIMIT_DATA", 5)])
def test_memory_may_run_out_at_any_step(monkeypatch, limit, field):
    """Weights, uploads, conversions and results all fail in turn."""
    # Otherwise glibc keeps large freed blocks, and a call may fit in those.
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "131072")
    run_script(
        f"""
        import itertools, os, resource

        os.environ["MTLCONV_POOL_MB"] = "0"
        x, w = np.ones((1, 10**6, 3, 3), np.float32), np.ones((10**6, 1, 3, 3), np.float32)
        options = dict(layout="NCHW", dtype="float32")
        calls = [
            lambda: mtlconv.depthwise(x, w, **options) / 9,
            lambda: mtlconv.to_device(mtlconv.to_device(x), "float16").numpy(),
            lambda: mtlconv.conv_transpose2d(x[0, 0, :2, :2], [[[[1]]]], stride=4000)[::4000, 0],
        ]
        mtlconv.set_num_threads(1)  # glibc aborts if a new thread has no room for its variables.
        limit = resource.{limit}
        _, hard = resource.getrlimit(limit)
        for call in calls:
            call()  # The driver's compiler needs memory too.
            for step in itertools.count(1):
                pages = int(open("/proc/self/statm").read().split()[{field}])
                resource.setrlimit(limit, (pages * resource.getpagesize() + step * 2**24, hard))
                try:
                    y = call()
                    break
                except MemoryError:
                    pass
                finally:
                    resource.setrlimit(limit, (hard, hard))
                assert mtlconv.to_device([[3]]).numpy() == 3
            assert step > 1 and (y == 1).all()
        """,
        "opencl",
    )


@pytest.mark.parametrize(
    "call",
    ["layer(x)", "layer(tensor)", "layer.tune(x.shape)", "_core.time(None, lambda: layer(tensor))"],
)
def test_little_runs_after_ctrl_c(call):
    run_script(
        f"""
        import os, signal, time
        from mtlconv import _core

        layer = mtlconv.Conv2d(np.ones((256, 7, 7, 256), np.float32), kernel="direct_2x1")
        x = np.ones((1, 256, 256, 256), np.float32)
        tensor = mtlconv.to_device(x)
        layer.plan(x.shape)
        # Counted in the CPU's time, which a busy machine does not stretch.
        signal.signal(signal.SIGPROF, signal.default_int_handler)
        pressed = time.process_time() + 1
        signal.setitimer(signal.ITIMER_PROF, 1)
        try:
            while True:
                {call}
        except KeyboardInterrupt:
            assert mtlconv.to_device([[3]]).numpy() == 3
        assert time.process_time() - pressed < os.cpu_count()
        """,
        "opencl",
    )
