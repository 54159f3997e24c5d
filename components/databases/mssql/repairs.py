"""Repairs on SQL Server."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mssql

from ....framework import ColumnType, HeadraceError, Kind
from ..portable import Name
from ..portable.repairs import Period, Query, RepairDialect, RepairSql, Sql, TableRules
from . import SqlServerSession
from .catalog import base

_TABLE = "OBJECT_ID(QUOTENAME(COALESCE(:schema, SCHEMA_NAME())) + N'.' + QUOTENAME(:table))"
_TRIGGERS = f"""
    SELECT name, OBJECTPROPERTY(object_id, 'ExecIsDeleteTrigger') FROM sys.triggers
    WHERE parent_id = {_TABLE} AND is_disabled = 0
"""
_SEES_CATALOG = "SELECT HAS_PERMS_BY_NAME(DB_NAME(), 'DATABASE', 'VIEW DEFINITION')"
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_OLD_TIMES = {"datetime": mssql.DATETIME, "smalldatetime": mssql.SMALLDATETIME}
_IN_CODE_PAGE = "char", "varchar", "text"


class SqlServerSql(RepairSql):
    def among(self, columns: Sequence[Sql], query: Query, indexed: bool = False) -> Sql:
        return super().among(columns, query) if len(columns) == 1 else ~self.absent(columns, query)

    def exactly(self, texts: Sequence[Sql]) -> list[Sql]:
        return [sa.cast(text, mssql.VARBINARY("max")) for text in texts]

    def matches(self, column: Sql, pattern: str) -> Sql:
        # A predicate since SQL Server 2025.
        return sa.func.regexp_like(column, f"^(?:{pattern})$").as_comparison(1, 2)

    def before(self, column: Sql, type: ColumnType, moment: datetime) -> Sql:
        if type.kind is Kind.INSTANT:
            return column < sa.cast(sa.literal(moment.isoformat()), mssql.DATETIMEOFFSET)
        local = moment.date() if type.kind is Kind.DATE else moment.replace(tzinfo=None)
        return column < sa.cast(sa.literal(local.isoformat()), mssql.DATETIME2)

    def start_of(self, period: Period, column: Sql, into: ColumnType) -> Sql:
        unit, origin = sa.literal_column(period), sa.literal_column("0")
        return sa.func.dateadd(unit, sa.func.datediff(unit, origin, column), origin)

    def constant(self, value: object, type: ColumnType) -> Sql:
        text = super().constant(value, type)
        # Under many languages the old types read 2024-03-04 as 3 April. DATETIME2 never does.
        if (
            base(type) in _OLD_TIMES
            and isinstance(value, date | str)
            and _ISO_DATE.match(str(value))
        ):
            return sa.cast(sa.cast(text, mssql.DATETIME2), _OLD_TIMES[base(type)])
        return text

    def storable(self, value: Sql, type: ColumnType) -> Sql:
        # Nothing can be inserted into a rowversion, which the catalog calls a timestamp.
        return sa.cast(value, sa.BINARY(8)) if base(type) == "timestamp" else value

    def alters(self, source: ColumnType, target: ColumnType) -> bool:
        if base(target) in _IN_CODE_PAGE:  # Any other character becomes a question mark.
            own, kept = (type.native.partition(" COLLATE ")[2] for type in (source, target))
            if base(source) not in _IN_CODE_PAGE or own != kept:
                return True
        # These keep thirds of a hundredth of a second, or whole minutes.
        if base(target) in _OLD_TIMES and base(source) not in (
            base(target),
            "smalldatetime",
            "date",
        ):
            return True
        return super().alters(source, target)


class SqlServerRepairs(RepairDialect):
    expressions = SqlServerSql
    largest_batch = 2000  # At 5,000 locks on one index, the server locks the whole table.

    @contextmanager
    def transaction(self, unchecked: Sequence[Name] = ()) -> Iterator[None]:
        with super().transaction():
            self.storage.execute("SET LOCK_TIMEOUT 250")
            yield

    def is_lock_error(self, error: BaseException) -> bool:
        return SqlServerSession.number(error) in (1205, 1222)

    def locking(self, query: Query, table: sa.TableClause) -> Query:
        return query.with_hint(table, "WITH (UPDLOCK, ROWLOCK)")

    def rules(self, name: Name) -> TableRules:
        if not self.connection.scalar(sa.text(_SEES_CATALOG)):
            return TableRules(
                f"The login may not see what refers to {name}, so no repair is safe. "
                "Grant it VIEW DEFINITION on the database."
            )
        return TableRules(triggers=dict(self._about(name, _TRIGGERS)))

    def require_visible(self, name: Name, values: bool = True) -> None:
        if policy := self.catalog.policies(name.clause()):
            raise HeadraceError(f"Refused: the {policy} may hide rows. Turn it off for the repair.")
        if values and (masked := self.catalog.masked(name)):
            raise HeadraceError(
                f"Refused: the login sees only a mask of {name}.{masked[0]}, which a repair would "
                "store in place of the values. Grant it UNMASK."
            )

    def create(self, name: Name, query: Query, index: Sequence[str]) -> None:
        self._select_into(name, query)
        self.index(name, index)

    def temporary(self, label: str, query: Query, lasting: bool = False) -> Name:
        name = Name(None, f"#{label}")
        self._select_into(name, query)
        return name

    def restore(self, table: sa.TableClause, columns: Sequence[str], query: Query) -> int:
        super().restore(table, columns, query)  # Its count may be a trigger's.
        return self.connection.scalar(sa.select(sa.func.count()).select_from(query.subquery())) or 0

    def _change(self, statement: sa.Executable) -> int:
        # The driver's own count is -1 under NOCOUNT, and with ODBC it may be a trigger's.
        batch = f"SET NOCOUNT ON; {self._inlined(statement)}; SELECT @@ROWCOUNT; SET NOCOUNT OFF"
        options = {"no_parameters": True}
        return self.connection.exec_driver_sql(batch, execution_options=options).scalar_one()

    def _select_into(self, name: Name, query: Query) -> None:
        # A temporary table would not outlive a statement with parameters.
        rows = self._inlined(sa.select(sa.text("*")).select_from(query.subquery("_rows")))
        self.storage.execute(rows.replace("*", f"* INTO {self.storage.table(name)}", 1))

    def _inlined(self, statement: Any) -> str:
        inline = {"literal_binds": True}
        return str(statement.compile(dialect=self.connection.dialect, compile_kwargs=inline))


REPAIRS = SqlServerRepairs
