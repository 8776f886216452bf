# Everyday commands. Each one first sets up whatever it needs.

BIN := .venv/bin
# The editable install and the C++ tests share this tree, so nothing compiles twice.
BUILD := build/dev
# For the targets that need a GPU: a Python with a CUDA build of PyTorch, pytest and transformers.
GPU_PYTHON ?= python3
ON_GPU := PYTHONPATH=build/gpu/packages:build/gpu/tools $(GPU_PYTHON)
JOBS ?= $(shell nproc)
LLAMA_RELEASE := 0.3.38

CXX_FILES := $(shell find examples include src python tests -name '*.cpp' -o -name '*.[ch]')
# Folders count too: their times change when a file is added or removed.
BUILD_INPUTS := CMakeLists.txt pyproject.toml python/CMakeLists.txt \
                $(shell find cmake include src python/bindings tests/cpp/emulator) \
                $(wildcard tests/cpp/llvm_cache.cpp tests/cpp/planted_fault.*)

# These let a new clone reuse what another has compiled. The tests keep their kernels in TEST_CACHE,
# and clang-tidy its verdicts, each under a hash of all that went into it. It may be deleted.
export CCACHE_BASEDIR := $(CURDIR)
TEST_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/fusewright-tests
test-cpp test-asan test-python lint: export FUSEWRIGHT_TEST_CACHE := $(TEST_CACHE)
# Otherwise each of the tests' many processes would compile the package's Python again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup test test-cpp test-asan test-tsan test-python test-models test-long conformance \
        test-gpu zoo fuzz ulps fuzz-readers demo bench bench-wide bench-language bench-seq2seq bench-serving bench-gpu \
        gpu-setup wheel lint format clean
.NOTPARALLEL:

setup: $(BUILD)/installed

test: test-cpp test-asan test-tsan test-python

test-cpp: setup
	@scripts/timed "building the C++ tests" cmake --build $(BUILD) --parallel $(JOBS) --target fusewright_tests
	@scripts/timed "C++ tests" ctest --test-dir $(BUILD) --parallel $(JOBS) --verbose

test-asan:
	@scripts/timed "ASan and UBSan" scripts/test-sanitizers address 13

test-tsan:
	@scripts/timed TSan scripts/test-sanitizers thread

test-python: setup
	@scripts/timed "Python tests" $(BIN)/pytest -n $(JOBS) --dist worksteal

test-models: setup
	$(BIN)/pytest -m models

test-long: setup
	FUSEWRIGHT_ALL_TARGETS=1 $(MAKE) test-cpp
	FUSEWRIGHT_ALL_TARGETS=1 $(BIN)/pytest -k spills_no_register
	scripts/test-sanitizers address
	$(BIN)/pytest -m long

test-gpu: gpu-setup
	$(ON_GPU) -m pytest -n $$(( $(JOBS) < 8 ? $(JOBS) : 8 )) tests/python/engine/test_cuda*.py

conformance: setup
	PYTHONPATH=tests/python $(BIN)/python -m conformance $(ARGS)

zoo: setup
	HF_HUB_OFFLINE=1 PYTHONPATH=tests/python $(BIN)/python -m zoo $(ARGS)

fuzz: setup
	PYTHONPATH=tests/python $(BIN)/python -m fuzz $(ARGS)

ulps: setup
	$(BIN)/python tools/measure_ulps.py $(ARGS)

fuzz-readers:
	scripts/fuzz-readers $(ARGS)

demo: setup
	$(BIN)/python examples/demo.py

bench: setup build/peers/installed
	$(BIN)/python -m bench --chart docs/speed.svg --error-chart docs/precision.svg \
	    --page docs/performance.md $(ARGS)

bench-wide: setup
	$(BIN)/python -m bench.wide $(ARGS)

bench-language: setup build/llama/installed
	$(BIN)/python -m bench.language --page docs/performance.md $(ARGS)

bench-seq2seq: setup build/peers/installed
	$(BIN)/python -m bench.seq2seq --page docs/performance.md $(ARGS)

bench-serving: setup build/llama/installed
	$(BIN)/python -m bench.serving --page docs/performance.md $(ARGS)

bench-gpu: gpu-setup
	$(ON_GPU) -m bench.gpu $(ARGS)

gpu-kit: .venv/installed
	scripts/gpu-kit pack

gpu-setup:
	@$(GPU_PYTHON) -c 'import torch; torch.cuda.is_available() or exit("PyTorch finds no GPU")'
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) scripts/gpu-kit build $(GPU_PYTHON)

# auditwheel copies in the shared libraries that a user may not have. It runs patchelf from .venv.
wheel: .venv/installed
	rm -rf build/wheel
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) $(BIN)/python -m build --wheel --no-isolation \
	    --outdir build/wheel --config-setting build-dir=build/release
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/auditwheel repair --wheel-dir dist build/wheel/*.whl

lint: setup
	@clang-format-19 --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-logo --cache-dir build/import-linter
	@scripts/timed mypy $(BIN)/mypy
	@scripts/timed clang-tidy $(BIN)/python tools/tidy.py $(BUILD) $(filter %.cpp,$(CXX_FILES))

format: .venv/installed
	@clang-format-19 -i $(CXX_FILES)
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format

clean:
	rm -rf build dist

.venv/installed: requirements-dev.txt scripts/install-system-packages scripts/create-venv
	@scripts/timed "system packages" scripts/install-system-packages
	@scripts/timed "Python packages" scripts/create-venv
	touch $@

$(BUILD)/installed: .venv/installed $(BUILD_INPUTS)
	@CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) scripts/timed building \
	    $(BIN)/pip install --no-build-isolation --no-deps --editable . \
	    --config-settings "build.targets=_native;cuda_emulator" \
	    --config-settings cmake.define.FUSEWRIGHT_TESTS=ON \
	    --config-settings cmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON
	touch $@

build/peers/installed: .venv/installed requirements-bench.txt
	rm -rf build/peers
	$(BIN)/pip install --quiet --no-deps --target build/peers/packages --requirement requirements-bench.txt
	touch $@

# The source package has llama.cpp, its converter and its bindings. Built packages lack AVX code.
build/llama/installed: | .venv/installed
	rm -rf build/llama
	$(BIN)/pip download --quiet --no-deps --no-build-isolation --no-binary llama-cpp-python \
	    --dest build/llama/source llama-cpp-python==$(LLAMA_RELEASE)
	tar -xf build/llama/source/*.tar.gz -C build/llama/source --strip-components 1
	$(BIN)/pip install --quiet --no-deps --target build/llama/source diskcache==5.6.4 sentencepiece==0.2.3
	cmake -S build/llama/source/vendor/llama.cpp -B build/llama/cmake -DCMAKE_BUILD_TYPE=Release \
	    -DGGML_NATIVE=ON -DBUILD_SHARED_LIBS=ON -DLLAMA_BUILD_APP=OFF -DLLAMA_BUILD_TESTS=OFF \
	    -DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_OPENSSL=OFF
	cmake --build build/llama/cmake --parallel $(JOBS) --target llama llama-server
	touch $@
