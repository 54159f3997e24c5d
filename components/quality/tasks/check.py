"""Reports rows that break rules which no task can repair."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Literal

import sqlalchemy as sa

from ....framework import Duration, HeadraceError, Settings, checked
from ...databases.portable.repairs import Sql
from ..engine.repair import Repair
from ..tables import UserTable, all_set, expression, subquery
from .task import SqlTask

Bound = int | float | str | datetime | date


class Range(Settings):
    min: Bound | None = None
    """The least value that is allowed."""
    max: Bound | None = None
    """The greatest value that is allowed."""


@checked
@dataclass(kw_only=True)
class Check(SqlTask):
    """Lists the rows that break a rule.

    It only reads. NULL breaks no rule but `not_null`.
    """

    table: str | None = None
    """The table that the rules are about."""
    not_null: tuple[str, ...] = ()
    """Columns that must have a value."""
    unique: tuple[str, ...] = ()
    """Columns that no two rows may share, taken together."""
    range: dict[str, Range] = field(default_factory=dict)
    """For a column, the bounds of its values."""
    pattern: dict[str, str] = field(default_factory=dict)
    """For a column, a regular expression that the whole value must match."""
    like: dict[str, str] = field(default_factory=dict)
    """For a column, a LIKE pattern that its values must match."""
    freshness: dict[str, Duration] = field(default_factory=dict)
    """For a column, how old its newest value may be."""
    query: str | None = None
    """A query that must have no rows."""
    action: Literal["fail", "report"] = "fail"
    """Whether a broken rule fails the task, or is only reported."""

    def __post_init__(self) -> None:
        rules = self.not_null, self.unique, self.range, self.pattern, self.like, self.freshness
        if any(rules) != bool(self.table) or not (self.table or self.query):
            raise ValueError(
                "give a query, or a table with any of not_null, unique, range, pattern, like and "
                "freshness."
            )

    def run(self, repair: Repair) -> None:
        if self.table:
            self._check_table(repair, self.target(repair, self.table))
        if self.query:
            rows = subquery(self.query, repair.columns_of(self.query), "_query")
            repair.report(sa.select(*rows.c), "The query is not empty", dict(rows.c.items()))
        if repair.findings.found and self.action == "fail":
            raise HeadraceError(" ".join(repair.findings.notes))

    def _check_table(self, repair: Repair, table: UserTable) -> None:
        scope = expression(self.where)
        for column, reason, broken in self._rules(repair, table):
            rows = sa.select(table[column]).where(scope, broken)
            shown = table.named([column])
            repair.report(rows, f"{table}.{column} {reason}", table.named(table.key), shown)
        if self.unique:
            shared = table.pick(self.unique)
            twice = sa.select(*shared).where(scope, all_set(shared)).group_by(*shared)
            twice = twice.having(sa.func.count() > 1)
            if repair.count(twice, limit=1):
                rows = sa.select(*shared).where(scope, repair.sql.among(shared, twice))
                reason = f"{table} ({', '.join(self.unique)}) is not unique"
                repair.report(rows, reason, table.named(table.key), table.named(self.unique))
        for column, age in self.freshness.items():
            repair.advise_index(table, [column])
            newest = sa.select(sa.func.max(table[column]).label("_newest")).where(scope).subquery()
            stale = repair.older(table, column, age, newest.c[0]) | newest.c[0].is_(None)
            reason = f"{table}.{column} is not fresh"
            repair.report(sa.select(newest).where(stale), reason, {}, {column: newest.c[0]})

    def _rules(self, repair: Repair, table: UserTable) -> Iterator[tuple[str, str, Sql]]:
        for name in self.not_null:
            yield name, "is NULL", table[name].is_(None)
        for name, bounds in self.range.items():
            value, type = table[name], table.column(name).type
            if bounds.min is not None:
                yield name, f"is below {bounds.min}", value < repair.sql.constant(bounds.min, type)
            if bounds.max is not None:
                yield name, f"is above {bounds.max}", value > repair.sql.constant(bounds.max, type)
        for name, pattern in self.pattern.items():
            yield name, f"does not match {pattern}", ~repair.sql.matches(table[name], pattern)
        for name, pattern in self.like.items():
            yield name, f"is not like {pattern}", table[name].not_like(pattern)
