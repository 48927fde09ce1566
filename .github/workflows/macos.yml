# The only place where Apple's compiler and Apple's Metal meet this project. GitHub's runners have
# a virtual GPU without matrix units, so the matrix kernels are compiled here but not run.
name: macOS

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    name: shaders as ${{ matrix.route }}
    runs-on: macos-15
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { route: metallib, metallib: "ON" }
          - { route: source, metallib: "OFF" }
    env:
      # Named, so that an unusable GPU is an error rather than a fallback to the CPU.
      MTLCONV_DEVICE: metal
      MTLCONV_TEST_DEVICES: metal,cpu
      MTL_DEBUG_LAYER: "1"
      MTL_SHADER_VALIDATION: "1"
      MTL_SHADER_VALIDATION_REPORT_TO_STDERR: "1"
      MTL_SHADER_VALIDATION_ABORT_ON_FAULT: "1"
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The tests run the last release's examples.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        run: pip install -v ".[test]" -C cmake.define.MTLCONV_METALLIB=${{ matrix.metallib }}
      - name: Check that every family took this route
        run: |
          python -m mtlconv info | tee info.txt
          grep -q "${{ matrix.route }}, compiled" info.txt
          if grep rejected info.txt; then exit 1; fi
      - name: Run every kernel
        run: python -m mtlconv check
      - name: Fetch the models
        run: python tests/models/fetch.py build/models
      - name: Run the tests
        run: python -m pytest tests
      - name: Run the Objective-C++ example
        run: |
          cmake -S examples/metal -B build/example -Dmtlconv_DIR="$(python -m mtlconv --cmake-dir)"
          cmake --build build/example
          build/example/encode_layers

  set-up:
    name: make demo, and a static universal library
    runs-on: macos-15
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - name: Run the demo with the system's Python first on the PATH
        run: PATH="/usr/bin:$PATH" make demo
      - name: Build the C++ example against the library
        run: |
          universal="-DCMAKE_OSX_ARCHITECTURES=arm64;x86_64"
          cmake -B build/static "$universal" -DBUILD_SHARED_LIBS=OFF
          cmake --build build/static --parallel 3
          cmake --install build/static --prefix build/prefix
          cmake -S examples/cpp -B build/example "$universal" -DCMAKE_PREFIX_PATH="$PWD/build/prefix"
          cmake --build build/example
          lipo build/example/three_ops -verify_arch arm64 x86_64
          build/example/three_ops
