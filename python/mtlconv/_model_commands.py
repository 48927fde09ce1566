"""`python -m mtlconv profile`, `convert` and `check MODEL`."""

from __future__ import annotations

import argparse
import sys

import numpy as np

from . import _core
from ._devices import devices
from ._model_arguments import open_model, random_inputs
from ._text import printable


def profile(args: argparse.Namespace) -> None:
    model = open_model(args, args.device, args.dtype)
    plan = (model.tune if args.tune else model.plan)(*args.shapes)
    print(model.profile(*args.shapes))
    print(f"{model.dtype} on {plan.device}, in an arena of {plan.arena_bytes / 1e6:.2f} MB")


def convert(args: argparse.Namespace) -> None:
    if args.out.exists() and args.out.samefile(args.model):
        raise ValueError("OUT is the model itself, which would be lost")
    open_model(args, None, args.dtype).save(args.out, *args.shapes)
    print(f"Wrote {args.out}, {args.out.stat().st_size / 1e6:.2f} MB")


def _check_on(device: str, args: argparse.Namespace) -> bool:
    model = open_model(args, _core.device_name(device), args.dtype)
    inputs = [np.load(path) for path in args.input] if args.input else random_inputs(model, args)
    rows = model._compare(inputs)
    is_half, has_warned = model.dtype == np.float16, False
    for layers, kernel, difference, largest, agrees, overflows in rows:
        where = f"'{printable(layers)}'" + (f" ({kernel})" if kernel else "")
        if overflows and is_half:
            print(f"{device}: FAILED: {where} overflows float16: it reaches {largest:.3g}")
            return False
        if overflows and not has_warned:
            print(f"{device}: in float16, {where} would overflow: it reaches {largest:.3g}")
            has_warned = True
        if not agrees:
            amount = f"{difference:.2g} of its largest value"
            print(f"{device}: FAILED: {where} differs from the CPU by {amount}")
            return False
    worst = max(difference for _, _, difference, *_ in rows)
    count = f"{len(rows) - len(inputs)} layers in {model.dtype}"
    print(f"{device}: {count} agree with the CPU, within {worst:.2g} of their largest values")
    return True


def check(args: argparse.Namespace) -> int:
    chosen = args.device or devices()[:-1] or ["cpu"]
    if chosen == ["cpu"]:
        print("On the CPU alone, only the effects of float16 can show.", file=sys.stderr)
    return 0 if all([_check_on(device, args) for device in chosen]) else 1
