PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: run test check docs reports install

run: $(INSTALLED)
	$(BIN)/xbench run suites/cifar10.yaml --framework torch,jax

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist worksteal

check: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/python scripts/generate_docs.py

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[all]"
	touch $@

# The examples under reports/. They take about a quarter of an hour on two cores.
EXAMPLES := reports/examples
reports: $(INSTALLED)
	$(BIN)/xbench run cifar10 --framework torch,jax,tensorflow --output $(EXAMPLES)/cifar10.json
	$(BIN)/xbench run resnet50 --batch 8 --framework torch,jax --output $(EXAMPLES)/resnet50.json
	$(BIN)/xbench run transformer_block --framework torch,jax --output $(EXAMPLES)/transformer_block.json
	$(BIN)/xbench run feed --only alone,classifier --framework torch,jax --output $(EXAMPLES)/feed.json
	for result in $(EXAMPLES)/*.json; do $(BIN)/xbench report $$result --output $${result%.json}.html || exit; done
	$(BIN)/xbench report $(EXAMPLES)/cifar10.json --chart times --output $(EXAMPLES)/cifar10.png
