"""MLX and PyTorch's MPS back end.

A builder puts `count` copies of the input on the GPU. It returns a function that convolves them
all, without a bias, and waits; and one result, with its channels last.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .measure import installed, wall_timer
from .workload import Workload

# From the M5, MLX would multiply float32 at a lower precision than we do. It reads this only once.
os.environ["MLX_ENABLE_TF32"] = "0"

Built: TypeAlias = tuple[Callable[[], None], NDArray[Any]]
Builder: TypeAlias = Callable[[Workload, NDArray[Any], int], Built]


def _mlx(work: Workload, x: NDArray[Any], count: int) -> Built:
    import mlx.core as mx

    case, w = work.case, mx.array(work.w)
    inputs = [mx.array(x) for _ in range(count)]
    before, after = zip(*map(case.sides, range(case.rank)), strict=True)
    if case.is_transposed and before != after:
        raise NotImplementedError("MLX crops both ends alike")

    def convolve(x: Any) -> Any:
        if case.is_transposed:
            geometry = case.stride, before, case.dilation, case.output_padding
            sizes = (each[0] if case.rank == 1 else each for each in geometry)
            return getattr(mx, case.op)(x, w, *sizes, case.groups)
        padding = list(before), list(after)
        return mx.conv_general(x, w, case.stride, padding, case.dilation, groups=case.groups)

    return lambda: mx.eval([convolve(x) for x in inputs]), np.array(convolve(inputs[0]))


def _mps(work: Workload, x: NDArray[Any], count: int, layout: str) -> Built:
    import torch

    from .torch_conv import TorchConv

    source = torch.from_numpy(x)
    conv = TorchConv(work, "mps", source.dtype, layout, bias=False)
    source = conv.prepare(source)
    inputs = [source.to("mps") for _ in range(count)]

    def run() -> None:
        for x in inputs:
            conv(x)
        torch.mps.synchronize()

    return run, conv.finish(conv(inputs[0]).cpu()).numpy()


def available() -> dict[str, Builder]:
    builders: dict[str, Builder] = {"mlx": _mlx} if installed("mlx") else {}
    if installed("torch"):
        import torch

        if torch.backends.mps.is_available():
            for layout in "nhwc", "nchw":
                builders[f"mps {layout}"] = functools.partial(_mps, layout=layout)
    return builders


@functools.cache
def multiplies_a_second(dtype: str, size: int = 4096) -> float:
    import mlx.core as mx

    a = mx.random.normal((size, size)).astype(getattr(mx, dtype))
    return size**3 / wall_timer(lambda: mx.eval(a @ a))()
