PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST_VENV ?= build/oldest
DEVICE ?= cuda
RESULTS ?= runs/gpu-check.md

.PHONY: install demo test test-oldest gpu-check lint docs wheel-check

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/.installed

demo: install
	$(BIN)/capsx demo --out runs/demo

test: $(VENV)/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile tests/devices

# Not the whole dev extra, whose tools ask for newer versions than capsx does.
test-oldest:
	test -d $(OLDEST_VENV) || $(PYTHON) -m venv $(OLDEST_VENV)
	$(PYTHON) .ci/oldest_pins.py >$(OLDEST_VENV)/pins.txt
	$(OLDEST_VENV)/bin/pip install --quiet --no-compile --requirement $(OLDEST_VENV)/pins.txt \
		--editable . grimp hatchling hypothesis playwright psutil pypdf pytest
	OMP_NUM_THREADS=1 $(OLDEST_VENV)/bin/pytest

# Installs nothing: it uses the project's environment if there is one, and else PYTHON as it is.
gpu-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) benchmarks/gpu_check/gpu_check.py \
		--device $(DEVICE) --out "$(RESULTS)" $(if $(SMALL),--small)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/python .ci/check_imports.py

docs: $(VENV)/.dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

wheel-check: $(VENV)/.dev
	.ci/wheel-check $(BIN)/python $(if $(ALL),--all)
