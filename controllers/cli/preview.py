"""headrace preview JOB_OR_FILE"""

from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from ...framework import ConfigError, Controller, Kind, RunContext, RunOptions, Table
from ...framework.capabilities import Detecting, ReadsTables, find, find_all
from ...framework.samples import masked
from .endpoints import Endpoint, source, toml_lines
from .invocation import Invocation
from .text import cell
from .text import table as grid


def main(call: Invocation) -> int:
    job = _job(call)
    controller = call.app.jobs.controller(job)
    if not (reading := find(controller, ReadsTables)):
        raise ConfigError(f"{job} reads no tables. Try `headrace run {job} --dry-run`.")
    run = call.app.jobs.context(job, options=RunOptions(dry_run=True))
    with run.resources:
        for table in reading.tables(run):
            with run.part(table.name):
                call.say("\n".join(_lines(table, call.arguments.rows, controller, run)) + "\n")
    for part in run.failed:
        call.say(f"{part.name} cannot be read: {part.error}")
    return int(bool(run.failed))


def _job(call: Invocation) -> str:
    """Return the name of a job of the config, or of one that is made for an address."""
    given = call.arguments
    named: str = given.source
    is_address = "/" in named or "\\" in named or Path(named).is_file()
    if not is_address and (
        not Path(named).suffix or (given.config.exists() and named in call.app.jobs)
    ):
        if given.table or given.key or given.reader:
            raise ConfigError("--table, --key and --reader go with a file or URL, not with a job.")
        return named
    unused = Endpoint({"type": "file", "path": "{table}.csv"})
    call.build_import("preview", source(named, given.table, given.key, given.reader), unused)
    return "preview"


def _lines(table: Table, limit: int, controller: Controller, run: RunContext) -> Iterator[str]:
    schema = table.schema
    with closing(table.pages()) as pages:
        rows = list(islice((row for page in pages for row in page.data), limit + 1))
    count = table.expected if len(rows) > limit else len(rows)
    size = f"more than {limit}" if count is None else f"{count:,}"
    key = f"key {', '.join(schema.key)}" if schema.key else "no key"
    yield f"{table.name}: {size} rows, {key}\n"

    cells = [[_shown(*each, run) for each in zip(schema.names, row, strict=True)] for row in rows]
    yield grid(schema.names, [[str(column.type) for column in schema.columns], *cells[:limit]])
    if notes := run.plan(table.name).notes:
        yield ""
        yield from dict.fromkeys(notes)
    if settings := _pinned(table, controller):
        yield "\nTo read it this way every time, give the reader:"
        yield from (f"  {line}" for line in toml_lines(settings, run.secrets))


def _shown(column: str, value: Any, run: RunContext) -> str:
    text = f"0x{value[:40].hex()}" if isinstance(value, bytes) else str(value)
    return "NULL" if value is None else cell(masked(column, text, run.secrets) or "", 40)


def _pinned(table: Table, controller: Controller) -> dict[str, Any]:
    """Return the settings that state what the reader has only inferred."""
    settings: dict[str, Any] = {}
    for reader in find_all(controller, Detecting):
        settings |= reader.detected.get(table.name, {})
    types = (column.type for column in table.schema.columns)
    columns = {
        t.inferred_from: str(t) for t in types if t.inferred_from and t.kind is not Kind.OTHER
    }
    return settings | ({"columns": columns} if columns else {})
