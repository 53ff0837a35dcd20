PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bench

demo: .venv/.core
	$(BIN)/neyman demo

test: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile

bench: .venv/.test
	benchmarks/peers/install.sh benchmarks/.peers
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/hard.py
	$(BIN)/python benchmarks/particles.py --peer benchmarks/.peers/ga/bin/python
	$(BIN)/python benchmarks/information.py benchmarks/.peers/tasks --peer benchmarks/.peers/bmi/bin/python --seed 1 --infonce

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/.test: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[test]'
	touch $@
