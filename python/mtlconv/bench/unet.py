"""A U-Net that enlarges by transposed convolutions."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn


def _twice(inputs: int, outputs: int) -> Any:
    layers: list[Any] = []
    for count in inputs, outputs:
        layers += nn.Conv2d(count, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs)
        layers.append(nn.ReLU(inplace=True))
    return nn.Sequential(*layers)


class _Level(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.down = _twice(inputs, width)
        below = _Level(width, 2 * width, depth - 1) if depth > 1 else _twice(width, 2 * width)
        self.inner = nn.Sequential(
            nn.MaxPool2d(2), below, nn.ConvTranspose2d(2 * width, width, 2, stride=2)
        )
        self.up = _twice(2 * width, width)

    def forward(self, x: Any) -> Any:
        skip = self.down(x)
        return self.up(torch.cat([skip, self.inner(skip)], 1))


def unet(width: int = 16, depth: int = 4) -> Any:
    return nn.Sequential(_Level(3, width, depth), nn.Conv2d(width, 2, 1))
