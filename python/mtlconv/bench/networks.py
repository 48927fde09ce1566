"""torchvision's networks on an NVIDIA GPU, against PyTorch replayed as a CUDA graph."""

from __future__ import annotations

import argparse
import copy
import functools
import io
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence

import torch
import torchvision
from torch._inductor import config as inductor_config
from torch.fx.experimental.optimization import fuse
from torch.nn import Module

from .._devices import synchronize
from .._loading import load
from .._models import Model
from .._tensors import from_dlpack
from .measure import Row, Timer, check, progress, race, wall_timer
from .model import limit_of
from .torch_conv import LAYOUTS, use_cudnn_at_its_best

# Compiling takes most of the run, so only the first four meet torch.compile.
_COMPILED = "mobilenet_v2", "efficientnet_b0", "resnet18", "convnext_tiny"
NAMES = *_COMPILED, "mobilenet_v3_small", "shufflenet_v2_x1_0", "regnet_y_400mf"
IMAGE = 3, 224, 224
_CALLS = 20
# Of the largest output. Untrained networks magnify rounding errors.
TOLERANCE = {"float32": 1e-3, "float16": 0.1}


def chosen(every: Sequence[str], args: argparse.Namespace) -> list[str]:
    names = [name for name in every if any(text in name for text in args.layers or [""])]
    if not names:
        raise ValueError(f"no network matches; the names are {', '.join(every)}")
    return names


def enlivened(network: Module, device: str) -> Module:
    """With random weights, but values that neither die out nor pass its blocks by."""
    network = network.to(device).eval().requires_grad_(False)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.train().momentum = 1
            module.weight.fill_(1)
            module.bias.fill_(1)
        for name, parameter in module.named_parameters(recurse=False):
            if name in ("layer_scale", "gamma"):
                parameter.fill_(0.3)
    network(torch.randn(8, *IMAGE, device=device))
    return network.eval()


def exported(network: Module) -> bytes:
    file = io.BytesIO()
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "opset_version": 17}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        x = next(network.parameters()).new_zeros(1, *IMAGE)
        torch.onnx.export(network, x, file, dynamo=False, **options)
    return file.getvalue()


def queued(call: Callable[[], object], wait: Callable[[], object]) -> Timer:
    def run() -> None:
        for _ in range(_CALLS):
            call()
        wait()

    return wall_timer(run, 0.005, _CALLS)


class _Contest:
    def __init__(self, network: Module, dtype: str, batch: int) -> None:
        self.x = torch.randn(batch, *IMAGE, device="cuda").to(getattr(torch, dtype))
        self.expected = network(self.x.float())
        self.tolerance = TOLERANCE[dtype]

    def ours(self, model: Model) -> tuple[Timer, float]:
        """Also returns its error."""
        y = torch.full_like(self.expected, torch.nan, dtype=self.x.dtype)
        torch.cuda.synchronize()
        x, out = from_dlpack(self.x, copy=False), from_dlpack(y, copy=False)
        timer = queued(lambda: model(x, out=out), functools.partial(synchronize, x.device))
        timer()
        return timer, check("the model", y.float(), self.expected, self.tolerance)

    def replayed(self, network: Module, layout: str, compiles: bool) -> Timer:
        network = copy.deepcopy(network).to(self.x.dtype, memory_format=LAYOUTS[layout])
        x = self.x.contiguous(memory_format=LAYOUTS[layout])
        if compiles:
            torch.compiler.reset()
            network = torch.compile(network, dynamic=False)
        graph = torch.cuda.CUDAGraph()
        # As an option of torch.compile, freezing would come after the tracing that needs it.
        with torch.no_grad(), inductor_config.patch(freezing=True):
            for _ in range(3):
                network(x)
            with torch.cuda.graph(graph):
                y = network(x)
        graph.replay()
        check("PyTorch", y.float(), self.expected, self.tolerance)

        def replay(operands: object = (network, x, y)) -> None:  # The graph holds only addresses.
            graph.replay()

        return queued(replay, torch.cuda.synchronize)


def _measure(
    args: argparse.Namespace, name: str, network: Module, model: Model, contest: _Contest
) -> Row:
    shape = tuple(contest.x.shape)
    row: Row = {}
    if args.tune:
        timer, _ = contest.ours(model)
        row |= race({"planned": timer}, args.rounds)
        model.tune(shape)
    timer, row["difference"] = contest.ours(model)
    timers = {"tuned" if args.tune else "planned": timer}
    row |= model.plan(shape)._asdict() | {"limit": limit_of(model, [shape], 1)}
    if args.peers:
        folded = fuse(network) if "BatchNorm2d" in repr(network) else network
        peers = {layout: contest.replayed(folded, layout, False) for layout in LAYOUTS}
        seconds = race(peers, 2)
        layout = min(seconds, key=seconds.__getitem__)
        timers["peer"], row["peer_name"] = peers[layout], "PyTorch as a CUDA graph"
        if name in _COMPILED:
            timers["rival"] = contest.replayed(network, layout, True)
            row["rival_name"] = "torch.compile"
    return row | race(timers, args.rounds)


def measure(args: argparse.Namespace) -> Iterator[Row]:
    names = chosen(NAMES, args)
    use_cudnn_at_its_best()
    torch.cuda.set_device(int(args.device.partition(":")[2] or 0))
    for name in progress(names, str):
        torch.manual_seed(0)
        network = enlivened(torchvision.models.get_model(name), "cuda")
        file = exported(network)
        for dtype, batch in itertools.product(args.dtype, args.batch):
            model = load(file, device=args.device, dtype=dtype)
            row = {"name": name, "dtype": dtype, "batch": batch, "threads": None}
            yield row | _measure(args, name, network, model, _Contest(network, dtype, batch))
