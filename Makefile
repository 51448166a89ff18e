# `demo` and `test` install what they need into .venv. `test-gpu` and `bench` install nothing but
# kernbind, into build/, so they work offline on a machine whose Python has the packages.
PYTHON ?= $(if $(wildcard .venv/.test-packages),.venv/bin/python,python3)
PYTEST_FLAGS ?= -q -n auto --maxprocesses 8 --dist worksteal
# How many states clang-tidy's analyser explores in each function. Its own default is 225000.
TIDY_NODES ?= 25000
MAKEFLAGS += --no-print-directory

VENV := .venv/bin/python
SOURCES := CMakeLists.txt pyproject.toml $(shell find cmake include kernels python src -type f -not -name '*.pyc')
C_FILES = $(shell find include python src kernels tests examples bench -name '*.[ch]' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')
TIDY = .venv/bin/clang-tidy --quiet \
	$(addprefix --extra-arg=,-Xclang -analyzer-config -Xclang max-nodes=$(TIDY_NODES))
NVCC_WHEELS := 'cuda-toolkit[nvcc,nvrtc,cudart,cccl,crt,nvvm]==13.*'
OFFLINE := PYTHONPATH=$(CURDIR)/build/site $(PYTHON)

# Other stacks. nvcc, gcc and Python come from conda-forge, and NVRTC and the frameworks from pip.
CONDA ?= micromamba
OLD_NVCC ?= 12.0
OLD_NVRTC ?= 12.0
GCC ?= 15
STACKS := $(CURDIR)/build/stacks
OLDEST := $(STACKS)/oldest/bin/python
CUDA12_TESTS := -k 'not cpu and not cublas' $(patsubst %,tests/%.py, \
	backend/cuda/test_device_reset backend/cuda/test_driver compile/test_compiler_options \
	compile/test_describe compile/test_old_nvrtc compile/test_ptx_fallback \
	extensions/test_cpp_extension extensions/test_registered_ops \
	module/test_cpp_constructs module/test_late_instances)
GCC_TESTS := -k cpu $(patsubst %,tests/%.py, \
	aten/test_tensor_api extensions/test_registered_ops extensions/test_torch_checks)
NUMPY_TESTS := -k 'not jax and not tensorflow' $(patsubst %,tests/%.py, \
	builtin/test_builtin_add builtin/test_builtin_gray call/test_parameters \
	call/test_value_types cli/test_command_line module/test_pickling module/test_variables \
	op/test_op_calls op/test_op_memory op/test_op_strides runtime/test_arrays \
	runtime/test_textures)
# The command that follows gets nvcc $1 and NVRTC $2, and the packages in $3 before its own.
with_cuda = CUDA_HOME=$(STACKS)/nvcc-$1 PATH=$(STACKS)/nvcc-$1/bin:$$PATH \
	PYTHONPATH=$(STACKS)/nvrtc-$2$(3:%=:%)$${PYTHONPATH:+:$$PYTHONPATH}

.PHONY: demo test test-slow test-oldest test-cuda12 test-gcc test-install test-install-all test-gpu test-c test-threads fuzz bench lint offline clean

demo: .venv/.kernbind
	$(VENV) examples/matmul.py

# `make test AREA=op` runs only tests/op. pytest exits with 5 if the area has no `alone` test.
test: .venv/.test-packages .venv/.kernbind
	$(VENV) -m pytest tests/$(AREA) -m 'not alone and not slow' $(PYTEST_FLAGS)
	$(VENV) -m pytest tests/$(AREA) -m alone -q || [ $$? = 5 ]

# What .ci/run only samples: the tests that `test` leaves out, and the analyser at its full depth.
test-slow: .venv/.test-packages .venv/.kernbind
	$(VENV) -m pytest -m slow $(PYTEST_FLAGS)
	$(MAKE) lint TIDY_NODES=225000

# The oldest of all that docs/support.md lists. JAX and TensorFlow need a later NumPy than the rest.
test-oldest: $(STACKS)/oldest/.kernbind $(STACKS)/numpy/.done $(STACKS)/nvcc-$(OLD_NVCC)/.cublas \
		$(STACKS)/nvrtc-$(OLD_NVRTC)/.done
	$(call with_cuda,$(OLD_NVCC),$(OLD_NVRTC)) $(OLDEST) -m pytest $(PYTEST_FLAGS) \
		--nvcc $(OLD_NVCC) --nvrtc $(OLD_NVRTC)
	$(call with_cuda,$(OLD_NVCC),$(OLD_NVRTC),$(STACKS)/numpy) $(OLDEST) -m pytest $(PYTEST_FLAGS) \
		$(NUMPY_TESTS)

# A quick sample of what compiles for a GPU, with CUDA 12's compilers.
test-cuda12: .venv/.test-packages .venv/.kernbind $(STACKS)/nvcc-12.4/.done $(STACKS)/nvrtc-12.6/.done
	$(call with_cuda,12.4,12.6) $(VENV) -m pytest $(PYTEST_FLAGS) --nvcc 12.4 --nvrtc 12.6 \
		$(CUDA12_TESTS)

# A quick sample of the stand-in headers, with another gcc. Each version accepts different C++.
test-gcc: .venv/.test-packages .venv/.kernbind $(STACKS)/gcc-$(GCC)/.done
	CXX=$(STACKS)/gcc-$(GCC)/bin/g++ LD_PRELOAD=$(STACKS)/gcc-$(GCC)/lib/libstdc++.so.6 \
		$(VENV) -m pytest $(PYTEST_FLAGS) $(GCC_TESTS)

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
	@printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -P $(shell nproc) -n 8 $(TIDY) -p build/c
	@printf '%s\n' $(filter %.cpp,$(C_FILES)) | xargs -P $(shell nproc) -I {} $(TIDY) {} -- \
		-std=c++17 -Iinclude -Isrc -isystem .venv/lib/python*/site-packages/tensorflow/include \
		-isystem .venv/lib/python*/site-packages/nvidia/cu13/include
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

# pip would compile the bytecode on one core. Like pip, ignore the files that do not compile.
# Some tests need nvcc, so a machine with no toolkit gets its wheels.
.venv/.test-packages: tests/requirements.txt | $(VENV)
	$(VENV) -m pip install -q --no-compile -r $< $(if $(shell command -v nvcc),,$(NVCC_WHEELS))
	$(VENV) -W ignore -m compileall -qq -j 0 .venv/lib || true
	@touch $@

.venv/.lint-packages: .ci/requirements.txt | $(VENV)
	$(VENV) -m pip install -q -r $<
	@touch $@

$(STACKS)/nvcc-%/.done:
	$(CONDA) create -q -y -p $(@D) -c conda-forge cuda-version=$* cuda-nvcc-impl
	@touch $@

$(STACKS)/gcc-%/.done:
	$(CONDA) create -q -y -p $(@D) -c conda-forge gxx=$*
	@touch $@

# Without what it depends on, which would put an NVRTC in CUDA_HOME.
$(STACKS)/nvcc-%/.cublas: $(STACKS)/nvcc-%/.done
	$(CONDA) install -q -y -p $(@D) -c conda-forge --no-deps cuda-version=$* libcublas libcublas-dev
	@touch $@

$(STACKS)/nvrtc-%/.done: | $(VENV)
	$(VENV) -m pip install -q --upgrade --no-deps --target $(@D) \
		$(foreach part,nvrtc runtime cccl nvcc,'nvidia-cuda-$(part)-cu12==$*.*')
	@touch $@

$(OLDEST):
	$(CONDA) create -q -y -p $(STACKS)/python -c conda-forge python=3.10
	$(STACKS)/python/bin/python -m venv $(STACKS)/oldest

$(STACKS)/oldest/.test-packages: tests/requirements-oldest.txt | $(OLDEST)
	$(OLDEST) -m pip install -q -r $<
	@touch $@

$(STACKS)/oldest/.kernbind: $(SOURCES) $(STACKS)/oldest/.test-packages
	$(OLDEST) -m pip install -q .
	@touch $@

$(STACKS)/numpy/.done: | $(OLDEST)
	$(OLDEST) -m pip install -q --upgrade --no-deps --target $(@D) numpy==1.23.0
	@touch $@

.PRECIOUS: $(STACKS)/nvcc-%/.done
