"""The direct dense kernel as SPIR-V, GLSL and WGSL, validated and run on a Vulkan driver.

MTLCONV_SLANG_BUILD names the build folder.
"""

import ctypes.util
import importlib.util
import json
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from mtlconv._cases import Case, Trial
from support import DTYPES, ROOT, assert_right, require

BUILD = Path(os.environ.get("MTLCONV_SLANG_BUILD", ROOT / "build" / "slang"))
FILES = BUILD / "mtlconv" / "slang"
PADDING_MODES = "zeros", "edge", "reflect", "symmetric", "wrap"
SOURCES = {"device": "grouped", "workgroup": "grouped", "constant": "stem"}  # And a case for each.
CASES = {
    "1x1": Case("conv2d", (2, 13, 11, 72), (48, 1, 1, 72), activation="relu"),
    "3x3": Case("conv2d", (2, 9, 17, 12), (32, 3, 3, 12), padding="same", residual=True),
    "strided": Case("conv2d", (1, 15, 12, 8), (16, 5, 3, 8), (2, 3), padding="same", bias=False),
    "dilated": Case(
        "conv2d", (1, 9, 10, 4), (16, 3, 3, 4), dilation=(2, 3), padding="same", activation="clamp"
    ),
    "grouped": Case("conv2d", (2, 7, 6, 24), (48, 3, 3, 8), padding="same", activation="prelu"),
    "odd channels": Case("conv2d", (2, 8, 7, 5), (31, 3, 3, 5), residual=True, activation="prelu"),
    "odd groups": Case("conv2d", (1, 8, 7, 9), (39, 2, 3, 3), padding="same"),
    "stem": Case("conv2d", (2, 9, 8, 3), (16, 3, 3, 3), (2, 2), padding="same"),
    "rgb": Case("conv2d", (1, 9, 20, 3), (3, 3, 3, 3), padding="same", activation="relu"),
    "mask": Case("conv_transpose2d", (2, 7, 6, 20), (1, 2, 2, 20), (2, 2)),
    "one channel": Case("conv2d", (1, 20, 21, 1), (1, 3, 3, 1)),
    "reflected": Case(
        "conv2d", (1, 5, 6, 4), (16, 5, 5, 4), padding="same", padding_mode="reflect"
    ),
    "transposed": Case("conv_transpose2d", (2, 5, 6, 8), (16, 3, 3, 8), (2, 2), padding="same"),
}


def run(*command, text=None):
    result = subprocess.run(list(map(str, command)), input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def names():
    """Builds the files, and returns their stems."""
    package = require(importlib.util.find_spec("slangtorch"), "the slangc in PyPI's slangtorch")
    slangc = Path(package.origin).parent / "bin" / "slangc"
    run("cmake", "-GNinja", "-S", Path(__file__).parent, "-B", BUILD, f"-DMTLCONV_SLANGC={slangc}")
    run("cmake", "--build", BUILD, "--target", "describe_launch")
    return sorted(path.stem for path in FILES.glob("*.spv"))


@pytest.fixture(scope="module")
def runners():
    require(ctypes.util.find_library("vulkan"), "a Vulkan driver, such as lavapipe")
    return importlib.import_module("runners")


def launches(trial):
    """What the library would bind and dispatch, for each variant that can run the trial."""
    case = trial.case
    low, high = {"relu": (0, np.inf), "clamp": (-0.5, 1.25)}.get(case.activation, (-np.inf, np.inf))
    numbers = [*case.x, *case.y[1:]]
    for axis in 0, 1:
        numbers += case.w[1 + axis], case.stride[axis], case.dilation[axis], case.sides(axis)[0]
    numbers += case.groups, int(case.is_transposed), DTYPES.index(case.dtype)
    numbers += PADDING_MODES.index(case.padding_mode), low, high, int(case.residual)
    bias = trial.b if case.bias else np.zeros(case.w[0])
    slopes = trial.activation[1] if case.activation == "prelu" else np.zeros(0)
    for values in trial.w, bias, slopes:
        numbers += values.size, *values.ravel().tolist()
    lines = run(BUILD / "describe_launch", text=" ".join(map(str, numbers))).splitlines()
    return [json.loads(line) for line in lines]


def dispatch(runner, code, trial, launch, first_group=0):
    case = trial.case
    poison = np.full(case.y, np.nan, case.dtype)
    bindings = [
        trial.x,
        bytes.fromhex(launch["weights"]),
        bytes.fromhex(launch["bias"]),
        trial.residual if case.residual else b"",
        poison,
        bytes.fromhex(launch["weights"]) if source_of(launch["name"]) == "constant" else b"",
        np.uint32(first_group).tobytes() + bytes.fromhex(launch["params"])[4:],
    ]
    # These bytes are NaN in both types.
    padded = [data + b"\xff" * (16 - len(data) % 16) for data in map(bytes, bindings)]
    y = runner(code, padded, launch["groups"] - first_group)
    return np.frombuffer(y, case.dtype, poison.size).reshape(case.y)


def wgsl(name):
    return (FILES / f"{name}.wgsl").read_text()


def is_staged(name):
    return "workgroupBarrier" in wgsl(name)


def source_of(name):
    """The memory that a file takes its weights from."""
    return (
        "workgroup" if is_staged(name) else "constant" if "table_data" in wgsl(name) else "device"
    )


def compiled_glsl(name, folder):
    glslang = require(shutil.which("glslangValidator"), "glslangValidator")
    run(glslang, "-V", "-S", "comp", FILES / f"{name}.glsl", "-o", folder / "compiled.spv")
    return (folder / "compiled.spv").read_bytes()


def test_the_cases_reach_every_file(names):
    trials = [Trial(replace(case, dtype=dtype)) for case in CASES.values() for dtype in DTYPES]
    assert sorted({launch["name"] for trial in trials for launch in launches(trial)}) == names
    assert set(map(source_of, names)) == set(SOURCES)


def test_the_spirv_is_valid_for_vulkan(names):
    validator = require(shutil.which("spirv-val"), "spirv-val")
    for name in names:
        run(validator, "--target-env", "vulkan1.1", FILES / f"{name}.spv")


def test_the_glsl_compiles(names, tmp_path):
    for name in names:
        assert compiled_glsl(name, tmp_path)


def test_chromes_compiler_takes_the_wgsl(names, runners):
    """Unlike wgpu's, it checks that every thread of a workgroup reaches each barrier."""
    from pydawn import utils, webgpu

    adapter = utils.request_adapter_sync(webgpu.WGPUPowerPreference_LowPower)
    gpu = utils.request_device_sync(adapter, [webgpu.WGPUFeatureName_ShaderF16])
    for name in names:
        utils.create_shader_module(gpu, wgsl(name))
    diverging = wgsl(next(filter(is_staged, names))).replace(
        "workgroupBarrier();", "if (own_tid_0 > 0) { workgroupBarrier(); }"
    )
    with pytest.raises(RuntimeError, match="uniform control flow"):
        utils.create_shader_module(gpu, diverging)


@pytest.mark.parametrize("case", CASES)
def test_the_wgsl_agrees_with_the_reference(names, runners, case, dtype):
    trial = Trial(replace(CASES[case], dtype=dtype))
    expectation, possible = trial.expectation(), launches(trial)
    assert possible
    for launch in possible:
        y = dispatch(runners.through_wgpu, wgsl(launch["name"]), trial, launch)
        assert expectation.fault(y) is None, launch["name"]


@pytest.mark.parametrize("source", SOURCES)
def test_the_spirv_and_the_glsl_agree_with_the_reference(names, runners, source, tmp_path):
    trial = Trial(CASES[SOURCES[source]])
    launch = [launch for launch in launches(trial) if source_of(launch["name"]) == source][-1]
    name = launch["name"]
    for spirv in (FILES / f"{name}.spv").read_bytes(), compiled_glsl(name, tmp_path):
        assert_right(trial, dispatch(runners.through_vulkan, spirv, trial, launch))


def test_a_dispatch_starts_at_first_group(names, runners):
    trial = Trial(CASES["1x1"])
    for launch in launches(trial):
        kernel = runners.through_wgpu, wgsl(launch["name"]), trial
        first = dispatch(*kernel, launch | {"groups": 2})
        rest = dispatch(*kernel, launch, first_group=2)
        assert (np.isnan(first) != np.isnan(rest)).all()
        assert_right(trial, np.where(np.isnan(first), rest, first))
