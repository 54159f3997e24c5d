"""headrace copy SOURCE TARGET"""

from pathlib import Path

from ...framework import ConfigError, Reason, Run, RunOptions
from ..wording import count
from .endpoints import Endpoint, endpoint, hint, job_name, source, toml_lines
from .invocation import Invocation
from .run import report
from .summary import summary


def main(call: Invocation) -> int:
    given = call.arguments
    reader = source(given.source, given.table, given.key, given.reader)
    writer = endpoint(given.target, "target", given.writer)
    if writer.settings["type"] == "http":
        raise ConfigError("A service cannot be the target. Give a database or a file.")
    if Path(given.source).resolve() == Path(given.target).resolve() and not writer.databases:
        raise ConfigError("Source and target are the same file. Name another target.")

    name = job_name(given.source)
    call.build_import(name, reader, writer)
    run = call.execute(name, RunOptions(dry_run=given.dry_run, allow_deletes=given.allow_deletes))
    if given.json:
        return report(call, run)
    call.say(text := summary(run, _headline(run)))
    for line in call.app.store.history.log(run.id):
        if line.level == "WARNING" and line.message.split(": ", 1)[-1] not in text:
            call.say(f"Warning: {line.message}")
    if run.error:
        return 1
    call.say(f"\nWith these lines in headrace.toml, this is the job `headrace run {name}`:\n")
    call.print(_config(name, reader, writer, call))
    return 0


def _headline(run: Run) -> str:
    if run.error:
        return f"The copy failed. {run.error}{hint(run.error)}"
    if run.reason is Reason.NO_DATA:
        return "The source has no rows, so nothing was copied."
    (_, read), *outcomes = run.counts
    told = ", ".join(f"{rows:,} {word}" for word, rows in outcomes if rows)
    dry = " This was a dry run, so nothing has changed." if run.options.dry_run else ""
    return f"Read {count(read, 'row')}: {told}.{dry}"


def _config(name: str, reader: Endpoint, writer: Endpoint, call: Invocation) -> str:
    secrets, databases = call.app.secrets, reader.databases | writer.databases
    job = {"type": "import", "reader": reader.settings, "writer": writer.settings}
    head = ["[databases]", *toml_lines(databases, secrets), ""] if databases else []
    title = name if name.isascii() else f'"{name}"'
    return "\n".join([*head, f"[jobs.{title}]", *toml_lines(job, secrets)])
