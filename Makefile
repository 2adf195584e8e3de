PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-keys lint bench sanitize dist-check clean

demo: .venv/installed
	$(BIN)/warmjit profile examples/blur.py

test: .venv/installed
	$(BIN)/pytest -n auto --maxprocesses 8

test-keys:
	PYTHON=$(PYTHON) bash .ci/test-keys

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed
	$(BIN)/python benchmarks/speed
	$(BIN)/python benchmarks/kernels

sanitize: .venv/installed
	for tool in memcheck racecheck synccheck; do \
		compute-sanitizer --tool $$tool --error-exitcode 1 \
			$(BIN)/pytest -q tests/cuda -k "real_gpu" || exit; \
	done

dist-check:
	PYTHON=$(PYTHON) bash .ci/dist-check

clean:
	rm -rf .venv build dist *.egg-info

.venv/installed: pyproject.toml setup.py $(wildcard native/*)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[cuda,test,lint]'
	touch $@
