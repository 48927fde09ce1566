"""What the commands that take a MODEL share."""

from __future__ import annotations

import argparse
import re
from typing import TYPE_CHECKING

import numpy as np

from ._loading import load

if TYPE_CHECKING:
    from ._models import Model
    from ._types import Array


class _Shapes(argparse.Action):
    """Each word is an input's shape, but bare numbers together are one."""

    def __call__(
        self, parser: argparse.ArgumentParser, args: argparse.Namespace, words: object, *_: object
    ) -> None:
        assert isinstance(words, list)
        for word in [",".join(words)] if all(word.isdecimal() for word in words) else words:
            sizes = re.findall(r"[^,x\s()\[\]]+", word)
            if not all(size.isdecimal() for size in sizes):
                raise argparse.ArgumentError(self, f"{word!r} is not a shape such as 1,3,224,224")
            args.shapes = [*args.shapes, tuple(map(int, sizes))]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shape",
        dest="shapes",
        nargs="+",
        action=_Shapes,
        default=[],
        metavar="1,3,224,224",
        help="one for each input, where the model leaves sizes free",
    )
    parser.add_argument(
        "--outputs",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="values inside the model, instead of its outputs",
    )


def open_model(args: argparse.Namespace, device: str | None, dtype: str | None) -> Model:
    model = load(args.model, device=device, dtype=dtype, outputs=args.outputs)
    has_shapes = args.shapes or getattr(args, "input", None)
    if not has_shapes and any(shape is None or None in shape for _, shape in model.inputs):
        wanted = ", ".join(str(shape) for _, shape in model.inputs)
        raise ValueError(f"the model's inputs are {wanted}: give --shape for each")
    return model


def random_inputs(model: Model, args: argparse.Namespace) -> list[Array]:
    """From 0 to 1."""
    model.output_shapes(*args.shapes)  # Refuses a wrong shape before it is drawn.
    shapes = args.shapes or [shape for _, shape in model.inputs]
    generator = np.random.default_rng(0)
    return [generator.random(shape, np.float32) for shape in shapes]
