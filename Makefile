PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test thorough quick gpu pretend-card lint schema install

demo: install
	$(BIN)/diffsweep run spaces/demo.yaml

test: install
	$(BIN)/pytest -n 2 --dist worksteal -m "not thorough"

thorough: install
	$(BIN)/pytest -n 2 --dist worksteal -m thorough

quick: install
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

gpu: install
	$(BIN)/python -m benchmarks.on_a_card

pretend-card: install
	$(BIN)/python -m tests.support.pretend_card pytest tests/trainable/training/on_the_pretend_card.py

schema: install
	$(BIN)/python docs/make_schema.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
