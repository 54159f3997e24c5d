"""Runs SQLAlchemy's statements on the driver's own cursor, at a fraction of the cost per call."""

from collections.abc import Iterable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import sqlalchemy as sa
from sqlalchemy.engine.interfaces import DBAPICursor

Statement = sa.SelectBase | sa.UpdateBase
Values = dict[str, Any]
Row = tuple[Any, ...]


class Compiled:
    """A statement's text, and the conversions that its types ask for on the way in and out."""

    def __init__(self, statement: Any, names: Iterable[str], dialect: sa.Dialect) -> None:
        compiled = statement.compile(dialect=dialect, column_keys=list(names))
        binds = [(name, compiled.binds[name]) for name in compiled.positiontup]
        self.sql: str = compiled.string
        self._names = [name for name, _ in binds]
        self._constants = {name: bind.value for name, bind in binds if not bind.required}
        self._inward = [
            (place, convert)
            for place, (_, bind) in enumerate(binds)
            if (convert := bind.type.dialect_impl(dialect).bind_processor(dialect))
        ]
        self._outward = [
            (place, convert)
            for place, column in enumerate(statement.exported_columns)
            if (convert := column.type.dialect_impl(dialect).result_processor(dialect, None))
        ]

    def arguments(self, values: Values) -> list[Any]:
        given = self._constants | values if self._constants else values
        return _converted(map(given.__getitem__, self._names), self._inward)

    def row(self, fetched: Sequence[Any]) -> Row:
        return tuple(_converted(fetched, self._outward))


def _converted(values: Iterable[Any], conversions: Sequence[tuple[int, Any]]) -> list[Any]:
    row = list(values)
    for place, convert in conversions:
        if row[place] is not None:
            row[place] = convert(row[place])
    return row


class Compiler:
    """Compiles a statement once for each set of names that it is given values for."""

    def __init__(self, dialect: sa.Dialect) -> None:
        self._dialect = dialect
        self._known = WeakKeyDictionary[Any, dict[tuple[str, ...], Compiled]]()

    def compile(self, statement: Statement, names: tuple[str, ...]) -> Compiled:
        variants = self._known.setdefault(statement, {})
        if names not in variants:
            variants[names] = Compiled(statement, names, self._dialect)
        return variants[names]


class Cursor:
    """A value is for the parameter of its name, or else for the column of an INSERT or UPDATE."""

    def __init__(self, cursor: DBAPICursor, compiler: Compiler) -> None:
        self._cursor, self._compiler = cursor, compiler

    def execute(self, statement: Statement, **values: Any) -> list[Row]:
        compiled = self._compiler.compile(statement, tuple(values))
        self._cursor.execute(compiled.sql, compiled.arguments(values))
        return list(map(compiled.row, self._cursor.fetchall())) if self._cursor.description else []

    def scalar(self, statement: Statement, **values: Any) -> Any:
        """The first value of the answer, or None if that is empty."""
        rows = self.execute(statement, **values)
        return rows[0][0] if rows else None

    def insert(self, statement: Statement, **values: Any) -> int | None:
        """For a statement from `Connections.numbering`: the new row's id, if there is one."""
        if rows := self.execute(statement, **values):
            return rows[0][0]
        return self._cursor.lastrowid if self._cursor.rowcount else None

    def change(self, statement: Statement, **values: Any) -> int:
        """Answers how many rows were changed."""
        self.execute(statement, **values)
        return self._cursor.rowcount

    def execute_each(self, statement: Statement, rows: Sequence[Values]) -> int:
        """Answers how many rows were changed."""
        if not rows:
            return 0
        compiled = self._compiler.compile(statement, tuple(rows[0]))
        self._cursor.executemany(compiled.sql, list(map(compiled.arguments, rows)))
        return self._cursor.rowcount
