# Requires Python 3.14, Rust 1.100 and make, and Chromium for the tests. Everything else is installed into .venv.
PYTHON ?= python3
VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin
export VIRTUAL_ENV := $(CURDIR)/$(VENV)
export PYO3_PYTHON := $(BIN)/python
ANJL_BENCHMARK := benches/test_joining.py

.PHONY: demo test lint docs bench bench-anjl bench-flowkit build dist

demo: build
	$(BIN)/cellkin demo --out demo --overwrite

test: build $(VENV)/test.installed
	cargo test --locked -p cellkin-core
	$(BIN)/pytest -n 2

lint: build $(VENV)/lint.installed
	cargo fmt --all --check
	rustfmt --check --edition 2024 fuzz/fuzz_targets/*.rs
	cargo clippy --locked --all-targets -- -D warnings
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy
	$(BIN)/deno fmt --check
	$(BIN)/deno lint
	$(BIN)/deno check python/cellkin/explorer/static/main.js

docs: build $(VENV)/docs.installed
	$(BIN)/python -m tools.write_reference
	$(BIN)/zensical build --strict --clean

bench: build $(VENV)/bench.installed bench-anjl bench-flowkit
	$(BIN)/pytest benches --ignore $(ANJL_BENCHMARK)

# anjl declares Python < 3.14 but runs on it. The override is confined to a separate environment.
.venv-anjl/anjl.installed: PIP_FLAGS := --ignore-requires-python

bench-anjl:
	$(MAKE) VENV=.venv-anjl build .venv-anjl/anjl.installed
	.venv-anjl/bin/pytest $(ANJL_BENCHMARK)

# FlowKit requires pandas 2.
bench-flowkit: build $(VENV)/bench.installed
	$(MAKE) VENV=.venv-flowkit .venv-flowkit/flowkit.installed
	$(BIN)/python -m benches.flowkit_comparison .venv-flowkit/bin/python

build: $(VENV)/build.installed
	$(BIN)/maturin develop --release --locked --quiet

dist: $(VENV)/build.installed
	$(BIN)/maturin build --release --locked --sdist --out dist

$(VENV)/%.installed: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet $(PIP_FLAGS) --group $*
	touch $@

$(VENV)/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit("Python 3.14 is required; set PYTHON")'
	$(PYTHON) -m venv $(VENV)
