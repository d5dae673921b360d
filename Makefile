# A target sets up what it needs in $(VENV), from the versions pinned in constraints.txt, unless it says otherwise.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: run test test-rest test-install test-oldest test-newest lint docs soak bench results

run: $(VENV)/.core
	$(BIN)/border-hydra experiment=dqn_cartpole $(ARGS)

# Under PYTHONDONTWRITEBYTECODE, each process that a test starts would otherwise compile the source anew.
PYTEST := $(BIN)/python -m compileall -q src && OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

test: $(VENV)/.dev
	$(PYTEST) $(ARGS)

# Stable-Baselines3 comes first, or the two workers would both install it.
test-rest: $(VENV)/.dev
	$(BIN)/python -c "from benchmarks.peers import install; install('sb3')"
	$(PYTEST) -m slow $(ARGS)

# What a user gets: the wheel in a new venv, with its stock pip and no pins, run away from this folder.
test-install:
	set -e; folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; \
	$(PYTHON) -m venv "$$folder/venv"; unset PYTHONPATH; PATH="$$folder/venv/bin:$$PATH"; \
	pip wheel --quiet --no-deps --wheel-dir "$$folder" .; cd "$$folder"; \
	pip install --quiet torch==2.13.0; \
	pip install --quiet "$$(echo border_hydra-*.whl)[joblib]"; \
	pip check; \
	border-hydra -m debug=default logger=wandb logger.mode=offline seed=0,1 hydra.sweep.dir=sweep \
		hydra/launcher=joblib hydra.launcher.n_jobs=2; \
	border-hydra eval sweep/1 --episodes 1

# The quick tier with the oldest or the newest versions that pyproject.toml allows. pip cannot choose the oldest.
RESOLUTION_oldest := lowest-direct
RESOLUTION_newest := highest

test-oldest test-newest: test-%:
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet uv
	.venv-$*/bin/uv pip install --quiet --python .venv-$* --compile-bytecode --upgrade --resolution $(RESOLUTION_$*) \
		--editable '.[dev]'
	OMP_NUM_THREADS=1 .venv-$*/bin/pytest -n 2 --dist loadfile $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The manual, as site/index.html. A dead link, or a key with no description, fails it.
docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict

soak: $(VENV)/.dev
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.training.soak $(ARGS)

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks.speed $(ARGS)

results: $(VENV)/.dev
	$(BIN)/python -m benchmarks.results $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) torch==2.13.0
	$(INSTALL) --editable .
	touch $@

$(VENV)/.docs: $(VENV)/.core
	$(INSTALL) --editable '.[docs]'
	touch $@

$(VENV)/.dev: $(VENV)/.core
	$(INSTALL) --editable '.[dev]'
	$(BIN)/python -m pip check
	touch $@
