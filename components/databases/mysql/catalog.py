"""The catalogs of MySQL and MariaDB, and what their types mean."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

import sqlalchemy as sa

from ....framework import Column, ColumnType, Kind
from ....framework.tables import Index
from ..portable import Catalog, Name, Reference
from ..portable.catalog import Layout

_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
_LONG = {"tiny": 2**8 - 1, "": 2**16 - 1, "medium": 2**24 - 1, "long": None}
_TIMES = {"time": Kind.TIME, "datetime": Kind.TIMESTAMP, "timestamp": Kind.INSTANT}
_PLAIN = {"date": Kind.DATE, "uuid": Kind.UUID, "json": Kind.JSON}
SHAPES = re.compile(r"geometry|geom(etry)?collection|(multi)?(point|linestring|polygon)|vector")

# The protocol's codes for the types of a query's columns. The rest are strings.
_FIELDS = {1: "tinyint", 2: "smallint", 3: "int", 8: "bigint", 9: "mediumint", 13: "year"}
_FIELDS |= {4: "float", 5: "double", 10: "date", 245: "json", 255: "geometry"}
_TIME_FIELDS = {7: "timestamp", 11: "time", 12: "datetime"}

_IN_SCHEMA = "table_schema = coalesce(:schema, database())"

_ONE_TABLE, _SOME_TABLES = "table_name = :table", "table_name IN :tables"

_COLUMNS = f"""
    SELECT table_name, column_name, column_type, is_nullable, collation_name
    FROM information_schema.columns WHERE {_IN_SCHEMA} AND {{}} ORDER BY ordinal_position
"""
_KEYS = f"""
    SELECT table_name, column_name FROM information_schema.statistics
    WHERE {_IN_SCHEMA} AND {{}} AND index_name = 'PRIMARY' ORDER BY seq_in_index
"""
_SIZES = f"SELECT table_name, table_rows FROM information_schema.tables WHERE {_IN_SCHEMA} AND {{}}"


class MySqlCatalog(Catalog):
    def name(self, schema: str | None, table: str) -> Name:
        if not self._ignores_case:
            return super().name(schema, table)
        own = (self.connection.dialect.default_schema_name or "").lower()
        return Name(None if not schema or schema.lower() == own else schema.lower(), table.lower())

    @cached_property
    def _ignores_case(self) -> bool:
        return bool(self.connection.exec_driver_sql("SELECT @@lower_case_table_names").scalar())

    def has_transactions(self, name: Name) -> bool:
        sql = f"""
            SELECT transactions FROM information_schema.tables JOIN information_schema.engines
            USING (engine) WHERE {_IN_SCHEMA} AND table_name = :table
        """
        return self.connection.scalar(sa.text(sql), name._asdict()) != "NO"

    def tables(self, schema: str | None) -> list[str]:
        return self._relations(schema, "'BASE TABLE', 'SYSTEM VERSIONED'")

    def views(self, schema: str | None) -> list[str]:
        return self._relations(schema, "'VIEW'")

    def columns(self, name: Name) -> tuple[Column, ...]:
        return tuple(_column(*row[1:]) for row in self._about(name, _COLUMNS))

    def query_columns(self, query: sa.Subquery) -> tuple[Column, ...]:
        result = self.connection.execute(sa.select(sa.text("*")).select_from(query).limit(0))
        described: Any = result.cursor
        # The public description leaves out whether a column is binary or unsigned.
        fields = described._result.fields
        result.close()
        return tuple(Column(field.name, column_type(_declaration(field))) for field in fields)

    def key(self, name: Name) -> tuple[str, ...]:
        return tuple(column for _, column in self._about(name, _KEYS))

    def computed(self, name: Name) -> set[str]:
        sql = f"""
            SELECT column_name FROM information_schema.columns
            WHERE {_IN_SCHEMA} AND table_name = :table AND generation_expression <> ''
        """
        return set(self.connection.scalars(sa.text(sql), name._asdict()))

    def references(self) -> list[Reference]:
        # Joining the two views would have the server open every table once for each key.
        rules = "SELECT constraint_schema, table_name, constraint_name, delete_rule"
        found = self.connection.exec_driver_sql(
            f"{rules} FROM information_schema.referential_constraints"
        )
        on_delete = {tuple(row[:3]): row[3] for row in found}
        columns = self.connection.exec_driver_sql("""
            SELECT table_schema, table_name, constraint_name, referenced_table_schema,
                   referenced_table_name, column_name, referenced_column_name
            FROM information_schema.key_column_usage WHERE referenced_table_name IS NOT NULL
            ORDER BY 1, 2, 3, ordinal_position
        """)
        references = []
        for key, rows in groupby(columns, lambda row: tuple(row[:5])):
            own, referred = zip(*(row[5:] for row in rows), strict=True)
            rule = on_delete.get(key[:3], "CASCADE")
            references.append(
                Reference(self.name(*key[:2]), own, self.name(*key[3:]), referred, rule)
            )
        return references

    def checks(self, name: Name) -> list[tuple[str | None, str]]:
        if not getattr(self.connection.dialect, "is_mariadb", False):
            return super().checks(name)
        # SQLAlchemy misses those that stand in a column's definition.
        sql = """
            SELECT constraint_name, check_clause FROM information_schema.check_constraints
            WHERE constraint_schema = coalesce(:schema, database()) AND table_name = :table
        """
        return list(map(tuple, self.connection.execute(sa.text(sql), name._asdict())))

    def indexes(self, name: Name) -> list[Index]:
        sql = f"""
            SELECT index_name, non_unique, index_type, column_name
            FROM information_schema.statistics
            WHERE {_IN_SCHEMA} AND table_name = :table AND index_name <> 'PRIMARY'
            ORDER BY 1, seq_in_index
        """
        found, indexes = self.connection.execute(sa.text(sql), name._asdict()).all(), []
        for (index, repeats, method), rows in groupby(found, lambda row: tuple(row[:3])):
            columns = [row[3] for row in rows]
            plain = all(columns) and method in ("BTREE", "HASH")
            indexes.append(Index(tuple(filter(None, columns)), not int(repeats), index, plain))
        return indexes

    def generated(self, name: Name) -> set[str]:
        sql = f"""
            SELECT column_name FROM information_schema.columns
            WHERE {_IN_SCHEMA} AND table_name = :table AND extra LIKE '%auto_increment%'
        """
        return set(self.connection.scalars(sa.text(sql), name._asdict()))

    def estimate(self, name: Name) -> int:
        known = next((rows for _, rows in self._about(name, _SIZES)), None)
        return known or super().estimate(name)

    def _about(self, name: Name, sql: str) -> Sequence[Any]:
        return self.connection.execute(sa.text(sql.format(_ONE_TABLE)), name._asdict()).all()

    def _layouts(self, schema: str | None, tables: list[str]) -> dict[str, Layout]:
        def ask(sql: str) -> Sequence[Any]:
            listed = sa.bindparam("tables", tables, expanding=True)
            query = sa.text(sql.format(_SOME_TABLES)).bindparams(listed, schema=schema)
            return self.connection.execute(query).all()

        columns, keys = defaultdict[str, list[Column]](list), defaultdict[str, list[str]](list)
        for table, *column in ask(_COLUMNS):
            columns[table].append(_column(*column))
        for table, column in ask(_KEYS):
            keys[table].append(column)
        return {
            table: Layout(tuple(columns[table]), tuple(keys[table]), rows or 0)
            for table, rows in ask(_SIZES)
            if columns[table]
        }

    def _relations(self, schema: str | None, kinds: str) -> list[str]:
        sql = f"""
            SELECT table_name FROM information_schema.tables
            WHERE {_IN_SCHEMA} AND table_type IN ({kinds}) ORDER BY 1
        """
        return list(self.connection.scalars(sa.text(sql), {"schema": schema}))


def _column(name: str, native: str, nullable: str, collation: str | None) -> Column:
    return Column(name, column_type(native, collation), nullable == "YES")


def _declaration(field: Any) -> str:
    code, unsigned = field.type_code, bool(field.flags & 32)
    if code in (0, 246):
        digits = field.length - (not unsigned) - (field.scale > 0)
        return f"decimal({min(max(digits, field.scale, 1), 65)},{field.scale})"
    if code == 16:
        return f"bit({field.length})"
    if code in _TIME_FIELDS:
        return f"{_TIME_FIELDS[code]}({min(field.scale, 6)})"
    if code in _FIELDS:
        return _FIELDS[code] + (" unsigned" if unsigned and _FIELDS[code] in _BITS else "")
    if field.charsetnr == 63 and code != 6:
        return f"varbinary({field.length})" if 0 < field.length <= 1000 else "longblob"
    return f"varchar({field.length // 4})" if 0 < field.length <= 4000 else "longtext"


def column_type(native: str, collation: str | None = None) -> ColumnType:
    """Read a type as information_schema spells it."""
    native = re.sub(r" /\*.*\*/$", "", native)  # As in: datetime /* mariadb-5.3 */
    base = re.split(r"\W", native)[0]
    first, second, *_ = *map(int, re.findall(r"\d+", native)), None, None
    full = f"{native} COLLATE {collation}" if collation else native
    origin: dict[str, Any] = {"native": full, "dialect": "mysql"}
    if base in _BITS:
        return ColumnType(Kind.INTEGER, _BITS[base], unsigned="unsigned" in native, **origin)
    if base in ("bit", "year"):
        return ColumnType(Kind.INTEGER, first if base == "bit" else 12, unsigned=True, **origin)
    if base == "decimal":
        return ColumnType(Kind.DECIMAL, first, second or 0, **origin)
    if base in ("float", "double"):
        return ColumnType(Kind.FLOAT, 32 if base == "float" else 64, second, **origin)
    if base in ("char", "varchar"):
        return ColumnType(Kind.TEXT, first, padded=base == "char", **origin)
    if base in ("binary", "varbinary"):
        return ColumnType(Kind.BINARY, first, padded=base == "binary", **origin)
    if base.endswith(("text", "blob")):
        kind = Kind.TEXT if base.endswith("text") else Kind.BINARY
        return ColumnType(kind, _LONG[base[:-4]], **origin)
    if base in _TIMES:
        return ColumnType(_TIMES[base], scale=first or 0, **origin)
    if SHAPES.fullmatch(base):
        return ColumnType(Kind.BINARY, **origin)
    return ColumnType(_PLAIN.get(base, Kind.OTHER), **origin)
