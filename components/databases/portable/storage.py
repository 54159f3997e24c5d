"""How columns are declared, tables made and changed, and stored values compared."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from hashlib import sha1
from secrets import token_hex
from typing import Any, ClassVar

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError, SQLAlchemyError
from sqlalchemy.sql.operators import and_, or_

from ....framework import Column, ColumnType, HeadraceError, Kind
from ...encodings.copy_text import TEXTUAL
from ..widths import as_decimal, holds
from .catalog import BOOKKEEPING, Name, Reference, as_reflected
from .standard_types import candidates

Expression = sa.ColumnElement[Any]
Pair = tuple[Expression, Expression, ColumnType]
"""A stored column, a staged one, and their type."""

Change = tuple[Column, Column]
"""A column as it is, and as it is to be."""

ROW_ID = "my_row_id"
"""MySQL's name for the primary key that a table without one gets, where the server insists."""
BATCH = "_headrace_batch"
"""Where storage is not `exact`, a staging table's column that tells which load brought a row."""


class Declared(sa.types.UserDefinedType[Any]):
    """A type by its declaration, for CAST."""

    cache_ok = True

    def __init__(self, declaration: str) -> None:
        self.declaration = declaration

    def get_col_spec(self, **_: Any) -> str:
        return self.declaration


class Storage:
    """Only staging commits, though on some databases DDL does so by itself."""

    can_hold: ClassVar[bool] = False
    """Whether rows can be staged without a commit, so that a transaction can span tables."""
    folds_case: ClassVar[bool] = True
    """Whether two names that differ only in letter case are the same name."""
    reserves_ids: ClassVar[bool] = False
    """Whether `reserve_ids` does anything."""
    reserves_by_inserting: ClassVar[bool] = False
    """Whether an insert moves the table's next id at once, even if it is not kept."""
    transactional_ddl: ClassVar[bool] = False
    """Whether a table can be created and filled in one transaction."""
    exact: ClassVar[bool] = False
    """Whether columns of ours are known to change no value, and to tell all keys apart.

    Where they are not, every row is staged, and read back before it is applied.
    """

    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection
        self.dialect = connection.dialect
        self.quote = self.dialect.identifier_preparer.quote
        self._answers: dict[str, Any] = {}
        self._staged: set[str] = set()
        self.held = False
        """Whether the transaction spans several tables, so that `commit` waits for the last."""

    def commit(self) -> None:
        if not self.held:
            self.connection.commit()

    def check_name(self, name: str) -> None:
        """Refuse a name that the database would cut short, or not take."""
        if len(name.encode()) > (limit := self.dialect.max_identifier_length):
            raise HeadraceError(f"The name {name} is longer than the target's {limit} bytes.")

    def declare(self, columns: Sequence[Column], key: Sequence[str]) -> list[Column]:
        """The columns as this database stores them. Each takes a value exactly or refuses it."""
        return [
            Column(
                as_reflected(c.name, self.dialect),
                self.declare_type(c.type, c.name in key),
                c.nullable and c.name not in key,
            )
            for c in columns
        ]

    def declare_type(self, type: ColumnType, key: bool) -> ColumnType:
        """The first standard type that keeps a value as fine as any of `type`; or else text."""
        if type.dialect == self.dialect.name and type.native:
            return type
        if type.kind is Kind.INTEGER and not holds(ColumnType(Kind.INTEGER), type):
            type = as_decimal(type)
        for stored, declared, finest in candidates(type, key):
            if finest is None or self._ask(sa.cast(_bare(finest), declared), finest) == finest:
                native = declared.compile(self.dialect)
                return replace(stored, native=native, dialect=self.dialect.name)
        raise AssertionError(type)

    def holds(self, existing: ColumnType, declared: ColumnType) -> bool:
        """Whether an existing column can stand in for one that we would have declared so."""
        if existing.native == "INTEGER":  # The catalog reports the most that it may hold.
            existing = replace(existing, size=32)
        return holds(existing, declared)

    def create_schema(self, schema: str) -> None:
        if not sa.inspect(self.connection).has_schema(schema):
            self.connection.execute(sa.schema.CreateSchema(schema))

    def create(self, name: Name, columns: Sequence[Column], key: Sequence[str]) -> None:
        self.execute(f"CREATE TABLE {self.table(name)} ({self.body(columns, key)})")

    def created(self, name: Name, key: Sequence[str]) -> None:
        """Finish a new table, now that its rows are in."""

    def set_upkeep(self, name: Name, on: bool) -> None:
        """Let the server tidy a table of ours in the background, or not: a rename would wait."""

    def published(self, name: Name) -> None:
        """Called when a large new table's rows have been committed."""

    @contextmanager
    def keyed(self, name: Name, key: Sequence[str]) -> Iterator[None]:
        """Let rows be looked up by their key, in a new table that is not `created` yet."""
        yield

    def may_rename(self, name: Name) -> bool:
        """Whether a login that may create this table may also `rename` one to it."""
        return self.exact

    def excludes_readers(self) -> bool:
        """Whether a commit waits for every reader, and a large write keeps them all out."""
        return False

    def rename(self, names: Mapping[Name, Name]) -> None:
        """Give tables other names in their schemas, by the present ones."""
        for old, new in names.items():
            self.execute(f"ALTER TABLE {self.table(old)} RENAME TO {self.quote(new.table)}")

    def alter(self, name: Name, added: Sequence[Column], altered: Sequence[Change]) -> None:
        """Add columns; and give each (old, new) column its wider type, or let it be NULL."""
        for column in added:
            self.execute(f"ALTER TABLE {self.table(name)} ADD {self.definition(column)}")
        for old, new in altered:
            start = f"ALTER TABLE {self.table(name)} ALTER COLUMN {self.quote(new.name)}"
            if new.type != old.type:
                try:
                    self.execute(f"{start} TYPE {self.native(new.type)}")
                except DBAPIError as error:
                    raise self.by_hand(name, old, new) from error
            if new.nullable != old.nullable:
                self.execute(f"{start} DROP NOT NULL")

    def indexable(self, columns: Sequence[Column]) -> bool:
        """Whether columns of ours can be indexed."""
        return all(c.type.size or c.type.kind not in (*TEXTUAL, Kind.BINARY) for c in columns)

    def create_index(self, name: Name, index: str, columns: Sequence[Column], unique: bool) -> None:
        listed = self.names([column.name for column in columns])
        kind = "UNIQUE INDEX" if unique else "INDEX"
        self.execute(f"CREATE {kind} {self.quote(index)} ON {self.table(name)} ({listed})")

    def drop_index(self, name: Name, index: str) -> None:
        table = sa.Table(name.table, sa.MetaData(), sa.Column("any"), schema=name.schema)
        self.connection.execute(sa.schema.DropIndex(sa.Index(index, *table.c)))

    def by_hand(self, name: Name, old: Column, new: Column) -> HeadraceError:
        return HeadraceError(
            f"Column {old.name} of {name} must become {new.type}, and the target cannot make "
            f"that of {old.type}. Change it by hand, or drop the table to have it loaded anew."
        )

    def drop(self, name: Name) -> None:
        self.execute(f"DROP TABLE {self.table(name)}")

    def discard(self, name: Name) -> None:
        """Drop a table of ours and commit, if the connection still allows it."""
        with suppress(SQLAlchemyError):
            self.drop(name)
            self.commit()

    @contextmanager
    def staging(
        self, target: Name, columns: Sequence[Column], role: str = "stage"
    ) -> Iterator[Name]:
        """An empty table for rows on their way to `target`, until they have been committed.

        A session can have one for each `role`.
        """
        name = self.stage(target, columns, role)
        self.commit()
        try:
            yield name
        finally:
            self.discard(name)

    def stage(self, target: Name, columns: Sequence[Column], role: str) -> Name:
        """Create the table for `staging`."""
        digest = sha1(str(target).encode()).hexdigest()[:6]
        for table in set(sa.inspect(self.connection).get_table_names()) - self._staged:
            if re.fullmatch(rf"{BOOKKEEPING}\w+_{digest}\w{{6}}", table):  # From a killed process.
                self.discard(Name(None, table))
        # No name comes twice, so that a run can never take another's rows for its own.
        name = Name(None, f"{BOOKKEEPING}{role}_{digest}{token_hex(3)}")
        self._staged.add(name.table)
        self.create(
            name, [*columns, *self.declare([Column(BATCH, ColumnType(Kind.INTEGER))], ())], ()
        )
        self.index(name, [BATCH], 0)
        return name

    def again(self, stage: Name, key: Sequence[str]) -> Name:
        """A table with the staged keys, for a statement that names the staging table already."""
        return stage

    def index(self, stage: Name, columns: Sequence[str], number: int) -> None:
        """Prepare a filled staging table for looking rows up by these columns."""
        index = self.quote(f"{stage.table}_{number}")
        self.execute(f"CREATE INDEX {index} ON {self.table(stage)} ({self.names(columns)})")

    def analyze(self, stage: Name, key: Sequence[str]) -> None:
        """Prepare a filled staging table for being joined to its target by the key."""
        indexes = sa.inspect(self.connection).get_indexes(stage.table, stage.schema)
        if not any(index["column_names"] == list(key) for index in indexes):
            self.index(stage, key, 3)
        self.connection.commit()  # Firebird builds an index only now. Nothing else is pending.

    def cast(self, column: Expression, type: ColumnType) -> Expression:
        """A column as the wider type that it is about to get, for comparing."""
        return column

    def row_number(self, among: Sequence[Expression] = ()) -> Expression:
        """Numbers rows from 1 in any order: all, or those that are equal in these columns."""
        numbering: Any = sa.literal_column("row_number()")  # Firebird's dialect drops a bare ().
        return sa.over(numbering, partition_by=among or None, order_by=among or None)

    def join_without_index(self) -> None:
        """Prepare the session for joining a table by columns that have no index."""

    def few(self, test: Expression) -> Expression:
        """Have the planner expect few rows to pass a test, such as an equal key.

        Statistics may date from when a column was NULL in all rows, before a feed filled it.
        """
        return test

    def many(self, test: Expression) -> Expression:
        """Like `few`, for a test that many rows may pass. No index is used for it."""
        return test

    def differs(self, pairs: Sequence[Pair]) -> Expression:
        """True if any pair differs, be it only in case, trailing blanks or NULL."""
        return sa.or_(sa.false(), *(self.differ(*pair) for pair in pairs))

    def differ(self, one: Expression, other: Expression, type: ColumnType) -> Expression:
        nulls = one.is_(None) & other.is_not(None), one.is_not(None) & other.is_(None)
        return sa.or_(*nulls, *self.unequal(one, other, type))

    def unequal(self, one: Expression, other: Expression, type: ColumnType) -> list[Expression]:
        """Tests of which one is true if two values differ. Neither is NULL."""
        if type.kind is Kind.BINARY:
            return [one != other, sa.func.octet_length(one) != sa.func.octet_length(other)]
        if type.kind not in TEXTUAL:
            return [one != other]
        plain = sa.String(type.size) if type.size else sa.Text()
        lower, upper = (sa.cast(sa.literal_column(f"'{letter}'"), plain) for letter in "aA")
        if self._ask(sa.case((lower == upper, sa.literal_column("1"))), type.size):
            return [one.is_not(None)]  # It cannot see a change of case, so it must assume one.
        one, other = sa.cast(one, plain), sa.cast(other, plain)  # Without a column's collation.
        return [one != other, sa.func.char_length(one) != sa.func.char_length(other)]

    def check_at_once(self, name: Name | None = None) -> None:
        """In this transaction, have deferred constraints refuse the statement that breaks them.

        While it is `held`, only those of the named table do.
        """

    def checks_late(self, name: Name) -> bool:
        """Whether a table's foreign keys may stay silent until the commit, even so."""
        return False

    def defer(self, reference: Reference) -> None:
        """Have a foreign key wait for the commit. The catalog says whether it can."""

    def allow_changes(self, name: Name) -> None:
        """Make sure that rows of a table of ours can be updated and deleted, even without a key."""

    def reserve_ids(self, name: Name, column: str, highest: int) -> None:
        """Keep the application's next id clear of those that are about to be inserted."""

    def advance_ids(self, name: Name, columns: Sequence[str]) -> None:
        """Keep the application's next id clear of those that were inserted into these columns."""

    def insert(self, name: Name, columns: Sequence[str], rows: sa.Select[Any]) -> int:
        """Insert a query's rows with their own ids, even where the table would make some up."""
        statement = name.clause(*columns).insert().from_select(columns, rows)
        return self.connection.execute(statement).rowcount

    def remove(
        self, table: sa.TableClause, where: Expression, key: Sequence[str], mark: Mapping[str, Any]
    ) -> int:
        """Delete rows, or give them the values of `mark` if it has any, and count them."""
        statement = table.update().values(dict(mark)) if mark else table.delete()
        return self.connection.execute(statement.where(where)).rowcount

    def update(
        self,
        table: sa.TableClause,
        values: Mapping[str, Any],
        stage: sa.FromClause,
        on: Expression,
        key: Sequence[str] = (),
    ) -> int:
        """Give each row the values of the staged row that it meets `on`, and count them.

        With a `key`, the staged rows are those of `staging`, and meet the table's by these columns.
        """
        found = sa.select(1).select_from(stage).where(on).correlate(table)
        # Whether the rows differ is asked once, not again for each column.
        tests = on.clauses if isinstance(on, sa.BooleanClauseList) and on.operator is and_ else [on]
        meets = [test for test in tests if test is on or not _is_disjunction(test)]
        row = sa.select(1).select_from(stage).where(*meets).correlate(table)
        looked_up = {n: row.with_only_columns(v).scalar_subquery() for n, v in values.items()}
        statement = table.update().values(looked_up).where(found.exists())
        return self.connection.execute(statement).rowcount

    def execute(self, statement: str) -> None:
        self.connection.exec_driver_sql(statement)

    def table(self, name: Name) -> str:
        return ".".join(self.quote(part) for part in name if part is not None)

    def names(self, columns: Sequence[str]) -> str:
        return ", ".join(map(self.quote, columns))

    def native(self, type: ColumnType) -> str:
        # Quoted names have their % doubled where the driver needs it, and so must an enum's labels.
        return type.native.replace("%", "%%" if "%%" in self.quote("%") else "%")

    def definition(self, column: Column) -> str:
        required = "" if column.nullable else " NOT NULL"
        return f"{self.quote(column.name)} {self.native(column.type)}{required}"

    def body(self, columns: Sequence[Column], key: Sequence[str]) -> str:
        primary = [f"PRIMARY KEY ({self.names(key)})"] if key else []
        return ", ".join([*map(self.definition, columns), *primary])

    def _ask(self, value: Expression, about: object) -> Any:
        """What the database makes of an expression; None, if it takes no such thing."""
        if (asked := f"{value.type!r} {about!r}") not in self._answers:
            # Not on the session's connection, whose transaction an error might end.
            with self.connection.engine.connect() as other:
                try:
                    self._answers[asked] = other.scalar(sa.select(_untyped(value)))
                except (SQLAlchemyError, ValueError, TypeError, OverflowError):
                    self._answers[asked] = None
        return self._answers[asked]


class JoiningStorage(Storage):
    """For databases whose UPDATE can join another table, and so needs no index on it."""

    can_hold = True

    def analyze(self, stage: Name, key: Sequence[str]) -> None:
        """Tell the query planner how large a filled staging table is."""

    def update(
        self,
        table: sa.TableClause,
        values: Mapping[str, Any],
        stage: sa.FromClause,
        on: Expression,
        key: Sequence[str] = (),
    ) -> int:
        return self.connection.execute(table.update().values(dict(values)).where(on)).rowcount


def _untyped(value: Any) -> Expression:
    """So that the value is the driver's own, as it is in a table's rows."""
    return sa.type_coerce(value, sa.types.NullType())


def _bare(value: object) -> Expression:
    return sa.bindparam(None, value, Declared(""))


def _is_disjunction(test: Any) -> bool:
    return getattr(getattr(test, "element", test), "operator", None) is or_
