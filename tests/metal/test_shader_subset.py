"""Every shader keeps to the subset of Metal, and the checker catches each way of leaving it."""

import pytest
import subset
from standin import SHADER_INCLUDES, SHADERS

TEMPLATE = """
#include <metal_stdlib>
using namespace metal;
%s
[[kernel]] void sample(device float* y [[buffer(0)]], device const half* x [[buffer(1)]],
                       constant uint& n [[buffer(2)]], uint i [[thread_position_in_threadgroup]]) {
  %s
}
"""

# The labels are model-labelled from Apple's specification, not given by Apple's compiler.
# Each row is what comes before the kernel, its body, and for a mistake part of the message.
ALLOWED = [
    ("", "y[i] = fma(float(x[i % n]), 2.0f, 1.0);"),
    ("", "*(device float4*)y = vec<float, 4>(*(device const half4*)x) * 2.0f + float4(1.0f);"),
    ("constant constexpr int kSize = 4;", "float a[kSize] = {}; y[0] = a[i];"),
    ("template <int N> void f(thread float (&a)[N]) { a[0] = 1; }", "float a[2]; f(a); y[0] = *a;"),
    ("enum class Kind { bias };", "const float bias = 1, local = 2; y[0] = bias + local;"),
    ("", "*(device uint4*)y = as_type<uint4>(float4(1.0f, 2.0f, 3.0f, y[0]));"),
]
MISTAKES = [
    ("", "float a = 0; float* p = &a; y[0] = *p;", "address space"),
    ("void f(float& a) {}", "", "address space"),
    ("void f(float a[4]) {}", "", "address space"),
    ("template <int N> void f(float (&a)[N]) {}", "", "address space"),
    ("struct A { float* p; };", "", "address space"),
    ("using P = float*;", "", "address space"),
    ("", "float4 a = 0.0f; y[0] = ((float*)&a)[0];", "address space"),
    ("", "thread float* p = y; *p = 1;", "cannot initialize"),
    ("", "*(threadgroup float*)y = 1;", "address space"),
    ("", "n = 1;", "read-only"),
    ("constexpr int kSize = 4;", "y[0] = kSize;", "constant"),
    ("struct A { static constexpr int k = 1; };", "", "constant"),
    ("", "static int calls = 0; y[0] = ++calls;", "static"),
    ("void f() { threadgroup float t[4]; }", "", "local address space"),
    ("", "half4 h = 0.0h; float4 f = h; y[0] = f.x;", "cannot initialize"),
    ("", "y[0] = float4(1.0f, 2.0f).x;", "one value for each lane"),
    ("", "float4 v = y[0]; y[0] = float4(v > 0.0f).x;", "integer and float vectors"),
    ("using V = float4;", "int4 v = 1; y[0] = V(v).x;", "bit cast"),
    ("", "float4 v = y[0]; y[0] = (v > 0.0f ? v : -v).x;", "must be a scalar"),
    ("", "vec<half, 8> v = x[0]; y[0] = v[7];", "at most 4 lanes"),
    ("", "y[0] = min(1, i);", "ambiguous"),
    ("", "y[0] = tanh(y[0]);", "tanh"),
    ("", "y[0] = erf(y[0]);", "erf"),
    ("", "y[0] = (int(i) - 1) % 2;", "must be unsigned"),
    ("", "double d = 1; y[0] = d;", "poisoned"),
    ("", "long long d = 1; y[0] = d;", "long long"),
    ("", "bfloat b;", "poisoned"),
    ("", "goto end; end:;", "poisoned"),
    ("", "int half = 1; y[0] = half;", "error"),
    ("", "int kernel = 1; y[0] = kernel;", "error"),
    ("", "int thread = 1; y[0] = thread;", "error"),
    ("", "int vertex = 1; y[0] = vertex;", "poisoned"),
    ("", "int object_data = 1; y[0] = object_data;", "poisoned"),
    ("constant float bias = 1;", "y[0] = bias;", "already has the name bias"),
    ("enum Mode { reflect };", "", "already has the name reflect"),
    ("", "auto f = [](int a) { return a; }; (void)sizeof(f);", "lambda"),
    ("struct A {}; struct B : A {};", "", "inheritance"),
    ("struct A { float v; float get() { return v; } };", "", "free function"),
    ("uint f(uint k) { return k ? f(k - 1) : 0; }", "y[0] = f(n);", "recursion"),
    ("", "float a[i]; y[0] = a[0];", "not a constant"),
    ("", "if constexpr (true) y[0] = 1;", "C++17"),
    ("#include <cmath>", "", "not found"),
    ("#if 1\n#endif", "", "no #if"),
    ("[[kernal]] void f() {}", "", "unknown attribute"),
    ("[[kernel]] void f(uint i [[thread_positon_in_grid]]) {}", "", "cannot bind"),
    ("[[kernel]] void f(float* a [[buffer(0)]]) {}", "", "needs a device or constant"),
    ("[[kernel]] void f(device int* a [[buffer(0)]], device int* b [[buffer(0)]]) {}", "", "taken"),
]


def faults_of(tmp_path, before, body):
    path = tmp_path / "sample.metal"
    path.write_text(TEMPLATE % (before, body))
    return "\n".join(subset.faults(path, []))


@pytest.mark.parametrize("path", sorted(SHADERS.glob("*/*.metal")), ids=lambda path: path.stem)
def test_a_shader_keeps_to_the_subset(path):
    faults = subset.faults(path, SHADER_INCLUDES)
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(("before", "body"), ALLOWED)
def test_ordinary_metal_is_accepted(tmp_path, before, body):
    assert faults_of(tmp_path, before, body) == ""


@pytest.mark.parametrize(("before", "body", "message"), MISTAKES)
def test_a_mistake_is_caught(tmp_path, before, body, message):
    assert message in faults_of(tmp_path, before, body)
