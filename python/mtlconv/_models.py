"""Whole networks, and the tracing of a function into one."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import _core
from ._core import Tensor
from ._profile import Launch, Profile
from ._text import printable

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from numpy.typing import ArrayLike, DTypeLike

    from ._types import Result, Shape

_PICKLE_VERSION = 1


class Port(NamedTuple):
    """An input or an output. A free size is None, and so is a shape whose rank is not known."""

    name: str
    shape: tuple[int | None, ...] | None


class ModelPlan(NamedTuple):
    """How a model runs inputs of some shapes."""

    device: str
    launches: int
    arena_bytes: int  # For all values but the inputs and outputs.
    live_bytes: int  # The most of those that is needed at once.


def _ports(described: list[_core._Port]) -> tuple[Port, ...]:
    return tuple(
        Port(name, None if shape is None else tuple(None if size < 0 else size for size in shape))
        for name, shape, *_ in described
    )


def _dequantized(x: Any, scale: float, zero_point: float) -> Any:
    if not scale or isinstance(x, Tensor) or (array := np.asarray(x)).dtype.kind not in "iu":
        return x
    return (array - np.float32(zero_point)) * np.float32(scale)


class Model:
    """A network, from `load`, `trace` or `from_torch`. A call is one program: one wait at most.

    A model takes any sizes that it leaves free, pickles, and can be called from several threads.
    Where a method takes `shapes`, that is one for each input, or none if the model fixes them.
    """

    def __init__(
        self,
        core: _core.Model,
        function: object = None,
        source: Callable[[], tuple[bytes, Sequence[str] | None]] | None = None,
    ) -> None:
        if not isinstance(core, _core.Model):
            raise TypeError("a Model is made by mtlconv.load or mtlconv.trace")
        self._core = core
        self._function = function  # The core only borrows it.
        self._source = source  # Gives the file and its chosen outputs, if other sizes need them.
        quantization = [(scale, zero_point) for *_, scale, zero_point in core.inputs()]
        self._quantization = quantization if any(scale for scale, _ in quantization) else []

    @property
    def inputs(self) -> tuple[Port, ...]:
        """The name and shape of each input. A traced function's ranks are known once it has run."""
        return _ports(self._core.inputs())

    @property
    def outputs(self) -> tuple[Port, ...]:
        """The name and shape of each output. A traced function's are known once it has run."""
        return _ports(self._core.outputs())

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its weights, values and results."""
        return self._core.dtype()

    @property
    def device(self) -> str | None:
        """The device that it was given, if any."""
        return self._core.storage()[0]

    def __call__(
        self,
        *inputs: ArrayLike | Mapping[str, ArrayLike],
        out: Result | Sequence[Result] | None = None,
    ) -> Any:
        """Run on inputs in the model's order, or on a dict of them by name.

        One output gives an array and several a tuple. With a Tensor among the inputs they are
        Tensors, and nothing waits. `out` receives them, and has their kind, shapes and type.
        """
        if len(inputs) == 1 and isinstance(inputs[0], Mapping):
            inputs = self._in_order(inputs[0])
        if len(inputs) == len(self._quantization):
            inputs = tuple(
                _dequantized(x, *q) for x, q in zip(inputs, self._quantization, strict=True)
            )
        targets = (
            () if out is None else tuple(out) if isinstance(out, tuple | list) and out else (out,)
        )
        results = self._core.call(inputs, targets)
        return results[0] if len(results) == 1 else results

    def _in_order(self, named: Mapping[str, ArrayLike]) -> tuple[ArrayLike, ...]:
        names = [port.name for port in self.inputs]
        if len(set(names)) < len(names):
            raise ValueError("model: two of its inputs have one name, so give them in order")
        if set(names) != set(named):
            given, wanted = (printable(str(list(each)), 500) for each in (named, names))
            raise ValueError(f"model: the inputs must be named {wanted}, but are {given}")
        return tuple(named[name] for name in names)

    def output_shapes(self, *shapes: Shape) -> tuple[tuple[int, ...], ...]:
        """Return each result's shape, or raise what a call would. It touches no device."""
        return tuple(map(tuple, self._core.output_shapes(shapes)))

    def plan(self, *shapes: Shape, device: str | None = None) -> ModelPlan:
        """Compile, check the kernels and pack the weights, as the first call otherwise does."""
        return ModelPlan(*self._core.plan(shapes, device))

    def tune(self, *shapes: Shape, device: str | None = None) -> ModelPlan:
        """Time each layer's kernels on the device, and keep the fastest as `Layer.tune` does."""
        return ModelPlan(*self._core.tune(shapes, device))

    def profile(self, *shapes: Shape, device: str | None = None) -> Profile:
        """Time each launch, on random inputs."""
        return Profile(Launch(*row) for row in self._core.profile(shapes, device))

    def save(self, path: str | os.PathLike[str], *shapes: Shape) -> None:
        """Write a .mtlconv file for these shapes, which loads with numpy alone and from C++."""
        self._core.save(os.fsencode(path), shapes)

    def __repr__(self) -> str:
        def listed(ports: tuple[Port, ...]) -> str:
            return ", ".join(f"{printable(name, 60)!r}: {shape}" for name, shape in ports)

        ports = f"inputs={{{listed(self.inputs)}}}, outputs={{{listed(self.outputs)}}}"
        return f"Model({ports}, dtype={self.dtype}, device={self.device!r})"

    def _compare(
        self, inputs: Sequence[object], every_kernel: bool = False
    ) -> list[tuple[str, str, float, float, bool, bool]]:
        """For each input and layer, the fields of the C++ interface's Comparison."""
        return self._core.compare(tuple(inputs), every_kernel)

    # A model never changes, so a copy shares it, and with it every size that it can take.
    def __copy__(self) -> Model:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __deepcopy__(self, memo: dict[int, object]) -> Model:
        from copy import deepcopy

        other = memo[id(self)] = self.__copy__()
        vars(other).update(deepcopy(self._attributes(), memo))
        return other

    def _attributes(self) -> dict[str, Any]:
        own = "_core", "_function", "_source", "_quantization"
        return {name: value for name, value in vars(self).items() if name not in own}

    def __getstate__(self) -> dict[str, Any]:
        data, outputs = self._source() if self._source else (self._core.serialize(), None)
        device, dtype, precision = self._core.storage()
        options = {"device": device, "dtype": dtype, "precision": precision, "outputs": outputs}
        return {
            "version": _PICKLE_VERSION,
            "file": data,
            "options": options,
            "attributes": self._attributes(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        from ._loading import load

        if state.get("version") != _PICKLE_VERSION:
            raise ValueError(
                f"model: this release reads pickles of version {_PICKLE_VERSION}, "
                f"but this one's is {state.get('version')!r}; upgrade mtlconv"
            )
        vars(self).update(state["attributes"], **vars(load(state["file"], **state["options"])))


def _parameter_names(function: Callable[..., object]) -> list[str]:
    """Those that a call must fill by position; none if their number is not fixed."""
    import inspect  # `import mtlconv` does without it.

    try:
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    except ValueError:  # Some compiled functions have no signature.
        return []
    if any(each.kind == each.VAR_POSITIONAL for each in parameters):
        return []
    positional = [each for each in parameters if each.kind < each.VAR_POSITIONAL]
    return [each.name for each in positional if each.default is each.empty]


def trace(
    function: Callable[..., object],
    *,
    device: str | None = None,
    dtype: DTypeLike | None = None,
    precision: str = "default",
) -> Model:
    """Make a Model of a function that calls layers, ops and other models on its arguments.

    It is called once for each new set of shapes, on Tensors that have no values, and returns one or
    a tuple of them. Any array that it uses is a constant, as it is at that time.

    >>> blur = mtlconv.Depthwise(np.full((3, 3), 1 / 9), padding="same")
    >>> sharpen = mtlconv.trace(lambda x: mtlconv.ops.clip(2 * x - blur(x), 0, 255))
    >>> sharpen(np.zeros((480, 640, 3), np.uint8)).shape
    (480, 640, 3)
    """
    if not callable(function):
        raise TypeError(f"trace: function must be callable, but is {function!r:.100}")

    def results(*inputs: Tensor) -> Sequence[object]:
        made = function(*inputs)
        return made if isinstance(made, tuple | list) else (made,)

    return traced("trace", results, function, (device, dtype, precision))


def traced(
    op: str,
    results: Callable[..., Sequence[object]],
    named_like: Callable[..., object],
    storage: _core._Storage,
) -> Model:
    inputs: list[_core._Port] = [(name, None, 0, 0) for name in _parameter_names(named_like)]
    return Model(_core.trace_model(op, results, storage, inputs, []), results)
