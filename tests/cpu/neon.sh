#!/bin/sh
# Cross-compiles the CPU back end for AArch64 and runs its tests under qemu-user.
# Needs Debian's g++-aarch64-linux-gnu and qemu-user.
# usage: tests/cpu/neon.sh [BUILD_FOLDER]
set -eu
here=$(dirname "$0")
build=${1:-$here/../../build/neon}

cmake -GNinja -S "$here" -B "$build" -DCMAKE_BUILD_TYPE=Release -DCMAKE_SYSTEM_NAME=Linux \
  -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++
cmake --build "$build"

export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
qemu-aarch64 "$build/test_kernels" 500
qemu-aarch64 "$build/test_blocks" 60
qemu-aarch64 "$build/test_walks" 200
qemu-aarch64 "$build/test_runtime" --no-fork
