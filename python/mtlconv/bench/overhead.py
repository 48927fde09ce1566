"""The cost of a call that has almost nothing to compute, against onnxruntime's."""

from __future__ import annotations

import argparse
import timeit
from collections.abc import Callable, Iterator
from typing import Any

from .._cases import Case
from .._functions import depthwise
from . import cpu_peers
from .measure import TOLERANCE, Row, Timer, check, installed, print_table, race
from .workload import Workload


def _timer(call: Callable[[], Any], calls: int = 1000) -> Timer:
    return lambda: min(timeit.repeat(call, number=calls, repeat=10)) / calls


def measure(args: argparse.Namespace) -> Iterator[Row]:
    work = Workload.random(Case("depthwise", (1, 4, 4, 4), (4, 3, 3, 1), padding=((1, 1), (1, 1))))
    x, w, b = work.random_input(), work.w.transpose(3, 1, 2, 0).copy(), work.b
    layer = work.layer(device="cpu")
    calls: dict[str, Callable[[], Any]] = {
        "layer": lambda: layer(x),
        "function": lambda: depthwise(x, w, b, padding=1, device="cpu"),
    }
    if args.peers and installed("onnx", "onnxruntime"):
        calls["onnxruntime"] = cpu_peers.onnxruntime(work, x, 1)[0]
    for name, call in calls.items():
        check(name, call(), work.case.convolve(x, work.w) + b, TOLERANCE["float32"])
    yield race({name: _timer(call) for name, call in calls.items()}, args.rounds)


def show(rows: list[Row]) -> None:
    peer = rows[0].get("onnxruntime")
    lines = [
        {
            "3x3 depthwise on 1x4x4x4": name,
            "us": f"{seconds * 1e6:.2f}",
            "of onnxruntime's": f"{seconds / peer:.2f}" if peer else "",
        }
        for name, seconds in rows[0].items()
    ]
    print_table(lines, left=["3x3 depthwise on 1x4x4x4"])
