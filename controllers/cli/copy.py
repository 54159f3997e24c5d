"""headrace copy SOURCE TARGET"""

from pathlib import Path

from ...framework import ConfigError, Reason, Run, RunOptions, Status
from .endpoints import Endpoint, endpoint, job_name, source, toml_lines
from .invocation import Invocation
from .run import report
from .summary import summary

_SETTINGS_HINT = (
    "A setting that a message names goes on this command line, such as "
    "--reader decimal=, or --writer adopt=true."
)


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
    call.say(summary(run, _headline(run)))
    if run.status is Status.FAILED:
        call.say(f"\n{_SETTINGS_HINT}" * (" = " in str(run.error)))
        return 1
    call.say(
        f"\nTo make this a job, put these lines in headrace.toml, for `headrace run {name}`:\n"
    )
    call.print(_config(name, reader, writer, call))
    return 0


def _headline(run: Run) -> str:
    counts = run.counts
    if run.error:
        return f"The copy failed. {run.error}"
    if run.reason is Reason.NO_DATA:
        return "The source has no rows, so nothing was copied."
    changes = ", ".join(f"{count:,} {word}" for word, count in counts if count and word != "read")
    if run.options.dry_run:
        return f"Nothing was changed. Of {counts.read:,} rows read, a copy would leave {changes}."
    return f"Read {counts.read:,} rows: {changes}."


def _config(name: str, reader: Endpoint, writer: Endpoint, call: Invocation) -> str:
    secrets, databases = call.app.secrets, reader.databases | writer.databases
    job = {"type": "import", "reader": reader.settings, "writer": writer.settings}
    head = ["[databases]", *toml_lines(databases, secrets), ""] if databases else []
    title = name if name.isascii() else f'"{name}"'
    return "\n".join([*head, f"[jobs.{title}]", *toml_lines(job, secrets)])
