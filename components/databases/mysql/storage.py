"""The types and DDL of MySQL and MariaDB."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from ....framework import Column, ColumnType, HeadraceError, Kind
from ...encodings import copy_text
from ..portable import Expression, JoiningStorage, Name
from ..portable.storage import ROW_ID, Change
from ..widths import holds
from .catalog import SHAPES, column_type

_DENIED = 1142
_ROW_BYTES, _KEY_BYTES = 60_000, 3000
# Some servers refuse a table without a primary key, even a temporary one.
_ID = "_headrace_id"
_OWN_KEY = f"{_ID} bigint NOT NULL AUTO_INCREMENT PRIMARY KEY"
_REQUIRES_KEY = """
    SHOW VARIABLES WHERE value = 'ON'
    AND variable_name IN ('sql_require_primary_key', 'innodb_force_primary_key')
"""
_INTEGERS = [f"{n}int{sign}" for n in ("small", "", "big") for sign in ("", " unsigned")]


class _StraightJoin(sa.Join):
    """A join that visits its left side first."""

    inherit_cache = True


@compiles(_StraightJoin)
def _render(join: Any, compiler: SQLCompiler, **options: Any) -> str:
    left, right = (compiler.process(side, **options) for side in (join.left, join.right))
    options.pop("asfrom", None)
    return f"{left} STRAIGHT_JOIN {right} ON {compiler.process(join.onclause, **options)}"


class MySqlStorage(JoiningStorage):
    exact = True
    reserves_by_inserting = True

    def __init__(self, connection: sa.Connection) -> None:
        super().__init__(connection)
        self._indexed: dict[sa.TableClause, set[str]] = {}
        self._batches = count()
        self._stages: dict[Name, str] = {}
        """The body of each staging table."""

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
        body = self.body(columns, key)
        if not key and self.connection.exec_driver_sql(_REQUIRES_KEY).all():
            hidden = "INVISIBLE" if self._is_mariadb else "/*!80023 INVISIBLE */"
            body += f", {ROW_ID} bigint unsigned NOT NULL AUTO_INCREMENT {hidden} PRIMARY KEY"
        self._create("TABLE", name, body)

    def may_rename(self, name: Name) -> bool:
        try:  # The server looks at the rights, ALTER and DROP, before it looks for the table.
            self.rename({Name(name.schema, "_headrace_none"): name})
        except DBAPIError as error:
            return not error.orig or error.orig.args[0] != _DENIED
        return True

    def rename(self, names: Mapping[Name, Name]) -> None:
        pairs = (f"{self.table(old)} TO {self.table(new)}" for old, new in names.items())
        self.execute(f"RENAME TABLE {', '.join(pairs)}")

    def alter(self, name: Name, added: Sequence[Column], altered: Sequence[Change]) -> None:
        steps = [f"ADD {self.definition(column)}" for column in added]
        steps += [f"MODIFY {self.definition(new)}" for _, new in altered]
        with self._waiting_briefly():
            self.execute(f"ALTER TABLE {self.table(name)} {', '.join(steps)}")

    @contextmanager
    def _waiting_briefly(self) -> Iterator[None]:
        """While DDL waits for its lock, every new reader waits behind it."""
        usual = self.connection.exec_driver_sql("SELECT @@lock_wait_timeout").scalar_one()
        self.execute(f"SET lock_wait_timeout = {min(usual, 5):d}")
        yield
        self.execute(f"SET lock_wait_timeout = {usual:d}")

    def indexable(self, columns: Sequence[Column]) -> bool:
        return len(columns) <= 16 and not any(SHAPES.fullmatch(c.type.native) for c in columns)

    def create_index(self, name: Name, index: str, columns: Sequence[Column], unique: bool) -> None:
        """Of a long string only the start is indexed, which cannot be unique."""
        strings = [c for c in columns if re.search(r"^\w*(char|text|binary|blob)", c.type.native)]
        room = (_KEY_BYTES - 30 * len(columns)) // 4 // max(len(strings), 1)
        cut = [
            c for c in strings if not c.type.size or c.type.size > room or "(" not in c.type.native
        ]
        listed = ", ".join(self.quote(c.name) + f"({min(room, 255)})" * (c in cut) for c in columns)
        kind = "UNIQUE INDEX" if unique and not cut else "INDEX"
        with self._waiting_briefly():
            self.execute(f"CREATE {kind} {self.quote(index)} ON {self.table(name)} ({listed})")

    def stage(self, target: Name, columns: Sequence[Column], role: str) -> Name:
        name = Name(None, f"_headrace_{role}")
        self._stages[name] = f"{self.body(columns, ())}, {_OWN_KEY}"
        self._create("TEMPORARY TABLE", name, self._stages[name])
        return name

    def drop(self, name: Name) -> None:
        # Without the word, even dropping a temporary table commits.
        temporary = "TEMPORARY " if self._stages.pop(name, None) else ""
        self.execute(f"DROP {temporary}TABLE {self.table(name)}")

    def index(self, stage: Name, columns: Sequence[str], number: int) -> None:
        self._stages[stage] += f", INDEX ({self.names(columns)})"
        if not self.held:
            return super().index(stage, columns, number)
        # CREATE INDEX would commit, and so would a rename.
        table, aside = self.table(stage), "_headrace_aside"
        self.execute(f"CREATE TEMPORARY TABLE {aside} LIKE {table}")
        self.execute(f"INSERT INTO {aside} SELECT * FROM {table}")
        self.execute(f"DROP TEMPORARY TABLE {table}")
        self._create("TEMPORARY TABLE", stage, self._stages[stage])
        self.execute(f"INSERT INTO {table} SELECT * FROM {aside}")
        return self.execute(f"DROP TEMPORARY TABLE {aside}")

    def again(self, stage: Name, key: Sequence[str]) -> Name:
        # MySQL can open a temporary table only once in a statement.
        return self._keep_keys(sa.select(stage.clause(*key)), key)

    # UPDATE and DELETE lock each row that they look at, and so would wait for a user who holds one
    # that stays as it is. These two find their rows first, without locks, and visit only those.

    def update(
        self,
        table: sa.TableClause,
        values: Mapping[str, Any],
        stage: sa.FromClause,
        on: Expression,
        key: Sequence[str] = (),
    ) -> int:
        if not self._is_indexed(table, key):
            return super().update(table, values, stage, on)
        # Each call has a batch of its own. Rows deleted in this transaction would slow later ones.
        ids, batch = (
            sa.table("_headrace_ids", sa.column("batch"), sa.column("id")),
            next(self._batches),
        )
        self.execute(
            f"CREATE TEMPORARY TABLE IF NOT EXISTS {ids.name}"
            " (batch int, id bigint, PRIMARY KEY (batch, id))"
        )
        own = sa.column(_ID, _selectable=stage)
        found = sa.select(sa.literal(batch), own).select_from(stage.join(table, on))
        self.connection.execute(ids.insert().from_select(["batch", "id"], found))
        rows = _StraightJoin(_StraightJoin(ids, stage, ids.c.id == own), table, on)
        statement = sa.update(rows).values({table.c[name]: v for name, v in values.items()})
        statement = statement.where(ids.c.batch == batch)
        return self.connection.execute(statement).rowcount

    def remove(
        self, table: sa.TableClause, where: Expression, key: Sequence[str], mark: Mapping[str, Any]
    ) -> int:
        if not self._is_indexed(table, key):
            return super().remove(table, where, key, mark)
        keys = self._keep_keys(sa.select(*(table.c[n] for n in key)).where(where), key).clause(*key)
        meets = sa.and_(*(table.c[name].is_not_distinct_from(keys.c[name]) for name in key))
        rows = _StraightJoin(keys, table, meets)
        marking = sa.update(rows).values({table.c[name]: value for name, value in mark.items()})
        statement = marking if mark else table.delete().using(rows)
        return self.connection.execute(statement.where(where)).rowcount

    def published(self, name: Name) -> None:
        # Until InnoDB counts the rows by itself, a join would scan them all for each staged one.
        self.execute(f"ANALYZE NO_WRITE_TO_BINLOG TABLE {self.table(name)}")

    def join_without_index(self) -> None:
        if self._is_mariadb:  # By default it has no hash join, and tries every pair of rows.
            self.execute("SET join_cache_level = 4, join_buffer_size = 32 << 20")
            self.execute("SET join_buffer_space_limit = 128 << 20")

    def differ(self, one: Expression, other: Expression, type: ColumnType) -> Expression:
        if type.kind in copy_text.TEXTUAL:
            one, other = sa.cast(one, sa.BINARY), sa.cast(other, sa.BINARY)
        elif type.native.startswith("timestamp"):  # The session's zone may repeat an hour.
            one, other = sa.func.unix_timestamp(one), sa.func.unix_timestamp(other)
        return one.is_distinct_from(other)

    def definition(self, column: Column) -> str:
        # Unless told NULL, older servers make a TIMESTAMP required and fill it with the time.
        return super().definition(column) + (" NULL" if column.nullable else "")

    def _keep_keys(self, rows: sa.Select[Any], key: Sequence[str]) -> Name:
        name, select = Name(None, "_headrace_keys"), rows.compile(self.connection)
        self.execute(f"DROP TEMPORARY TABLE IF EXISTS {name.table}")
        create = f"CREATE TEMPORARY TABLE {name.table} ({_OWN_KEY}, INDEX ({self.names(key)}))"
        self.connection.exec_driver_sql(f"{create} {select}", select.params)
        return name

    def _is_indexed(self, table: sa.TableClause, key: Sequence[str]) -> bool:
        """Whether an index starts with a column of the key."""
        sql = """
            SELECT column_name FROM information_schema.statistics WHERE seq_in_index = 1
            AND table_schema = coalesce(:schema, database()) AND table_name = :table
        """
        if key and table not in self._indexed:
            given = {"schema": table.schema, "table": table.name}
            self._indexed[table] = set(self.connection.scalars(sa.text(sql), given))
        return bool(key) and not self._indexed[table].isdisjoint(key)

    def _create(self, what: str, name: Name, body: str) -> None:
        # Strict InnoDB refuses a wide table for what its rows might be, rather than are.
        try:
            self.execute("SET innodb_strict_mode = OFF")
        except DBAPIError as error:  # MySQL lets only some logins change that.
            if error.connection_invalidated:
                raise
        self.execute(
            f"CREATE {what} {self.table(name)} ({body}) ENGINE = InnoDB CHARACTER SET utf8mb4"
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
