"""ONNX models. Each operator has the specification's attribute names and defaults as keywords.

Beside those, an operator may ask for the model's `opset` and the number of its node's `outputs`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import Imported
from ..walk import Program
from . import arithmetic, integers, norms, resize, shapes, windows
from .reader import OnnxFile

if TYPE_CHECKING:
    from pathlib import Path

    from ..._core import Tensor

OPERATORS = {
    name: operator
    for module in (arithmetic, integers, norms, resize, shapes, windows)
    for name, operator in module.OPERATORS.items()
}


def read(data: bytes, path: Path | None, outputs: list[str] | None) -> Imported:
    file = OnnxFile(data, path, OPERATORS)
    program = Program(file, outputs)
    types = [file.input_type(key) for key in program.inputs]
    encodings = integers.input_encodings(program)
    ports = [
        port._replace(scale=float(encoding.scale), zero_point=float(encoding.zero_point))
        if encoding and dtype.kind in "iu"
        else port
        for port, dtype, encoding in zip(program.input_ports, types, encodings, strict=True)
    ]

    def run(*tensors: Tensor) -> list[object]:
        inputs = [
            integers.Integers(x, dtype, encoding) if dtype.kind in "iu" else x
            for x, dtype, encoding in zip(tensors, types, encodings, strict=True)
        ]
        return [integers.as_stored(result) for result in program.run(tensors, inputs)]

    return Imported(ports, program.output_ports, run, file.model.SerializeToString)
