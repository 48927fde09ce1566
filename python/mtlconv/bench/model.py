"""A whole model from numpy to numpy, against its file's own runtime on the CPU."""

from __future__ import annotations

import argparse
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from .._devices import get_num_threads, set_num_threads
from .._model_arguments import open_model, random_inputs
from .._models import Model
from .measure import Row, WrongResult, installed, print_table, race, wall_timer

Call: TypeAlias = Callable[[], Any]
Peer: TypeAlias = tuple[Call, list[Any]] | None  # The call to time, and the results to expect.

# Of the largest output. A quantized runtime rounds at each layer, and float16 has its own errors.
_TOLERANCE = 0.1


def _onnxruntime(path: str, model: Model, inputs: list[Any], threads: int) -> Peer:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    if any(port.type != "tensor(float)" for port in session.get_inputs()):
        return None
    feed = {name: x for (name, _), x in zip(model.inputs, inputs, strict=True)}
    # Its optimized int8 kernels can be far from its plain ones.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    plain = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feed), plain.run(None, feed)


def _litert(path: str, model: Model, inputs: list[Any], threads: int) -> Peer:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_path=path, num_threads=threads)
    sources, results = interpreter.get_input_details(), interpreter.get_output_details()
    if any(port["dtype"] != np.float32 for port in sources + results):
        return None
    for source, x in zip(sources, inputs, strict=True):
        interpreter.resize_tensor_input(source["index"], x.shape)
    interpreter.allocate_tensors()

    def call() -> list[Any]:
        for source, x in zip(sources, inputs, strict=True):
            interpreter.set_tensor(source["index"], x)
        interpreter.invoke()
        return [interpreter.get_tensor(result["index"]) for result in results]

    return call, call()


def _peer(args: argparse.Namespace, model: Model, inputs: list[Any]) -> tuple[str, Peer]:
    """Only where it is installed, takes float32 and would compute the same outputs."""
    with open(args.model, "rb") as file:
        start = file.read(8)
    is_lite = start[4:] == b"TFL3"
    name, build = ("ai_edge_litert", _litert) if is_lite else ("onnxruntime", _onnxruntime)
    if not args.peers or args.outputs or start == b"MTLCONV\0" or not installed(name):
        return "", None
    return "LiteRT" if is_lite else name, build(args.model, model, inputs, get_num_threads())


def _difference(results: Any, expected: list[Any]) -> float:
    results = results if isinstance(results, tuple) else (results,)
    pairs = zip(results, expected, strict=True)
    return float(np.max([np.abs(y - e).max() / max(np.abs(e).max(), 1e-3) for y, e in pairs]))


def _measure(args: argparse.Namespace, dtype: str, with_limit: bool) -> Row:
    models = {"planned": open_model(args, args.device, dtype)}
    if args.tune:
        models["tuned"] = open_model(args, args.device, dtype)
        models["tuned"].tune(*args.shapes)
    inputs = random_inputs(models["planned"], args)
    calls: dict[str, Call] = {
        name: functools.partial(model, *inputs) for name, model in models.items()
    }
    row: Row = {"dtype": dtype, **models["planned"].plan(*args.shapes)._asdict()}
    if with_limit:
        # Like every time here, the least of several: a busy spell makes the device seem slower.
        profiles = (models["planned"].profile(*args.shapes) for _ in range(args.rounds))
        row["limit"] = min(sum(x.share * x.seconds for x in launches) for launches in profiles)
    name, peer = _peer(args, models["planned"], inputs)
    if peer:
        difference = float(np.max([_difference(call(), peer[1]) for call in calls.values()]))
        if not difference <= _TOLERANCE:
            raise WrongResult(
                f"in {dtype} the model is off {name}'s by {difference:.2g} of its largest output"
            )
        calls["peer"] = peer[0]
        row |= {"peer_name": name, "difference": difference}
    return row | race({name: wall_timer(call, 0.1) for name, call in calls.items()}, args.rounds)


def measure(args: argparse.Namespace, with_limit: bool = False) -> Iterator[Row]:
    for threads in args.threads:
        if threads:
            set_num_threads(threads)
        for dtype in args.dtype:
            yield {"threads": threads, **_measure(args, dtype, with_limit)}


def ratio(row: Row) -> float:
    return float(row["peer"] / row.get("tuned", row["planned"]))


def cells(row: Row) -> dict[str, str]:
    times = {
        key: f"{row[key] * 1e3:.3f}" if key in row else "" for key in ("planned", "tuned", "peer")
    }
    return {
        "Launches": str(row["launches"]),
        "Arena, MB": f"{row['arena_bytes'] / 1e6:.2f}",
        "ms": times["planned"],
        "Tuned, ms": times["tuned"],
        "Of limit": f"{row['limit'] / row['planned']:.0%}" if "limit" in row else "",
        "Peer": f"{row['peer_name']} on the CPU" if "peer" in row else "",
        "Peer, ms": times["peer"],
        "Ratio": times["peer"] and f"{ratio(row):.2f}",
        "Difference": times["peer"] and f"{row['difference']:.1e}",
    }


def show(rows: list[Row]) -> None:
    lines = [{"Type": r["dtype"], "Threads": str(r["threads"] or ""), **cells(r)} for r in rows]
    print_table(lines, left=["Type", "Peer"])
