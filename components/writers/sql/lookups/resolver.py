"""Completes staged rows with their looked-up and owned values, in a second staging table."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import sqlalchemy as sa

from ....databases.portable import Expression, Name
from ....values import Unfit
from ..applying.diff import STATE, Resolved, TableDiff
from ..applying.editing import distinct, keys_of, with_values
from ..loading.loader import ROW_NUMBER, Loaded
from ..loading.rejects import Rejects
from ..options import Repeat, SyncContext
from ..planning.plan import TablePlan
from ..target import TargetDatabase
from .joins import FAULTS, NO_MATCH, PENDING, SEVERAL, LookupJoin, Previews
from .parents import latecomers, leave_for_next_run
from .resolved import ResolvedRows, insert, number, staging


class Resolver:
    """`resolve` comes before the rows are applied, and `finish` after it.

    A row whose parent is on its way is PENDING, with NULL for now. That parent is a row of the
    same table, of a later one in a circle, or in a preview of an earlier one.
    """

    def __init__(
        self,
        context: SyncContext,
        plan: TablePlan,
        rejects: Rejects,
        target: TargetDatabase,
        previews: Previews,
        orphans: dict[str, int],
    ) -> None:
        """`orphans` has the rows for which an earlier try waited in vain, with their states."""
        self._context, self._plan, self._rejects, self._target = context, plan, rejects, target
        self._session, self._storage = context.session, context.session.storage
        self._previews, self._orphans = previews, orphans
        self._joins = [LookupJoin(self._session, plan, *one) for one in enumerate(plan.lookups)]
        self._own = [join for join in self._joins if join.is_to_own_rows]
        self._checked = [m for m, _ in plan.owned if m.target.name in plan.incoming.names]
        """The columns of `owns` that the source has too."""
        self._others_state = FAULTS * len(self._joins) + 1
        """That of a row which has another value in one of them."""
        self._links: ResolvedRows | None = None
        self._held_back = 0

    def resolve(self, loaded: Loaded) -> Loaded:
        """Return the rows to apply. Those whose lookups fail are rejected."""
        context, plan, self._numbered = self._context, self._plan, loaded.numbered
        if plan.incoming is plan:
            return loaded
        joined = {column.name for join in self._joins for column in join.staged}
        if names := [n for n in plan.incoming.names if n in joined or n in plan.key_names]:
            self._storage.analyze(loaded.table, names)
        self._rows = ResolvedRows(context, plan, "rows", loaded.numbered)
        previewed = [join for join in self._joins if self._previews.has(join.parent)]
        ahead = [join for join in self._joins if self._waits_for_later_table(join)]
        rows = self._resolved(loaded.table, self._joins, [*previewed, *ahead, *self._own])

        has_rows = plan.has_rows(self._session)
        loaded = replace(loaded, has_every_key=loaded.has_every_key and has_rows)
        needs_all = self._own or plan.table.covers or plan.changes or not (plan.key and has_rows)
        narrows = not needs_all and all(join.parent.is_there for join in self._joins)
        count = self._fill(self._rows.name, rows, only_changed=narrows)
        keys = self._keys(loaded, rows) if plan.key else self._rows.name
        if plan.key and (loaded.has_every_key or (plan.table.covers and has_rows)):
            self._storage.index(keys, plan.key_names, 1)
        for join in previewed:
            due = partial(staging, context, plan, f"due{join.number}")
            self._fail_unpromised(join, self._previews.stage(join.parent, self._session, due))
        if self._orphans:
            self._rows.mark_known(self._orphans, self._rejects.identity)
        count -= self._sort_out()
        if self._own:
            count -= self._sort_out_orphans()
            self._links = ResolvedRows(context, plan, "links", loaded.numbered)
            self._storage.index(self._links.name, plan.key_names, 1)
        if ahead and self._rows.count_pending():
            turn = self._target.turns[plan.name]
            turn.postponed = turn.whole = True

        if loaded.has_every_key and self._rejects.hides_keys:
            context.note("no row counts as missing, since a rejected row's key is not known")
        has_every_key = loaded.has_every_key and not self._rejects.hides_keys
        known = {"table": self._rows.name, "count": count, "has_every_key": has_every_key}
        return Resolved(**vars(loaded) | known, keys=keys)

    def finish(self) -> None:
        counts = self._context.part.counts
        counts.read -= self._held_back
        if self._links and counts.changed and self._context.writes:
            self._link(self._links)

    def _link(self, links: ResolvedRows) -> None:
        """Look up again in the table itself, now that its rows are there and have their ids."""
        context, plan = self._context, self._plan
        self._fill(links.name, self._resolved(self._rows.name, self._own, ()), only_changed=False)
        self._learn_orphans(links)
        others = set(plan.names) - {join.target.name for join in self._own}
        loaded = Loaded(links.name, 0, has_every_key=False)
        done = TableDiff(
            context, replace(plan, insert_only=others, mark=None), loaded, False
        ).update()
        # Beyond those that waited, these are rows whose parent has given its values to another.
        context.part.counts.updated += max(0, done - self._rows.count_pending())

    def _learn_orphans(self, rows: ResolvedRows) -> None:
        """Start over if rows have been written for a parent that never came."""
        faulty = {self._rejects.identity(row): state for row, state in rows.faulty()}
        if faulty.keys() - self._orphans.keys():
            self._orphans |= faulty
            raise Repeat if self._numbered else Unfit("A row's parent has not been written.")

    def _waits_for_later_table(self, join: LookupJoin) -> bool:
        """In a circle, one table must do without the other until its second pass."""
        plan, name = self._plan, join.target.name
        can_wait = plan.key and join.target.nullable and name not in plan.key_names
        return bool(can_wait) and name in plan.compared and join.parent.name in self._target.waiting

    def _resolved(
        self, table: Name, joins: Sequence[LookupJoin], promised: Collection[LookupJoin]
    ) -> sa.Subquery:
        """Return a table's rows with the values of these lookups, and with their states."""
        plan, is_written = self._plan, table == self._rows.name
        names = [
            *plan.incoming.names,
            *plan.names * is_written,
            *[ROW_NUMBER.name] * self._numbered,
        ]
        source = table.clause(*dict.fromkeys(names)).alias("_headrace_given")
        values: dict[str, Expression] = dict(source.c.items())
        joined: sa.FromClause = source
        faults, waits = [], []
        for mapping in self._checked:
            own = source.c[mapping.target.name]
            is_others = own.is_(None) | (own != plan.owned_value(mapping, self._session))
            faults.append((is_others, number(self._others_state)))
        for join in joins:
            joined, values[join.target.name], lacks, several = join.onto(joined, source, is_written)
            if several is not None:
                faults.append((several, number(join.state(SEVERAL))))
            if join in promised:
                waits.append((lacks, number(PENDING)))
            else:
                faults.append((lacks, number(join.state(NO_MATCH))))
        if faults or waits:
            values[STATE.name] = sa.case(*faults, *waits)
        labelled = (value.label(name) for name, value in values.items())
        return sa.select(*labelled).select_from(joined).subquery("_headrace_staged")

    def _fill(self, into: Name, rows: sa.Subquery, only_changed: bool) -> int:
        plan = self._plan
        values: dict[str, Any] = dict(rows.c.items())
        values |= {m.target.name: plan.owned_value(m, self._session) for m, _ in plan.owned}
        select: Any = sa.select(*(value.label(None) for value in values.values())).select_from(rows)
        if self._numbered:
            select = select.where(rows.c[ROW_NUMBER.name].is_not(None))
        if only_changed:
            diff = TableDiff(self._context, plan, Loaded(into, 0, False), True, rows)
            select = diff.only_changed(select)
        return insert(self._context, into, list(values), select)

    def _keys(self, loaded: Loaded, rows: sa.Subquery) -> Name:
        """Return a table with the key of every row that came, as far as it is known."""
        plan, keys = self._plan, loaded.table
        looked_up = [join.target.name for join in self._joins if join.target.name in plan.key_names]
        if looked_up or self._checked:
            names = [*plan.key_names, *[ROW_NUMBER.name] * self._numbered]
            columns = [column for column in self._rows.columns if column.name in names]
            keys = staging(self._context, plan, "known", columns)
            state = sa.func.coalesce(rows.c[STATE.name], number(PENDING))
            known = [rows.c[name].is_not(None) for name in looked_up]
            select = sa.select(*(rows.c[name] for name in names))
            select = select.where(*known, state != number(self._others_state))
            insert(self._context, keys, names, select)
            self._storage.analyze(keys, plan.key_names)
        return keys

    def _sort_out(self) -> int:
        """Take the rows that are at fault out of the staging table, and count them."""
        rows, rejects = self._rows, self._rejects
        is_faulty = rows.state > number(PENDING)
        any_faulty = sa.select(rows.state).where(is_faulty).limit(1)
        if not (self._joins or self._checked) or not self._session.connection.scalar(any_faulty):
            return 0
        late = sum(map(self._hold_back_latecomers, self._joins))
        turn = self._target.turns[self._plan.name]
        if turn.second and self._storage.held and any(j.parent.is_fed for j in self._joins):
            self._learn_orphans(rows)
        for row, state in rows.faulty():
            if state == self._others_state:
                rejects.add_others(row)
                continue
            index, fault = divmod(state - 1, FAULTS)
            join = self._joins[index]
            rejects.add_unmatched(row, join.lookup, several=fault == SEVERAL)
            # The old row may stand under one of several parents, or one that a user has renamed.
            is_vague = fault == SEVERAL or not join.parent.is_fed
            rejects.hides_keys |= is_vague and join.target.name in self._plan.key_names
        return late + rows.delete(is_faulty)

    def _hold_back_latecomers(self, join: LookupJoin) -> int:
        """A source in use may have got a parent since that table was read. No row is at fault."""
        rows, session, name = self._rows, self._session, join.parent.name
        if name == self._plan.name or not (
            join.parent.is_fed and join.parent.is_there and join.staged
        ):
            return 0
        lacks = rows.state == number(join.state(NO_MATCH))
        asked = sa.select(*(rows.clause.c[column.name] for column in join.staged))
        missing = distinct(session, asked.where(lacks, join.is_absent(rows.clause)), join.staged)
        sought = [column.name for column in join.sought]
        late = latecomers(self._target, name, sought, join.staged, missing)
        turn, count = self._target.turns[self._plan.name], 0
        for picks in with_values(session, join.staged, late):
            if self._plan.key:
                turn.left |= keys_of(session, self._plan, rows.clause, lacks & picks(rows.clause))
            count += rows.delete(lacks & picks(rows.clause))
        if count:
            self._held_back += count
            leave_for_next_run(self._context, turn, count)
        return count

    def _sort_out_orphans(self) -> int:
        """Reject the rows whose parent is neither in the table nor among the good rows."""
        context, rows, promises = self._context, self._rows, {}
        rejected = 0
        for join in self._own:
            promises[join] = staging(context, self._plan, f"own{join.number}", join.promised)
            self._storage.index(promises[join], [column.name for column in join.promised], 1)
        while rows.count_pending():
            for join, promised in promises.items():
                names = [column.name for column in join.promised]
                self._session.connection.execute(promised.clause().delete())
                insert(context, promised, names, sa.select(rows.name.clause(*names)))
                self._storage.analyze(promised, names)
                self._fail_unpromised(join, promised)
            if not (more := self._sort_out()):
                break
            rejected += more  # Their own children are next.
        return rejected

    def _fail_unpromised(self, join: LookupJoin, promised: Name) -> None:
        rows = self._rows
        waits_in_vain = (rows.state == number(PENDING)) & join.is_unpromised(rows.clause, promised)
        rows.mark(waits_in_vain, join.state(NO_MATCH))
