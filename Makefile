PYTHON ?= python3
WORKLOADS ?= ../shared/workloads

BIN := .venv/bin
NPM := $(BIN)/python hatch_build.py
FRONTEND := $(shell find frontend -name node_modules -prune -o -type f -print)

.PHONY: install demo test lint format

install: .venv/frontend

demo: install
	$(BIN)/barnraise demo

test: lint
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(NPM) run check

format: install
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench-%: install
	$(BIN)/python -m tests.benchmarks.$* $(WORKLOADS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml frontend/package-lock.json | $(BIN)/python
	$(BIN)/python -I web/barnraise_web/installing/script.py --torch
	$(BIN)/python -m pip install --disable-pip-version-check --editable ".[server,dev]"
	touch $@

.venv/frontend: .venv/installed $(FRONTEND)
	$(NPM) run build
	touch $@
