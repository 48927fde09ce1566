"""Layers, which pack their weights once, and the three for images."""

from __future__ import annotations

import copyreg
import warnings
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, overload

import numpy as np

from . import _core

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from ._core import Tensor
    from ._types import Activation, Array, Padding, Pair, Shape

_PICKLE_VERSION = 1
LAYERS: dict[str, Any] = {}  # By the name of their op.


class Plan(NamedTuple):
    """How a layer runs one input shape. Fields other than `kernel` may change between releases."""

    kernel: str
    device: str
    threads: int  # In a threadgroup; 0 on the CPU.
    splits: int  # Parts that the reduction is split into.
    tuned: bool  # Whether `seconds` was measured rather than estimated.
    seconds: float


class Layer(_core.Layer):
    """What the layers share. Call one as `layer(x, residual=None, out=None)`.

    A layer owns a copy of its weights, takes any input size, pickles, and can be called from
    several threads. In `kernels`, `plan` and `tune`, `dtype` is by default the layer's, else
    float32, and `device` is by default the layer's, else the one that an array would run on.
    """

    _op: ClassVar[str]

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "_op" in vars(cls):
            LAYERS.setdefault(cls._op, cls)

    def __init__(self, *definition: Any) -> None:
        made = _core.make_layer(*definition)
        super().__init__(made)
        self._assign(made)  # pybind11 skips __init__ on an object that it has already built.

    @overload
    def __call__(
        self, x: Tensor, *, residual: ArrayLike | None = None, out: Tensor | None = None
    ) -> Tensor: ...
    @overload
    def __call__(
        self, x: ArrayLike, *, residual: ArrayLike | None = None, out: Array | None = None
    ) -> Array: ...
    def __call__(
        self, x: ArrayLike, *, residual: ArrayLike | None = None, out: Tensor | Array | None = None
    ) -> Tensor | Array:
        """Return activation(conv(x) + b + residual), in `out` if that is given.

        A Tensor gives a Tensor without waiting, and anything else a finished array.
        """
        return self._call(x, residual, out)

    def get_weights(self) -> tuple[Array, Array | None]:
        """Return copies of `w` and `b`, as float32 in the shapes that they were given in."""
        return self._weights(), self._bias()

    def get_options(self) -> dict[str, Any]:
        """Return the keywords that, with `get_weights()`, make this layer again."""
        return self._options()

    def output_shape(self, shape: Shape) -> tuple[int, ...]:
        """Return the result's shape for an input of this shape, or raise what the call would."""
        return self._output_shape(shape)

    def kernels(
        self, shape: Shape, dtype: DTypeLike | None = None, device: str | None = None
    ) -> list[str]:
        """Return the names of all the kernels that can run this input, the most promising first."""
        return self._kernels(shape, dtype, device)

    def plan(self, shape: Shape, dtype: DTypeLike | None = None, device: str | None = None) -> Plan:
        """Return how an input of this shape will run, and get ready for it."""
        return Plan(*self._plan(shape, dtype, device))

    def tune(self, shape: Shape, dtype: DTypeLike | None = None, device: str | None = None) -> Plan:
        """Time the kernels on the device, keep the fastest for this shape, and return its plan.

        Other layers of the same geometry, functions and later processes use it too: it is stored
        in MTLCONV_CACHE_DIR, else in the user's cache folder. Each call measures again.
        """
        return Plan(*self._tune(shape, dtype, device))

    def __repr__(self) -> str:
        defaults = LAYERS[self._op].__init__.__kwdefaults__ or {}
        options = self._options()
        if isinstance(options["activation"], tuple):
            kind, *numbers = options["activation"]
            shortest = (float(str(np.float32(number))) for number in numbers)
            options["activation"] = kind if kind == "prelu" else (kind, *shortest)
        parts = [f"w={self._weights_shape()}"]
        if (bias := self._bias()) is not None:
            parts.append(f"b={bias.shape}")
        parts += [f"{name}={value!r}" for name, value in options.items() if value != defaults[name]]
        return f"{type(self).__name__}({', '.join(parts)})"

    def __getstate__(self) -> dict[str, Any]:
        return {
            "version": _PICKLE_VERSION,
            "w": self._weights(),
            "b": self._bias(),
            "options": self._options(),
            "attributes": vars(self),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("version") != _PICKLE_VERSION:
            raise ValueError(
                f"{self._op}: this release reads pickles of version {_PICKLE_VERSION}, "
                f"but this one's is {state.get('version')!r}; upgrade mtlconv"
            )
        make, options = LAYERS[self._op].__init__, state["options"]
        make(self, state["w"], state["b"], **options)
        vars(self).update(state["attributes"])
        kernel, device = options.get("kernel"), options.get("device")
        # A device that is named is open by now. No other is opened, which would spoil a later fork.
        if kernel and kernel not in (
            _core.device_kernels(device) if device else _core.built_kernels()
        ):
            make(self, state["w"], state["b"], **options | {"kernel": None})
            warnings.warn(
                f"{self._op}: the stored layer forces kernel={kernel!r}, which this build does not "
                f"have{f' for {device}' if device else ''}, so the planner chooses",
                RuntimeWarning,
                stacklevel=2,
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return copyreg.__newobj__, (type(self),), self.__getstate__()  # type: ignore[attr-defined]


class Depthwise(Layer):
    """`depthwise` as a layer. `w` is (KH, KW, C*M); `kernel` forces one by name.

    >>> layer = mtlconv.Depthwise(np.ones((3, 3, 8)), stride=2, activation="relu6")
    >>> layer(np.ones((1, 9, 9, 8), np.float32)).shape
    (1, 4, 4, 8)
    """

    _op = "depthwise"

    def __init__(
        self,
        w: ArrayLike,
        b: ArrayLike | None = None,
        *,
        stride: Pair = 1,
        padding: Padding = "valid",
        dilation: Pair = 1,
        multiplier: int = 1,
        padding_mode: str = "zeros",
        activation: Activation = None,
        layout: str = "NHWC",
        weights_layout: str | None = None,
        dtype: DTypeLike | None = None,
        device: str | None = None,
        precision: str = "default",
        kernel: str | None = None,
    ) -> None:
        geometry = stride, padding, dilation, multiplier, padding_mode
        storage = layout, weights_layout, dtype, device, precision
        super().__init__(self._op, w, b, geometry, activation, storage, kernel)


class Conv2d(Layer):
    """`conv2d` as a layer. `w` is (O, KH, KW, I/groups); `kernel` forces one by name.

    >>> layer = mtlconv.Conv2d(np.ones((16, 3, 3, 8)), padding="same")
    >>> layer(np.ones((1, 9, 9, 8), np.float32)).shape
    (1, 9, 9, 16)
    """

    _op = "conv2d"

    def __init__(
        self,
        w: ArrayLike,
        b: ArrayLike | None = None,
        *,
        stride: Pair = 1,
        padding: Padding = "valid",
        dilation: Pair = 1,
        groups: int = 1,
        padding_mode: str = "zeros",
        activation: Activation = None,
        layout: str = "NHWC",
        weights_layout: str | None = None,
        dtype: DTypeLike | None = None,
        device: str | None = None,
        precision: str = "default",
        kernel: str | None = None,
    ) -> None:
        geometry = stride, padding, dilation, groups, padding_mode
        storage = layout, weights_layout, dtype, device, precision
        super().__init__(self._op, w, b, geometry, activation, storage, kernel)


class ConvTranspose2d(Layer):
    """`conv_transpose2d` as a layer. `w` is (O, KH, KW, I/groups); `kernel` forces one by name.

    >>> layer = mtlconv.ConvTranspose2d(np.ones((3, 2, 2, 8)), stride=2)
    >>> layer(np.ones((1, 9, 9, 8), np.float32)).shape
    (1, 18, 18, 3)
    """

    _op = "conv_transpose2d"

    def __init__(
        self,
        w: ArrayLike,
        b: ArrayLike | None = None,
        *,
        stride: Pair = 1,
        padding: Padding = "valid",
        dilation: Pair = 1,
        groups: int = 1,
        output_padding: Pair = 0,
        activation: Activation = None,
        layout: str = "NHWC",
        weights_layout: str | None = None,
        dtype: DTypeLike | None = None,
        device: str | None = None,
        precision: str = "default",
        kernel: str | None = None,
    ) -> None:
        geometry = stride, padding, dilation, groups, output_padding
        storage = layout, weights_layout, dtype, device, precision
        super().__init__(self._op, w, b, geometry, activation, storage, kernel)


def op_name(kind: str, rank: int) -> str:
    """Of "depthwise", "conv" or "conv_transpose" with so many spatial axes."""
    return kind if (kind, rank) == ("depthwise", 2) else f"{kind}{rank}d"


def layer_class(kind: str, rank: int) -> Any:
    return LAYERS[op_name(kind, rank)]


def layout_name(rank: int, channels_first: bool) -> str:
    sides = ("L", "HW", "DHW")[rank - 1]
    return f"NC{sides}" if channels_first else f"N{sides}C"
