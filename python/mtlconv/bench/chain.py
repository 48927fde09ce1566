"""MobileNetV2's 52 convolutions in a chain at batch 1, against eager PyTorch, by the wall clock.

Both sides add the biases and residuals and apply ReLU6. The weights are random.
"""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._cases import Case
from .._devices import set_num_threads, synchronize
from .._tensors import to_device
from .layers import setting
from .measure import Row, Timer, check, installed, print_table, race, wall_timer
from .workload import Workload

# Expansion, output channels, blocks, and the first block's stride.
_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)
_TOLERANCE = {"float32": 1e-4, "float16": 2e-2}  # Rounding adds up along the chain.


class _Step(NamedTuple):
    work: Workload
    activation: str | None
    adds: bool  # The input of the block, which is this step and the two before it.


def _network(dtype: str) -> list[_Step]:
    steps: list[_Step] = []

    def add(op: str, outputs: int, size: int, stride: int = 1, linear: bool = False) -> None:
        x = steps[-1].work.case.y if steps else (1, 224, 224, 3)
        w = outputs, size, size, 1 if op == "depthwise" else x[3]
        sides = size // 2, size // 2
        case = Case(op, x, w, (stride, stride), padding=(sides, sides), seed=len(steps))
        adds = linear and len(steps) > 2 and steps[-2].work.case.x == case.y
        steps.append(_Step(Workload.random(case, 1, dtype), None if linear else "relu6", adds))

    add("conv2d", 32, 3, 2)
    for expansion, outputs, blocks, stride in _STAGES:
        for block in range(blocks):
            hidden = expansion * steps[-1].work.case.y[3]
            if expansion > 1:
                add("conv2d", hidden, 1)
            add("depthwise", hidden, 3, 1 if block else stride)
            add("conv2d", outputs, 1, linear=True)
    add("conv2d", 1280, 1)
    return steps


def _forward(calls: Sequence[tuple[Callable[..., Any], bool]], x: Any) -> Any:
    previous = before_that = None
    for call, adds in calls:
        y = call(x, residual=before_that) if adds else call(x)
        before_that, previous, x = previous, x, y
    return x


def _reference(step: _Step) -> Callable[..., Any]:
    def call(x: Any, residual: Any = 0) -> Any:
        y = step.work.case.convolve(x, step.work.w) + step.work.b + residual
        return np.clip(y, 0, 6) if step.activation else y

    return call


def _ours(steps: list[_Step], x: Any, expected: Any, args: argparse.Namespace) -> Timer:
    calls = [(s.work.layer(activation=s.activation, device=args.device), s.adds) for s in steps]
    for (layer, _), step in zip(calls, steps, strict=True) if args.tune else ():
        layer.tune(step.work.case.x, x.dtype)
    source = to_device(x, device=args.device)
    check("the chain", _forward(calls, source).numpy(), expected, _TOLERANCE[x.dtype.name])

    def run() -> None:
        _forward(calls, source)
        synchronize(args.device)

    return wall_timer(run, 0.05)


def _torch(steps: list[_Step], x: Any, expected: Any, args: argparse.Namespace) -> dict[str, Timer]:
    import torch

    from .torch_conv import LAYOUTS, TorchConv, use_cudnn_at_its_best

    device = "mps" if args.device.startswith("metal") else args.device
    backend = getattr(torch, device.partition(":")[0], None)
    if backend is None or not backend.is_available():
        return {}
    use_cudnn_at_its_best()
    source = torch.from_numpy(x).permute(0, 3, 1, 2).to(device)

    def eager(step: _Step, layout: str) -> Callable[..., Any]:
        conv = TorchConv(step.work, device, source.dtype, layout, bias=True)
        if step.adds:
            return lambda x, residual: conv(x).add_(residual)
        return (lambda x: conv(x).clamp_(0, 6)) if step.activation else conv

    def timer(layout: str) -> Timer:
        calls = [(eager(step, layout), step.adds) for step in steps]
        x = source.contiguous(memory_format=LAYOUTS[layout])
        y = _forward(calls, x).permute(0, 2, 3, 1).cpu().numpy()
        check("PyTorch", y, expected, 5 * _TOLERANCE[y.dtype.name])
        run = torch.inference_mode()(lambda: (_forward(calls, x), backend.synchronize()))
        return wall_timer(run, 0.05)

    return {f"torch {layout}": timer(layout) for layout in LAYOUTS}


def measure(args: argparse.Namespace) -> Iterator[Row]:
    for dtype, threads in itertools.product(args.dtype, args.threads):
        steps = _network(dtype)
        x = steps[0].work.random_input()
        expected = _forward([(_reference(step), step.adds) for step in steps], x)
        if threads:
            set_num_threads(threads)
        timers = {"mtlconv": _ours(steps, x, expected, args)}
        if args.peers and installed("torch"):
            import torch

            torch.set_num_threads(threads or 1)
            timers |= _torch(steps, x, expected, args)
        yield {"dtype": dtype, "batch": 1, "threads": threads, "seconds": race(timers, args.rounds)}


def show(rows: list[Row]) -> None:
    lines = []
    for row in rows:
        ours, *peers = row["seconds"].values()
        times = {f"{name} us": f"{seconds * 1e6:.0f}" for name, seconds in row["seconds"].items()}
        ratio = f"{min(peers) / ours:.2f}x" if peers else ""
        lines.append({"MobileNetV2": setting(row), **times, "ratio": ratio})
    print_table(lines, left=["MobileNetV2"])
