# Needs Python 3.11 or later. PYTHON picks the interpreter, VENV the environment's folder.
VENV ?= .venv
BIN = $(VENV)/bin
NEW_ENOUGH = -c 'import sys; sys.exit(sys.version_info < (3, 11))'
PYTHON ?= $(shell for name in python3 python3.13 python3.12 python3.11 python; do \
	$$name $(NEW_ENOUGH) 2>/dev/null && echo $$name && exit; done; echo python3)

FOR_USE = $(VENV)/.installed-for-use
FOR_DEVELOPMENT = $(VENV)/.installed-for-development

.PHONY: run test test-live test-cluster lint studio bench bench-cluster

run: $(FOR_USE)
	$(BIN)/graphtroupe

# The slow tests run one at a time, because a model and a browser starve each other of cores.
test: $(FOR_DEVELOPMENT)
	$(BIN)/pytest -m "not slow" -n auto --maxprocesses 4
	$(BIN)/pytest -m slow

test-live: $(FOR_DEVELOPMENT)
	$(BIN)/pytest -m live

lint: $(FOR_DEVELOPMENT)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

studio: $(FOR_DEVELOPMENT)
	LANGGRAPH_CLI_NO_ANALYTICS=1 LANGGRAPH_NO_VERSION_CHECK=true $(BIN)/langgraph dev

# One part: make bench PARTS=turns. ADK gets an environment of its own.
ADK_VENV ?= .venv-adk
bench: $(FOR_USE) $(ADK_VENV)/.installed
	$(BIN)/python -m benchmarks.compare --adk $(ADK_VENV) $(PARTS)

$(ADK_VENV)/.installed: benchmarks/compare/adk-requirements.txt | $(BIN)/pip
	$(BIN)/python -m venv $(ADK_VENV)
	$(ADK_VENV)/bin/python -m pip install --disable-pip-version-check --quiet -r $<
	@touch $@

# The server needs Python 3.12 or later, so it gets an environment of its own. SERVER_PYTHON picks one.
SERVER_VENV ?= .venv-server
FOR_SERVER = $(SERVER_VENV)/.installed
SERVER_PYTHON ?= $(shell for name in $(PYTHON) python3.13 python3.12 \
	"$${PYENV_ROOT:-$$HOME/.pyenv}"/versions/3.*/bin/python; do \
	"$$name" -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null && echo "$$name" && exit; done)

test-cluster: $(FOR_SERVER)
	$(SERVER_VENV)/bin/pytest -m cluster tests/cluster

bench-cluster: $(FOR_SERVER)
	$(SERVER_VENV)/bin/python -m benchmarks.cluster_load

$(FOR_SERVER): pyproject.toml constraints.txt | $(SERVER_VENV)/bin/pip
	$(SERVER_VENV)/bin/python -m pip install --disable-pip-version-check -c constraints.txt -e ".[server]" pytest
	@touch $@

$(SERVER_VENV)/bin/pip:
	@test -n "$(SERVER_PYTHON)" || { \
		echo "The server needs Python 3.12 or later, and none is on PATH or in pyenv." \
			"Install one, or name it: make SERVER_PYTHON=/path/to/python3.12" >&2; exit 1; }
	"$(SERVER_PYTHON)" -m venv $(SERVER_VENV)

$(FOR_USE): EXTRAS = ocr,mcp,postgres
$(FOR_DEVELOPMENT): EXTRAS = dev
$(FOR_USE) $(FOR_DEVELOPMENT): pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python -m pip install --disable-pip-version-check -c constraints.txt -e ".[$(EXTRAS)]"
	@touch $(FOR_USE) $@

$(BIN)/pip:
	@$(PYTHON) $(NEW_ENOUGH) 2>/dev/null || { \
		echo "graphtroupe needs Python 3.11 or later, but $(PYTHON) is $$($(PYTHON) -V 2>&1 | grep ^Python || echo missing)." \
			"Install a newer one, or name it: make PYTHON=/path/to/python3.11" >&2; exit 1; }
	@$(PYTHON) -m venv $(VENV) || { \
		echo "Could not create $(VENV). On Debian or Ubuntu, install python3-venv and try again." >&2; exit 1; }
