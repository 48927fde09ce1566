"""Notices when a graph's weights are no longer those that a model was made from.

Dynamo passes them as arguments, and may run one graph for many modules.
"""

from __future__ import annotations

import functools
import gc
import operator
import weakref
from typing import TYPE_CHECKING, Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

if TYPE_CHECKING:
    from collections.abc import Callable, Hashable, Sequence

    from .._models import Model

_version = operator.attrgetter("_version")
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_snapshots: weakref.WeakSet[Snapshot] = weakref.WeakSet()


def addresses(weights: Sequence[Any]) -> tuple[int, ...]:
    return tuple(map(torch.Tensor.data_ptr, weights))


def _bits(tensor: Any) -> Any:
    """So that a NaN equals itself."""
    return tensor.view(_INTEGERS[tensor.itemsize]) if tensor.is_floating_point() else tensor


def _batch_counters(weights: Sequence[Any]) -> list[Any]:
    """A batch norm moves its statistics without a new version, but it counts its batches.

    The graph has neither that count nor the module, so this finds the module's dict of buffers.
    """
    buffers = [x for x in weights if x.ndim == 1 and not isinstance(x, torch.nn.Parameter)]
    holders = gc.get_referrers(*buffers) if buffers else []
    counters = (each.get("num_batches_tracked") for each in holders if isinstance(each, dict))
    return [x for x in counters if isinstance(x, torch.Tensor) and not x.is_inference()]


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _forget_stepped(groups: list[Any]) -> None:
    stepped = {x.data_ptr() for group in groups for x in group["params"] if x.grad is not None}
    for snapshot in list(_snapshots):
        if not stepped.isdisjoint(snapshot.addresses):
            snapshot.forget()


def _after_step(optimizer: Any, *_arguments: object) -> None:
    """A fused optimizer leaves the versions as they were."""
    if fused := [group for group in optimizer.param_groups if group.get("fused")]:
        _forget_stepped(fused)


@functools.cache
def _watch_optimizers() -> None:
    register_optimizer_step_post_hook(_after_step)


class Snapshot:
    """The weights at some addresses as they are now, and the models made of them.

    It keeps none of them alive, and calls `forget` before another tensor can take an address.
    """

    def __init__(self, weights: Sequence[Any], forget: Callable[[], object]) -> None:
        self.addresses, self.forget = addresses(weights), forget
        self.models: dict[Hashable, Model] = {}
        self._storages = [weakref.ref(x.untyped_storage(), lambda _: forget()) for x in weights]
        # A tensor that was made in inference mode has no version.
        self._copies = {i: _bits(x).clone() for i, x in enumerate(weights) if x.is_inference()}
        self._counters: list[Any] = []
        self._versions = self._versions_of(weights)
        _watch_optimizers()
        _snapshots.add(self)

    def watch_batch_norms(self, weights: Sequence[Any]) -> None:
        """Call this before the first model is made. It takes a pass over Python's objects."""
        self._counters = _batch_counters(weights)
        self._versions = self._versions_of(weights)

    def _versions_of(self, weights: Sequence[Any]) -> list[int]:
        if self._copies:
            weights = [x for x in weights if not x.is_inference()]
        return [*map(_version, weights), *map(_version, self._counters)]

    def holds(self, weights: Sequence[Any]) -> bool:
        return self._versions == self._versions_of(weights) and all(
            torch.equal(_bits(weights[i]), copy) for i, copy in self._copies.items()
        )
