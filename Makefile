PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
SOURCE := capgym robots primitives tasks hardware
# mypy and import-linter need the package as it is installed, so it is laid out again in links.
TREE := build/tree

.PHONY: demo train-demo test test-slow check format benchmarks libero-data

demo: $(VENV)/installed
	$(BIN)/capgym run capbench/stack

train-demo: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --editable '.[train]'
	PATH="$(CURDIR)/$(BIN):$$PATH" examples/training/demo.sh

test: $(VENV)/installed
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow" $(TEST_ARGS)

test-slow: $(VENV)/installed
	$(BIN)/pytest -n 2 --dist worksteal -m slow $(TEST_ARGS)

check: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf $(TREE) && mkdir -p $(TREE)
	cp -rs "$(CURDIR)/capgym" $(TREE)/capgym
	for folder in $(filter-out capgym,$(SOURCE)); do cp -rs "$(CURDIR)/$$folder" $(TREE)/capgym/; done
	cd $(TREE) && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../mypy -p capgym
	cd $(TREE) && ../../$(BIN)/lint-imports ../../pyproject.toml --no-cache --no-logo

format: $(VENV)/installed
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/python docs/write_prompt.py

benchmarks: $(VENV)/installed libero-data
	$(BIN)/python -m pip install --quiet --editable '.[dask,pybullet,critic,sam]'
	for name in expert obstacles tiers accuracy rough_cameras replay repeatability fairness speed release soak bridge critic changes libero/objects libero/segmenters libero/fidelity libero/pictures libero/speed libero/expert; do $(BIN)/python benchmarks/$$name.py || exit; done

libero-data: build/libero/ready

build/libero/ready: benchmarks/libero/data.py | $(VENV)/installed
	$(BIN)/python $<
	touch $@

$(VENV)/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "capgym needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12 demo")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
