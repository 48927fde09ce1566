"""The main suite: each layer against its fastest peer, and against the hardware's limit."""

from __future__ import annotations

import argparse
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from .._devices import set_num_threads
from .._layers import Plan
from .arena import Arena
from .cpu import CpuArena
from .gpu import GpuArena
from .measure import Report, Row, Timer, WrongResult, installed, print_table, progress, race
from .workload import Workload, read_layers


def open_arena(work: Workload, device: str) -> Arena:
    if device.startswith("cuda") and installed("torch"):
        import torch

        from .cuda import CudaArena

        if torch.cuda.is_available():
            return CudaArena(work, device)
    return (CpuArena if device == "cpu" else GpuArena)(work, device)


def setting(row: Row) -> str:
    threads = row["threads"]
    suffix = f", {threads} thread{'s' * (threads > 1)}" if threads else ""
    if "precision" in row:
        suffix += f", {row['precision']}"
    batch = f", batch {row['batch']}" if "batch" in row else ""
    return f"{row['dtype']}{batch}{suffix}"


def _choice(plan: Plan) -> tuple[str, int, int]:
    return plan.kernel, plan.threads, plan.splits


def _measure_layer(arena: Arena, args: argparse.Namespace) -> Row:
    shape = arena.work.case.shape
    ours = {"untuned": arena.layer()}
    plans = {"untuned": ours["untuned"].plan(shape)}
    if args.tune:
        tuned, start = arena.layer(), time.perf_counter()
        plans["tuned"] = tuned.tune(shape)
        tuning_seconds = time.perf_counter() - start
        if _choice(plans["tuned"]) != _choice(plans["untuned"]):
            ours["tuned"] = tuned
    timers = {name: arena.timer(layer) for name, layer in ours.items()}

    peers: dict[str, Timer] = {}
    skipped = {}
    for name, enter in arena.peers().items() if args.peers else ():
        try:
            peers[name] = enter()
        except Exception as error:  # Each peer refuses layers in its own way.
            skipped[name] = str(error).partition("\n")[0]
    seconds = race(timers | peers, args.rounds)
    seconds.setdefault("tuned", seconds["untuned"])
    row: Row = {name: plan._asdict() | {"seconds": seconds[name]} for name, plan in plans.items()}
    row["untuned"]["estimate"] = plans["untuned"].seconds
    if args.tune:
        row["tuned"]["tuning_seconds"] = tuning_seconds
    row |= {"peers": {name: seconds[name] for name in peers}, "skipped": skipped}
    row["limit"] = arena.limit()
    if args.every_kernel:
        kernels = ours["untuned"].kernels(shape)
        row["kernels"] = race({name: arena.timer(arena.layer(name)) for name in kernels}, 2)
    return row


def measure(args: argparse.Namespace) -> Iterator[Row]:
    cases = read_layers(args.file or Path(__file__).with_name(f"{args.suite}.json"))
    names = [
        name
        for name, case in cases.items()
        if case.op in args.op and any(text in name for text in args.layers or [""])
    ]
    if not names:
        raise ValueError(f"no layer matches; the names are {', '.join(cases)}")
    runs = list(itertools.product(names, args.dtype, args.batch))
    for name, dtype, batch in progress(runs, lambda run: "{}, {}, batch {}".format(*run)):
        case = replace(cases[name], precision=args.precision)
        arena = open_arena(Workload.random(case, batch, dtype), args.device)
        for threads in args.threads:
            if threads:
                set_num_threads(threads)
            row = {"name": name, "op": cases[name].op, "dtype": dtype, "batch": batch}
            if args.precision != "default":
                row["precision"] = args.precision
            try:
                yield row | {"threads": threads} | _measure_layer(arena, args)
            except WrongResult as error:
                raise WrongResult(f"{name}, {dtype}, batch {batch}: {error}") from None
        del arena  # Before the next one takes its memory.


def _final(row: Row) -> Row:
    plan: Row = row["tuned" if "tuned" in row else "untuned"]
    return plan


def _ratio(row: Row, plan: Row) -> float | None:
    """The fastest peer's time over ours."""
    return min(row["peers"].values()) / plan["seconds"] if row["peers"] else None


def grouped(rows: list[Row], key: Callable[[Row], str]) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def _microseconds(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds * 1e6:.1f}"


def _times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x"


def _line(row: Row) -> dict[str, str]:
    peer = min(row["peers"], key=row["peers"].get, default="")
    return {
        "layer": row["name"],
        "kernel": _final(row)["kernel"],
        "untuned us": _microseconds(row["untuned"]["seconds"]),
        "tuned us": _microseconds(row.get("tuned", {}).get("seconds")),
        "fastest peer": peer,
        "peer us": _microseconds(row["peers"].get(peer)),
        "ratio": _times(_ratio(row, _final(row))),
        "of limit": f"{row['limit'] / _final(row)['seconds']:.0%}",
    }


def _summary(op: str, label: str, rows: list[Row]) -> dict[str, str]:
    mean = statistics.geometric_mean
    ratios = [ratio for row in rows if (ratio := _ratio(row, _final(row)))]
    untuned = [ratio for row in rows if (ratio := _ratio(row, row["untuned"]))]
    gains = [row["untuned"]["seconds"] / row["tuned"]["seconds"] for row in rows if "tuned" in row]
    return {
        "geometric means": op,
        "setting": label,
        "ratio": _times(mean(ratios) if ratios else None),
        "untuned ratio": _times(mean(untuned) if untuned and gains else None),
        "worst ratio": _times(min(ratios, default=None)),
        "gain by tuning": _times(mean(gains) if gains else None),
        "of limit": f"{mean(row['limit'] / _final(row)['seconds'] for row in rows):.0%}",
    }


def summaries(rows: list[Row]) -> list[dict[str, str]]:
    lines = []
    for op, group in grouped(rows, lambda row: row["op"]).items():
        parts = grouped(group, setting)
        if len({row["batch"] for row in group}) > 1:
            parts |= grouped(group, lambda row: setting(row | {"batch": "sizes together"}))
        lines += [_summary(op, label, part) for label, part in parts.items()]
    return lines


def show(rows: list[Row]) -> None:
    for label, group in grouped(rows, setting).items():
        print(f"\n{label}")
        print_table([_line(row) for row in group], left=["layer", "kernel", "fastest peer"])
    print_table(summaries(rows), left=["geometric means", "setting"])
    notes = [f"{p} skipped {r['name']}: {why}" for r in rows for p, why in r["skipped"].items()]
    print("", *dict.fromkeys(notes), sep="\n")


def plot(report: Report) -> Any:
    """One bar for each op and setting, and a dot for each of its layers."""
    from matplotlib.figure import Figure

    rows = [row for row in report["rows"] if row["peers"]]
    if not rows:
        raise ValueError("the chart shows ratios, but no peer was timed")
    ops = list(grouped(rows, lambda row: row["op"]))
    settings = grouped(rows, setting)
    figure = Figure(figsize=(8, 1.3 + 0.27 * len(ops) * (len(settings) + 1)), layout="constrained")
    axes = figure.subplots()
    height = 1 / (len(settings) + 1)
    for index, (label, group) in enumerate(settings.items()):
        for number, (op, part) in enumerate(grouped(group, lambda row: row["op"]).items()):
            ratios = [_ratio(row, _final(row)) or 1 for row in part]
            mean = statistics.geometric_mean(ratios)
            y = ops.index(op) + (index - (len(settings) - 1) / 2) * height
            name = None if number else label
            axes.barh(y, mean - 1, 0.9 * height, left=1, color=f"C{index}", alpha=0.7, label=name)
            axes.plot(ratios, [y] * len(ratios), ".", color="black", markersize=3)
            axes.text(1.01, y, f"{mean:.2f}x", va="center", transform=axes.get_yaxis_transform())
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(ops)), ops)
    axes.invert_yaxis()
    axes.set_xlabel("Speed against each layer's fastest peer (bars: geometric means, dots: layers)")
    axes.set_title(f"mtlconv on {report['device']} ({list(report['hardware'].values())[-1]})")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure
