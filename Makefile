PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal
# These tests run a second time, without the C extension. The other tests need no second run,
# because the first call of any function goes through Python anyway.
BOTH_WAYS := $(addprefix tests/api/test_,arguments.py borrowing.py calls.py launches.py) \
	tests/driver/test_cuda_launch.py tests/driver/test_cuda_peers.py
# `make test-fast` runs one in this many of the tests in each package's folder.
FAST_STRIDE ?= 20

.PHONY: demo docs test test-fast test-keys test-long test-arm test-wine \
	lint lint-workflows bench bench-libraries sanitize dist-check clean

demo: .venv/installed-demo
	$(BIN)/warmjit profile examples/blur.py

# Every warning is an error, and a broken link or anchor is a warning. The build starts from
# nothing, because Sphinx does not repeat the warnings of a page that has not changed.
docs: .venv/installed-docs
	rm -rf build/docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/docs
	@echo "The manual is at build/docs/index.html"

# The tests start hundreds of processes that write no bytecode, so it is written beforehand.
test: .venv/installed
	$(BIN)/python -m compileall -q warmjit
	$(PYTEST) -m "not long"
	_WARMJIT_NO_NATIVE=1 $(PYTEST) $(BOTH_WAYS)

test-fast: .venv/installed
	$(BIN)/python -m compileall -q warmjit
	mkdir -p build
	$(BIN)/pytest --collect-only -q -m "not long" >build/all-tests || { cat build/all-tests; exit 1; }
	awk -F'[/:]' '/^tests.*::/ && seen[$$2]++ % $(FAST_STRIDE) == 0' build/all-tests >build/fast-tests
	$(PYTEST) @build/fast-tests

test-long: .venv/installed
	$(PYTEST) -m long
	bash .ci/test-library
	bash .ci/test-freeze
	bash .ci/test-pytest
	bash .ci/test-pyinstaller
	PYTHON=$(PYTHON) bash .ci/test-cuda12

test-keys:
	PYTHON=$(PYTHON) bash .ci/test-keys

test-arm:
	PYTHON=$(PYTHON) bash .ci/test-arm

test-wine:
	PYTHON=$(PYTHON) bash .ci/test-wine

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lint-workflows: build/actionlint/bin/actionlint .venv/installed
	$(BIN)/python .ci/action-as-workflow.py >build/action.yml
	PATH="$(CURDIR)/build/actionlint/bin:$$PATH" actionlint .github/workflows/*.yml build/action.yml

build/actionlint/bin/actionlint:
	micromamba create -y -q -p "$(CURDIR)/build/actionlint" -c conda-forge actionlint shellcheck

bench: .venv/installed
	$(BIN)/python benchmarks/speed
	$(BIN)/python benchmarks/kernels

bench-libraries: .venv/installed-bench
	$(BIN)/python benchmarks/libraries

# API errors are not reported, because tests provoke them on purpose. Backtraces of the host are
# off, because they would keep Python's objects alive.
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
	rm -rf .venv build dist *.egg-info

# The targets share one environment. Each of these files records that some extras are in it.
.venv/installed: EXTRAS := link,vulkan,remote,aws,gcp,azure,freeze,test,test-reports,test-servers,test-triton,lint
.venv/installed-demo: EXTRAS := cuda
.venv/installed-docs: EXTRAS := docs
.venv/installed-bench: EXTRAS := bench-libraries
.venv/installed $(addprefix .venv/installed-,demo docs bench): pyproject.toml setup.py $(wildcard native/*)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[$(EXTRAS)]'
	touch $@
