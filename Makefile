# With no PYTHON, the targets set up .venv. With one (make test PYTHON=python3), they use it as it
# is and install nothing: it needs torch, Triton and the packages in requirements-dev.txt.
TORCH ?= 2.11.0
VENV ?= .venv
INSTALLER = $(VENV)/bin/python -m pip install
ifndef PYTHON
PYTHON := $(VENV)/bin/python
SETUP := $(VENV)/ready-torch$(TORCH)
endif

WITH_GEMS := PYTHONPATH=python$${PYTHONPATH:+:$$PYTHONPATH}
RUN := $(WITH_GEMS) $(PYTHON)
# By which torch.compile finds gems' backend in the source folder too.
ENTRY_POINTS := python/torch_gems.egg-info/entry_points.txt
CXX_SOURCES := $(shell find benchmarks csrc examples tests -name '*.cpp' -o -name '*.h')

PYTEST := -m pytest --numprocesses auto --maxprocesses 8 --dist loadgroup

.PHONY: demo test test-ampere sanitize mutants tutorial build wheel bench figures scaling lokr compiled fp32-step cold-start call-cost cliffs sweep profiles lint format clean

demo: build
	$(RUN) examples/lokr.py

# With no GPU the interpreter stands in for Hopper, and the other architectures can wait for CI.
test: export GEMS_ARCHS ?= $(if $(shell nvidia-smi --list-gpus 2>/dev/null),,9.0)
test: build
	$(RUN) $(PYTEST) $(ARGS)

# On Hopper: the kernels' tests, with Ampere's plans and its PTX assembled for this GPU.
OPERATORS := $(basename $(notdir $(wildcard python/gems/_ops/[a-z]*.py)))
KERNEL_TESTS := $(OPERATORS) lokr_peft fp32 gram odd_rows out_dtype precision candidates check gather_bounds variants pieces properties plans routes streams ordering vmap
test-ampere: $(SETUP)
	GEMS_ARCHS=8.0 _GEMS_AMPERE_ON_HOPPER=ON $(PYTHON) setup.py --quiet build --build-lib build/ampere
	PYTHONPATH=$(CURDIR)/build/ampere $(PYTHON) $(PYTEST) $(wildcard $(KERNEL_TESTS:%=tests/test_%.py)) $(ARGS)

# Every variant under compute-sanitizer. The caching allocator would hide the ends of tensors,
# and with eight workers the sanitizer hangs as they start.
TOOLS ?= memcheck racecheck initcheck
sanitize: export PYTORCH_NO_CUDA_MEMORY_CACHING = 1
sanitize: build
	for tool in $(TOOLS); do \
	  $(WITH_GEMS) compute-sanitizer --tool $$tool --target-processes all --error-exitcode 1 \
	    $(PYTHON) $(PYTEST) --maxprocesses 3 tests/test_variants.py -k sanitizer $(ARGS) || exit; \
	done

mutants: $(SETUP)
	$(PYTHON) tests/mutants.py

tutorial: $(SETUP)
	$(PYTHON) tests/tutorial.py

build: $(SETUP) $(ENTRY_POINTS)
	$(PYTHON) setup.py --quiet build_ext --inplace

$(ENTRY_POINTS): pyproject.toml | $(SETUP)
	$(PYTHON) setup.py --quiet egg_info

# For the installed torch, or with TORCHES=all for every one that gems supports.
wheel: export TORCH_CUDA_ARCH_LIST := $(or $(TORCH_CUDA_ARCH_LIST),Common)
wheel: $(SETUP)
	$(PYTHON) tools/build_wheel.py $(TORCHES)

bench: build
	$(RUN) -m benchmarks.bench --json build/bench.json $(ARGS)

figures: $(SETUP)
	$(PYTHON) -m benchmarks.figures

scaling: build
	$(RUN) -m benchmarks.scaling $(ARGS)

lokr: build
	$(RUN) -m benchmarks.lokr --json build/lokr.json $(ARGS)

compiled: build
	$(RUN) -m benchmarks.compiled $(ARGS)

fp32-step: build
	$(RUN) -m benchmarks.fp32_step $(ARGS)

cold-start: build
	$(RUN) -m benchmarks.cold_start --json build/cold-start.json $(ARGS)

call-cost: build
	PATH=$(SCRIPTS):"$$PATH" cmake -S benchmarks/cpp -B build/call-cost -Dgems_DIR=$(CURDIR)/python/gems/lib/cmake/gems
	PATH=$(SCRIPTS):"$$PATH" cmake --build build/call-cost
	build/call-cost/call_cost

cliffs: build
	$(RUN) -m benchmarks.cliffs --json build/cliffs.json $(ARGS)

sweep: build
	$(RUN) -m benchmarks.sweep $(ARGS)

profiles: export GEMS_ARCHS = 8.0;9.0
profiles: build
	$(RUN) -m benchmarks.refit

lint: $(SETUP)
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) tools/list_functions.py
	$(PYTHON) -m mypy
	$(CLANG_FORMAT) --dry-run --Werror $(CXX_SOURCES)

format: $(SETUP)
	$(PYTHON) -m ruff check --select I --fix
	$(PYTHON) -m ruff format
	$(CLANG_FORMAT) -i $(CXX_SOURCES)

clean:
	rm -rf build dist python/*.egg-info
	rm -rf python/gems/_C.*.so python/gems/_build.py python/gems/_functions.py
	rm -rf python/gems/include python/gems/lib

SCRIPTS = "$$($(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("scripts"))')"
CLANG_FORMAT = $(SCRIPTS)/clang-format

$(VENV)/ready-torch%: requirements-dev.txt
	python3 -m venv $(VENV)
	$(INSTALLER) torch==$* triton --requirement requirements-dev.txt
	rm -f $(VENV)/ready-*
	touch $@
