"""Runs nodes inside a trace. PyTorch itself folds those that read no traced value."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.fx.node import map_aggregate, map_arg
from torch.utils._pytree import tree_leaves

from ... import _core
from ..._core import Tensor
from .. import arrays, limits
from . import nodes

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from torch.fx import Node

    from ..parameters import Value

FLOATS = {torch.float32: "float32", torch.float16: "float16"}
_NO_FILE = 2**50  # A module is its user's own code, so its constants need no limit.


def as_operand(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    is_index = value.dtype in (torch.int32, torch.int64)
    return np.from_dlpack((value if is_index else value.float()).detach().cpu().resolve_neg())


def _in_schema_order(node: Node, arguments: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
    rest = node.target._schema.arguments[len(arguments) :]
    return [*arguments, *(keywords.get(each.name, each.default_value) for each in rest)]


def _cast(value: Value, dtype: str | None) -> Value:
    return value.astype(dtype, copy=False) if dtype and isinstance(value, Tensor) else value


def _apply(node: Node, arguments: list[Any], keeps_types: bool) -> Any:
    example = nodes.first_example(node)
    dtype = FLOATS.get(example.dtype) if keeps_types else None
    # A wider tensor with no axes does not widen the result, but neither is it narrowed.
    has_wide_number = nodes.operand_types(node, rank=0) & {torch.float32, torch.float64}
    inner = "float32" if dtype and has_wide_number else dtype
    # A comparison does narrow its number.
    if example.dtype == torch.bool and nodes.operand_types(node) == {torch.float16}:
        arguments = [float(np.float16(x)) if isinstance(x, float) else x for x in arguments]

    def result(value: Value) -> Value:
        if isinstance(value, Tensor):
            return _cast(value, dtype)
        return torch.tensor(np.array(value), dtype=example.dtype, device=example.device)

    function = nodes.operator_of(node.target)
    assert function
    results = function(
        *(map_aggregate(x, lambda x: _cast(as_operand(x), inner)) for x in arguments)
    )
    return list(map(result, results)) if isinstance(results, list) else result(results)


def _fold(node: Node, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    if nodes.reads_only_shape(node) and isinstance(x := arguments[0], Tensor):
        like = nodes.example(node.args[0])
        arguments = [torch.empty(x.shape, dtype=like.dtype, device=like.device), *arguments[1:]]
    result = node.target(*arguments, **keywords)
    return result.zero_() if "empty" in nodes.name_of(node.target) else result


def evaluate(
    order: Iterable[Node], values: dict[Node, Any], outputs: Sequence[Node], keeps_types: bool
) -> list[Any]:
    """`values` has a Tensor, or one of PyTorch's, or a number, for each other node that is read.

    With `keeps_types` each value is stored as PyTorch's is, and otherwise as the trace's inputs.
    """
    values = values.copy()
    with limits.folding(_NO_FILE), torch.no_grad():
        for node in order:
            arguments, keywords = map_arg((node.args, node.kwargs), values.__getitem__)
            traced = list(filter(arrays.is_traced, tree_leaves((arguments, keywords))))
            if not traced or nodes.is_item(node) or nodes.reads_only_shape(node):
                values[node] = _fold(node, arguments, keywords)
            else:
                _core.label(traced[0], nodes.label_of(node))
                every = _in_schema_order(node, arguments, keywords)
                values[node] = _apply(node, every, keeps_types)
    return [map_aggregate(values[node], as_operand) for node in outputs]
