"""Reads a database's tables, views and queries."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from pydantic import BeforeValidator, PositiveInt
from sqlalchemy.exc import DBAPIError

from ....framework import Column, HeadraceError, RunContext, Schema, Settings, Table, checked
from ....framework.changes import Changes, Doubt
from ....framework.columns import find_column
from ....framework.errors import choices
from ....framework.tables import matches
from ...databases import Session, SqlDatabase
from ...databases.portable import Expression, Name, RowFilter
from ...databases.portable.catalog import BOOKKEEPING, Layout
from ...databases.portable.changes import NO_RECORD, Finder
from ...databases.records import TableRecord, finder_of
from ...files.templates import has_date
from ...values import CLOCKED
from .query import as_condition, as_text, depends_on_row_alone, is_one_condition, with_date
from .sessions import SourceSessions
from .source import TableSource, warn


class Choice(Settings):
    """One entry of `tables`. A plain name stands for a choice with that name alone."""

    name: str
    """A table or view, a pattern with * and ?, or the name that `query`'s rows go by."""
    query: str | None = None
    """A SELECT to read instead of a table. It can hold {date}."""
    where: str | None = None
    """A condition in SQL. Rows that do not meet it count as gone. It can hold {date}."""
    key: list[str] | None = None
    """The columns that identify a row. The default is the primary key."""
    cursor: str | None = None
    """A column that rises whenever a row changes, so that runs can skip the rest."""

    @property
    def sql(self) -> tuple[str | None, str | None]:
        return self.query, self.where


def _choice(given: Any) -> Any:
    return {"name": given} if isinstance(given, str) else given


Chosen = Annotated[Choice, BeforeValidator(_choice, json_schema_input_type=str | Choice)]


@dataclass(frozen=True)
class _Survey:
    """What the source's catalog says of the chosen tables, each by the name that it goes by."""

    chosen: list[Choice]
    absent: dict[str, HeadraceError]
    names: dict[str, Name]
    parents: dict[str, set[str]]
    """The other chosen tables that each refers to."""
    layouts: dict[Name, Layout]

    def stored(self, names: Collection[str]) -> list[Name]:
        return [self.names[one.name] for one in self.chosen if one.name in names and not one.query]


@checked
class SqlReader:
    """Reads the chosen tables of one schema; all of them, if none is chosen."""

    reads_lazily = True

    def __init__(
        self,
        database: SqlDatabase,
        tables: Sequence[Chosen] | None = None,
        exclude: Sequence[str] = (),
        schema: str | None = None,
        page_rows: PositiveInt | None = None,
        row_security: bool = False,
        cut_to_microseconds: bool = False,
        snapshot: bool = False,
        changes: Literal["auto", "tracked", "compare"] = "auto",
    ) -> None:
        """
        database: The source, by its name under [databases].
        tables: Names, patterns, or tables with the keys below. The default is every table.
        exclude: Names or patterns that are left out of all tables, and of patterns.
        schema: Where the tables are, if not in the connection's default schema.
        page_rows: Makes pages shorter than the usual 25,000 rows.
        row_security: The login is meant to see only the rows that its policies show it.
        cut_to_microseconds: Drop the seventh digit of SQL Server's times, which others lack.
        snapshot: Read all tables as of one instant, in one transaction that lasts for the run.
        changes: "auto" reads only what changed between two PostgreSQL tables, "tracked" what
            the source's own record names, and "compare" everything.
        """
        if tables is not None and not tables:
            raise ValueError("tables is empty. Name some, or leave it out to read them all.")
        self._database, self._schema, self._page_rows = database, schema, page_rows
        self._choices, self._all = tables or [Choice(name="*")], tables is None
        self._exclude, self._row_security = exclude, row_security
        self._cut_to_microseconds, self._snapshot = cut_to_microseconds, snapshot
        self._changes = changes
        self.uses_date = any(has_date(choice.sql) for choice in self._choices)

    def request(self, run: RunContext, /) -> list[Table]:
        sessions = run.resources.enter_context(SourceSessions(self._database, run))
        survey = sessions.ask(self._survey, "The source's catalog")
        for name, error in survey.absent.items():
            run.fail(name, error)
        tables, finder = [], finder_of(self._database, run, survey.names.values())
        for choice in survey.chosen:
            try:
                table = partial(self._table, choice, survey, sessions, finder)
                tables.append(sessions.ask(table, choice.name))
            except HeadraceError as error:
                run.checkpoint()
                run.fail(choice.name, error)
        if self._snapshot:
            sessions.pin(survey.stored({table.name for table in tables}))
        return tables

    def check(self, run: RunContext) -> list[str]:
        """Raise unless every chosen table is there, with its key and cursor.

        With "tracked", warn of each table that would be read whole, and raise if all would.
        """
        untracked: list[str] = []
        with SourceSessions(self._database, run) as sessions, sessions.borrow() as session:
            survey = self._survey(session)
            for error in survey.absent.values():
                raise error
            finder = finder_of(self._database, run, survey.names.values())
            tables = [self._table(one, survey, sessions, finder, session) for one in survey.chosen]
            session.connection.rollback()
            tracked = [t for t in tables if self._changes == "tracked" and not t.schema.cursor]
            untracked = list(filter(None, map(_untracked, tracked)))
            if tracked and len(untracked) == len(tracked):
                raise HeadraceError(f'changes = "tracked" cannot work. {untracked[0]}')
            if self._snapshot:
                sessions.pin(survey.stored(survey.names))
        return untracked

    def _choose(self, session: Session) -> tuple[list[Choice], dict[str, HeadraceError]]:
        """A choice for each table by its own name, and an error for each that matches none."""
        tables = [n for n in session.catalog.tables(self._schema) if not n.startswith(BOOKKEEPING)]
        every = tables + ([] if self._all else session.catalog.views(self._schema))
        wanted = [n for n in tables if not any(matches(n, pattern) for pattern in self._exclude)]
        for pattern in self._exclude:  # A typo here would let out what was meant to stay.
            if not _is_pattern(pattern) and not any(matches(name, pattern) for name in every):
                raise HeadraceError(f"exclude: no table {pattern}. {choices(pattern, tables)}")
        chosen: dict[str, Choice] = {}
        named, absent = set[str](), {}
        for choice in self._choices:
            if choice.query or choice.name in every:
                found, by_name = [choice.name], True
            else:
                by_name = not _is_pattern(choice.name)
                found = [n for n in (every if by_name else wanted) if matches(n, choice.name)]
            for name in found:
                own = choice.model_copy(update={"name": name})
                if by_name and name in named and own != chosen[name]:
                    raise HeadraceError(f"tables names {name} twice, in two ways. Keep one.")
                # A name wins over a pattern, and a pattern with settings over an earlier one.
                settled = name in named or (name in chosen and own == Choice(name=name))
                if by_name or not settled:
                    chosen[name] = own
                named |= {name} if by_name else set()
            if not found and (not self._all or self._schema):
                where = f" in schema {self._schema}" if self._schema else ""
                absent[choice.name] = HeadraceError(
                    f"Database {self._database.name} has no table or view {choice.name}{where}. "
                    + choices(choice.name, every)
                )
        return list(chosen.values()), absent

    def _survey(self, session: Session) -> _Survey:
        chosen, absent = self._choose(session)
        names = {one.name: session.catalog.name(self._schema, one.name) for one in chosen}
        ours = {name: choice for choice, name in names.items()}
        parents: dict[str, set[str]] = {one.name: set() for one in chosen}
        for reference in session.catalog.references():
            child, parent = ours.get(reference.child), ours.get(reference.parent)
            if child and parent and child != parent:
                parents[child].add(parent)
        layouts = session.catalog.layouts([names[one.name] for one in chosen if not one.query])
        return _Survey(chosen, absent, names, parents, layouts)

    def _table(
        self,
        choice: Choice,
        survey: _Survey,
        sessions: SourceSessions,
        finder: Finder,
        session: Session,
    ) -> Table:
        catalog, name = session.catalog, survey.names[choice.name]
        day, dialect = sessions.run.date, self._database.url.get_backend_name()
        query, condition = (sql and with_date(sql, day, dialect) for sql in choice.sql)
        if query:
            text = sa.text(as_text(query))
            columns = catalog.query_columns(text.columns().subquery("source"))
            rows = text.columns(*(sa.column(c.name) for c in columns)).subquery("source")
            primary, scope, expected = (), lambda _: sa.true(), None
        else:
            layout = survey.layouts.get(name) or catalog.layout(name)
            columns, primary = layout.columns, layout.key
            rows = name.clause(*(column.name for column in columns))
            scope = catalog.scope(name, survey.names.values())
            is_view = self._is_view(name, primary, session)
            expected = None if is_view else layout.rows or catalog.estimate(name)
            if masked := ", ".join(catalog.masked(name)):
                warn(sessions.run, choice.name, f"{masked} come masked. Grant the login UNMASK")
        if condition is not None:
            scope = partial(_meeting, scope, self._condition(choice, condition, rows, session))
        where = scope(rows)
        picked = sa.select(sa.literal_column("1").label("one")).select_from(rows).where(where)
        seen = picked.subquery() if condition else rows
        if not self._row_security and (policies := catalog.policies(seen)):
            raise HeadraceError(
                f"Row-level security may hide rows of {choice.name} ({policies}). Give the login "
                "BYPASSRLS; or, if it is meant to see only some rows, set row_security = true on "
                "the reader."
            )
        schema = self._schema_of(choice, columns, primary, survey.parents[choice.name])
        is_unique = schema.key == primary != () and catalog.enforces_key(name)
        unique = [c for n in primary for c in columns if c.name == n] if is_unique else []
        source = TableSource(sessions, rows, where, schema, unique, self._page_rows, finder)
        key = tuple(column for n in schema.key for column in columns if column.name == n)
        doubt = self._doubt(choice, condition, schema, key, finder)
        record = TableRecord(finder, sessions.borrow, name, key, scope, doubt)
        indexes = partial(sessions.ask, lambda other: other.catalog.indexes(name), choice.name)
        origin, pages = f"{self._database.address} {query or name}", source.pages
        return Table(
            schema,
            pages,
            expected,
            f"{origin} where {condition}" if condition else origin,
            source.newest,
            complete=(query, condition) == choice.sql,
            selective=bool(query or condition),
            indexes=None if query else indexes,
            changes=Changes(record, schema.key, pages, tracked=self._changes == "tracked"),
        )

    def _doubt(
        self,
        choice: Choice,
        condition: str | None,
        schema: Schema,
        key: Sequence[Column],
        finder: Finder,
    ) -> str:
        """Why no record of changes will do for a table, whatever its database is like."""
        dialect = self._database.url.get_backend_name()
        reasons = {
            'changes = "compare"': self._changes == "compare",
            NO_RECORD: not finder.reading,
            "it is a query": choice.query,
            "it has no key": not key,
            "its key may be NULL": any(column.nullable for column in key),
            "its key is cut to microseconds": any(
                c.type != schema.column(c.name).type for c in key
            ),
            "its where may depend on more than the row": condition
            and not depends_on_row_alone(condition, schema.names, dialect),
            f"{finder.reading} does not follow a snapshot": self._snapshot
            and not finder.follows_snapshot,
        }
        return next((reason for reason, holds in reasons.items() if holds), "")

    def _condition(
        self, choice: Choice, sql: str, rows: sa.FromClause, session: Session
    ) -> Expression:
        """Return a table's `where`, once the database has accepted it."""
        if not is_one_condition(sql, self._database.url.get_backend_name()):
            raise HeadraceError(
                f"The where of {choice.name} must be one condition, such as status <> 'draft'. "
                "Check its brackets and quotes, and leave out any semicolon."
            )
        condition, one = as_condition(sql), sa.literal_column("1")
        probe = sa.select(one).select_from(rows).where(condition, one != one)
        try:
            session.connection.execute(probe).all()
        except DBAPIError as error:
            if session.transient(error):
                raise
            raise HeadraceError(
                f"Database {self._database.name} refuses the where of {choice.name}: "
                f"{session.message(error)}."
            ) from error
        return condition

    def _schema_of(
        self,
        choice: Choice,
        columns: Sequence[Column],
        primary: Sequence[str],
        parents: Iterable[str],
    ) -> Schema:
        def own(name: str) -> str:
            return find_column(name, (column.name for column in columns)) or name

        def as_read(column: Column) -> Column:
            cut = (
                self._cut_to_microseconds and column.type.kind in CLOCKED and column.type.scale == 7
            )
            type = replace(column.type, scale=6) if cut else column.type
            return Column(column.name, type, column.nullable and column.name not in key)

        key = tuple(primary if choice.key is None else map(own, choice.key))
        cursor = choice.cursor and own(choice.cursor)
        return Schema(
            choice.name, tuple(map(as_read, columns)), key, cursor, tuple(sorted(parents))
        )

    def _is_view(self, name: Name, primary: Sequence[str], session: Session) -> bool:
        """Counting a view's rows would cost as much as reading them."""
        views = [] if primary else session.catalog.views(self._schema)
        return any(session.catalog.name(self._schema, view) == name for view in views)


def _meeting(scope: RowFilter, condition: Expression, table: sa.FromClause) -> Expression:
    return scope(table) & condition


def _untracked(table: Table) -> str:
    try:
        if table.changes:
            table.changes.record.check()
    except Doubt as doubt:
        return f"{table.name} is read whole, because {doubt}."
    return ""


def _is_pattern(name: str) -> bool:
    return "*" in name or "?" in name
