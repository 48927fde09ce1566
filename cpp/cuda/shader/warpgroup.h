// Hopper's wgmma: 4 warps multiply 64 x 16 by 16 x N float16 operands straight from shared memory.
#pragma once

#include "access.h"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool kHasWarpgroups = true;
#else
constexpr bool kHasWarpgroups = false;
#endif

// Describes an operand laid out by swizzled<ROW_SLOTS>(), but for its address.
template <uint ROW_SLOTS>
METAL_FUNC unsigned long long operand(uint address) {
  constexpr unsigned long long WIDTH = ROW_SLOTS < 8 ? ROW_SLOTS : 8;
  constexpr unsigned long long MODE = WIDTH == 8 ? 1 : WIDTH == 4 ? 2 : 3;
  constexpr unsigned long long NEXT_BLOCK = 8 * WIDTH, NEXT_ROWS = 8 * ROW_SLOTS;
  return (MODE << 62 | NEXT_ROWS << 32 | NEXT_BLOCK << 16) + (address >> 4 & 0x3fff);
}

// Describes an operand in unpermuted 8x8 blocks, where each 8 rows, or in B 8 columns, are `apart`
// slots from the next. `slots` has the first block's slot, and 16 bits up the distance to the next
// 8 of K.
METAL_FUNC unsigned long long plain_operand(uint slots, uint apart) {
  return (unsigned long long)apart << 32 | slots;
}

METAL_FUNC void start_wgmmas() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

METAL_FUNC void end_wgmmas() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Until at most PENDING batches are still running.
template <int PENDING>
METAL_FUNC void await_wgmmas() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// An instruction names each of its registers. The operands come first, so that the sums' numbers
// are the same for every width.
// clang-format off
#define SUMS(i) "+f"(sums[i].x), "+f"(sums[i].y), "+f"(sums[i].z), "+f"(sums[i].w)
#define SUMS_2 SUMS(0), SUMS(1)
#define NAMES_2 "%2, %3, %4, %5, %6, %7, %8, %9"
#define SUMS_3 SUMS_2, SUMS(2)
#define NAMES_3 NAMES_2 ", %10, %11, %12, %13"
#define SUMS_4 SUMS_3, SUMS(3)
#define NAMES_4 NAMES_3 ", %14, %15, %16, %17"
#define SUMS_5 SUMS_4, SUMS(4)
#define NAMES_5 NAMES_4 ", %18, %19, %20, %21"
#define SUMS_6 SUMS_5, SUMS(5)
#define NAMES_6 NAMES_5 ", %22, %23, %24, %25"
#define SUMS_7 SUMS_6, SUMS(6)
#define NAMES_7 NAMES_6 ", %26, %27, %28, %29"
#define SUMS_8 SUMS_7, SUMS(7)
#define NAMES_8 NAMES_7 ", %30, %31, %32, %33"
#define SUMS_9 SUMS_8, SUMS(8)
#define NAMES_9 NAMES_8 ", %34, %35, %36, %37"
#define SUMS_10 SUMS_9, SUMS(9)
#define NAMES_10 NAMES_9 ", %38, %39, %40, %41"
#define SUMS_11 SUMS_10, SUMS(10)
#define NAMES_11 NAMES_10 ", %42, %43, %44, %45"
#define SUMS_12 SUMS_11, SUMS(11)
#define NAMES_12 NAMES_11 ", %46, %47, %48, %49"
#define SUMS_13 SUMS_12, SUMS(12)
#define NAMES_13 NAMES_12 ", %50, %51, %52, %53"
#define SUMS_14 SUMS_13, SUMS(13)
#define NAMES_14 NAMES_13 ", %54, %55, %56, %57"
#define SUMS_15 SUMS_14, SUMS(14)
#define NAMES_15 NAMES_14 ", %58, %59, %60, %61"
#define SUMS_16 SUMS_15, SUMS(15)
#define NAMES_16 NAMES_15 ", %62, %63, %64, %65"
#define SUMS_17 SUMS_16, SUMS(16)
#define NAMES_17 NAMES_16 ", %66, %67, %68, %69"
#define SUMS_18 SUMS_17, SUMS(17)
#define NAMES_18 NAMES_17 ", %70, %71, %72, %73"
#define SUMS_32 SUMS_18, SUMS(18), SUMS(19), SUMS(20), SUMS(21), SUMS(22), SUMS(23), SUMS(24), \
  SUMS(25), SUMS(26), SUMS(27), SUMS(28), SUMS(29), SUMS(30), SUMS(31)
#define NAMES_32 NAMES_18                                                                \
  ", %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, %85, %86, %87"               \
  ", %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, %100, %101"             \
  ", %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, %115" \
  ", %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127, %128, %129"

// The flags after the operands: add to the sums, negate neither, and only B has its
// rows along N.
#define WGMMA(count, n)                                                                   \
  METAL_FUNC void wgmma(float4 (&sums)[count], unsigned long long a,                      \
                        unsigned long long b) {                                           \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.f16.f16 {" NAMES_##count \
                 "}, %0, %1, 1, 1, 1, 0, 1;"                                              \
                 : "+l"(a), "+l"(b), SUMS_##count);                                       \
  }
// clang-format on

WGMMA(2, 16)
WGMMA(3, 24)
WGMMA(4, 32)
WGMMA(5, 40)
WGMMA(6, 48)
WGMMA(8, 64)
WGMMA(9, 72)
WGMMA(10, 80)
WGMMA(12, 96)
WGMMA(16, 128)
WGMMA(18, 144)
WGMMA(32, 256)
