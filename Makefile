# make demo [IMAGE=photo.jpg]   filter and downsample a photograph
# make test                     run every suite whose tools are installed, and say what was skipped
# make test-python              run the Python tests on every device
# make test-cpp                 run the C++ tests under AddressSanitizer, UBSan and ThreadSanitizer
# make test-packaging           install in every way, and build the C++ and Cython examples
# make test-metal               run the Metal driver and shaders on Linux, on a stand-in for Metal
# make test-opencl [POCL=dir]   run the OpenCL driver and shaders, on PoCL if its prefix is given
# make test-slang               run the pointer-free dense kernel as WGSL, SPIR-V and GLSL
# make test-neon                run the CPU back end's Arm kernels under qemu-user
# make test-x86                 run its SSE2, AVX2 and AVX-512 kernels, emulated where need be
# make models                   fetch the published models and ONNX's own cases, for the tests and the benchmark
# make agx                      print the kernels as M1 machine code, and hold them to their budget
# make check-cuda               compile the CUDA back end, and load it with or without a driver
# make lint                     check formatting and types
#
# Each makes its own virtual environment. This file keeps to a Mac's GNU Make 3.81.

# By default the first Python that will do: a Mac's own python3 is 3.9.
SUITABLE := -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 10))' 2>/dev/null
PYTHON_FOLDERS ?= $(subst :, ,$(PATH)) /opt/homebrew/bin
ifndef PYTHON
PYTHON := $(shell for python in python3 $(wildcard $(foreach name,python3 python3.[1-9][0-9],\
	$(addsuffix /$(name),$(PYTHON_FOLDERS)))); do $$python $(SUITABLE) && echo $$python && exit; done; \
	echo python3)
endif
# Some tests compare with PyTorch. `make test TORCH=` saves its download and skips them.
TORCH ?= torch==2.13.0
PYTEST_FLAGS ?= --numprocesses auto
CLANG_FORMAT ?= clang-format-19
SANITIZER_CXX ?= $(if $(filter Darwin,$(shell uname)),clang++,clang++-19)
# With this, a compiler cache serves the same source in another folder.
export CCACHE_BASEDIR ?= $(CURDIR)

# Published results and hard shapes, where they lie beside the clone.
export MTLCONV_VECTORS ?= $(realpath ../shared/cases/vectors)
export MTLCONV_HARD_CASES ?= $(realpath ../shared/cases/hard.json)
export MTLCONV_TRAPS ?= $(realpath ../shared/models/traps)
export MTLCONV_MODELS ?= $(CURDIR)/build/models

# conda-forge's PoCL brings llvm-spirv, with which the package gets its OpenCL back end.
ifdef POCL
export PATH := $(PATH):$(POCL)/bin
test-opencl: export OCL_ICD_VENDORS = $(POCL)/etc/OpenCL/vendors
endif

# These start hundreds of processes, and without bytecode each would compile its imports again.
test-python run-standin test-opencl: export PYTHONDONTWRITEBYTECODE =

SOURCES := pyproject.toml CMakeLists.txt \
	$(shell find $(wildcard cmake cpp python shaders) -type f -not -name '*.pyc')
TEST_BIN := .venv-test/bin

# An environment's file `sound` says which Python made it and where, and is away while pip changes it.
IDENTITY := -c 'import os, platform, sys; print(sys.base_prefix, sys.version, platform.machine(), os.getcwd())'
# Most of what is installed is never imported.
define install
@mv $(@D)/sound $(@D)/changing
$(@D)/bin/python -m pip install --no-compile $1
@mv $(@D)/changing $(@D)/sound
endef

.PHONY: demo test test-python test-cpp test-packaging test-metal test-opencl test-slang run-standin lint
.PHONY: test-neon test-x86 agx check-cuda models suitable-python

demo: .venv-demo/package
	.venv-demo/bin/python examples/demo.py $(if $(IMAGE),"$(IMAGE)")

test: test-python test-cpp test-packaging test-metal test-opencl test-slang test-neon test-x86 agx

test-python: .venv-test/installed
	$(TEST_BIN)/python -m pytest $(PYTEST_FLAGS)

# timm would bring torchvision, which its models do not need.
models: .venv-test/installed
	$(if $(TORCH),$(TEST_BIN)/python -m pip install --quiet --no-compile --no-deps timm==1.0.32)
	$(TEST_BIN)/python tests/models/fetch.py "$(MTLCONV_MODELS)"

test-cpp: .venv-tools/installed
	PATH="$(CURDIR)/.venv-tools/bin:$$PATH" tests/sanitize.sh $(SANITIZER_CXX)

test-packaging: .venv-tools/installed
	PATH="$(CURDIR)/.venv-tools/bin:$$PATH" python -m pytest --noconftest --verbose tests/install

.venv-tools/installed: tests/install/requirements.txt .venv-tools/pyvenv.cfg
	$(call install,--requirement $<)
	touch $@

# Where CI is set, a skip is a failure.
test-metal: suitable-python
	@if $(PYTHON) tests/metal/tools.py; then $(MAKE) run-standin; else test -z "$$CI"; fi

run-standin: .venv-metal/installed
	.venv-metal/bin/python tests/metal/run.py

.venv-metal/installed: tests/metal/requirements.txt .venv-metal/pyvenv.cfg
	$(call install,--requirement $<)
	touch $@

test-opencl: .venv-test/installed
	PATH="$(CURDIR)/$(TEST_BIN):$$PATH" python tests/opencl/run.py $(PYTEST_FLAGS)

test-slang: .venv-test/installed .venv-test/slang
	PATH="$(CURDIR)/$(TEST_BIN):$$PATH" python -m pytest tests/slang

# Of slangtorch only its slangc is used, which needs no PyTorch.
.venv-test/slang: tests/slang/requirements.txt .venv-test/pyvenv.cfg | .venv-test/installed
	$(call install,--requirement $<)
	$(call install,--no-deps \
		'slangtorch==1.3.22; sys_platform == "linux" and platform_machine == "x86_64"')
	touch $@

test-neon: TOOLS = aarch64-linux-gnu-g++ qemu-aarch64
test-x86: TOOLS = x86_64-linux-gnu-g++ qemu-x86_64
test-neon test-x86: test-%: .venv-tools/installed
	@for tool in $(TOOLS); do command -v $$tool >/dev/null || \
		{ echo "$@ skipped: $$tool is not installed"; test -z "$$CI"; exit; }; done; \
	PATH="$(CURDIR)/.venv-tools/bin:$$PATH" tests/cpu/$*.sh

agx: suitable-python
	$(PYTHON) tools/agx/stats.py

.venv-cuda/package: EXTRA =
.venv-cuda/package: BUILD = cuda
.venv-cuda/package: OPTIONS = CUDA=ON CUDA_ARCHITECTURES=90 OPENCL=OFF WERROR=ON
check-cuda: .venv-cuda/package
	.venv-cuda/bin/python -m mtlconv info
	.venv-cuda/bin/python -m mtlconv check

lint: .venv-test/installed
	$(TEST_BIN)/ruff check
	$(TEST_BIN)/ruff format --check
	$(TEST_BIN)/mypy
	git ls-files -z '*.cpp' '*.h' '*.mm' '*.metal' | xargs -0 $(CLANG_FORMAT) --dry-run --Werror

suitable-python:
	@$(PYTHON) $(SUITABLE) || { \
		echo "This needs Python 3.10 or later with venv, but $(PYTHON) is $$($(PYTHON) -V 2>&1)."; \
		echo "On a Mac: brew install python, or the installer from https://www.python.org/downloads/"; \
		echo "On Debian or Ubuntu: apt install python3-venv python3-dev"; \
		echo "To name one that is not on the PATH: make $(MAKECMDGOALS) PYTHON=/path/to/python3"; \
		exit 1; } >&2

.PRECIOUS: .venv-%/pyvenv.cfg
.venv-%/pyvenv.cfg: suitable-python
	@test -x $(@D)/bin/python && \
		test "$$($(PYTHON) $(IDENTITY))" = "$$(cat $(@D)/sound 2>/dev/null)" || { \
		echo "Making $(@D) with $$($(PYTHON) -V)"; \
		$(PYTHON) -m venv --clear $(@D) && $(PYTHON) $(IDENTITY) >$(@D)/sound; }

# .venv-NAME holds the package with its extra NAME. The wheel is built first, so that an error in
# the source leaves the environment sound. Only with --verbose does pip show the compiler's progress.
EXTRA = [$*]
BUILD = python
OPTIONS =
.venv-%/package: $(SOURCES) .venv-%/pyvenv.cfg
	@rm -rf $(@D)/wheel
	CXX="$${CXX:-c++}" SKBUILD_BUILD_DIR=build/$(BUILD) $(@D)/bin/python -m pip wheel --verbose \
		--no-deps --wheel-dir $(@D)/wheel . $(addprefix --config-settings=cmake.define.MTLCONV_,$(OPTIONS))
	$(call install,--quiet --force-reinstall --no-deps $(@D)/wheel/*.whl)
	$(call install,"$$(echo $(@D)/wheel/*.whl)$(EXTRA)")
	touch $@

# PyTorch has no wheel for Intel Macs, macOS 13 or the newest Python. Each run asks for it again.
WITHOUT_TORCH = echo "No $(TORCH) was installed, so the tests that need it are skipped."; test -z "$$CI"
.venv-test/installed: .venv-test/package
ifneq ($(TORCH),)
	$(call install,--only-binary=torch $(TORCH) && touch $@ || { $(WITHOUT_TORCH); })
endif
