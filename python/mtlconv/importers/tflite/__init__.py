"""TFLite models. Each operator has the schema's option names and defaults as keywords.

The reader applies `fused_activation_function`, and gives every constant as dense, real values. An
operator may ask for the number of its node's `outputs`, and for the first one's `dtype`.
"""

from __future__ import annotations

from .. import Imported
from ..walk import FAULTS, Program, damaged
from . import arithmetic, shapes, windows
from .reader import TfliteFile

OPERATORS = arithmetic.OPERATORS | shapes.OPERATORS | windows.OPERATORS


def read(data: bytes, outputs: list[str] | None) -> Imported:
    try:
        program = Program(TfliteFile(data, OPERATORS), outputs)
    except FAULTS as error:
        if str(error).startswith("load: "):
            raise
        raise damaged("it is TFLite, but points outside itself") from None
    return Imported(
        program.input_ports, program.output_ports, lambda *x: program.run(x, x), lambda: data
    )
