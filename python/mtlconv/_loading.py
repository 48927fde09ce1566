"""Opens a model file of any format."""

from __future__ import annotations

import io
import os
from typing import TYPE_CHECKING, BinaryIO

from . import _core
from ._models import Model

if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path

    from numpy.typing import DTypeLike

    from .importers import Imported


def _read(file: BinaryIO) -> tuple[str, bytes]:
    """Return its format and its bytes. What is no model is refused before it is read whole."""
    from .importers import formats

    head = file.read(formats.HEAD_BYTES)
    kind = formats.format_of(head)
    if not file.seekable():
        file = io.BytesIO(head + file.read())
    if kind == "protobuf":
        formats.check_onnx(file)
    file.seek(0)
    return kind, file.read()


def _import(kind: str, data: bytes, path: Path | None, outputs: list[str] | None) -> Imported:
    if kind == "tflite":
        from .importers import tflite

        return tflite.read(data, outputs)
    from .importers import onnx

    return onnx.read(data, path, outputs)


def _names(outputs: Sequence[str] | None) -> list[str] | None:
    if outputs is None:
        return None
    names = [outputs] if isinstance(outputs, str) else list(outputs)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"load: outputs must be names, but is {outputs!r:.100}")
    if not names:
        raise ValueError("load: outputs must name at least one value")
    return names


def load(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview,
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
    from pathlib import Path  # `import mtlconv` does without it.

    names = _names(outputs)
    path = None
    if isinstance(source, bytes | bytearray | memoryview):
        kind, data = _read(io.BytesIO(bytes(source)))
    elif isinstance(source, str | os.PathLike):
        path = Path(os.fsdecode(source))
        if path.is_dir():
            raise ValueError(f"load: {str(path)!r} is a folder, not a model's file")
        with path.open("rb") as file:
            kind, data = _read(file)
    else:
        raise TypeError(f"load: source must be a path or bytes, but is {type(source).__name__}")
    storage = device, dtype, precision
    if kind == "saved":
        return Model(_core.load_saved(data, storage, names or []))
    imported = _import(kind, data, path, names)
    core = _core.trace_model("load", imported.run, storage, imported.inputs, imported.outputs)
    if not all(port.is_fixed for port in imported.inputs):
        return Model(core, imported.run, lambda: (imported.file(), names))
    core.output_shapes(())  # Whatever cannot be run is refused now.
    return Model(core, imported.run)
