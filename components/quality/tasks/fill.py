"""Fills in missing values."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Annotated

import sqlalchemy as sa
from pydantic import Field

from ....framework import HeadraceError, Kind, Settings, checked
from ...databases.portable.repairs import Query, Sql, all_equal
from ..engine.batch import RepairBatch
from ..engine.guards import require_visible_sources
from ..engine.repair import Phase, Repair
from ..tables import RowSet, UserTable, expression
from .task import RepairTask

Value = bool | int | float | str | datetime | date | time

_NUMBERS = (Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT)
_PARSED = (*_NUMBERS, Kind.BOOLEAN, Kind.DATE, Kind.TIMESTAMP, Kind.INSTANT, Kind.UUID)


class Lookup(Settings):
    table: str
    """The table that has the values."""
    on: Annotated[dict[str, str], Field(min_length=1)]
    """Each column of the filled table, with the column of this one that must equal it."""
    value: str
    """Its column that has them."""
    where: str | None = None
    """A SQL condition that limits its rows."""


@checked
@dataclass(kw_only=True)
class Fill(RepairTask):
    """Fills in missing values, from a constant, an expression or a lookup.

    A row for which there is no value, or more than one, is left and reported.
    """

    column: str
    """The column to fill."""
    value: Value | None = None
    """A constant to fill it with."""
    expression: str | None = None
    """SQL that gives the value, from the row's other columns."""
    lookup: Lookup | None = None
    """Another table that gives the value."""
    missing: tuple[Value, ...] = ()
    """The values that count as missing, besides NULL."""

    def __post_init__(self) -> None:
        if sum(source is not None for source in (self.value, self.expression, self.lookup)) != 1:
            raise ValueError("give exactly one of value, expression and lookup.")
        if self.value in self.missing:
            raise ValueError("value is among those that count as missing. Choose another.")

    def run(self, repair: Repair) -> None:
        table = self.target(repair, self.table)
        blanks = [self._blank(repair, table, value) for value in self.missing]

        def lacking(value: Sql) -> Sql:
            return sa.or_(value.is_(None), *(value == blank for blank in blanks))

        obstacles: dict[str, Sql] = {}
        if self.lookup:
            value, obstacles = _looked_up(repair, table, self.column, self.lookup, lacking)
        elif self.expression:
            require_visible_sources(repair, self.expression)
            value = expression(self.expression)
            obstacles = {"the expression gives no value": lacking(value)}
        else:
            value = self._constant(repair, table)
        if obstacles:
            repair.probe(sa.select(value).select_from(table.clause).where(*obstacles.values()))
        condition = expression(self.where) & lacking(table[self.column])

        def fill(batch: RepairBatch, rows: RowSet) -> int:
            chosen = repair.has_key_in(table, rows.select()) & condition
            chosen = batch.without_referred(table, chosen, repair.referrers(table, [self.column]))
            possible = sa.and_(chosen, *(~obstacle for obstacle in obstacles.values()))
            done = batch.update(table, possible, {self.column: value})
            for reason, obstacle in obstacles.items() if done < rows.size else ():
                shown = [self.column, *(self.lookup.on if self.lookup else ())]
                batch.leave(table, chosen & obstacle, reason, shown)
                chosen &= ~obstacle
            return done

        phase = Phase(repair.keys_where(table, condition), fill, "updated", table.key)
        repair.apply(table, self.limits(), phase)

    def _constant(self, repair: Repair, table: UserTable) -> Sql:
        type = table.column(self.column).type
        value = repair.sql.constant(self.value, type)
        if isinstance(self.value, str) and type.kind in _PARSED:
            repair.probe(table.rows(table[self.column] == value))
        rounded = repair.sql.rounded(value, type) if isinstance(self.value, str | float) else None
        if rounded is not None and repair.connection.scalar(sa.select(1).where(rounded)):
            raise HeadraceError(
                f"{table}.{self.column} would round {self.value}. Round it in value."
            )
        return value

    def _blank(self, repair: Repair, table: UserTable, value: Value) -> Sql:
        # MySQL holds that every word equals 0, and that 0 equals ''.
        type, text = table.column(self.column).type, isinstance(value, str)
        if type.kind is Kind.TEXT and not text:
            raise HeadraceError(f'{table}.{self.column} holds text. In missing, write "{value}".')
        if type.kind in _NUMBERS and text and not repair.sql.loosely_typed:
            raise HeadraceError(f"{table}.{self.column} holds numbers. Give missing as numbers.")
        return repair.sql.constant(value, type)


def _looked_up(
    repair: Repair, table: UserTable, column: str, lookup: Lookup, lacking: Callable[[Sql], Sql]
) -> tuple[Sql, dict[str, Sql]]:
    """Return a row's value, and the conditions under which it has none to be trusted."""
    source = repair.table(lookup.table)
    repair.dialect.require_visible(source.name)
    repair.advise_index(source, list(lookup.on.values()))

    def candidates(source: UserTable) -> Query:
        joined = all_equal(source.pick(lookup.on.values()), table.pick(lookup.on))
        rows = sa.select(source[lookup.value]).correlate_except(source.clause)
        return rows.where(joined, expression(lookup.where), ~lacking(source[lookup.value]))

    # Under its own name, by which `where` may call it, unless the filled table has that.
    label = "_source" if source.name.table == table.name.table else source.name.table
    first, other = source.alias(label), source.alias(label)
    value = candidates(first).limit(1).scalar_subquery()
    obstacles = {f"{source} has no value for it": ~candidates(first).exists()}
    matched = set(source.names(lookup.on.values()))
    if not (source.key and matched >= set(source.key)):
        differs = candidates(other).where(other[lookup.value] != value)
        obstacles[f"{source} has several values for it"] = differs.exists()
    given, type = source.column(lookup.value).type, table.column(column).type
    if given.kind in _NUMBERS and repair.sql.alters(given, type):
        rounded = repair.sql.rounded(value, type)
        if rounded is not None:
            obstacles["its value would be rounded"] = rounded
    return value, obstacles
