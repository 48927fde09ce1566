"""The method on a GPU: data on the device, many queued calls, each on an input that is not cached.

mtlconv adds a bias and a ReLU, and the peers do not. Times are by the GPU's clock, except against
MLX and PyTorch on Metal, which offer none: there all are by the wall clock, up to the last wait.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from .. import _core
from .._core import Tensor
from .._devices import synchronize
from .._layers import Layer
from .._tensors import to_device
from . import metal_peers
from .arena import Arena, Entry
from .measure import PEER_TOLERANCE, Timer, check, wall_timer
from .workload import Workload

PAST_THE_CACHE = 256 << 20  # Bytes.
_MOST_CALLS = 48
_ENOUGH_SECONDS = 0.003


def input_count(work: Workload) -> int:
    """Enough to pass the cache, or else one for each call, with the cache flushed beforehand."""
    return min(max(PAST_THE_CACHE // work.nbytes(work.case.x), 2), _MOST_CALLS)


def call_count(seconds_a_call: float) -> int:
    return min(math.ceil(_ENOUGH_SECONDS / max(seconds_a_call, 1e-9)), _MOST_CALLS)


def queue_calls(layer: Layer, inputs: Sequence[Tensor], out: Tensor, calls: int) -> None:
    for call in range(calls):
        layer(inputs[call % len(inputs)], out=out)


def device_timer(
    layer: Layer, inputs: Sequence[Tensor], out: Tensor, flush: Callable[[], object]
) -> Timer:
    enqueue = functools.partial(queue_calls, layer, inputs, out)
    calls = call_count(_core.time(out.device, lambda: enqueue(1)))

    def sample() -> float:
        flush()
        return _core.time(out.device, lambda: enqueue(calls)) / calls

    return sample


@functools.cache
def _ballast(device: str) -> Tensor:
    return to_device(np.ones(PAST_THE_CACHE // 8, np.float32), device=device)


def _flush(device: str) -> None:
    to_device(_ballast(device))


@functools.cache
def bytes_a_second(device: str) -> float:
    _flush(device)
    return PAST_THE_CACHE / min(_core.time(device, lambda: _flush(device)) for _ in range(5))


class GpuArena(Arena):
    """Data is made on the host, and a batch's first and last images are checked there."""

    activation = "relu"

    def __init__(self, work: Workload, device: str) -> None:
        super().__init__(work, device)
        self.x = work.random_input()
        self.checked = sorted({0, len(self.x) - 1})
        self.sums = work.case.convolve(self.x[self.checked], work.w)
        first = to_device(work.case.arranged(self.x), device=device)
        self.inputs = [first, *(to_device(first) for _ in range(input_count(work) - 1))]
        self.builders = metal_peers.available() if device.startswith("metal") else {}

    def timer(self, layer: Layer) -> Timer:
        case = self.work.case
        out = to_device(case.arranged(np.full(case.y, np.nan, case.dtype)), device=self.device)
        y = layer(self.inputs[0], out=out).numpy()[self.checked]
        expected = case.arranged(np.maximum(self.sums + self.work.b, 0))
        check(layer.plan(case.shape).kernel, y, expected, self.tolerance)
        if not self.builders:
            return device_timer(layer, self.inputs, out, functools.partial(_flush, self.device))

        def run() -> None:
            queue_calls(layer, self.inputs, out, len(self.inputs))
            synchronize(self.device)

        return wall_timer(run, calls=len(self.inputs))

    def peers(self) -> dict[str, Entry]:
        def enter(name: str, build: metal_peers.Builder) -> Timer:
            run, y = build(self.work, self.x, len(self.inputs))
            check(name, y[self.checked], self.sums, PEER_TOLERANCE)
            return wall_timer(run, calls=len(self.inputs))

        return {name: functools.partial(enter, name, b) for name, b in self.builders.items()}

    def limit(self) -> float:
        """Without MLX there is no matrix product to compare with, and only the bytes count."""
        seconds = self.work.least_bytes / bytes_a_second(self.device)
        if "mlx" not in self.builders:
            return seconds
        rate = metal_peers.multiplies_a_second(self.work.case.dtype)
        return max(seconds, self.work.least_multiplies / rate)
