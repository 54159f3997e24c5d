"""Replaces old detail rows with their aggregates."""

import re
from dataclasses import dataclass, replace
from typing import Annotated

import sqlalchemy as sa
from pydantic import Field

from ....framework import HeadraceError, Kind, checked
from ....framework.quality import Age
from ...databases.portable.repairs import Period, Sql, numbered
from ..engine.batch import RepairBatch, SavedRows
from ..engine.repair import Repair
from ..tables import UserTable, expression
from .task import DeletingTask

_AGGREGATE = re.compile(r"\s*(count|sum|min|max)\s*\(\s*(.+?)\s*\)\s*", re.I)


@checked
@dataclass(kw_only=True)
class Rollup(DeletingTask):
    """Replaces old detail rows with their aggregates.

    Details that arrive late are added to the row that their group already has.
    """

    column: str
    """The date or time that tells a row's age and period."""
    older_than: Age
    """Rows whose `column` lies further back than this are rolled up."""
    into: str
    """The table of aggregates."""
    aggregates: Annotated[dict[str, str], Field(min_length=1)]
    """Its columns, each with count(*), or the count, sum, min or max of a column."""
    group_by: tuple[str, ...] = ()
    """Columns that both tables have."""
    period: Period = "day"
    """The length of time that one row of aggregates covers."""
    period_column: str | None = None
    """Where the period's start goes. The default is the name of `column`."""

    def __post_init__(self) -> None:
        self._aggregates: dict[str, tuple[str, str | None]] = {}
        for name, text in self.aggregates.items():
            found = _AGGREGATE.fullmatch(text)
            if not found or (found[2] == "*" and found[1].lower() != "count"):
                raise ValueError(
                    f"aggregates.{name}: give count(*), or count, sum, min or max of a column. "
                    "For an average, keep a sum and a count."
                )
            self._aggregates[name] = found[1].lower(), None if found[2] == "*" else found[2]
        self._group = (self.period_column or self.column, *self.group_by)

    def run(self, repair: Repair) -> None:
        table, totals = self.target(repair, self.table), repair.table(self.into)
        self._require_room(repair, table, totals)
        totals = totals if totals.key else replace(totals, key=totals.names(self._group))
        condition = expression(self.where) & repair.older(table, self.column, self.older_than)

        def add_up(batch: RepairBatch, details: SavedRows) -> None:
            batch.record.whole = True  # Half an undo would count details twice, or not at all.
            sums = self._sums(repair, details, totals)
            group = [repair.equals(totals, name, sums[name]) for name in self._group]
            merged = {
                name: _merged(function, totals[name], sums[name])
                for name, (function, _) in self._aggregates.items()
            }
            updated = batch.update(totals, sa.and_(*group), merged)
            new = ~totals.has(*group)
            query = sa.select(*sums.values())
            inserted = batch.insert(totals, list(sums), query.where(new), self._group)
            if updated and updated + inserted != repair.count(query):
                raise HeadraceError(
                    f"Refused: {totals} has several rows for one ({', '.join(self._group)}). "
                    "Merge them, and add a unique index on those columns."
                )

        phase = repair.removal(
            table, repair.keys_where(table, condition), lambda _: condition, add_up
        )
        repair.apply(table, self.limits(None), phase)

    def _sums(self, repair: Repair, details: SavedRows, totals: UserTable) -> dict[str, Sql]:
        into = totals.column(self._group[0]).type
        start = repair.sql.start_of(self.period, details[self.column], into)
        names = totals.names(self.group_by)
        group = [start, *(repair.sql.collated(details[n], totals.name, n) for n in names)]
        aggregates = [
            getattr(sa.func, function)(*([details[column]] if column else []))
            for function, column in self._aggregates.values()
        ]
        sums = numbered(details.rows.select([*group, *aggregates]).group_by(*group)).subquery(
            "_sums"
        )
        return dict(zip([*self._group, *self._aggregates], sums.c, strict=True))

    def _require_room(self, repair: Repair, table: UserTable, totals: UserTable) -> None:
        if totals.name == table.name:
            raise HeadraceError(f"The aggregates of {table} need a table of their own.")
        if totals.column(self._group[0]).type.kind is Kind.DATE and self.period == "hour":
            raise HeadraceError(f"{totals}.{self._group[0]} holds dates, and cannot tell hours.")
        kept = [(name, ("", name)) for name in self.group_by] + list(self._aggregates.items())
        for name, (function, column) in kept:
            target, source = totals.column(name), column and table.column(column)
            if source and function != "count" and repair.sql.alters(source.type, target.type):
                raise HeadraceError(
                    f"{totals}.{name} would round or change values. Make it {source.type}."
                )
        repair.advise_index(totals, self._group)


def _merged(function: str, total: Sql, more: Sql) -> Sql:
    if function in ("count", "sum"):
        return sa.func.coalesce(total + more, total, more)
    beats = more < total if function == "min" else more > total
    return sa.case((sa.or_(beats, total.is_(None)), more), else_=total)
