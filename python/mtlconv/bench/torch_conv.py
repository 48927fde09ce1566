"""A workload as PyTorch runs it, on any of its devices."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from .workload import Workload

LAYOUTS = {"nhwc": torch.channels_last, "nchw": torch.contiguous_format}


def use_cudnn_at_its_best() -> None:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False


class TorchConv:
    """The whole layer is `finish(self(prepare(x)))`, on tensors whose last axis is the channels.

    PyTorch pads and crops both ends alike, so those two do the rest. A signal runs as an image of
    one row, as it does inside PyTorch, since only that can have its channels last.
    """

    def __init__(
        self, work: Workload, device: str, dtype: torch.dtype, layout: str, bias: bool
    ) -> None:
        self.x, self.is_signal = work.case.x, work.case.rank == 1
        work = work.as_row()
        case = self.case = work.case
        last = torch.channels_last if case.rank == 2 else torch.channels_last_3d
        self.format = last if layout == "nhwc" else torch.contiguous_format
        self.w = torch.from_numpy(work.torch_weights()).to(device, dtype, memory_format=self.format)
        self.b = torch.from_numpy(work.b).to(device, dtype) if bias else None
        self.sides = [case.sides(axis) for axis in range(case.rank)]
        self.is_even = all(before == after for before, after in self.sides)
        self.padding = [before * self.is_even for before, _ in self.sides]
        self.function = getattr(torch, f"conv{'_transpose' * case.is_transposed}{case.rank}d")

    def prepare(self, x: Tensor) -> Tensor:
        x = (x.unsqueeze(1) if self.is_signal else x).movedim(-1, 1)
        if not self.is_even and not self.case.is_transposed:
            x = functional.pad(x, [size for side in self.sides[::-1] for size in side])
        return x.contiguous(memory_format=self.format)

    def finish(self, y: Tensor) -> Tensor:
        if not self.is_even and self.case.is_transposed:
            for axis, (before, _) in enumerate(self.sides):
                y = y.narrow(2 + axis, before, self.case.y[1 + axis])
        return (y.squeeze(2) if self.is_signal else y).movedim(1, -1)

    def __call__(self, x: Tensor) -> Tensor:
        case = self.case
        rest = case.dilation, case.groups
        last = (case.output_padding, *rest[::-1]) if case.is_transposed else rest
        y: Tensor = self.function(x, self.w, self.b, case.stride, self.padding, *last)
        return y

    def prepacked(self) -> Callable[[Tensor], Tensor]:
        """The same on the CPU with oneDNN's own weight layout, by the ops that Inductor uses."""
        case, ops = self.case, torch.ops.mkldnn
        shape = self.prepare(torch.empty(self.x)).shape
        if case.is_transposed:
            geometry = [self.padding, case.output_padding, case.stride, case.dilation, case.groups]
            reorder = ops._reorder_convolution_transpose_weight
            convolve = ops._convolution_transpose_pointwise.default
        else:
            geometry = [self.padding, case.stride, case.dilation, case.groups]
            reorder, convolve = ops._reorder_convolution_weight, ops._convolution_pointwise.default
        arguments = reorder(self.w, *geometry, shape), self.b, *geometry, "none", [], ""
        return lambda x: convolve(x, *arguments)
