"""One task's repair: from its search, past the guards, through its batches."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, timedelta
from functools import partial

import sqlalchemy as sa

from ....framework import HeadraceError
from ....framework.quality import Assignment, Findings
from ...databases.portable.repairs import NEVER, Query, Sql
from ..journal.changes import ChangeKind
from ..tables import RowSet, UserTable, Worklist, all_set, subquery
from ..workspace import Workspace
from .batch import RepairBatch, SavedRows, deleting_spreads
from .guards import RepairLimits, excess, require_undoable, require_unique_key
from .recorder import Recorder

_MOST_REFUSED = 100


@dataclass(frozen=True)
class Phase:
    """Rows at fault, and how to repair some of them."""

    work: Worklist
    repair: Callable[[RepairBatch, RowSet], int]
    """Must check again that they are at fault. Returns how many of them it repaired."""
    action: ChangeKind
    key: Sequence[str]
    """What the worklist's first columns are called."""
    spreads: bool = False
    """Whether other rows may change too, which only a rehearsal can count."""

    def keys(self, rows: RowSet) -> dict[str, Sql]:
        return dict(zip(self.key, rows.columns, strict=False))


class Repair(Workspace):
    """While `checking`, every statement is tried and finds nothing."""

    def __init__(self, assignment: Assignment, samples: int, checking: bool = False) -> None:
        super().__init__(assignment, samples)
        self.checking = checking
        self.previewing = checking or self.run.options.dry_run
        self.recorder = Recorder(self)
        self._refusals: list[str] = []

    # Searching

    def collect(self, query: Query, order: Sequence[Sql] = (), lasting: bool = False) -> Worklist:
        query = query.where(NEVER) if self.checking else query
        return super().collect(query, order, lasting and not self.previewing)

    def count(self, query: Query, limit: int | None = None) -> int:
        return super().count(query.where(NEVER) if self.checking else query, limit)

    def keys_where(self, table: UserTable, condition: Sql) -> Worklist:
        key = table.key_columns()
        return self.collect(sa.select(*key).where(condition), key, lasting=True)

    def probe(self, query: Query) -> None:
        """Have the database look at a statement that would otherwise wait for the first batch."""
        if self.checking:
            self.connection.execute(query.where(NEVER)).close()

    def columns_of(self, sql: str) -> list[str]:
        """Return the names of the columns of a query from the config."""
        nothing = sa.select(sa.text("*")).select_from(subquery(sql, (), "_query")).where(NEVER)
        with self.connection.execute(nothing) as result:
            return list(result.keys())

    def older(self, table: UserTable, column: str, age: timedelta, value: Sql | None = None) -> Sql:
        """Whether a column, or a value of it, lies further back than this."""
        type = table.column(column).type
        if not self.sql.holds_times(table[column], type):
            raise HeadraceError(f"{table}.{column} does not hold dates or times.")
        moment = self.run.clock.now().astimezone(UTC) - age
        compared = table[column] if value is None else value
        return self.sql.before(compared, type, moment.astimezone(self.run.clock.zone))

    def report(
        self, query: Query, reason: str, key: Mapping[str, Sql], show: Mapping[str, Sql] = {}
    ) -> int:
        """Count a query's rows as found, and list some. This needs no right but to read."""
        findings = Findings(found=self.count(query))
        if findings.found:
            findings.notes.append(f"{reason}: {findings.found:,} row{'s' * (findings.found > 1)}.")
            self.sample(findings, "found", query, key, show, reason=reason)
            self.add(findings)
        return findings.found

    def advise_index(self, table: UserTable, columns: Sequence[str]) -> None:
        """In a check or a dry run, point out if rows cannot be found by these columns."""
        if self.previewing and table.name.table not in self.catalog.views(table.name.schema):
            names = table.names(columns)
            if not any(indexed[0] in names for indexed, _ in self.indexes(table)):
                self.note(
                    f"Add an index on {table} ({', '.join(names)}): rows are looked up by it."
                )

    # Repairing

    def removal(
        self,
        table: UserTable,
        work: Worklist,
        still: Callable[[RowSet], Sql],
        then: Callable[[RepairBatch, SavedRows], object] | None = None,
    ) -> Phase:
        """Delete the rows that are still at fault, but for those that others depend on."""
        for reference in self.referrers(table) if self.previewing else ():
            self.advise_index(self.table(reference.child), reference.columns)

        def delete(batch: RepairBatch, rows: RowSet) -> int:
            chosen = self.has_key_in(table, rows.select()) & still(rows)
            holding = [reference for reference in self.referrers(table) if not reference.cascades]
            gone = batch.delete(table, batch.without_referred(table, chosen, holding))
            if then and gone.rows.size:
                then(batch, gone)
            return gone.rows.size

        spreads = work.size > 0 and deleting_spreads(self, table, self.referrers(table))
        return Phase(work, delete, "deleted", table.key, spreads)

    def apply(self, table: UserTable, limits: RepairLimits, *phases: Phase) -> None:
        """Repair, unless a guard refuses. Every guard is heard before the first change."""
        phases = tuple(phase for phase in phases if phase.work.size)
        if phases or self.checking:
            require_undoable(self, table.name)
        if not phases:
            return
        self.add(Findings(found=sum(phase.work.size for phase in phases)))
        if limits.own_key:
            require_unique_key(self, table)
        # The worklists may hold rows that will be left, so only a rehearsal can refuse.
        if (
            self.previewing
            or any(phase.spreads for phase in phases)
            or self._excess(table, limits, [(phase, phase.work.size) for phase in phases])
        ):
            self._rehearse(table, limits, phases)
        for phase in () if self.previewing else phases:
            commit = partial(self._commit, phase, limits)
            for work in phase.work.slices(min(limits.batch_size, self.dialect.largest_batch)):
                for row, reason in self.refused_rows(work, commit):
                    self._leave(phase, row, reason)
        if self._refusals:
            raise self._failure("The others are repaired")

    def _rehearse(self, table: UserTable, limits: RepairLimits, phases: Sequence[Phase]) -> None:
        batch = RepairBatch(self, self.recorder, limits.cascade, rehearsal=True)
        repaired = [(phase, self._repair(phase, phase.work, batch)) for phase in phases]
        if self.previewing:
            self.add(batch.findings)
        batch.require_consent()
        if broken := self._excess(table, limits, repaired, batch):
            raise HeadraceError(f"Refused: {broken}. Raise it, or run once with --allow-deletes.")
        if effects := batch.effects():
            self.note(f"Deleting {effects}.")

    def _excess(
        self,
        table: UserTable,
        limits: RepairLimits,
        sizes: Sequence[tuple[Phase, int]],
        rehearsed: RepairBatch | None = None,
    ) -> str | None:
        rows = sum(size for _, size in sizes)
        shares = Counter({table.name: sum(n for phase, n in sizes if phase.action != "inserted")})
        if rehearsed:
            rows += rehearsed.cascaded.total() + rehearsed.repointed
            shares += rehearsed.cascaded
        return excess(self, limits, rows, shares)

    def _commit(self, phase: Phase, limits: RepairLimits, rows: RowSet) -> None:
        def work() -> RepairBatch:
            batch = RepairBatch(self, self.recorder, limits.cascade, rehearsal=False)
            self._repair(phase, rows, batch)
            self.recorder.write(batch.record)
            return batch

        self.assignment.checkpoint()
        self.add(self.recorder.commit(work).findings)

    def _repair(self, phase: Phase, rows: RowSet, batch: RepairBatch) -> int:
        findings, left = batch.findings, batch.findings.left
        repaired = phase.repair(batch, rows)
        if rest := max(0, rows.size - repaired - (findings.left - left)):
            key = phase.keys(rows)
            keyless = rows.select().where(~all_set(key.values()))
            if count := min(rest, self.count(keyless)):
                self.sample(findings, "left", keyless, key, reason="its key is NULL")
            findings.left += count
            findings.unchanged += rest - count
        return repaired

    def _leave(self, phase: Phase, row: RowSet, reason: str) -> None:
        findings = Findings(left=1)
        self.sample(findings, "left", row.select(), phase.keys(row), reason=reason)
        self.add(findings)
        self._refusals.append(reason)
        if len(self._refusals) == _MOST_REFUSED:
            raise self._failure("The task stops there")

    def _failure(self, rest: str) -> HeadraceError:
        return HeadraceError(
            f"The database refused {len(self._refusals)} of the repairs: {self._refusals[0]}. "
            f"{rest}; see the samples for the rows."
        )
