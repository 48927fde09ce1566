"""What a call allocates, and that nothing accumulates. These see the host's memory."""

import sys
import textwrap

import pytest

from support import EMULATED, IMPORTS, each_gpu, run_python, run_script

pytestmark = pytest.mark.unsanitized

# On Linux the peak is inherited through exec but not through fork. Metal fails in a forked child.
PREAMBLE = """
import os, resource, sys
if sys.platform == "linux" and os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))

def peak():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
"""


def growth(setup, work, device="cpu"):
    """The megabytes by which `work` raises the peak."""
    steps = textwrap.dedent(setup), "before = peak()", textwrap.dedent(work)
    script = "\n".join([PREAMBLE, IMPORTS, *steps, "print(peak() - before)"])
    return float(run_python("-c", script, device=device).stdout)


@pytest.mark.parametrize(
    ("call", "result"),
    [
        ("depthwise(x, np.ones((5, 5)), padding=2)", 64),
        ("depthwise(x, np.ones((5, 5)), padding=2, stride=4, padding_mode='reflect')", 4),
        ("depthwise(x, np.ones((3, 3)), padding=1, out=out)", 0),
        ("conv2d(x, np.ones((4, 7, 7, 16)), padding=3, stride=2)", 4),
        ("conv_transpose2d(x, np.ones((1, 4, 4, 16)), stride=2, padding=1)", 16),
    ],
)
def test_a_call_allocates_only_its_result(call, result):
    setup = "x = np.ones((1, 1000, 1000, 16), np.float32); out = x + 1; mtlconv.set_num_threads(2)"
    assert 0.9 * result <= growth(setup, f"y = mtlconv.{call}") < result + 8


def test_a_wide_stride_needs_memory_in_proportion_to_its_result(device):
    setup = """
        layer = mtlconv.ConvTranspose2d(np.ones((1, 1, 4096, 1)), stride=(1, 1024))
        layer(np.ones((1, 8)))
    """
    work = "assert layer(np.ones((1, 5160))).nbytes == 21_147_648"
    assert growth(setup, work, device) < (200 if device in EMULATED else 80)


@pytest.mark.parametrize("scaled", ["batch", "rows", "columns"])
def test_ten_times_the_size_needs_memory_in_proportion(op, scaled):
    shape = [1, 112, 112, 64]
    shape[["batch", "rows", "columns"].index(scaled)] *= 10
    setup = f"x = np.ones({shape}, np.float32); mtlconv.set_num_threads(2)"
    w = (3, 3, 64) if op == "depthwise" else (64, 3, 3, 64)
    assert 30 < growth(setup, f"y = mtlconv.{op}(x, np.ones({w}), padding='same')") < 40


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
def test_memory_may_run_out_at_any_step(op):
    """Converting, packing and allocating the result all fail in turn."""
    run_script(
        f"""
        import itertools, resource

        x = np.ones((1, 300, 20, 30))
        w = np.ones((300, 1, 41, 41) if {op == "depthwise"} else (300, 300, 3, 3))
        mtlconv.{op}([[1]], [[[[1]]]], device="cpu")
        mtlconv.set_num_threads(1)  # glibc aborts if a new thread has no room for its variables.
        _, hard = resource.getrlimit(resource.RLIMIT_AS)
        for step in itertools.count():
            size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (size + step * 300_000, hard))
            try:
                y = mtlconv.{op}(x, w, padding="same", layout="NCHW")
                break
            except MemoryError:
                continue
            finally:
                resource.setrlimit(resource.RLIMIT_AS, (hard, hard))
        assert step > 5
        assert (y == mtlconv.{op}(x, w, padding="same", layout="NCHW")).all()
        """
    )


@each_gpu
def test_queued_work_keeps_little_more_than_the_pool_alive(gpu):
    if gpu.startswith("cuda"):
        pytest.skip("its memory is not the host's")
    setup = """
        os.environ["MTLCONV_POOL_MB"] = "16"
        spread = mtlconv.ConvTranspose2d(np.ones((4, 1, 1, 4)), stride=(1, 2))
        x = mtlconv.to_device(np.ones((1, 1000, 600, 4), np.float32))
        spread(x).numpy()
    """
    work = """
        for _ in range(20):
            y = spread(x)  # 19 MB, which the pool cannot keep.
        mtlconv.synchronize()
    """
    assert growth(setup, work, gpu) < 80


def test_memory_stays_flat_over_changing_shapes(device):
    calls = 4000 if device in EMULATED else 100_000
    setup = """
        w = np.ones((4, 3, 3, 4), np.float32)
        layers = [mtlconv.Conv2d(w, padding=1), mtlconv.Depthwise(w[0], padding=1)]
        layers.append(mtlconv.ConvTranspose2d(w))
        pixels = np.ones(10**5, np.float32)

        def run(calls):
            for call in calls:
                shape = 1 + call % 5, 1 + call % 23, 1 + call % 47, 4
                x = pixels[: shape[0] * shape[1] * shape[2] * 4].reshape(shape)
                if call % 4 == 3:
                    mtlconv.conv2d(mtlconv.from_dlpack(x), w, padding=1).__dlpack__()
                else:
                    np.asarray(layers[call % 4](mtlconv.to_device(x) if call % 3 else x))
    """
    warm = textwrap.dedent(setup) + f"run(range({calls // 4}))"
    assert growth(warm, f"run(range({calls // 4}, {calls}))", device) < 4
