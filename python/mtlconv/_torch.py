"""Layers and models from PyTorch modules."""

import warnings
from collections.abc import Iterator
from typing import Any

from ._layers import Layer, layer_class, layout_name
from ._models import Model, traced

_PADDING_MODES = {"zeros": "zeros", "replicate": "edge", "reflect": "reflect", "circular": "wrap"}


def from_torch(module: Any, **options: Any) -> Any:
    """Make a Layer of one of torch.nn's convolutions, of any rank, or a Model of any other module.

    Either has its own copy of the weights. A Model takes `trace`'s options. It exports the module
    for each new set of shapes, and raises ValueError then with a list of what it cannot run.

    The layer takes channels first unless `options` say otherwise; they also override the module's
    own. Weight norm, spectral norm and pruning are applied. A 1-D or 3-D convolution with other
    hooks or its own `forward` gives a Model, if the options suit one; otherwise there is a warning.

    >>> import torch
    >>> conv = torch.nn.Conv2d(3, 8, 3, padding=1)
    >>> mtlconv.from_torch(conv, activation="relu")(np.ones((1, 3, 16, 16))).shape
    (1, 8, 16, 16)
    >>> model = mtlconv.from_torch(torch.nn.Sequential(conv, torch.nn.MaxPool2d(2)))
    >>> model(np.ones((1, 3, 16, 16))).shape
    (1, 8, 8, 8)
    """
    import torch

    if not isinstance(module, torch.nn.Module):
        raise TypeError(
            f"from_torch: module must be a torch.nn.Module, but is a {type(module).__name__}"
        )
    if any(map(torch.nn.parameter.is_lazy, module.parameters())):
        raise ValueError("from_torch: module must have weights, but is lazy and has not yet run")
    if not _plain_class(module):
        return _model(module, **options)
    # A subclass that pads by itself is how causal layers are written. A 2-D one stays a layer,
    # for the programs that expect one.
    suits_model = options.keys() <= {"device", "dtype", "precision"}
    if suits_model and len(module.kernel_size) != 2 and any(_departures(module)):
        return _model(module, **options)
    return _layer(module, options)


def _plain_class(module: Any) -> Any:
    """PyTorch's own class of convolution that it is, if any."""
    from torch import nn

    forward = nn.Conv1d, nn.Conv2d, nn.Conv3d
    every = *forward, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d
    return next((each for each in every if isinstance(module, each)), None)


def _model(
    module: Any, *, device: str | None = None, dtype: Any = None, precision: str = "default"
) -> Model:
    from .importers.aten import exported

    own = exported.owned_copy(module)
    storage = device, dtype, precision
    return traced("from_torch", lambda *x: exported.run(own, x), own.forward, storage)


def _layer(module: Any, options: dict[str, Any]) -> Layer:
    for departure in _departures(module):
        warnings.warn(
            f"from_torch: {type(module).__name__} {departure}, but the layer does only what a "
            "plain convolution with its weights and options would",
            RuntimeWarning,
            stacklevel=3,
        )

    w, b = _next_weights(module)
    rank = w.ndim - 2
    own: dict[str, Any] = {
        "stride": _sizes(module.stride),
        "padding": _sizes(module.padding),
        "dilation": _sizes(module.dilation),
        "layout": layout_name(rank, channels_first=True),
        "weights_layout": "torch",
    }
    if module.transposed:
        kind = "conv_transpose"
        own |= {"groups": module.groups, "output_padding": _sizes(module.output_padding)}
    else:
        kind = "depthwise" if module.groups == module.in_channels > 1 else "conv"
        own["padding_mode"] = _PADDING_MODES[module.padding_mode]
        multiplier = len(w) // module.groups
        own |= {"multiplier": multiplier} if kind == "depthwise" else {"groups": module.groups}
    layer: Layer = layer_class(kind, rank)(w, b, **own | options)
    return layer


def _sizes(value: Any) -> Any:
    """PyTorch reads one element as the value for every axis."""
    return value[0] if isinstance(value, tuple | list) and len(value) == 1 else value


def _makes_weights(hook: object) -> bool:
    from torch.nn.utils.prune import BasePruningMethod
    from torch.nn.utils.spectral_norm import SpectralNorm
    from torch.nn.utils.weight_norm import WeightNorm

    return isinstance(hook, BasePruningMethod | SpectralNorm | WeightNorm)


def _departures(module: Any) -> Iterator[str]:
    """The ways in which calling `module` may be more than a convolution."""
    from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks

    plain = _plain_class(module)
    for name in "__call__", "forward", "_conv_forward":
        if hasattr(plain, name) and getattr(module, name) != getattr(plain, name).__get__(module):
            yield f"overrides {name}()"
    # A lazy module that was loaded, and has not run, still has the hook that would size it.
    sizing = getattr(module, "_infer_parameters", None)
    own = module._forward_pre_hooks.values()
    before = [hook for hook in own if not _makes_weights(hook) and hook != sizing]
    if before or _global_forward_pre_hooks:
        yield "has a forward pre-hook"
    if module._forward_hooks or _global_forward_hooks:
        yield "has a forward hook"


def _stand_in(module: Any) -> Any:
    """A module with the same parameters, whose attributes and buffers can be changed."""
    twin = object.__new__(type(module))
    buffers = {name: b if b is None else b.clone() for name, b in module._buffers.items()}
    modules = {name: m if m is None else _stand_in(m) for name, m in module._modules.items()}
    vars(twin).update(vars(module), _buffers=buffers, _modules=modules)
    return twin


def _next_weights(module: Any) -> tuple[Any, Any]:
    """The weight and bias of the next forward pass. Until then, `.weight` may be stale."""
    import torch

    with torch.no_grad():
        twin = _stand_in(module)  # In training, each reading moves a spectral norm's estimate on.
        for hook in filter(_makes_weights, module._forward_pre_hooks.values()):
            hook(twin, ())
        return twin.weight, twin.bias
