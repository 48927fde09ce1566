"""What a node of an FX graph is: its operator, its values and its kind."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves

from . import arithmetic, norms, shapes, windows

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from torch.fx import Node

    from ..parameters import Operator

OPERATORS = {
    name: function
    for table in (
        arithmetic.OPERATORS,
        arithmetic.TESTS,
        norms.OPERATORS,
        shapes.OPERATORS,
        windows.OPERATORS,
    )
    for name, function in table.items()
}
# These read nothing of their operand but its shape.
_SHAPE_READERS = {
    *("sym_size", "sym_numel", "fill.Scalar", "zero"),
    *(f"{kind}_like" for kind in ("empty", "full", "ones", "zeros")),
    *(f"new_{kind}" for kind in ("empty", "full", "ones", "zeros")),
}
NUMBERS = int, float, torch.SymInt, torch.SymFloat, torch.SymBool


def name_of(target: Any) -> str:
    if isinstance(target, OpOverload):
        return str(target._schema.name.removeprefix("aten::"))
    return str(getattr(target, "__name__", target))


def _names(target: Any) -> list[str]:
    """With its overload, and then without."""
    is_op = isinstance(target, OpOverload)
    return [f"{name_of(target)}.{target._overloadname}", name_of(target)] if is_op else []


def operator_of(target: Any) -> Operator | None:
    return next((OPERATORS[name] for name in _names(target) if name in OPERATORS), None)


def reads_only_shape(node: Node) -> bool:
    return not _SHAPE_READERS.isdisjoint(_names(node.target))


def example(node: Node) -> Any:
    """What it gave in the trace: a tensor without values, a number, or a sequence of them."""
    return node.meta.get("val")


def first_example(node: Node) -> Any:
    return next(iter(tree_leaves(example(node))), None)


def operand_types(node: Node, rank: int | None = None) -> set[Any]:
    tensors = filter(torch.is_tensor, map(example, node.all_input_nodes))
    return {x.dtype for x in tensors if rank in (None, x.ndim)}


def hint(number: Any) -> Any:
    """A size that may vary, as it was in the trace. None if it depends on a tensor's values."""
    return number.node.hint if hasattr(number, "node") else number


def is_item(node: Node) -> bool:
    """Whether it takes one of its operand's results."""
    return node.target is operator.getitem


def is_view(node: Node) -> bool:
    if is_item(node):
        return is_view(node.args[0])
    return getattr(node.target, "is_view", False) or name_of(node.target) == "_unsafe_view"


def is_repeatable(node: Node) -> bool:
    """Whether the same operands always give the same result, and nothing else happens."""
    if not isinstance(target := node.target, OpOverload):
        return is_item(node) or isinstance(example(node), NUMBERS)
    is_random = torch.Tag.nondeterministic_seeded in target.tags
    is_known = target.namespace in ("aten", "prims", "mtlconv")
    return is_known and not (is_random or node.is_impure())


def ancestors(
    ends: Iterable[Node], is_known: Callable[[Node], bool] = lambda node: False
) -> set[Node]:
    """These nodes and all that they read, short of those that are known."""
    found, stack = set(), list(ends)
    while stack:
        if (node := stack.pop()) not in found and not is_known(node):
            found.add(node)
            stack += node.all_input_nodes
    return found


def label_of(node: Node) -> str:
    """The path of the innermost module that it came from."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    # Its first part is Dynamo's variable, or the module that from_torch wraps it in.
    return str(paths[-1].partition(".")[2] if paths else "") or str(node.name)
