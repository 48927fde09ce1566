"""The static library, with every back end whose tools are here, and CUDA without a GPU."""

import os
import re
import shutil
import sys

import pytest
from sandbox import WERROR, Sandbox, require

CUDA = "ON" if shutil.which("nvcc") else "OFF"
OPTIONS = [
    *("-DBUILD_SHARED_LIBS=OFF", f"-DMTLCONV_WERROR={WERROR}"),
    *(f"-DMTLCONV_CUDA={CUDA}", "-DMTLCONV_CUDA_ARCHITECTURES=90"),
    # Unoptimised, inline functions are left for the linker to choose among.
    "-DCMAKE_BUILD_TYPE=None",
    "-DCMAKE_CXX_FLAGS=-O0",
]
# Its globals are made before the library's.
PLUGIN = """
#include <mtlconv/mtlconv.h>
const float three = 3;
const auto y = mtlconv::Depthwise({&three, {1, 1}}, {}, {})(mtlconv::ArrayView{&three, {1, 1}});
extern "C" int square() { return *static_cast<const float*>(y.data.get()); }
"""
PLUGIN_PROJECT = """
cmake_minimum_required(VERSION 3.26)
project(plugin CXX)
find_package(mtlconv REQUIRED)
add_library(plugin MODULE plugin.cpp)
target_link_libraries(plugin mtlconv::mtlconv)
"""


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    sandbox = Sandbox(tmp_path_factory.mktemp("static"))
    # The shaders would take minutes. The smallest remains, also as one that gets Hopper's dialect.
    shaders = sandbox.source / "shaders"
    finish = shaders / "convolution" / "finish.metal"
    for shader in set(shaders.glob("*/*.metal")) - {finish}:
        shader.unlink()
    shutil.copy(finish, shaders / "dense" / "matrix.metal")
    return sandbox


@pytest.fixture(scope="module")
def build(sandbox):
    """The example, with the library as its subdirectory."""
    build, source = sandbox.source / "build" / "static", f"-DMTLCONV_SOURCE={sandbox.source}"
    sandbox.build(sandbox.example("cpp", "with-source"), build, source, *OPTIONS)
    return build


@pytest.fixture(scope="module")
def prefix(sandbox, build):
    sandbox.run("cmake", "--install", build, "--prefix", sandbox.folder / "prefix")
    return (sandbox.folder / "prefix").rename(sandbox.folder / "moved")


@pytest.fixture(scope="module")
def archive(prefix):
    (archive,) = prefix.rglob("libmtlconv*")
    assert archive.suffix == ".a"
    return archive


def check_program(sandbox, program, archive):
    sandbox.run(program, MTLCONV_DEVICE="cpu")
    tables = r"kCudaShaders|kOpenClSpirv|kMetalSources|cpu4avx2|cpu6avx512|cpu8baseline"
    built, linked = (
        set(re.findall(tables, sandbox.run("nm", path))) for path in (archive, program)
    )
    assert built == linked and "cpu8baseline" in linked
    assert ("kCudaShaders" in linked) == (CUDA == "ON")


def test_add_subdirectory(sandbox, build, archive):
    check_program(sandbox, build / "three_ops", archive)


def test_find_package_after_a_move(sandbox, prefix, archive):
    build = sandbox.folder / "found"
    sandbox.build(sandbox.example("cpp", "with-prefix"), build, f"-DCMAKE_PREFIX_PATH={prefix}")
    check_program(sandbox, build / "three_ops", archive)
    for path in prefix.rglob("*.cmake"):
        assert not re.search(r'LINK_LIBRARIES .*[";:]/', path.read_text()), "a path of this machine"


def test_a_plugin_may_call_it_while_loading_and_does_not_export_it(sandbox, prefix):
    project = sandbox.folder / "plugin"
    project.mkdir()
    (project / "plugin.cpp").write_text(PLUGIN)
    (project / "CMakeLists.txt").write_text(PLUGIN_PROJECT)
    sandbox.build(project, project / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    plugin = project / "build" / "libplugin.so"
    call = f"import ctypes; assert ctypes.CDLL({str(plugin)!r}).square() == 9"
    sandbox.run(sys.executable, "-c", call, MTLCONV_DEVICE="cpu")
    symbols = sandbox.run("nm", "-g" if sys.platform == "darwin" else "-D", plugin)
    assert "square" in symbols
    assert not re.findall(r"\w*mtlconv(?:7devices|15get_num_threads)\w*", symbols)


def test_cuda_with_several_cards(sandbox, archive):
    require("nvcc")
    folders = "cpp", "cpp/include", "tests"
    sources = "tests/cuda/several_cards.cpp", archive
    program = sandbox.folder / "several_cards"
    command = "nvcc", "-std=c++17", "--cudart=none", "--no-device-link", *sources, "-o", program
    sandbox.run(*command, *(f"-I{folder}" for folder in folders), cwd=sandbox.source)
    sandbox.run(program, MTLCONV_DEVICE="")


@pytest.mark.parametrize(("family", "code"), [("finish", "90"), ("matrix", "90a")])
def test_later_gpus_can_compile_the_ptx(sandbox, build, family, code):
    require("nvcc")
    target = f"mtlconv/cuda/{family}.fatbin"
    command = sandbox.run("ninja", "-t", "commands", "-s", target, cwd=build).strip()
    kept = sandbox.folder / f"kept-{family}"
    kept.mkdir()
    flags = f"--verbose --keep --keep-dir {kept}"
    log = sandbox.run("sh", "-c", f"({command}) 2>&1", NVCC_APPEND_FLAGS=flags)
    assert re.findall(r"kind=elf,sm=(\w+)", log) == [code]
    (ptx,) = re.findall(r'kind=ptx,sm=\w+,file=([^"\s]+)', log)
    sandbox.run("nvcc", "-cubin", "-arch=sm_120", ptx, "-o", os.devnull)
