"""The graph in a TFLite file."""

from __future__ import annotations

import functools
import struct
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._text import printable
from .. import Declared
from ..limits import MOST_NODES
from ..walk import Around, File, Key, Node, damaged
from . import results, schema
from .tensors import Record, Tensors

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

    from ..parameters import Array, Operator, Value

_MOST_OPERANDS = 10 * MOST_NODES
_VERSION = 3


class TfliteFile(File):
    shape_operator = "SHAPE"

    def __init__(self, data: bytes, operators: Mapping[str, Operator]) -> None:
        self.operators, self._data = operators, data
        self._model = model = schema.package().Model.GetRootAs(data, 0)
        if model.Version() != _VERSION or not model.SubgraphsLength():
            raise damaged(f"it is TFLite, but has no graph of version {_VERSION}")
        self._operands = 0
        codes = range(self._counted(model.OperatorCodesLength(), "kinds of operator"))
        self._ops = [self._op(model.OperatorCodes(i)) for i in codes]
        graph = model.Subgraphs(0)
        (
            self._counted(graph.TensorsLength(), "tensors"),
            self._counted(model.BuffersLength(), "buffers"),
        )
        self._tensors = Tensors(data, model, graph)
        self.inputs, self.outputs = map(self._keys, (graph.InputsAsNumpy(), graph.OutputsAsNumpy()))
        if None in self.inputs:
            raise damaged("an input is left out")
        self.nodes = [self._node(operator) for operator in self._operators(graph)]
        self._chain_effects()
        for key in self.inputs:
            record = self._record(key)
            if record.dtype is None:
                raise ValueError(f"load: input '{printable(record.name)}': {record.refusal()}")
            if record.encoding and record.encoding.scale.size > 1:
                raise ValueError(f"load: input '{printable(record.name)}' has more than one scale")

    @property
    def size(self) -> int:
        return len(self._data)

    def _counted(self, count: int, what: str, most: int = _MOST_OPERANDS) -> int:
        if 4 * count > self.size:
            raise damaged(f"it is TFLite, but too short for its {count} {what}")
        return self.check_count(count, most, what)

    def _operators(self, graph: Any) -> Iterator[Any]:
        count = self._counted(graph.OperatorsLength(), "nodes", MOST_NODES)
        return map(graph.Operators, range(count))

    @staticmethod
    def _op(code: Any) -> str:
        # Older files fill only the deprecated field.
        number = max(schema.int_in(code._tab, 3), code.DeprecatedBuiltinCode())
        name = schema.names_in("BuiltinOperator").get(number, f"builtin operator {number}")
        if name != "CUSTOM":
            return name
        custom = schema.text_in(code._tab, 1)
        is_ambiguous = custom in schema.names_in("BuiltinOperator").values()
        return f"custom {custom}" if is_ambiguous or not custom else custom

    def _keys(self, given: Array | int) -> list[Key]:
        indices = schema.vector(given)
        self._operands = self.check_count(self._operands + len(indices), _MOST_OPERANDS, "operands")
        keys = indices.tolist()
        if not all(-1 <= key < len(self._tensors.records) for key in keys):
            raise damaged("it is TFLite, but names a tensor that it does not have")
        return [None if key < 0 else key for key in keys]

    def _record(self, key: Any) -> Record:
        record: Record = self._tensors.records[key]
        return record

    def _node(self, operator: Any) -> Node:
        op = self._ops[operator.OpcodeIndex()]
        inputs, outputs = (
            self._keys(operator.InputsAsNumpy()),
            self._keys(operator.OutputsAsNumpy()),
        )
        name = self._record(outputs[0]).name if outputs and outputs[0] is not None else ""
        return Node(op, name or op, inputs, outputs, operator)

    def _chain_effects(self) -> None:
        """A node without outputs sets some state, and is needed by whatever reads state."""
        effects = [node for node in self.nodes if not node.outputs]
        for index, node in enumerate(effects):
            node.outputs, node.captures = [("effect", index + 1)], [("effect", index)]
        for node in self.nodes:
            if node.op in ("READ_VARIABLE", "HASHTABLE_FIND", "HASHTABLE_SIZE"):
                node.captures.append(("effect", len(effects)))

    @functools.cached_property
    def _named(self) -> dict[str, Key]:
        made = [key for node in self.nodes for key in node.outputs if isinstance(key, int)]
        keys = [*range(len(self._tensors.records)), *made, *self.inputs, *self.outputs]
        return {self._record(key).name: key for key in keys if key is not None}

    def key_of(self, name: str) -> Key:
        return self._named.get(name)

    def declared(self, key: Key) -> Declared:
        record = self._record(key)
        sizes = schema.vector(record.source.ShapeSignatureAsNumpy())[:64].tolist() or record.shape
        shape = tuple(max(size, -1) for size in sizes)
        if not record.encoding or record.encoding.scale.size > 1:
            return Declared(record.name, shape)
        return Declared(record.name, shape, *(factor.item() for factor in record.encoding))

    def constant(self, key: Key) -> Value:
        return self._tensors.constant(self._record(key))

    def details(self, node: Node) -> tuple[dict[str, Any], dict[str, Any], Around]:
        options = schema.options_of(node.source)
        if node.op == "Convolution2DTransposeBias":  # A C struct, with an enum of its own.
            packed = schema.vector(node.source.CustomOptionsAsNumpy())
            padding, stride_w, stride_h = struct.unpack("<3i", packed[:12].tobytes())
            options = {"padding": padding - 1, "stride_w": stride_w, "stride_h": stride_h}
            if np.any(packed[12:]):
                raise ValueError("it has options beyond its padding and strides")
        if None in node.outputs:
            raise ValueError("an output is left out")
        inputs = [self._record(key) for key in node.inputs if key is not None]
        outputs = [self._record(key) for key in node.outputs]
        activation = options.pop("fused_activation_function", 0)
        around = results.around(node.op, activation, inputs, outputs)
        return options, {"dtype": outputs[0].dtype}, around

    def nested(self, nodes: list[Node]) -> Iterator[str]:
        waiting, seen = [node.source for node in nodes], {0}
        for count, operator in enumerate(waiting):
            self.check_count(count, MOST_NODES, "nodes")
            if self._ops[operator.OpcodeIndex()] not in ("CALL_ONCE", "IF", "WHILE"):
                continue
            for index in set(schema.options_of(operator).values()) - seen:
                seen.add(index)
                if 0 < index < self._model.SubgraphsLength() and len(waiting) <= MOST_NODES:
                    inner = list(self._operators(self._model.Subgraphs(index)))
                    waiting += inner
                    yield from (self._ops[each.OpcodeIndex()] for each in inner)
