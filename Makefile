PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-gpu lint dist

demo: $(VENV)/ready ## Train the example on two bound ranks
	$(BIN)/rankbind run --per-node 2 --device cpu $(BIN)/python examples/ddp.py

# Tests mostly wait for launchers, so three workers suit even two cores.
test: $(VENV)/ready ## Tests that lack root, a launcher or a framework skip, and say why
	$(BIN)/pytest -q -n 3 --dist loadgroup $(TESTS)

test-gpu: ## On one GPU or more, with the torch that PYTHON has. It installs nothing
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

$(VENV)/ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e '.[test]'
	touch $@
