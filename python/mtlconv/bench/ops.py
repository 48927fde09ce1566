"""The ops between convolutions on large tensors, against the device's bandwidth."""

from __future__ import annotations

import argparse
import math
from collections.abc import Iterator

import numpy as np

from .. import _core
from .._models import trace
from .._op_cases import OP_CASES, OpCase, random_inputs
from .._tensors import to_device
from . import gpu
from .measure import TOLERANCE, Row, check, installed, print_table, progress

_SIDE, _CALLS = 56, 4


def _bytes_a_second(device: str) -> float:
    if not (device.startswith("cuda") and installed("torch")):
        return gpu.bytes_a_second(device)
    from . import cuda

    return cuda.bytes_a_second()


def _measure(case: OpCase, dtype: str, args: argparse.Namespace) -> Row:
    image_bytes = _SIDE**2 * case.channels * np.dtype(dtype).itemsize
    arrays = random_inputs(case, (math.ceil(gpu.PAST_THE_CACHE / image_bytes), _SIDE, _SIDE), dtype)
    inputs = [to_device(x, device=args.device) for x in arrays]
    model = trace(case.function, dtype=dtype)
    out = model(*inputs)
    expected = trace(case.function, device="cpu", dtype=dtype)(*arrays)
    # numpy would take longer over all of it than everything else does.
    ours, theirs = (y.ravel()[::-101].astype(np.float32) for y in (out.numpy(), expected))
    check(case.name, ours, theirs, 2 * TOLERANCE[dtype])

    def enqueue() -> None:
        for _ in range(_CALLS):
            model(*inputs, out=out)

    seconds = min(_core.time(args.device, enqueue) for _ in range(args.rounds)) / _CALLS
    moved = sum(x.nbytes for x in inputs) * case.share_read + out.nbytes
    limit = moved / _bytes_a_second(args.device)
    return {"op": case.op, "case": case.name, "dtype": dtype, "seconds": seconds, "limit": limit}


def measure(args: argparse.Namespace) -> Iterator[Row]:
    chosen = [
        case
        for case in OP_CASES
        if any(text in f"{case.op} {case.name}" for text in args.layers or [""])
    ]
    if not chosen:
        raise ValueError(f"no op's name holds any of {args.layers}")
    for case in progress(chosen, lambda case: case.name):
        for dtype in args.dtype:
            yield _measure(case, dtype, args)


def show(rows: list[Row]) -> None:
    lines: dict[tuple[str, str], dict[str, str]] = {}
    for row in rows:
        line = lines.setdefault((row["op"], row["case"]), {"Op": row["op"], "Case": row["case"]})
        line[f"{row['dtype']}: us"] = f"{row['seconds'] * 1e6:.0f}"
        line[f"{row['dtype']}: of limit"] = f"{row['limit'] / row['seconds']:.0%}"
    print_table(list(lines.values()), left=["Op", "Case"])
