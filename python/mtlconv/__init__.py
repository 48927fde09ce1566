"""Convolutions, and the networks made of them, on Apple GPUs, other GPUs and the CPU.

>>> photograph = np.zeros((480, 640, 3), np.uint8)
>>> mtlconv.depthwise(photograph, np.full((3, 3), 1 / 9), stride=2, padding="same").shape
(240, 320, 3)
"""

import os as _os

from . import _operators, ops
from ._core import DeviceError, Tensor, __version__
from ._devices import devices, get_num_threads, set_num_threads, synchronize
from ._functions import conv2d, conv_transpose2d, depthwise
from ._layers import Conv2d, ConvTranspose2d, Depthwise, Layer, Plan
from ._loading import load
from ._models import Model, ModelPlan, Port, trace
from ._profile import Launch, Profile
from ._signals import Conv1d, ConvTranspose1d, Depthwise1d, conv1d, conv_transpose1d, depthwise1d
from ._streams import Stream
from ._tensors import from_dlpack, from_slices, to_device, to_slices
from ._torch import from_torch
from ._volumes import Conv3d, ConvTranspose3d, Depthwise3d, conv3d, conv_transpose3d, depthwise3d

__all__ = [
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "Depthwise",
    "Depthwise1d",
    "Depthwise3d",
    "DeviceError",
    "Launch",
    "Layer",
    "Model",
    "ModelPlan",
    "Plan",
    "Port",
    "Profile",
    "Stream",
    "Tensor",
    "__version__",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "depthwise",
    "depthwise1d",
    "depthwise3d",
    "devices",
    "from_dlpack",
    "from_slices",
    "from_torch",
    "get_include",
    "get_library_dir",
    "get_num_threads",
    "load",
    "ops",
    "set_num_threads",
    "synchronize",
    "to_device",
    "to_slices",
    "trace",
]

_operators.install()


def get_include() -> str:
    """Return the folder that holds the C++ headers, for `#include <mtlconv/mtlconv.h>`."""
    return _os.path.join(_os.path.dirname(__file__), "include")


def get_library_dir() -> str:
    """Return the folder that holds the C++ library, for a linker's `-L` and `-lmtlconv`."""
    return _os.path.join(_os.path.dirname(__file__), "lib")


# Pickles and help() use these names, which stay when the private modules change.
for _name in __all__:
    if callable(globals()[_name]):
        globals()[_name].__module__ = __name__
