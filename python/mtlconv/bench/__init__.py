"""`python -m mtlconv bench`: times real layers and models against whichever peers are installed."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path

from .. import _core, _model_arguments
from .._layers import LAYERS
from . import chain, compiled, layers, model, models, ops, overhead, sweep
from .measure import Report, Row, WrongResult, describe_run, without_tuning_cache
from .report import is_wanted, print_block

_SUITES = {
    "layers": (layers.measure, layers.show, layers.plot),
    "unusual": (layers.measure, layers.show, layers.plot),
    "signals": (layers.measure, layers.show, layers.plot),
    "volumes": (layers.measure, layers.show, layers.plot),
    "sweep": (sweep.measure, sweep.show, sweep.plot),
    "chain": (chain.measure, chain.show, None),
    "overhead": (overhead.measure, overhead.show, None),
    "ops": (ops.measure, ops.show, None),
    "models": (models.measure, models.show, models.plot),
    "torch": (compiled.measure, compiled.show, None),
}
_MODEL = model.measure, model.show, None


def _count(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "suite",
        nargs="?",
        default="layers",
        metavar=f"{{{','.join(_SUITES)}}} or MODEL",
        help="layers of real networks (the default); unusual shapes; 1-D layers; 3-D layers; a "
        "sweep over channels and sizes; MobileNetV2's chain of convolutions; the overhead of a "
        "call on the CPU; the ops between convolutions; a list of models; modules through "
        "torch.compile; or one model's file",
    )
    _model_arguments.add_arguments(parser)
    add("--device", help="default: the first GPU, else the CPU")
    add("--op", nargs="+", choices=LAYERS, default=list(LAYERS))
    add("--layers", nargs="+", metavar="TEXT", help="only those whose name holds one of these")
    add(
        "--file",
        type=Path,
        help="your own layers, in the form of mtlconv/bench/layers.json, or a list of models",
    )
    add("--threads", nargs="+", type=_count, help="on the CPU (default: 1 and 2)")
    add("--batch", nargs="+", type=_count, help="default: 1, and on a GPU also 32")
    add(
        "--dtype",
        nargs="+",
        choices=["float32", "float16"],
        help="default: float32, and on a GPU also float16",
    )
    add(
        "--precision",
        choices=["default", "strict", "fast"],
        default="default",
        help="mtlconv's, in the suites of single layers",
    )
    add("--no-peers", dest="peers", action="store_false", help="time only mtlconv")
    add("--no-tune", dest="tune", action="store_false", help="time only the planner's choice")
    add("--every-kernel", action="store_true", help="also time each kernel that can run a layer")
    add("--rounds", type=_count, default=5, help="each time is the least of this many rounds")
    add("--json", type=Path, metavar="FILE", help="write the results")
    add("--plot", type=Path, metavar="FILE", help="draw a chart (needs matplotlib)")
    add("--load", type=Path, metavar="FILE", help="show what --json wrote, and measure nothing")


@without_tuning_cache()
def _measure(args: argparse.Namespace) -> Report:
    on_cpu = args.device == "cpu"
    args.threads = args.threads or [1, 2] if on_cpu else [None]
    args.batch = args.batch or ([1] if on_cpu else [1, 32])
    args.dtype = args.dtype or (["float32"] if on_cpu else ["float32", "float16"])
    rows: list[Row] = []
    report = {"suite": args.suite, **describe_run(args.device), "rows": rows}
    for row in _SUITES.get(args.suite, _MODEL)[0](args):
        rows.append(row)
        if args.json:  # After every row, so that a run that is cut short is not lost.
            args.json.write_text(json.dumps(report, indent=1) + "\n")
    return report


def _notes(report: Report) -> list[str]:
    """For the block that ends a run on a Mac."""
    is_checked = all("difference" in row or "planned" not in row for row in report["rows"])
    notes = [
        "check: not run" + f", but every result of bench {report['suite']} was right" * is_checked
    ]
    notes.append("installed: " + ", ".join(" ".join(pair) for pair in report["versions"].items()))
    if _SUITES.get(report["suite"], _MODEL)[1] is layers.show:
        for means in layers.summaries(report["rows"]):
            op, setting, *_ = means.values()
            figures = (f"{name} {value}" for name, value in list(means.items())[2:] if value)
            notes.append(f"bench: {op}, {setting}: {', '.join(figures)}")
    return notes


def run(args: argparse.Namespace) -> int:
    """Return the exit status, which is 1 if any of mtlconv's results was wrong."""
    if args.suite in _SUITES:
        if args.shapes or args.outputs:
            raise ValueError(f"--shape and --outputs are for a model, not the {args.suite} suite")
    elif not Path(args.suite).exists():
        raise ValueError(f"{args.suite!r} is neither a file nor one of {', '.join(_SUITES)}")
    elif args.layers or args.file:
        raise ValueError("--layers and --file are not for a model")
    if not args.load:
        args.device = _core.device_name("cpu" if args.suite == "overhead" else args.device)
    has_batch = args.batch and not models.uses_networks(args)
    if (has_batch or args.every_kernel) and (args.suite == "models" or args.suite not in _SUITES):
        raise ValueError("--batch and --every-kernel are not for a model")
    if args.precision != "default" and _SUITES.get(args.suite, _MODEL)[0] is not layers.measure:
        raise ValueError("--precision is for the layers, unusual, signals and volumes suites")
    args.model = args.suite
    status, notes = 0, []
    try:
        report = json.loads(args.load.read_text()) if args.load else _measure(args)
        _, show, plot = _SUITES.get(report["suite"], _MODEL)
        print(", ".join([report["device"], *report["hardware"].values()]))
        print(", ".join(f"{name} {version}" for name, version in report["versions"].items()))
        show(report["rows"])
        notes = _notes(report)
        if args.plot:
            if plot is None:
                raise ValueError(f"the {report['suite']} suite has no chart")
            plot(report).savefig(args.plot, dpi=150)
    except (ModuleNotFoundError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        status = 1
    except (WrongResult, _core.DeviceError) as error:
        print(f"error: {error}", file=sys.stderr)
        status, notes = 1, [f"check: not run, but bench {args.suite} FAILED: {error}"]
    if notes and not args.load and is_wanted(args.device):
        print_block({args.device: notes})
    return status
