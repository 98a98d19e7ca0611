# Each target builds a virtual environment named after its extras, and again when pyproject.toml changes.
PYTHON ?= python3
BIN := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
COMMA := ,
# Packages are installed without bytecode, so each process of the tests would compile NumPy and SciPy again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all fuzz fuzz-programs matrix matrix-check lint bench bench-page bench-device bench-ranks gpu-check cuda-check hip-check release-check clean
.PRECIOUS: .venv-%/installed

# dpnp is 3 GB, so the demo installs it only when asked to train there.
DEMO := .venv-demo$(if $(findstring dpnp,$(ARGS) $(XPGRAD_BACKEND)),+dpnp)

demo: $(DEMO)/installed
	$(DEMO)/$(BIN)/xpgrad demo $(ARGS)

test: .venv-test/installed
	.venv-test/$(BIN)/python -m pytest -n auto --dist worksteal $(ARGS)

test-all: .venv-test/installed
	.venv-test/$(BIN)/python -m pytest -n auto --every-case $(ARGS)

matrix: .venv-test/installed
	.venv-test/$(BIN)/xpgrad matrix -o compat-matrix/results.json $(ARGS)
	.venv-test/$(BIN)/xpgrad matrix $(addprefix compat-matrix/,results.json cuda.json rocm.json) \
		-o compat-matrix/results.md -o compat-matrix/build/index.html

matrix-check: .venv-test/installed
	.venv-test/$(BIN)/xpgrad matrix --backends numpy,strict --baseline compat-matrix/results.json $(ARGS)

# 20,000 random programs, then new examples of every op.
fuzz: fuzz-programs
	HYPOTHESIS_PROFILE=long .venv-test/$(BIN)/python -m pytest -n auto tests/ad/test_every_function.py

fuzz-programs: .venv-test/installed
	.venv-test/$(BIN)/python -m tests.compiler.fuzz $(ARGS)

lint: .venv-lint/installed
	.venv-lint/$(BIN)/ruff check .
	.venv-lint/$(BIN)/ruff format --check .
	.venv-lint/$(BIN)/mypy
	.venv-lint/$(BIN)/lint-imports

bench: .venv-bench/installed
	.venv-bench/$(BIN)/python -m benchmarks $(ARGS)

bench-device: .venv-test/installed
	.venv-test/$(BIN)/python -m benchmarks.devices $(ARGS)

bench-ranks: .venv-test/installed
	.venv-test/$(BIN)/python -m benchmarks.ranks

# Everything that needs a GPU. GPU is cuda12, cuda13, rocm or dpnp. To use an environment that already has
# the right builds of PyTorch and JAX, run `python -m benchmarks.gpu_check` in it.
GPU ?= cuda13
gpu-check: .venv-$(GPU)+gpu-check/installed
	$(if $(findstring cuda,$(GPU)),.venv-$(GPU)+gpu-check/$(BIN)/python -m pip install --quiet "jax[$(GPU)]")
	.venv-$(GPU)+gpu-check/$(BIN)/python -m benchmarks.gpu_check --backend $(if $(filter dpnp,$(GPU)),dpnp,cupy) $(ARGS)

# These two need no GPU, and run nothing. hip-check needs ROCm's libhiprtc, under ROCM_PATH.
cuda-check: .venv-test/installed
	.venv-test/$(BIN)/python -m tests.compiler.device.compile_only CUDA $(ARGS)

hip-check: .venv-test/installed
	.venv-test/$(BIN)/python -m tests.compiler.device.compile_only ROCm $(ARGS)

# Installs the last commit as a wheel and from git, on each Python that ARGS names: by default 3.11 to 3.13.
release-check:
	$(PYTHON) -m tests.release $(ARGS)

# Rewrites the figures of docs/performance.md from the results file that ARGS names.
bench-page: .venv-bench/installed
	.venv-bench/$(BIN)/python -m benchmarks.page $(ARGS)

# Most installed modules are never imported. Only the benchmark, which times first calls, needs their bytecode.
.venv-%/installed: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/$(BIN)/python -m pip install --quiet $(if $(filter bench,$*),,--no-compile) --editable ".[$(subst +,$(COMMA),$*)]"
	touch $@

clean:
	rm -rf .venv-* .fuzz .hypothesis .*_cache
