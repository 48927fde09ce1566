"""Finds which of a graph's nodes are constants, and which cannot be run, and why."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.utils._pytree import tree_leaves

from ..._models import trace
from ..._text import printable
from ..walk import FAULTS
from . import arithmetic, nodes, norms
from .evaluate import FLOATS, evaluate

if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Mapping

    from torch.fx import Graph, Node

    from ..._core import Tensor

_EXACT_AS_FLOATS = torch.bool, torch.uint8, torch.int8
_TRAINING = "_native_batch_norm_legit", "native_batch_norm", "cudnn_batch_norm", "native_dropout"


def _shape(example: Any) -> tuple[Any, ...]:
    return tuple(map(nodes.hint, example.shape))


def _has_hints(node: Node) -> bool:
    leaves = tree_leaves(nodes.example(node))
    sizes = (_shape(x) if isinstance(x, torch.Tensor) else (nodes.hint(x),) for x in leaves)
    return all(None not in each for each in sizes)


def _stand_in(node: Node) -> Any:
    example = nodes.example(node)
    if not isinstance(example, torch.Tensor):
        return nodes.hint(example)
    value = torch.tensor(example.is_floating_point(), dtype=example.dtype, device="cpu")
    return value.expand(_shape(example))


def _layout(example: Any) -> list[Any]:
    """The stride of an axis of size 1 means nothing."""
    axes = zip(_shape(example), map(nodes.hint, example.stride()), strict=True)
    return [nodes.hint(example.storage_offset()), *((n, n > 1 and step) for n, step in axes)]


def _type_fault(node: Node, data: list[Node]) -> str | None:
    result, name = nodes.first_example(node), nodes.name_of(node.target)
    operands = [nodes.example(each) for each in data]
    if not all(isinstance(x, torch.Tensor) for x in operands):
        return "it reads a number that is computed from a tensor's values"
    if any(x.device != result.device for x in operands):
        return "it moves data between devices"
    if any(x.layout != torch.strided for x in (result, *operands)):
        return "it is sparse"
    if name in norms.ATTENTION and torch.bool in nodes.operand_types(node):
        return "its mask is in bool"
    if result.dtype in FLOATS:
        odd = [x for x in operands if x.dtype not in (*FLOATS, *_EXACT_AS_FLOATS)]
    elif result.dtype == torch.bool and (name in arithmetic.TESTS or nodes.is_view(node)):
        odd = [x for x in operands if x.dtype not in (*FLOATS, torch.bool)]
    else:
        odd = [result]
    return f"it is in {str(odd[0].dtype).removeprefix('torch.')}" if odd else None


@unset_fake_temporarily()  # type: ignore[untyped-decorator]
def _trial_fault(node: Node, data: list[Node]) -> str | None:
    """The operators say what they refuse, so this runs one on the shapes of the trace."""
    known = {each: _stand_in(each) for each in node.all_input_nodes if each not in data}

    def run(*tensors: Tensor) -> list[Any]:
        [result] = evaluate([node], known | dict(zip(data, tensors, strict=True)), [node], True)
        return list(tree_leaves(result))

    try:
        shapes = trace(run, device="cpu").output_shapes(*(_shape(nodes.example(x)) for x in data))
    except FAULTS as error:
        return printable(str(error), 300)
    if any(nodes.is_item(x) and x.users and x.args[1] >= len(shapes) for x in node.users):
        return "only its first result is supported"
    for shape, example in zip(shapes, tree_leaves(nodes.example(node)), strict=False):
        if shape != _shape(example):
            return f"it would give shape {shape}, where PyTorch gives {_shape(example)}"
    return None


class Survey:
    """`constants` are known once the weights and sizes are. `left` has the nodes that cannot run.

    `veto` gives any further reason to leave a node.
    """

    def __init__(
        self,
        graph: Graph,
        weights: Collection[Node],
        veto: Callable[[Node], str | None] = lambda node: None,
    ) -> None:
        self.constants: set[Node] = set()
        self.left: dict[Node, str] = {}
        for node in graph.nodes:
            if node.op == "call_function":
                self._add(node, veto)
            elif node in weights or isinstance(nodes.example(node), nodes.NUMBERS):
                self.constants.add(node)

    def _add(self, node: Node, veto: Callable[[Node], str | None]) -> None:
        data = [each for each in node.all_input_nodes if each not in self.constants]
        if nodes.reads_only_shape(node):
            data = [each for each in data if each is not node.args[0]]
        if nodes.is_item(node) and data:
            reason = self.left.get(data[0])
        elif not data and nodes.is_repeatable(node) and _has_hints(node):
            self.constants.add(node)
            return
        else:
            reason = veto(node) or self._fault(node, data)
        if reason:
            self.left[node] = reason

    @staticmethod
    def _fault(node: Node, data: list[Node]) -> str | None:
        if not nodes.operator_of(node.target):
            is_training = nodes.name_of(node.target).startswith((*_TRAINING, "bernoulli"))
            return "it is in training mode; call eval()" if is_training else "not supported"
        if not all(map(_has_hints, node.all_input_nodes)) or not data:
            return "its sizes depend on a tensor's values"
        is_strided = nodes.name_of(node.target) == "as_strided"
        if is_strided and _layout(nodes.example(node)) != _layout(nodes.example(data[0])):
            return "it reads memory by strides of its own"
        return _type_fault(node, data) or _trial_fault(node, data)


def listed(left: Mapping[Node, str]) -> str:
    """A line for each reason, with its operators and their counts."""
    counts: dict[str, Counter[str]] = {}
    for node, reason in left.items():
        if not nodes.is_item(node):
            counts.setdefault(reason, Counter())[printable(nodes.name_of(node.target), 100)] += 1
    return "".join(
        f"\n  {', '.join(f'{name} ({count})' for name, count in sorted(names.items()))}: {reason}"
        for reason, names in counts.items()
    )
