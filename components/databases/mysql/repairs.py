"""Repairs on MySQL and MariaDB."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

import sqlalchemy as sa

from ....framework import ColumnType, Kind
from ..portable import Name, Session
from ..portable.repairs import (
    JoiningSql,
    Period,
    Prefixed,
    Query,
    RepairDialect,
    Sql,
    TableRules,
    all_equal,
)

_STARTS = {"hour": "%Y-%m-%d %H:00:00", "day": "%Y-%m-%d", "month": "%Y-%m-01"}
_FEW = 200_000  # About as many keys as a temporary table holds in memory, by default.

_SCHEMA = "coalesce(:schema, database())"
_TRIGGERS = f"""
    SELECT trigger_name, event_manipulation = 'DELETE' FROM information_schema.triggers
    WHERE event_object_schema = {_SCHEMA} AND event_object_table = :table
"""
_STAMPS = f"""
    SELECT column_name, datetime_precision FROM information_schema.columns
    WHERE table_schema = {_SCHEMA} AND table_name = :table AND extra LIKE '%on update%'
"""
_CHILDREN = f"""
    SELECT constraint_schema, table_name FROM information_schema.referential_constraints
    WHERE unique_constraint_schema = {_SCHEMA} AND referenced_table_name = :table
"""
_DEMANDS_KEYS = """
    SHOW VARIABLES WHERE value = 'ON' AND variable_name IN
    ('sql_require_primary_key', 'sql_generate_invisible_primary_key', 'innodb_force_primary_key')
"""
_OWN_KEY = "_headrace_id BIGINT AUTO_INCREMENT PRIMARY KEY /*!80023 INVISIBLE */ /*M! INVISIBLE */"
_TRIGGER_GRANT = re.compile(r"GRANT [^`]*\b(?:ALL PRIVILEGES|TRIGGER)\b.* ON (.+?)\.(.+?) TO ")


class MySqlSql(JoiningSql):
    def absent(self, columns: Sequence[Sql], query: Query, within: Query | None = None) -> Sql:
        # Outside a plain SELECT, only IN keeps the query's rows rather than running it again.
        # Not in a CASE, as for SQLite: MySQL 8.0 then misses rows.
        return self._among_within(columns, query, within).is_not(sa.true())

    def equal(self, left: Sql, right: Sql) -> Sql:
        return left.is_not_distinct_from(right)

    def exactly(self, texts: Sequence[Sql]) -> list[Sql]:
        return [sa.cast(text, sa.BINARY) for text in texts]

    def matches(self, column: Sql, pattern: str) -> Sql:
        return column.regexp_match(rf"(?-i)\A(?:{pattern})\z")

    def before(self, column: Sql, type: ColumnType, moment: datetime) -> Sql:
        # A zero date means "never", not "long ago".
        known = column > sa.literal_column("'0000-00-00'")
        if type.kind is Kind.INSTANT:
            return sa.and_(known, column < sa.func.from_unixtime(int(moment.timestamp())))
        return sa.and_(known, super().before(column, type, moment))

    def start_of(self, period: Period, column: Sql, into: ColumnType) -> Sql:
        text = sa.func.date_format(column, sa.literal_column(f"'{_STARTS[period]}'"))
        return sa.cast(text, sa.Date if into.kind is Kind.DATE else sa.DateTime)

    def storable(self, value: Sql, type: ColumnType) -> Sql:
        # A row has room for 64 kB of VARCHAR. As an expression, a long one becomes TEXT.
        long = type.native.startswith("var") and (type.size or 0) > 1000
        return sa.func.coalesce(value) if long else value

    def _favours_join(self, other: Query) -> bool:
        if not getattr(self.connection.dialect, "is_mariadb", False):
            return False
        # IN makes a hash table, which beats any index until it has to go to disk.
        return self.connection.execute(other.offset(_FEW).limit(1)).first() is not None

    def _scans(self, query: Query) -> int:
        plan = self._plan("EXPLAIN", query)
        return sum(id == 1 and access in ("ALL", "index") for id, _, _, access, *_ in plan)


class MySqlRepairs(RepairDialect):
    expressions = MySqlSql
    row_number = "_n"
    reopens_temporary = False

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._is_mariadb = getattr(self.connection.dialect, "is_mariadb", False)
        # A zero date is the kind of dirt that has to pass through the journal.
        modes = set(self.connection.exec_driver_sql("SELECT @@sql_mode").scalar_one().split(","))
        kept = ",".join(modes - {"NO_ZERO_DATE", "NO_ZERO_IN_DATE", "TRADITIONAL"})
        self.connection.exec_driver_sql("SET sql_mode = %s", (kept,))

    @contextmanager
    def transaction(self, unchecked: Sequence[Name] = ()) -> Iterator[None]:
        with super().transaction():
            # MySQL waits at least a second, but not for the rows that `locking` finds.
            self.storage.execute(
                f"SET innodb_lock_wait_timeout = {0 if self._is_mariadb else 1},"
                f" foreign_key_checks = {0 if unchecked else 1}"
            )
            yield

    def is_lock_error(self, error: BaseException) -> bool:
        return self.session.cause(error).args[:1] in ((1205,), (1213,), (3572,))

    def locking(self, query: Query, table: sa.TableClause) -> Query:
        return query.with_for_update(nowait=not self._is_mariadb)

    def rules(self, name: Name) -> TableRules:
        stamps = self._about(name, _STAMPS)
        return TableRules(
            refusal=self._refusal(name),
            triggers=dict(self._about(name, _TRIGGERS)) if self._sees_triggers(name) else None,
            stamps={column: sa.literal_column(f"now({places:d})") for column, places in stamps},
            may_dangle=True,
        )

    def create(self, name: Name, query: Query, index: Sequence[str]) -> None:
        key = f"{_OWN_KEY}, " if self.connection.exec_driver_sql(_DEMANDS_KEYS).first() else ""
        table, body = self.storage.table(name), f"{key}INDEX ({self.storage.names(index)})"
        self.connection.execute(Prefixed(f"CREATE TABLE {table} ({body}) ENGINE = InnoDB", query))

    def temporary(self, label: str, query: Query, lasting: bool = False) -> Name:
        body = f"({self.row_number} BIGINT AUTO_INCREMENT PRIMARY KEY) ENGINE = InnoDB"
        self.connection.execute(Prefixed(f"CREATE TEMPORARY TABLE {label} {body}", query))
        return Name(None, label)

    def drop_temporary(self, name: Name) -> None:
        self.storage.execute(f"DROP TEMPORARY TABLE {name.table}")  # Or it would commit.

    def delete_among(self, table: sa.TableClause, columns: Sequence[Sql], query: Query) -> int:
        # A DELETE with a subquery would read the whole table.
        return self.delete(table, all_equal(columns, list(query.subquery().c)))

    def _refusal(self, name: Name) -> str | None:
        if not self.catalog.has_transactions(name):
            return f"{name} has no transactions, so no repair is safe. Change its engine to InnoDB."
        # MySQL hides the columns of a foreign key from a login that may not read them.
        for found in () if self._is_mariadb else self._about(name, _CHILDREN):
            if not self.catalog.columns(child := self.catalog.name(*found)):
                return f"The login has no right to read {child}. Grant it."
        return None

    def _sees_triggers(self, name: Name) -> bool:
        """MariaDB lists them to whoever may change the table, and MySQL only with TRIGGER."""
        if self._is_mariadb:
            return True
        schema = sa.literal(name.schema or self.connection.dialect.default_schema_name)
        # Unlike information_schema, this includes the rights that come from roles.
        for grant in self.connection.exec_driver_sql("SHOW GRANTS").scalars().all():
            if found := _TRIGGER_GRANT.match(grant):
                pattern, table = (part.strip('`"') for part in found.groups())
                applies = sa.select(schema.like("%" if pattern == "*" else pattern))
                if table in ("*", name.table) and self.connection.scalar(applies):
                    return True
        return False


REPAIRS = MySqlRepairs
