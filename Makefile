PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint peer parity

demo: .venv/.installed
	$(BIN)/gloam demo

test: .venv/.installed peer
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

peer: .peer/.installed

parity: .venv/.installed peer
	$(BIN)/python -m tools.parity $(DATA)

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-cache-dir --editable ".[all,dev]"
	touch $@

.peer/.installed: tools/peer-requirements.txt | .venv/.installed
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target .peer -r $<
	touch $@
