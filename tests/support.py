"""Settings and checks that the tests share.

MTLCONV_TEST_DEVICES  the devices to test, separated by commas (default: all)
MTLCONV_TEST_EFFORT   scales the number of random cases (default: 1)
MTLCONV_VECTORS       a folder of published inputs and outputs, as JSON
MTLCONV_HARD_CASES    a JSON file of shapes that other libraries got wrong
MTLCONV_MODELS        the folder that `make models` filled (default: build/models)
MTLCONV_TRAPS         a folder of small models that other engines got wrong
"""

import functools
import itertools
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import mtlconv
from mtlconv._cases import Case, Trial, cases_by_kernel, random_cases

ROOT = Path(__file__).parent.parent
MODELS = Path(os.environ.get("MTLCONV_MODELS") or ROOT / "build/models")
DEVICES = os.environ.get("MTLCONV_TEST_DEVICES", "").replace(",", " ").split() or mtlconv.devices()
GPUS = [device for device in DEVICES if device != "cpu"]
each_gpu = pytest.mark.parametrize(
    "gpu", GPUS or [pytest.param(None, marks=pytest.mark.skip(reason="needs a GPU"))]
)
# On Linux, Metal is a stand-in and OpenCL is PoCL: both run on the CPU, and slowly.
EMULATED = [] if sys.platform == "darwin" else [gpu for gpu in GPUS if not gpu.startswith("cuda")]
EFFORT = float(os.environ.get("MTLCONV_TEST_EFFORT", "1"))
OPS = "depthwise", "conv2d", "conv_transpose2d"
DTYPES = "float32", "float16"
IMPORTS = "import numpy as np, mtlconv\n"


def require(present, what):
    """Skips a test whose tool is missing, except in CI."""
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")
    return present


def downloaded(download):
    """Only CI insists on having a network."""
    try:
        return download()
    except Exception as error:  # Each release of the clients fails in its own way.
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(f"cannot download the model: {type(error).__name__}")


def scaled(count):
    return max(1, round(count * EFFORT))


def some_cases(op, count, most_multiplies=2e5):
    return itertools.islice(random_cases(op, most_multiplies), scaled(count))


@functools.cache
def reached(device):
    return cases_by_kernel(device, 1500)


def small_case(op, **changes):
    """Odd sizes and a channel tail; the result has the input's shape."""
    w = (5, 3, 3, 1 if op == "depthwise" else 5)
    return Case(**{"op": op, "x": (2, 7, 6, 5), "w": w, "padding": "same"} | changes)


def cases_of(entry, x, w):
    """The case that a JSON entry describes, and the same as depthwise where that fits."""
    pairs = {name: tuple(entry[name]) for name in ("stride", "dilation", "output_padding")}
    padding = tuple(map(tuple, entry["padding"]))
    is_depthwise = entry["op"] == "conv2d" and entry["groups"] == x[3]
    return [
        Case(op, tuple(x), tuple(w), padding=padding, dtype=entry["dtype"], **pairs)
        for op in [entry["op"], *["depthwise"] * is_depthwise]
    ]


def call(trial, x=None, **changes):
    """Run a trial through its op's function."""
    options = trial.options(residual=trial.residual) | changes
    return getattr(mtlconv, trial.case.op)(trial.x if x is None else x, trial.w, trial.b, **options)


def assert_right(trial, y):
    fault = trial.expectation().fault(np.asarray(y))
    assert fault is None, f"{fault}\n{trial.case}"


def assert_every_kernel(trial, device, expectation=None, at_most=None):
    trial = Trial(trial) if isinstance(trial, Case) else trial
    expectation = expectation or trial.expectation()
    kernels = trial.kernels(device)[:at_most]
    assert kernels
    faults = {kernel: expectation.fault(trial.run(device, kernel)) for kernel in kernels}
    report = [f"{kernel}: {fault}" for kernel, fault in faults.items() if fault]
    assert not report, "\n".join([*report, str(trial.case)])


def assert_transformed(device, kernel):
    """Winograd's direct sums would hide a NaN of its own making. Of integers, they are integers."""
    taps = 5 if "5x5" in kernel else 3
    trial = Trial(Case("conv2d", (2, 12, 12, 40), (24, taps, taps, 40), padding="same", bias=False))
    trial.x, trial.w = np.round(4 * trial.x), np.round(256 * trial.w)
    y = trial.run(device, kernel)
    assert_right(trial, y)
    assert (y % 1 != 0).mean() > 0.7, f"the products of {kernel} are wrong, so it sums directly"


def assert_same(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual), expected, strict=True)


def run_python(*arguments, device="cpu", **options):
    """Run a fresh interpreter whose default device is `device`; it must succeed."""
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"MTLCONV_DEVICE": device, "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        timeout=600,
        **options,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def run_script(script, device="cpu"):
    return run_python("-c", IMPORTS + textwrap.dedent(script), device=device)
