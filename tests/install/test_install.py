"""Every way to get the library, tried in clean environments outside the checkout.

Run by `make test-packaging`. MTLCONV_OLDEST_PYTHON names an interpreter of version 3.10.
"""

import os
import re
import shutil
import sys
import zipfile

import pytest
from sandbox import CPU_ONLY, ROOT, Sandbox

from released import unpack_release

CYTHON_CALLS = """
import numpy as np, pytest, diffusion, mtlconv
layer = mtlconv.Depthwise(np.full((3, 3), 1 / 9), padding="same")
field = expected = np.random.default_rng(0).random((6, 7, 2), np.float32)
for _ in range(5):
    expected = layer(expected)
assert (diffusion.repeat(layer, field, 5) == expected).all()
tensors = mtlconv.to_device(field), mtlconv.to_device(field)
assert (diffusion.repeat_on_device(layer, *tensors, 5).numpy() == expected).all()
frames = np.stack([field, -field])
diffusion.filter_frames(layer, frames)
assert (frames == layer(np.stack([field, -field]))).all()
with pytest.raises(ValueError, match="^depthwise: out has shape"):
    diffusion.repeat(mtlconv.Depthwise(np.ones((3, 3))), field, 1)
with pytest.raises(TypeError, match="^as_layer: "):
    diffusion.repeat(len, field, 1)
with pytest.raises(TypeError, match="^as_tensor: "):
    diffusion.repeat_on_device(layer, field, field, 1)
"""


def manual_blocks(language):
    page = (ROOT / "docs" / "cpp.md").read_text()
    return re.findall(f"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE)


def cmake_dir(sandbox, python):
    return "-Dmtlconv_DIR=" + sandbox.run(python, "-m", "mtlconv", "--cmake-dir").strip()


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    return Sandbox(tmp_path_factory.mktemp("install"))


@pytest.fixture(scope="module")
def dist(sandbox):
    """The sdist, and a wheel that was built from it."""
    sandbox.run(sys.executable, "-m", "build", "--outdir", "dist", sandbox.source)
    return sandbox.folder / "dist"


@pytest.fixture(scope="module")
def wheel_python(sandbox, dist):
    return sandbox.install("from-wheel", *dist.glob("*.whl"))


def test_the_wheel_is_small_and_needs_only_numpy(sandbox, dist, wheel_python):
    (wheel,) = dist.glob("*.whl")
    assert wheel.stat().st_size < 5e6
    names = zipfile.ZipFile(wheel).namelist()
    assert {"mtlconv/py.typed", "mtlconv/_core.pyi", "mtlconv/bench/layers.json"} <= set(names)
    assert all(name.startswith("mtlconv") for name in names)
    installed = sandbox.pip(wheel_python, "list", "--format=freeze").split()
    assert [line.partition("==")[0] for line in installed] == ["mtlconv", "numpy"]


def test_the_sdist_with_the_oldest_python_and_numpy(sandbox, dist):
    oldest = os.environ.get("MTLCONV_OLDEST_PYTHON")
    if not oldest:
        sandbox.install("from-sdist", *dist.glob("*.tar.gz"))
        pytest.skip("the sdist works, but MTLCONV_OLDEST_PYTHON does not name a Python 3.10")
    assert sandbox.run(oldest, "--version").startswith("Python 3.10.")
    requirements = *dist.glob("*.tar.gz"), "numpy==1.26.*", "pytest"
    python = sandbox.install("from-sdist", *requirements, base=oldest)
    tests = [
        f"tests/python/test_{name}.py"
        for name in ("array_ops", "arrays", "dlpack", "errors", "layers", "models", "tensors")
    ]
    sandbox.run(python, "-m", "pytest", *tests, cwd=sandbox.source, MTLCONV_TEST_DEVICES="cpu")
    sandbox.run(python, "-m", "mtlconv", "check")


def test_pip_installs_from_git(sandbox):
    sandbox.install("from-git", f"git+{sandbox.source.as_uri()}")


def test_cpp_from_the_wheel(sandbox, wheel_python):
    sandbox.check_cpp_example("with-wheel", cmake_dir(sandbox, wheel_python))
    saved, program = sandbox.folder / "model.mtlconv", sandbox.source / "build/with-wheel/run_model"
    script = f"import mtlconv; mtlconv.trace(lambda x: x * [2, 8]).save({str(saved)!r}, (3, 2))"
    sandbox.run(wheel_python, "-c", script)
    assert "from 1 to 4" in sandbox.run(program, saved)


def test_cpp_from_an_installation_that_was_moved(sandbox):
    build = sandbox.source / "build" / "library"
    sandbox.build(sandbox.source, build, *CPU_ONLY, "-DCMAKE_DISABLE_FIND_PACKAGE_Python=ON")
    sandbox.run("cmake", "--install", build, "--prefix", sandbox.folder / "prefix")
    shutil.rmtree(build)
    moved = (sandbox.folder / "prefix").rename(sandbox.folder / "moved")
    sandbox.check_cpp_example("with-prefix", f"-DCMAKE_PREFIX_PATH={moved}")


def test_cpp_from_the_source(sandbox):
    sandbox.check_cpp_example("with-source", f"-DMTLCONV_SOURCE={sandbox.source}", *CPU_ONLY)


@pytest.mark.parametrize("way", [0, 1], ids=["find_package", "FetchContent"])
def test_the_manual_s_cpp(sandbox, wheel_python, way):
    project, build = sandbox.folder / f"manual{way}", sandbox.source / "build" / f"manual{way}"
    project.mkdir()
    (program,) = manual_blocks("cpp")
    (project / "app.cpp").write_text(f"#undef NDEBUG\n{program}")
    preamble = (
        "cmake_minimum_required(VERSION 3.26)\nproject(app CXX)\nadd_executable(app app.cpp)\n"
    )
    (project / "CMakeLists.txt").write_text(preamble + manual_blocks("cmake")[way])
    places = cmake_dir(sandbox, wheel_python), f"-DFETCHCONTENT_SOURCE_DIR_MTLCONV={sandbox.source}"
    # No compiler cache serves a fetched source, and optimising it would take a minute.
    sandbox.build(project, build, places[way], *CPU_ONLY, "-DCMAKE_CXX_FLAGS=-O0")
    sandbox.run(build / "app")


def test_cython_against_the_wheel(sandbox, dist):
    python = sandbox.install("with-cython", *dist.glob("*.whl"), "cython", "setuptools", "pytest")
    example = sandbox.example("cython", "cython")
    with (example / "diffusion.pyx").open("a") as module:
        module.writelines(manual_blocks("cython"))
    sandbox.run(python, "setup.py", "build_ext", "--inplace", cwd=example, CXXFLAGS="-O0")
    sandbox.run(python, "-c", CYTHON_CALLS, cwd=example)


def test_the_last_release_s_cpp_and_cython_examples(sandbox, dist, tmp_path):
    unpack_release(tmp_path, "examples")
    python = sandbox.install("for-release", *dist.glob("*.whl"), "cython", "setuptools", "pytest")
    sandbox.build(tmp_path / "examples/cpp", tmp_path / "build", cmake_dir(sandbox, python))
    sandbox.run("ctest", "--test-dir", tmp_path / "build", "--no-tests=error")
    example = tmp_path / "examples/cython"
    sandbox.run(python, "setup.py", "build_ext", "--inplace", cwd=example, CXXFLAGS="-O0")
    sandbox.run(python, "-c", CYTHON_CALLS.partition("frames =")[0], cwd=example)


def test_cibuildwheel_builds_for_apple_silicon(sandbox):
    options = "--platform", "macos", "--print-build-identifiers"
    builds = sandbox.run(sys.executable, "-m", "cibuildwheel", *options, cwd=sandbox.source).split()
    assert {"cp310-macosx_arm64", "cp313-macosx_arm64"} <= set(builds)
    assert all(build.endswith("-macosx_arm64") for build in builds)
