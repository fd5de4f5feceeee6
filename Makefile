PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test test-slow lint bench

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/fedretina demo --overwrite

# Two test processes share the cores, so neither may spin while it waits for its own threads.
PYTEST := OPENBLAS_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(BIN)/pytest \
	--numprocesses 2 --dist loadfile --no-loadscope-reorder

test: setup
	$(PYTEST)

test-slow: setup
	$(PYTEST) -m slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

benchmarks/.venv/installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv benchmarks/.venv
	benchmarks/.venv/bin/pip install --quiet --requirement $<
	touch $@

bench: setup benchmarks/.venv/installed
	$(BIN)/python -m benchmarks
