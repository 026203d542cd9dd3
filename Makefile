# TORCH pins PyTorch before anything else is installed, as in: make demo TORCH=torch==2.13.0
TORCH ?=
VENV := .venv
READY := $(VENV)/.ready
SOURCE := remscale pipeline features model data_specs

.PHONY: test lint

$(READY): pyproject.toml
	python3 -m venv $(VENV)
	$(if $(TORCH),$(VENV)/bin/pip install --quiet "$(TORCH)")
	$(VENV)/bin/pip install --quiet --editable ".[dev]"
	touch $@

test: $(READY)
	$(VENV)/bin/pytest -q -n 2

lint: $(READY)
	$(VENV)/bin/ruff check $(SOURCE) tests benchmarks
	$(VENV)/bin/ruff format --check $(SOURCE) tests benchmarks
	rm -rf build/types/remscale && mkdir -p build/types/remscale
	ln -sfr remscale/* pipeline features model data_specs build/types/remscale/
	cd build/types && ../../$(VENV)/bin/mypy --config-file ../../pyproject.toml -p remscale
