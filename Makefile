# TORCH pins PyTorch before anything else is installed, as in: make demo TORCH=torch==2.16.0
TORCH ?=
STUDY ?=
VENV := .venv
READY := $(VENV)/.ready
REMSCALE := $(VENV)/bin/remscale
PATENTS := $(or $(STUDY),work/patents/study.toml)
LAYERS := pipeline features model data_specs
TRAINING := torch numpy numba pyarrow scipy sklearn matplotlib rich typer
CHECKED := remscale $(LAYERS) tests benchmarks

# The four layers install under remscale/. This lays them out so in a folder, without installing.
link = rm -rf $(1)/remscale && mkdir -p $(1)/remscale && ln -s $(foreach path,$(filter-out %__pycache__,$(wildcard remscale/*)) $(LAYERS),../../../$(path)) $(1)/remscale/

.PHONY: demo patents refresh train test test-all lint bench paper

demo: $(READY)
	$(REMSCALE) $(if $(STUDY),run "$(STUDY)",demo work/demo)

patents: $(READY)
	$(REMSCALE) download "$(PATENTS)"
	$(REMSCALE) run "$(PATENTS)" --preview
	$(REMSCALE) report "$(PATENTS)"

refresh: $(READY)
	$(REMSCALE) download "$(PATENTS)" --if-managed
	$(REMSCALE) run "$(PATENTS)"

# With PYTHON=python3, the host's own libraries are used and nothing is installed. ARGS go to `remscale fit`.
train: $(if $(PYTHON),,$(READY))
	@test -n "$(SHARDS)$(STUDY)" || { echo "Name the shards: make train SHARDS=dir"; exit 2; }
	@$(or $(PYTHON),$(VENV)/bin/python) -c 'import importlib.util as u, sys; m = [n for n in sys.argv[1:] if not u.find_spec(n)]; sys.exit("Training needs these modules: " + " ".join(m) if m else 0)' $(TRAINING)
	@$(call link,build/train)
	PYTHONSAFEPATH=1 PYTHONPATH="build/train$${PYTHONPATH:+:$$PYTHONPATH}" $(or $(PYTHON),$(VENV)/bin/python) -m remscale fit "$(or $(SHARDS),$(STUDY))" $(if $(OUT_DIR),--out "$(OUT_DIR)") $(ARGS)

# Two processes share the cores, so idle threads must sleep. Only test-all runs the long tests.
test test-all: $(READY)
	OMP_WAIT_POLICY=PASSIVE OPENBLAS_NUM_THREADS=1 $(VENV)/bin/pytest -q -n 2 --dist worksteal $(if $(filter test,$@),-m 'not slow')

lint: $(READY)
	$(VENV)/bin/ruff check $(CHECKED)
	$(VENV)/bin/ruff format --check $(CHECKED)
	@$(call link,build/types)
	cd build/types && ../../$(VENV)/bin/mypy --config-file ../../pyproject.toml -p remscale

# BENCH names modules of benchmarks/; ARGS=--quick makes them small.
BENCH ?= patents embedding training gpu mgcv networks shapes real_data patent_studies butts hyperevents node_effects
bench: $(READY)
	$(foreach name,$(BENCH),$(VENV)/bin/python -m benchmarks.$(name) $(ARGS) &&) true

paper: $(READY)
	$(VENV)/bin/python -m benchmarks.paper_dream $(ARGS)
	$(VENV)/bin/python -m benchmarks.paper_vu $(ARGS)

$(READY): pyproject.toml
	python3 -m venv $(VENV)
	$(if $(TORCH),$(VENV)/bin/pip install --quiet "$(TORCH)")
	$(VENV)/bin/pip install --quiet --editable ".[dev]"
	touch $@
