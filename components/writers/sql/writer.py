"""A run's tables: their names, their order, and further tries."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from functools import partial
from graphlib import CycleError, TopologicalSorter

from pydantic import NonNegativeInt

from ....framework import (
    Counts,
    Delivery,
    Duration,
    HeadraceError,
    Part,
    RunContext,
    Sample,
    Status,
    Table,
)
from ...databases import RECONNECTING, Session, SqlDatabase, Unreachable, worth_retrying
from ...databases.portable import Name, Reference
from .ledger import Ledger
from .policy import OnDrift, OnMissing, Policy
from .rejects import Careful
from .sync import Sync

_RENAME = "Rename it with the columns transform, or read it through a named query."


class SqlWriter:
    """Upserts each table in a transaction of its own, parents first."""

    supports_dry_run = supports_verify = True

    def __init__(
        self,
        database: SqlDatabase,
        schema: str | None = None,
        adopt: bool = False,
        on_missing: OnMissing = "keep",
        mark_column: str = "_deleted_at",
        on_drift: OnDrift = "evolve",
        max_rejected: NonNegativeInt = 0,
        keep_rejected: Duration = timedelta(days=30),
        lookback: Duration = timedelta(hours=1),
        full_every: Duration = timedelta(days=1),
        lock_timeout: Duration = timedelta(minutes=1),
    ) -> None:
        """
        database: The target, by its name under [databases].
        schema: A schema on PostgreSQL and SQL Server, a database on MySQL, a prefix on SQLite.
        adopt: Write to tables that this job did not create.
        on_missing: What becomes of rows that are gone from the source.
        mark_column: Holds the time at which a row was found missing, with "mark".
        on_drift: Whether the tables follow when the source's columns change.
        max_rejected: How many bad rows a table may have in one run. They are kept, with the reason.
        keep_rejected: When a rejected row expires.
        lookback: How far behind its saved cursor a table is read.
        full_every: How often a table with a cursor is compared whole.
        lock_timeout: How long to wait for a lock in the target.
        """
        self._database, self._schema, self._lock_timeout = database, schema, lock_timeout
        mark = mark_column if on_missing == "mark" else None
        self._policy = Policy(
            adopt, on_missing, mark, on_drift, max_rejected, keep_rejected, lookback, full_every
        )
        self.lane = database.address

    def request(self, delivery: Delivery, /) -> Counts:
        run, database = delivery.run, self._database
        if run.options.dry_run and not database.exists:
            database = SqlDatabase("sqlite://", database.name)  # A dry run creates no file.
        with _Target(database, run, self._lock_timeout, self._policy) as target:
            target.write(delivery.tables, self._schema)
        return sum((run.parts[table.name].counts for table in delivery.tables), Counts())

    def rejects(self, run: RunContext) -> list[Sample]:
        """The rows of this run's job that were rejected and have not expired, newest first."""
        if not self._database.exists:
            return []
        with self._database.explaining(), self._database.session(run) as session:
            return Ledger(session, run).rejects(self._policy.keep_rejected)


class _Target(ExitStack):
    """One run's work on the database, over a session that is replaced after any failure."""

    def __init__(
        self, database: SqlDatabase, run: RunContext, lock_timeout: timedelta, policy: Policy
    ) -> None:
        super().__init__()
        self._database, self._run, self._policy = database, run, policy
        self._lock_timeout = lock_timeout
        self._open: tuple[Session, Ledger] | None = None
        self._references: list[Reference] = []
        self._away: Unreachable | None = None

    def write(self, tables: Sequence[Table], schema: str | None) -> None:
        run = self._run
        names = RECONNECTING.call(partial(self._survey, tables, schema), worth_retrying(), run)
        ours = {name: table for table, name in names.items()}
        parents = {table.name: set(table.schema.parents) for table in tables}
        for reference in self._references:
            if reference.child in ours and reference.parent in ours.keys() - {reference.child}:
                parents[ours[reference.child]].add(ours[reference.parent])
        by_name = {table.name: table for table in tables}
        queue = [by_name[name] for name in _parents_first(parents) if name in by_name]
        for table in queue:
            run.plan(table.name, table.expected)

        postponed = []
        for index, table in enumerate(queue):
            if run.parts[table.name].status is Status.FAILED:
                continue
            with run.part(table.name) as part:
                if failed := parents[table.name] & {n for n, p in run.parts.items() if p.error}:
                    raise HeadraceError(f"Left as it was, because it refers to {min(failed)}.")
                later = {names[other.name] for other in queue[index + 1 :]}
                if not self._sync(table, names[table.name], part, later):
                    postponed.append(table)
        # Rows that other imported tables referred to can go, now that those have had their turn.
        for table in reversed(postponed):
            with run.part(table.name) as part:
                counts, samples = part.counts, part.samples
                try:
                    self._sync(table, names[table.name], part, set())
                finally:
                    part.counts = counts + Counts(deleted=part.counts.deleted)
                    part.notes, part.samples = list(dict.fromkeys(part.notes)), samples

    def _survey(self, tables: Sequence[Table], schema: str | None) -> dict[str, Name]:
        """Learn the target's references, and answer each table's name there."""
        with self._connected() as (session, _):
            names = {table.name: session.catalog.name(schema, table.name) for table in tables}
            self._references = session.catalog.references()
            session.connection.rollback()
        fold = str.lower if session.storage.folds_case else str
        uses = Counter(fold(table.name) for table in tables)
        for table in tables:
            if uses[fold(table.name)] > 1:
                clash = f"Another table has this name, or one differing in case. {_RENAME}"
                self._run.fail(table.name, HeadraceError(clash))
        return names

    def _sync(self, table: Table, name: Name, part: Part, later: set[Name]) -> bool:
        """Try the bulk path; where that fails, go row by row to name or reject the bad ones."""
        careful, notes = None, list(part.notes)
        while True:
            try:
                return self._persist(table, name, part, later, careful, notes)
            except Careful as advice:
                careful = advice

    def _persist(
        self,
        table: Table,
        name: Name,
        part: Part,
        later: set[Name],
        careful: Careful | None,
        notes: list[str],
    ) -> bool:
        run = self._run

        def attempt() -> bool:
            part.counts, part.notes, part.samples = Counts(), list(notes), []
            try:
                with self._connected() as (session, ledger):
                    _refuse_bad_names(session, *filter(None, name), *table.schema.names)
                    references = [r for r in self._references if r.parent == name]
                    in_place = table.origin.startswith(f"{self._database.address} ")
                    sync = Sync(session, ledger, run, part, self._policy, references, later)
                    return sync.write(table, name, careful, in_place)
            except BaseException:
                part.counts = Counts(read=part.counts.read)
                raise

        try:
            return RECONNECTING.call(attempt, worth_retrying(not self._away), run, table.name)
        except Unreachable as error:
            self._away = error  # The remaining tables need not each wait for it in turn.
            raise

    @contextmanager
    def _connected(self) -> Iterator[tuple[Session, Ledger]]:
        database, run = self._database, self._run
        try:
            with database.explaining():
                if not self._open:
                    opened = database.session(run, lock_timeout=self._lock_timeout, create=True)
                    session = self.enter_context(opened)
                    self._open = session, Ledger(session, run)
                yield self._open
        except BaseException:
            self._open = None
            self.close()
            run.checkpoint()
            raise


def _refuse_bad_names(session: Session, *names: str) -> None:
    try:
        for name in names:
            session.storage.check_name(name)
    except HeadraceError as error:
        raise HeadraceError(f"{error} {_RENAME}") from None


def _parents_first(parents: dict[str, set[str]]) -> list[str]:
    """An order for the tables. Where references run in a circle, one of them is ignored."""
    graph = {name: sorted(own) for name, own in parents.items()}
    while True:
        sorter = TopologicalSorter[str](dict.fromkeys(graph, ()))
        for name, own in graph.items():
            sorter.add(name, *own)
        try:
            return list(sorter.static_order())
        except CycleError as error:
            parent, child = error.args[1][:2]
            graph[child].remove(parent)
