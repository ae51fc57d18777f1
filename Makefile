PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST_VENV ?= build/oldest
OLDEST_EXTRAS := backbones dicom nifti ray
DEVICE ?= cuda
RESULTS ?= runs/gpu-check.md

.PHONY: install demo test test-oldest test-oldest-onnx gpu-check lint docs wheel-check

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

# Makes the environment $(1), with capsx and the extras $(2) at their lower bounds. It has only some
# of the dev extra, whose other tools ask for newer versions than capsx does.
define install-oldest
test -d $(1) || $(PYTHON) -m venv $(1)
$(PYTHON) .ci/oldest_pins.py $(2) >$(1)/pins.txt
$(1)/bin/pip install --quiet --no-compile --requirement $(1)/pins.txt \
	--editable . grimp hatchling hypothesis playwright psutil pypdf pytest pytest-xdist
endef

test-oldest: test-oldest-onnx
	$(call install-oldest,$(OLDEST_VENV),$(OLDEST_EXTRAS))
	OMP_NUM_THREADS=1 $(OLDEST_VENV)/bin/pytest --numprocesses 2 --dist loadfile

# The onnx extra needs a newer torch, so the tests that name ONNX have an environment of their own.
test-oldest-onnx:
	$(call install-oldest,$(OLDEST_VENV)-onnx,$(OLDEST_EXTRAS) onnx)
	OMP_NUM_THREADS=1 $(OLDEST_VENV)-onnx/bin/pytest -k onnx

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
