"""Cuts a graph into the parts that we run, and leaves the rest in its order.

Only a node that does work belongs to a part. Views and constants are repeated in each part that
reads them, and stay in the graph for PyTorch's own use. So a part's results are dense, and a view
that the graph returns is a view still.
"""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch.fx import Graph

from ..importers.aten import nodes

if TYPE_CHECKING:
    from collections.abc import Callable

    from torch.fx import Node

    from ..importers.aten.survey import Survey
    from .options import Options


class _Costs(NamedTuple):
    """Of running on one of PyTorch's devices, in seconds."""

    hand_over: float
    operator: float
    convolution: float
    byte: float


# Orders of magnitude, not fitted. Two waits are most of a hand-over on MPS.
_COSTS = {
    "cpu": _Costs(20e-6, 2e-6, 25e-6, 1 / 20e9),
    "cuda": _Costs(40e-6, 6e-6, 20e-6, 1 / 1e12),
    "mps": _Costs(500e-6, 15e-6, 40e-6, 1 / 30e9),
}


class Part:
    def __init__(self, device: Any) -> None:
        self.device = device
        self.work: dict[Node, None] = {}
        self.reached: set[Node] = set()  # Its work, and the views and constants made of that.
        self.before: Node | None = None  # The first node that must come after it.
        self.order: list[Node] = []  # All that it runs.
        self.data: list[Node] = []
        self.weights: list[Node] = []
        self.numbers: list[Node] = []
        self.outputs: list[Node] = []

    def gather(self, constants: set[Node]) -> None:
        """Find its order and its inputs."""

        def is_outside(node: Node) -> bool:
            is_number = isinstance(nodes.example(node), nodes.NUMBERS)
            is_folded = node in constants and node.op == "call_function" and not is_number
            return node not in self.reached and not is_folded

        inside = nodes.ancestors(self.work, is_outside)
        edge = {source for node in inside for source in node.all_input_nodes} - inside
        self.order = sorted(inside)
        for node in sorted(edge):
            is_tensor = torch.is_tensor(nodes.example(node))
            kind = self.weights if node in constants else self.data
            (kind if is_tensor else self.numbers).append(node)

    def find_outputs(self) -> None:
        """Its work that anything else reads, at first hand or through views."""
        wanted: set[Node] = set()
        for node in sorted(self.reached, reverse=True):
            users = (user for user in node.users if user not in self.work)
            if any(user not in self.reached or user in wanted for user in users):
                wanted.add(node)
        self.outputs = [node for node in self.work if node in wanted]

    def saving(self, options: Options) -> float:
        """An estimate of the seconds that it gains. Values inside it need not reach memory."""
        costs = _COSTS.get(self.device.type, _COSTS["mps"])
        if options.device:  # It was asked for.
            costs = _COSTS["cpu"]
        total = -costs.hand_over
        for node in self.work:
            if not nodes.is_item(node):
                result = nodes.first_example(node)
                is_convolution = nodes.name_of(node.target) == "convolution"
                size = math.prod(map(nodes.hint, result.shape)) * result.itemsize
                total += costs.convolution if is_convolution else costs.operator
                total += costs.byte * size * (is_convolution or node not in self.outputs)
        return total


def _is_free(node: Node, survey: Survey) -> bool:
    is_known = node in survey.constants or nodes.is_view(node)
    return is_known and node.op == "call_function"


def _is_worth_naming(node: Node) -> bool:
    """Arithmetic on single numbers is not, such as Dynamo's own on a float argument."""
    examples = map(nodes.first_example, (node, *node.all_input_nodes))
    return not nodes.is_view(node) and any(getattr(x, "ndim", 0) for x in examples)


def partition(graph: Graph, survey: Survey, options: Options) -> tuple[list[Part], dict[Node, str]]:
    """Also returns the work that is left, with the reasons."""
    parts: list[Part] = []
    part = None
    for node in graph.nodes:
        is_left = node in survey.left or node.op == "output"
        is_work = node.op == "call_function" and not (is_left or _is_free(node, survey))
        follows = part is not None and not part.reached.isdisjoint(node.all_input_nodes)
        device = nodes.first_example(node).device if is_work else None
        if part and ((is_left and follows) or (is_work and device != part.device)):
            part.before, part = node, None
        if is_work and not part:
            parts.append(part := Part(device))
        if part and is_work:
            part.work[node] = None
        if part and (is_work or follows):
            part.reached.add(node)
    left = survey.left.copy()
    taken = []
    for part in parts:
        part.gather(survey.constants)
        part.find_outputs()
        if part.outputs and part.saving(options) > 0:
            taken.append(part)
        else:
            left |= dict.fromkeys(part.work, "too little work to pay for the hand-over")
    return taken, {node: why for node, why in left.items() if _is_worth_naming(node)}


def outer_graph(graph: Graph, survey: Survey, functions: dict[Part, Callable[..., Any]]) -> Graph:
    """What PyTorch runs: the rest of the graph, and a call for each part."""
    outer = Graph()
    copies: dict[Node, Node] = {}
    inside = {node for part in functions for node in part.work}
    starts = {part.before: part for part in functions}

    def copy(node: Node) -> Node:
        """Views and constants are made where they are first needed."""
        for each in sorted(nodes.ancestors([node], copies.__contains__)):
            copies[each] = outer.node_copy(each, copies.__getitem__)
        return copies[node]

    for node in graph.nodes:
        if part := starts.get(node):
            inputs = (tuple(map(copy, each)) for each in (part.data, part.weights, part.numbers))
            call = outer.call_function(functions[part], tuple(inputs))
            for index, output in enumerate(part.outputs):
                copies[output] = outer.call_function(operator.getitem, (call, index))
        if node not in inside and not _is_free(node, survey):
            copy(node)
    return outer
