"""A mistake planted in a copy of the real driver or of a real shader is caught."""

import re
import shutil
from itertools import zip_longest

import compiler
import pytest
import subset
import variants
from standin import BUILD, ROOT, SHADERS, in_fresh_python, planted, run

from support import reached
from test_kernels import cases_for, telling

BARRIER = re.compile(r"\w+_barrier\(mem_flags::\w+\)")
BARRIERS = [
    pytest.param(path.relative_to(SHADERS), barrier.span(), id=f"{path.stem}-{number}")
    for path in sorted(SHADERS.glob("*/*.*"))
    for number, barrier in enumerate(BARRIER.finditer(path.read_text()))
]
ONE_CALL = """
x = np.arange(64, dtype=np.float32).reshape(4, 4, 4)
assert (mtlconv.depthwise(x, [[2]], device="metal") == 2 * x).all()
"""


@pytest.fixture
def shaders(tmp_path):
    return shutil.copytree(SHADERS, tmp_path / "shaders")


def edit(path, old, new):
    path.write_text(planted(path.read_text(), old, new))


def includes_for(path):
    return [path.parents[1], path.parents[1] / "apple"]


def compile_kernels(path, prefix=""):
    return compiler.build(path, includes_for(path), only=prefix)


def families_with(path):
    """The shader itself, or those that include this header."""
    families = sorted(path.parents[1].glob("*/*.metal"))
    return [each for each in families if path.name in compiler.preprocess(each, includes_for(path))]


def kernels_of(path):
    """A family's kernels without their types, from the last: plain ones are listed first."""
    source = compiler.translate(path, includes_for(path))
    return dict.fromkeys(re.findall(r"standin_layout_(\w+?)(?:_f32|_f16)+ =", source)[::-1])


def script_that_tests(kernel):
    """Runs the cases that the op tests give this kernel."""
    if kernel not in reached("metal"):
        return "from mtlconv._check import _conversion_fault; print(_conversion_fault('metal'))"
    if kernel.startswith("winograd"):
        return f"from support import assert_transformed; assert_transformed('metal', {kernel!r})"
    cases = cases_for("metal", kernel)[0]
    return f"""
        from mtlconv._cases import Case, Trial
        from support import assert_right
        for case in {telling(cases)}:
            trial = Trial(case)
            assert_right(trial, trial.run("metal", {kernel!r}))
    """


@pytest.mark.parametrize(("file", "span"), BARRIERS)
def test_every_barrier_is_missed_when_removed(shaders, file, span):
    text = (shaders / file).read_text()
    (shaders / file).write_text(text[: span[0]] + "(void)0" + text[span[1] :])

    def misses_it(path, kernel):
        replacement = compile_kernels(path, f"{kernel}_f")
        if path.parent.name in ("reduce", "normalize", "matmul", "stream"):
            result = run(BUILD / f"test_{path.parent.name}", STANDIN_REPLACEMENT=replacement)
        elif path.parent.name == "block" or "gated" in kernel:
            only = "squeeze" if kernel == "excite" else kernel
            result = run(BUILD / "test_block", 12, only, STANDIN_REPLACEMENT=replacement)
        elif path.stem == "dense_thin":
            result = run(BUILD / "test_convolution", 1, STANDIN_REPLACEMENT=replacement)
        else:
            script = script_that_tests(kernel)
            result = in_fresh_python(script, run, STANDIN_REPLACEMENT=replacement)
        # Where the barrier guards offsets, the kernel strays before it has a result.
        strays = rf"(?s)AddressSanitizer.*stand-in: in kernel {kernel}_f|stand-in: {kernel}_f"
        return re.search(f"{strays}|are wrong|is wrong|disagrees", result.stdout)

    # Of the families that share a header, each in turn, since one may never reach this barrier.
    families = [
        [(path, name) for name in kernels_of(path)] for path in families_with(shaders / file)
    ]
    assert any(misses_it(*pair) for pairs in zip_longest(*families) for pair in pairs if pair)


@pytest.mark.parametrize(
    ("header", "old", "new", "message"),
    [
        ("access.h", "device const T* data", "const T* data", "access.h"),
        ("access.h", "<device const vec<T, 4>*>", "<const vec<T, 4>*>", "address space"),
        ("access.h", "constant Type&", "const Type&", "error"),
        ("tile.h", "(thread Tile", "(Tile", "address space"),
        (
            "access.h",
            "return float(sink.data[offset])",
            "return double(sink.data[offset])",
            "poisoned",
        ),
    ],
)
def test_leaving_the_subset_is_caught(shaders, header, old, new, message):
    edit(shaders / "apple" / header, old, new)
    faults = subset.faults(shaders / "dense/matrix.metal", [shaders, shaders / "apple"])
    assert message in "\n".join(faults)


def test_a_shifted_index_in_the_entry_point_is_caught(shaders):
    edit(shaders / "apple" / "entry.h", "buffer(6)", "buffer(7)")
    replacement = compile_kernels(shaders / "conversion/convert.metal")
    code = "mtlconv.to_slices(np.ones((2, 2)), device='metal')"
    assert (
        "buffer 7 is not bound"
        in in_fresh_python(code, run, STANDIN_REPLACEMENT=replacement).stdout
    )


@pytest.mark.parametrize(
    ("source", "old", "new", "message"),
    [
        ("queue.mm", "waitUntilCompleted", "waitUntilComplete", "method 'waitUntilComplete'"),
        ("queue.mm", "[encoder_ endEncoding];", "", "without endEncoding"),
        ("driver.mm", "offset:offset atIndex:i", "offset:offset atIndex:i + 1", "not bound"),
        (
            "driver.mm",
            "with_pool([&] { return session_->queue.dispatch(dispatch); })",
            "session_->queue.dispatch(dispatch)",
            "no pool in place",
        ),
    ],
    ids=["misspelt selector", "no endEncoding", "shifted index", "no pool"],
)
def test_a_mistake_in_the_driver_is_caught(tmp_path, source, old, new, message):
    copy, output = tmp_path / source, tmp_path / "planted.o"
    copy.write_text(planted((ROOT / "cpp" / "metal" / source).read_text(), old, new))
    result = run(*variants.compile_command(f"cpp/metal/{source}", copy, output))
    if result.returncode == 0:
        library = variants.relink(tmp_path, {f"cpp/metal/{source}": output})
        result = in_fresh_python(ONE_CALL, run, LD_PRELOAD=library)
    assert result.returncode != 0
    assert message in result.stdout
