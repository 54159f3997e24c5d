"""Repairs on SQLite."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from ....framework import ColumnType, Kind
from ..portable import Name, Session
from ..portable.repairs import JoiningSql, Period, Query, RepairDialect, Sql, TableRules
from .catalog import affinity

_STARTS = {"hour": "%Y-%m-%d %H:00:00", "day": "%Y-%m-%d 00:00:00", "month": "%Y-%m-01 00:00:00"}
_ON_DELETE = re.compile(r"\bDELETE\s+ON\b", re.I)
_TRIGGERS = """
    SELECT name, sql FROM sqlite_master WHERE type = 'trigger' AND tbl_name = :table COLLATE NOCASE
"""
_INDEXED = """
    SELECT list.name, list."unique", info.name, info.coll
    FROM pragma_index_list(?) list, pragma_index_xinfo(list.name) info
    WHERE info.key AND NOT list.partial ORDER BY list.seq, info.seqno
"""


def _is_time(column: Sql) -> Sql:
    return column.bool_op("GLOB")("[0-9][0-9][0-9][0-9]-*")


class SqliteSql(JoiningSql):
    loosely_typed = True

    def absent(self, columns: Sequence[Sql], query: Query, within: Query | None = None) -> Sql:
        # NOT EXISTS would run the query again for every row.
        return sa.case((self._among_within(columns, query, within), 0), else_=1) == 1

    def equal(self, left: Sql, right: Sql) -> Sql:
        return left.is_not_distinct_from(right)

    def collated(self, value: Sql, table: Name, column: str) -> Sql:
        indexed = self.connection.exec_driver_sql(_INDEXED, (table.table,))
        used = {collation for _, unique, name, collation in indexed if unique and name == column}
        return value.collate(min(used)) if used else value

    def matches(self, column: Sql, pattern: str) -> Sql:
        return sa.cast(column, sa.Text).regexp_match(rf"\A(?:{pattern})\Z")

    def before(self, column: Sql, type: ColumnType, moment: datetime) -> Sql:
        # Times are text in several ISO forms. Comparing the text is quick, can use an index, and
        # decides for all but the days around the moment.
        local = moment.replace(tzinfo=None)
        early, late = (str(local.date() + timedelta(days)) for days in (-2, 3))
        zoned = sa.or_(*(column.op("GLOB")(end) for end in ("*:*[+-][0-9][0-9]:??", "*[Zz]")))
        limit = sa.case(
            (sa.func.length(column) == 10, str(local.date())),
            (zoned, str(moment.astimezone(UTC))),
            else_=str(local),
        )
        exact = sa.or_(column < early, sa.func.julianday(column) < sa.func.julianday(limit))
        valid = sa.func.julianday(column).is_not(None)
        return sa.and_(column < late, _is_time(column), exact, valid)

    def holds_times(self, column: Sql, type: ColumnType) -> bool:
        first = sa.select(_is_time(column)).where(column.is_not(None), column != "").limit(1)
        return self.connection.scalar(first) in (None, True)

    def start_of(self, period: Period, column: Sql, into: ColumnType) -> Sql:
        start = _STARTS[period][: 8 if into.kind is Kind.DATE else None]
        return sa.func.strftime(sa.literal_column(f"'{start}'"), column)

    def rounded(self, value: Sql, target: ColumnType) -> None:
        """A declared scale is not enforced."""

    def alters(self, source: ColumnType, target: ColumnType) -> bool:
        if target.kind is Kind.FLOAT and source.kind is Kind.INTEGER and target.native:
            return True
        return affinity(target.native) not in ("NONE", affinity(source.native))

    def _scans(self, query: Query) -> int:
        plan = self._plan("EXPLAIN QUERY PLAN", query)
        return sum(not parent and text.startswith("SCAN") for _, parent, _, text in plan)


class SqliteRepairs(RepairDialect):
    expressions = SqliteSql
    row_number = "rowid"
    pause = 0.11  # A waiting writer tries again every 100 ms.

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        # A search reads each page once, and filling a large cache would only slow it down.
        # Changed pages still stay out of the file until there are many, so that readers can go on.
        session.driver.execute("PRAGMA cache_size = -8192")
        session.driver.execute("PRAGMA cache_spill = -65536")

    @contextmanager
    def transaction(self, unchecked: Sequence[Name] = ()) -> Iterator[None]:
        self.connection.commit()  # The pragma does nothing inside a transaction.
        self.session.driver.execute(f"PRAGMA foreign_keys = {'OFF' if unchecked else 'ON'}")
        with super().transaction():
            yield

    def is_lock_error(self, error: BaseException) -> bool:
        return getattr(self.session.cause(error), "sqlite_errorname", "").startswith("SQLITE_BUSY")

    def rules(self, name: Name) -> TableRules:
        triggers = {own: bool(_ON_DELETE.search(sql)) for own, sql in self._about(name, _TRIGGERS)}
        return TableRules(triggers=triggers, may_dangle=True)

    def indexes(self, name: Name) -> list[tuple[tuple[str, ...], bool]]:
        found: dict[tuple[str, bool], tuple[str, ...]] = {}
        for index, unique, column, _ in self.connection.exec_driver_sql(_INDEXED, (name.table,)):
            found[index, bool(unique)] = (*found.get((index, bool(unique)), ()), column or "")
        return [(columns, unique) for (_, unique), columns in found.items()]

    # The storage's statements overrule a table's ON CONFLICT, which would drop rows unjournaled.

    def insert(self, table: sa.TableClause, columns: Sequence[str], query: Query) -> int:
        return self.restore(table, columns, query)

    def update(self, table: sa.TableClause, values: Mapping[str, Sql], joined: Sql) -> int:
        return self.storage.update(table, values, table, joined)

    def delete(self, table: sa.TableClause, *joined: Sql) -> int:
        # DELETE takes no join here.
        name = Name(None, table.name)
        identity: list[Sql] = [sa.literal_column(f"{self.storage.quote(table.name)}._rowid_")]
        if self._about(name, "SELECT 1 FROM pragma_table_list(:table) WHERE wr"):  # WITHOUT ROWID
            identity = [table.c[column] for column in self.catalog.key(name)]
        rows = sa.select(*identity).select_from(table).where(*joined)
        return self.delete_among(table, identity, rows)


REPAIRS = SqliteRepairs
