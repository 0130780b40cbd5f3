PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
# What `make run` needs: the core, torch and JAX.
RUNNABLE := .venv/runnable
PIP := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
# pip compiles on one core. Some packages hold files for a later Python, which do not compile.
COMPILE := $(BIN)/python -m compileall -qq -j0 .venv/lib xbench adapters || true

.PHONY: run test test-full test-gpu check docs reports install

run: $(RUNNABLE)
	$(BIN)/xbench run suites/cifar10.yaml --framework torch,jax

# One more than CI has cores, as many tests wait for other processes.
PYTEST := $(BIN)/pytest -n 3 --dist worksteal

test: $(INSTALLED)
	$(PYTEST) -m "not slow and not gpu"

test-full: $(INSTALLED)
	$(PYTEST) -m slow

# It adds only the test tools, so the GPU builds in .venv stay as they are.
test-gpu: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable . pytest pytest-xdist hypothesis
	$(BIN)/pytest tests/gpu -rs -m "not slow" -n 3 -k conforms
	$(BIN)/pytest tests/gpu -rs -m "not slow" -k "not conforms"

check: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/python scripts/generate_docs.py

install: $(INSTALLED)

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(RUNNABLE): pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[torch,jax]"
	$(COMPILE)
	touch $@

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[all]"
	$(PIP) "mlx[cpu]" || echo "MLX has no wheel for this system, so its tests will be skipped."
	$(COMPILE)
	touch $(RUNNABLE) $@

# The examples under reports/. They take about 25 minutes on two cores.
EXAMPLES := reports/examples
OLD_JAX := /tmp/xbench-old-jax
reports: $(INSTALLED)
	$(BIN)/xbench run cifar10 --framework torch,jax,tensorflow --output $(EXAMPLES)/cifar10.json
	$(BIN)/xbench run resnet50 --batch 8 --framework torch,jax --output $(EXAMPLES)/resnet50.json
	$(BIN)/xbench run transformer_block --framework torch,jax --output $(EXAMPLES)/transformer_block.json
	$(BIN)/xbench run feed --only alone,classifier --framework torch,jax --output $(EXAMPLES)/feed.json
	$(BIN)/xbench run resnet18 --inference --batch 8 --framework torch,jax,tensorflow,onnxruntime --output $(EXAMPLES)/inference.json
	$(BIN)/xbench run llm_serving --framework torch,jax,onnxruntime --latency 300 --output $(EXAMPLES)/llm_serving.json
	$(BIN)/python -m benchmarks.runtimes.exports reports all resnet18
	sed 's|$(CURDIR)|.|g' reports/resnet18.json > $(EXAMPLES)/runtimes.json
	$(PYTHON) -m venv $(OLD_JAX) && $(OLD_JAX)/bin/python -m pip install --quiet . "jax==0.7.2"
	$(BIN)/xbench run cifar10 --framework jax:python=$(OLD_JAX):label=jax-0.7,jax:label=jax-0.10 --rounds 10 --output $(EXAMPLES)/jax_releases.json
	$(BIN)/xbench bisect cifar10 --framework jax --layer pool1 --phase forward --package jax --from 0.7.0 --to 0.10.2 --output $(EXAMPLES)/jax_bisect.json
	for result in $(EXAMPLES)/*.json; do $(BIN)/xbench report $$result --output $${result%.json}.html || exit; done
	$(BIN)/xbench report $(EXAMPLES)/cifar10.json --chart times --output $(EXAMPLES)/cifar10.png
