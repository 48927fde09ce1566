"""A part of a graph, as the function that the rest of the graph calls."""

from __future__ import annotations

import functools
import itertools
import threading
import warnings
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch.fx import Graph, GraphModule

from .. import ops
from .._models import trace
from .._text import printable
from ..importers.aten import nodes
from ..importers.aten.evaluate import FLOATS, evaluate
from ..importers.walk import FAULTS
from . import hand_over
from .weights import Snapshot, addresses

if TYPE_CHECKING:
    from collections.abc import Sequence

    from torch.fx import Node

    from .._core import Tensor
    from .._models import Model
    from .options import Options
    from .partition import Part

_MOST_MODELS = 8  # For one set of weights. Each takes inputs of any shape.
_MOST_WASTED = 16  # Models in a row that ran once, before their weights changed.


def warn(listed: str) -> None:
    message = f"mtlconv left these operators to PyTorch, each with its count:{listed}"
    warnings.warn(message, RuntimeWarning, stacklevel=2)


class _Port(NamedTuple):
    """A tensor crosses as it lies in memory, so channels-last needs no conversion."""

    order: tuple[int, ...]  # Its axes, from the outermost.
    inverse: tuple[int, ...]
    is_natural: bool
    dtype: Any

    @classmethod
    def of(cls, node: Node) -> _Port:
        example = nodes.example(node)
        sizes, strides = (list(map(nodes.hint, each)) for each in (example.shape, example.stride()))
        axes = range(len(sizes))
        order = tuple(sorted(axes, key=lambda i: (strides[i] != 0, -strides[i], sizes[i] == 1)))
        return cls(order, tuple(map(order.index, axes)), order == tuple(axes), example.dtype)


def _unsettled(numbers: Sequence[Node], data: Sequence[Node]) -> list[int]:
    """Which of the numbers do not follow from the shapes of the data."""
    sizes = (size for node in data for size in nodes.example(node).shape)
    known = {size.node.expr for size in sizes if isinstance(size, torch.SymInt)}
    varying = {
        i: x.node.expr for i, x in enumerate(map(nodes.example, numbers)) if hasattr(x, "node")
    }
    return [i for i, x in varying.items() if x not in known and not x.free_symbols <= known]


class Island:
    __name__ = "island"  # For FX's generated code.

    def __init__(self, part: Part, options: Options) -> None:
        self._options, self._device = options, part.device
        self._inputs = list(map(_Port.of, part.data))
        self._outputs = list(map(_Port.of, part.outputs))
        self._unsettled = _unsettled(part.numbers, part.data)
        types = {port.dtype for port in self._inputs + self._outputs} & FLOATS.keys()
        widest = "float16" if types == {torch.float16} else "float32"
        self._dtype = getattr(torch, options.dtype or widest)
        self._hand_over = hand_over.between(part.device, options.device_for(part.device))
        self._is_on_cuda = part.device.type == "cuda"

        graph, copies = Graph(), {}
        for node in *part.data, *part.weights, *part.numbers:
            copies[node] = graph.placeholder(node.name)
            copies[node].meta = node.meta.copy()
        for node in part.order:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output([copies[node] for node in part.outputs])
        self._eager = GraphModule({}, graph)
        self._snapshots: dict[tuple[int, ...], Snapshot] = {}
        self._call = threading.local()
        self._are_parameters: list[bool] | None = None
        self._wasted = 0
        self._has_warned = False

    def _traced(self, *tensors: Tensor) -> list[Any]:
        """A model traces each new shape during a call, and so has that call's weights."""
        graph = self._eager.graph
        data = [ops.permute_dims(x, p.inverse) for x, p in zip(tensors, self._inputs, strict=True)]
        given = *data, *self._call.weights, *self._call.numbers
        values = dict(zip(graph.find_nodes(op="placeholder"), given, strict=True))
        order = [node for node in graph.nodes if node.op == "call_function"]
        results = evaluate(order, values, graph.output_node().args[0], not self._options.dtype)
        return [ops.permute_dims(y, p.order) for y, p in zip(results, self._outputs, strict=True)]

    def _leave(self, reason: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn(f"\n  a run of {len(self._eager.graph.nodes)} nodes: {reason}")

    def _model(self, weights: Sequence[Any], numbers: Sequence[Any]) -> Model | None:
        if self._are_parameters is None:
            self._are_parameters = [isinstance(x, torch.nn.Parameter) for x in weights]
        # Parameters tell modules apart. A buffer may be state, which is new at every call.
        key = tuple(itertools.compress(at := addresses(weights), self._are_parameters))
        snapshot = self._snapshots.get(key)
        if snapshot and snapshot.addresses == at and snapshot.holds(weights):
            self._wasted = 0
        else:
            self._forget(key)
            snapshot = Snapshot(weights, functools.partial(self._forget, key))
            self._snapshots[key] = snapshot
            if self._wasted > _MOST_WASTED:
                self._leave("its weights change at every call")
                return None
        if not snapshot.models:
            snapshot.watch_batch_norms(weights)
        variant = tuple([numbers[i] for i in self._unsettled])
        if not (model := snapshot.models.get(variant)):
            if len(snapshot.models) >= _MOST_MODELS:
                snapshot.models.clear()
            device, precision = self._options.device_for(self._device), self._options.precision
            model = trace(self._traced, device=device, dtype=self._dtype, precision=precision)
            snapshot.models[variant] = model
        return model

    def _forget(self, key: tuple[int, ...]) -> None:
        self._wasted += self._snapshots.pop(key, None) is not None

    def __call__(self, data: Sequence[Any], weights: Sequence[Any], numbers: Sequence[Any]) -> Any:
        # A capture would miss the work on our stream.
        if self._is_on_cuda and torch.cuda.is_current_stream_capturing():
            self._leave("a CUDA graph is being captured")
        elif model := self._model(weights, numbers):
            self._call.weights, self._call.numbers = weights, numbers
            try:
                return self._run(model, data)
            except FAULTS as error:  # What depends on the weights' values, or on a new size.
                self._leave(printable(str(error), 300))
            finally:
                self._call.weights = ()
        return self._eager(*data, *weights, *numbers)

    def _run(self, model: Model, data: Sequence[Any]) -> list[Any]:
        """Caches are cold here, so even an idle call of PyTorch's takes microseconds."""
        inputs = []
        for x, port in zip(data, self._inputs, strict=True):
            x = x if port.is_natural else x.permute(port.order)
            x = x if port.dtype is self._dtype else x.to(self._dtype)
            inputs.append(x if x.is_contiguous() else x.contiguous())
        results = []
        for y, port in zip(self._hand_over(model, inputs), self._outputs, strict=True):
            y = y if port.is_natural else y.permute(port.inverse)
            results.append(y if port.dtype is self._dtype else y.to(port.dtype))
        return results
