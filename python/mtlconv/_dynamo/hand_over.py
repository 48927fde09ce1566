"""Runs a model on dense tensors of PyTorch's, of its own type, in order with PyTorch's work."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.utils.dlpack import to_dlpack

from .. import _core
from .options import own_device

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from .._models import Model


def through_host(model: Model, inputs: Sequence[Any]) -> list[Any]:
    """Tensor.numpy() would leave the caller's tensor unable to grow."""
    arrays = tuple(np.from_dlpack(x.detach().resolve_neg().cpu()) for x in inputs)
    return [torch.tensor(y, device=inputs[0].device) for y in model._core.call(arrays, ())]


def _shared(model: Model, inputs: Sequence[Any]) -> tuple[Any, Any, list[Any]]:
    # GPUs need 16 bytes of alignment, and PyTorch 2.9 cannot export a slice on MPS.
    inputs = [
        x.clone() if x.data_ptr() % 16 or x.is_neg() or (x.is_mps and x.storage_offset()) else x
        for x in inputs
    ]
    shapes = model._core.output_shapes(tuple([x.shape for x in inputs]))
    outputs = [inputs[0].new_empty(shape) for shape in shapes]
    sources, targets = (
        tuple([_core.adopt(to_dlpack(x), None) for x in each]) for each in (inputs, outputs)
    )
    return sources, targets, outputs


def on_cpu(model: Model, inputs: Sequence[Any]) -> list[Any]:
    sources, targets, outputs = _shared(model, inputs)
    model._core.call(sources, targets)
    return outputs


def on_cuda(model: Model, inputs: Sequence[Any]) -> list[Any]:
    """CUDA orders our stream with the default one, both ways. The host never waits."""
    sources, targets, outputs = _shared(model, inputs)
    index = inputs[0].get_device()
    if not torch._C._cuda_getCurrentRawStream(index):  # Quicker than making Stream objects.
        model._core.call(sources, targets)
        return outputs
    current, default = torch.cuda.current_stream(index), torch.cuda.default_stream(index)
    default.wait_stream(current)
    model._core.call(sources, targets)
    current.wait_stream(default)
    return outputs


def on_mps(model: Model, inputs: Sequence[Any]) -> list[Any]:
    """Nothing orders two command queues. Queued work may also still use the outputs' memory."""
    sources, targets, outputs = _shared(model, inputs)
    torch.mps.synchronize()
    try:
        model._core.call(sources, targets)
    finally:
        _core.synchronize(targets[0].device)
    return outputs


def between(theirs: Any, ours: str) -> Callable[[Model, Sequence[Any]], list[Any]]:
    if own_device(theirs) != ours:
        return through_host
    return {"cpu": on_cpu, "cuda": on_cuda, "mps": on_mps}[theirs.type]
