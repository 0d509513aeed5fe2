# Each target sets up .venv first, if needed.  Example: make search ARGS="budget.flops=20M"
PYTHON ?= python3
SPACE ?= inception_v3
BIN := .venv/bin

.PHONY: search test lint

search: .venv/.installed
	$(BIN)/python -m nas.search +space=$(SPACE) $(ARGS)

test: .venv/.installed
	$(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@
