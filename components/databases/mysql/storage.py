"""The types and DDL of MySQL and MariaDB."""

from collections.abc import Sequence
from dataclasses import replace

import sqlalchemy as sa

from ....framework import Column, ColumnType, HeadraceError, Kind
from ...encodings import copy_text
from ..portable import Expression, JoiningStorage, Name
from ..widths import holds
from .catalog import column_type

_ROW_BYTES, _KEY_BYTES = 60_000, 3000
# Some servers refuse a table without a primary key, even a temporary one.
_OWN_KEY = "_headrace_id bigint NOT NULL AUTO_INCREMENT PRIMARY KEY"
_INTEGERS = [f"{n}int{sign}" for n in ("small", "", "big") for sign in ("", " unsigned")]


class MySqlStorage(JoiningStorage):
    exact = True

    def check_name(self, name: str) -> None:
        if len(name) > 64 or name.endswith(" ") or max(name, default="") > "\uffff":
            raise HeadraceError(
                f"MySQL cannot have the name {name!r}: it takes at most 64 characters, "
                "no emoji, and no blank at the end."
            )

    def declare(self, columns: Sequence[Column], key: Sequence[str]) -> list[Column]:
        """Strings share the bytes that a row, and those that an index, may have."""
        strings = [c for c in columns if c.type.kind in (*copy_text.TEXTUAL, Kind.BINARY)]
        row_room = _ROW_BYTES // 4 // max(len(strings), 1)
        short = Kind.INTEGER, Kind.BOOLEAN, Kind.DATE, Kind.TIME, Kind.TIMESTAMP, Kind.INSTANT
        long_keys = [c for c in columns if c.name in key and c.type.kind not in short]
        key_room = _KEY_BYTES // 4 // max(len(long_keys), 1)
        # The default collation would merge keys that differ in case, accents or trailing blanks.
        exact = "utf8mb4_nopad_bin" if self._is_mariadb else "utf8mb4_0900_bin"
        declared = []
        for column in columns:
            is_key = column.name in key
            native = _declaration(column.type, key_room if is_key else row_room, is_key)
            collation = exact if is_key and native.startswith("varchar") else None
            declared.append(
                Column(column.name, column_type(native, collation), column.nullable and not is_key)
            )
        return declared

    def holds(self, existing: ColumnType, declared: ColumnType) -> bool:
        # The catalog names every string's collation, and an integer's display width.
        plain = replace(existing, native=existing.native.partition(" COLLATE ")[0])
        if plain.native.startswith("year"):  # It would read 27 as 2027.
            return declared.native.startswith("year")
        return holds(plain, declared) or holds(existing, declared)

    def create(self, name: Name, columns: Sequence[Column], key: Sequence[str]) -> None:
        self._create("TABLE", name, self.body(columns, key))

    def alter(self, name: Name, changes: Sequence[tuple[Column, Column]]) -> None:
        steps = ", ".join(f"MODIFY {self.definition(new)}" for _, new in changes)
        self.execute(f"ALTER TABLE {self.table(name)} {steps}")

    def stage(self, target: Name, columns: Sequence[Column]) -> Name:
        name = Name(None, "_headrace_stage")
        self._create("TEMPORARY TABLE", name, f"{self.body(columns, ())}, {_OWN_KEY}")
        return name

    def again(self, stage: Name, key: Sequence[str]) -> Name:
        # MySQL can open a temporary table only once in a statement.
        name, columns = Name(None, "_headrace_keys"), self.names(key)
        self.execute(f"DROP TEMPORARY TABLE IF EXISTS {self.table(name)}")
        self.execute(
            f"CREATE TEMPORARY TABLE {self.table(name)} ({_OWN_KEY}, INDEX ({columns}))"
            f" SELECT {columns} FROM {self.table(stage)}"
        )
        return name

    def differ(self, one: Expression, other: Expression, type: ColumnType) -> Expression:
        if type.kind in copy_text.TEXTUAL:
            one, other = sa.cast(one, sa.BINARY), sa.cast(other, sa.BINARY)
        return one.is_distinct_from(other)

    def definition(self, column: Column) -> str:
        # Unless told NULL, older servers make a TIMESTAMP required and fill it with the time.
        return super().definition(column) + (" NULL" if column.nullable else "")

    def _create(self, what: str, name: Name, body: str) -> None:
        # Strict InnoDB refuses a wide table for what its rows might be, rather than are.
        start = "SET STATEMENT innodb_strict_mode = OFF FOR " if self._is_mariadb else ""
        self.execute(
            f"{start}CREATE {what} {self.table(name)} ({body})"
            " ENGINE = InnoDB CHARACTER SET utf8mb4"
        )

    @property
    def _is_mariadb(self) -> bool:
        return getattr(self.dialect, "is_mariadb", False)


def _declaration(type: ColumnType, room: int, key: bool) -> str:
    """`room` is the most characters that a VARCHAR may have."""
    kind, size, scale = type.kind, type.size, type.scale
    # Of these kinds MySQL and MariaDB disagree, or the character set decides the size.
    rebuilt = (Kind.TEXT, Kind.JSON, Kind.UUID) + ((Kind.BINARY,) if key else ())
    if type.dialect == "mysql" and kind not in rebuilt:
        return type.native.partition(" COLLATE ")[0]
    match kind:
        case Kind.BOOLEAN:
            return "tinyint(1)"
        case Kind.INTEGER:
            signed_first = sorted(_INTEGERS, key=lambda name: "unsigned" in name)
            return next(name for name in signed_first if holds(column_type(name), type))
        case Kind.DECIMAL if size and 0 <= (scale or 0) <= min(size, 30) and size <= 65:
            return f"decimal({size},{scale or 0})"
        case Kind.FLOAT:
            return "float" if size == 32 else "double"
        case Kind.DATE:
            return "date"
        case Kind.TIME | Kind.TIMESTAMP | Kind.INSTANT if (scale or 0) <= 6:
            # An instant is kept in UTC: TIMESTAMP ends in 2038.
            return f"{'time' if kind is Kind.TIME else 'datetime'}({6 if scale is None else scale})"
        case Kind.UUID:
            return "varchar(36)"
        case Kind.BINARY if key or (size and size <= room):
            return f"varbinary({min(size or room * 4, room * 4)})"
        case Kind.BINARY:
            return "longblob"
        case Kind.TEXT if size and size <= room:
            return f"varchar({size})"
    if key:
        return f"varchar({room})"
    return "text" if kind is Kind.TEXT and size and size < 2**14 else "longtext"
