VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin

.PHONY: demo test lint peer parity

demo: .venv/.installed
	$(BIN)/gloam demo

test: .venv/.installed peer
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

peer: .peer/.installed

parity: .venv/.installed peer
	$(BIN)/python -m tools.parity $(DATA)

.venv/.installed: pyproject.toml .python-version
	@$(PYTHON) -c '' 2> /dev/null || { \
	    echo "This needs Python $(VERSION), and '$(PYTHON)' does not run. Get it with 'uv python install $(VERSION)'"; \
	    echo "or from python.org, or name yours: make PYTHON=/path/to/python"; exit 1; }
	@$(BIN)/python -V 2> /dev/null | grep -qF ' $(VERSION).' || $(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --no-cache-dir --editable ".[all,dev]"
	touch $@

.peer/.installed: tools/peer-requirements.txt .python-version | .venv/.installed
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target .peer -r $<
	touch $@
