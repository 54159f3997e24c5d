"""Keeps every version of a table's rows, with the times from and to which it held."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

import sqlalchemy as sa

from .....framework import Column, ColumnType, HeadraceError, Kind
from .....framework.columns import find_column
from ....databases.portable import Expression, Name
from ..loading.loader import Loaded
from ..options import Mode, SyncContext
from ..planning.plan import TablePlan, typed
from .diff import Resolved

FROM, TO = "_valid_from", "_valid_to"
_ONE = sa.literal_column("1")


class History:
    """Makes the open versions equal to the job's rows, as they are when it has written them.

    So it does not matter how a row came to differ. `prepare` comes before the transaction that
    writes, and `record` at its end.
    """

    def __init__(self, context: SyncContext, plan: TablePlan) -> None:
        """Raise if the history is wanted and cannot be kept."""
        self._context, self._plan = context, plan
        self._session, self._storage = context.session, context.session.storage
        self._name = Name(plan.name.schema, f"{plan.name.table}_history")
        self._is_wanted, catalog = context.options.table.history, context.session.catalog
        looks = self._is_wanted or plan.dropped
        self._stored = {c.name: c for c in (catalog.columns(self._name) if looks else ())}
        is_history = self._stored.keys() >= {FROM, TO}
        self._dropped = self._dropped_columns() if is_history else []
        self.changes: list[str] = []
        """What must happen to the history's columns, in words."""
        if not self._is_wanted:
            return
        if not plan.key:
            raise HeadraceError(f"A history needs a key. Give {plan.table.name} key = [...].")
        if self._stored and not is_history:
            raise HeadraceError(
                f"The target has a table {self._name} that is not a history of ours: it lacks "
                f"{FROM} or {TO}. Rename it, or leave history out."
            )
        if taken := find_column(FROM, plan.names) or find_column(TO, plan.names):
            raise HeadraceError(f"The history needs the name {taken}. Rename the source's column.")
        self._storage.check_name(self._name.table)
        # The table's own ids are what other rows refer to.
        self._identity = (catalog.key(plan.name) if plan.exists else ()) or plan.primary_key
        known = {column.name: column for column in (*plan.existing, *plan.columns)}
        self._columns = [known[name] for name in dict.fromkeys([*self._identity, *plan.names])]
        times = [Column(name, ColumnType(Kind.INSTANT)) for name in (FROM, TO)]
        self._times = [self._stored.get(c.name, c) for c in self._storage.declare(times, [FROM])]
        if self._stored:
            self._plan_changes()
        # A new table may get its key only with its first rows.
        any_version = sa.select(_ONE).select_from(self._name.clause()).limit(1)
        self._is_unfinished = not (
            self._stored and (catalog.key(self._name) or self._scalar(any_version))
        )

    def _plan_changes(self) -> None:
        stored, holds = self._stored, self._storage.holds
        self._added = [replace(c, nullable=True) for c in self._columns if c.name not in stored]
        pairs = ((stored[c.name], c.type) for c in self._columns if c.name in stored)
        self._altered = [(c, replace(c, type=type)) for c, type in pairs if not holds(c.type, type)]
        self.changes = [f"add column {c.name} to {self._name}" for c in self._added]
        self.changes += [f"widen column {old.name} of {self._name}" for old, _ in self._altered]

    def preview(self) -> None:
        if self._is_wanted and not self._stored:
            self._context.note(f"create the table {self._name}")
        for name in self._dropped if self._context.options.mode is Mode.VERIFY else ():
            history = self._name.clause(name)
            kept = sa.select(_ONE).where(history.c[name].is_not(None), self._plan.own_rows(history))
            if self._session.connection.scalar(kept.limit(1)):
                raise HeadraceError(
                    f"Column {name} of {self._name} still has values, though the job drops it. "
                    "Run the job."
                )

    def alter(self) -> None:
        """Have the history's columns follow the table's, in a commit of their own."""
        if self.changes:
            self._session.let_go()
            self._session.begin_writing()
            self._storage.alter(self._name, self._added, self._altered)
            self._session.connection.commit()

    def prepare(self) -> None:
        """Create the history's table, unless it is there."""
        if self._is_wanted and not self._stored:
            self._session.begin_writing()
            self.create()

    def create(self) -> None:
        """Like `prepare`, within a transaction that writes already."""
        if self._is_wanted and not self._stored:
            columns = [replace(c, nullable=c.name not in self._identity) for c in self._columns]
            if self._name.schema:
                self._storage.create_schema(self._name.schema)
            self._storage.create(self._name, [*columns, *self._times], [*self._identity, FROM])

    def record(self, loaded: Loaded, is_whole: bool) -> None:
        """Unless the comparison `is_whole`, only the staged rows can have changed."""
        self._clear_dropped()
        if not self._is_wanted:
            return
        plan, counts = self._plan, self._context.part.counts
        # Each version must start after the one before, even if the clock is put back.
        now, last = self._context.run.clock.now(), plan.state.versioned_at
        self._now = max(now, last + timedelta(microseconds=1)) if last else now
        stage = None if loaded.table == plan.place else loaded.table
        if self._is_unfinished or not self._scalar(self._open_versions().limit(1)):
            written = self._open(None)
        elif is_whole or not stage:
            written = self._close(None) + self._open(stage)
            if self._count(self._open_versions()) != self._count(self._present_rows()):
                written += self._open(None)  # Rows that someone else has added or changed.
        else:
            came = loaded.keys if isinstance(loaded, Resolved) else stage
            is_gone = loaded.has_every_key or counts.deleted
            written = self._close(None, only_gone=True) if is_gone else 0
            written += self._close(came) + self._open(came)
        if self._is_unfinished:
            self._storage.created(self._name, [*self._identity, FROM])
        if written:
            plan.state = plan.state.model_copy(update={"versioned_at": self._now})

    def _close(self, among: Name | None, only_gone: bool = False) -> int:
        """End the versions whose row differs from them, or is gone."""
        history, table = self._history(), self._table()
        names = {*self._plan.compared, *self._plan.primary_key}.difference(self._identity)
        compared = (self._stored.get(c.name, c) for c in self._columns if c.name in names)
        pairs = [(table.c[c.name], history.c[c.name], c.type) for c in compared]
        same = [self._same_row(history, table), self._is_unmarked(table)]
        if pairs and not only_gone:
            same.append(sa.case((self._storage.differs(pairs), _ONE)).is_(None))
        holds = sa.select(_ONE).where(*same).correlate(history).exists()
        ended = self._is_open(history) & ~holds
        if among:
            staged = self._table().alias("_headrace_row")
            ids = sa.select(*(staged.c[name] for name in self._identity))
            ids = ids.select_from(self._with_stage(staged, among)).subquery("_headrace_ids")
            if len(self._identity) == 1:  # SQLite would go through the whole table for EXISTS.
                ended &= history.c[self._identity[0]].in_(sa.select(ids))
            else:
                ended &= sa.exists().where(self._same_row(history, ids)).correlate(history)
        return self._storage.remove(history, ended, [*self._identity, FROM], {TO: self._time(1)})

    def _open(self, among: Name | None) -> int:
        """Start a version for each row that has none."""
        history, table = self._history(), self._table()
        names = [column.name for column in self._columns]
        rows = sa.select(*(table.c[name] for name in names), self._time(0))
        rows = rows.select_from(self._with_stage(table, among) if among else table)
        has_one = sa.select(_ONE).where(self._same_row(history, table), history.c[TO].is_(None))
        if not self._is_unfinished:
            rows = rows.where(~has_one.correlate(table).exists())
        rows = rows.where(self._is_present(table))
        return self._storage.insert(self._name, [*names, FROM], rows)

    def _with_stage(self, table: sa.FromClause, stage: Name) -> sa.FromClause:
        key = self._plan.key_names
        keys = sa.select(stage.clause(*key)).distinct().subquery("_headrace_staged")
        meets = (self._storage.few(table.c[name] == keys.c[name]) for name in key)
        return keys.join(table, sa.and_(*meets, self._plan.scope(table)))

    def _dropped_columns(self) -> list[str]:
        """Those that the job has dropped since its last run."""
        plan = self._plan
        gone = [name for name in self._stored if find_column(name, plan.table.withheld)]
        present = {column.name for column in plan.existing}
        return [name for name in gone if name in plan.dropped or name not in present]

    def _clear_dropped(self) -> None:
        for name in self._dropped:
            history = self._name.clause(name)
            kept = history.update().where(
                history.c[name].is_not(None), self._plan.own_rows(history)
            )
            self._session.connection.execute(kept.values({name: sa.null()}))

    def _history(self) -> sa.TableClause:
        return self._name.clause(*(column.name for column in self._columns), FROM, TO)

    def _table(self) -> sa.TableClause:
        mark: Sequence[Column] = [self._plan.mark] if self._plan.mark else []
        return self._plan.place.clause(*(column.name for column in (*self._columns, *mark)))

    def _same_row(self, history: sa.FromClause, table: sa.FromClause) -> Expression:
        return sa.and_(*(table.c[name] == history.c[name] for name in self._identity))

    def _is_open(self, history: sa.FromClause) -> Expression:
        return history.c[TO].is_(None) & self._plan.own_rows(history)

    def _is_present(self, table: sa.FromClause) -> Expression:
        return self._plan.scope(table) & self._is_unmarked(table)

    def _is_unmarked(self, table: sa.FromClause) -> Expression:
        return table.c[self._plan.mark.name].is_(None) if self._plan.mark else sa.true()

    def _open_versions(self) -> sa.Select:
        history = self._history()
        return sa.select(_ONE).select_from(history).where(self._is_open(history))

    def _present_rows(self) -> sa.Select:
        table = self._table()
        return sa.select(_ONE).select_from(table).where(self._is_present(table))

    def _time(self, which: int) -> Expression:
        type = self._times[which].type
        return typed(self._session, self._session.transfer.now(self._now, type), type)

    def _count(self, rows: sa.Select) -> int:
        return self._scalar(rows.with_only_columns(sa.func.count()))

    def _scalar(self, query: sa.Select) -> int:
        return self._session.connection.scalar(query) or 0
