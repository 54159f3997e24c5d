"""Random schemas, rows and edits: every route is exact, and its two paths agree."""

from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from itertools import count

from hypothesis import given, settings
from hypothesis import strategies as st
from importing import Mapping

from headrace.components.readers.sql import SqlReader
from headrace.components.values import text
from headrace.components.writers.sql import SqlWriter
from headrace.controllers.importing import ImportController
from headrace.framework import Column, ColumnType, Delivery, Page, RunContext, Schema, Table

CHARACTERS = st.characters(codec="utf-8", exclude_characters="\0") | st.sampled_from("\\\t\n'N aA")
VALUES = {
    "integer": st.integers(-(2**63), 2**63 - 1),
    "text(12)": st.text(CHARACTERS, max_size=12),
    "date": st.dates(),
    "timestamp": st.datetimes(),
    "uuid": st.uuids(),
    "binary(8)": st.binary(max_size=8),
    "decimal(12,2)": st.integers(1 - 10**12, 10**12 - 1).map(lambda n: Decimal(n).scaleb(-2)),
    "decimal(28,9)": st.integers(1 - 10**28, 10**28 - 1).map(lambda n: Decimal(n).scaleb(-9)),
}
KEYS = list(VALUES)
VALUES |= {
    "boolean": st.booleans(),
    "float": st.floats(allow_nan=False, allow_infinity=False).map(lambda value: value + 0.0),
    "text": st.text(CHARACTERS),
    "binary": st.binary(),
    "time": st.times(),
    "instant": st.datetimes(timezones=st.just(UTC)),
}


@st.composite
def histories(draw):
    """A schema, and its rows at two moments."""
    key = draw(st.lists(st.sampled_from(KEYS), min_size=1, max_size=2))
    rest = draw(st.lists(st.sampled_from(list(VALUES)), max_size=6))
    keys = st.tuples(*(VALUES[type] for type in key))
    others = st.tuples(*(st.none() | VALUES[type] for type in rest))
    before = draw(st.dictionaries(keys, others, min_size=2, max_size=8))
    after = {k: draw(st.just(v) | others) for k, v in before.items() if draw(st.integers(0, 3))}
    after |= draw(st.dictionaries(keys, others, max_size=3))
    columns = tuple(Column(f"c{n}", ColumnType.parse(type)) for n, type in enumerate(key + rest))
    return columns, len(key), before, after


def spelled(value):
    """One spelling for each value, whichever type a database has stored it as."""
    if isinstance(value, datetime):
        return str(value.replace(tzinfo=None))
    return value if value is None else text(int(value) if isinstance(value, bool) else value)


def test_every_route_is_exact_and_both_paths_agree(route):
    numbers = count()

    def context():
        run = RunContext()
        run.options.allow_deletes = True
        return run

    def stored(database, name):
        run = RunContext()
        with run.resources:
            (table,) = SqlReader(database, [name]).request(run)
            return sorted((list(map(spelled, row.values())) for row in table.records()), key=str)

    @settings(max_examples=6)
    @given(histories(), st.sampled_from(["keep", "delete"]))
    def check(history, on_missing):
        columns, width, before, after = history
        name, held = f"t{next(numbers)}", {}
        schema = Schema(name, columns, tuple(column.name for column in columns[:width]))
        for rows in (before, after):
            page = Page([key + rest for key, rest in rows.items()])
            table = Table(schema, lambda _, page=page: [page])
            SqlWriter(route.source, on_missing="delete").request(Delivery([table], context()))
            expected = {
                "inserted": len(rows.keys() - held.keys()),
                "updated": sum(held[key] != rows[key] for key in rows.keys() & held.keys()),
                "deleted": len(held.keys() - rows.keys()) * (on_missing == "delete"),
            }
            held = held | rows if on_missing == "keep" else rows
            for copy, transforms in ((f"bulk_{name}", []), (f"plain_{name}", [Mapping()])):
                reader = SqlReader(route.source, [name], page_rows=3)
                writer = SqlWriter(route.target, on_missing=on_missing)
                run = context()
                with run.resources:
                    ImportController(reader, writer, [*transforms, Renamed(copy)]).request(run)
                assert not [part.error for part in run.failed]
                assert {word: getattr(run.counts, word) for word in expected} == expected
                whole = (list(map(spelled, key + rest)) for key, rest in held.items())
                assert stored(route.target, copy) == sorted(whole, key=str)

    check()


class Renamed:
    def __init__(self, name):
        self.name = name

    def request(self, table):
        return replace(table, schema=replace(table.schema, name=self.name))
