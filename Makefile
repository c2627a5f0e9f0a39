PYTHON ?= python3
BIN := .venv/bin
# Wheels only, so that nothing compiles for minutes in silence. Where one is lacking, `make demo WHEELS=` builds it aloud.
WHEELS ?= --quiet --only-binary :all:
INSTALL := $(BIN)/python -m pip install $(WHEELS) --constraint constraints.txt

.PHONY: demo test lint faults mutations installs docs wire bench scale interfaces accuracy experiments

demo: .venv/.product
	@$(BIN)/run-party demo

# Tests start hundreds of processes, so the code is compiled first, and they often wait, so there are three.
test: lint
	$(BIN)/python -m compileall -q run_party.py blindjoin runtime protocols tests
	$(BIN)/pytest --numprocesses=3 --dist=loadfile

# Python 3.15 needs a later numpy, whose type stubs differ from those that the code is checked against.
lint: .venv/.everything
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	if $(BIN)/python -c 'import sys; sys.exit(sys.version_info >= (3, 15))'; then $(BIN)/mypy; fi
	$(BIN)/lint-imports

# Every fault at every step, the long load tests, and long runs of updates and models. `make test` runs a sample.
faults: .venv/.everything
	$(BIN)/pytest --numprocesses=4 --dist=worksteal tests/faults --whole
	$(BIN)/pytest --numprocesses=2 --dist=loadfile tests/updates/test_sequences.py tests/train/test_providers.py --whole

# Each shuffle, mask and noise is taken out in turn, and a test must notice.
mutations: .venv/.everything
	$(BIN)/pytest --numprocesses=2 tests/mutations --whole

installs: .venv/.everything
	$(INSTALL) uv
	$(BIN)/pytest tests/install --whole

docs: .venv/.everything
	$(BIN)/python -m docs.generate

wire: .venv/.everything
	$(BIN)/python -m tests.wire.transcript

bench: .venv/.everything
	$(INSTALL) uv
	$(BIN)/python -m benchmarks.peers

scale: .venv/.everything
	$(BIN)/python -m benchmarks.targets

interfaces: .venv/.everything
	$(BIN)/python -m benchmarks.interfaces

accuracy: .venv/.everything
	$(INSTALL) uv
	$(BIN)/python -m benchmarks.accuracy

experiments: .venv/.everything
	for file in configs/experiments/*.yaml; do $(BIN)/run-party experiment $$file || exit; done

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[fast]'
	@touch $@

.venv/.everything: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[fast,plot,ray,test]'
	@touch $@ .venv/.product
