"""PostgreSQL's types and DDL."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from ....framework import Column, ColumnType, HeadraceError, Kind
from ..portable import Expression, JoiningStorage, Name, Pair
from ..portable.storage import Declared
from ..widths import as_decimal, holds
from .catalog import column_type

_NAMES = {
    Kind.BOOLEAN: "boolean",
    Kind.DECIMAL: "numeric",
    Kind.BINARY: "bytea",
    Kind.DATE: "date",
    Kind.TIME: "time{} without time zone",
    Kind.TIMESTAMP: "timestamp{} without time zone",
    Kind.INSTANT: "timestamp{} with time zone",
    Kind.UUID: "uuid",
    Kind.JSON: "json",  # Not jsonb, which would reorder keys and respell numbers.
}


class PostgresStorage(JoiningStorage):
    exact = True
    folds_case = False
    transactional_ddl = True

    def declare_type(self, type: ColumnType, key: bool) -> ColumnType:
        if type.dialect == "postgresql":
            return type
        size, scale = type.size, type.scale
        match type.kind:
            case Kind.INTEGER:
                widths = map(column_type, ("smallint", "integer", "bigint"))
                found = next((width for width in widths if holds(width, type)), None)
                return found or self.declare_type(as_decimal(type), key)
            case Kind.DECIMAL if size and 0 <= (scale or 0) <= size <= 1000:
                return column_type(f"numeric({size},{scale or 0})")
            case Kind.FLOAT:
                return column_type("real" if size == 32 else "double precision")
            case Kind.TEXT if size and size < 65535:
                return column_type(f"character varying({size})")
            case Kind.JSON if key:
                return column_type("text")
        places = f"({scale})" if scale is not None and scale < 6 else ""
        return column_type(_NAMES.get(type.kind, "text").format(places))

    def create(self, name: Name, columns: Sequence[Column], key: Sequence[str]) -> None:
        super().create(name, columns, ())  # Sorting once beats growing the index row by row.

    def created(self, name: Name, key: Sequence[str]) -> None:
        if key:
            self.execute(f"ALTER TABLE {self.table(name)} ADD PRIMARY KEY ({self.names(key)})")
            self.analyze(name, key)

    def add(self, name: Name, column: Column) -> None:
        self._wait_briefly()
        super().add(name, column)

    def alter(self, name: Name, changes: Sequence[tuple[Column, Column]]) -> None:
        self._wait_briefly()
        steps = []
        for old, new in changes:
            column, type = self.quote(new.name), self.native(new.type)
            if new.type != old.type:
                steps.append(f"ALTER {column} TYPE {type} USING {column}::{type}")
            if new.nullable != old.nullable:
                steps.append(f"ALTER {column} DROP NOT NULL")
        try:
            self.execute(f"ALTER TABLE {self.table(name)} {', '.join(steps)}")
        except DBAPIError as error:
            cause: Any = error.orig
            if cause.sqlstate != "0A000":  # A view or a rule uses the column.
                raise
            old, new = next((old, new) for old, new in changes if old.type != new.type)
            advice = self.by_hand(name, old, new)
            raise HeadraceError(f"{advice} In the way: {cause.diag.message_detail}.") from error

    def check_at_once(self) -> None:
        self.execute("SET CONSTRAINTS ALL IMMEDIATE")

    def stage(self, target: Name, columns: Sequence[Column]) -> Name:
        name = Name("pg_temp", "_headrace_stage")
        self.create(name, columns, ())
        return name

    def analyze(self, stage: Name, key: Sequence[str]) -> None:
        # A join that spills to disk would update the target's rows in a random order.
        self.execute(
            "SELECT set_config('work_mem', '64MB', true)"
            " WHERE pg_size_bytes(current_setting('work_mem')) < 64 << 20"
        )
        # A small sample is enough to learn the size and the key's range.
        self.execute(
            "SET LOCAL default_statistics_target = 10;"
            f"ANALYZE {self.table(stage)} ({self.names(key)})"
        )

    def cast(self, column: Expression, type: ColumnType) -> Expression:
        return sa.cast(column, Declared(self.native(type)))

    def differs(self, pairs: Sequence[Pair]) -> Expression:
        # Compares stored bytes: it tells 1.0 from 1.00, and needs no = for json or point.
        stored = sa.func.row(*(self.cast(one, type) for one, _, type in pairs))
        return sa.func.record_image_ne(stored, sa.func.row(*(other for _, other, _ in pairs)))

    def insert(self, name: Name, columns: Sequence[str], rows: sa.Select[Any]) -> None:
        select = rows.compile(self.connection)
        start = f"INSERT INTO {self.table(name)} ({self.names(columns)}) OVERRIDING SYSTEM VALUE"
        self.connection.exec_driver_sql(f"{start} {select}", select.params)
        self._advance_sequences(name, columns)

    def _wait_briefly(self) -> None:
        """While ALTER TABLE waits for its lock, every new reader waits behind it."""
        self.execute(
            "SELECT set_config('lock_timeout', '5s', true)"
            " WHERE current_setting('lock_timeout')::interval > '5s'"
        )

    def _advance_sequences(self, name: Name, columns: Sequence[str]) -> None:
        """Keep the application's next id clear of those that came from the source."""
        # A default may name a sequence that the column does not own.
        sql = r"""
            SELECT attname, coalesce(
                pg_get_serial_sequence(attrelid::regclass::text, attname),
                substring(pg_get_expr(adbin, adrelid) FROM $$^nextval\('([^']*)'$$)
            )
            FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
            WHERE attrelid = CAST(:table AS regclass) AND attname = ANY(:columns)
              AND atttypid = ANY('{int2, int4, int8, numeric}'::regtype[])
        """
        given = {"table": self.table(name).replace("%%", "%"), "columns": list(columns)}
        for column, sequence in self.connection.execute(sa.text(sql), given).all():
            if sequence:
                self.connection.exec_driver_sql(
                    f"""
                    WITH ids(top) AS (SELECT max({self.quote(column)}) FROM {self.table(name)})
                    SELECT setval(seqrelid, top::bigint) FROM pg_sequence, ids
                    WHERE seqrelid = %(sequence)s::regclass AND seqincrement > 0
                      AND top >= (SELECT last_value FROM {sequence.replace("%", "%%")})
                    """,
                    {"sequence": sequence},
                )
