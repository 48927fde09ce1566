"""The library inside a process: import, threads, fork, Ctrl-C and exit."""

import os
import threading

import numpy as np
import pytest

import mtlconv
from mtlconv._cases import Trial
from support import EMULATED, assert_right, run_python, run_script, scaled, small_case


@pytest.mark.skipif(not os.path.exists("/proc/self/task"), reason="needs Linux's /proc")
def test_importing_is_light_and_opens_no_device():
    script = """
import os, sys, numpy
modules, threads = set(sys.modules), len(os.listdir("/proc/self/task"))
import mtlconv
assert len(os.listdir("/proc/self/task")) == threads
maps = open("/proc/self/maps").read()
assert "libcuda." not in maps and "libOpenCL" not in maps
added = {name.partition(".")[0] for name in set(sys.modules) - modules}
assert added <= {"mtlconv", "__future__"}, added
"""
    run_python("-c", script, device="no such device")


def test_the_environment_names_the_default_device(device):
    run_script(f"assert mtlconv.to_device([[1]]).device == {device!r}", device)


def test_a_bad_default_device_is_an_error():
    with pytest.raises(AssertionError, match=r"ValueError: .*tpu"):
        run_script("mtlconv.depthwise([[1]], [[1]])", "tpu")


def test_any_number_of_threads_gives_the_result(op):
    trial = Trial(small_case(op, x=(2, 70, 61, 5)))
    layer, before = trial.layer(device="cpu"), mtlconv.get_num_threads()
    try:
        for count in 1, 3, 16, 2:
            mtlconv.set_num_threads(count)
            assert mtlconv.get_num_threads() == count
            assert_right(trial, layer(trial.x))
    finally:
        mtlconv.set_num_threads(before)


def test_omp_num_threads_sizes_the_pool(monkeypatch):
    def threads(value, first=""):
        monkeypatch.setenv("OMP_NUM_THREADS", value)
        return int(run_script(f"{first}\nprint(mtlconv.get_num_threads())").stdout)

    assert [threads(value) for value in ("1", " 37,2", "9" * 30)] == [1, 37, 1024]
    assert threads("1", "mtlconv.set_num_threads(5)") == 5
    assert threads("") == threads("0") == threads("-3") == threads("many") <= os.cpu_count()


def test_eight_threads_from_a_cold_start(device):
    calls, size = (scaled(6), 8) if device in EMULATED else (200, 32)
    run_script(
        f"""
        import threading
        from concurrent.futures import ThreadPoolExecutor

        w = np.random.default_rng(0).standard_normal((8, 3, 3, 8), np.float32)
        shared = mtlconv.Conv2d(w, padding=1)
        start = threading.Barrier(8)

        def work(seed):
            own = mtlconv.ConvTranspose2d(w + seed, stride=2)
            x = np.random.default_rng(seed).standard_normal((1, {size}, {size}, 8), np.float32)
            results = []
            for call in range({calls}):
                part = x[:, :, call % 5 :] + call
                y = own(shared(mtlconv.to_device(part) if call % 2 else part))
                results.append(hash(np.asarray(mtlconv.depthwise(y, w[0])).tobytes()))
            return results

        with ThreadPoolExecutor(8) as pool:
            together = list(pool.map(lambda seed: (start.wait(), work(seed))[1], range(8)))
        assert together == [work(seed) for seed in range(8)]
        """,
        device,
    )


def test_other_threads_run_during_a_call():
    x, w = np.ones((256, 256, 4), np.float32), np.ones((101, 101), np.float32)
    out = np.zeros_like(x)
    worker = threading.Thread(
        target=lambda: mtlconv.depthwise(x, w, padding="same", out=out, device="cpu")
    )
    worker.start()
    seen_half_done = False
    while worker.is_alive():
        seen_half_done |= 0 < np.count_nonzero(out[::8, ::8, 0]) < 32 * 32
    assert seen_half_done


def test_after_fork(device):
    run_script(
        f"""
        import os, signal

        x, w = np.ones((1, 40, 40, 16), np.float32), np.ones((16, 3, 3, 16))
        mtlconv.set_num_threads(2)
        on_cpu, layer = mtlconv.Conv2d(w, device="cpu"), mtlconv.Conv2d(w, precision="strict")
        expected = on_cpu(x)
        queued = layer(mtlconv.to_device(x[:, :4, :4]))
        if os.fork() == 0:
            signal.alarm(60)
            assert (on_cpu(x) == expected).all()
            for use in (lambda: layer(x), queued.numpy) if {device != "cpu"} else ():
                try:
                    use()
                except mtlconv.DeviceError as error:
                    assert "spawn" in str(error), error
                else:
                    raise AssertionError("a GPU ran after fork")
        else:
            assert os.wait()[1] == 0
            assert (queued.numpy() == 144).all()
        """,
        device,
    )


@pytest.mark.unsanitized
def test_fork_while_other_threads_are_in_the_same_layer():
    run_script(
        """
        import os, signal, threading

        layer = mtlconv.Depthwise(np.ones((1, 1)))
        images = [np.ones((1, width), np.float32) for width in range(1, 50)]

        def spin():
            while True:
                for image in images:
                    layer(image)

        for _ in range(2):
            threading.Thread(target=spin, daemon=True).start()
        for _ in range(100):
            if os.fork() == 0:
                signal.alarm(20)
                os._exit(0 if layer([[3]]) == 3 else 1)
            assert os.wait()[1] == 0
        """
    )


def test_exit_with_work_queued_and_a_daemon_thread_busy(device):
    result = run_script(
        """
        import threading

        layer = mtlconv.Depthwise(np.full((3, 3), 1 / 9), padding=1)
        x = np.ones((8, 8, 4), np.float32)
        started = threading.Event()

        def spin():
            while True:
                layer(x)
                started.set()

        threading.Thread(target=spin, daemon=True).start()
        started.wait()
        adopted = mtlconv.from_dlpack(x)
        queued = mtlconv.to_device(x)
        capsule = adopted.__dlpack__()
        for _ in range(20):
            queued = layer(queued)
        """,
        device,
    )
    # Metal announces its validation layers there.
    assert all("Validation Enabled" in line for line in result.stderr.splitlines()), result.stderr


def test_ctrl_c_is_answered_within_a_second(device, op):
    if device in EMULATED:
        pytest.skip("an emulated GPU's launches are not short")
    run_script(
        f"""
        import signal, time

        x = np.ones((1, 1500, 1500, 4), np.float32)
        w = np.ones((301, 301) if {op == "depthwise"} else (4, 151, 151, 4), np.float32)
        mtlconv.synchronize()  # Opens the device.
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        pressed = time.monotonic() + 0.3
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        try:
            while True:
                mtlconv.{op}(x, w)
        except KeyboardInterrupt:
            assert time.monotonic() - pressed < 1
        assert mtlconv.depthwise([[2]], [[3]]) == 6
        """,
        device,
    )
