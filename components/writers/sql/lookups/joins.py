"""Joins staged rows to the tables that they look values up in."""

import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from tempfile import TemporaryFile
from typing import IO

import sqlalchemy as sa

from .....framework import Column, ColumnType, Kind, Page, RunContext, Table
from ....databases import Session
from ....databases.portable import ColumnMapping, Expression, Name
from ..loading.loader import ROW_NUMBER, Loaded
from ..options import SyncContext, WriteOptions
from ..planning.plan import TablePlan, typed
from ..planning.shaping import ColumnLookup, ParentTable, unique_keys

PENDING = 0
"""The state of a row whose parent is on its way. A higher one tells a lookup and its fault."""
NO_MATCH, SEVERAL, FAULTS = range(3)

_ONE = sa.literal_column("1")


class LookupJoin:
    def __init__(
        self, session: Session, plan: TablePlan, number: int, lookup: ColumnLookup
    ) -> None:
        self._session, self._plan = session, plan
        self.lookup, self.parent, self.number = lookup, lookup.parent, number
        if self.parent.name != plan.name and self.parent.name in plan.hidden:
            self.parent = replace(self.parent, is_there=True)
        self.target = next(m.target for m in plan.mappings if m.source.name == lookup.column)
        given = {mapping.source.name: mapping for mapping in plan.incoming.mappings}
        self._owned = {mapping.source.name: mapping for mapping, _ in plan.owned}
        self._sources = [(given | self._owned)[name] for name in lookup.sources]
        self.staged = [m.target for m in self._sources if m.source.name not in self._owned]
        """The columns of the staging table that it compares."""
        pairs = zip(self._sources, self.parent.on, strict=True)
        self.sought = [column for m, column in pairs if m.source.name not in self._owned]
        """The parent's columns that those must equal."""
        written = {column.name: column for column in plan.columns}
        self.promised = [written[one.name] for one in self.parent.on if one.name in written]
        """For a lookup in the table itself, the staged columns that it will find there."""
        is_known = len(self.promised) == len(self.parent.on)
        self.is_to_own_rows = self.parent.name == plan.name and is_known

    def state(self, fault: int) -> int:
        return FAULTS * self.number + fault + 1

    def onto(
        self, joined: sa.FromClause, source: sa.FromClause, is_written: bool
    ) -> tuple[sa.FromClause, Expression, Expression, Expression | None]:
        """Return the join, a row's value, and the tests for no match and for several.

        Once the table `is_written`, a parent that is the table itself is there.
        """
        if not (self.parent.is_there or is_written):
            nothing = typed(self._session, sa.literal_column("NULL"), self.target.type)
            return joined, nothing, self._asks(source), None
        rows, width = self._stored.rows(self._broad), len(self.parent.on)
        on = list(rows.selected_columns)[:width]
        if not (is_unique := self._is_unique()):
            place = self._session.storage.row_number(on).label("place")
            rows = rows.add_columns(sa.func.count().over(partition_by=on).label("matches"), place)
        found = rows.subquery(f"_headrace_parent{self.number}")
        meets = self._meets(source, list(found.c)[:width])
        joined = joined.outerjoin(found, meets if is_unique else meets & (found.c.place == _ONE))
        value = found.c["value"]
        lacks = value.is_(None) & self._asks(source)
        return joined, value, lacks, None if is_unique else found.c.matches > _ONE

    def is_unpromised(self, stage: sa.TableClause, promised: Name) -> Expression:
        """True for a row that has no value, and whose parent is not among the promised ones."""
        parents = promised.clause(*(column.name for column in self.parent.on))
        found = sa.select(_ONE).where(self._meets(stage, list(parents.c))).correlate(stage)
        return stage.c[self.target.name].is_(None) & self._asks(stage) & ~found.exists()

    def is_absent(self, stage: sa.TableClause) -> Expression:
        """True for a row whose parent is not in its table, even outside `where`."""
        parents = self._stored.name.clause(*{column.name for column in self.parent.on}).alias()
        meets = self._meets(stage, [parents.c[column.name] for column in self.parent.on])
        return ~sa.select(_ONE).where(meets).correlate(stage).exists()

    @property
    def _stored(self) -> ParentTable:
        return replace(self.parent, name=self._plan.hidden.get(self.parent.name, self.parent.name))

    def _is_unique(self) -> bool:
        """Whether an index finds the parent, and lets there be only one."""
        on = {column.name for column in self.parent.on}
        return any(on >= key for key in unique_keys(self._session, self._stored.name))

    def _broad(self, test: Expression) -> Expression:
        """The parents may have been written a moment ago, and be unknown to the planner."""
        return self._session.storage.many(test) if self._plan.is_bulk else test

    def _asks(self, source: sa.FromClause) -> Expression:
        """NULL gives NULL."""
        return sa.and_(
            _ONE == _ONE, *(source.c[column.name].is_not(None) for column in self.staged)
        )

    def _meets(self, source: sa.FromClause, theirs: Sequence[Expression]) -> Expression:
        tests = []
        for mapping, column, other in zip(self._sources, self.parent.on, theirs, strict=True):
            if mapping.source.name in self._owned:
                own = self._plan.owned_value(mapping, self._session)
            else:
                own = source.c[mapping.target.name]
            equal = _equal(other, column.type, own, mapping.target.type)
            is_owned = mapping.source.name in self._owned
            tests.append(self._broad(equal) if is_owned else self._session.storage.few(equal))
        return sa.and_(*tests)


class Previews:
    """What the earlier tables of a dry run would have got, which later lookups must find."""

    def __init__(self, run: RunContext) -> None:
        self._run = run
        self.columns: dict[Name, list[Column]] = {}
        self._rows: dict[Name, tuple[list[Column], IO[bytes]]] = {}

    def keep(self, context: SyncContext, plan: TablePlan, loaded: Loaded) -> None:
        """Keep a table's values that some lookup may ask for. Its staging table will be gone."""
        lookups = (one for t in context.options.tables.values() for one in t.lookups.values())
        own = (one for one in lookups if _may_name(one.table, plan.name))
        wanted = {name.casefold() for one in own for name in one.on.values()}
        if not (columns := [c for c in plan.columns if c.name.casefold() in wanted]):
            return
        stage = loaded.table.clause(*plan.names, ROW_NUMBER.name)
        rows = sa.select(*(stage.c[column.name] for column in columns))
        rows = rows.where(stage.c[ROW_NUMBER.name].is_not(None)) if loaded.numbered else rows
        file = self._run.resources.enter_context(TemporaryFile())  # noqa: SIM115
        for page in context.session.transfer.read(rows, columns):
            pickle.dump(page.data, file)
        self._rows[plan.name] = columns, file

    def has(self, parent: ParentTable) -> bool:
        kept = self._rows[parent.name][0] if parent.name in self._rows else ()
        return {column.name for column in kept} >= {column.name for column in parent.on}

    def stage(
        self,
        parent: ParentTable,
        session: Session,
        staging: Callable[[Sequence[Column]], Name],
    ) -> Name:
        """Return a staging table with the values that were kept of a table."""
        (columns, file), transfer = self._rows[parent.name], session.transfer
        table, mappings = staging(columns), [ColumnMapping(one, one, True) for one in columns]
        file.seek(0)
        with suppress(EOFError):
            while True:
                given = zip(zip(*pickle.load(file), strict=True), mappings, strict=True)
                fitted = (transfer.fit(values, mapping)[0] for values, mapping in given)
                page = Page(list(zip(*fitted, strict=True)))
                transfer.load(table, mappings, transfer.prepare(page, mappings))
        transfer.finish()
        names = [column.name for column in parent.on]
        session.storage.index(table, names, 1)
        return table


def _equal(
    theirs: Expression, type: ColumnType, own: Expression, own_type: ColumnType
) -> Expression:
    """A parent's column stands first, so that its collation decides."""
    if type.kind is not Kind.TEXT:  # MySQL would take any word for the number 0.
        is_text = own_type.kind is Kind.TEXT
        return (_as_text(theirs, type, own_type) if is_text else theirs) == own
    return theirs == _as_text(own, own_type, type)


def _as_text(value: Expression, type: ColumnType, like: ColumnType) -> Expression:
    """MySQL compares no two collations of one character set, unless it is told which to use."""
    own, wanted = (one.native.partition(" COLLATE ")[2] for one in (type, like))
    value = value if type.kind is Kind.TEXT else sa.cast(value, sa.String(200))
    is_rival = own != wanted and (own or "utf8mb4").partition("_")[0] == wanted.partition("_")[0]
    return value.collate(wanted) if is_rival else value


def with_parents(table: Table, tables: Sequence[Table], options: WriteOptions) -> Table:
    """Return the table, such that it loads after those of the `tables` that it looks up."""
    lookups = options.for_table(table.name).table.lookups.values()
    wanted = {lookup.table.casefold() for lookup in lookups}
    parents = set(table.schema.parents)
    for other in tables if wanted else ():
        into = options.for_table(other.name).table.into or other.name
        if other is not table and wanted & {into.casefold(), f"{options.schema}.{into}".casefold()}:
            parents.add(other.name)
    if parents == set(table.schema.parents):
        return table

    def after_them(own: Table) -> Table:
        return replace(own, schema=replace(own.schema, parents=tuple(sorted(parents))))

    return table.through(after_them)


def _may_name(table: str, name: Name) -> bool:
    """Where a schema is only a prefix, it is the start of the table's name."""
    return name.table.casefold().endswith(table.casefold().rpartition(".")[2])
