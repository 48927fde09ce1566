"""What a kernel may take of an M1's core."""

import math
import re
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from mesa import Kernel, opcode

MOST_BYTES = 12 * 1024  # The instruction cache.
MOST_MEDIAN_REGISTERS = 56
MOST_INTERIOR_RATIO = 2.5  # Instructions an FMA.
PLAIN_3X3 = "depthwise_3x3_2x2_f32", "depthwise_3x3_2x2_f16"
CONVOLUTION_FOLDERS = {"block", "dense", "depthwise", "transposed"}
DRIFT = 0.15  # From one release of Mesa to the next.


class Route(NamedTuple):
    """What one thread runs."""

    instructions: int = 0
    fmas: int = 0
    stores: int = 0


def interior(code: list[str]) -> Route:
    """The way through an unrolled tile that is far from the border and has no rare step.

    Of the branches that hold FMAs and no store it takes the shortest alone, as the others are for
    the border. It leaves out a branch on a parameter, unless that stores or nothing jumps over it.
    """
    position = 0

    def block() -> Route:
        nonlocal position
        parts, windows = [], []
        while position < len(code) and (op := opcode(code[position])) not in ("else", "pop_exec"):
            on_parameter = re.match(r"if +u", code[position])
            position += 1
            parts.append(Route(1, op == "ffma", op == "store"))
            while op in ("if", "else"):
                can_jump = opcode(code[position]) == "jmp_none"
                arm = block()
                if arm.fmas and not arm.stores:
                    windows.append(arm)
                    parts.append(Route(can_jump))
                else:
                    parts.append(Route(1) if on_parameter and can_jump and not arm.stores else arm)
                op = opcode(code[position])
                position += 1
                parts.append(Route(1))
        return Route(*map(sum, zip(*parts, min(windows, default=Route()), strict=True)))

    return block()


def _median_registers(kernels: list[Kernel]) -> float:
    return statistics.median(
        kernel.figures["registers"]
        for kernel in kernels
        if kernel.folder in CONVOLUTION_FOLDERS and "matrix" not in kernel.name
    )


def _interiors(kernels: list[Kernel]) -> dict[str, Route]:
    code = {kernel.name: kernel.code for kernel in kernels}
    return {name: interior(code[name]) for name in PLAIN_3X3}


def summary(kernels: list[Kernel]) -> Iterator[str]:
    others = [kernel for kernel in kernels if "matrix" not in kernel.name]
    yield f"{len(kernels)} kernels, {len(kernels) - len(others)} of them on the matrix tile"
    yield f"the largest of the others: {max(kernel.figures['bytes'] for kernel in others)} bytes"
    yield f"the median of those that convolve: {_median_registers(kernels):g} registers"
    for name, (instructions, fmas, _) in _interiors(kernels).items():
        yield f"the interior of {name}: {instructions} instructions for {fmas} FMAs"


def faults(kernels: list[Kernel]) -> Iterator[str]:
    for kernel in kernels:
        figures = kernel.figures
        if figures["stack"] or figures["spills"]:
            yield f"{kernel.name} uses {figures['stack']} bytes of stack"
        is_exempt = "matrix" in kernel.name and kernel.folder != "block"
        if figures["bytes"] > MOST_BYTES and not is_exempt:
            yield f"{kernel.name} has {figures['bytes']} bytes of code, over {MOST_BYTES}"
    if (median := _median_registers(kernels)) > MOST_MEDIAN_REGISTERS:
        yield f"the median is {median:g} registers, over {MOST_MEDIAN_REGISTERS}"
    for name, (instructions, fmas, _) in _interiors(kernels).items():
        if instructions > MOST_INTERIOR_RATIO * fmas:
            yield f"the interior of {name} has over {MOST_INTERIOR_RATIO} instructions an FMA"


def _rows(kernels: list[Kernel]) -> dict[str, tuple[int, int]]:
    return {
        kernel.name: (kernel.figures["registers"], kernel.figures["bytes"])
        for kernel in kernels
        if kernel.folder in CONVOLUTION_FOLDERS
    }


def record(kernels: list[Kernel]) -> str:
    """The rows of the planner's table."""
    heading = (
        "// Entry point, registers and bytes on an M1. `tools/agx/stats.py --record` writes this.\n"
    )
    rows = _rows(kernels).items()
    return heading + "".join(f'{{"{name}", {count}, {size}}},\n' for name, (count, size) in rows)


def stale_rows(kernels: list[Kernel], recorded: str) -> Iterator[str]:
    found = re.findall(r'{"(\w+)", (\d+), (\d+)}', recorded)
    old, new = {name: (int(count), int(size)) for name, count, size in found}, _rows(kernels)
    for name in sorted(old.keys() | new.keys()):
        pairs = zip(old.get(name, (0, 0)), new.get(name, (0, 0)), strict=True)
        if not all(math.isclose(a, b, rel_tol=DRIFT, abs_tol=4) for a, b in pairs):
            yield f"the planner's figures for {name} are stale: run tools/agx/stats.py --record"
