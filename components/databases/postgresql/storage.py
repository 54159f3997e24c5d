"""PostgreSQL's types and DDL."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError, ProgrammingError

from ....framework import Column, ColumnType, HeadraceError, Kind
from ..portable import Expression, JoiningStorage, Name, Pair, Reference
from ..portable.storage import Change, Declared
from ..widths import as_decimal, holds
from .catalog import column_type, deferrable, sequences
from .views import set_aside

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
    reserves_ids = True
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
            adding = f"ALTER TABLE {self.table(name)} ADD PRIMARY KEY ({self.names(key)})"
            self.execute(f"{adding}; {self._analyzing(name, key)}")

    def set_upkeep(self, name: Name, on: bool) -> None:
        options = [f"{of}autovacuum_enabled{'' if on else ' = false'}" for of in ("", "toast.")]
        change = "RESET" if on else "SET"
        self.execute(f"ALTER TABLE {self.table(name)} {change} ({', '.join(options)})")

    @contextmanager
    def keyed(self, name: Name, key: Sequence[str]) -> Iterator[None]:
        self.index(name, key, 0)
        yield
        self.execute(f"DROP INDEX {self.table(Name(name.schema, f'{name.table}_0'))}")

    def alter(self, name: Name, added: Sequence[Column], altered: Sequence[Change]) -> None:
        # While ALTER TABLE waits for its lock, every new reader waits behind it.
        self.execute(
            "SELECT set_config('lock_timeout', '5s', true)"
            " WHERE current_setting('lock_timeout')::interval > '5s'"
        )
        steps = [f"ADD {self.definition(column)}" for column in added]
        for old, new in altered:
            column, type = self.quote(new.name), self.native(new.type)
            if new.type != old.type:
                steps.append(f"ALTER {column} TYPE {type} USING {column}::{type}")
            if new.nullable != old.nullable:
                steps.append(f"ALTER {column} DROP NOT NULL")
        retyped = [(old, new) for old, new in altered if old.type != new.type]
        try:
            with set_aside(self.connection, self._regclass(name), [old.name for old, _ in retyped]):
                self.execute(f"ALTER TABLE {self.table(name)} {', '.join(steps)}")
        except DBAPIError as error:
            cause: Any = error.orig
            # Something uses the column, or a view is not the login's, or no longer makes sense.
            if not retyped or not (cause.sqlstate or "").startswith(("0A", "2B", "42")):
                raise
            reason = cause.diag.message_detail or cause.diag.message_primary
            advice = self.by_hand(name, *retyped[0])
            raise HeadraceError(f"{advice} In the way: {reason}.") from error

    def indexable(self, columns: Sequence[Column]) -> bool:
        """Some types, such as json and point, have no order."""
        nulls = [self.cast(sa.null(), column.type) for column in columns]
        try:
            with self.connection.begin_nested():
                self.connection.execute(sa.select(sa.literal_column("1")).order_by(*nulls))
        except ProgrammingError:
            return False
        return True

    def check_at_once(self, name: Name | None = None) -> None:
        # Among several tables, some constraints must wait: triggers may test them all together.
        if names := deferrable(self.connection, name) if name and self.held else ["ALL"]:
            self._set_constraints(names, "IMMEDIATE")

    def defer(self, reference: Reference) -> None:
        names = deferrable(self.connection, reference.child, reference.columns)
        self._set_constraints(names, "DEFERRED")

    def _set_constraints(self, names: Sequence[str], mode: str) -> None:
        self.execute(f"SET CONSTRAINTS {', '.join(names)} {mode}".replace("%", "%%"))

    def _regclass(self, name: Name) -> str:
        return self.table(name).replace("%%", "%")

    @contextmanager
    def staging(
        self, target: Name, columns: Sequence[Column], role: str = "stage"
    ) -> Iterator[Name]:
        name = Name("pg_temp", f"_headrace_{role}")
        self.execute(f"CREATE TEMP TABLE {name.table} ({self.body(columns, ())}) ON COMMIT DROP")
        yield name
        if self.held:
            self.drop(name)

    def index(self, stage: Name, columns: Sequence[str], number: int) -> None:
        index = f"{self.quote(f'{stage.table}_{number}')} ON {self.table(stage)}"
        creating = f"CREATE INDEX {index} ({self.names(columns)})"
        self.execute(f"{creating}; {self._analyzing(stage, columns)}")

    def analyze(self, stage: Name, key: Sequence[str]) -> None:
        self.execute(self._analyzing(stage, key))

    def _analyzing(self, name: Name, key: Sequence[str]) -> str:
        return (
            # A join that spills to disk would update the target's rows in a random order.
            "SELECT set_config('work_mem', '64MB', true)"
            " WHERE pg_size_bytes(current_setting('work_mem')) < 64 << 20;"
            # A small sample is enough to learn the size and the key's range.
            "SET LOCAL default_statistics_target = 10;"
            f"ANALYZE {self.table(name)} ({self.names(key)})"
        )

    def cast(self, column: Expression, type: ColumnType) -> Expression:
        return sa.cast(column, Declared(self.native(type)))

    def many(self, test: Expression) -> Expression:
        return sa.func.coalesce(test, sa.false())

    def differs(self, pairs: Sequence[Pair]) -> Expression:
        # Compares stored bytes: it tells 1.0 from 1.00, and needs no = for json or point.
        stored = sa.func.row(*(self.cast(one, type) for one, _, type in pairs))
        return sa.func.record_image_ne(stored, sa.func.row(*(other for _, other, _ in pairs)))

    def allow_changes(self, name: Name) -> None:
        """A published table refuses them unless subscribers have a way to tell its rows apart."""
        sql = """
            SELECT count(*) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            JOIN pg_publication_tables ON (schemaname, tablename) = (nspname, relname)
            WHERE c.oid = CAST(:table AS regclass) AND relreplident = 'd'
              AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)
        """
        if self.connection.scalar(sa.text(sql), {"table": self._regclass(name)}):
            self.execute(f"ALTER TABLE {self.table(name)} REPLICA IDENTITY FULL")

    def insert(self, name: Name, columns: Sequence[str], rows: sa.Select[Any]) -> int:
        select = rows.compile(self.connection)
        start = f"INSERT INTO {self.table(name)} ({self.names(columns)}) OVERRIDING SYSTEM VALUE"
        return self.connection.exec_driver_sql(f"{start} {select}", select.params).rowcount

    def reserve_ids(self, name: Name, column: str, highest: int) -> None:
        for sequence in sequences(self.connection, name, [column]).values():
            self._move_past(sequence, f"SELECT {highest:d}")

    def advance_ids(self, name: Name, columns: Sequence[str]) -> None:
        for column, sequence in sequences(self.connection, name, columns).items():
            self._move_past(sequence, f"SELECT max({self.quote(column)}) FROM {self.table(name)}")

    def _move_past(self, sequence: str, highest: str) -> None:
        self.connection.exec_driver_sql(
            f"""
            WITH ids(top) AS ({highest})
            SELECT setval(seqrelid, top::bigint) FROM pg_sequence, ids
            WHERE seqrelid = %(sequence)s::regclass AND seqincrement > 0 AND top <= seqmax
              AND top >= (SELECT last_value FROM {sequence.replace("%", "%%")})
            """,
            {"sequence": sequence},
        )
