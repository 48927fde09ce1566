"""Turns the nodes of a file, of any format, into a function to trace.

What does not depend on the inputs is folded once, here. What depends only on their sizes is folded
in each trace.
"""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

from .. import _core
from .._text import printable
from . import Declared, arrays, limits
from .parameters import Operator, Parameter, Value, signature_of

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

Key: TypeAlias = Hashable  # Of a value. None is one that is left out.
# Calls an operator on its inputs, and does what the format's types ask for.
Around: TypeAlias = Callable[[Operator, list[Value]], list[Value]]

# What a file's nonsense can raise in numpy, flatbuffers or the ops.
FAULTS = ValueError, TypeError, LookupError, ArithmeticError, AttributeError, struct.error


def results_of(function: Operator, inputs: list[Value]) -> list[Value]:
    results = function(*inputs)
    return results if isinstance(results, list) else [results]


@dataclass
class Node:
    op: str
    name: str
    inputs: list[Key]
    outputs: list[Key]
    source: Any  # The file's own record.
    captures: list[Key] = field(default_factory=list)  # What it reads besides its inputs.


class File(ABC):
    """A format's reader. It decodes only what it is asked for, so that a head can be left off."""

    operators: Mapping[str, Operator]
    shape_operator: str  # Reads only the sizes of its input.
    nodes: list[Node]
    inputs: list[Key]
    outputs: list[Key]

    @staticmethod
    def check_count(count: int, most: int, what: str) -> int:
        if count > most:
            raise ValueError(
                f"load: the model has {count} {what}, which is past the limit of {most}"
            )
        return count

    @property
    @abstractmethod
    def size(self) -> int:
        """In bytes, with any external data that has been read."""

    @abstractmethod
    def key_of(self, name: str) -> Key:
        """None if no value has that name."""

    @abstractmethod
    def declared(self, key: Key) -> Declared: ...

    @abstractmethod
    def constant(self, key: Key) -> Value:
        """A value that is neither an input nor made by a node."""

    @abstractmethod
    def details(self, node: Node) -> tuple[dict[str, Any], dict[str, Any], Around]:
        """Its attributes, the keywords that its operator gets if it names them, and its types."""

    @abstractmethod
    def nested(self, nodes: list[Node]) -> Iterable[str]:
        """The operators in the subgraphs of these."""


@dataclass
class Step:
    """A node, ready to be called. An argument is either known or read from a key."""

    op: str
    name: str
    function: Operator
    around: Around
    arguments: list[Value]
    keywords: dict[str, Any]
    reads: list[tuple[int, Key, Parameter]]
    outputs: list[Key]

    def call(self, values: Mapping[Key, Value]) -> dict[Key, Value]:
        arguments = self.arguments.copy()
        for index, key, parameter in self.reads:
            arguments[index] = parameter.convert(values[key])
        if self.reads and not all(isinstance(values[key], np.ndarray) for _, key, _ in self.reads):
            _reserve_copies(arguments)
        results = self.around(lambda *inputs: self.function(*inputs, **self.keywords), arguments)
        if any(key is not None for key in self.outputs[len(results) :]):
            raise ValueError(f"it has {len(self.outputs)} outputs, but gives {len(results)}")
        return dict(zip(self.outputs, map(arrays.checked, results), strict=False))


def _reserve_copies(values: Iterable[Value]) -> None:
    """The graph copies a constant for each of its readers."""
    for value in values:
        if isinstance(value, np.ndarray):
            limits.reserve(value.shape)


class _NeedsSizesError(Exception):
    pass


class _Unsized:
    """Stands for an input at load, so that an operator can refuse what it knows by then."""

    def __getattr__(self, name: str) -> NoReturn:
        raise _NeedsSizesError


def _needed(file: File, outputs: list[Key]) -> list[Node]:
    """The nodes that the outputs depend on, each after those that it reads."""
    makers: dict[Key, Node] = {}
    inputs = set(file.inputs)
    for node in file.nodes:
        for key in node.outputs:
            if key is not None and (key in makers or key in inputs):
                raise damaged(f"the value '{printable(file.declared(key).name)}' is made twice")
            makers[key] = node
    makers.pop(None, None)
    order: list[Node] = []
    is_done: dict[int, bool] = {}
    stack = [(makers[key], False) for key in reversed(outputs) if key in makers]
    while stack:
        node, has_inputs = stack.pop()
        if has_inputs:
            is_done[id(node)] = True
            order.append(node)
        elif id(node) not in is_done:
            is_done[id(node)] = False
            sources = [makers[key] for key in (*node.inputs, *node.captures) if key in makers]
            stack += [(node, True), *((source, False) for source in reversed(sources))]
        elif not is_done[id(node)]:
            raise damaged(f"node '{printable(node.name)}' is part of a cycle")
    # The file's own order, where that will do, is the one that its profiles are read in.
    places = {id(node): place for place, node in enumerate(file.nodes)}
    is_sorted = all(
        places[id(makers[key])] < places[id(node)]
        for node in order
        for key in (*node.inputs, *node.captures)
        if key in makers
    )
    return sorted(order, key=lambda node: places[id(node)]) if is_sorted else order


def damaged(why: str) -> ValueError:
    return ValueError(f"load: the model seems damaged or cut off: {why}")


def _reason(error: Exception) -> str:
    return printable(str(error), 400)


def _chosen(file: File, names: list[str] | None) -> list[Key]:
    keys = file.outputs if names is None else [file.key_of(name) for name in names]
    if not keys or None in file.outputs:
        raise ValueError("load: the model has no outputs")
    for name, key in zip(names or (), keys, strict=False):
        if key is None:
            own = printable(str([file.declared(output).name for output in file.outputs]))
            raise ValueError(
                f"load: outputs names '{printable(name)}', but no value in the model has that "
                f"name; its own outputs are {own}"
            )
    return keys


class Program:
    """Refuses, in one ValueError, all that it can tell will not run."""

    def __init__(self, file: File, names: list[str] | None) -> None:
        self.inputs, self.outputs = file.inputs, _chosen(file, names)
        if len(set(self.inputs)) < len(self.inputs):
            raise damaged("an input is listed twice")
        self.steps: list[Step] = []
        self.input_ports = [file.declared(key) for key in self.inputs]
        self.is_fixed = all(port.is_fixed for port in self.input_ports)
        for name, shape, *_ in self.input_ports:
            if len(shape or ()) > limits.MOST_AXES:
                raise ValueError(
                    f"load: input '{printable(name)}' has rank {len(shape or ())}, which is past "
                    f"the limit of {limits.MOST_AXES} axes"
                )
        # Where the inputs settle the outputs' shapes, the trace knows them better than the file.
        ports = map(file.declared, self.outputs)
        self.output_ports = [Declared(x.name, None if self.is_fixed else x.shape) for x in ports]
        with limits.folding(file.size):
            self._constants = self._prepare(file, _needed(file, self.outputs))
        self._file_bytes = file.size

    def _prepare(self, file: File, nodes: list[Node]) -> dict[Key, Value]:
        """Make the steps, and return the outputs that are constants."""
        constants: dict[Key, Value] = {}
        is_data = dict.fromkeys(self.inputs, True)  # Of the rest. False if it follows from sizes.
        used = {key for node in nodes for key in (*node.inputs, *node.captures)} | {*self.outputs}
        used.discard(None)
        counts: Counter[str] = Counter()
        reasons: dict[str, str] = {}

        def look_up(key: Key) -> None:
            if key not in constants and key not in is_data:
                try:
                    constants[key] = arrays.checked(file.constant(key))
                except FAULTS as error:
                    name = printable(file.declared(key).name)
                    raise ValueError(f"the value '{name}': {error}") from None

        for node in nodes:
            try:
                if node.op not in file.operators:
                    counts[node.op] += 1
                else:
                    step = self._step(file, node, used, look_up, constants, is_data)
                    if not step.reads:
                        constants |= step.call({})
                        continue
                    self._try_without_sizes(step)
                    self.steps.append(step)
            except FAULTS as error:
                counts[node.op] += 1
                reasons.setdefault(node.op, f"at node '{printable(node.name)}', {_reason(error)}")
            reads_data = node.op != file.shape_operator and any(map(is_data.get, node.inputs))
            is_data |= dict.fromkeys((key for key in node.outputs if key is not None), reads_data)
        refused = [node for node in nodes if node.op not in file.operators]
        counts.update(op for op in file.nested(refused) if op not in file.operators)
        if counts:
            raise ValueError(_refusal(counts, reasons))
        try:
            for key in self.outputs:
                look_up(key)
        except ValueError as error:
            raise ValueError(f"load: {_reason(error)}") from None
        return {key: constants[key] for key in self.outputs if key in constants}

    @staticmethod
    def _step(
        file: File,
        node: Node,
        used: set[Key],
        look_up: Callable[[Key], None],
        constants: dict[Key, Value],
        is_data: dict[Key, bool],
    ) -> Step:
        function = file.operators[node.op]
        signature = signature_of(function)
        attributes, context, around = file.details(node)
        context["outputs"] = len(node.outputs)
        if clash := context.keys() & attributes.keys():
            raise ValueError(f"the attribute '{min(clash)}' is not supported")
        attributes |= {name: context[name] for name in context.keys() & signature.attributes}
        outputs = [key if key in used else None for key in node.outputs]
        if "outputs" not in attributes and any(key is not None for key in outputs[1:]):
            raise ValueError("only its first output is supported")
        count = max((i + 1 for i, key in enumerate(node.inputs) if key is not None), default=0)
        parameters, keywords = signature.bind(count, attributes)
        step = Step(node.op, node.name, function, around, [None] * count, keywords, [], outputs)
        for index, (key, parameter) in enumerate(zip(node.inputs, parameters, strict=False)):
            if key is None:
                step.arguments[index] = parameter.left_out()
                continue
            look_up(key)
            if key in constants:
                step.arguments[index] = parameter.convert(constants[key])
            elif is_data[key] and parameter.converter:
                raise ValueError(f"{parameter.name} must be constant, but depends on an input")
            else:
                step.reads.append((index, key, parameter))
        return step

    def _try_without_sizes(self, step: Step) -> None:
        if not any(parameter.converter for *_, parameter in step.reads):
            arguments = step.arguments.copy()
            for index, *_ in step.reads:
                arguments[index] = _Unsized()
            with suppress(_NeedsSizesError, TypeError):
                step.function(*arguments, **step.keywords)

    def run(self, tensors: Sequence[_core.Tensor], inputs: Sequence[Value]) -> list[Value]:
        """`inputs` are the tensors, with whatever the format's `Around` needs to know of them."""
        values = self._constants | dict(zip(self.inputs, inputs, strict=True))
        input_elements = sum(x.size for x in tensors)
        prefix = "load" if self.is_fixed else "model"
        with limits.folding(self._file_bytes):
            for step in self.steps:
                _core.label(tensors[0], step.name)
                try:
                    values |= (made := step.call(values))
                    for value in made.values():
                        limits.check_growth(value.shape, input_elements)
                except FAULTS as error:
                    place = f"{prefix}: at node '{printable(step.name)}' ({step.op})"
                    raise ValueError(f"{place}, {_reason(error)}") from None
            results = [values[key] for key in self.outputs]
            _reserve_copies(results)
        return results


def _refusal(counts: Counter[str], reasons: dict[str, str]) -> str:
    shown = sorted(counts, key=lambda op: (op in reasons, op))[:500]
    entries = [
        f"\n  {printable(op, 100)} ({counts[op]}): {reasons.get(op, 'not supported')}"
        for op in shown
    ]
    more = f"\n  and {len(counts) - len(shown)} more" if len(shown) < len(counts) else ""
    return (
        "load: the model has operators that cannot be run, each with its count:"
        f"{''.join(entries)}{more}\nIf they are in a head, outputs= can name the values before it."
    )
