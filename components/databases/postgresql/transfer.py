"""COPY out of PostgreSQL and into it: binary between two such servers, else mostly as lines."""

import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property, partial
from itertools import chain, repeat
from typing import Any, NamedTuple

import sqlalchemy as sa

from ....framework import Column, ColumnType, Kind, Page, Row
from ....framework.tables import ROWS
from ...encodings import ARROW_TEXT, copy_text
from ...encodings.copy_text import COPY_TEXT
from ...values import parsing_loss
from ..portable import ColumnMapping, Expression, Name, Transfer
from ..portable.storage import Declared
from ..portable.transfer import PAGE_BYTES, Loading, Span, page_rows
from . import digests, wire
from .catalog import LOCAL

BINARY = "postgresql-binary"
"""A list of rows in COPY's binary format, without its header and trailer."""
FINITE_BINARY = "postgresql-binary-finite"
"""The same for a server before 17, which would take an infinite interval for a finite one."""

_HEADER, _TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
_SHORT_BYTES = PAGE_BYTES // 16
"""Such a page may well be the only one, and is not worth asking about timeouts."""


class _Block(NamedTuple):
    format: str
    rows: int
    data: bytes | memoryview


class PostgresTransfer(Transfer):
    row_values = True
    ranges_in_a_trip = 8
    opening = ""
    """The statements that begin one of the session's transactions, if they are all it takes."""

    def read(
        self, rows: sa.Select[Any], columns: Sequence[Column], encodings: Sequence[str] = ()
    ) -> Iterator[Page]:
        with closing(self.read_ranges([rows], columns, encodings)) as pages:
            yield from (page for _, page in pages)

    def read_ranges(
        self,
        ranges: Sequence[sa.Select[Any]],
        columns: Sequence[Column],
        encodings: Sequence[str],
        note: Callable[[int, str], object] | None = None,
    ) -> Generator[tuple[int, Page]]:
        offered = [BINARY, ARROW_TEXT, COPY_TEXT]
        if self._is_before_17 or not any(c.type.native.startswith("interval") for c in columns):
            offered.append(FINITE_BINARY)
        encoding = next((name for name in encodings if name in offered), ROWS)
        format = "binary" if encoding in (BINARY, FINITE_BINARY) else "text"
        limit, types = page_rows(len(columns)), [column.type for column in columns]
        selects = [_as_copied(rows, columns, format) for rows in ranges]
        with closing(self._copy_out(selects, format)) as copies:
            for number, copied in enumerate(copies):
                rows = _bare(copied) if format == "binary" else copied
                rows = digests.noting(rows, format, partial(note, number)) if note else rows
                if format == "binary":
                    pages = (Page(some, encoding) for some in _paged(rows, limit, PAGE_BYTES))
                else:
                    pages = _text_pages(rows, limit, types, encoding)
                yield from zip(repeat(number), pages)

    def boundaries(
        self, table: sa.FromClause, key: Sequence[Column], span: Span, step: int, most: int
    ) -> list[Row | None]:
        if most == 1:
            return super().boundaries(table, key, span, step, most)
        own, one = [table.c[column.name] for column in key], sa.literal_column("1")
        keys = (column.label(f"c{n}") for n, column in enumerate(own))
        last = sa.select(*keys).order_by(*own).offset(step - 1).limit(1)
        first = last.where(self.between(table, key, span)).subquery()
        ends = sa.select(one.label("number"), first).cte("_headrace_ends", recursive=True)
        number, *reached = ends.c
        rest = sa.tuple_(*own) > sa.tuple_(*reached), self.between(table, key, (None, span[1]))
        following = last.where(*rest).correlate(ends).lateral()
        more = sa.select(number + one, following).select_from(ends.join(following, sa.true()))
        ends = ends.union_all(more.where(number < most))
        found: Any = sa.select(*ends.c[1:]).order_by(ends.c[0])
        pages = self.read(found, key)
        return [*(row for page in pages for row in page.data), None][:most]

    def digest(self, rows: sa.Select[Any], columns: Sequence[Column], way: str = "") -> str:
        return digests.in_server(self.connection, _as_copied(rows, columns, way), columns, way)

    def reads_cheaply(self, mappings: Sequence[ColumnMapping]) -> bool:
        return True

    def reads_at_once(self) -> bool:
        return self._is_patient

    def accepts(self, mappings: Sequence[ColumnMapping]) -> tuple[str, ...]:
        if not (text := super().accepts(mappings)) or any(
            mapping.target.type.dialect == LOCAL for mapping in mappings
        ):
            return text
        if all(
            _wire(mapping.source.type) == _wire(mapping.target.type) != "" for mapping in mappings
        ):
            return FINITE_BINARY if self._is_before_17 else BINARY, *text
        # Another server's lines can be loaded as they come.
        served = any(mapping.source.type.dialect not in ("", "sqlite") for mapping in mappings)
        return text if served else (ARROW_TEXT, *text)

    def alteration(self, mapping: ColumnMapping) -> Callable[[Any], str | None] | None:
        type = mapping.target.type
        if mapping.lossless:
            return None
        if type.kind is Kind.OTHER and re.search(r"\(\d.*\[|interval.", type.native):
            return lambda _: "could be rounded or cut, unless the source has the same type"
        return parsing_loss if type.native == "jsonb" else None

    def prepare(self, page: Page, mappings: Sequence[ColumnMapping]) -> _Block:
        if page.encoding in (BINARY, FINITE_BINARY):
            return _Block("binary", len(page), b"".join(page.data))
        if page.encoding == COPY_TEXT:
            return _Block("text", len(page), b"\n".join([*page.data, b""]))
        if page.encoding == ARROW_TEXT:
            from ...encodings.arrow_text import to_lines
            from . import binary

            columns = page.data.columns
            if rows := binary.rows(columns, [_wire(mapping.target.type) for mapping in mappings]):
                return _Block("binary", len(page), rows)
            return _Block("text", len(page), to_lines(columns))
        encoded = copy_text.encode(page.data, [mapping.carried for mapping in mappings])
        return self.prepare(Page(encoded, COPY_TEXT), mappings)

    def load(
        self, name: Name, mappings: Sequence[ColumnMapping], prepared: Any, fresh: bool = False
    ) -> int:
        with self.copy_in(name, mappings, prepared.format, fresh) as write:
            write(prepared.data)
        return prepared.rows

    def loading(self) -> Loading:
        return _OneCopy(self)

    @property
    def _is_before_17(self) -> bool:
        return self.driver.info.server_version < 170000

    @cached_property
    def _is_patient(self) -> bool:
        # A standby cancels a statement that holds its replay up.
        sql = "(NOT pg_is_in_recovery() AND current_setting('statement_timeout') = '0')"
        answer = Column("answer", ColumnType(Kind.BOOLEAN))
        return self.first(sa.select(sa.literal_column(sql)), [answer]) == (True,)

    @contextmanager
    def copy_in(
        self, name: Name, mappings: Sequence[ColumnMapping], format: str, fresh: bool
    ) -> Iterator[Callable[[Any], None]]:
        """A COPY that lasts for the block, and the function that sends it rows."""
        # FREEZE spares the first reader of a new table from rewriting every one of its blocks.
        options = f"FORMAT {format}, FREEZE {fresh}"
        statement = f"COPY {self.destination(name, mappings)} FROM STDIN ({options})"
        header, trailer = (_HEADER, _TRAILER) if format == "binary" else (b"", b"")

        def write(data: Any) -> None:
            copy.write(data)
            wire.flush(self.driver.pgconn)

        with self.cursor() as cursor, cursor.copy(statement) as copy:
            copy.write(header)
            yield write
            copy.write(trailer)

    def _copy_out(self, selects: Sequence[sa.Select[Any]], format: str) -> Generator[wire.Batches]:
        from psycopg import ClientCursor

        bound, compiled = ClientCursor(self.driver).mogrify, []
        for select in (one.compile(self.connection) for one in selects):
            statement = f"COPY ({select}) TO STDOUT (FORMAT {format})"
            compiled.append(bound(statement.encode(), select.params))
        if not self.connection.in_transaction():
            if self.only_reads and self.opening:
                compiled = [self.opening, *compiled, "ROLLBACK"]
            else:
                self.connection.begin()
        return wire.copies(self.driver, ";\n".join(compiled).encode())


class _OneCopy(Loading):
    """Keeps a COPY open from page to page, unless a pause of the source could time it out."""

    _transfer: PostgresTransfer
    _open: tuple[Any, ...] = ()

    def load(
        self, name: Name, mappings: Sequence[ColumnMapping], prepared: Any, fresh: bool = False
    ) -> int:
        if self._open != (wanted := (name, mappings, prepared.format, fresh)):
            self.close()
            if len(prepared.data) < _SHORT_BYTES or not self._transfer.reads_at_once():
                return super().load(name, mappings, prepared, fresh)
            self._write, self._open = self.enter_context(self._transfer.copy_in(*wanted)), wanted
        self._write(prepared.data)
        return prepared.rows

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> bool:
        self._open = ()
        # An error of the source's is to leave the transaction in order, with the pages so far.
        passed = (None, None, None) if isinstance(error, Exception) else (kind, error, traceback)
        return bool(super().__exit__(*passed))


def _bare(copied: wire.Batches) -> wire.Batches:
    """Binary rows without the header, which comes with the first, and the trailer."""
    first = next(copied)
    first[0] = first[0][len(_HEADER) :]
    for rows in chain([first], copied):
        yield rows[:-1] if rows[-1] == _TRAILER else rows


def _paged(copied: wire.Batches, limit: int, size: int) -> Iterator[list[bytes]]:
    """Where a page ends must not depend on how its rows arrived, or a load could not resume."""
    rows, held = [], 0
    for batch in copied:
        rows += batch
        held += sum(map(len, batch))
        while len(rows) >= limit or held > size:
            end = len(rows)
            while end > limit or held - len(rows[end - 1]) > size:
                end -= 1
                held -= len(rows[end])
            page, rows = rows, rows[end:]
            del page[end:]
            yield page
            held = sum(map(len, rows))
    if rows:
        yield rows


def _text_pages(
    copied: wire.Batches, limit: int, types: Sequence[ColumnType], encoding: str
) -> Iterator[Page]:
    # Arrow makes several copies of a page, which is quicker while they stay in the cache.
    size = PAGE_BYTES // 3 if encoding == ARROW_TEXT else PAGE_BYTES
    for rows in _paged(copied, limit, size):
        block, count = b"".join(rows), len(rows)
        rows.clear()
        if encoding == ARROW_TEXT:
            from ...encodings.arrow_text import Unparsed

            yield Page(Unparsed(block, count, len(types)), ARROW_TEXT)
        else:
            lines = block.split(b"\n")[:-1]
            yield from (
                [Page(lines, COPY_TEXT)] if encoding == COPY_TEXT else copy_text.pages(lines, types)
            )


def _as_copied(rows: sa.Select[Any], columns: Sequence[Column], format: str) -> sa.Select[Any]:
    selected = enumerate(zip(rows.selected_columns, columns, strict=True))
    spelled = (_spelled(one, c.type, format == "binary").label(f"c{n}") for n, (one, c) in selected)
    return rows.with_only_columns(*spelled)


def _spelled(column: Expression, type: ColumnType, binary: bool) -> Expression:
    """The expression whose COPY output is the column as pages have it."""
    if binary:
        return sa.cast(column, Declared("text")) if type.dialect == LOCAL else column
    if type.kind is Kind.INSTANT:  # In the session's zone, the end of year 9999 may lie beyond it.
        sql, text = sa.literal_column, Declared("text")
        usual = sa.func.isfinite(column) & (column >= sql("'0001-01-01 00:00+00'"))
        in_utc = sa.cast(sa.func.timezone(sql("'UTC'"), column), text).op("||")(sql("'+00'"))
        return sa.case((usual, in_utc), else_=sa.cast(column, text))
    if type.kind is Kind.BOOLEAN:
        return sa.cast(column, Declared("integer"))
    return sa.cast(column, Declared("numeric")) if type.native == "money" else column


def _wire(type: ColumnType) -> str:
    """Names a type's binary format, if it is one of PostgreSQL's."""
    if type.dialect == LOCAL or (type.dialect == "postgresql" and type.kind is Kind.TEXT):
        return "text"
    return re.sub(r"\(.*?\)", "", type.native) if type.dialect == "postgresql" else ""
