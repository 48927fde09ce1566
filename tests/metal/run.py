"""Builds mtlconv against the stand-in Metal framework and runs pytest on it.

    python tests/metal/run.py                                 everything: `make test-metal`
    python tests/metal/run.py tests/python/test_kernels.py -x        any arguments go to pytest

MTLCONV_METAL_BUILD names the build folder. framework/control.h lists the stand-in's settings.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from standin import BUILD, HERE, ROOT, configure_command

# Without the pool a buffer ends where its tensor does, so every stray access shows. With it, so
# does a buffer that is recycled early. These are the tests of tests/python that run each way.
UNPOOLED = ["kernels", "vectors", "hard", "vast", "array_ops", "winograd", "device_passes"]
UNPOOLED += ["ranks", "streams"]
POOLED = ["ops", "layers", "tensors", "arrays", "interface", "dlpack", "errors", "process"]
POOLED += ["models", "passes", "real_models", "onnx_cases"]
POOLED += ["onnx", "onnx_operators", "tflite", "tflite_operators"]


def output_of(*command):
    return subprocess.check_output(command, text=True).strip()


def runtime_library(name):
    return output_of("clang++-19", f"-print-file-name={name}")


def build():
    """Leaves an importable package in BUILD/site."""
    subprocess.run(configure_command(BUILD), check=True)
    subprocess.run(["cmake", "--build", BUILD, "-j", str(os.cpu_count())], check=True)
    package = BUILD / "site" / "mtlconv"
    shutil.copytree(ROOT / "python" / "mtlconv", package, dirs_exist_ok=True)
    output_of("cmake", "--install", BUILD, "--prefix", package)


def test_environment():
    # The sanitizer must be loaded first, and must find the C++ library's __cxa_throw at once.
    preloaded = [runtime_library(name) for name in ("libclang_rt.asan-x86_64.so", "libstdc++.so")]
    return {
        "MTLCONV_TEST_EFFORT": "0.2",
        **os.environ,
        "MTLCONV_TEST_DEVICES": "metal",
        "MTLCONV_DEVICE": "",
        "MTLCONV_CACHE_DIR": "",
        "PYTHONPATH": os.pathsep.join(
            map(
                str,
                (BUILD / "site", HERE, HERE / "toolchain", ROOT / "tests", ROOT / "tests/python"),
            )
        ),
        "LD_PRELOAD": " ".join(preloaded),
        "LD_LIBRARY_PATH": f"{BUILD}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":"),
        "ASAN_SYMBOLIZER_PATH": shutil.which("llvm-symbolizer-19"),
        # The stand-in counts its own leaks; Python's would drown them.
        "ASAN_OPTIONS": "detect_leaks=0:abort_on_error=1:allocator_may_return_null=1"
        ":malloc_context_size=0:quarantine_size_mb=32",
        "UBSAN_OPTIONS": "print_stacktrace=1:abort_on_error=1",
    }


def pytest(*arguments, pool_mb=0):
    # With --capture=sys, a report from the stand-in or the sanitizer outlives the abort.
    command = [sys.executable, "-m", "pytest", "--capture=sys", "-p", "only_metal", *arguments]
    environment = {"MTLCONV_POOL_MB": str(pool_mb), **test_environment()}
    return subprocess.run(command, env=environment).returncode


def main():
    tools = HERE / "toolchain", Path(sys.executable).parent, os.environ["PATH"]
    os.environ["PATH"] = os.pathsep.join(map(str, tools))
    os.environ["STANDIN_CACHE"] = str(BUILD / "shaders")
    build()
    if sys.argv[1:]:
        return pytest(*sys.argv[1:])
    unpooled = pytest("-nauto", HERE, *(ROOT / f"tests/python/test_{name}.py" for name in UNPOOLED))
    pooled = pytest(
        "-nauto", *(ROOT / f"tests/python/test_{name}.py" for name in POOLED), pool_mb=64
    )
    return unpooled or pooled


if __name__ == "__main__":
    sys.exit(main())
