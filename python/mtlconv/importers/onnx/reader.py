"""The graph in an ONNX file."""

from __future__ import annotations

import functools
import importlib.util
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..._text import printable
from .. import Declared, missing_extra
from ..limits import MOST_NODES
from ..walk import Around, File, Key, Node, damaged
from . import integers
from .tensors import Tensors, dtype_of

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

    import numpy as np

    from ..parameters import Operator, Value

NEWEST_OPSET = 29
_OWN_DOMAINS = "", "ai.onnx"
# By AttributeProto.AttributeType.
_FIELDS = {1: "f", 2: "i", 3: "s", 4: "t", 6: "floats", 7: "ints", 11: "sparse_tensor"}


@functools.cache
def _messages(folder: str) -> Any:
    """onnx's generated classes alone: importing the whole package can take over a second."""
    spec = importlib.util.spec_from_file_location("onnx_ml_pb2", Path(folder, "onnx_ml_pb2.py"))
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _parse(data: bytes) -> Any:
    try:
        from google.protobuf.message import DecodeError

        package = sys.modules.get("onnx")
        if not hasattr(package, "ModelProto"):
            spec = importlib.util.find_spec("onnx")
            if not spec or not spec.origin:
                raise ImportError
            package = _messages(str(Path(spec.origin).parent))
    except (ImportError, FileNotFoundError) as error:
        raise missing_extra("onnx", "an ONNX") from error
    try:
        return package.ModelProto.FromString(data)  # type: ignore[union-attr]
    except (DecodeError, UnicodeError, RecursionError):
        raise damaged("it starts as ONNX does, but is no valid protobuf") from None


def _text(name: str | bytes) -> str:
    """protobuf gives bytes for a string that is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="replace")


def _op(node: Any) -> str:
    op = _text(node.op_type)
    return op if node.domain in _OWN_DOMAINS else f"{_text(node.domain)}.{op}"


def _subgraphs(node: Any) -> Iterator[Any]:
    """At any depth, which protobuf limits."""
    for attribute in node.attribute:
        for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield graph
            for inner in graph.node:
                yield from _subgraphs(inner)


def _captures(node: Any) -> list[Key]:
    """The names that its subgraphs read, but do not make."""
    read: list[Key] = []
    made: set[Key] = set()
    for graph in _subgraphs(node):
        read += [name for inner in graph.node for name in inner.input]
        read += [output.name for output in graph.output]
        made.update(name for inner in graph.node for name in inner.output)
        made.update(value.name for value in (*graph.input, *graph.initializer))
    return [name for name in read if name not in made]


class OnnxFile(File):
    shape_operator = "Shape"

    def __init__(self, data: bytes, path: Path | None, operators: Mapping[str, Operator]) -> None:
        self.operators, self.model = operators, _parse(data)
        self._tensors = Tensors(path)
        self._own_size = len(data)
        graph = self.model.graph
        versions = [x.version for x in self.model.opset_import if x.domain in _OWN_DOMAINS]
        if not self.model.opset_import:
            raise damaged("it is ONNX, but names no opset")
        self._opset = max(versions, default=0)
        if self._opset > NEWEST_OPSET:
            raise ValueError(
                f"load: the model is of ONNX opset {self._opset}, and this release reads up to "
                f"{NEWEST_OPSET}"
            )
        self._initializers = {tensor.name: tensor for tensor in graph.initializer}
        self._sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        self._types = {x.name: x.type for x in (*graph.value_info, *graph.output, *graph.input)}
        self._stored = self._initializers.keys() | self._sparse.keys()
        self.inputs = [x.name for x in graph.input if x.name not in self._stored]
        self.outputs = [x.name or None for x in graph.output]
        self.check_count(len(graph.node), MOST_NODES, "nodes")
        self.nodes = [self._node(node) for node in graph.node]

    @property
    def size(self) -> int:
        return self._own_size + sum(self._tensors.external_sizes.values())

    def _node(self, source: Any) -> Node:
        inputs, outputs = ([name or None for name in x] for x in (source.input, source.output))
        while outputs and outputs[-1] is None:
            outputs.pop()
        name = _text(source.name or next(iter(source.output), ""))
        node = Node(_op(source), name, inputs, outputs, source)
        if node.op not in self.operators:
            node.captures = _captures(source)
        return node

    @functools.cached_property
    def _keys(self) -> dict[str, Key]:
        made = (key for node in self.nodes for key in node.outputs)
        keys: list[Any] = [*self.inputs, *self._stored, *made]
        return {_text(key): key for key in keys if key}

    def key_of(self, name: str) -> Key:
        return self._keys.get(name)

    def declared(self, key: Any) -> Declared:
        if key not in self._types or not self._types[key].tensor_type.HasField("shape"):
            return Declared(_text(key), None)
        sizes = (size.dim_value for size in self._types[key].tensor_type.shape.dim)
        return Declared(_text(key), tuple(size if size > 0 else -1 for size in sizes))

    def input_type(self, key: Any) -> np.dtype[Any]:
        try:
            return dtype_of(self._types[key].tensor_type.elem_type)
        except ValueError as error:
            raise ValueError(f"load: input '{printable(_text(key))}': {error}") from None

    def constant(self, key: Key) -> Value:
        if key in self._sparse:
            return self._tensors.sparse(self._sparse[key])
        if key not in self._initializers:
            raise ValueError("nothing makes it, so the file seems damaged")
        return self._tensors.dense(self._initializers[key])

    def _attribute(self, attribute: Any) -> Any:
        # The oldest files do not state the type.
        stated = (field.name for field, _ in attribute.ListFields() if field.name != "name")
        field = _FIELDS.get(attribute.type, "") if attribute.type else next(stated, "ints")
        if field not in _FIELDS.values() or attribute.ref_attr_name:
            raise ValueError(f"the attribute '{_text(attribute.name)}' has an unsupported type")
        value = getattr(attribute, field)
        if field in ("t", "sparse_tensor"):
            return self._tensors.dense(value) if field == "t" else self._tensors.sparse(value)
        return _text(value) if field == "s" else list(value) if len(field) > 1 else value

    def details(self, node: Node) -> tuple[dict[str, Any], dict[str, Any], Around]:
        if self._opset < 1:
            raise ValueError("the model names no opset for it, so the file seems damaged")
        attributes = {_text(x.name): self._attribute(x) for x in node.source.attribute}
        if len(attributes) < len(node.source.attribute):
            raise ValueError("an attribute is given twice")
        return attributes, {"opset": self._opset}, functools.partial(integers.around, node.op)

    def nested(self, nodes: list[Node]) -> Iterator[str]:
        for node in nodes:
            for graph in _subgraphs(node.source):
                yield from map(_op, graph.node)
