"""A module as a function to trace, through torch.export."""

from __future__ import annotations

import copy
import threading
import warnings
from typing import TYPE_CHECKING, Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.utils._pytree import tree_leaves, tree_unflatten

from ..._text import printable
from ..walk import FAULTS
from . import nodes
from .evaluate import evaluate
from .survey import Survey, listed

if TYPE_CHECKING:
    from collections.abc import Sequence

    from ..._core import Tensor

_exporting = threading.Lock()  # PyTorch's tracing changes global state.


def _own(tensor: Any) -> Any:
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    own = tensor.detach().to("cpu", dtype, copy=True)
    return torch.nn.Parameter(own, False) if isinstance(tensor, torch.nn.Parameter) else own


def owned_copy(module: Any) -> Any:
    """On the CPU and in float32. deepcopy alone would refuse a pruned or weight-normed module."""
    held = (x for each in module.modules() for x in vars(each).values())
    tensors = *module.parameters(), *module.buffers(), *filter(torch.is_tensor, held)
    with torch.inference_mode(False):
        try:
            return copy.deepcopy(module, {id(tensor): _own(tensor) for tensor in tensors})
        except (TypeError, RuntimeError) as error:
            raise TypeError(f"from_torch: the module cannot be copied: {error}") from error


class _Probe(torch.nn.Module):  # type: ignore[misc]
    """torch.export forgets what `forward` assigns. A second call shows whether that matters."""

    def __init__(self, module: Any) -> None:
        super().__init__()
        self.module = module

    def _held(self) -> list[Any]:
        attributes = tree_leaves([vars(each) for each in self.module.modules()])
        return list(filter(torch.is_tensor, attributes))

    def forward(self, inputs: Sequence[Any], again: Sequence[Any]) -> Any:
        before, results = self._held(), self.module(*inputs)
        has_assigned = list(map(id, before)) != list(map(id, self._held()))
        return results, self.module(*again) if has_assigned else ()


def _export(module: Any, shapes: Sequence[tuple[int, ...]]) -> Any:
    with _exporting, torch.inference_mode(False), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # PyTorch's, about its own code.
        warnings.filterwarnings("ignore", "The tensor attribute")  # _Probe sees to those.
        inputs = tuple([torch.empty(x, dtype=torch.float32) for x in shapes] for _ in range(2))
        table = torch.export.default_decompositions()
        for op in list(filter(nodes.operator_of, table.keys())):
            del table[op]
        try:
            with torch.autocast("cpu", enabled=False):
                return torch.export.export(_Probe(module), inputs).run_decompositions(table)
        except Exception as error:  # Whatever the module's own code raises.
            reason = printable(str(error).strip().partition("\n")[0], 400)
            raise ValueError(
                f"from_torch: torch.export cannot trace the module on inputs of shape "
                f"{', '.join(map(str, shapes))}: {reason}"
            ) from error


def run(module: Any, tensors: Sequence[Tensor]) -> list[Any]:
    with torch.device("cpu"):
        program = _export(module, [x.shape for x in tensors])
    graph, signature = program.graph, program.graph_signature
    stored = program.state_dict | program.constants
    ports = list(zip(graph.find_nodes(op="placeholder"), signature.input_specs, strict=True))
    weights = {
        node: stored[spec.target] for node, spec in ports if spec.kind != InputKind.USER_INPUT
    }
    inputs = dict(zip((node for node, _ in ports if node not in weights), tensors, strict=False))
    results = list(zip(graph.output_node().args[0], signature.output_specs, strict=True))
    returned = [x for x, spec in results if spec.kind == OutputKind.USER_OUTPUT]
    outputs, again = (
        [x for x in tree_leaves(each) if x is not None]
        for each in tree_unflatten(returned, program.call_spec.out_spec)
    )
    if not all(isinstance(x, Node) for x in outputs):
        raise ValueError("from_torch: the module must return only tensors")
    needed = nodes.ancestors(outputs)
    survey = Survey(graph, weights)
    faults = listed({node: why for node, why in survey.left.items() if node in needed})
    kept = OutputKind.USER_OUTPUT, OutputKind.USER_INPUT_MUTATION
    if changed := [
        spec.target.removeprefix("module.") for _, spec in results if spec.kind not in kept
    ]:
        faults += f"\n  it changes its own {printable(', '.join(changed))}"
    if not nodes.ancestors(again).isdisjoint(inputs):
        faults += "\n  it keeps a tensor in an attribute, from one call to the next"
    if faults:
        raise ValueError(
            f"from_torch: the module has operators that cannot be run, each with its count:{faults}"
            '\ntorch.compile(module, backend="mtlconv") leaves these to PyTorch.'
        )
    order = [node for node in graph.nodes if node in needed and node.op == "call_function"]
    try:
        return evaluate(order, weights | inputs, outputs, keeps_types=False)
    except FAULTS as error:
        raise ValueError(f"from_torch: {printable(str(error), 400)}") from None
