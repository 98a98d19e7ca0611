# Each target builds its own virtual environment, and builds it again when pyproject.toml changes.
PYTHON ?= python3
BIN := $(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: demo test lint bench clean
.PRECIOUS: .venv-%/installed

demo: .venv-demo/installed
	.venv-demo/$(BIN)/xpgrad demo $(ARGS)

test: .venv-test/installed
	.venv-test/$(BIN)/python -m pytest -n auto $(ARGS)

lint: .venv-lint/installed
	.venv-lint/$(BIN)/ruff check .
	.venv-lint/$(BIN)/ruff format --check .
	.venv-lint/$(BIN)/mypy
	.venv-lint/$(BIN)/lint-imports

bench: .venv-bench/installed
	.venv-bench/$(BIN)/python -m benchmarks $(ARGS)

.venv-%/installed: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

clean:
	rm -rf .venv-* .hypothesis .*_cache
