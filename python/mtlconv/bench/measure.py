"""What every suite shares: timing, checking, progress and tables."""

from __future__ import annotations

import contextlib
import gc
import importlib.metadata
import importlib.util
import math
import os
import platform
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from .. import _core

Row: TypeAlias = dict[str, Any]
Report: TypeAlias = dict[str, Any]
Timer: TypeAlias = Callable[[], float]  # Takes one sample, in seconds a call.
_Item = TypeVar("_Item")

# Of the largest error, as a share of the largest output. TF32 or float16 sums would exceed ours.
TOLERANCE = {"float32": 2e-5, "float16": 1e-3}
FAST_TOLERANCE = 1e-2  # For float16 with precision="fast".
PEER_TOLERANCE = 2e-2


class WrongResult(Exception):
    """A result that was about to be timed disagrees with the reference."""


@contextlib.contextmanager
def without_tuning_cache() -> Iterator[None]:
    """A tuning belongs to its layer alone, and the user's are neither used nor changed."""
    before = os.environ.get("MTLCONV_CACHE_DIR")
    os.environ["MTLCONV_CACHE_DIR"] = ""
    try:
        yield
    finally:
        if before is None:
            del os.environ["MTLCONV_CACHE_DIR"]
        else:
            os.environ["MTLCONV_CACHE_DIR"] = before


def installed(*modules: str) -> bool:
    return all(importlib.util.find_spec(module) for module in modules)


def check(who: str, y: Any, expected: Any, tolerance: float) -> float:
    """Compare two arrays, both numpy's or both PyTorch's, and return the error."""
    if y.shape != expected.shape:
        raise WrongResult(f"{who} gave the shape {y.shape}, not {expected.shape}")
    error = float(abs(y - expected).max()) / (float(abs(expected).max()) or 1)
    if not error <= tolerance:
        raise WrongResult(f"{who} is off by {error:.2g} of the largest output")
    return error


def race(timers: Mapping[str, Timer], rounds: int) -> dict[str, float]:
    """Return each one's least time. They take turns, so that a noisy spell hurts all alike."""
    best = dict.fromkeys(timers, math.inf)
    gc.disable()
    try:
        for _ in range(rounds):
            for name, timer in timers.items():
                best[name] = min(best[name], timer())
    finally:
        gc.enable()
    return best


def _let_threads_sleep() -> None:
    """Wait until the last library's workers stop spinning, which would slow the next one."""
    for _ in range(200):
        before = time.process_time()
        time.sleep(0.005)
        if time.process_time() - before < 0.001:
            return


def wall_timer(call: Callable[[], object], seconds: float = 0.02, calls: int = 1) -> Timer:
    """Repeat `call`, which makes `calls` calls and waits for them, and take the fastest."""

    def sample() -> float:
        _let_threads_sleep()
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while len(times) < 3 or time.perf_counter() < deadline:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        return min(times) / calls

    return sample


def progress(items: Sequence[_Item], label: Callable[[_Item], str]) -> Iterator[_Item]:
    """Draw a bar on a terminal, and in a log print a line now and then."""
    start = last_line = time.monotonic()
    for done, item in enumerate(items):
        bar = "#" * (30 * done // len(items))
        line = f"[{bar:<30}] {done}/{len(items)} {time.monotonic() - start:.0f} s  {label(item)}"
        if sys.stderr.isatty():
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
        elif time.monotonic() - last_line > 10:
            print(line, file=sys.stderr, flush=True)
            last_line = time.monotonic()
        yield item
    if sys.stderr.isatty():
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def print_table(rows: Sequence[Mapping[str, str]], left: Sequence[str] = ()) -> None:
    """Print a Markdown table, without its empty columns. Those not in `left` are right-aligned."""
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    widths = {c: max(3, len(c), *(len(row[c]) for row in rows)) for c in columns}
    rule = {c: "-" * (width - 1) + ("-" if c in left else ":") for c, width in widths.items()}
    print()
    for row in [{c: c for c in columns}, rule, *rows]:
        cells = (f"{row[c]:{'<' if c in left else '>'}{width}}" for c, width in widths.items())
        print("|", " | ".join(cells), "|")


def describe_run(device: str) -> Report:
    versions = {"mtlconv": _core.__version__}
    for package in "numpy", "torch", "onnxruntime", "ai-edge-litert", "mlx":
        for distribution in importlib.metadata.distributions(name=package):
            versions.setdefault(package, distribution.version)
    return {
        "command": " ".join(["python -m mtlconv", *sys.argv[1:]]),
        "device": device,
        "hardware": {"system": platform.platform(), **dict(_core.device_info(device)[:1])},
        "info": dict(_core.device_info(device)),
        "versions": versions,
    }
