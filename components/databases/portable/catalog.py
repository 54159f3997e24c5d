"""What a database holds: its tables, their columns and keys, and the references between them."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.exc import NoSuchTableError

from ....framework import Column, ColumnType, Kind
from ....framework.tables import Index

BOOKKEEPING = "_headrace_"
"""Starts the name of every table of ours that shares a schema with the user's."""

_TABLES_AT_ONCE = 500

RowFilter = Callable[[sa.FromClause], sa.ColumnElement[Any]]
"""Makes a condition for a table, or for an alias of it."""


class Name(NamedTuple):
    """A table's name, with None for the connection's default schema."""

    schema: str | None
    table: str

    def __str__(self) -> str:
        return f"{self.schema}.{self.table}" if self.schema else self.table

    def clause(self, *columns: str) -> sa.TableClause:
        """The table for use in statements. Its columns have no types, so no value is converted."""
        return sa.table(self.table, *map(sa.column, columns), schema=self.schema)


@dataclass(frozen=True)
class Layout:
    """A table or view. It has no columns if there is none of its name."""

    columns: tuple[Column, ...] = ()
    key: tuple[str, ...] = ()
    rows: int = 0
    """How many the database's statistics give it, if that can be had without a further question."""


@dataclass(frozen=True)
class Reference:
    """A foreign key."""

    child: Name
    columns: tuple[str, ...]
    parent: Name
    parent_columns: tuple[str, ...]
    on_delete: str
    """CASCADE, SET NULL, SET DEFAULT, RESTRICT or NO ACTION."""
    enforced: bool = True

    @property
    def cascades(self) -> bool:
        """Whether deleting a parent changes the child."""
        return self.enforced and self.on_delete not in ("RESTRICT", "NO ACTION")


def as_reflected(name: str, dialect: sa.Dialect) -> str:
    """Where plain names are upper case, the catalog reports ID as id."""
    folds = dialect.requires_name_normalize and name.isupper()
    return dialect.normalize_name(name) if folds else name


def _reflected(ask: Callable[..., Sequence[Any]], name: Name) -> list[Any]:
    with suppress(NotImplementedError, NoSuchTableError):
        return list(ask(name.table, name.schema))
    return []


class Catalog:
    """Asks the live database. Names of the default schema have None."""

    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection

    def name(self, schema: str | None, table: str) -> Name:
        """Where the table of a configured `schema` stands."""
        dialect = self.connection.dialect
        if schema and dialect.identifier_preparer.omit_schema:
            schema, table = None, f"{schema}_{table}"
        if dialect.requires_name_normalize:
            table = as_reflected(table, dialect)
            # Only the catalog's own spelling of a name knows whether it was made in quotes.
            table = next((own for own in self._every(schema) if own == table), table)
        return Name(None if schema == dialect.default_schema_name else schema, table)

    def bookkeeping(self, table: str) -> Name:
        """Where a table of ours stands, apart from the user's."""
        return Name(None, BOOKKEEPING + table)

    def tables(self, schema: str | None) -> list[str]:
        """The tables, ours among them. A partitioned table counts once."""
        return self._within(schema, sa.inspect(self.connection).get_table_names)

    def views(self, schema: str | None) -> list[str]:
        return self._within(schema, sa.inspect(self.connection).get_view_names)

    def layout(self, name: Name) -> Layout:
        columns = self.columns(name)
        return Layout(columns, self.key(name)) if columns else Layout()

    def layouts(self, names: Collection[Name]) -> dict[Name, Layout]:
        """Those that can be had all at once. Ask for the `layout` of any that is left out."""
        layouts = {}
        for schema in {name.schema for name in names}:
            tables = [name.table for name in names if name.schema == schema]
            for start in range(0, len(tables), _TABLES_AT_ONCE):
                found = self._layouts(schema, tables[start : start + _TABLES_AT_ONCE])
                layouts |= {Name(schema, table): layout for table, layout in found.items()}
        return layouts

    def _layouts(self, schema: str | None, tables: list[str]) -> dict[str, Layout]:
        return {}

    def columns(self, name: Name) -> tuple[Column, ...]:
        """The columns in their order; none, if there is no such table or view."""
        try:
            found = sa.inspect(self.connection).get_columns(name.table, name.schema)
        except NoSuchTableError:
            return ()
        return tuple(Column(c["name"], self._type(c["type"]), c["nullable"]) for c in found)

    def query_columns(self, query: sa.Subquery) -> tuple[Column, ...]:
        """The columns of a query. Drivers describe them loosely, so its values decide."""
        result = self.connection.execute(sa.select(sa.text("*")).select_from(query))
        names, seen = list(result.keys()), {}
        for row in result:
            seen.update({(index, type(value)): value for index, value in enumerate(row)})
        return tuple(
            Column(name, ColumnType.of(value for (at, _), value in seen.items() if at == index))
            for index, name in enumerate(names)
        )

    def key(self, name: Name) -> tuple[str, ...]:
        found = sa.inspect(self.connection).get_pk_constraint(name.table, name.schema)
        return tuple(found["constrained_columns"])

    def enforces_key(self, name: Name) -> bool:
        """Whether the primary key holds for all the rows that reading the table gives."""
        return True

    def has_transactions(self, name: Name) -> bool:
        return True

    def is_bare(self, name: Name) -> bool:
        """Whether it is known to have no trigger, policy, foreign key or second unique index.

        Its rows can then be written in any order, and a statement's own count of them is true.
        """
        return False

    def computed(self, name: Name) -> set[str]:
        """The columns whose values the database works out itself, and that cannot be written."""
        found = sa.inspect(self.connection).get_columns(name.table, name.schema)
        return {column["name"] for column in found if "computed" in column}

    def immutable(self, name: Name) -> set[str]:
        """The identity columns that take a given value on insert, but no update."""
        return set()

    def scope(self, name: Name, others: Collection[Name]) -> RowFilter:
        """Picks those of a table's rows that do not belong to one of the other tables."""
        return lambda _: sa.true()

    def policies(self, rows: sa.FromClause, command: str = "select") -> str:
        """Name the policies that may keep a command from some rows of a table or query."""
        return ""

    def missing_rights(self, name: Name, columns: Sequence[str] = ()) -> str:
        """Name the rights that the login is known to lack for bookkeeping, or these columns."""
        return ""

    def masked(self, name: Name) -> list[str]:
        """The columns for which this login gets masks instead of values."""
        return []

    def references(self) -> list[Reference]:
        """Every foreign key that can be seen."""
        found = sa.inspect(self.connection).get_multi_foreign_keys()
        return [
            Reference(
                self.name(*child),
                tuple(key["constrained_columns"]),
                self.name(key["referred_schema"], key["referred_table"]),
                tuple(key["referred_columns"]),
                (key.get("options", {}).get("ondelete") or "NO ACTION").upper(),
            )
            for child, keys in found.items()
            for key in keys
        ]

    def checks(self, name: Name) -> list[tuple[str | None, str]]:
        """The name and condition of each CHECK constraint, as far as they can be told."""
        found = _reflected(sa.inspect(self.connection).get_check_constraints, name)
        return [(check["name"], check["sqltext"]) for check in found]

    def indexes(self, name: Name) -> list[Index]:
        """The indexes beside the primary key, as far as they can be told.

        One that is not plain lists each column that it is known to use in any way.
        """
        inspector = sa.inspect(self.connection)
        found = _reflected(inspector.get_indexes, name)
        found += _reflected(inspector.get_unique_constraints, name)
        indexes = []
        for one in found:
            columns, options = tuple(one["column_names"]), one.get("dialect_options", {})
            partial = any(k.endswith("_where") and v is not None for k, v in options.items())
            plain = bool(columns) and all(columns) and not partial
            unique = bool(one.get("unique", True))
            indexes.append(Index(tuple(filter(None, columns)), unique, one["name"] or "", plain))
        return indexes

    def generated(self, name: Name) -> set[str]:
        """The columns in which the table numbers the rows that come without a value."""
        found = _reflected(sa.inspect(self.connection).get_columns, name)
        return {c["name"] for c in found if c.get("autoincrement") is True or "identity" in c}

    def partitions(self) -> dict[Name, Name]:
        """For each partition, the table that it is a part of."""
        return {}

    def can_defer(self, reference: Reference) -> bool:
        """Whether a foreign key can wait for the commit."""
        return False

    def estimate(self, name: Name) -> int:
        """About how many rows a table has, found cheaply."""
        return self.connection.scalar(sa.select(sa.func.count()).select_from(name.clause())) or 0

    def _every(self, schema: str | None) -> list[str]:
        return self.tables(schema) + self.views(schema)

    def _within(self, schema: str | None, names: Callable[[str | None], list[str]]) -> list[str]:
        """In a database without schemas, a schema is the start of a table's name."""
        if not schema or not self.connection.dialect.identifier_preparer.omit_schema:
            return names(schema)
        start = f"{schema}_".lower()
        return [name[len(start) :] for name in names(None) if name.lower().startswith(start)]

    def _type(self, reflected: Any) -> ColumnType:
        dialect = self.connection.dialect
        origin: dict[str, Any] = {"dialect": dialect.name}
        if not isinstance(reflected, sa.types.NullType):
            origin["native"] = reflected.compile(dialect)
        match reflected:
            case sa.Boolean():
                return ColumnType(Kind.BOOLEAN, **origin)
            case sa.Integer():
                # INTEGER has 32 bits in some databases and far more in others.
                bits = 16 if origin["native"] == "SMALLINT" else 64
                return ColumnType(Kind.INTEGER, bits, **origin)
            case sa.Float():  # FLOAT has 32 bits in some databases and 64 in others.
                return ColumnType(Kind.FLOAT, **origin)
            case sa.Numeric(precision=digits, scale=scale):
                # Without a scale the point may float, as in DECFLOAT and NUMBER.
                if not digits or scale is None:
                    digits = scale = None
                return ColumnType(Kind.DECIMAL, digits, scale, **origin)
            case sa.String(length=length):
                fixed = isinstance(reflected, sa.CHAR | sa.NCHAR)
                # Firebird declares bytes as characters of the set OCTETS.
                kind = Kind.BINARY if "OCTETS" in origin["native"] else Kind.TEXT
                return ColumnType(kind, length, padded=fixed and bool(length), **origin)
            case sa.LargeBinary() | sa.BINARY() | sa.VARBINARY():
                return ColumnType(Kind.BINARY, reflected.length, **origin)
            case sa.DateTime() | sa.Time() if (getattr(reflected, "precision", 0) or 0) > 6:
                pass  # Finer than Python's, so the database has to spell it.
            case sa.DateTime(timezone=zoned):
                return ColumnType(Kind.INSTANT if zoned else Kind.TIMESTAMP, **origin)
            case sa.Date():
                return ColumnType(Kind.DATE, **origin)
            case sa.Time(timezone=False):
                return ColumnType(Kind.TIME, **origin)
            case sa.Uuid():
                return ColumnType(Kind.UUID, **origin)
            case sa.JSON():
                return ColumnType(Kind.JSON, **origin)
        return ColumnType(Kind.OTHER, **origin)
