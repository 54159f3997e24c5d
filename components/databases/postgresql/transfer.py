"""COPY out of PostgreSQL and into it: binary between two such servers, else mostly as lines."""

import re
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from typing import Any, NamedTuple

import sqlalchemy as sa

from ....framework import Column, ColumnType, Kind, Page
from ....framework.tables import ROWS
from ...encodings import ARROW_TEXT, copy_text
from ...encodings.copy_text import COPY_TEXT
from ...values import parsing_loss
from ..portable import ColumnMapping, Expression, Name, Transfer
from ..portable.storage import Declared
from ..portable.transfer import PAGE_BYTES, page_rows
from . import digests
from .catalog import LOCAL

BINARY = "postgresql-binary"
"""A list of rows in COPY's binary format, without its header and trailer."""
FINITE_BINARY = "postgresql-binary-finite"
"""The same for a server before 17, which would take an infinite interval for a finite one."""

_HEADER, _TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"


class _Block(NamedTuple):
    format: str
    rows: int
    data: bytes | memoryview


class PostgresTransfer(Transfer):
    row_values = True
    reads_cheaply = True

    def read(
        self, rows: sa.Select[Any], columns: Sequence[Column], encodings: Sequence[str] = ()
    ) -> Iterator[Page]:
        return self.read_digested(rows, columns, encodings, None)

    def read_digested(
        self,
        rows: sa.Select[Any],
        columns: Sequence[Column],
        encodings: Sequence[str],
        note: Callable[[str], object] | None,
    ) -> Iterator[Page]:
        offered = [BINARY, ARROW_TEXT, COPY_TEXT]
        if self._is_before_17 or not any(c.type.native.startswith("interval") for c in columns):
            offered.append(FINITE_BINARY)
        encoding = next((name for name in encodings if name in offered), ROWS)
        format = "binary" if encoding in (BINARY, FINITE_BINARY) else "text"
        select = _as_copied(rows, columns, format).compile(self.connection)
        statement = f"COPY ({select}) TO STDOUT (FORMAT {format})"
        with closing(self._copy_out(statement, select.params)) as copied:
            limit, types = page_rows(len(columns)), [column.type for column in columns]
            lines = _bare(copied) if format == "binary" else copied
            lines = digests.noting(lines, format, note) if note else lines
            if format == "binary":
                yield from _binary_pages(lines, limit, encoding)
            else:
                yield from _text_pages(lines, limit, types, encoding)

    def digest(self, rows: sa.Select[Any], columns: Sequence[Column], way: str = "") -> str:
        return digests.in_server(self.connection, _as_copied(rows, columns, way), columns, way)

    def reads_at_once(self) -> bool:
        # A standby cancels a statement that holds its replay up.
        sql = "SELECT NOT pg_is_in_recovery() AND current_setting('statement_timeout') = '0'"
        return self.connection.exec_driver_sql(sql).scalar_one()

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
        # FREEZE spares the first reader of a new table from rewriting every one of its blocks.
        options = f"FORMAT {prepared.format}, FREEZE {fresh}"
        statement = f"COPY {self.destination(name, mappings)} FROM STDIN ({options})"
        header, trailer = (_HEADER, _TRAILER) if prepared.format == "binary" else (b"", b"")
        with self.cursor() as cursor, cursor.copy(statement) as copy:
            for data in header, prepared.data, trailer:
                copy.write(data)
        return prepared.rows

    @property
    def _is_before_17(self) -> bool:
        return self.driver.info.server_version < 170000

    def _copy_out(self, statement: str, parameters: Any) -> Generator[bytes]:
        """Each row, drained through libpq itself: psycopg's own iterator takes twice as long."""
        from psycopg import ClientCursor, errors, pq

        statement = ClientCursor(self.driver).mogrify(statement.encode(), parameters)
        libpq = self.driver.pgconn
        take = libpq.get_copy_data

        def arrived() -> tuple[int, memoryview]:
            libpq.consume_input()
            return take(1)

        with self.cursor() as cursor, cursor.copy(statement) as copy:
            waits = 0
            while row := copy.read():
                length = len(row)
                while length > 0:
                    yield row.tobytes()
                    length, row = take(1)
                    if not length:
                        length, row = arrived()
                    # In a long stream, waking for each of the server's packets slows both sides.
                    if not length and (waits := waits + 1) > 3:
                        time.sleep(0.0005)
                        length, row = arrived()
                if length < 0:
                    break
            for result in list(iter(libpq.get_result, None)):
                if result.status == pq.ExecStatus.FATAL_ERROR:
                    raise errors.error_from_result(result)


def _bare(copied: Iterator[bytes]) -> Iterator[bytes]:
    """Binary rows without the header, which comes with the first, and the trailer."""
    rows = chain([next(copied)[len(_HEADER) :]], copied)
    return filter(_TRAILER.__ne__, rows)


def _binary_pages(copied: Iterator[bytes], limit: int, encoding: str) -> Iterator[Page]:
    while True:
        rows, room = [], PAGE_BYTES
        for row in islice(copied, limit):
            rows.append(row)
            if (room := room - len(row)) < 0:
                break
        if not rows:
            return
        yield Page(rows, encoding)


def _text_pages(
    copied: Iterator[bytes], limit: int, types: Sequence[ColumnType], encoding: str
) -> Iterator[Page]:
    # Arrow makes several copies of a page, which is quicker while they stay in the cache.
    size = PAGE_BYTES // 3 if encoding == ARROW_TEXT else PAGE_BYTES
    while True:
        block, count = bytearray(), 0
        for count, row in enumerate(islice(copied, limit), 1):  # noqa: B007
            block += row
            if len(block) > size:
                break
        if not count:
            return
        if encoding == ARROW_TEXT:
            from ...encodings.arrow_text import Unparsed

            yield Page(Unparsed(block, count, len(types)), ARROW_TEXT)
        else:
            rows = bytes(block).split(b"\n")[:-1]
            yield from (
                [Page(rows, COPY_TEXT)] if encoding == COPY_TEXT else copy_text.pages(rows, types)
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
