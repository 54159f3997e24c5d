PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test quick lint oldest newest bench

demo: .venv/base
	$(BIN)/headrace demo

test: .venv/dev
	$(BIN)/python -m pytest --numprocesses=auto $(PYTEST_ARGS)

# Only the tests that need no server, and are fast.
quick: .venv/dev
	$(BIN)/python -m pytest --numprocesses=auto --quick $(PYTEST_ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python
	$(BIN)/pyright --pythonpath $(BIN)/python --pythonplatform Windows
	$(BIN)/lint-imports

# These two need micromamba, for the servers. MySQL stands in for MariaDB.
SERVERS = HEADRACE_TEST_POSTGRESQL=$(CURDIR)/.servers/$@-postgresql/bin \
  HEADRACE_TEST_MYSQL=$(CURDIR)/.servers/$@-mysql/bin
DATABASE_TESTS = --numprocesses=auto -m database -k "not (firebird or second_day or by_bytes)" \
  $(PYTEST_ARGS) tests/versions \
  $(addprefix tests/components/,databases sql steps quality store files/test_drop_folders.py)
# With the quick tests, these reach every library.
LIBRARY_TESTS = tests/controllers/web/test_api.py tests/controllers/running/test_monitor.py \
  tests/controllers/web/dashboard/test_dashboard_pages.py tests/components/files/test_filesystems.py \
  tests/components/queues/test_queue_contract.py
LOWEST = .venv-lowest/bin/python -m pytest

# The oldest servers that the manual claims, and the lowest libraries that pyproject.toml allows.
oldest: .venv-lowest/dev .servers/oldest
	$(SERVERS) $(LOWEST) $(DATABASE_TESTS)
	$(LOWEST) --numprocesses=auto --quick
	$(LOWEST) --numprocesses=auto -m "not database" $(PYTEST_ARGS) $(LIBRARY_TESTS)

newest: .venv/dev .servers/newest
	$(SERVERS) $(BIN)/python -m pytest $(DATABASE_TESTS)

# One area alone: make bench AREAS=imports
AREAS ?= imports feed drops delivery delivery.cursor quality service dashboard workers
bench: .venv/bench .venv-peer/peers
	for area in $(AREAS); do \
	  PEER_PYTHON=$(CURDIR)/.venv-peer/bin/python $(BIN)/python -m benchmarks.$$area || exit; \
	done

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/dev .venv/bench: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$(@F)]"
	touch $@

.venv-lowest/dev: pyproject.toml
	$(PYTHON) -m venv .venv-lowest
	$(PYTHON) .ci/lowest.py > .venv-lowest/constraints.txt
	.venv-lowest/bin/python -m pip install --quiet --editable ".[dev]" \
	  --constraint .venv-lowest/constraints.txt
	touch $@

.servers/oldest: POSTGRESQL := =12
.servers/oldest: MYSQL := =8.0.19
.servers/oldest .servers/newest:
	micromamba create -qy -c conda-forge -p $(CURDIR)/$@-postgresql postgresql$(POSTGRESQL) tzdata
	micromamba create -qy -c conda-forge -p $(CURDIR)/$@-mysql mysql-server$(MYSQL)
	touch $@

# The peers get an environment of their own, so that neither side pays for the other's libraries.
.venv-peer/peers:
	$(PYTHON) -m venv .venv-peer
	.venv-peer/bin/python -m pip install --quiet \
	  "dlt[postgres,sql_database,sqlalchemy,parquet,filesystem]" "psycopg[binary]" pymysql pandas \
	  connectorx adbc-driver-postgresql adbc-driver-sqlite orjson \
	  duckdb==1.5.5 duckdb-extension-postgres-scanner==1.5.5 \
	  duckdb-extension-mysql-scanner==1.5.5 duckdb-extension-sqlite-scanner==1.5.5
	touch $@
