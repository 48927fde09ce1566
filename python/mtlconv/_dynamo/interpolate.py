"""Keeps F.interpolate whole. AOTAutograd would turn it into gathers and arithmetic."""

from __future__ import annotations

from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch.nn import functional

if TYPE_CHECKING:
    from collections.abc import Iterator

    from torch.fx import GraphModule

_whole = torch.library.custom_op(
    "mtlconv::interpolate",
    functional.interpolate,
    mutates_args=(),
    schema="(Tensor input, SymInt[]? size, float[]? scale_factor, str mode, bool? align_corners, "
    "bool? recompute_scale_factor) -> Tensor",
)
_whole.register_fake(functional.interpolate)


def _interpolate(
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    sizes, factors = (
        x if x is None or isinstance(x, tuple | list) else [x] * (input.ndim - 2)
        for x in (size, scale_factor)
    )
    arguments = input, sizes, factors, mode, align_corners, recompute_scale_factor
    are_numbers = all(isinstance(x, int | float) for x in factors or ()) and all(
        isinstance(x, int | torch.SymInt) for x in sizes or ()
    )
    if mode != "area" and are_numbers and not (antialias or input.requires_grad):
        # Its kernel for CUDA is among those that autocast widens, and autocast does not know ours.
        is_narrow = input.dtype in (torch.float16, torch.bfloat16)
        widens = is_narrow and input.is_cuda and torch.is_autocast_enabled("cuda")
        return _whole(input.float() if widens else input, *arguments[1:])
    return functional.interpolate(*arguments, antialias)


@contextmanager
def keeping_interpolate(module: GraphModule) -> Iterator[None]:
    calls = module.graph.find_nodes(op="call_function", target=functional.interpolate)

    def point_at(target: object) -> None:
        for node in calls:
            node.target = target
        if calls:
            module.recompile()

    point_at(_interpolate)
    try:
        yield
    finally:
        point_at(functional.interpolate)
