"""How the CUDA driver shares a GPU with other libraries. tests/cuda covers several cards."""

import numpy as np
import pytest

import mtlconv
from mtlconv import _core
from support import DEVICES, run_python, run_script


@pytest.fixture
def cuda():
    names = [name for name in DEVICES if name.startswith("cuda")]
    return names[-1] if names else pytest.skip("needs an NVIDIA GPU")


@pytest.fixture
def torch(cuda):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    with torch.cuda.device(cuda):
        # Loading a kernel may wait for the device, which would hide a lack of order.
        torch.cuda._sleep(1)
        torch.zeros(64, 64, device=cuda).fill_(1)
        yield torch


def test_only_the_device_in_use_gets_a_context(cuda):
    """A stray call makes a context current, so one card is enough to see it."""
    script = f"""
        import ctypes
        from mtlconv import _core
        driver = ctypes.CDLL("libcuda.so.1")

        def contexts():
            count, flags, active = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
            current = ctypes.c_void_p()
            assert driver.cuCtxGetCurrent(ctypes.byref(current)) == 0 and not current.value
            assert driver.cuDeviceGetCount(ctypes.byref(count)) == 0
            for i in range(count.value):
                driver.cuDevicePrimaryCtxGetState(i, ctypes.byref(flags), ctypes.byref(active))
                if active.value:
                    yield i

        mtlconv.devices()
        assert list(contexts()) == []
        layer, x = mtlconv.Depthwise([[2]]), mtlconv.to_device(np.ones((8, 8)))
        assert (layer(x).numpy() == 2).all()
        assert _core.time(x.device, lambda: layer(x)) > 0
        del layer, x
        mtlconv.synchronize()
        assert list(contexts()) == [{cuda.partition(":")[2] or 0}]
    """
    run_script(script, cuda)


def test_the_default_stream_works_during_timing_and_comes_first(cuda, torch):
    source = torch.zeros(64, 64, device=cuda)
    layer, x = mtlconv.Depthwise([[2]], device=cuda), mtlconv.from_dlpack(source, copy=False)
    results = [layer(x)]

    def enqueue():
        results.append(layer(x))
        torch.cuda._sleep(10**8)
        source.fill_(3)

    assert _core.time(cuda, enqueue) > 0
    assert (results[1].numpy() == 6).all()


def test_ordinary_work_follows_the_default_stream(cuda, torch):
    source = torch.zeros(64, 64, device=cuda)
    layer, x = mtlconv.Depthwise([[2]], device=cuda), mtlconv.from_dlpack(source, copy=False)
    layer(x)
    _core.time(cuda, lambda: layer(x))
    torch.cuda._sleep(10**8)
    source.fill_(3)
    np.testing.assert_array_equal(layer(x).numpy(), 6)


def test_the_ptx_that_later_gpus_compile(cuda, monkeypatch):
    monkeypatch.setenv("CUDA_FORCE_PTX_JIT", "1")
    assert "All passed" in run_python("-m", "mtlconv", "check", "--device", cuda).stdout
    # Each launch may start before the last has ended, and must wait for it.
    script = """
        shift = np.roll(np.eye(64), 1, 0).reshape(64, 1, 1, 64)
        x = np.arange(32 * 32 * 64).reshape(1, 32, 32, 64) % 1000
        for dtype in "float32", "float16":
            layer, y = mtlconv.Conv2d(shift, dtype=dtype), mtlconv.to_device(x, dtype)
            for _ in range(64 * 8):
                y = layer(y)
            assert (y.numpy() == x).all()
    """
    run_script(script, cuda)
