PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-jobs test-gpu lint dist

demo: $(VENV)/ready ## Train the example on two bound ranks
	$(BIN)/rankbind run --per-node 2 --device cpu $(BIN)/python examples/ddp.py

# Tests spend much of their time waiting, so these counts of workers suit even two cores.
# tests/support/admission.py holds back a real job while the CPUs are busy.
test: $(VENV)/quick ## The tests that need only Python
	$(BIN)/pytest -q -n 5 $(or $(TESTS),tests/quick)

test-jobs: $(VENV)/ready ## The rest. Those that lack root, a launcher or a framework skip, and say why
	tests/lab/with_quick_imports $(VENV) \
		$(BIN)/pytest -q -n 7 --dist loadgroup --ignore tests/quick $(TESTS)

test-gpu: ## On real GPUs if PYTHON's torch can use any, else on the emulator. It installs nothing
	$(PYTHON) tools/test_gpu.py $(TESTS)

lint: $(VENV)/ready
	$(BIN)/pip install -q -e '.[lint]'
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

dist: $(VENV)/ready ## The wheel, the sdist and the single-file rankbind.pyz
	$(BIN)/python -m build
	$(BIN)/python tools/build_pyz.py dist/rankbind.pyz

# By its real name, since in the tests' containers /usr/bin/python3 is another Python.
# An existing environment is kept, as making it again with another PYTHON would mix the two.
$(VENV)/quick: pyproject.toml
	test -x $(BIN)/python || "$$($(PYTHON) -c 'import os, sys; print(os.path.realpath(sys.executable))')" -m venv $(VENV)
	$(BIN)/pip install -q -e '.[quick-test,stacks]'
	touch $@

$(VENV)/ready: $(VENV)/quick
	$(BIN)/pip install -q -e '.[test]'
	touch $@
