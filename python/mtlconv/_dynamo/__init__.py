"""The back end of `torch.compile(module, backend="mtlconv")`.

AOTAutograd rewrites Dynamo's graph without in-place operators. The runs of that graph that can be
imported become islands, each a Model, and PyTorch runs what lies between them.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import guard_or_true

from ..importers.aten import nodes
from ..importers.aten.norms import ATTENTION
from ..importers.aten.survey import Survey, listed
from .interpolate import keeping_interpolate
from .island import Island, warn
from .options import Options
from .partition import outer_graph, partition

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from torch.fx import Node

_GRADIENT = "it needs a gradient; call it under torch.inference_mode()"
# PyTorch's attention never holds all its scores in memory, and ours does.
_MOST_SCORES = 2**24


def _all_need_gradients(graph: Any) -> bool:
    made = (node.meta.get("example_value") for node in graph.nodes if node.op.startswith("call"))
    return torch.is_grad_enabled() and all(x.requires_grad for x in made if torch.is_tensor(x))


def _descendants(graph: Any, sources: set[Node]) -> set[Node]:
    found = sources.copy()
    for node in graph.nodes:
        if not found.isdisjoint(node.all_input_nodes):
            found.add(node)
    return found


def _has_many_scores(node: Node) -> bool:
    if nodes.name_of(node.target) not in ATTENTION:
        return False
    q, k = (nodes.example(each).shape for each in node.args[:2])
    return bool(guard_or_true(math.prod(q[:-1]) * k[-2] > _MOST_SCORES))


class _Compiler:
    """What AOTAutograd calls with its graph."""

    def __init__(self, inputs: Sequence[Any], options: Options) -> None:
        self.options = options
        # Otherwise AOTAutograd unwraps them, and its inputs are not Dynamo's.
        tensors = list(filter(torch.is_tensor, inputs))
        self.is_plain = all(type(x) in (torch.Tensor, torch.nn.Parameter) for x in tensors)
        self.input_count = len(inputs)
        has_gradients = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
        # AOTAutograd's wrapper turns both off.
        self.has_modes = has_gradients or torch._C._is_any_autocast_enabled()
        self.has_islands = False
        self.shortcut: Callable[..., Any] | None = None
        self.left = ""

    def infer(self, module: GraphModule, _inputs: object, is_training: bool = False) -> Any:
        facts = TracingContext.get().fw_metadata
        inputs = module.graph.find_nodes(op="placeholder")
        is_plain = self.is_plain and len(inputs) == self.input_count
        weights, trained = set(module.graph.find_nodes(op="get_attr")), set()
        if is_plain:
            fixed = set(facts.static_input_indices) - set(facts.mutated_inp_runtime_indices)
            weights |= {inputs[index] for index in fixed}
        if is_training:
            pairs = zip(inputs, facts.input_info, strict=False)
            sources = {node for node, info in pairs if info.requires_grad}
            trained = _descendants(module.graph, sources if is_plain else set(inputs))

        def veto(node: Node) -> str | None:
            if node in trained:
                return _GRADIENT
            if _has_many_scores(node):
                return "its scores would take too much memory"
            return self.options.obstacle(nodes.first_example(node))

        weights = {node for node in weights - trained if torch.is_tensor(nodes.example(node))}
        survey = Survey(module.graph, weights, veto)
        parts, left = partition(module.graph, survey, self.options)
        islands: Any = {part: Island(part, self.options) for part in parts}
        module = GraphModule(module, outer_graph(module.graph, survey, islands))
        self.has_islands, self.left = bool(parts), listed(left)
        # AOTAutograd's wrapper takes time for each weight, and mostly has nothing to do.
        has_aliases = facts.num_mutated_inp_runtime_indices or facts.num_outputs_aliased
        if is_plain and not (self.has_modes or has_aliases) and facts.grad_enabled_mutation is None:
            self.shortcut = module.forward
        return make_boxed_func(module.forward)

    def train(self, module: GraphModule, inputs: object) -> Any:
        return self.infer(module, inputs, is_training=True)


def backend(
    module: GraphModule,
    inputs: Sequence[Any],
    *,
    options: dict[str, Any] | None = None,
    mode: str = "default",  # Inductor's, so that a call that was written for it still works.
) -> Any:
    compiler = _Compiler(inputs, Options.read(options or {}))
    if _all_need_gradients(module.graph):
        warn(f"\n  every operator: {_GRADIENT}")
        return module.forward
    with keeping_interpolate(module):
        wrapped = aot_autograd(
            inference_compiler=compiler.infer,
            fw_compiler=compiler.train,
            bw_compiler=lambda backward, _inputs: make_boxed_func(backward.forward),
            keep_inference_input_mutations=False,
        )(module, inputs)
    if compiler.left:
        warn(compiler.left)
    return (compiler.shortcut or wrapped) if compiler.has_islands else module.forward
