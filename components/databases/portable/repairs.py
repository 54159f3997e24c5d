"""What repairs need of a database, in standard SQL. Rows never leave the database.

A database's own repairs.py overrides what differs. Start with `transaction`, `is_lock_error`,
`rules` and `start_of`, which standard SQL has no words for.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date, datetime, time
from hashlib import sha256
from typing import Any, ClassVar, Literal

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from ....framework import ColumnType, HeadraceError, Kind
from ..widths import holds
from .catalog import Name
from .session import Session

Sql = sa.ColumnElement[Any]
Query = sa.Select[*tuple[Any, ...]]
Period = Literal["hour", "day", "month"]

NEVER = sa.literal_column("1") == sa.literal_column("0")
"""Unlike `false()`, this does not make SQLAlchemy drop the conditions beside it."""


class Prefixed(sa.Executable, sa.ClauseElement):
    """SQL text before a query, which keeps its parameters."""

    inherit_cache = False

    def __init__(self, prefix: str, query: Query) -> None:
        self.prefix, self.query = prefix, query


@compiles(Prefixed)
def _render(statement: Prefixed, compiler: SQLCompiler, **options: Any) -> str:
    return f"{statement.prefix} {compiler.process(statement.query, **options)}"


def numbered(query: Query) -> Query:
    """Return the query with names for its columns that cannot be mistaken for the user's."""
    labelled = (column.label(f"_{n}") for n, column in enumerate(query.selected_columns))
    return query.with_only_columns(*labelled, maintain_column_froms=True)


def all_equal(left: Sequence[Sql], right: Sequence[Sql]) -> Sql:
    return sa.and_(*(a == b for a, b in zip(left, right, strict=True)))


@dataclass(frozen=True)
class TableRules:
    """What else happens when a table's rows change."""

    refusal: str | None = None
    """Why no change to it could be undone."""
    triggers: Mapping[str, bool] | None = field(default_factory=dict)
    """Whether each of its triggers fires on delete. None, if the login cannot see them."""
    stamps: Mapping[str, Sql] = field(default_factory=dict)
    """The columns that every update sets, with what it sets them to."""
    nulled: Mapping[tuple[str, ...], tuple[str, ...]] = field(default_factory=dict)
    """By a foreign key's columns: the only ones that its ON DELETE SET NULL sets."""
    may_dangle: bool = False
    """Whether rows may break its foreign keys, and an `unchecked` transaction can restore them."""


class RepairSql:
    """Builds conditions and values."""

    loosely_typed: ClassVar[bool] = False
    """Whether a column of numbers can hold text."""

    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection

    def among(self, columns: Sequence[Sql], query: Query, indexed: bool = False) -> Sql:
        """Whether a query has a row of these values. `indexed`: they are a plain primary key."""
        left = sa.tuple_(*columns) if len(columns) > 1 else columns[0]
        return left.in_(query.correlate(None))

    def absent(self, columns: Sequence[Sql], query: Query, within: Query | None = None) -> Sql:
        """The opposite, which unlike NOT IN holds where there are NULLs.

        `within` is a hint: it has all the values that will be asked about.
        """
        rows = query.subquery()
        return ~sa.exists(1).where(all_equal(columns, list(rows.c))).correlate_except(rows)

    def unmatched(self, query: Query, own: Sequence[Sql], other: Query, lead: bool = True) -> Query:
        """Return the rows of a whole table whose `own` values are absent from another query.

        `lead` puts them on the left of the comparison, where on SQLite their collation decides.
        """
        return query.where(self.absent(own, other))

    def equal(self, left: Sql, right: Sql) -> Sql:
        """Equal or both NULL, in a form that an index serves."""
        return sa.or_(left == right, sa.and_(left.is_(None), right.is_(None)))

    def collated(self, value: Sql, table: Name, column: str) -> Sql:
        """Return a value that compares the way a unique index on a table's column does."""
        return value

    def exactly(self, texts: Sequence[Sql]) -> list[Sql]:
        """Return what else must be equal, where by default different texts count as the same."""
        return []

    def matches(self, column: Sql, pattern: str) -> Sql:
        """Whether all of a text matches a regular expression, in letter case too."""
        return self.readable(column).regexp_match(f"^(?:{pattern})$")

    def before(self, column: Sql, type: ColumnType, moment: datetime) -> Sql:
        """Whether a date or time is earlier. One without a zone is taken to be in the moment's."""
        if type.kind is Kind.DATE:
            return column < moment.date()
        return column < (moment if type.kind is Kind.INSTANT else moment.replace(tzinfo=None))

    def holds_times(self, column: Sql, type: ColumnType) -> bool:
        return type.kind in (Kind.DATE, Kind.TIMESTAMP, Kind.INSTANT)

    def start_of(self, period: Period, column: Sql, into: ColumnType) -> Sql:
        raise HeadraceError(f"Periods are not supported on {self.connection.dialect.name}.")

    def constant(self, value: object, type: ColumnType) -> Sql:
        """Return a value from the config, for a column of this type."""
        return sa.literal(str(value) if isinstance(value, date | time) else value)

    def readable(self, value: Sql) -> Sql:
        """Return a value in a form that the driver can always fetch."""
        return value

    def storable(self, value: Sql, type: ColumnType) -> Sql:
        """Return a column as what a table that keeps its values is created from."""
        return value

    def rounded(self, value: Sql, target: ColumnType) -> Sql | None:
        """Whether a column would round a number; None, if it never does."""
        places = _places(target)
        return None if places is None else sa.func.round(value, places) != value

    def alters(self, source: ColumnType, target: ColumnType) -> bool:
        """Whether the target would change some of the source's values, rather than refuse them."""
        match source.kind, target.kind:
            case _ if holds(target, source):
                return False
            case Kind.INTEGER | Kind.DECIMAL, Kind.INTEGER | Kind.DECIMAL:
                own, kept = _places(source), _places(target)
                return kept is not None and (own is None or kept < own)
            case Kind.INTEGER | Kind.FLOAT, Kind.FLOAT:
                return (source.size or 64) >= (target.size or 64) or target.scale is not None
            case (Kind.TEXT, Kind.TEXT) | (Kind.BINARY, Kind.BINARY):
                return target.padded
        return (source.kind, target.kind) != (Kind.DATE, Kind.TIMESTAMP)


def _places(type: ColumnType) -> int | None:
    return {Kind.INTEGER: 0, Kind.DECIMAL: type.scale}.get(type.kind)


class JoiningSql(RepairSql):
    """For planners that never turn NOT EXISTS into a join, so that we choose a join or IN."""

    def unmatched(self, query: Query, own: Sequence[Sql], other: Query, lead: bool = True) -> Query:
        (table,), rows = query.get_final_froms(), numbered(other).subquery("_other")
        on = all_equal(own, list(rows.c)) if lead else all_equal(list(rows.c), own)
        joined = query.select_from(table.outerjoin(rows, on)).where(rows.c[0].is_(None))
        # With a further scan, the join would read one table for each row of the other.
        if self._favours_join(other) and self._scans(joined) <= self._scans(query):
            return joined
        return super().unmatched(query, own, other)

    def _favours_join(self, other: Query) -> bool:
        return True

    def _scans(self, query: Query) -> int:
        raise NotImplementedError

    def _plan(self, explain: str, query: Query) -> list[Any]:
        with self.connection.execute(Prefixed(explain, query)) as result:
            cursor: Any = result.cursor  # The driver's, as the rows are not the query's.
            return cursor.fetchall()

    def _among_within(self, columns: Sequence[Sql], query: Query, within: Query | None) -> Sql:
        if within is not None:  # IN reads all of its query.
            query = query.where(self.among(list(query.selected_columns), within))
        return self.among(columns, query)


class RepairDialect:
    """Runs statements. `insert`, `update` and the like return how many rows they changed."""

    expressions: ClassVar[type[RepairSql]] = RepairSql
    row_number: ClassVar[str | None] = None
    """The column by which a temporary table numbers its rows, if it does."""
    reopens_temporary: ClassVar[bool] = True
    """Whether a statement may name a temporary table twice."""
    largest_batch: ClassVar[int] = 1_000_000
    pause: ClassVar[float] = 0
    """Seconds to stand back now and then, where waiting writers do not queue."""

    def __init__(self, session: Session) -> None:
        self.session, self.connection = session, session.connection
        self.catalog, self.storage = session.catalog, session.storage
        self.sql = self.expressions(self.connection)

    @contextmanager
    def transaction(self, unchecked: Sequence[Name] = ()) -> Iterator[None]:
        """Commit the block as one batch, which must not wait long for a lock while it holds some.

        It may break the foreign keys of the `unchecked` tables.
        """
        self.connection.commit()
        self.session.begin_writing()
        try:
            yield
            self.connection.commit()
        except BaseException:
            self.connection.rollback()
            if not self.connection.invalidated:  # SQLAlchemy sends none after a failed commit.
                self.session.driver.rollback()
            raise

    def is_lock_error(self, error: BaseException) -> bool:
        return False

    def locking(self, query: Query, table: sa.TableClause) -> Query:
        """Return a query that keeps others from changing the table's rows that it finds."""
        return query.with_for_update(of=table)

    def rules(self, name: Name) -> TableRules:
        return TableRules()

    def require_visible(self, name: Name, values: bool = True) -> None:
        """Raise if the server would silently hide any of a table's rows, or of its `values`."""

    def indexes(self, name: Name) -> list[tuple[tuple[str, ...], bool]]:
        """Return the columns of each index over all of a table's rows, and whether it is unique."""
        found = sa.inspect(self.connection).get_indexes(name.table, name.schema)
        whole = [i for i in found if not any("where" in o for o in i.get("dialect_options", ()))]
        return [(tuple(c or "" for c in i["column_names"]), bool(i["unique"])) for i in whole]

    def create(self, name: Name, query: Query, index: Sequence[str]) -> None:
        """Create a table from a query, with the types of its columns."""
        self.connection.execute(Prefixed(f"CREATE TABLE {self.storage.table(name)} AS", query))
        self.index(name, index)

    def temporary(self, label: str, query: Query, lasting: bool = False) -> Name:
        """The same for this task alone. Unless it is `lasting`, it may end with the transaction."""
        self.connection.execute(Prefixed(f"CREATE TEMPORARY TABLE {label} AS", query))
        return Name(None, label)

    def index(self, name: Name, columns: Sequence[str]) -> None:
        label = f"ix_{sha256(repr((name, columns)).encode()).hexdigest()[:16]}"
        table, names = self.storage.table(name), self.storage.names(columns)
        self.storage.execute(f"CREATE INDEX {label} ON {table} ({names})")

    def drop_temporary(self, name: Name) -> None:
        self.storage.drop(name)

    def close(self) -> None:
        """Drop the lasting temporary tables, unless closing the connection does."""

    def insert(self, table: sa.TableClause, columns: Sequence[str], query: Query) -> int:
        return self._change(sa.insert(table).from_select(list(columns), query))

    def restore(self, table: sa.TableClause, columns: Sequence[str], query: Query) -> int:
        """Insert rows with the ids that they had."""
        return self.storage.insert(Name(table.schema, table.name), columns, query)

    def update(self, table: sa.TableClause, values: Mapping[str, Sql], joined: Sql) -> int:
        """Update the rows that meet a condition, in which other tables may stand."""
        return self._change(sa.update(table).where(joined).values(dict(values)))

    def delete(self, table: sa.TableClause, *joined: Sql) -> int:
        """Delete the rows that meet conditions, in which other tables may stand."""
        return self._change(sa.delete(table).where(*joined))

    def delete_among(self, table: sa.TableClause, columns: Sequence[Sql], query: Query) -> int:
        return self._change(sa.delete(table).where(self.sql.among(columns, query)))

    def move(self, table: sa.TableClause, where: Sql, into: sa.TableClause, tag: Sql) -> int | None:
        """Delete rows and insert them elsewhere, after a tag, if one statement can do both."""
        return None

    def _change(self, statement: sa.Executable) -> int:
        options = {"preserve_rowcount": True}
        count = self.connection.execute(statement, execution_options=options).rowcount
        if count < 0:
            raise HeadraceError(
                "Refused: the database does not say how many rows a statement changed, and the "
                "guards depend on that. Turn row counts on for this login."
            )
        return count

    def _about(self, name: Name, sql: str) -> Sequence[Any]:
        """Return the rows of a query about the :table of a :schema."""
        return self.connection.execute(sa.text(sql), name._asdict()).all()


REPAIRS = RepairDialect
