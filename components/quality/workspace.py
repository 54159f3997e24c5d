"""What repairing and undoing share: the catalog, worklists, transactions and findings."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from itertools import count
from typing import Any, TypeVar
from uuid import uuid4

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from ...framework import HeadraceError, Kind, Sample
from ...framework.backoff import Backoff
from ...framework.errors import choices
from ...framework.quality import Assignment, Findings
from ...framework.samples import masked_sample, without_values
from ..databases import session_of
from ..databases.dialects import dialect_module
from ..databases.portable import Name, Reference
from ..databases.portable.repairs import Query, RepairDialect, Sql, all_equal, numbered
from ..halving import failures
from .tables import RowSet, UserTable, Worklist

T = TypeVar("T")

_SHOWN_COLUMNS = 16
_TURN_SECONDS = 0.75  # With a waiting writer's 0.1 s between tries, that stays under a second.
_VERBS = {"inserted": "insert", "updated": "update", "deleted": "delete"}


class RowsSkipped(HeadraceError):
    """A statement passed, but left some of its rows out."""


class Workspace:
    """One task's use of its connection."""

    def __init__(self, assignment: Assignment, samples: int = 20) -> None:
        self.assignment, self.run = assignment, assignment.run
        self.connection = assignment.connection
        self.session = session_of(self.connection)
        repairs = dialect_module(self.connection.dialect.name, "repairs")
        self.dialect: RepairDialect = repairs.REPAIRS(self.session)
        self.sql, self.catalog = self.dialect.sql, self.session.catalog
        self.computed, self.rules = cache(self.catalog.computed), cache(self.dialect.rules)
        self._indexes = cache(self.dialect.indexes)
        self.findings = Findings()
        self._samples = samples
        self._tables: dict[Name, UserTable] = {}
        self._token, self._numbers = uuid4().hex[:8], count()
        self._copies: list[Worklist] = []
        self._turn_began = self._last_began = 0.0

    # The catalog

    def find(self, name: Name) -> UserTable | None:
        if name not in self._tables and (found := self.catalog.columns(name)):
            columns, key = {column.name: column for column in found}, self.catalog.key(name)
            self._tables[name] = UserTable(name, columns, key, name.clause(*columns))
        return self._tables.get(name)

    def locate(self, text: str) -> Name:
        """Read "table" or "schema.table"."""
        schema, dot, table = text.partition(".")
        plain = self.catalog.name(None, text)
        return self.catalog.name(schema, table) if dot and not self.find(plain) else plain

    def table(self, name: str | Name) -> UserTable:
        if isinstance(name, str):
            name = self.locate(name)
            self.dialect.require_visible(name, values=False)
        if found := self.find(name):
            return found
        schemas = sa.inspect(self.connection).get_schema_names() if name.schema else []
        if name.schema and name.schema not in schemas:
            raise HeadraceError(
                f"There is no schema {name.schema}. {choices(name.schema, schemas)}"
            )
        own = self.catalog.bookkeeping("").table or None
        known = [t for t in self.catalog.tables(name.schema) if not (own and t.startswith(own))]
        if name.table in known:
            raise HeadraceError(f"The login has no right to read {name}. Grant it.")
        raise HeadraceError(f"There is no table {name}. {choices(name.table, known)}")

    @cached_property
    def references(self) -> list[Reference]:
        """Every foreign key, enforced or not."""
        return self.catalog.references()

    def referrers(self, table: UserTable, columns: Iterable[str] = ()) -> list[Reference]:
        """Return the enforced foreign keys to a table, or only those to any of some columns."""
        names = set(table.names(columns))
        found = (r for r in self.references if r.enforced and r.parent == table.name)
        return [r for r in found if not names or names & set(table.names(r.parent_columns))]

    def parents(self, table: UserTable) -> list[Reference]:
        return [r for r in self.references if r.enforced and r.child == table.name]

    def indexes(self, table: UserTable) -> list[tuple[tuple[str, ...], bool]]:
        primary = self.table(table.name).key
        return self._indexes(table.name) + ([(primary, True)] if primary else [])

    def unique_indexes(self, table: UserTable) -> set[tuple[str, ...]]:
        """Return the columns of each unique index that has no expression."""
        return {names for names, unique in self.indexes(table) if unique and all(names)}

    # Conditions

    def is_referred_to(self, table: UserTable, reference: Reference) -> Sql:
        child = self.table(reference.child).alias("_child")
        own = table.pick(reference.parent_columns)
        return child.has(all_equal(own, child.pick(reference.columns)))

    def has_key_in(self, table: UserTable, keys: Query) -> Sql:
        primary = table.key == self.table(table.name).key
        plain = all(table.column(name).type.kind is not Kind.OTHER for name in table.key)
        return self.sql.among(table.key_columns(), keys, indexed=primary and plain)

    def equals(self, table: UserTable, column: str, value: Sql) -> Sql:
        """Whether a column has a value, which may be NULL."""
        nullable = table.column(column).nullable
        return self.sql.equal(table[column], value) if nullable else table[column] == value

    # Rows

    def temporary(self, query: Query, lasting: bool = False) -> Name:
        label = f"_headrace_{self._token}_{next(self._numbers)}"
        return self.dialect.temporary(label, query, lasting)

    def collect(self, query: Query, order: Sequence[Sql] = (), lasting: bool = False) -> Worklist:
        """Keep a query's rows in the database, numbered: for this transaction, or `lasting`."""
        query, number = numbered(query), self.dialect.row_number
        if number:
            name = self.temporary(query.order_by(*order), lasting)
        else:
            anyhow = sa.select(sa.null()).scalar_subquery()
            position = sa.func.row_number().over(order_by=order or anyhow).label(number := "_n")
            name = self.temporary(query.add_columns(position), lasting)
            self.dialect.index(name, [number])
        clause = name.clause(number, *query.selected_columns.keys())
        extent = sa.select(sa.func.count(), sa.func.min(clause.c[0]), sa.func.max(clause.c[0]))
        size, first, last = self.connection.execute(extent).one()
        return Worklist.of(clause, range(first or 1, (last or 0) + 1), size)

    def reopened(self, query: Query) -> Query:
        """Return a query on a temporary table, fit for a statement that names that table too."""
        if self.dialect.reopens_temporary:
            return query
        self._copies.append(self.collect(query))
        return self._copies[-1].select()

    def count(self, query: Query, limit: int | None = None) -> int:
        rows = (query if limit is None else query.limit(limit)).subquery()
        return self.connection.scalar(sa.select(sa.func.count()).select_from(rows)) or 0

    def lock(self, table: UserTable, *where: Sql) -> None:
        self.count(self.dialect.locking(table.rows(*where), table.clause))

    def refused_rows(
        self, work: Worklist, change: Callable[[RowSet], object]
    ) -> Iterator[tuple[RowSet, str]]:
        """Change all rows that can be changed, and yield each other one with the reason."""

        def attempt(numbers: Sequence[int]) -> str | None:
            try:
                change(work.part(numbers))
            except RowsSkipped:
                return "a trigger or rule skips it"
            except DBAPIError as error:
                if not self.session.refusal(error):
                    raise
                return self.run.secrets.hide(without_values(self.session.message(error)))
            return None

        for number, reason in failures(work.numbers, attempt):
            yield work.part([number]), reason

    # Transactions

    def transact(self, work: Callable[[], T], unchecked: Sequence[Name] = ()) -> T:
        """Do and commit some work. If a lock is in the way, let go of ours and try again."""

        def attempt() -> T:
            with self.dialect.transaction(unchecked):
                result = work()
                self.run.fence()
                return result

        while self._copies:
            self.dialect.drop_temporary(self._copies.pop().table)
        self._take_turns()
        seconds = self.assignment.lock_timeout.total_seconds()
        backoff = Backoff(within=seconds, first=0.02, longest=1, jitter=True)
        try:
            return backoff.call(attempt, self.dialect.is_lock_error, self.run)
        except DBAPIError as error:
            if not self.dialect.is_lock_error(error):
                raise
            raise HeadraceError(
                "Someone else held a lock for longer than the job's lock_timeout. "
                "Finished batches are kept, and the next run goes on from there."
            ) from error

    def _take_turns(self) -> None:
        """Let other writers in, if one more transaction like the last would overrun our turn."""
        now, pause = time.monotonic(), self.dialect.pause
        if not self._turn_began:
            self._turn_began = now
        elif pause and now + (now - self._last_began) > self._turn_began + _TURN_SECONDS:
            self.connection.commit()
            self.run.sleep(pause)
            self._turn_began = now = time.monotonic()
        self._last_began = now

    # Findings

    def add(self, findings: Findings) -> None:
        self.findings += findings
        self.assignment.report(self.findings)

    def note(self, text: str) -> None:
        if text not in self.findings.notes:
            self.add(Findings(notes=[text]))

    def sample(
        self,
        into: Findings,
        action: str,
        query: Query,
        key: Mapping[str, Sql],
        before: Mapping[str, Sql] = {},
        after: Mapping[str, Sql] = {},
        reason: str | None = None,
    ) -> None:
        """Add some of a query's rows as samples, showing the given values."""
        action = _VERBS.get(action, action)
        if (room := self._room(into, action)) <= 0:
            return
        groups = {"key": key, "before": before, "after": after}
        fields = [
            (group, name, value)
            for group, values in groups.items()
            for name, value in list(values.items())[:_SHOWN_COLUMNS]
        ]
        shown = (self.sql.readable(value).label(f"_{n}") for n, (*_, value) in enumerate(fields))
        query = query.with_only_columns(*shown, maintain_column_froms=True)
        for row in self.connection.execute(query.limit(room)):
            values: dict[str, dict[str, object]] = {group: {} for group in groups}
            for (group, name, _), value in zip(fields, row, strict=True):
                values[group][name] = value
            self.show(into, action, reason, **values)

    def show(
        self, into: Findings, action: str, reason: str | None, **groups: Mapping[str, object]
    ) -> None:
        """Add one sample, with its `key`, `before` and `after`, if more are wanted."""
        if self._room(into, action) > 0:
            texts: Any = {g: {n: _text(v) for n, v in own.items()} for g, own in groups.items()}
            sample = Sample(action=action, reason=reason, **texts)
            into.samples.append(masked_sample(sample, self.run.secrets))

    def _room(self, pending: Findings, action: str) -> int:
        taken = (*self.findings.samples, *pending.samples)
        return self._samples - sum(sample.action == action for sample in taken)


def _text(value: object) -> str | None:
    if value is None:
        return None
    return f"0x{value.hex()}" if isinstance(value, bytes) else str(value)
