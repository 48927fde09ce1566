"""The method on the CPU: numpy in and out, in the layer's layout, with bias, by the wall clock."""

from __future__ import annotations

import functools
import os
import subprocess
import sys

import numpy as np

from .._devices import get_num_threads
from .._layers import Layer
from . import cpu_peers
from .arena import Arena, Entry
from .measure import PEER_TOLERANCE, Timer, check, wall_timer
from .workload import Workload

_MATMUL = """
import numpy, timeit
def rate(size, repeat):
    a = numpy.random.default_rng(0).random((size, size), numpy.float32)
    return size**3 / min(timeit.repeat(lambda: a @ a, number=1, repeat=repeat))
print(max(rate(384, 300), rate(1536, 6)))  # The short one is less often interrupted.
"""


@functools.cache
def _multiplies_a_second() -> float:
    """Of numpy's BLAS on one thread, which can only be chosen before it loads."""
    names = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"
    environment = os.environ | dict.fromkeys(names, "1")
    return float(subprocess.check_output([sys.executable, "-c", _MATMUL], env=environment))


class CpuArena(Arena):
    def __init__(self, work: Workload, device: str) -> None:
        super().__init__(work, device)
        self.given = np.ascontiguousarray(work.case.arranged(work.random_input()))
        self.x = np.moveaxis(self.given, 1, -1) if work.case.channels_first else self.given
        self.expected = work.case.convolve(self.x, work.w) + work.b

    def timer(self, layer: Layer) -> Timer:
        # Into NaN, as a recycled buffer might hold the last call's right answer.
        expected = self.work.case.arranged(self.expected)
        y = layer(self.given, out=np.full(expected.shape, np.nan, self.x.dtype))
        check(layer.plan(self.given.shape).kernel, y, expected, self.tolerance)
        return wall_timer(functools.partial(layer, self.given))

    def peers(self) -> dict[str, Entry]:
        def enter(name: str, build: cpu_peers.Builder) -> Timer:
            call, case = build(self.work, self.x, get_num_threads())
            same = case == self.work.case
            expected = self.expected if same else case.convolve(self.x, self.work.w) + self.work.b
            check(name, call(), expected, PEER_TOLERANCE)
            return wall_timer(call)

        builders = cpu_peers.available(self.work.case) if self.work.case.dtype == "float32" else {}
        return {name: functools.partial(enter, name, build) for name, build in builders.items()}

    def limit(self) -> float:
        """Bandwidth is that of a copy of the same size, so from the same level of the cache."""
        source = np.ones(self.work.least_bytes // 2 // get_num_threads(), np.uint8)
        timer = wall_timer(functools.partial(np.copyto, source.copy(), source), 0.005)
        copy = min(timer() for _ in range(5))
        return max(copy, self.work.least_multiplies / _multiplies_a_second() / get_num_threads())
