"""The GPU method against cuDNN. PyTorch makes and checks the data, all of it on the device."""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch

from .._devices import synchronize
from .._layers import Layer
from .._tensors import from_dlpack
from .arena import Arena, Entry
from .gpu import PAST_THE_CACHE, call_count, device_timer, input_count
from .measure import PEER_TOLERANCE, Timer, check
from .torch_conv import LAYOUTS, TorchConv, use_cudnn_at_its_best
from .workload import Workload


def _elapsed(enqueue: Callable[[], object]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    enqueue()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3


@functools.cache
def _ballast() -> torch.Tensor:
    return torch.ones(PAST_THE_CACHE // 4, device="cuda")


def _flush() -> None:
    """By reading, which leaves nothing for the timed calls to write back."""
    _ballast().sum()


@functools.cache
def bytes_a_second() -> float:
    """Of an elementwise kernel, which is faster than a copy."""
    source = torch.rand(PAST_THE_CACHE, device="cuda")
    target = torch.empty_like(source)
    passes = 8

    def negate() -> None:
        for _ in range(passes):
            torch.neg(source, out=target)

    return passes * 2 * int(source.nbytes) / min(_elapsed(negate) for _ in range(3))


@functools.cache
def _multiplies_a_second(dtype: torch.dtype) -> float:
    a = torch.randn(8192, 8192, device="cuda", dtype=dtype)
    return len(a) ** 3 / min(_elapsed(lambda: a @ a) for _ in range(4))


class CudaArena(Arena):
    activation = "relu"

    def __init__(self, work: Workload, device: str) -> None:
        super().__init__(work, device)
        use_cudnn_at_its_best()
        torch.cuda.set_device(int(device.partition(":")[2] or 0))
        self.dtype: torch.dtype = getattr(torch, work.case.dtype)
        case, place = work.case, 1 if work.case.channels_first else -1
        xs = [
            torch.randn(case.shape, device="cuda", dtype=self.dtype)
            for _ in range(input_count(work))
        ]
        y = torch.empty(case.y, device="cuda", dtype=self.dtype).movedim(-1, place).contiguous()
        self.inputs, self.out = [from_dlpack(x, copy=False) for x in xs], from_dlpack(y, copy=False)
        self.xs, self.y = [x.movedim(place, -1) for x in xs], y.movedim(place, -1)

        # In float64 and without cuDNN, so that it shares nothing with either side.
        exact = TorchConv(work, "cuda", torch.float64, "nchw", bias=False)
        torch.backends.cudnn.enabled = False
        self.sums = exact.finish(exact(exact.prepare(self.xs[0].double()))).float()
        torch.backends.cudnn.enabled = True
        self.expected = (self.sums + torch.from_numpy(work.b).cuda()).relu_()

    def timer(self, layer: Layer) -> Timer:
        self.y.fill_(torch.nan)
        torch.cuda.synchronize()
        layer(self.inputs[0], out=self.out)
        synchronize(self.device)
        case = self.work.case
        check(layer.plan(case.shape).kernel, self.y, self.expected, self.tolerance)
        return device_timer(layer, self.inputs, self.out, _flush)

    def peers(self) -> dict[str, Entry]:
        return {f"cudnn {layout}": functools.partial(self._cudnn, layout) for layout in LAYOUTS}

    def _cudnn(self, layout: str) -> Timer:
        """A graph of many calls. Uneven padding is added beforehand, and costs the peer nothing."""
        conv = TorchConv(self.work, "cuda", self.dtype, layout, bias=False)
        inputs = [conv.prepare(x) for x in self.xs]
        check("cuDNN", conv.finish(conv(inputs[0])), self.sums, PEER_TOLERANCE)
        calls = call_count(min(_elapsed(lambda: conv(inputs[1])) for _ in range(2)))
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for call in range(calls):
                conv(inputs[call % len(inputs)])
        graph.replay()

        def sample(operands: object = (conv, inputs)) -> float:  # The graph holds only addresses.
            _flush()
            return _elapsed(graph.replay) / calls

        return sample

    def limit(self) -> float:
        arithmetic = self.work.least_multiplies / _multiplies_a_second(self.dtype)
        return max(self.work.least_bytes / bytes_a_second(), arithmetic)
