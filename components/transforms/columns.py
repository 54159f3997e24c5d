"""Keeps, drops, renames, converts and retypes columns."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import repeat
from pkgutil import resolve_name
from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema

from ...framework import Column, ColumnType, HeadraceError, Kind, Page, Pull, Schema, Table
from ...framework.errors import choices
from ...framework.tables import matches
from .. import values
from ..encodings import copy_text
from ..encodings.copy_text import COPY_TEXT


def _resolved(name: Any) -> Any:
    try:
        return resolve_name(name) if isinstance(name, str) else name
    except (ImportError, AttributeError) as error:
        raise ValueError(f'{error}. Name a function as "module:name"') from None


Function = Annotated[
    Callable[[Any], Any], BeforeValidator(_resolved), WithJsonSchema({"type": "string"})
]


class Columns:
    """Reshapes the tables that match `table`. A column that is left out is never read.

    All settings name the source's columns, in any letter case.
    """

    def __init__(
        self,
        table: str = "*",
        keep: Sequence[str] | None = None,
        drop: Sequence[str] = (),
        rename: Mapping[str, str] = {},
        convert: Mapping[str, Function] = {},
        types: Mapping[str, str] = {},
    ) -> None:
        """
        table: A table's name, or a pattern.
        keep: Only these columns.
        drop: Not these columns.
        rename: New names, by the old ones.
        convert: For a column, a function as "module:name" that each value but NULL goes through.
        types: Other types, such as "text" or "decimal(12,2)". UTC stands in for a missing zone.
        """
        self._table = table
        self._named = [*(keep or ()), *drop, *rename, *convert, *types]
        self._convert = {name.casefold(): function for name, function in convert.items()}
        self._keep = None if keep is None else {name.casefold() for name in keep}
        self._drop = {name.casefold() for name in drop}
        self._rename = {old.casefold(): new for old, new in rename.items()}
        self._types = {name.casefold(): ColumnType.parse(type) for name, type in types.items()}

    def expect(self, schemas: Iterable[Schema]) -> None:
        """Refuse a name that matches nothing: a typo in `drop` would let the column through."""
        every = list(schemas)
        matching = [schema for schema in every if matches(schema.name, self._table)]
        if every and not matching:
            valid = choices(self._table, (schema.name for schema in every))
            raise HeadraceError(f"The columns transform finds no table {self._table}. {valid}")
        names = {name for schema in matching for name in schema.names}
        for name in self._named if names else ():
            if name.casefold() not in map(str.casefold, names):
                raise HeadraceError(
                    f"The columns transform finds no column {name} in {self._table}. "
                    + choices(name, names)
                )

    def request(self, table: Table, /) -> Table:
        before, cursor = table.schema, table.schema.cursor
        if not matches(table.name, self._table) or not before.columns:
            return table
        kept = {c.name: self._changed(c) for c in before.columns if self._kept(c.name.casefold())}
        for name in filter(None, (*before.key, before.cursor)):
            if name not in kept:
                raise HeadraceError(
                    f"{table.name}.{name} is its key or cursor, so it must be kept."
                )
        if not kept:
            raise HeadraceError(f"The columns transform leaves {table.name} with no column.")
        schema = replace(
            before,
            columns=tuple(kept.values()),
            key=tuple(kept[name].name for name in before.key),
            cursor=cursor and kept[cursor].name,
        )
        old_names = {column.name: old for old, column in kept.items()}

        def source(pull: Pull) -> Iterator[Page]:
            wanted = tuple(old_names[name] for name in pull.columns or schema.names)
            if not any(map(self._alters, wanted)):
                return table.pages(replace(pull, columns=wanted))
            # Lines stay lines, so that only the columns that change are taken apart.
            columns = list(map(before.column, wanted))
            as_lines = COPY_TEXT in pull.encodings and all(map(self._suits_lines, columns))
            pages = table.pages(replace(pull, encodings=(COPY_TEXT,) * as_lines, columns=wanted))
            unique = not any(map(self._alters, before.key))
            return (self._altered(page, columns, unique) for page in pages if page.data)

        settings = old_names, {n: getattr(f, "__qualname__", "") for n, f in self._convert.items()}
        return replace(table, schema=schema, source=source, origin=f"{table.origin} {settings}")

    def _altered(self, page: Page, columns: Sequence[Column], unique: bool) -> Page:
        span = page.span if unique else None
        if page.encoding != COPY_TEXT:
            given = zip(zip(*page.data, strict=True), columns, strict=True)
            new = (self._values(v, c)[0] if self._alters(c.name) else v for v, c in given)
            return Page(list(zip(*new, strict=True)), span=span)
        altered = {n: column for n, column in enumerate(columns) if self._alters(column.name)}
        cut = map(bytes.split, page.data, repeat(b"\t"), repeat(max(altered) + 1))
        pieces: list[Sequence[bytes]] = list(zip(*cut, strict=True))
        done = {
            n: self._values(copy_text.values(copy_text.split(pieces[n], 1)[0], column.type), column)
            for n, column in altered.items()
        }
        if not all(fits for _, fits in done.values()):
            # Lines cannot carry such a value to the writer, which is to name it.
            old = zip(
                *copy_text.decode(page.data, [column.type for column in columns]), strict=True
            )
            new = (done[n][0] if n in done else plain for n, plain in enumerate(old))
            return Page(list(zip(*new, strict=True)), span=span)
        for n, (plain, _) in done.items():
            fields = copy_text.fields(plain, self._changed(columns[n]).type.kind)
            pieces[n] = list(map(str.encode, fields))
        return Page(list(map(b"\t".join, zip(*pieces, strict=True))), COPY_TEXT, span)

    def _values(self, given: Sequence[Any], column: Column) -> tuple[Sequence[Any], bool]:
        """A column's new values, and whether all are of its type. The others stay as they are."""
        name, type = column.name.casefold(), self._changed(column).type
        if convert := self._convert.get(name):
            given = _converted(given, convert, column.name)
        elif self._wants_spelling(column):
            given = [int(v) if isinstance(v, bool) else getattr(v, "spelling", v) for v in given]
        if name in self._types and type.kind in (Kind.INSTANT, Kind.TIMESTAMP):
            given = [_in_utc(value, type.kind) for value in given]
        fitted, faults = values.fit_column(given, type)
        if faults:
            return [given[n] if n in faults else value for n, value in enumerate(fitted)], False
        return fitted, column.nullable or None not in fitted

    def _suits_lines(self, column: Column) -> bool:
        """False where only the writer can judge a new value, or lines would respell the old."""
        opaque = self._changed(column).type.kind is Kind.OTHER
        return not self._alters(column.name) or not (opaque or self._wants_spelling(column))

    def _wants_spelling(self, column: Column) -> bool:
        """SQLite holds what it was given, and declaring that text means the very same text."""
        declared = self._types.get(column.name.casefold())
        return column.type.dialect == "sqlite" and bool(declared and declared.kind is Kind.TEXT)

    def _alters(self, name: str) -> bool:
        return name.casefold() in self._convert or name.casefold() in self._types

    def _kept(self, name: str) -> bool:
        return name not in self._drop and (self._keep is None or name in self._keep)

    def _changed(self, column: Column) -> Column:
        name = column.name.casefold()
        type = self._types.get(name, column.type)
        return replace(column, name=self._rename.get(name, column.name), type=type)


def _converted(given: Sequence[Any], convert: Callable[[Any], Any], column: str) -> list[Any]:
    converted = []
    for value in given:
        try:
            converted.append(None if value is None else convert(value))
        except Exception as error:
            raise HeadraceError(
                f"The function that converts column {column} failed on "
                f"{values.shown(value, 60)!r}, with {type(error).__name__}: {error}"
            ) from error
    return converted


def _in_utc(moment: Any, kind: Kind) -> Any:
    with suppress(ValueError):
        moment = values.parse_moment(moment) if isinstance(moment, str) else moment
    if not isinstance(moment, datetime):
        return moment
    zoned = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    return zoned if kind is Kind.INSTANT else zoned.replace(tzinfo=None)
