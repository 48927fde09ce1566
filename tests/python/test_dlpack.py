"""Sharing memory with numpy, PyTorch and MLX."""

import ctypes
import gc
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mtlconv
from support import DEVICES, assert_same, each_gpu, run_script

SHARING = [name for name in DEVICES if not name.startswith("opencl")]
needs_dlpack_1 = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.2.5", reason="needs a numpy that speaks DLPack 1"
)


def counting(*shape, dtype="float32"):
    return np.arange(np.prod(shape), dtype=dtype).reshape(shape)


class Foreign:
    """Hides the type of what it wraps."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Unversioned(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


@pytest.mark.parametrize("wrap", [Foreign, Unversioned])
def test_import_shares(dtype, wrap):
    array = counting(3, 4, dtype=dtype)
    tensor = mtlconv.from_dlpack(wrap(array), copy=False)
    array += 1
    assert tensor.device == "cpu"
    assert_same(tensor, array)
    mtlconv.depthwise(tensor, [[2]], out=tensor)
    assert_same(array, 2 * (counting(3, 4, dtype=dtype) + 1))


def test_import_copies_when_asked(device):
    array = counting(3, 4)
    tensor = mtlconv.from_dlpack(array, copy=True, device=device)
    array += 1
    assert tensor.device == device
    assert_same(tensor, counting(3, 4))


@needs_dlpack_1
@pytest.mark.parametrize(
    ("array", "reason"),
    [
        (counting(3, 4).T, "contiguous"),
        (counting(3, 4)[::-1], "contiguous"),
        (counting(3, 4, dtype="float64"), "float32"),
        (counting(3, 4, dtype="int16"), "float32"),
        (np.frombuffer(counting(3, 4).tobytes(), np.float32).reshape(3, 4), "read-only"),
        (np.frombuffer(bytearray(49), np.float32, offset=1).reshape(3, 4), "aligned"),
    ],
)
def test_import_copies_what_it_cannot_share(array, reason):
    assert_same(mtlconv.from_dlpack(Foreign(array)), array.astype(np.float32))
    with pytest.raises(BufferError, match=f"^from_dlpack: copy is False.*{reason}"):
        mtlconv.from_dlpack(Foreign(array), copy=False)


def test_import_of_other_things():
    assert mtlconv.from_dlpack(np.ones((0, 3, 3, 1), np.float16)).shape == (0, 3, 3, 1)
    with pytest.raises(TypeError, match=r"^from_dlpack: .*list"):
        mtlconv.from_dlpack([1.0])
    with pytest.raises(TypeError, match="complex"):
        mtlconv.from_dlpack(np.ones((2, 2), complex))


def on_a_worker(function):
    """The main thread runs no Python meanwhile, so it cannot be the one to release anything."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: (time.sleep(0.05), function())).result()


@pytest.mark.parametrize("run", [lambda function: function(), on_a_worker], ids=["main", "worker"])
@pytest.mark.parametrize("holder", ["tensor", "capsule", "numpy", "torch", "chain"])
def test_the_producer_lives_as_long_as_its_last_holder(run, holder):
    def chain(tensor):
        for _ in range(20_000):
            tensor = mtlconv.from_dlpack(Foreign(tensor))
        return tensor

    hold = {
        "tensor": mtlconv.from_dlpack,
        "capsule": mtlconv.Tensor.__dlpack__,
        "numpy": np.from_dlpack,
        "chain": chain,
    }.get(holder) or pytest.importorskip(holder).from_dlpack

    def drop():
        array = counting(3, 4).copy()
        alive = weakref.ref(array)
        held = hold(mtlconv.from_dlpack(array))
        del array
        gc.collect()
        assert alive() is not None
        del held
        assert alive() is None

    run(drop)


@pytest.mark.parametrize("device", SHARING)
def test_a_producer_outlives_queued_work_and_no_more(device):
    layer = mtlconv.Depthwise([[2]], device=device)

    def drop():
        producer = Unversioned(mtlconv.to_device(counting(3, 4), device=device))
        alive = weakref.ref(producer)
        x = mtlconv.from_dlpack(producer, copy=False)
        del producer
        assert alive() is not None  # Not every old producer's capsule owns its memory.
        y = layer(x)
        del x
        assert_same(y, 2 * counting(3, 4))
        assert alive() is None

    on_a_worker(drop)


def test_producers_may_call_the_library_as_they_go_also_at_exit(device):
    run_script(
        """
        import threading

        layer, x = mtlconv.Depthwise([[2]]), mtlconv.to_device([[1]])
        layer(x)
        rounds = threading.Semaphore(0)

        class Producer(np.ndarray):
            def __del__(self):
                assert layer(x).numpy() == 2
                rounds.release()

        def spin(export):
            while True:
                export(mtlconv.from_dlpack(Producer((2, 2), np.float32)))

        def stay(started):
            mtlconv._core.time(None, lambda: (started.set(), threading.Event().wait()))

        for export in np.from_dlpack, id:
            threading.Thread(target=spin, args=[export], daemon=True).start()
        assert all(rounds.acquire(timeout=60) for _ in range(200))
        kept = mtlconv.from_dlpack(np.ones((2, 2), np.float32))
        threading.Thread(target=stay, args=[started := threading.Event()], daemon=True).start()
        started.wait()
        """,
        device,
    )


class OldMlx:
    """As MLX's arrays before 0.32: the capsule is for the CPU, and does not own the memory."""

    def __init__(self, array, device):
        self.array, self.device = array, device

    def __dlpack__(self, stream=None):  # The stream lets it pose as CUDA's too.
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return self.device


@pytest.mark.parametrize("device", SHARING)
def test_an_array_of_an_old_mlx_is_copied_to_its_device(device):
    # On a GPU the capsule gives it away, also through a wrapper.
    kind = type("array", (OldMlx,), {"__module__": "mlx.core"}) if device == "cpu" else OldMlx
    place = mtlconv.to_device([[1]], device=device).__dlpack_device__()
    for array in counting(3, 4), counting(3, 4).T, counting(0, 4):
        expected, tensor = array.copy(), mtlconv.from_dlpack(kind(array, place))
        array.fill(np.nan)  # `array += 1` frees MLX's memory, whoever holds the array.
        assert tensor.device == device
        assert_same(tensor, expected)
    with pytest.raises(BufferError, match=r"copy is False, but .*MLX.* 0\.32"):
        mtlconv.from_dlpack(kind(array, place), copy=False)


class MpsRows(Foreign):
    """`tensor[first:]` as PyTorch exports it. 2.9 adds the offset to the buffer's handle."""

    def __init__(self, tensor, first, release):
        self.array, self.first, self.release = tensor, first, release

    def storage_offset(self):
        return self.first * self.array.shape[1]

    def __dlpack__(self, dl_device=None, **options):
        if dl_device:
            return self.array.numpy()[self.first :].__dlpack__()
        capsule = self.array.__dlpack__()
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        data, shape, byte_offset = (ctypes.c_int64.from_address(address + at) for at in (0, 24, 40))
        ctypes.c_int64.from_address(shape.value).value -= self.first
        moved = data if self.release == "2.9" else byte_offset
        moved.value += self.storage_offset() * self.array.dtype.itemsize
        return capsule


@needs_dlpack_1
@pytest.mark.parametrize("device", [name for name in DEVICES if name.startswith("metal")])
@pytest.mark.parametrize("release", ["2.9", "2.10"])
@pytest.mark.parametrize("first", [0, 1, 8])
def test_a_slice_of_an_mps_tensor(device, release, first, dtype):
    array = counting(12, 3, dtype=dtype)
    rows = MpsRows(mtlconv.to_device(array, device=device), first, release)
    tensor = mtlconv.from_dlpack(rows)
    assert tensor.device == device
    assert_same(mtlconv.depthwise(tensor, [[2]]), 2 * array[first:])
    if first == 0 or (first, release) == (8, "2.10"):
        assert_same(mtlconv.from_dlpack(rows, copy=False), array[first:])
    else:
        with pytest.raises(BufferError, match="clone" if release == "2.9" else "aligned"):
            mtlconv.from_dlpack(rows, copy=False)


@pytest.mark.parametrize("wrap", [Foreign, Unversioned])
def test_export_shares_and_outlives_the_tensor(dtype, wrap):
    tensor = mtlconv.to_device(counting(3, 4), dtype, "cpu")
    array = np.from_dlpack(wrap(tensor))
    mtlconv.depthwise(tensor, [[2]], out=tensor)
    del tensor
    for _ in range(4):
        mtlconv.to_device(np.zeros((3, 4)), dtype, "cpu")
    assert_same(array, 2 * counting(3, 4, dtype=dtype))


@needs_dlpack_1
def test_export_copies_when_asked(device):
    tensor = mtlconv.depthwise(mtlconv.to_device(counting(3, 4), device=device), [[2]])
    array = np.from_dlpack(tensor, device="cpu", copy=True)
    array += 1
    assert_same(tensor, 2 * counting(3, 4))
    assert_same(array, 2 * counting(3, 4) + 1)


@each_gpu
def test_changing_device_needs_a_copy(gpu):
    with pytest.raises(BufferError, match="copy is False"):
        mtlconv.to_device(counting(3, 4), device=gpu).__dlpack__(dl_device=(1, 0), copy=False)
    with pytest.raises(BufferError, match="copy is False"):
        mtlconv.from_dlpack(counting(3, 4), device=gpu, copy=False)


@pytest.mark.parametrize("device", SHARING)
@pytest.mark.parametrize("wrap", [Foreign, Unversioned])
def test_a_round_trip_shares(device, wrap):
    tensor = mtlconv.to_device(counting(3, 4), device=device)
    tensor.__dlpack__()  # One that nobody consumes.
    twin = mtlconv.from_dlpack(wrap(tensor), copy=False)
    mtlconv.depthwise(twin, [[2]], out=twin)
    mtlconv.synchronize(device)
    assert twin.device == device
    assert_same(tensor, 2 * counting(3, 4))


@pytest.fixture(params=[name for name in DEVICES if name.startswith(("cpu", "cuda"))])
def torch_device(request):
    torch = pytest.importorskip("torch")
    if request.param != "cpu" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return request.param


def test_torch_shares_both_ways(torch_device, dtype):
    import torch

    nchw = torch.from_numpy(counting(2, 4, 3, 5, dtype=dtype)).to(torch_device)
    nhwc = nchw.contiguous(memory_format=torch.channels_last).permute(0, 2, 3, 1)
    tensor = mtlconv.from_dlpack(nhwc, copy=False)
    assert tensor.device == torch_device
    assert torch.from_dlpack(tensor).data_ptr() == nhwc.data_ptr()
    assert torch.from_dlpack(mtlconv.depthwise(tensor, [[2]])).equal(2 * nhwc)


def test_torch_views_are_copied(torch_device):
    import torch

    base = torch.arange(25.0, device=torch_device)
    for view in base.reshape(5, 5).T, base[1:].reshape(4, 6), base.reshape(5, 5).double():
        tensor = mtlconv.from_dlpack(view)
        assert tensor.device == torch_device
        assert_same(tensor, view.float().cpu().numpy())


def test_work_on_another_cuda_stream_comes_first(torch_device):
    import torch

    if torch_device == "cpu":
        pytest.skip("streams need an NVIDIA GPU")
    layer = mtlconv.Depthwise([[2]], device=torch_device)
    layer(np.ones((64, 64), np.float32))
    with torch.cuda.device(torch_device), torch.cuda.stream(torch.cuda.Stream(torch_device)):
        x = torch.zeros(64, 64, device=torch_device)
        torch.cuda._sleep(10**8)
        x.fill_(3)
        assert (layer(mtlconv.from_dlpack(x, copy=False)).numpy() == 6).all()
