"""The library compiles for arm64 macOS 13, against Darwin's C headers and libc++."""

import re
import shutil
import sys
import sysconfig

import pybind11
import pytest
from standin import FRAMEWORK, ROOT, run

INCLUDES = [ROOT, ROOT / "shaders", ROOT / "cpp", ROOT / "cpp/include", FRAMEWORK / "include"]
AVAILABILITY = "_LIBCPP_HAS_VENDOR_AVAILABILITY_ANNOTATIONS"
COMPILE = [
    *(sys.executable, "-m", "ziglang", "c++", "-target", "aarch64-macos.13.0", "-std=c++17"),
    *("-fobjc-arc", "-g0", "-fno-sanitize=undefined", "-Wall", "-Wextra", "-Werror"),
    # Apple's libc++ is part of the system, so what came after macOS 13.0 must be refused.
    *(f"-U{AVAILABILITY}", f"-D{AVAILABILITY}"),
    *("-DMTLCONV_METAL", "-DMTLCONV_ISA=baseline", '-DMTLCONV_VERSION="0"'),
    *(f"-I{folder}" for folder in INCLUDES),
]


def sources_in(*patterns):
    sources = [path for pattern in patterns for path in sorted(ROOT.glob(pattern))]
    assert sources
    return sources


def errors_in(source, folder, *options):
    output = folder / f"{source.parent.name}_{source.stem}.o"
    result = run(*COMPILE, *options, "-c", source, "-o", output, ZIG_LOCAL_CACHE_DIR=folder)
    return result.stdout if result.returncode else ""


def one_unit(folder, *patterns):
    unit = folder / "unit.cpp"
    unit.write_text("".join(f'#include "{path}"\n' for path in sources_in(*patterns)))
    return unit


UNITS = {
    "core": ["base", "ops", "runtime"],
    "gpu": ["gpu"],
    "gpu kernels": ["gpu/*"],
    "cpu": ["cpu", "cpu/[!s]*"],
    "simd": ["cpu/simd"],
    "api": ["api"],
}


@pytest.mark.parametrize("folders", UNITS.values(), ids=UNITS)
def test_each_unit_of_the_build_compiles(folders, tmp_path):
    errors = errors_in(one_unit(tmp_path, *(f"cpp/{each}/*.cpp" for each in folders)), tmp_path)
    assert not errors, errors


@pytest.mark.parametrize("part", ["cpp/*/*.mm", "examples/cpp/*.cpp", "examples/metal/*.mm"])
def test_each_file_compiles(part, tmp_path):
    errors = "".join(errors_in(source, tmp_path) for source in sources_in(part))
    assert not errors, errors


def test_the_python_module_compiles(tmp_path):
    headers = shutil.copytree(sysconfig.get_path("include"), tmp_path / "python")
    # Debian's pyconfig.h refuses other systems. Sizes are the same on any 64-bit Unix.
    settings = sysconfig.get_config_vars()
    names = re.findall(r"\b(?:SIZEOF_\w+|HAVE_(?:SSIZE_T|PTHREAD_H|STD\w+_H))", " ".join(settings))
    (headers / "pyconfig.h").write_text("".join(f"#define {n} {settings[n]}\n" for n in names))
    unit = one_unit(tmp_path, "python/bindings/*.cpp")
    errors = errors_in(unit, tmp_path, "-isystem", headers, "-isystem", pybind11.get_include())
    assert not errors, errors


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("#include <algorithm>\n#include <cstdint>\nauto x = std::max(int64_t{}, 1L);", "max"),
        ("#include <sched.h>\ncpu_set_t cores;", "cpu_set_t"),
        ("#include <charconv>\nauto x = std::to_chars(nullptr, nullptr, 1.0);", "macOS 13.3"),
        ("#import <Metal/Metal.h>\nvoid f(id<MTLCommandBuffer> c) { [c comit]; }", "comit"),
    ],
    ids=["long is not int64_t", "Linux only", "too new", "misspelt selector"],
)
def test_a_mistake_is_caught(code, message, tmp_path):
    source = tmp_path / "mistake.mm"
    source.write_text(code)
    assert message in errors_in(source, tmp_path)
