"""`python -m mtlconv check` and `info`: reports fit to paste into a bug report."""

import itertools
import platform
import time
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from . import _core
from ._cases import Case, Trial, cases_by_kernel
from ._layers import Depthwise
from ._models import trace
from ._op_cases import BLOCK_CASES, OP_CASES, OpCase, random_inputs
from ._tensors import from_slices, to_slices
from ._types import Array

_CASES_SEARCHED = 1000


class Verdict(NamedTuple):
    passed: bool
    lines: list[str]  # For the report's block.


def versions() -> str:
    python = f"Python {platform.python_version()}, {platform.platform()}"
    return f"mtlconv {_core.__version__}, numpy {np.__version__}, {python}"


def print_device(device: str) -> None:
    print(f"\n{device}")
    for label, value in _core.device_info(device):
        print(f"  {label}: {value}", flush=True)


def _telling_cases(cases: list[Case]) -> Iterator[Case]:
    """For each type, the first case that is large enough to have both borders and an interior."""
    for dtype in "float32", "float16":
        if typed := [case for case in cases if case.dtype == dtype]:
            yield max(typed, key=lambda case: min(*case.x[1:-1], *case.y[1:-1], 7))


def _kernel_fault(device: str, kernel: str, cases: list[Case]) -> str | None:
    for case in _telling_cases(cases):
        trial = Trial(case)
        try:
            fault = trial.expectation().fault(trial.run(device, kernel))
        except (_core.DeviceError, MemoryError, ValueError) as error:
            fault = f"{type(error).__name__}: {error}"
        if fault:
            return f"{fault}\n    in {case}"
    return None


def _conversion_fault(device: str) -> str | None:
    types = "float32", "float16"
    shapes = (2, 5, 7, 3), (1, 28, 9, 8)  # As NCHW, the second is large enough for tiles.
    for shape, source, target in [(x, s, t) for x in shapes for s in types for t in types]:
        x, channels = np.arange(np.prod(shape), dtype=source).reshape(shape), shape[-1]
        padded = np.pad(x, [(0, 0)] * 3 + [(0, -channels % 4)])
        slices = padded.reshape(*shape[:-1], -1, 4).transpose(3, 1, 2, 0, 4)
        try:
            identity = Depthwise([[1]], layout="NCHW", dtype=target, device=device)
            results = {
                "to_slices": (to_slices(x, target, device), slices),
                "from_slices": (from_slices(slices, channels, target, device), x),
                "NCHW": (identity(x), x),
            }
        except (_core.DeviceError, MemoryError) as error:
            return f"{type(error).__name__}: {error}"
        for name, (result, expected) in results.items():
            if not np.array_equal(result, expected):
                return f"{name} is wrong for {x.shape} from {source} to {target}"
    return None


def _op_trials() -> Iterator[tuple[OpCase, list[Array]]]:
    product = OpCase("matmul", "batched", lambda x, y: x @ y.reshape(*y.shape[:2], 64, -1))
    for case, dtype in itertools.product([*OP_CASES, product], ("float32", "float16")):
        inputs = random_inputs(case, (2, 18, 20) if case.channels < 100 else (1, 2, 3), dtype)
        if case.op in ("elementwise", "copy", "pool") or case.name.startswith("max"):
            inputs[0].flat[::997], inputs[0].flat[500::997] = np.nan, -np.inf
        yield case, inputs
    for case, dtype in itertools.product(BLOCK_CASES, ("float32", "float16")):
        yield case, random_inputs(case, (2, 9, 10), dtype)


def _op_fault(device: str) -> str | None:
    """Each kernel also meets its reference at its first use, and warns if it is dropped."""
    for case, inputs in _op_trials():
        model = trace(case.function, device=device, dtype=inputs[0].dtype)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", RuntimeWarning)
                rows = model._compare(inputs, every_kernel=True)
        except (_core.DeviceError, MemoryError, RuntimeWarning) as error:
            return f"{case.op}, {case.name}, {model.dtype}: {error}"
        for _, kernel, difference, _, agrees, _ in rows:
            if not agrees:
                return f"{case.op}, {case.name}: {kernel} is off by {difference:.2g}"
    return None


def check_device(device: str) -> Verdict:
    """Run each kernel against the float64 reference."""
    start = time.perf_counter()
    reached = cases_by_kernel(device, _CASES_SEARCHED)
    kernels = [kernel for kernel in _core.device_kernels(device) if kernel in reached]
    # A pipeline may allow fewer threads than its kernel needs.
    if unfit := sorted(set(_core.device_kernels(device)) - set(reached)):
        print(f"  not run, as no layer is offered them on this device: {', '.join(unfit)}")
    faults = []
    for kernel in kernels:
        if fault := _kernel_fault(device, kernel, reached[kernel]):
            print(f"  FAILED {kernel}: {fault}", flush=True)
            faults.append(f"fault: {kernel}: {fault}")
    count = f"{len(kernels) - len(faults)} of {len(kernels)} kernels agree with the reference"
    if fault := _conversion_fault(device):
        faults.insert(0, f"fault: conversions: {fault}")
    print(f"  FAILED conversions: {fault}" if fault else "  conversions agree with the reference")
    if device != "cpu":
        if fault := _op_fault(device):
            faults.insert(0, f"fault: ops: {fault}")
        print(f"  FAILED ops: {fault}" if fault else "  the other ops agree with the CPU")
    count += f" ({time.perf_counter() - start:.1f} s)"
    print(f"  {count}")
    summary = f"check: {'FAILED' if faults else 'passed'}, {count}, {len(unfit)} not run"
    return Verdict(not faults, [summary, *faults])
