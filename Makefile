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

PYTEST := $(BIN)/pytest --dist worksteal

test: $(INSTALLED)
	$(PYTEST) -n 2 -m "not slow and not gpu"

# One more process than CI has cores, as many slow tests wait for other processes.
test-full: $(INSTALLED)
	$(PYTEST) -n 3 -m slow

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

# The examples under reports/, and the README's picture of one. They take about 8 minutes on two cores.
EXAMPLES := reports/examples
reports: $(INSTALLED)
	$(BIN)/xbench run cifar10 --framework torch,jax,tensorflow --output $(EXAMPLES)/cifar10.json
	$(BIN)/xbench run transformer_block --framework torch,jax --output $(EXAMPLES)/transformer_block.json
	$(BIN)/python -m benchmarks.runtimes.exports reports all resnet18
	sed 's|$(CURDIR)|.|g' reports/resnet18.json > $(EXAMPLES)/runtimes.json
	for result in $(EXAMPLES)/*.json; do $(BIN)/xbench report $$result --output $${result%.json}.html || exit; done
	chromium --headless --no-sandbox --hide-scrollbars --window-size=1280,790 --screenshot=docs/report.png $(EXAMPLES)/cifar10.html
