# `demo` and `test` install what they need into .venv. `test-gpu` and `bench` install nothing but
# kernbind, into build/, so they work offline on a machine whose Python has the packages.
PYTHON ?= $(if $(wildcard .venv/.test-packages),.venv/bin/python,python3)
PYTEST_FLAGS ?= -q -n auto --maxprocesses 8 --dist worksteal
MAKEFLAGS += --no-print-directory

VENV := .venv/bin/python
SOURCES := CMakeLists.txt pyproject.toml $(shell find cmake include kernels python src -type f -not -name '*.pyc')
C_FILES = $(shell find include python src kernels tests examples bench -name '*.[ch]' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')
OFFLINE := PYTHONPATH=$(CURDIR)/build/site $(PYTHON)

.PHONY: demo test test-install test-install-all test-gpu test-c test-threads fuzz bench lint offline clean

demo: .venv/.kernbind
	$(VENV) examples/matmul.py

test: .venv/.test-packages .venv/.kernbind
	$(VENV) -m pytest -m 'not alone' $(PYTEST_FLAGS)
	$(VENV) -m pytest -m alone -q

# Installs into clean environments, from a package index. These builds are not optimised, for speed.
test-install: .venv/.test-packages .venv/.kernbind
	SKBUILD_CMAKE_BUILD_TYPE=None $(VENV) -m pytest -q tests/installs.py -m 'not full'

# Every way, on the oldest and the newest Python, and with NVIDIA's compiler wheels.
test-install-all: .venv/.test-packages .venv/.kernbind
	$(VENV) -m pytest -v tests/installs.py

test-gpu: offline
	$(OFFLINE) -m pytest --require-gpu -m 'not alone' $(PYTEST_FLAGS)
	$(OFFLINE) -m pytest --require-gpu -m alone -q

bench: offline
	$(OFFLINE) bench/run.py

# The C library alone, under AddressSanitizer and UndefinedBehaviorSanitizer.
test-c: .venv/.lint-packages
	.venv/bin/cmake -S . -B build/c -DKB_TESTS=ON -DKB_SANITIZE=ON -DKB_WERROR=ON -DKB_PYTHON=ON \
		-DPython_EXECUTABLE=$(CURDIR)/$(VENV) -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
	.venv/bin/cmake --build build/c --parallel $(shell nproc)
	.venv/bin/ctest --test-dir build/c --output-on-failure --parallel $(shell nproc)

test-threads: .venv/.lint-packages
	.venv/bin/cmake -S . -B build/threads -DKB_TESTS=ON -DKB_SANITIZE_THREADS=ON
	.venv/bin/cmake --build build/threads --parallel $(shell nproc) --target test_threads
	.venv/bin/ctest --test-dir build/threads --output-on-failure -R threads

# The readers under libFuzzer, which comes with clang. FUZZ="--seconds 60 elf" chooses.
fuzz: .venv/.lint-packages .venv/.test-packages .venv/.kernbind
	CC=clang CXX=clang++ .venv/bin/cmake -S . -B build/fuzz -DKB_TESTS=ON -DKB_SANITIZE=ON -DKB_FUZZ=ON
	.venv/bin/cmake --build build/fuzz --parallel $(shell nproc) --target fuzzers
	PYTHONPATH=tests $(VENV) tests/fuzz/run.py build/fuzz $(FUZZ)

lint: test-c .venv/.kernbind .venv/.test-packages
	@.venv/bin/clang-format --dry-run --Werror $(C_FILES)
	@printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -P $(shell nproc) -n 8 .venv/bin/clang-tidy --quiet -p build/c
	@.venv/bin/clang-tidy --quiet $(filter %.cpp,$(C_FILES)) -- -std=c++17 -Iinclude -Isrc \
		-isystem .venv/lib/python*/site-packages/tensorflow/include
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

offline:
	$(PYTHON) -m pip install -q --no-build-isolation --no-deps --no-index --upgrade --target build/site .

clean:
	rm -rf build .venv

$(VENV):
	python3 -m venv .venv

.venv/.kernbind: $(SOURCES) | $(VENV)
	$(VENV) -m pip install -q .
	@touch $@

.venv/.test-packages: tests/requirements.txt | $(VENV)
	$(VENV) -m pip install -q -r $<
	@touch $@

.venv/.lint-packages: .ci/requirements.txt | $(VENV)
	$(VENV) -m pip install -q -r $<
	@touch $@
