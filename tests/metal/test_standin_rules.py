"""The stand-in catches what it claims to: each test plants one mistake in a correct program."""

import numpy as np
import pytest
from standin import BUILD, planted, run, succeed

HEAD = """
#include <metal_stdlib>
using namespace metal;
[[kernel]] void probe(device const float* x [[buffer(0)]], device float* y [[buffer(1)]],
                      uint group [[threadgroup_position_in_grid]],
                      uint lane [[thread_position_in_threadgroup]]) {
  const uint i = group * 64 + lane;
"""
BARRIER = "threadgroup_barrier(mem_flags::mem_threadgroup);"

COPY = (
    HEAD
    + """
  if (i % 4 == 0) *(device float4*)(y + i) = *(device const float4*)(x + i);
}"""
)
# Lane 0 publishes a value for all to read, and then the last lane reuses its place.
SHARE = (
    HEAD
    + f"""
  threadgroup float shared[4];
  if (lane == 0) shared[0] = x[i];
  {BARRIER} // written
  y[i] = shared[0] + float(lane);
  {BARRIER} // read
  if (lane == 63) shared[0] = -1.0f;
}}"""
)
# The first SIMD group multiplies its threadgroup's 8x8 values by the identity.
MATRIX = (
    HEAD
    + f"""
  threadgroup half operands[128];
  threadgroup float product[64];
  operands[lane] = half(x[i]);
  operands[64 + lane] = half(lane / 8 == lane % 8 ? 1.0f : 0.0f);
  {BARRIER}
  if (lane < 32) {{
    simdgroup_half8x8 a, b;
    simdgroup_float8x8 sum = make_filled_simdgroup_matrix<float, 8, 8>(0.0f);
    simdgroup_load(a, operands, 8);
    simdgroup_load(b, operands + 64, 8);
    simdgroup_multiply_accumulate(sum, a, b, sum);
    simdgroup_store(sum, product, 8);
    simdgroup_barrier(mem_flags::mem_threadgroup);
    y[i] = product[lane];
    y[i + 32] = product[lane + 32];
  }}
}}"""
)


def probe(source, *mistake):
    """Returns the kernel's result and the count of objects left alive."""
    *result, live = succeed(BUILD / "probe", source, *mistake).split()
    return np.array(result, float), int(live)


def complaint(source, *mistake, **environment):
    result = run(BUILD / "probe", source, *mistake, **environment)
    assert result.returncode != 0
    return result.stdout


@pytest.mark.parametrize("source", [COPY, SHARE, MATRIX], ids=["copy", "share", "matrix"])
def test_a_correct_program_runs_and_leaves_nothing(source):
    result, live = probe(source)
    np.testing.assert_array_equal(result, np.arange(128))
    assert live == 0


@pytest.mark.parametrize(
    ("source", "old", "new"),
    [
        (SHARE, f"{BARRIER} // written", ""),
        (SHARE, f"{BARRIER} // read", ""),
        (SHARE, "mem_threadgroup", "mem_none"),
        (SHARE, "threadgroup_barrier", "simdgroup_barrier"),
        (SHARE, "y[i] = shared[0]", "y[i] = 0.0f * shared[1] + shared[0]"),
        (MATRIX, "simdgroup_barrier(mem_flags::mem_threadgroup);", ""),
    ],
    ids=["early read", "early write", "no fence", "simd only", "never written", "early product"],
)
def test_a_race_gives_wrong_numbers(source, old, new):
    result, _ = probe(planted(source, old, new))
    assert not np.array_equal(result, np.arange(128))


@pytest.mark.parametrize(
    ("source", "old", "new", "message"),
    [
        (COPY, "(x + i)", "(x + i + 4)", "AddressSanitizer"),
        (COPY, "(y + i)", "(y + i - 1024)", "AddressSanitizer"),
        (COPY, "(x + i)", "(x + i / 2)", "misaligned"),
        (COPY, "group * 64", "uint(int(group + 1) * 0x40000000 * 2)", "overflow"),
        (COPY, "buffer(1)", "buffer(2)", "buffer 2 is not bound"),
        (SHARE, "shared[0] = -1.0f", "shared[4] = -1.0f", "in kernel probe"),
        (SHARE, "shared[4]", "shared[8196]", "Threadgroup memory size exceeds"),
        (SHARE, "  y[i] =", "  if (lane == 40) return;\n  y[i] =", "not every thread reached"),
        (MATRIX, "operands + 64,", "operands + 64 * (lane % 2),", "must be uniform"),
        (MATRIX, "(sum, product, 8)", "(sum, product, 9)", "outside its memory"),
    ],
    ids=lambda value: "" if HEAD in value else value,
)
def test_a_faulty_kernel_is_named(source, old, new, message):
    assert message in complaint(planted(source, old, new))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("no pool", "no pool in place"),
        ("fast math", "-fno-fast-math"),
        ("empty buffer", "length must not be 0"),
        ("two encoders", "one encoder at a time"),
        ("odd offset", "not aligned"),
        ("offset at the end", "less than its length"),
        ("shifted index", "buffer 1 is not bound"),
        ("long bytes", "at most 4 KB"),
        ("empty grid", "must not be empty"),
        ("abandoned encoder", "released without endEncoding"),
        ("open encoder", "committed without endEncoding"),
        ("no commit", "never returns"),
        ("static", "released at exit"),
        ("fork", "after fork"),
    ],
)
def test_a_broken_rule_is_named(mistake, message):
    assert message in complaint(COPY, mistake)


def test_a_constant_buffer_has_rules_of_its_own():
    source = planted(COPY, "device const float* x", "constant float* x")
    source = planted(source, "(device const float4*)", "(constant float4*)")
    np.testing.assert_array_equal(probe(source)[0], np.arange(128))
    assert "multiple of 256" in complaint(source, "small offset")


def test_the_poses_have_their_limits():
    assert "no simdgroup_matrix" in complaint(MATRIX, STANDIN_GPU="no-matrix")
    assert "no simdgroup_matrix" in complaint(MATRIX, STANDIN_GPU="discrete")
    assert "must not exceed" in complaint(COPY, "128 threads", STANDIN_GPU="96-threads")


def test_work_is_held_back_until_a_wait():
    assert np.isnan(probe(COPY, "no wait")[0]).all()


def test_a_leak_is_counted():
    assert probe(COPY, "leak")[1] == 1
    assert "alive at the end: 1" in complaint(COPY, "leak", STANDIN_FORBID_LEAKS=1)
