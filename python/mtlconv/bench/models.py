"""A list of models, each against its file's own runtime, or on CUDA those of networks.py."""

from __future__ import annotations

import argparse
import itertools
import json
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._text import printable
from . import model
from .layers import grouped, setting
from .measure import Report, Row, WrongResult, print_table, progress

_PUBLISHED = Path("build/models/benchmark.json")


def _entries(args: argparse.Namespace) -> list[tuple[Path, list[tuple[int, ...]]]]:
    path = args.file or _PUBLISHED
    if not args.file and not path.exists():
        raise ValueError(f"there is no {path}: run `make models` in a clone, or give --file")
    try:
        entries = [
            (path.parent / entry["file"], [tuple(shape) for shape in entry.get("shapes", [])])
            for entry in json.loads(path.read_bytes())
        ]
    except (KeyError, TypeError, ValueError):
        form = '[{"file": "a.onnx", "shapes": [[1, 3, 224, 224]]}, ...]'
        raise ValueError(f"{path} must be JSON of the form {form}") from None
    chosen = [x for x in entries if any(text in x[0].name for text in args.layers or [""])]
    if not chosen:
        raise ValueError(f"{path} lists no model" + " with such a name" * bool(args.layers))
    return chosen


def uses_networks(args: argparse.Namespace) -> bool:
    return bool(args.suite == "models" and str(args.device).startswith("cuda") and not args.file)


def measure(args: argparse.Namespace) -> Iterator[Row]:
    if uses_networks(args):
        from . import networks

        yield from networks.measure(args)
        return
    for path, shapes in progress(_entries(args), lambda entry: printable(entry[0].name)):
        own = argparse.Namespace(**vars(args) | {"model": path, "shapes": shapes})
        name = printable(path.stem)
        try:
            yield from ({"name": name, **row} for row in model.measure(own, with_limit=True))
        except (ValueError, WrongResult) as error:
            kind = WrongResult if isinstance(error, WrongResult) else ValueError
            raise kind(f"{name}: {error}") from None


def show(rows: list[Row]) -> None:
    for label, group in grouped(rows, setting).items():
        print(f"\n{label}")
        lines = [{"Model": row["name"], **model.cells(row)} for row in group]
        print_table(lines, left=["Model", "Peer", "Second peer"])
    print()
    groups = grouped(rows, setting)
    if len({row.get("batch") for row in rows}) > 1:
        groups |= grouped(rows, lambda row: setting(row | {"batch": "sizes together"}))
    for (label, group), peer in itertools.product(groups.items(), ["peer", "rival"]):
        if ratios := [model.ratio(row, peer) for row in group if peer in row]:
            mean, worst = statistics.geometric_mean(ratios), min(ratios)
            which = f"{len(ratios)} ratios" + " to the second peer" * (peer == "rival")
            print(f"{label}: of {which}, the mean is {mean:.2f} and the worst {worst:.2f}.")


def plot(report: Report) -> Any:
    """One bar for each model and setting."""
    from matplotlib.figure import Figure

    rows = [row for row in report["rows"] if "peer" in row]
    if not rows:
        raise ValueError("the chart shows ratios, but no peer was timed")
    names = list(dict.fromkeys(row["name"] for row in sorted(rows, key=model.ratio)))
    settings = grouped(rows, setting)
    figure = Figure(figsize=(8, 1.4 + 0.12 * len(rows)), layout="constrained")
    axes = figure.subplots()
    height = 0.8 / len(settings)
    for index, (name, group) in enumerate(settings.items()):
        ratios = [model.ratio(row) for row in group]
        places = [names.index(row["name"]) + 0.4 - (index + 0.5) * height for row in group]
        label = f"{name}: mean {statistics.geometric_mean(ratios):.2f}x"
        axes.barh(places, [x - 1 for x in ratios], height, left=1, alpha=0.7, label=label)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(names)), names, parse_math=False)
    peers = dict.fromkeys(row["peer_name"] for row in rows)
    axes.set_xlabel("Speed against " + " or ".join(peers))
    axes.set_title(f"mtlconv on {report['device']} ({list(report['hardware'].values())[-1]})")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure
