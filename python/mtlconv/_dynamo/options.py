"""What `torch.compile` was told, and so where a tensor's work runs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from .. import _core
from .._devices import devices


def own_device(device: Any) -> str:
    """Our name for one of PyTorch's devices."""
    kind = "metal" if device.type == "mps" else device.type
    return f"{kind}:{device.index}" if device.index and kind != "cpu" else str(kind)


@dataclass(frozen=True)
class Options:
    device: str | None
    dtype: str | None
    precision: str

    @classmethod
    def read(cls, options: dict[str, Any]) -> Options:
        if unknown := options.keys() - {"device", "dtype", "precision"}:
            raise ValueError(
                f"torch.compile: mtlconv's options are 'device', 'dtype' and 'precision', "
                f"but it was given {min(map(repr, unknown)):.100}"
            )
        device = options.get("device")
        if isinstance(device, torch.device) or device == "mps":
            device = own_device(torch.device(device))
        storage = device, options.get("dtype"), options.get("precision", "default")
        return cls(*_core.trace_model("torch.compile", tuple, storage, [], []).storage())

    def device_for(self, device: Any) -> str:
        return self.device or own_device(device)

    def obstacle(self, example: Any) -> str | None:
        """Why a result like this one cannot be made by us."""
        if not torch.is_tensor(example) or example.device.type == "cpu":
            return None
        name = self.device_for(example.device)
        if name in devices() and not example.is_meta:
            return None
        return f"it is on {example.device}, and mtlconv's devices are {', '.join(devices())}"
