"""A whole model from numpy to numpy, against its file's own runtime on the CPU and Core ML."""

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
# The calls to time, of which the first is on the CPU, and the results to expect.
Peer: TypeAlias = tuple[list[Call], list[Any]] | None

# Of the largest output. A quantized runtime rounds at each layer, and float16 has its own errors.
_TOLERANCE = 0.1
_CORE_ML = "CoreMLExecutionProvider", {"ModelFormat": "MLProgram"}


def _onnxruntime(path: str, model: Model, inputs: list[Any], threads: int) -> Peer:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    if any(port.type != "tensor(float)" for port in session.get_inputs()):
        return None
    feed = {name: x for (name, _), x in zip(model.inputs, inputs, strict=True)}
    sessions = [session]
    if _CORE_ML[0] in onnxruntime.get_available_providers():
        for port, x in zip(session.get_inputs(), inputs, strict=True):
            for size, given in zip(port.shape, x.shape, strict=False):
                if isinstance(size, str):  # Core ML is slower with free sizes.
                    options.add_free_dimension_override_by_name(size, given)
        providers = [_CORE_ML, "CPUExecutionProvider"]
        sessions.append(onnxruntime.InferenceSession(path, options, providers=providers))
    # Its optimized int8 kernels can be far from its plain ones.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    plain = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return [functools.partial(each.run, None, feed) for each in sessions], plain.run(None, feed)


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

    return [call], call()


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


def limit_of(model: Model, shapes: list[tuple[int, ...]], rounds: int) -> float:
    """Like every time here, the least of several: a busy spell makes the device seem slower."""
    profiles = (model.profile(*shapes) for _ in range(rounds))
    return min(sum(x.share * x.seconds for x in launches) for launches in profiles)


def _measure(args: argparse.Namespace, dtype: str, with_limit: bool) -> Row:
    models = {"planned": open_model(args, args.device, dtype)}
    if args.tune:
        models["tuned"] = open_model(args, args.device, dtype)
        models["tuned"].tune(*args.shapes)
    inputs = random_inputs(models["planned"], args)
    calls: dict[str, Call] = {
        name: functools.partial(model, *inputs) for name, model in models.items()
    }
    timed = models.get("tuned", models["planned"])
    row: Row = {"dtype": dtype, **timed.plan(*args.shapes)._asdict()}
    if with_limit:
        row["limit"] = limit_of(timed, args.shapes, args.rounds)
    name, peer = _peer(args, models["planned"], inputs)
    if peer:
        difference = float(np.max([_difference(call(), peer[1]) for call in calls.values()]))
        if not difference <= _TOLERANCE:
            raise WrongResult(
                f"in {dtype} the model is off {name}'s by {difference:.2g} of its largest output"
            )
        calls["peer"], *others = peer[0]
        row |= {"peer_name": f"{name} on the CPU", "difference": difference}
        if others and _difference(tuple(others[0]()), peer[1]) <= _TOLERANCE:
            calls["rival"], row["rival_name"] = others[0], "Core ML"
    return row | race({name: wall_timer(call, 0.1) for name, call in calls.items()}, args.rounds)


def measure(args: argparse.Namespace, with_limit: bool = False) -> Iterator[Row]:
    for threads in args.threads:
        if threads:
            set_num_threads(threads)
        for dtype in args.dtype:
            yield {"threads": threads, **_measure(args, dtype, with_limit)}


def _seconds(row: Row) -> float:
    return float(row["tuned" if "tuned" in row else "planned"])


def ratio(row: Row, against: str = "peer") -> float:
    """A row may have a "rival" too: a second peer, which fewer models meet."""
    return float(row[against] / _seconds(row))


def cells(row: Row) -> dict[str, str]:
    keys = "planned", "tuned", "peer", "rival"
    times = {key: f"{row[key] * 1e3:.3f}" if key in row else "" for key in keys}
    return {
        "Launches": str(row["launches"]),
        "Arena, MB": f"{row['arena_bytes'] / 1e6:.2f}",
        "ms": times["planned"],
        "Tuned, ms": times["tuned"],
        "Of limit": f"{row['limit'] / _seconds(row):.0%}" if "limit" in row else "",
        "Peer": row.get("peer_name", ""),
        "Peer, ms": times["peer"],
        "Ratio": times["peer"] and f"{ratio(row):.2f}",
        "Second peer": row.get("rival_name", ""),
        "Its ms": times["rival"],
        "Its ratio": times["rival"] and f"{ratio(row, 'rival'):.2f}",
        "Difference": f"{row['difference']:.1e}" if "difference" in row else "",
    }


def show(rows: list[Row]) -> None:
    lines = [{"Type": r["dtype"], "Threads": str(r["threads"] or ""), **cells(r)} for r in rows]
    print_table(lines, left=["Type", "Peer", "Second peer"])
