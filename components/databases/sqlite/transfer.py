"""Rows in and out of SQLite. From one file to another they do not pass through Python."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from hashlib import sha256
from itertools import chain
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from ....framework import Column, ColumnType, Kind, Page, Row
from ... import values
from ...encodings import ARROW_TEXT, copy_text, measures
from ...encodings.copy_text import COPY_TEXT
from ..portable import ColumnMapping, Expression, Name, Transfer
from ..portable.transfer import chunks
from . import stored
from .catalog import affinity

EXCERPT = "sqlite-excerpt"
"""An `Excerpt`, which the target reads from the source's file itself."""

_NUMBERS = Kind.INTEGER, Kind.FLOAT, Kind.DECIMAL
_SHORT = {*_NUMBERS, *values.CLOCKED, Kind.BOOLEAN, Kind.DATE, Kind.UUID}
_MANY_VALUES = 200_000
"""With fewer, importing Arrow takes longer than it saves."""
_BY_COLUMNS = "columns"


@dataclass(frozen=True)
class Excerpt:
    file: Path
    table: str
    query: str
    parameters: Row
    count: int
    nbytes: int

    def __len__(self) -> int:
        return self.count


class SqliteTransfer(Transfer):
    row_values = True

    def __init__(self, connection: sa.Connection) -> None:
        super().__init__(connection)
        self._file = Path(self.driver.execute("PRAGMA database_list").fetchone()[2])
        self._attached = {self._file: "main"}
        self._values_read = 0

    def read(
        self, rows: sa.Select[Any], columns: Sequence[Column], encodings: Sequence[str] = ()
    ) -> Iterator[Page]:
        return self._by_rows(rows, columns, encodings, None)

    def read_range(
        self,
        rows: sa.Select[Any],
        columns: Sequence[Column],
        encodings: Sequence[str],
        note: Callable[[str], object] | None = None,
    ) -> Iterator[Page]:
        """An excerpt has no digest, since its rows are yet to be read."""
        encoding = next((e for e in encodings if e in (EXCERPT, ARROW_TEXT, COPY_TEXT)), EXCERPT)
        pays = encoding != EXCERPT and self._values_read > _MANY_VALUES
        if pays and (found := self._by_columns(rows, columns, note)):
            from ...encodings import arrow_text

            yield arrow_text.page(found, encoding)
            return
        for page in self._by_rows(rows, columns, encodings, note):
            self._values_read += len(page) * len(columns)
            yield page

    def reads_cheaply(self, mappings: Sequence[ColumnMapping]) -> bool:
        return COPY_TEXT in self.accepts(mappings) and all(
            one.source.type.kind is one.target.type.kind
            and affinity(one.target.type.native) != "NONE"
            for one in mappings
        )

    def read_back(
        self, ranges: Sequence[sa.Select[Any]], columns: Sequence[Column], encoding: str
    ) -> Iterator[tuple[int, Page]]:
        for number, rows in enumerate(ranges):
            if self._values_read <= _MANY_VALUES:
                count = self.connection.scalar(sa.select(sa.func.count()).select_from(rows.alias()))
                self._values_read += (count or 0) * len(columns)
            page = Page([])
            if self._values_read > _MANY_VALUES:
                from ...encodings import arrow_text
                from . import columnar

                query = self._numbered(rows)
                if found := columnar.read(self.driver, *query, columns, None, columnar.as_written):
                    page = arrow_text.page(found, encoding)
            yield number, page

    def digest(self, rows: sa.Select[Any], columns: Sequence[Column], way: str = "") -> str:
        noted = [""]
        if way == _BY_COLUMNS:
            self._by_columns(rows, columns, noted.append)
        else:
            deque(self._fetched(rows, columns, True, noted.append), 0)
        return noted[-1]

    def _by_columns(
        self, rows: sa.Select[Any], columns: Sequence[Column], note: Callable[[str], object] | None
    ) -> list[Any] | None:
        if not {column.type.kind for column in columns} <= {Kind.TEXT, *_SHORT}:
            return None
        from . import columnar

        query, digest = self._numbered(rows), sha256()
        found = columnar.read(self.driver, *query, columns, note and partial(_absorb, digest))
        if found and note:
            note(f"{_BY_COLUMNS}:{digest.hexdigest()}")
        return found

    def _by_rows(
        self,
        rows: sa.Select[Any],
        columns: Sequence[Column],
        encodings: Sequence[str],
        note: Callable[[str], object] | None,
    ) -> Iterator[Page]:
        if EXCERPT in encodings and (excerpt := self._excerpt(rows, columns)) is not None:
            yield from [Page(excerpt, EXCERPT)] if excerpt else []
            return
        with closing(self._fetched(rows, columns, not encodings, note)) as fetched:
            for chunk in fetched:
                yield self.encoded(chunk, columns, encodings)

    def _fetched(
        self,
        rows: sa.Select[Any],
        columns: Sequence[Column],
        any_text: bool,
        note: Callable[[str], object] | None,
    ) -> Generator[list[Row]]:
        """The driver's own rows, in handfuls. Their digest is noted after the last."""
        if any_text:  # Slower, but lets the writer name the row whose text is not UTF-8.
            self.driver.text_factory = lambda data: data.decode(errors="surrogateescape")
        digest = sha256()
        try:
            with closing(self.driver.execute(*self._compiled(rows))) as cursor:
                for chunk in chunks(cursor.fetchmany, columns):
                    if note:
                        _absorb(digest, chunk)
                    yield chunk
        except self.driver.OperationalError as error:
            if "Could not decode" in str(error):
                raise values.Unfit("The source has text that is not valid UTF-8.") from None
            raise
        finally:
            self.driver.text_factory = str
        if note:
            note(digest.hexdigest())

    def encoded(self, rows: list[Row], columns: Sequence[Column], encodings: Sequence[str]) -> Page:
        given = list(zip(*rows, strict=True))
        types = [column.type for column in columns]
        if COPY_TEXT in encodings:
            fields = list(map(stored.fields, given, types))
            if all(fields):
                return Page(copy_text.join(filter(None, fields)), COPY_TEXT)
        return Page(list(zip(*map(stored.plain, given, types), strict=True)))

    def reads_ahead(self, encodings: Sequence[str]) -> bool:
        # Two ranges at once would share the file's lock, and could keep a writer out for good.
        return ARROW_TEXT in encodings

    def keeps_apart(self, type: ColumnType) -> bool:
        # One time, UUID or exact number has several spellings.
        converted = (type.kind, affinity(type.native))
        return type.kind is Kind.BINARY or converted in (
            (Kind.INTEGER, "NUMERIC"),
            (Kind.TEXT, "TEXT"),
        )

    def boundary(self, rows: sa.Select[Any], key: Sequence[Column]) -> Row | None:
        return self.driver.execute(*self._compiled(rows.limit(1))).fetchone()

    def since(self, cursor: Expression, type: ColumnType, value: Any) -> Expression:
        if not isinstance(value, datetime):
            return super().since(cursor, type, value)
        # Text sorts by time only within one spelling and zone. The first test can use an index.
        day, start = str(value.date() - timedelta(days=1)), value - timedelta(seconds=1)
        later = sa.func.julianday(cursor) >= sa.func.julianday(str(start))
        return (cursor >= day) & sa.func.coalesce(later, True)

    def accepts(self, mappings: Sequence[ColumnMapping]) -> tuple[str, ...]:
        if any(mapping.source.type.dialect == "sqlite" for mapping in mappings):
            return (EXCERPT,) if all(map(_verbatim, mappings)) else ()
        return super().accepts(mappings)

    def fit(
        self, column: Sequence[Any], mapping: ColumnMapping
    ) -> tuple[Sequence[Any], dict[int, str]]:
        """Between columns declared alike, all arrives as it is, but for text among numbers."""
        if not _verbatim(mapping):
            return super().fit(column, mapping)
        if _only_numbers(mapping.target.type):
            odd = [v if isinstance(v, str | bytes) else None for v in column]
            return column, values.fit_column(odd, ColumnType(mapping.target.type.kind))[1]
        texts = [v if isinstance(v, str) else None for v in column]
        return column, values.fit_column(texts, ColumnType(Kind.TEXT))[1]

    def adapt(self, column: Sequence[Any], held: ColumnType, to: ColumnType) -> Sequence[Any]:
        return stored.stored(column, to)

    def portions(self, page: Page, mappings: Sequence[ColumnMapping]) -> Iterable[Page]:
        if page.encoding == EXCERPT:
            return [page]
        return (replace(page, data=some) for some in copy_text.handfuls(page.data, len(mappings)))

    def prepare(self, page: Page, mappings: Sequence[ColumnMapping]) -> Any:
        if page.encoding == EXCERPT:
            return page.data
        return list(chain.from_iterable(zip(*super().prepare(page, mappings), strict=True)))

    def load(
        self, name: Name, mappings: Sequence[ColumnMapping], prepared: Any, fresh: bool = False
    ) -> int:
        execute = self.cursor().execute
        quote = self.connection.dialect.identifier_preparer.quote_identifier
        columns = ", ".join(quote(mapping.target.name) for mapping in mappings)
        start = f"INSERT INTO {name.schema or 'main'}.{quote(name.table)} ({columns})"
        if isinstance(prepared, Excerpt):
            # The query names its table alone. This has the name mean the source's.
            table, file = quote(prepared.table), self._attach(prepared.file)
            source = f"WITH {table} AS NOT MATERIALIZED (SELECT * FROM {file}.{table})"
            query = f"{start} {source} {prepared.query}"
            return execute(query, prepared.parameters).rowcount
        # Many rows to a statement: the driver lets go of Python's lock once for each.
        width, row = len(mappings), f"({', '.join('?' * len(mappings))})"
        step = max(1, 2000 // width) * width
        for offset in range(0, len(prepared), step):
            some = prepared[offset : offset + step]
            execute(f"{start} VALUES {', '.join([row] * (len(some) // width))}", some)
        return len(prepared) // width

    def _compiled(self, rows: sa.Select[Any]) -> tuple[str, Row]:
        compiled = rows.compile(self.connection)
        return str(compiled), tuple(compiled.params[name] for name in compiled.positiontup or ())

    def _numbered(self, rows: sa.Select[Any]) -> tuple[str, Row]:
        labelled = (one.label(f"c{n}") for n, one in enumerate(rows.selected_columns))
        return self._compiled(rows.with_only_columns(*labelled, maintain_column_froms=True))

    def _excerpt(self, rows: sa.Select[Any], columns: Sequence[Column]) -> Excerpt | None:
        """None for a query, which may name any table, and for rows that need a closer look."""
        (table,) = rows.get_final_froms()
        if not isinstance(table, sa.TableClause):
            return None
        selected = list(zip(rows.selected_columns, columns, strict=True))
        # Text and blobs sort after every number.
        odd = [one >= "" for one, column in selected if _only_numbers(column.type)]
        odd += [one.is_(None) for one, column in selected if not column.nullable]
        any_odd = sa.func.count().filter(sa.or_(sa.false(), *odd[:400]))
        counting = rows.with_only_columns(sa.func.count(), any_odd, maintain_column_froms=True)
        count, faults = self.connection.execute(counting).one()
        if faults or len(odd) > 400:  # An expression may be only so deep.
            return None
        lengths = [sa.func.length(one).label(None) for one in rows.selected_columns]
        few = self.connection.execute(rows.with_only_columns(*lengths).limit(20)).all()
        size = count * sum(sum(filter(None, row)) for row in few) // max(len(few), 1)
        return Excerpt(self._file, table.name, *self._compiled(rows), count, size)

    def _attach(self, file: Path) -> str:
        if file not in self._attached:
            alias = f"source{len(self._attached)}"
            address = file.as_uri().replace("file://", "file:////" if file.drive[2:] else "file://")
            self.driver.execute(f"ATTACH ? AS {alias}", (f"{address}?mode=ro",))
            self._attached[file] = alias
        return self._attached[file]


def _absorb(digest: Any, answers: list[Any]) -> None:
    for buffer in measures.content(Page(answers)):
        digest.update(buffer)


def _verbatim(mapping: ColumnMapping) -> bool:
    source, target = mapping.source.type, mapping.target.type
    return source.dialect == "sqlite" and source.native.upper() == target.native.upper()


def _only_numbers(type: ColumnType) -> bool:
    return type.kind in _NUMBERS and affinity(type.native) == "NUMERIC"
