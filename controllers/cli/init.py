"""headrace init"""

from pathlib import Path
from shlex import quote

from ...framework import ConfigError
from .invocation import Invocation

STARTER = """\
# Relative paths start from this file's folder. ${NAME} reads an environment variable.

[headrace]
store = "sqlite:///headrace.db"     # Records the runs. May be PostgreSQL.
# timezone = "Europe/Berlin"        # The default is the machine's.
# token = "${HEADRACE_TOKEN}"       # Guards the API and the dashboard.

[scheduler]
enabled = true                      # The master switch. Manual runs ignore it.

[databases]
source = "sqlite:///source.db"      # Or "mysql://etl:${SOURCE_PASSWORD}@db.example.com/shop"
erp = "sqlite:///erp.db"            # Or "postgresql://etl:${ERP_PASSWORD}@db.example.com/erp"

# Copies tables from source to erp. Later runs write only the rows that changed.
[jobs.Import]
type = "import"
# every = "1h"                      # Or cron = "0 * * * *". `headrace serve` keeps the timers.
# transforms = [{ type = "columns", table = "members", drop = ["password_hash"] }]
writer = { type = "sql", database = "erp", schema = "Source" }

[jobs.Import.reader]
type = "sql"
database = "source"
# tables = ["members", { name = "visits", cursor = "updated_at" }]   # The default is all.

# Your own functions or classes, from a module beside this file.
# [jobs.Sync]
# type = "steps"
# steps = [{ type = "sync:fetch_invoices" }]
"""

PYTHON_STARTER = """\
# Commands start in this file's folder. ${NAME} in `build` reads an environment variable.

from headrace.components.readers.sql import SqlReader
from headrace.components.writers.sql import SqlWriter
from headrace.containers import build
from headrace.controllers.importing import ImportController
from headrace.framework import Job


def importing(source, erp):  # A parameter named like a database gets that database.
    return ImportController(reader=SqlReader(source), writer=SqlWriter(erp, schema="Source"))


app = build(
    databases={"source": "sqlite:///source.db", "erp": "sqlite:///erp.db"},
    jobs={"Import": Job(importing)},  # With every="1h", `headrace serve` keeps its timer.
)
"""


def main(call: Invocation) -> int:
    path = call.arguments.config
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(PYTHON_STARTER if path.suffix == ".py" else STARTER)
    except FileExistsError:
        raise ConfigError(f"{path} exists already. Edit it, or name another with -c.") from None
    except OSError as error:
        raise ConfigError(f"{path} cannot be written: {error.strerror}.") from None
    call.say(f"Wrote {path}. Put your databases in it, and then try:")
    named = "" if path == Path("headrace.toml") else f" -c {quote(str(path))}"
    call.say(f"  headrace check{named}\n  headrace run Import --dry-run{named}")
    return 0
