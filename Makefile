# Needs Python 3.11 to 3.14, and takes the newest that it finds. PYTHON picks another, VENV the environment's folder.
VENV ?= .venv
BIN = $(VENV)/bin
MINORS ?= 14 13 12 11

# $(call python,MINORS) is the first of those versions on PATH or in pyenv.
python = $(shell for minor in $(1); do \
	for name in python3.$$minor python3 python "$${PYENV_ROOT:-$$HOME/.pyenv}"/versions/3.$$minor.*/bin/python; do \
	"$$name" -c "import sys, ensurepip; sys.exit(sys.version_info[:2] != (3, $$minor))" 2>/dev/null \
	&& echo "$$name" && exit; done; done)
PYTHON ?= $(or $(call python,$(MINORS)),python3)

# $(call install,FOLDER,ARGUMENTS). uv is many times faster, but only pip reads pip's own settings, such as a mirror.
install = { $(1)/bin/python -m pip install --disable-pip-version-check --quiet -c constraints.txt uv \
	&& $(1)/bin/uv pip install --python $(1)/bin/python $(2); } \
	|| $(1)/bin/python -m pip install --disable-pip-version-check $(2)

FOR_USE = $(VENV)/.installed-for-use
FOR_DEVELOPMENT = $(VENV)/.installed-for-development

.PHONY: run test test-slow test-live test-cluster lint studio bench bench-cluster

run: $(FOR_USE)
	$(BIN)/graphtroupe

# Some only: make test TESTS=tests/library
test: $(FOR_DEVELOPMENT)
	$(BIN)/pytest -m "not slow" -n auto --maxprocesses 4 $(TESTS)

# One at a time, because a model and a browser starve each other of cores.
test-slow: $(FOR_DEVELOPMENT)
	$(BIN)/pytest -m slow $(TESTS)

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
	$(call install,$(ADK_VENV),--quiet -r $<)
	@touch $@

# The server needs Python 3.12 or later, so it gets an environment of its own. SERVER_PYTHON picks one.
SERVER_VENV ?= .venv-server
FOR_SERVER = $(SERVER_VENV)/.installed
SERVER_PYTHON ?= $(call python,$(filter-out 11,$(MINORS)))

test-cluster: $(FOR_SERVER)
	$(SERVER_VENV)/bin/pytest -m cluster tests/cluster

bench-cluster: $(FOR_SERVER)
	$(SERVER_VENV)/bin/python -m benchmarks.cluster_load

$(FOR_SERVER): EXTRAS = adk,server,sandbox
$(FOR_SERVER): pyproject.toml constraints.txt | $(SERVER_VENV)/bin/pip
	$(call install,$(SERVER_VENV),-c constraints.txt -e ".[$(EXTRAS)]" pytest)
	@touch $@

$(SERVER_VENV)/bin/pip:
	@test -n "$(SERVER_PYTHON)" || { \
		echo "The server needs Python 3.12 to 3.14, and none is on PATH or in pyenv." \
			"Install one, or name it: make SERVER_PYTHON=/path/to/python3.12" >&2; exit 1; }
	"$(SERVER_PYTHON)" -m venv $(SERVER_VENV)

$(FOR_USE): EXTRAS = ocr,mcp,postgres,sandbox
$(FOR_DEVELOPMENT): EXTRAS = dev
$(FOR_USE) $(FOR_DEVELOPMENT): pyproject.toml constraints.txt | $(BIN)/pip
	$(call install,$(VENV),-c constraints.txt -e ".[$(EXTRAS)]")
	@touch $(FOR_USE) $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' 2>/dev/null || { \
		echo "graphtroupe needs Python 3.11 to 3.14, but $(PYTHON) is $$($(PYTHON) -V 2>&1 | grep ^Python || echo missing)." \
			"Install one of those, or name it: make PYTHON=/path/to/python3.13" >&2; exit 1; }
	@$(PYTHON) -m venv $(VENV) || { \
		echo "Could not create $(VENV). On Debian or Ubuntu, install python3-venv and try again." >&2; exit 1; }
