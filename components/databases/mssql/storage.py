"""SQL Server's types and DDL."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from ....framework import Column, ColumnType, HeadraceError, Kind
from ...encodings.copy_text import TEXTUAL
from ..portable import Expression, JoiningStorage, Name
from ..portable.storage import BATCH, Change, Declared
from ..widths import as_decimal, holds
from .catalog import SqlServerCatalog, base, column_type

_KEY_BYTES, _WIDEST_NUMBER = 900, 17
# The default collation would merge keys that differ in case. All of them ignore trailing blanks.
_EXACT = "Latin1_General_100_BIN2"
_CLOCKS = {Kind.TIME: "time", Kind.TIMESTAMP: "datetime2", Kind.INSTANT: "datetimeoffset"}
_PLAIN = {Kind.BOOLEAN: "bit", Kind.DATE: "date", Kind.UUID: "uniqueidentifier"}

# These hold less than their kind, size and scale say.
_NARROW = {"datetime", "smalldatetime", "money", "smallmoney", "char", "varchar", "text"}
_NARROW |= {"geometry", "geography"}
# These cannot be written, are deprecated, or may be missing from another database.
_REPLACED = {"timestamp", "text", "ntext", "image", "sql_variant", "json", "vector", "clr"}


class SqlServerStorage(JoiningStorage):
    transactional_ddl = True

    def __init__(self, connection: sa.Connection) -> None:
        super().__init__(connection)
        self._catalog = SqlServerCatalog(connection)

    def check_name(self, name: str) -> None:
        if len(name) > 128 or name.endswith(" ") or max(name, default="") > "\uffff":
            raise HeadraceError(
                f"SQL Server cannot have the name {name!r}: it takes at most 128 characters, "
                "no emoji, and no blank at the end."
            )

    def declare(self, columns: Sequence[Column], key: Sequence[str]) -> list[Column]:
        """The strings of a key share the bytes that its index may have."""
        own = [column_type(_declaration(c.type, None)) for c in columns if c.name in key]
        strings = sum(type.kind in (Kind.TEXT, Kind.BINARY) for type in own)
        room = (_KEY_BYTES - _WIDEST_NUMBER * (len(own) - strings)) // max(strings, 1)
        return [
            Column(
                c.name,
                column_type(_declaration(c.type, room if c.name in key else None)),
                c.nullable and c.name not in key,
            )
            for c in columns
        ]

    def holds(self, existing: ColumnType, declared: ColumnType) -> bool:
        if base(existing) in _NARROW and base(existing) != base(declared):
            return False
        # The catalog names every string's collation.
        return holds(existing, declared) or _bare(existing) == _bare(declared)

    def create_schema(self, schema: str) -> None:
        if self.connection.scalar(sa.text("SELECT SCHEMA_ID(:name)"), {"name": schema}) is None:
            self.execute(f"CREATE SCHEMA {self.quote(schema)}")

    def create(self, name: Name, columns: Sequence[Column], key: Sequence[str]) -> None:
        if name.table.startswith("#"):
            raise HeadraceError(f"To SQL Server, {name} is a temporary table. Rename it.")
        super().create(name, columns, key)

    def alter(self, name: Name, added: Sequence[Column], altered: Sequence[Change]) -> None:
        super().alter(name, added, ())
        for old, new in altered:
            # As text, a float would keep six digits, money two decimals, and a datetime minutes.
            loose = old.type.kind in (Kind.FLOAT, Kind.BINARY) or base(old.type) in _NARROW
            if loose and old.type.kind is not new.type.kind:
                raise self.by_hand(name, old, new)
        start, key = f"ALTER TABLE {self.table(name)}", self._catalog.key(name)
        # A column cannot change while it is in the primary key.
        keyed = any(old.name in key for old, _ in altered)
        constraint = keyed and f"CONSTRAINT {self.quote(self._catalog.key_constraint(name))}"
        if constraint:
            self.execute(f"{start} DROP {constraint}")
        for _, new in altered:
            self.execute(f"{start} ALTER COLUMN {self.definition(new)}")
        if constraint:
            self.execute(f"{start} ADD {constraint} PRIMARY KEY ({self.names(key)})")

    def stage(self, target: Name, columns: Sequence[Column], role: str) -> Name:
        name = Name(None, f"#headrace_{role}")
        staged = [replace(column, type=_staged(column.type)) for column in columns]
        super().create(name, [*staged, Column(BATCH, column_type("int"))], ())
        self.execute(f"CREATE CLUSTERED INDEX stage_0 ON {self.table(name)} ({self.quote(BATCH)})")
        return name

    def index(self, stage: Name, columns: Sequence[str], number: int) -> None:
        self.execute(f"CREATE INDEX stage_{number} ON {self.table(stage)} ({self.names(columns)})")

    def cast(self, column: Expression, type: ColumnType) -> Expression:
        cast = sa.cast(column, Declared(_bare(type)))
        collation = type.native.partition(" COLLATE ")[2]
        return cast.collate(collation) if collation else cast

    def row_number(self, among: Sequence[Expression] = ()) -> Expression:
        any_order = sa.func.row_number().over(order_by=sa.literal_column("(SELECT NULL)"))
        return super().row_number(among) if among else any_order

    def unequal(self, one: Expression, other: Expression, type: ColumnType) -> list[Expression]:
        """Strings by their bytes and their lengths: = ignores trailing zero bytes too."""
        if type.kind not in (*TEXTUAL, Kind.BINARY):
            return [one != other]
        one, other = as_bytes(one, type), as_bytes(other, type)
        return [one != other, sa.func.DATALENGTH(one) != sa.func.DATALENGTH(other)]

    def insert(self, name: Name, columns: Sequence[str], rows: sa.Select[Any]) -> int:
        """The server itself moves an identity's next value past those that it is given."""
        if self._catalog.immutable(name).isdisjoint(columns):
            return super().insert(name, columns, rows)
        self.execute(f"SET IDENTITY_INSERT {self.table(name)} ON")
        try:
            return super().insert(name, columns, rows)
        finally:
            if not self.connection.invalidated:  # No rollback would turn it off.
                self.execute(f"SET IDENTITY_INSERT {self.table(name)} OFF")

    def execute(self, statement: str) -> None:
        # So that pymssql looks for no %s in it.
        self.connection.exec_driver_sql(statement, execution_options={"no_parameters": True})

    def definition(self, column: Column) -> str:
        # Unless it is told, a database's own setting decides.
        return super().definition(column) + (" NULL" if column.nullable else "")


def as_bytes(column: Expression, type: ColumnType) -> Expression:
    """A string's bytes; for text in UTF-16, so that no code page or driver has a say."""
    short = type.size is not None and type.size <= 4000
    if base(type) == "sql_variant":
        column = _variant_text(column)
    elif base(type) == "xml":  # Style 1 keeps blanks between elements.
        column = _converted(column, 1)
    elif base(type) == "hierarchyid":
        column = sa.cast(column, Declared("nvarchar(4000)"))
    elif base(type) == "text":
        column = sa.cast(column, Declared("varchar(max)"))
    if type.kind is not Kind.BINARY:
        column = sa.cast(column, Declared(f"nvarchar({4000 if short else 'max'})"))
    return sa.cast(column, Declared(f"varbinary({8000 if short else 'max'})"))


def _converted(column: Expression, style: int, to: str = "nvarchar(max)") -> Expression:
    return sa.func.CONVERT(sa.literal_column(to), column, sa.literal_column(str(style)))


def _variant_text(column: Expression) -> Expression:
    """A sql_variant, in a style that keeps every digit of the type that is in it."""
    held = sa.func.SQL_VARIANT_PROPERTY(column, sa.literal_column("'BaseType'"))
    styles = {
        ("float", "real"): ("float", 3),
        ("money", "smallmoney"): ("money", 2),
        ("binary", "varbinary"): ("varbinary(8000)", 1),
    } | {(name,): (name, 121) for name in ("date", "smalldatetime", "datetime", *_CLOCKS.values())}
    cases = [
        (
            sa.cast(held, Declared("varchar(30)")).in_(
                [sa.literal_column(f"'{n}'") for n in names]
            ),
            _converted(sa.cast(column, Declared(type)), style),
        )
        for names, (type, style) in styles.items()
    ]
    return sa.case(*cases, else_=sa.cast(column, Declared("nvarchar(max)")))


def _bare(type: ColumnType) -> str:
    return type.native.partition(" COLLATE ")[0]


def _staged(type: ColumnType) -> ColumnType:
    if base(type) in ("vector", "clr"):  # Types that tempdb does not know as they are named here.
        type = column_type(_declaration(type, None))
    if type.kind is Kind.TEXT and " COLLATE " not in type.native:  # Else it would be tempdb's.
        return replace(type, native=f"{type.native} COLLATE DATABASE_DEFAULT")
    return type


def _declaration(type: ColumnType, room: int | None) -> str:
    """`room` is the most bytes that a string may have, if it is part of a key."""
    kind, size, scale = type.kind, type.size, type.scale
    unfit_for_key = room and kind in (*TEXTUAL, Kind.BINARY) and base(type) != "hierarchyid"
    if base(type) and base(type) not in _REPLACED and not (unfit_for_key and not size):
        return type.native
    match kind:
        case Kind.INTEGER:
            widths = (
                name for name in ("smallint", "int", "bigint") if holds(column_type(name), type)
            )
            return next(widths, None) or _declaration(as_decimal(type), room)
        case Kind.DECIMAL if size and 0 <= (scale or 0) <= size <= 38:
            return f"decimal({size},{scale or 0})"
        case Kind.FLOAT:
            return "real" if size == 32 else "float"
        case Kind.BINARY if room or (size and size <= 8000):
            return f"varbinary({min(size or 8000, room or 8000)})"
        case Kind.BINARY:
            return "varbinary(max)"
        case kind if kind in _CLOCKS and (scale or 0) <= 7:
            return f"{_CLOCKS[kind]}({6 if scale is None else scale})"
        case kind if kind in _PLAIN:
            return _PLAIN[kind]
    # A character beyond U+FFFF counts twice.
    units = 2 * size if size and kind is Kind.TEXT else 4001
    if room:
        return f"nvarchar({min(units, room // 2)}) COLLATE {_EXACT}"
    return f"nvarchar({units if units <= 4000 else 'max'})"
