BIN := .venv/bin
UV := .uv/bin/uv

.PHONY: help install setup demo test slow course docs lint bench validate windows wheel lowest clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / {printf "  %-9s %s\n", $$1, $$2}' Makefile

install: .venv/installed ## Create .venv with stanflow and its development tools

# uv finds Python 3.12 by itself. The version file is for it, so its own Python is sought outside.
$(UV):
	cd / && python3 -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet uv

.venv/installed: pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing .venv
	$(UV) pip install --quiet --python .venv --compile-bytecode --editable '.[dev]'
	touch $@

setup: install ## Install CmdStan and its compiler, unless there is one already
	@$(BIN)/python -m compileall -q stanflow
	@$(BIN)/stanflow setup

demo: setup ## Fit three library models and write their reports to out/
	@for name in beta_binomial bike_regression hierarchical_normal; do \
		$(BIN)/stanflow run $$name -o out/$$name || exit; echo; done
	@echo Reports:
	@for name in beta_binomial bike_regression hierarchical_normal; do \
		echo "  $(CURDIR)/out/$$name/report.html"; done

test: setup ## Run the quick tests
	$(BIN)/pytest -q -n auto -m 'not slow and not validate'

slow: setup ## Run the tests that take over two seconds each
	$(BIN)/pytest -q -n auto -m 'slow and not validate'

course: setup ## Reproduce the course examples in out/course
	$(BIN)/stanflow course -o out/course

docs: install ## Build the manual as a site in out/docs
	$(BIN)/mkdocs build

lint: install ## Check style, types and the import order
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup ## Time stanflow beside hand-written scripts
	$(BIN)/python benchmarks/report.py
	$(BIN)/python benchmarks/watch.py
	$(BIN)/python benchmarks/features.py
	$(BIN)/python benchmarks/methods.py
	$(BIN)/python benchmarks/effects.py
	$(BIN)/python benchmarks/power.py

validate: setup windows ## Run the long statistical studies, the differential tests and `make windows`
	$(BIN)/pytest -q -n auto -m validate

windows: install ## Run the README's example and the course with a Windows Python, under Wine
	UV="$(CURDIR)/$(UV)" bash .ci/windows

wheel: setup ## Build the wheel, install it elsewhere, and run it there
	UV="$(CURDIR)/$(UV)" bash .ci/wheel

lowest: setup ## Run the main job and the tests with each dependency at its lowest version
	UV="$(CURDIR)/$(UV)" bash .ci/lowest

clean: ## Remove environments, caches and outputs; the toolchain stays
	rm -rf .venv .uv out dist .*_cache .hypothesis
	find . -name __pycache__ -prune -exec rm -r {} +
