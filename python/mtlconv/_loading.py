"""Opens a model file of any format."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from . import _core
from ._models import Model

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import DTypeLike

    from .importers import Imported


def _import(data: bytes, folder: Path | None, outputs: list[str] | None) -> Imported:
    raise ValueError("load: this is not a saved model")


def load(
    source: str | os.PathLike[str] | bytes,
    *,
    device: str | None = None,
    dtype: DTypeLike | None = None,
    precision: str = "default",
    outputs: Sequence[str] | None = None,
) -> Model:
    """Open an ONNX, TFLite or saved model, from a path or from its bytes.

    device: one of `devices()`. None takes a Tensor's, else MTLCONV_DEVICE, else the first.
    dtype: how weights and values are stored, and the results' type. None is float32, or a saved
        model's own.
    precision: as a layer's.
    outputs: the names of values inside the file, to return instead of its own outputs.
    """
    is_path = isinstance(source, str | os.PathLike)
    data = Path(source).read_bytes() if is_path else bytes(source)
    names = None if outputs is None else [outputs] if isinstance(outputs, str) else list(outputs)
    storage = device, dtype, precision
    if data.startswith(b"MTLCONV\0"):
        return Model(_core.load_saved(data, storage, names or []))
    imported = _import(data, Path(source).parent if is_path else None, names)
    core = _core.trace_model("load", imported.run, storage, imported.inputs, imported.outputs)
    if any(port.shape is None or -1 in port.shape for port in imported.inputs):
        return Model(core, imported.run, lambda: (imported.file(), names))
    core.output_shapes(())  # Whatever cannot be run is refused now.
    return Model(core, imported.run)
