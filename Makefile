# Each target sets up .venv first, if needed.  Example: make search ARGS="budget.flops=20M"
PYTHON ?= python$(shell cat .python-version)
SPACE ?= inception_v3
BIN := .venv/bin

.PHONY: search test lint gpu

search: .venv/.installed
	$(BIN)/python -m nas.search +space=$(SPACE) $(ARGS)

test: .venv/.installed
	$(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Checks the CUDA graph against eager training, then benchmarks it.
gpu: .venv/.installed
	$(BIN)/python -m pytest tests/test_cuda_graphs.py
	$(BIN)/python benchmarks/throughput.py --device cuda

.venv/.installed: pyproject.toml .python-version
	@echo "Setting up .venv; the first time, torch takes a few minutes."
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit("Python 3.14 is needed: make PYTHON=/path/to/python3.14 ...")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
