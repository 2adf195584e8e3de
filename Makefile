PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal
# These run again without the C extension. Elsewhere, every first call takes Python's path anyway.
BOTH_WAYS := $(addprefix tests/api/test_,arguments.py borrowing.py calls.py launches.py) \
	tests/driver/test_cuda_launch.py tests/driver/test_cuda_peers.py

.PHONY: demo test test-keys test-long lint bench bench-libraries sanitize dist-check clean

demo: .venv/installed
	$(BIN)/warmjit profile examples/blur.py

# The tests start hundreds of processes that write no bytecode.
test: .venv/installed
	$(BIN)/python -m compileall -q warmjit
	$(PYTEST) -m "not long"
	_WARMJIT_NO_NATIVE=1 $(PYTEST) $(BOTH_WAYS)

test-long: .venv/installed
	$(PYTEST) -m long
	bash .ci/test-library
	bash .ci/test-pytest

test-keys:
	PYTHON=$(PYTHON) bash .ci/test-keys

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed
	$(BIN)/python benchmarks/speed
	$(BIN)/python benchmarks/kernels

# One of these libraries is a plugin of numba's, so they stay out of the tests' environment.
bench-libraries:
	$(PYTHON) -m venv .venv-libraries
	.venv-libraries/bin/pip install --quiet --editable '.[bench-libraries]'
	.venv-libraries/bin/python benchmarks/libraries

# Tests provoke API errors, and a backtrace of the host would keep Python's objects alive.
sanitize: .venv/installed
	for tool in memcheck racecheck synccheck; do \
		compute-sanitizer --tool $$tool --error-exitcode 1 \
			--report-api-errors no --show-backtrace device \
			$(BIN)/pytest -q tests/codegen/cuda tests/driver tests/infer tests/gpu tests/api \
			-m "not long" -k "real_gpu or real_blocks" || exit; \
	done

dist-check:
	PYTHON=$(PYTHON) bash .ci/dist-check

clean:
	rm -rf .venv .venv-libraries build dist *.egg-info

.venv/installed: pyproject.toml setup.py $(wildcard native/*)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[cuda,vulkan,remote,test,test-reports,test-servers,lint]'
	touch $@
