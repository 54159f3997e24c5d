"""PostgreSQL's system catalogs, and what its types mean."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from ....framework import Column, ColumnType, HeadraceError, Kind
from ....framework.tables import Index
from ..portable import Catalog, Name, Reference, RowFilter
from ..portable.catalog import Layout
from . import security

_TYPES: dict[str, tuple[Kind, int | None]] = {
    "boolean": (Kind.BOOLEAN, None),
    "smallint": (Kind.INTEGER, 16),
    "integer": (Kind.INTEGER, 32),
    "bigint": (Kind.INTEGER, 64),
    "numeric": (Kind.DECIMAL, None),
    "real": (Kind.FLOAT, 32),
    "double precision": (Kind.FLOAT, 64),
    "text": (Kind.TEXT, None),
    "character varying": (Kind.TEXT, None),
    "character": (Kind.TEXT, None),
    "name": (Kind.TEXT, 63),
    "money": (Kind.DECIMAL, 19),
    "bytea": (Kind.BINARY, None),
    "date": (Kind.DATE, None),
    "time without time zone": (Kind.TIME, None),
    "timestamp without time zone": (Kind.TIMESTAMP, None),
    "timestamp with time zone": (Kind.INSTANT, None),
    "uuid": (Kind.UUID, None),
    "json": (Kind.JSON, None),
    "jsonb": (Kind.JSON, None),
}
_ACTIONS = {"a": "NO ACTION", "r": "RESTRICT", "c": "CASCADE", "n": "SET NULL", "d": "SET DEFAULT"}

LOCAL = "postgresql-local"
"""The dialect of a type that means something in its own database only, such as an enum."""

_FIRST_USER_OID = 10_000

_SCHEMA = """(
    SELECT oid FROM pg_namespace WHERE nspname = coalesce(CAST(:schema AS text), current_schema())
)"""
# As text, since a name would be cut to 63 bytes, and so might find another table.
_RELATION = f"""(
    SELECT oid FROM pg_class WHERE relnamespace = {_SCHEMA} AND relname = CAST(:table AS text)
)"""

# Without joins, which take longer to plan than this takes to run.
_LAYOUTS = sa.text(f"""
    SELECT relname, reltuples,
           (SELECT conkey FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p'),
           array_to_json(ARRAY(
               SELECT json_build_array(attnum, attname, attnotnull, atttypid::int8, atttypmod)
               FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
               ORDER BY attnum
           ))
    FROM pg_class c WHERE relnamespace = {_SCHEMA} AND relname = ANY(CAST(:tables AS text[]))
""")

# Follows each domain down to its base type.
_BASE_TYPES = sa.text(f"""
    WITH RECURSIVE step(position, type, modifier, required) AS (
        SELECT position, type, modifier, false
        FROM unnest(CAST(:types AS oid[]), CAST(:modifiers AS int[]))
             WITH ORDINALITY AS given(type, modifier, position)
        UNION ALL
        SELECT s.position, t.typbasetype, t.typtypmod, s.required OR t.typnotnull
        FROM step s JOIN pg_type t ON t.oid = s.type AND t.typtype = 'd'
    )
    SELECT s.position, format_type(s.type, s.modifier), s.required,
           t.oid < {_FIRST_USER_OID} AND t.typname !~ '^_?(reg|aclitem)' AND t.typtype <> 'p',
           scale(0::money::numeric) AS cents
    FROM step s JOIN pg_type t ON t.oid = s.type AND t.typtype <> 'd'
""")

_Declared = tuple[int, int]
"""A type's object id, and the modifier that holds its size."""
_Meaning = tuple[ColumnType, bool]
"""A type, and whether it is a domain that refuses NULL."""


class PostgresCatalog(Catalog):
    def __init__(self, connection: sa.Connection) -> None:
        super().__init__(connection)
        self._built_in: dict[_Declared, _Meaning] = {}

    def bookkeeping(self, table: str) -> Name:
        return Name("headrace", table)

    def tables(self, schema: str | None) -> list[str]:
        return self._relations(schema, "rp")

    def views(self, schema: str | None) -> list[str]:
        return self._relations(schema, "vmf")

    def layout(self, name: Name) -> Layout:
        return self.layouts([name]).get(name, Layout())

    def columns(self, name: Name) -> tuple[Column, ...]:
        return self.layout(name).columns

    def query_columns(self, query: sa.Subquery) -> tuple[Column, ...]:
        result = self.connection.execute(sa.select(sa.text("*")).select_from(query).limit(0))
        described: Any = result.cursor
        fields = [
            (name, (described.pgresult.ftype(n), described.pgresult.fmod(n)))
            for n, name in enumerate(result.keys())
        ]
        result.close()
        meanings = self._meanings({declared for _, declared in fields})
        return tuple(Column(name, meanings[one][0], not meanings[one][1]) for name, one in fields)

    def key(self, name: Name) -> tuple[str, ...]:
        return self.layout(name).key

    def enforces_key(self, name: Name) -> bool:
        return name not in self._heirs

    def is_bare(self, name: Name) -> bool:
        # A foreign key gives triggers to the tables at both its ends.
        sql = f"""
            SELECT relkind = 'r'
                   AND NOT (relhastriggers OR relhasrules OR relrowsecurity OR relhassubclass)
                   AND 2 > (
                       SELECT count(*) FROM pg_index
                       WHERE indrelid = c.oid AND (indisunique OR indisexclusion)
                   )
            FROM pg_class c WHERE oid = {_RELATION}
        """
        return bool(self.connection.scalar(sa.text(sql), name._asdict()))

    def computed(self, name: Name) -> set[str]:
        return self._columns_where(name, "attgenerated <> ''")

    def immutable(self, name: Name) -> set[str]:
        return self._columns_where(name, "attidentity = 'a'")

    def scope(self, name: Name, others: Collection[Name]) -> RowFilter:
        """A table also shows the rows of those that inherit from it."""
        heirs = self._heirs
        apart = {heir for heir in heirs.get(name, ()) if heir in others}
        apart |= {lower for heir in apart for lower in heirs.get(heir, ())}
        numbers = [sa.literal_column(f"{heirs[name][heir]:d}") for heir in apart]
        if not numbers:
            return super().scope(name, others)
        return lambda table: sa.column("tableoid", _selectable=table).not_in(numbers)

    def policies(self, rows: sa.FromClause, command: str = "select") -> str:
        return security.policies(self.connection, rows, command) if self._has_policies else ""

    def missing_rights(self, name: Name, columns: Sequence[str] = ()) -> str:
        if name == self.bookkeeping(name.table):
            return security.missing_for_bookkeeping(self.connection, name)
        used = sequences(self.connection, name, columns).values()
        return security.missing_for_sequences(self.connection, used)

    def references(self) -> list[Reference]:
        # Through JSON, because servers before 18 lack conenforced.
        sql = f"""
            SELECT cn.nspname, c.relname, {_names("conrelid", "conkey")},
                   pn.nspname, p.relname, {_names("confrelid", "confkey")}, confdeltype,
                   NOT to_jsonb(k) @> '{{"conenforced": false}}'
            FROM pg_constraint k
            JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace cn ON cn.oid = c.relnamespace
            JOIN pg_class p ON p.oid = confrelid JOIN pg_namespace pn ON pn.oid = p.relnamespace
            WHERE contype = 'f' AND conparentid = 0
        """
        references = []
        for row in self.connection.execute(sa.text(sql)):
            child, own, parent, referred = self.name(*row[:2]), row[2], self.name(*row[3:5]), row[5]
            references.append(
                Reference(child, tuple(own), parent, tuple(referred), _ACTIONS[row[6]], row[7])
            )
        return references

    def partitions(self) -> dict[Name, Name]:
        found = self.connection.exec_driver_sql("""
            SELECT cn.nspname, c.relname, pn.nspname, p.relname FROM pg_inherits
            JOIN pg_class c ON c.oid = inhrelid JOIN pg_namespace cn ON cn.oid = c.relnamespace
            JOIN pg_class p ON p.oid = inhparent JOIN pg_namespace pn ON pn.oid = p.relnamespace
            WHERE p.relkind = 'p'
        """)
        return {self.name(*row[:2]): self.name(*row[2:]) for row in found}

    def can_defer(self, reference: Reference) -> bool:
        return bool(deferrable(self.connection, reference.child, reference.columns))

    def indexes(self, name: Name) -> list[Index]:
        sql = f"""
            SELECT {_names("indrelid", "(indkey::int2[])[0:indnkeyatts - 1]")}, indisunique,
                   c.relname, amname IN ('btree', 'hash') AND indexprs IS NULL AND indpred IS NULL,
                   ARRAY(
                       SELECT attname::text FROM pg_depend
                       JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
                       WHERE (classid, objid, attrelid) = ('pg_class'::regclass, c.oid, indrelid)
                   )
            FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am a ON a.oid = relam
            WHERE indrelid = {_RELATION} AND indisvalid AND NOT indisprimary ORDER BY 3
        """
        found = self.connection.execute(sa.text(sql), name._asdict())
        return [
            Index(tuple(columns if plain else dict.fromkeys(columns + used)), unique, index, plain)
            for columns, unique, index, plain, used in found
        ]

    def generated(self, name: Name) -> set[str]:
        return set(sequences(self.connection, name, self.key(name)))

    def estimate(self, name: Name) -> int:
        return self.layout(name).rows or super().estimate(name)

    @cached_property
    def _has_policies(self) -> bool:
        sql = "SELECT EXISTS (SELECT FROM pg_class WHERE relrowsecurity)"
        return self.connection.exec_driver_sql(sql).scalar_one()

    @cached_property
    def _heirs(self) -> dict[Name, dict[Name, int]]:
        """For each table, all that inherit from it at any remove, with their object ids."""
        found = self.connection.exec_driver_sql("""
            WITH RECURSIVE line(ancestor, heir) AS (
                SELECT inhparent, inhrelid FROM pg_inherits JOIN pg_class ON oid = inhparent
                WHERE relkind = 'r'
                UNION SELECT ancestor, inhrelid FROM line JOIN pg_inherits ON inhparent = heir
            )
            SELECT an.nspname, a.relname, hn.nspname, h.relname, heir FROM line
            JOIN pg_class a ON a.oid = ancestor JOIN pg_namespace an ON an.oid = a.relnamespace
            JOIN pg_class h ON h.oid = heir JOIN pg_namespace hn ON hn.oid = h.relnamespace
        """)
        heirs: dict[Name, dict[Name, int]] = {}
        for row in found:
            heirs.setdefault(self.name(*row[:2]), {})[self.name(*row[2:4])] = row[4]
        return heirs

    def _columns_where(self, name: Name, condition: str) -> set[str]:
        sql = f"SELECT attname FROM pg_attribute WHERE attrelid = {_RELATION} AND {condition}"
        return set(self.connection.scalars(sa.text(sql), name._asdict()))

    def _relations(self, schema: str | None, kinds: Sequence[str]) -> list[str]:
        sql = """
            SELECT c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
            WHERE n.nspname::text = coalesce(:schema, current_schema())
              AND c.relkind::text = ANY(:kinds) AND NOT c.relispartition
            ORDER BY 1
        """
        return list(self.connection.scalars(sa.text(sql), {"schema": schema, "kinds": list(kinds)}))

    def _layouts(self, schema: str | None, tables: list[str]) -> dict[str, Layout]:
        found = self.connection.execute(_LAYOUTS, {"schema": schema, "tables": tables}).all()
        meanings = self._meanings({(type, size) for row in found for *_, type, size in row[3]})
        layouts = {}
        for table, rows, numbers, fields in found:
            columns = {}
            for number, name, not_null, *declared in fields:
                type, required = meanings[*declared]
                columns[number] = Column(name, type, not (not_null or required))
            key = tuple(columns[number].name for number in numbers or ())
            layouts[table] = Layout(tuple(columns.values()), key, max(int(rows), 0))
        return layouts

    def _meanings(self, declared: set[_Declared]) -> dict[_Declared, _Meaning]:
        """Only built-in types are remembered, for any other may be altered."""
        meanings = {one: self._built_in[one] for one in declared if one in self._built_in}
        if new := list(declared - meanings.keys()):
            values = {"types": [type for type, _ in new], "modifiers": [size for _, size in new]}
            found = self.connection.execute(_BASE_TYPES, values)
            for position, native, required, everywhere, cents in found:
                meanings[new[position - 1]] = column_type(native, everywhere, cents), required
            if len(meanings) < len(declared):
                raise HeadraceError("A column's type was dropped just now. Run the job again.")
            self._built_in |= {one: meanings[one] for one in new if one[0] < _FIRST_USER_OID}
        return meanings


def sequences(connection: sa.Connection, name: Name, columns: Sequence[str]) -> dict[str, str]:
    """The sequence from which each of these columns takes its ids, if it has one."""
    # A default may name a sequence that the column does not own.
    sql = rf"""
        SELECT attname, coalesce(
            pg_get_serial_sequence(attrelid::regclass::text, attname),
            substring(pg_get_expr(adbin, adrelid) FROM $$^nextval\('([^']*)'$$)
        )
        FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        WHERE attrelid = {_RELATION} AND attname = ANY(:columns)
          AND atttypid = ANY('{{int2, int4, int8, numeric}}'::regtype[])
    """
    found = connection.execute(sa.text(sql), name._asdict() | {"columns": list(columns)})
    return {column: sequence for column, sequence in found if sequence}


def deferrable(connection: sa.Connection, name: Name, columns: Sequence[str] = ()) -> list[str]:
    """Name a table's deferrable constraints, or only its foreign keys on these columns."""
    sql = f"""
        SELECT DISTINCT format('%s.%I', connamespace::regnamespace, conname) FROM pg_constraint
        WHERE conrelid IN (SELECT relid FROM pg_partition_tree({_RELATION}) UNION {_RELATION})
          AND condeferrable AND contype <> 't' AND (
            CAST(:columns AS text[]) = '{{}}'
            OR contype = 'f' AND {_names("conrelid", "conkey")} = CAST(:columns AS text[])
          )
    """
    return list(connection.scalars(sa.text(sql), name._asdict() | {"columns": list(columns)}))


def _names(relation: str, numbers: str) -> str:
    return f"""ARRAY(
        SELECT attname::text FROM unnest({numbers}) WITH ORDINALITY AS k(number, position)
        JOIN pg_attribute ON attrelid = {relation} AND attnum = k.number ORDER BY k.position
    )"""


def column_type(native: str, everywhere: bool = True, cents: int = 2) -> ColumnType:
    """Read a type as `format_type` spells it. The server's locale decides money's `cents`."""
    if not everywhere:
        return ColumnType(Kind.OTHER, native=native, dialect=LOCAL)
    base = re.sub(r"\(.*\)", "", native)
    first, second, *_ = *map(int, re.findall(r"-?\d+", native)), None, None
    kind, size = _TYPES.get(base, (Kind.OTHER, None))
    scale = None
    if base == "money":
        scale = cents
    elif kind in (Kind.TEXT, Kind.DECIMAL) and not size:
        size, scale = first, second
    elif kind in (Kind.TIME, Kind.TIMESTAMP, Kind.INSTANT):
        scale = first
    return ColumnType(
        kind, size, scale, padded=base == "character", native=native, dialect="postgresql"
    )
