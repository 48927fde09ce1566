"""The compiled shaders, as drivers stricter than PoCL would see them."""

import re
import shutil
import struct
from pathlib import Path

from test_opencl_driver import PACKAGE, run

import mtlconv
from support import ROOT, require

FAMILIES = sorted(
    path.stem
    for path in ROOT.glob("shaders/*/*.metal")
    if not re.search("matrix|winograd|_ring$|_fast$", path.stem)
)
# What every OpenCL device with 64-bit addresses has. Half arithmetic and generic pointers are not.
CAPABILITIES = {"Addresses", "Float16Buffer", "Int8", "Int16", "Int64", "Kernel", "Linkage"}


def embedded_modules():
    """Each SPIR-V 1.0 module in the library, which ends at a zero where an instruction is due."""
    library = (PACKAGE / "lib" / "libmtlconv.so").read_bytes()
    for header in re.finditer(re.escape(struct.pack("2I", 0x07230203, 0x10000)), library):
        end = header.start() + 20
        while library[end]:
            end += 4 * struct.unpack_from("H", library, end + 2)[0]
        yield library[header.start() : end]


def assert_has_every_kernel(entries):
    kernels = mtlconv._core.device_kernels("opencl")
    assert {f"{kernel}_f32" for kernel in kernels} < set(entries)
    # Most of the thin kernels are for float32 alone.
    assert {f"{kernel}_f16" for kernel in kernels if not kernel.startswith("thin_")} < set(entries)


def test_the_spirv_is_valid_and_needs_no_optional_feature(tmp_path):
    require(shutil.which("spirv-val"), "spirv-val")
    entries, path = [], tmp_path / "module.spv"
    for module in embedded_modules():
        path.write_bytes(module)
        run("spirv-val", "--target-env", "opencl1.2", path)
        text = run("spirv-dis", path)
        assert set(re.findall(r"OpCapability (\w+)", text)) <= CAPABILITIES
        assert "OpExtension" not in text
        # A function that is left as an import links on PoCL alone.
        imports = re.findall(r'LinkageAttributes "(\w+)" Import', text)
        assert imports and all(name.startswith("__spirv_BuiltIn") for name in imports), imports
        entries += re.findall(r'OpEntryPoint Kernel \S+ "(\w+)"', text)
    assert_has_every_kernel(entries)


def test_the_ptx_is_complete_and_assembles(tmp_path):
    has_tools = shutil.which("cmake") and shutil.which("ptxas") and Path("/usr/lib/clc").is_dir()
    require(has_tools, "cmake, ptxas and libclc")
    options = "-DMTLCONV_OPENCL_PTX=ON", "-DMTLCONV_CUDA=OFF", "-DMTLCONV_WERROR=ON"
    run("cmake", "-S", ROOT, "-B", tmp_path, *options)
    run("cmake", "--build", tmp_path, "--target", "mtlconv_ptx")
    entries = []
    for family in FAMILIES:
        path = tmp_path / "opencl" / f"{family}.ptx"
        assert ".extern" not in path.read_text()
        run("ptxas", "-arch=sm_80", "-O0", path, "-o", tmp_path / "assembled.cubin")
        entries += re.findall(r"\.entry (\w+)", path.read_text())
    assert_has_every_kernel(entries)
