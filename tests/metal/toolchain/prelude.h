// The part of the Metal language that the shaders may use, in C++ for OpenCL, which checks address
// spaces and vector types much as Metal does. What is not declared here does not compile.
#pragma once
#pragma clang system_header
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

#include "kernel_abi.h"

#define device __global
#define constant __constant
#define threadgroup __local
#define thread __private
// Keywords in OpenCL, but ordinary names in Metal.
#define local metal_local
#define global metal_global
#define generic metal_generic
#define pipe metal_pipe

#define METAL_FUNC inline __attribute__((always_inline))
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint, uint32_t;
typedef int int32_t;
typedef unsigned long ulong, size_t, uint64_t;
typedef long int64_t;

namespace standin {

template <typename T, int N>
struct Vector {
  static_assert(N >= 2 && N <= 4, "Metal's vectors have 2, 3 or 4 lanes");
  typedef T Type __attribute__((ext_vector_type(N)));
};

template <typename T>
struct Exactly {
  typedef T Type;
};

}  // namespace standin

namespace metal {
template <typename T, int N>
using vec = T __attribute__((ext_vector_type(N)));
}

#define VECTORS(T)               \
  typedef metal::vec<T, 2> T##2; \
  typedef metal::vec<T, 3> T##3; \
  typedef metal::vec<T, 4> T##4;
VECTORS(float)
VECTORS(half)
VECTORS(int)
VECTORS(uint)
VECTORS(ushort)
#undef VECTORS

namespace standin {

// compiler.py turns the constructor `V(...)` into `Make<V>::from(...)`.
template <typename V>
struct Make;

template <typename T, int N>
struct Make<metal::vec<T, N>> {
  typedef typename Vector<T, N>::Type V;
  typedef metal::vec<T, 2> Pair;

  static METAL_FUNC V from() { return V(0); }
  static METAL_FUNC V from(T all) { return V(all); }
  static METAL_FUNC V from(T x, T y) { return lanes<2>(Pair{x, y}); }
  static METAL_FUNC V from(T x, T y, T z) { return lanes<3>(V{x, y, z}); }
  static METAL_FUNC V from(T x, T y, T z, T w) { return lanes<4>(V{x, y, z, w}); }
  static METAL_FUNC V from(Pair low, Pair high) { return from(low.x, low.y, high.x, high.y); }

  template <typename From>
  static METAL_FUNC V from(metal::vec<From, N> other) {
    static_assert(__is_floating_point(From) == __is_floating_point(T),
                  "converting between integer and float vectors differs between the platforms");
    return __builtin_convertvector(other, V);
  }

  template <int kCount>
  static METAL_FUNC V lanes(metal::vec<T, kCount> value) {
    static_assert(kCount == N, "a vector's constructor takes one value for each lane");
    return value;
  }
};

}  // namespace standin

template <typename To, typename From>
METAL_FUNC To as_type(From from) {
  static_assert(sizeof(To) == sizeof(From), "as_type keeps the size");
  return __builtin_astype(from, To);
}

namespace metal {

// These are overloads rather than templates, so that mixed operands are ambiguous, as in Metal.
#define ORDERED(T)                                                       \
  METAL_FUNC T min(T a, T b) { return __builtin_elementwise_min(a, b); } \
  METAL_FUNC T max(T a, T b) { return __builtin_elementwise_max(a, b); } \
  METAL_FUNC T clamp(T x, T low, T high) { return min(max(x, low), high); }
#define SIGNED(T) \
  ORDERED(T) METAL_FUNC T abs(T x) { return __builtin_elementwise_abs(x); }
#define REAL(T) \
  SIGNED(T) METAL_FUNC T fma(T a, T b, T c) { return __builtin_elementwise_fma(a, b, c); }
ORDERED(uint)
ORDERED(uint2)
ORDERED(uint4)
ORDERED(ulong)
SIGNED(int)
SIGNED(int2)
SIGNED(int4)
REAL(half)
REAL(half2)
REAL(half4)
REAL(float)
REAL(float2)
REAL(float4)
#undef ORDERED
#undef SIGNED
#undef REAL

METAL_FUNC uint mulhi(uint a, uint b) { return uint(ulong(a) * b >> 32); }
METAL_FUNC int mulhi(int a, int b) { return int(long(a) * b >> 32); }
METAL_FUNC float copysign(float x, float sign) { return __builtin_copysignf(x, sign); }
METAL_FUNC float fabs(float x) { return __builtin_fabsf(x); }
METAL_FUNC float trunc(float x) { return __builtin_truncf(x); }
METAL_FUNC float fmax(float a, float b) { return __builtin_fmaxf(a, b); }
METAL_FUNC bool isnan(float x) { return x != x; }

namespace fast {
// Metal promises nothing for infinity or NaN.
METAL_FUNC float exp2(float x) { return abs(x) < INFINITY ? __builtin_exp2f(x) : 1; }
}  // namespace fast

// The other fast forms are left out: the fast tanh gives NaN above 45.
namespace precise {
#define LANEWISE(name)                                              \
  METAL_FUNC float name(float x) { return __builtin_##name##f(x); } \
  METAL_FUNC float4 name(float4 x) { return {name(x.x), name(x.y), name(x.z), name(x.w)}; }
LANEWISE(exp)
LANEWISE(log)
LANEWISE(sqrt)
LANEWISE(tanh)
#undef LANEWISE
// Metal does not promise C's special cases.
METAL_FUNC float pow(float x, float y) {
  return x > 0 && x < INFINITY && fabs(y) < INFINITY ? __builtin_powf(x, y) : NAN;
}
METAL_FUNC float rsqrt(float x) { return 1 / sqrt(x); }
}  // namespace precise

enum class mem_flags { mem_none, mem_device, mem_threadgroup };

// Without mem_threadgroup a barrier does not order threadgroup memory, so here it does nothing.
METAL_FUNC void threadgroup_barrier(mem_flags flags, int line = __builtin_LINE()) {
  if (flags == mem_flags::mem_threadgroup) standin::standin_barrier(true, line);
}

METAL_FUNC void simdgroup_barrier(mem_flags flags, int line = __builtin_LINE()) {
  if (flags == mem_flags::mem_threadgroup) standin::standin_barrier(false, line);
}

template <typename T, int kColumns, int kRows = kColumns>
struct simdgroup_matrix {
  static_assert(kColumns == 8 && kRows == 8, "a simdgroup_matrix is 8x8");
  standin::Matrix opaque;
};
typedef simdgroup_matrix<float, 8, 8> simdgroup_float8x8;
typedef simdgroup_matrix<half, 8, 8> simdgroup_half8x8;

template <typename T, int kColumns, int kRows>
METAL_FUNC simdgroup_matrix<T, kColumns, kRows> make_filled_simdgroup_matrix(T value) {
  simdgroup_matrix<T, kColumns, kRows> matrix;
  standin::standin_matrix_fill(&matrix.opaque, value);
  return matrix;
}

#define MATRIX_ACCESS(space)                                                            \
  template <typename T>                                                                 \
  inline void simdgroup_load(thread simdgroup_matrix<T, 8, 8>& matrix,                  \
                             const space typename standin::Exactly<T>::Type* source,    \
                             ulong row_elements = 8) {                                  \
    const standin::MatrixMemory memory = {ulong(source), sizeof(T), row_elements};      \
    standin::standin_matrix_load(&matrix.opaque, &memory);                              \
  }                                                                                     \
  template <typename T>                                                                 \
  inline void simdgroup_store(const thread simdgroup_matrix<T, 8, 8>& matrix,           \
                              space typename standin::Exactly<T>::Type* destination,    \
                              ulong row_elements = 8) {                                 \
    const standin::MatrixMemory memory = {ulong(destination), sizeof(T), row_elements}; \
    standin::standin_matrix_store(&matrix.opaque, &memory);                             \
  }
MATRIX_ACCESS(threadgroup)
MATRIX_ACCESS(device)
#undef MATRIX_ACCESS

// Sums are always float32 here, so there is no form that rounds them to half.
template <typename T>
METAL_FUNC void simdgroup_multiply_accumulate(thread simdgroup_float8x8& result,
                                              const thread simdgroup_matrix<T, 8, 8>& a,
                                              const thread simdgroup_matrix<T, 8, 8>& b,
                                              const thread simdgroup_float8x8& c) {
  standin::standin_matrix_multiply_add(&result.opaque, &a.opaque, &b.opaque, &c.opaque);
}

}  // namespace metal

// Metal's own keywords, and the parts of C++ that it lacks.
#pragma GCC poison vertex fragment bfloat double goto new delete register thread_local virtual
#pragma GCC poison try throw noexcept typeid dynamic_cast
#pragma GCC poison threadgroup_imageblock ray_data object_data restrict assert main
