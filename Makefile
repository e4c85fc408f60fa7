# `make run ARGS="--model.name gpt2"` passes options on; `make test ARGS="-k store"` does so for pytest.
PYTHON ?= python3
VENV ?= .venv
MARKED ?= not slow
STEERING ?= examples/smollm3-3b-learned.h5
BIN := $(VENV)/bin

.PHONY: run serve test test-all test-cuda lint wheel

run: $(VENV)/.installed
	$(BIN)/python cli.py run $(ARGS)

# The example's model takes 6 GB in bfloat16, in which its bundle was fitted.
serve: DTYPE ?= $(if $(filter examples/%,$(STEERING)),bfloat16,auto)
serve: $(VENV)/.installed
	$(BIN)/python cli.py serve --steering $(STEERING) --model.dtype $(DTYPE) $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadgroup -m '$(MARKED)' $(ARGS)

# With the slow tests, which start other processes, run a real model or repeat whole runs.
test-all:
	$(MAKE) test MARKED=

# On a machine with a GPU.
test-cuda: $(VENV)/.installed-dev
	$(BIN)/python -c 'import torch; assert torch.cuda.is_available(), "torch sees no GPU."'
	$(BIN)/python -m pytest -m cuda $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: $(VENV)/.installed-dev
	rm -rf build dist
	$(BIN)/python -m build --wheel

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --constraint constraints.txt --editable '.[serve,gguf]'
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --no-compile --constraint constraints.txt --editable '.[capabilities,serve,gguf,quantise,dev]'
	@# The tests hold caa to it. It pins an older transformers, but runs on ours.
	$(BIN)/pip install --no-deps --constraint constraints.txt steering-vectors
	touch $@ $(VENV)/.installed
