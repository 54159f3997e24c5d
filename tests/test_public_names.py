"""What the manual of a release has told users to import and call. These lists only grow."""

from inspect import signature
from pkgutil import resolve_name

import pytest

from headrace.controllers.cli import parser
from headrace.framework import Controller, Notifier, QualityTask, Reader, Retry, Transform, Writer
from headrace.framework.wiring.registry import installed

NAMES = {
    "containers": "load schedule",
    "framework": """Attempts Cancelled Chain Clock Column ColumnType CommunicationChannel
        ConfigError Controller Counts Database Delivery Duration Event FanOut HeadraceError Kind
        Notifier Page Part Pull QualityTask Reader Reason Retry RetryState Row Run RunContext
        RunOptions Sample Schema Settings Status Step Table Transform Writer
        RunContext.part RunContext.checkpoint RunContext.sleep RunContext.fence
        Table.of Table.map Table.records Table.pages""",
    "framework.logic": "TaskSession.get_logic",
    "framework.notifications": "Event",
    "framework.quality": "Findings Assignment.session Assignment.checkpoint Assignment.report",
    "framework.secrets": "Secrets",
    "framework.settings": "Folder",
    "framework.testing": "ManualClock.advance MemoryReader MemoryRetry MemoryWriter run_job",
    "framework.testing.contracts": """NotifierContract QualityTaskContract ReaderContract
        RetryContract WriterContract""",
    "framework.testing.fixtures": "clock memory_reader memory_writer run_context",
    "controllers.app": "App.run App.verify App.execute App.history",
    "controllers.data_quality": "undoing",
}
FIRST_PARAMETERS = {
    "containers:load": "path",
    "containers:schedule": "jobs store",
    "components.databases:SqlDatabase": "url name",
    "components.readers.sql:SqlReader": "database",
    "components.retry.xml:XmlRetry": "path",
    "components.transforms.columns:Columns": "table",
    "components.writers.file:FileWriter": "path",
    "components.writers.sql:SqlWriter": "database",
    "controllers.importing:ImportController": "reader writer transforms retry",
    "framework:Attempts": "channel on times wait",
}
TYPES = {
    Controller: "import steps data_quality",
    Reader: "sql http file",
    Transform: "columns",
    Writer: "sql file fan_out",
    Retry: "xml store",
    Notifier: "apprise",
    QualityTask: "check directories duplicates fill mappings orphans purge rollup",
}
COMMANDS = """demo here --serve --host ::1 --port 1; init; check -c a.toml --log json -q -v;
    run A --dry-run --force --full --allow-deletes --queue --json --by kim; verify A; rejects A;
    undo 1; status --check --json; history A --limit 1 --before 2; show 1; serve --port 1;
    worker --queue a --concurrency 2; cancel 1; pause A; resume; components sql --markdown;
    schema; explain A"""


@pytest.mark.parametrize("module", NAMES)
def test_the_names_can_be_imported(module):
    assert all(resolve_name(f"headrace.{module}:{name}") for name in NAMES[module].split())


@pytest.mark.parametrize("name", FIRST_PARAMETERS)
def test_the_first_parameters_keep_their_names_and_order(name):
    expected = FIRST_PARAMETERS[name].split()
    assert list(signature(resolve_name(f"headrace.{name}")).parameters)[: len(expected)] == expected


def test_the_types_are_installed():
    assert all(set(names.split()) <= set(installed(role)) for role, names in TYPES.items())


def test_the_commands_take_their_options():
    for words in map(str.split, COMMANDS.split(";")):
        assert parser().parse_args(words).command == words[0]
