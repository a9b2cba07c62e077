PYTHON ?= python3.15
PEER_PYTHON ?= python3.14
BIN := .venv/bin
INSTALL := install --quiet --only-binary :all:

.PHONY: run test lint bench bench-quick

run: .venv/.installed
	$(BIN)/logitflow train

test: .venv/.installed-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal $(PYTEST_ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench-quick: .venv/.installed-bench
	$(BIN)/python benchmarks/headline.py

bench: .venv/.installed-bench .venv-peers/.installed
	$(BIN)/python benchmarks/fits.py
	$(BIN)/python benchmarks/commands.py
	$(BIN)/python benchmarks/scoring.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/accuracy.py
	$(if $(HARD_TABLES),$(BIN)/python benchmarks/hard_tables.py $(HARD_TABLES))
	$(BIN)/python benchmarks/estimator.py
	$(BIN)/python benchmarks/intervals.py
	$(BIN)/python benchmarks/large.py
	$(BIN)/python benchmarks/forward.py
	$(BIN)/python benchmarks/database.py
	$(BIN)/python benchmarks/batch_scoring.py
	$(BIN)/python benchmarks/export.py
	$(BIN)/python benchmarks/monitoring.py
	$(BIN)/python benchmarks/dashboard.py
	$(BIN)/python benchmarks/soak.py
	$(BIN)/python benchmarks/gate.py
	$(BIN)/python benchmarks/gate.py 300 3000 --dated
	$(BIN)/python benchmarks/gate.py safety

.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear .venv

.venv/.installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(BIN)/pip $(INSTALL) --constraint constraints.txt --editable .
	touch $@

.venv/.installed-%: .venv/.installed
	$(BIN)/pip $(INSTALL) --constraint constraints.txt --editable ".[$*]"
	touch $@

.venv-peers/.installed: pyproject.toml constraints.txt
	$(PEER_PYTHON) -m venv .venv-peers
	grep -Ev '^(protobuf|scipy)==' constraints.txt > .venv-peers/constraints.txt
	.venv-peers/bin/pip $(INSTALL) --constraint .venv-peers/constraints.txt --group peers
	touch $@
