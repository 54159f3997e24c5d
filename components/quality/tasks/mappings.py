"""Makes a link table equal to a query."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import sqlalchemy as sa

from ....framework import HeadraceError, checked
from ...databases.portable.repairs import Sql, numbered
from ..engine.batch import RepairBatch
from ..engine.guards import require_visible_sources
from ..engine.repair import Phase, Repair
from ..tables import RowSet, UserTable, all_set, expression, subquery
from .task import DeletingTask


@checked
@dataclass(kw_only=True)
class Mappings(DeletingTask):
    """Makes a link table equal to a query.

    `where` limits both sides. A row with a NULL in its `columns` is no link, and is ignored.
    """

    query: str
    """The links that there should be. Its columns are named like the table's."""
    columns: tuple[str, ...] = ()
    """Those that make a link; the default is all. The others are only set in new rows."""
    allow_empty: bool = False
    """Trust a query that has no rows, and delete every link."""

    def run(self, repair: Repair) -> None:
        table, sql, scope = self.target(repair, self.table), repair.sql, expression(self.where)
        require_visible_sources(repair, self.query)
        given = repair.columns_of(self.query)
        # Under the table's name, so that `where` reads the same for both.
        source = subquery(self.query, given, table.name.table)
        offered = dict(zip(table.names(given), source.c, strict=True))
        link = table.names(self.columns) or tuple(offered)
        if lacking := [name for name in link if name not in offered]:
            raise HeadraceError(f"The query has no column {lacking[0]}. Select it, by that name.")
        table = replace(table, key=table.key or link)
        repair.advise_index(table, link)

        written = list(dict.fromkeys([*link, *offered]))
        wanted = sa.select(*(offered[name] for name in written))
        wanted = wanted.where(scope, all_set(offered[name] for name in link))
        values = list(numbered(wanted).subquery("_wanted").c)
        have, want = table.pick(link), values[: len(link)]
        linked = scope & all_set(have)

        def unwanted(rows: RowSet) -> Sql:
            if not self.allow_empty and not repair.count(sa.select(*want), limit=1):
                raise HeadraceError(
                    f"Refused: the query has no rows, so every link in {table} would be deleted. "
                    "If that can be right, set allow_empty = true."
                )
            these = rows.select()
            if table.key != link:
                these = sa.select(*have).where(repair.has_key_in(table, these))
            return linked & sql.absent(have, sa.select(*want), within=repair.reopened(these))

        def add(batch: RepairBatch, rows: RowSet) -> int:
            these = rows.select(rows.columns[: len(link)])
            lacking = sql.absent(want, sa.select(*have), within=repair.reopened(these))
            still = sa.select(*values).where(sql.among(want, these), lacking)
            return batch.insert(table, written, still.distinct(), link)

        links = sa.select(*table.key_columns()).where(linked)
        stale = sql.unmatched(links, have, sa.select(*want))
        surplus = repair.collect(stale, table.key_columns(), lasting=True)
        new = sql.unmatched(sa.select(*values), want, sa.select(*have), lead=False)
        missing = repair.collect(new)
        if missing.size:  # Only now, because DISTINCT would keep SQLite from using an index above.
            ordered = list(missing.select().distinct().subquery("_new").c)
            missing = repair.collect(sa.select(*ordered), ordered, lasting=True)
            _require_exact(repair, table, missing, link)
        if len(written) > len(link) and missing.size:
            _require_one_each(repair, missing, link)
        removal = repair.removal(table, surplus, unwanted)
        repair.apply(table, self.limits(), removal, Phase(missing, add, "inserted", link))


def _require_exact(repair: Repair, table: UserTable, rows: RowSet, link: Sequence[str]) -> None:
    """A link that is stored rounded would be deleted and added again by every run."""
    for name, value in zip(link, rows.columns, strict=False):
        rounded = repair.sql.rounded(value, table.column(name).type)
        if rounded is not None and repair.count(rows.select().where(rounded), limit=1):
            raise HeadraceError(f"Refused: {table}.{name} would round values. Round them in query.")


def _require_one_each(repair: Repair, rows: RowSet, link: Sequence[str]) -> None:
    columns = rows.columns[: len(link)]
    twice = rows.select(columns).group_by(*columns).having(sa.func.count() > 1)
    if repair.report(twice, "Links with differing values", dict(zip(link, columns, strict=True))):
        raise HeadraceError("Refused: the query gives a link twice, with differing values.")
