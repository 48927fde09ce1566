#!/bin/sh
# Builds the C++ tests twice, with AddressSanitizer and UBSan and with ThreadSanitizer, and runs them.
# usage: tests/sanitize.sh COMPILER [BUILD_FOLDER]
set -eu
root=$(dirname "$0")/..
if ! command -v "$1" >/dev/null; then
  echo "Skipping the C++ tests, which need $1. SANITIZER_CXX names another compiler."
  [ "${CI:-}" != true ]
  exit
fi

for sanitizers in address,undefined thread; do
  build=${2:-$root/build}/sanitize-${sanitizers%,*}
  # Optimising the instrumented kernels would take far longer than it saves.
  cmake -GNinja -S "$root" -B "$build" --log-level=WARNING -DCMAKE_CXX_COMPILER="$1" \
    -DCMAKE_BUILD_TYPE=None -DMTLCONV_TESTS=ON -DMTLCONV_WERROR=ON \
    -DMTLCONV_CUDA=OFF -DMTLCONV_OPENCL=OFF \
    -DCMAKE_CXX_FLAGS="-O0 -g1 -fsanitize=$sanitizers -fno-sanitize-recover=all"
  cmake --build "$build"
  ctest --test-dir "$build" --parallel "$(getconf _NPROCESSORS_ONLN)" --output-on-failure
done
