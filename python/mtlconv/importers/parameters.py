"""An operator's signature says what it takes, and this holds a node to it.

Inputs are positional and attributes are keywords; what has been each in some version is both. A
`Value` may be computed from the model's inputs. Anything else must be constant once the sizes are
known, and is converted as its annotation says. A `Literal` lists the values that are implemented.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    TypeAlias,
    get_args,
    get_origin,
    get_type_hints,
)

import numpy as np
from numpy.typing import NDArray

from .._text import printable
from .limits import MOST_AXES, reserve

Operator: TypeAlias = Callable[..., Any]
Array: TypeAlias = NDArray[Any]


def _numbers(given: Any, kinds: str, what: str) -> list[Any]:
    array = np.asarray(given)
    if array.size and array.dtype.kind not in kinds:
        raise ValueError(f"must hold {what}")
    reserve([array.size], 32)  # As Python's objects.
    return list(array.ravel().tolist())


def _ints(given: Any) -> list[int]:
    return _numbers(given, "iub", "integers")


def _floats(given: Any) -> list[float]:
    return _numbers(given, "iubf", "numbers")


def _single(convert: Callable[[Any], list[Any]], given: Any) -> Any:
    if len(numbers := convert(given)) != 1:
        raise ValueError("must be a single number")
    return numbers[0]


def _for_each_axis(given: Any) -> list[int]:
    if len(numbers := _ints(given)) > MOST_AXES:
        raise ValueError(f"has rank {len(numbers)}, which is past the limit of {MOST_AXES} axes")
    return numbers


def _window(given: Any) -> list[int]:
    if len(sizes := _ints(given)) > 3:
        raise ValueError(f"is {len(sizes)}-D, and only 1-D to 3-D windows are supported")
    if min(sizes, default=1) < 1:
        raise ValueError(f"must be positive, but is {sizes}")
    return sizes


def _weights(given: Array) -> Array:
    if given.dtype.kind != "f":
        raise ValueError("holds integers without a scale")
    return given


def _one_of(choices: tuple[object, ...], given: Any) -> object:
    if not isinstance(given, str | int) or given not in choices:
        shown = printable(repr(given), 60)
        raise ValueError(f"is {shown}, and only {', '.join(map(repr, choices))} can be run")
    return given


Value: TypeAlias = Any  # A traced Tensor or an array.
Constant: TypeAlias = Annotated[Array, np.asarray]
Weights: TypeAlias = Annotated[Array, _weights]
Ints: TypeAlias = Annotated[list[int], _ints]
Floats: TypeAlias = Annotated[list[float], _floats]
Axes: TypeAlias = Annotated[list[int], _for_each_axis]  # Or a shape.
Window: TypeAlias = Annotated[list[int], _window]
Flag: TypeAlias = Literal[0, 1]


def _converter(hint: Any) -> Callable[[Any], Any] | None:
    if hint is Any:
        return None
    if hint in (int, float):
        return functools.partial(_single, _ints if hint is int else _floats)
    arguments = get_args(hint)
    if get_origin(hint) is Literal:
        return functools.partial(_one_of, arguments)
    return arguments[1] if get_origin(hint) is Annotated else _converter(arguments[0])  # X | None


class Parameter(NamedTuple):
    name: str
    default: Any
    converter: Callable[[Any], Any] | None  # None for a Value.

    def convert(self, given: Any) -> Any:
        try:
            return self.converter(given) if self.converter else given
        except ValueError as error:
            raise ValueError(f"{self.name} {error}") from None

    def left_out(self) -> Any:
        if self.default is inspect.Parameter.empty:
            raise ValueError(f"{self.name} is missing")
        return self.default


class Signature:
    def __init__(self, operator: Operator) -> None:
        hints = get_type_hints(operator, include_extras=True)
        self.inputs: list[Parameter] = []
        self.attributes: dict[str, Parameter] = {}
        self.rest: Parameter | None = None
        for name, each in inspect.signature(operator).parameters.items():
            parameter = Parameter(name, each.default, _converter(hints.get(name, Any)))
            if each.kind == each.VAR_POSITIONAL:
                self.rest = parameter
                continue
            if each.kind != each.KEYWORD_ONLY:
                self.inputs.append(parameter)
            if each.kind != each.POSITIONAL_ONLY:
                self.attributes[name] = parameter

    def bind(
        self, count: int, attributes: dict[str, Any]
    ) -> tuple[list[Parameter], dict[str, Any]]:
        """Return the parameters of `count` inputs, and the attributes as keywords."""
        inputs = self.inputs[:count]
        if count > len(inputs):
            if not self.rest:
                raise ValueError(f"it has {count} inputs, but takes at most {len(inputs)}")
            inputs += [self.rest] * (count - len(inputs))
        taken = {parameter.name for parameter in inputs}
        for name in attributes:
            if name not in self.attributes or name in taken:
                raise ValueError(f"the attribute '{printable(name, 60)}' is not supported")
        for parameter in *self.inputs, *self.attributes.values():
            if parameter.name not in taken and parameter.name not in attributes:
                parameter.left_out()
        return inputs, {name: self.attributes[name].convert(x) for name, x in attributes.items()}


signature_of = functools.cache(Signature)
