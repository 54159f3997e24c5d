"""SQLite's declared types and DDL."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from ....framework import Column, ColumnType, HeadraceError, Kind
from ..portable import Expression, JoiningStorage, Name, Pair, Reference
from ..portable.storage import Change
from ..widths import holds
from .catalog import affinity, column_type

# A declaration with TEXT in it keeps SQLite from turning what looks like a number into one.
_NAMES = {
    Kind.BOOLEAN: "BOOLEAN",
    Kind.INTEGER: "INTEGER",
    Kind.DECIMAL: "DECIMAL_TEXT",
    Kind.FLOAT: "REAL",
    Kind.BINARY: "BLOB",
    Kind.DATE: "DATE",
    Kind.TIME: "TIME",
    Kind.TIMESTAMP: "DATETIME",
    Kind.INSTANT: "TIMESTAMPTZ",
    Kind.UUID: "UUID_TEXT",
    Kind.JSON: "JSON_TEXT",
}


class SqliteStorage(JoiningStorage):
    exact = True
    transactional_ddl = True

    def __init__(self, connection: sa.Connection) -> None:
        super().__init__(connection)
        self.quote = self.dialect.identifier_preparer.quote_identifier

    def check_name(self, name: str) -> None:
        """SQLite takes any."""

    def declare_type(self, type: ColumnType, key: bool) -> ColumnType:
        if type.dialect == "sqlite" and re.fullmatch(r"[\w ]*(\([\d, ]+\))?", type.native):
            return type
        size, scale = type.size, type.scale or 0
        match type.kind:
            case Kind.INTEGER if not holds(ColumnType(Kind.INTEGER), type):
                return column_type("NUMERIC_BLOB(20,0)")  # Integers, and text beyond 63 bits.
            case Kind.DECIMAL if size and 0 <= scale <= size:
                # A float keeps 15 digits.
                return column_type(f"{'NUMERIC' if size <= 15 else 'DECIMAL_TEXT'}({size},{scale})")
            case Kind.TEXT if size and size < 65535:
                return column_type(f"VARCHAR({size})")
        return column_type(_NAMES.get(type.kind, "TEXT"))

    def holds(self, existing: ColumnType, declared: ColumnType) -> bool:
        if not existing.native:
            return True
        rounds = affinity(existing.native) == "NUMERIC" != affinity(declared.native)
        return holds(existing, declared) and not rounds

    def excludes_readers(self) -> bool:
        return self.connection.exec_driver_sql("PRAGMA main.journal_mode").scalar() != "wal"

    def rename(self, names: Mapping[Name, Name]) -> None:
        # Otherwise it fails for any view whose table is missing, as this one is until now.
        self.execute("PRAGMA legacy_alter_table = ON")
        super().rename(names)
        self.execute("PRAGMA legacy_alter_table = OFF")

    def alter(self, name: Name, added: Sequence[Column], altered: Sequence[Change]) -> None:
        super().alter(name, added, ())
        if altered:
            self._rebuild(name, altered)

    def _rebuild(self, name: Name, changes: Sequence[Change]) -> None:
        """SQLite cannot change a column, so the table is made anew, as its manual describes."""
        execute, table = self.connection.exec_driver_sql, self.table(name)
        definition, *others = execute(
            "SELECT sql FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE AND sql NOT NULL"
            " ORDER BY type <> 'table'",
            (name.table,),
        ).scalars()
        for old, new in changes:
            spelled = rf"(?<=[(, ]){re.escape(self.definition(old).strip())}"
            replacement = self.definition(new).replace("\\", r"\\")
            definition, found = re.subn(spelled, replacement, definition, count=1)
            if not found:
                raise HeadraceError(f"Change column {old.name} to {self.definition(new)} by hand.")
        stored = "SELECT name FROM pragma_table_info(?, 'main')"
        columns = self.names(execute(stored, (name.table,)).scalars().all())
        # Other tables, views and triggers must go on naming the table, not follow the old one.
        self.connection.commit()
        driver = self.connection.connection.cursor()
        driver.execute("PRAGMA foreign_keys = OFF")
        driver.execute("PRAGMA legacy_alter_table = ON")
        with self.connection.begin():
            execute(f"ALTER TABLE {table} RENAME TO _headrace_old")
            execute(definition)
            execute(f"INSERT INTO {table} ({columns}) SELECT {columns} FROM _headrace_old")
            execute("DROP TABLE _headrace_old")
            for index_or_trigger in others:
                execute(index_or_trigger)
        driver.execute("PRAGMA legacy_alter_table = OFF")
        driver.execute("PRAGMA foreign_keys = ON")

    def indexable(self, columns: Sequence[Column]) -> bool:
        return True

    def checks_late(self, name: Name) -> bool:
        sql = """
            SELECT defer_foreign_keys OR sql LIKE '%INITIALLY%DEFERRED%'
            FROM pragma_defer_foreign_keys, sqlite_master WHERE name = ?
        """
        return bool(self.connection.exec_driver_sql(sql, (name.table,)).scalar())

    def defer(self, reference: Reference) -> None:
        self.execute("PRAGMA defer_foreign_keys = ON")  # All of them, until the commit.

    def stage(self, target: Name, columns: Sequence[Column], role: str) -> Name:
        name = Name("temp", f"_headrace_{role}")
        self.create(name, columns, ())
        return name

    def index(self, stage: Name, columns: Sequence[str], number: int) -> None:
        index = f"temp.{stage.table}_{number}"
        self.execute(f"CREATE INDEX {index} ON {stage.table} ({self.names(columns)})")

    def analyze(self, stage: Name, key: Sequence[str]) -> None:
        self.execute(f"ANALYZE {self.table(stage)}")

    def insert(self, name: Name, columns: Sequence[str], rows: sa.Select[Any]) -> int:
        statement = name.clause(*columns).insert().from_select(columns, rows)
        return self.connection.execute(statement.prefix_with(*self._refusing(name.table))).rowcount

    def update(
        self,
        table: sa.TableClause,
        values: Mapping[str, Any],
        stage: sa.FromClause,
        on: Expression,
        key: Sequence[str] = (),
    ) -> int:
        statement = table.update().values(dict(values)).where(on)
        return self.connection.execute(statement.prefix_with(*self._refusing(table.name))).rowcount

    def _refusing(self, table: str) -> list[str]:
        """A table's own ON CONFLICT would drop a row, or delete another, without a word."""
        sql = "SELECT 1 FROM sqlite_master WHERE name = ? AND sql LIKE '%ON%CONFLICT%'"
        return ["OR ABORT"] if self.connection.exec_driver_sql(sql, (table,)).scalar() else []

    def few(self, test: Expression) -> Expression:
        return sa.func.likelihood(test, sa.literal_column("0.000001"))

    def differs(self, pairs: Sequence[Pair]) -> Expression:
        # A chain of ORs would be as deep as it is long, and SQLite allows a depth of 1,000.
        one = sa.literal_column("1")
        return sa.case(*((self.differ(*pair), one) for pair in pairs)).is_not(None)

    def differ(self, one: Expression, other: Expression, type: ColumnType) -> Expression:
        unequal = one.is_distinct_from(other.collate("binary"))
        if affinity(type.native) == "NONE":  # There, 1 and 1.0 are equal but not the same.
            return unequal | (sa.func.typeof(one) != sa.func.typeof(other))
        return unequal
