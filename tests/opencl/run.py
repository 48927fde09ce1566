"""`make test-opencl`: the driver's tests, and those of tests/python on the first OpenCL device.

Then the kernels run on Mesa's Rusticl, if MTLCONV_MESA names a folder that .ci/unpack-mesa filled.
"""

import os
import subprocess
import sys
from pathlib import Path

import mtlconv

HERE = Path(__file__).parent
NUMBERS = ["kernels", "ops", "hard", "vast", "vectors", "array_ops", "passes"]
NUMBERS += ["device_passes", "real_models", "onnx_cases", "ranks", "streams"]
INTERFACE = ["layers", "tensors", "arrays", "dlpack", "errors", "process", "memory", "models"]
DEFAULTS = {
    "MTLCONV_TEST_DEVICES": "opencl",
    "MTLCONV_TEST_EFFORT": "0.25",
    # Otherwise PoCL compiles a kernel again for each size of group.
    "POCL_WORK_GROUP_SPECIALIZATION": "0",
}
# Rusticl's time goes to compiling, so it runs each kernel in few cases, and unoptimised.
ON_RUSTICL = ["kernels.py::test_kernel_agrees_with_the_reference", "tensors.py::test_slices"]
RUSTICL = {"GALLIVM_PERF": "nopt", "RUSTICL_DEBUG": "no_variants", "MTLCONV_TEST_EFFORT": "0.05"}


def skip(what, reason):
    print(f"Skipping the {what} tests (see docs/opencl.md): {reason}.", flush=True)
    return os.environ.get("CI") == "true"


def run_on_first_device():
    try:
        mtlconv.synchronize("opencl")
    except mtlconv.DeviceError as error:
        return skip("OpenCL", error)
    shared = [HERE.parent / f"python/test_{name}.py" for name in NUMBERS + INTERFACE]
    command = [sys.executable, "-m", "pytest", *sys.argv[1:], HERE, *shared]
    return subprocess.run(command, env=DEFAULTS | dict(os.environ)).returncode


def run_on_rusticl():
    mesa = os.environ.get("MTLCONV_MESA")
    if not mesa:
        return skip("Rusticl", "MTLCONV_MESA is not set")
    # In one process, since children do not get the driver.
    command = [Path(mesa, "run"), sys.executable, "-m", "pytest"]
    command += [HERE.parent / f"python/test_{name}" for name in ON_RUSTICL]
    return subprocess.run(command, env=DEFAULTS | RUSTICL | dict(os.environ)).returncode


if __name__ == "__main__":
    sys.exit(run_on_first_device() or run_on_rusticl())
