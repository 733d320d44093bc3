PYTHON ?= python3
# On a GPU, use EXTRAS=cuda12 or EXTRAS=cuda13. Each gets an environment of its own.
EXTRAS ?= dali
VENV ?= .venv$(addprefix -,$(filter cuda%,$(EXTRAS)))
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest -n auto --maxprocesses 4 --dist loadgroup

.PHONY: demo test test-all lint docs notebooks bench gpu-check

demo: $(VENV)/.demo
	$(BIN)/python notebooks/mnist.py
	$(BIN)/python notebooks/imagenet.py

# Unoptimised machine code compiles faster. `test-all` runs the code that users get.
test: $(VENV)/.test
	JAX_DISABLE_MOST_OPTIMIZATIONS=1 $(PYTEST) -m "not slow" $(ARGS)

test-all: $(VENV)/.test
	$(PYTEST) $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/pyright --pythonpath $(BIN)/python

docs: $(VENV)/.dev
	$(BIN)/mkdocs build --strict

notebooks: $(VENV)/.dev
	$(BIN)/python notebooks/render.py $(ARGS)

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

gpu-check: $(VENV)/.gpu-check
	@$(BIN)/python -m benchmarks.gpu_check $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"

# Each dependency group of pyproject.toml is installed when it is first needed.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(if $(EXTRAS),[$(EXTRAS)])" --group $*
	touch $@
