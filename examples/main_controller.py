"""A main controller script: a daily job that is wired in Python, with no config file.

Set SOURCE_URL and TARGET_URL. Then either run it, or give it to any command:

    python main_controller.py
    headrace serve -c main_controller.py
"""

import sys
from pathlib import Path

from headrace.components.databases import SqlDatabase
from headrace.components.readers.sql import SqlReader
from headrace.components.retry.xml import XmlRetry
from headrace.components.writers.file import FileWriter
from headrace.components.writers.sql import SqlWriter
from headrace.containers import build
from headrace.controllers.importing import ImportController
from headrace.framework import FanOut, Job


def daily(source: SqlDatabase, erp: SqlDatabase) -> ImportController:
    """Is called for each run, with the databases that its parameters name."""
    return ImportController(
        retry=XmlRetry(Path("status.xml")),
        reader=SqlReader(source),
        writer=FanOut({"erp": SqlWriter(erp), "drive": FileWriter("{table}-{date}.csv")}),
    )


app = build(
    databases={"source": "${SOURCE_URL}", "erp": "${TARGET_URL}"},
    jobs={"Daily": Job(daily, every="1h")},
)

if __name__ == "__main__":
    with app:
        run = app.run("Daily")
    print(run.error or run.reason or run.counts)
    sys.exit(1 if run.error else 0)
