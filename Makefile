# make run      start a namespace; ARGS go to `trunkline serve`
# make test     run the tests that need only Python; ARGS go to pytest
# make suites   run the live tests of Microsoft's Python and Go SDKs; see docs/tested.md
# make lint     check style, imports, and types on Linux, Windows and macOS
# make dev      switch .venv to an editable, uncompiled install; delete .venv to switch back
# make pins     bring requirements-dev.txt in line with pyproject.toml; ARGS=--upgrade renews it

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
PINS := requirements-dev.txt
# Folders too, because a deleted file shows only in its folder's time.
SOURCES := $(shell find src/trunkline -name __pycache__ -prune -o -print)
INSTALL := $(VENV)/$(if $(wildcard $(VENV)/.editable),.editable,.installed)

.PHONY: run test suites lint dev pins install tools
.NOTPARALLEL:

run: install
	@$(BIN)/trunkline serve $(ARGS)

# Most tests wait more than they compute, so six workers suit even two cores. They share the
# bytecode of the tests, which takes longer to make than to load.
test: tools install
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest -n 6 --dist worksteal -m "not servers" $(ARGS)

suites: tools install
	$(BIN)/python -m tests.sdk_suites.python
	$(BIN)/python -m tests.sdk_suites.go

lint: tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin
	PYTHONPATH=src $(BIN)/lint-imports

dev: tools $(VENV)/.editable

pins: $(VENV)/pyvenv.cfg
	$(PIP) install uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--quiet --no-annotate --custom-compile-command "make pins" --output-file $(PINS) $(ARGS)

install: $(INSTALL)
tools: $(VENV)/.tools

$(VENV)/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"Trunkline needs Python 3.11 or later. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(VENV)/.tools: $(PINS) $(VENV)/pyvenv.cfg
	$(PIP) install --no-deps --requirement $(PINS)
	@touch $@

# The stamp bears the time at which the build began, so that an edit made meanwhile is noticed.
$(VENV)/.installed: $(SOURCES) pyproject.toml setup.py $(PINS) $(VENV)/pyvenv.cfg
	@echo "Building Trunkline and installing it in $(VENV). This can take a few minutes."
	@touch $@.new
	@rm -rf $(VENV)/wheel
	@$(PIP) wheel --no-deps --wheel-dir $(VENV)/wheel .
	@$(PIP) install --no-deps --force-reinstall $(VENV)/wheel/*.whl
	@$(PIP) install --constraint $(PINS) "$$(echo $(VENV)/wheel/*.whl)[client]"
	@mv $@.new $@

$(VENV)/.editable: pyproject.toml $(PINS) $(VENV)/pyvenv.cfg
	$(PIP) install --constraint $(PINS) --editable .
	@touch $@
