"""Repairs one batch of duplicates: repoints what refers to them, and deletes them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import sqlalchemy as sa

from ....framework import Kind
from ...databases.portable import Reference
from ...databases.portable.repairs import Query, Sql, all_equal, numbered
from ..engine.batch import RepairBatch
from ..engine.repair import Repair
from ..tables import RowSet, UserTable, Worklist, all_set

_DEEPEST = 50  # Ends the climb through a tree that has a circle already.


class DuplicateMerge:
    """A duplicate is left and reported if what refers to it cannot all move to its survivor."""

    def __init__(
        self,
        repair: Repair,
        table: UserTable,
        likeness: Query,
        rank: tuple[str, str] | None,
        references: Sequence[Reference],
        work: Worklist,
    ) -> None:
        self._repair, self._sql, self._table, self._work = repair, repair.sql, table, work
        self._likeness, self._rank = likeness, rank
        self._loser, self._survivor = table.alias("_loser"), table.alias("_survivor")
        self._repointings = [
            _Repointing(repair, r, self._loser, self._survivor, work)
            for r in references
            if work.size
        ]

    def __call__(self, batch: RepairBatch, rows: RowSet) -> int:
        repair, table, key = self._repair, self._table, self._table.key_columns()
        own, best = rows.columns[: len(key)], rows.columns[len(key) :]
        if not batch.rehearsal:
            for side in (best, own):
                repair.lock(table, rows.where, all_equal(key, side))
            settled = ~self._alike(own, best)
            repair.connection.execute(sa.delete(self._work.clause).where(rows.where, settled))

        paired = all_equal(self._loser.key_columns() + self._survivor.key_columns(), rows.columns)
        for repointing in self._repointings:
            for reason, obstacle in repointing.obstacles(rows, paired):
                stuck = rows.select(own).where(paired, repointing.refers, obstacle)
                if repair.count(stuck, limit=1):
                    keys = sa.select(*repair.collect(stuck).columns)
                    batch.leave(table, self._sql.among(key, keys), reason)
                    rows = replace(rows, where=rows.where & self._sql.absent(own, keys))
        for repointing in self._repointings:
            repointing.apply(batch, rows.where & paired)
        return batch.delete(table, repair.has_key_in(table, rows.select(own)), ()).rows.size

    def _alike(self, own: Sequence[Sql], best: Sequence[Sql]) -> Sql:
        """Whether a pair are still duplicates, and the same one is to survive."""
        ranks = self._table.pick(self._rank[:1] if self._rank else ())
        columns = [*self._table.key_columns(), *self._likeness.selected_columns]
        rows = numbered(self._likeness.with_only_columns(*columns, *ranks))
        a, b = rows.subquery("_a"), rows.subquery("_b")
        loser, survivor = list(a.c)[: len(columns)], list(b.c)[: len(columns)]
        size = len(own)
        alike = all_equal([*loser, *survivor[:size]], [*own, *survivor[size:], *best])
        if self._rank:
            one, other = a.c[len(columns)], b.c[len(columns)]
            alike &= one.is_(None) | (one >= other if self._rank[1] == "lowest" else one <= other)
        return sa.exists(1).where(alike).correlate_except(a, b)


@dataclass
class _Repointing:
    """Moves the rows of one reference from duplicates to their survivors."""

    repair: Repair
    reference: Reference
    loser: UserTable
    survivor: UserTable
    work: Worklist

    def __post_init__(self) -> None:
        repair, reference = self.repair, self.reference
        child = repair.table(reference.child)
        self.columns = child.names(reference.columns)
        self.uniques = {
            names for names in repair.unique_indexes(child) if set(names) & set(self.columns)
        }
        # Without a key, a table that is all NOT NULL is told apart by its whole rows.
        whole = tuple(child.columns) if not any(c.nullable for c in child.columns.values()) else ()
        self.child = replace(child, key=child.key or whole)
        self.old = self.loser.pick(reference.parent_columns)
        self.new = self.survivor.pick(reference.parent_columns)
        self.refers = all_equal(self.old, self.child.pick(self.columns))
        self.peers = {columns: self._by_survivor() for columns in self.uniques}

    def _by_survivor(self) -> Worklist:
        """Return a copy of the worklist, in which a group's members are found by its survivor."""
        peers = self.repair.collect(self.work.select(), lasting=True)
        survivors = peers.columns[len(self.loser.key) :]
        self.repair.dialect.index(peers.table, [str(column.key) for column in survivors])
        return peers

    def obstacles(self, rows: RowSet, paired: Sql) -> Iterator[tuple[str, Sql]]:
        child = self.child
        if not child.key:
            yield f"{child} refers to it, and has no primary key", sa.true()
        if self.loser.names(self.reference.parent_columns) != self.loser.key:
            yield f"{child} refers to a value that its survivor lacks", ~all_set(self.new)
        if child.name == self.loser.name:
            for above in self._above_survivor(rows.select().where(paired)):
                yield "its survivor refers to it", above
        for further in self.repair.referrers(child, self.columns):
            yield (
                f"{further.child} refers to its rows in {child}",
                self.repair.is_referred_to(child, further),
            )
        for columns in self.uniques - self._links:
            yield f"{child} would have ({', '.join(columns)}) twice", self._collides(columns)

    def _above_survivor(self, pairs: Query) -> Iterator[Sql]:
        """Whether a duplicate is its survivor's parent, its grandparent, and so on."""
        repair, key, up = self.repair, self.loser.key_columns(), self.loser.alias("_up")
        names = self.reference.parent_columns
        level = pairs.with_only_columns(*key, *self.survivor.pick(self.columns))
        level = level.where(self.child.has(self.refers))
        for _ in range(_DEEPEST):
            if not (above := repair.collect(level)).size:
                break
            yield repair.sql.among([*key, *self.old], above.select())
            own, parent = above.columns[: len(key)], above.columns[len(key) :]
            onward = ~all_equal(up.pick(names), up.pick(self.columns))
            level = sa.select(*own, *up.pick(self.columns))
            level = level.where(all_equal(up.pick(names), parent), onward)

    def apply(self, batch: RepairBatch, paired: Sql) -> None:
        if not self.child.key:
            return
        where = paired & self.refers
        for columns in self._links:  # The survivor has the same link already.
            key = self.child.key_columns()
            twins = sa.select(*key).where(where, self._collides(columns))
            batch.repointed += batch.delete(self.child, self.repair.sql.among(key, twins)).rows.size
            if batch.rehearsal:
                where &= ~self._collides(columns)
        values = dict(zip(self.columns, self.new, strict=True))
        batch.repointed += batch.update(self.child, where, values, self.reference)

    @cached_property
    def _links(self) -> set[tuple[str, ...]]:
        """The unique indexes that cover all that a row says, so that a collision is a twin."""
        said = set(self.child.columns)
        kinds = [self.child.column(name).type.kind for name in self.child.key]
        if kinds == [Kind.INTEGER] and not self.repair.referrers(self.child):
            said -= set(self.child.key) - set(self.columns)  # An id that nothing refers to.
        return {columns for columns in self.uniques if said <= set(columns)}

    def _collides(self, columns: tuple[str, ...]) -> Sql:
        """Whether the survivor, or a duplicate that is merged earlier, has such a row."""
        other, peer = self.child.alias("_other"), self.loser.alias("_peer")
        rest = [other[name] == self.child[name] for name in columns if name not in self.columns]
        theirs = other.pick(self.columns)
        direct = sa.exists(1).where(all_equal(self.new, theirs), *rest)
        earlier = sa.exists(1).where(
            all_equal(
                self.peers[columns].columns, peer.key_columns() + self.survivor.key_columns()
            ),
            _precedes(peer.key_columns(), self.loser.key_columns()),
            all_equal(peer.pick(self.reference.parent_columns), theirs),
            *rest,
        )
        own = other.clause, peer.clause, self.peers[columns].clause
        return direct.correlate_except(*own) | earlier.correlate_except(*own)


def _precedes(left: Sequence[Sql], right: Sequence[Sql]) -> Sql:
    """Spelled out, as SQL Server cannot compare rows."""
    if len(left) == 1:
        return left[0] < right[0]
    return (left[0] < right[0]) | ((left[0] == right[0]) & _precedes(left[1:], right[1:]))
