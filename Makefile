PYTHON ?= python3
BIN := .venv/bin

# The Julia that `pysciml setup` chose.
JULIA = $(shell $(BIN)/python -c "from pysciml.solvers.julia.installation import current; print(current().executable)")

.PHONY: demo test setup lint test-julia test-python
.NOTPARALLEL:

demo: setup
	$(BIN)/pysciml demo

test: lint test-julia test-python

setup: .venv/installed
	$(BIN)/pysciml setup

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test-julia: setup
	JULIA_DEPOT_PATH="$(CURDIR)/.venv/julia_depot:" "$(JULIA)" --startup-file=no --project=julia --threads=2 julia/test/runtests.jl

test-python: setup
	$(BIN)/pytest

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
