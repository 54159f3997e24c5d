"""A batch's changes as the journal holds them. The names of the fields are a stored format.

Rows are copied inside the database, into an undo table that has their own table's column types.
So no value is ever converted, and what comes back is exactly what was there.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import Literal

import sqlalchemy as sa

from ...databases.portable import Name, Reference
from ...databases.portable.repairs import NEVER, Query, RepairSql, Sql
from ..tables import RowSet, UserTable

ENTRY = "_entry"

ChangeKind = Literal["deleted", "updated", "inserted"]
Values = dict[str, Sql]


@dataclass
class Change:
    """What one statement did to one table."""

    action: ChangeKind
    table: Name
    key: tuple[str, ...]
    old: tuple[str, ...]
    """The columns whose values from before are kept."""
    new: tuple[str, ...]
    """The columns whose values from after are kept."""
    store: Name
    """The undo table."""
    entry: int
    """Marks this change's rows there."""
    ties: list[Reference] = field(default_factory=list)
    """Undeclared references: a row is restored only once its parent is there again."""
    stamps: tuple[str, ...] = ()
    """Those of the new columns that the database sets with every update."""
    broken: list[tuple[Reference, int]] = field(default_factory=list)
    """Foreign keys that some rows broke, and may again, each with an entry that has those rows."""

    @cached_property
    def clause(self) -> sa.TableClause:
        return self.store.clause(ENTRY, *_labels(self.old, self.new))

    @property
    def tag(self) -> Sql:
        return sa.literal(self.entry, sa.BigInteger)

    def rows(self, size: int = 0) -> RowSet:
        return RowSet(self.clause, self.clause.c[ENTRY] == self.tag, size)

    def old_values(self, columns: tuple[str, ...], *entries: int) -> Query:
        old, _ = self.split(self.rows())
        return sa.select(*(old[name] for name in columns)).where(self.clause.c[ENTRY].in_(entries))

    def split(self, rows: RowSet) -> tuple[Values, Values]:
        """Return the old values and the new ones, by the names of their columns."""
        old, new = rows.columns[: len(self.old)], rows.columns[len(self.old) :]
        return dict(zip(self.old, old, strict=True)), dict(zip(self.new, new, strict=True))

    def shown(self, rows: RowSet) -> tuple[Values, Values, Values]:
        """Return what a sample shows: the key, and the values before and after the change."""
        old, new = self.split(rows)
        key = {name: (new | old)[name] for name in self.key}
        if self.action == "updated":
            return key, {name: old[name] for name in new}, new
        before, after = ({n: v for n, v in side.items() if n not in key} for side in (old, new))
        return key, before, after


@dataclass
class BatchRecord:
    """What one batch did."""

    steps: list[Change] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    whole: bool = False
    """Its changes are undone together or not at all."""
    run_started: float | None = None
    """Tells its run from another job store's run of that id. The first release left it out."""

    def __bool__(self) -> bool:
        return bool(self.steps or self.folders)


def undo_table(
    sql: RepairSql, table: UserTable, old: tuple[str, ...], new: tuple[str, ...]
) -> tuple[str, Query]:
    """Return its name and shape. Changes of one shape share it; an altered table gets new ones."""
    types = [[(name, table.columns[name].type.native) for name in side] for side in (old, new)]
    digest = sha256(repr((str(table), types)).encode()).hexdigest()[:10]
    entry = sa.cast(sa.literal_column(str(2**62)), sa.BigInteger).label(ENTRY)
    shape = shape_of(sql, table, dict(zip(_labels(old, new), old + new, strict=True)))
    return f"undo_{_plain(table.name.table)[:24]}_{digest}", shape.add_columns(entry)


def shape_of(sql: RepairSql, table: UserTable, columns: Mapping[str, str]) -> Query:
    """Return a query without rows. Its outer join sheds IDENTITY, and keeps the types."""
    one = sa.select(sa.literal_column("1").label("_one")).subquery("_one")
    values = (sql.storable(table[n], table.column(n).type).label(to) for to, n in columns.items())
    return sa.select(*values).select_from(one.outerjoin(table.clause, NEVER)).where(NEVER)


def _labels(old: tuple[str, ...], new: tuple[str, ...]) -> list[str]:
    sides = {"old": old, "new": new}.items()
    return [f"_{side}{n}_{_plain(c)[:40]}" for side, names in sides for n, c in enumerate(names)]


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "_", name.lower())
