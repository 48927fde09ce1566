#!/bin/sh
# Tests the kernels of every x86 instruction set, whichever this processor has.
# Needs qemu-user.
# usage: tests/cpu/x86.sh [BUILD_FOLDER]
set -eu
here=$(dirname "$0")
build=${1:-$here/../../build/x86}

CXX=${CXX:-c++} cmake -GNinja -S "$here" -B "$build" -DCMAKE_BUILD_TYPE=Release
cmake --build "$build"

echo "This processor:"
"$build/test_kernels" 2000
"$build/test_blocks" 1000
"$build/test_walks" 1000
echo "Emulated AVX-512 intrinsics:"
"$build/test_emulated" 400 avx512
"$build/test_emulated_walks" 200 avx512
# These also show that no newer instruction has leaked into the code that they run.
echo "An emulated processor without AVX:"
qemu-x86_64 -cpu Nehalem "$build/test_kernels" 60 sse2
qemu-x86_64 -cpu Nehalem "$build/test_walks" 20 sse2
echo "An emulated processor with AVX2:"
qemu-x86_64 -cpu Nehalem,+xsave,+avx,+avx2,+fma,+f16c "$build/test_kernels" 60 avx2
qemu-x86_64 -cpu Nehalem,+xsave,+avx,+avx2,+fma,+f16c "$build/test_walks" 20 avx2
