"""Modules through torch.compile, against eager mode, Inductor and their ONNX files."""

from __future__ import annotations

import argparse
import copy
import functools
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

from .._devices import set_num_threads, synchronize
from .._loading import load
from .._tensors import to_device
from .layers import grouped, setting
from .measure import Row, check, print_table, progress, race, wall_timer

NAMES = "resnet18", "mobilenetv2_100", "mobilenetv3_small_100", "convnext_atto", "unet"
_PEERS = {"eager": "Eager", "inductor": "Inductor"}


def _compiled(network: Any, x: Any, backend: Any) -> tuple[Callable[[], Any], float]:
    """Also returns the seconds until its first result, with nothing from an earlier run."""
    import torch
    from torch._inductor import config
    from torch._inductor.utils import fresh_cache

    function = torch.compile(copy.deepcopy(network), backend=backend, dynamic=False)
    start = time.perf_counter()
    with fresh_cache(), config.patch(freezing=backend == "inductor"):
        function(x)
    return functools.partial(function, x), time.perf_counter() - start


def _measure(args: argparse.Namespace, network: Any, file: bytes, x: Any) -> Row:
    import torch

    from .networks import TOLERANCE, queued
    from .torch_conv import LAYOUTS

    expected, dtype = network(x.float()), str(x.dtype).removeprefix("torch.")
    network = copy.deepcopy(network).to(x.dtype)
    torch.compiler.reset()
    row: Row = {}
    calls = {}
    for backend in "mtlconv", *["inductor"] * args.peers:
        calls[backend], row[f"{backend}_compile"] = _compiled(network, x, backend)
    for name, layout in LAYOUTS.items() if args.peers else ():
        twin = copy.deepcopy(network).to(memory_format=layout)
        calls[name] = functools.partial(twin, x.contiguous(memory_format=layout))
    errors = {
        name: check(name, f().float(), expected, TOLERANCE[dtype]) for name, f in calls.items()
    }
    model, array = load(file, device=args.device, dtype=dtype), x.numpy(force=True)
    loaded = functools.partial(model, array if x.is_cpu else to_device(array, device=args.device))

    def only_loaded(*_arguments: object) -> tuple[Any]:
        """A back end that does nothing else, and so has Dynamo's own cost."""
        loaded()
        return (expected,)

    calls["loaded"], calls["dynamo"] = loaded, _compiled(network, x, lambda *_: only_loaded)[0]
    if x.is_cpu:
        timers = {name: wall_timer(call, 0.1) for name, call in calls.items()}
    else:
        waits = functools.partial(synchronize, args.device), torch.accelerator.synchronize
        timers = {name: queued(call, lambda: [f() for f in waits]) for name, call in calls.items()}
    row |= race(timers, args.rounds) | {"difference": errors["mtlconv"]}
    return row | ({"eager": min(map(row.pop, LAYOUTS))} if args.peers else {})


def measure(args: argparse.Namespace) -> Iterator[Row]:
    import timm
    import torch

    from .networks import IMAGE, chosen, enlivened, exported
    from .torch_conv import use_cudnn_at_its_best
    from .unet import unet

    if args.device.startswith("opencl"):
        raise ValueError("PyTorch has no OpenCL device; choose another with --device")
    names = chosen(NAMES, args)
    use_cudnn_at_its_best()
    device = args.device.replace("metal", "mps")
    for name in progress(names, str):
        torch.manual_seed(0)
        network = enlivened(unet() if name == "unet" else timm.create_model(name), device)
        file = exported(network)
        for threads, dtype, batch in itertools.product(args.threads, args.dtype, args.batch):
            if threads:
                set_num_threads(threads)
                torch.set_num_threads(threads)
            x = torch.randn(batch, *IMAGE, device=device).to(getattr(torch, dtype))
            with torch.no_grad():
                row = _measure(args, network, file, x)
            yield {"name": name, "threads": threads, "dtype": dtype, "batch": batch, **row}


def _cells(row: Row) -> dict[str, str]:
    cells = {
        "Network": row["name"],
        "ms": f"{row['mtlconv'] * 1e3:.3f}",
        "Over load, us": f"{(row['mtlconv'] - row['loaded']) * 1e6:.0f}",
        "Over load": f"{row['mtlconv'] / row['loaded'] - 1:.1%}",
        "Dynamo's part, us": f"{(row['dynamo'] - row['loaded']) * 1e6:.0f}",
    }
    cells |= {title: f"{row[p] / row['mtlconv']:.2f}x" for p, title in _PEERS.items() if p in row}
    for backend, title in ("mtlconv", "Compile, s"), ("inductor", "Inductor's, s"):
        cells[title] = f"{row[f'{backend}_compile']:.1f}" if backend in row else ""
    return cells


def show(rows: list[Row]) -> None:
    for label, group in grouped(rows, setting).items():
        print(f"\n{label}")
        print_table(list(map(_cells, group)), left=["Network"])
        for peer in filter(group[0].__contains__, _PEERS):
            mean = statistics.geometric_mean(row[peer] / row["mtlconv"] for row in group)
            print(f"Against {_PEERS[peer]}, the mean is {mean:.2f}.")
