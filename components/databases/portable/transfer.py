"""How rows leave a database in pages, and how pages enter one."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import chain, groupby, repeat
from operator import itemgetter, length_hint
from typing import Any, ClassVar

import sqlalchemy as sa

from ....framework import Column, ColumnType, Kind, Page, Row
from ....framework.tables import ROWS
from ... import values
from ...encodings import copy_text
from ...encodings.copy_text import COPY_TEXT
from .catalog import Name
from .mapping import ColumnMapping
from .storage import BATCH, Expression

PAGE_BYTES = 4 << 20
_MARKS = {"qmark": "?", "format": "%s", "pyformat": "%s", "numeric_dollar": "${}", "named": ":v{}"}
Span = tuple[Row | None, Row | None]


def page_rows(width: int) -> int:
    """The most rows in a page of a bulk encoding."""
    return max(100, min(25_000, 300_000 // max(width, 1)))


class Transfer:
    """Reads through the driver's cursor. What it loads it reads back, for it trusts no type."""

    row_values: ClassVar[bool] = False
    """Whether (a, b) > (1, 2) works, and uses an index."""
    ranges_at_once: ClassVar[int] = 1
    """More than one where the server is busy with a whole range before it sends any of it."""
    ranges_in_a_trip: ClassVar[int] = 1
    """How many it pays to ask of `boundaries` or `read_ranges`."""

    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection
        self.driver: Any = connection.connection.driver_connection
        self.only_reads = False
        """Set it where nothing is written, so that a read need not leave a transaction open."""
        self._batch = 0

    def read(
        self, rows: sa.Select[Any], columns: Sequence[Column], encodings: Sequence[str] = ()
    ) -> Iterator[Page]:
        """The query's rows, in the first of the encodings that is on offer, or plain."""
        selected = map(self.selected, rows.selected_columns, (column.type for column in columns))
        labelled = (one.label(f"v{n}") for n, one in enumerate(selected))
        query = rows.with_only_columns(*labelled, maintain_column_froms=True)
        with self.connection.execute(query.execution_options(stream_results=True)) as result:
            for chunk in chunks(lambda count: list(map(tuple, result.fetchmany(count))), columns):
                yield self.encoded(chunk, columns, encodings)

    def selected(self, column: Expression, type: ColumnType) -> Expression:
        """A column in a form that the driver hands over unchanged."""
        return sa.cast(column, sa.Text()) if type.kind in (Kind.OTHER, Kind.JSON) else column

    def read_range(
        self,
        rows: sa.Select[Any],
        columns: Sequence[Column],
        encodings: Sequence[str],
        note: Callable[[str], object] | None = None,
    ) -> Iterator[Page]:
        """Like `read`, for a query known to have no more rows than fit in a page or two.

        If it can, it has the `digest` of these very rows noted.
        """
        return self.read(rows, columns, encodings)

    def read_ranges(
        self,
        ranges: Sequence[sa.Select[Any]],
        columns: Sequence[Column],
        encodings: Sequence[str],
        note: Callable[[int, str], object] | None = None,
    ) -> Iterator[tuple[int, Page]]:
        """The pages of several ranges, and any digests, each with the number of its range.

        The server may have to wait within a statement until the earlier pages have been taken.
        """
        for number, rows in enumerate(ranges):
            pages = self.read_range(rows, columns, encodings, note and partial(note, number))
            with closing(pages) if isinstance(pages, Generator) else nullcontext():
                yield from zip(repeat(number), pages)

    def reads_cheaply(self, mappings: Sequence[ColumnMapping]) -> bool:
        """Whether reading a page back costs less than staging it."""
        return False

    def read_back(
        self, ranges: Sequence[sa.Select[Any]], columns: Sequence[Column], encoding: str
    ) -> Iterator[tuple[int, Page]]:
        """Like `read_ranges`, but a row equals a loaded one only if both are stored alike.

        A range that cannot be read so has a page in another encoding.
        """
        return self.read_ranges(ranges, columns, [encoding])

    def digest(self, rows: sa.Select[Any], columns: Sequence[Column], way: str = "") -> str:
        """That of a range, made in the server. It is empty if there is no way to.

        Where there are several, a digest starts with the name of its `way` and a colon.
        """
        return ""

    def encoded(self, rows: list[Row], columns: Sequence[Column], encodings: Sequence[str]) -> Page:
        """A page of the driver's rows: plain, if lines are not wanted or a value is odd."""
        given = list(zip(*rows, strict=True))
        fitted = [values.fit_column(v, c.type) for v, c in zip(given, columns, strict=True)]
        plain = [
            [old[n] if n in faults else value for n, value in enumerate(new)] if faults else new
            for old, (new, faults) in zip(given, fitted, strict=True)
        ]
        if COPY_TEXT in encodings and not any(faults for _, faults in fitted):
            return Page(
                copy_text.join(map(copy_text.fields, plain, (c.type.kind for c in columns))),
                COPY_TEXT,
            )
        return Page(list(zip(*plain, strict=True)))

    def first(self, rows: sa.Select[Any], columns: Sequence[Column]) -> Row | None:
        """The query's first row, plain."""
        found = [row for page in self.read(rows.limit(1), columns) for row in page.data]
        return found[0] if found else None

    def reads_at_once(self) -> bool:
        """Whether one statement may take as long as a table needs, keeping no change waiting."""
        return False

    def reads_ahead(self, encodings: Sequence[str]) -> bool:
        """Whether reading ranges is enough work outside Python's lock for a thread of its own."""
        return False

    def orders(self, type: ColumnType) -> bool:
        """Whether a key of this type can be read in ranges."""
        # Floats and money do not survive the trip as a bound, and a MySQL enum sorts otherwise
        # than it compares.
        return type.kind not in (Kind.FLOAT, Kind.JSON, Kind.OTHER) and type.native != "money"

    def keeps_apart(self, type: ColumnType) -> bool:
        """Whether values that differ as they are stored also differ as they are read."""
        return True

    def boundary(self, rows: sa.Select[Any], key: Sequence[Column]) -> Row | None:
        """The query's first row, as a key that `between` finds again."""
        return self.first(rows, key)

    def boundaries(
        self, table: sa.FromClause, key: Sequence[Column], span: Span, step: int, most: int
    ) -> list[Row | None]:
        """The last keys of a span's first ranges of `step` rows: one at least, and up to `most`.

        None stands for the end of the span.
        """
        own = [table.c[column.name] for column in key]
        rest = sa.select(*own).where(self.between(table, key, span)).order_by(*own)
        return [self.boundary(rest.offset(step - 1), key)]

    def bind(self, value: Any, type: ColumnType) -> Expression:
        """A plain value, to compare with a column of this type."""
        held = ColumnType.of([value]) if type.kind is Kind.TEXT else type
        return sa.bindparam(None, self.adapt([value], held, type)[0], sa.types.NullType())

    def now(self, moment: datetime, type: ColumnType) -> Expression:
        """The present moment, to be stored in a column of this type."""
        return self.bind(moment, type)

    def between(self, table: sa.FromClause, key: Sequence[Column], span: Span) -> Expression:
        """The rows after one key and up to another, in the server's own order."""
        tests = []
        for bound, is_lower in zip(span, (True, False), strict=True):
            if bound is not None:
                own = [table.c[column.name] for column in key]
                given = [self.bind(v, column.type) for v, column in zip(bound, key, strict=True)]
                if self.row_values and len(key) > 1:
                    own, given = [sa.tuple_(*own)], [sa.tuple_(*given)]
                tests.append(_beyond(own, given, is_lower))
        return sa.and_(sa.true(), *tests)

    def since(self, cursor: Expression, type: ColumnType, value: Any) -> Expression:
        """The rows whose cursor is at least `value`, and perhaps some more."""
        if isinstance(value, datetime) and type.kind is Kind.TEXT:
            value = str(value.date() - timedelta(days=1))  # Right for any spelling and zone.
        elif isinstance(value, datetime) and type.kind is Kind.DATE:
            value = value.date()
        return cursor >= self.bind(value, type)

    def settled(self, cursor: Expression, type: ColumnType) -> Expression:
        """The rows whose cursor no open transaction can still undercut, where that can be told."""
        return cursor.is_not(None)

    def accepts(self, mappings: Sequence[ColumnMapping]) -> tuple[str, ...]:
        """The bulk encodings that can be loaded exactly, best first."""
        return (COPY_TEXT,) if all(mapping.lossless for mapping in mappings) else ()

    def fit(
        self, column: Sequence[Any], mapping: ColumnMapping
    ) -> tuple[Sequence[Any], dict[int, str]]:
        """Fit a column of plain values, as `values.fit_column` does."""
        fitted, faults = values.fit_column(column, mapping.carried)
        if judge := self.alteration(mapping):
            for position, value in enumerate(fitted):
                if value is not None and (why := judge(value)):
                    faults[position] = why
        return fitted, faults

    def alteration(self, mapping: ColumnMapping) -> Callable[[Any], str | None] | None:
        """For a target that silently alters some values: a function that says how, for each."""
        return None

    def portions(self, page: Page, mappings: Sequence[ColumnMapping]) -> Iterable[Page]:
        """A page in the parts that are best prepared and loaded at once."""
        return [page]

    def prepare(self, page: Page, mappings: Sequence[ColumnMapping]) -> Any:
        """Do the part of loading that needs no connection. Plain rows have passed `fit`."""
        if page.encoding == ROWS:
            columns: Any = zip(*page.data, strict=True)
        else:
            given = zip(copy_text.split(page.data, len(mappings)), mappings, strict=True)
            columns = [self._decode(fields, mapping) for fields, mapping in given]
        return [
            self.adapt(column, mapping.carried, mapping.target.type)
            for column, mapping in zip(columns, mappings, strict=True)
        ]

    def load(
        self, name: Name, mappings: Sequence[ColumnMapping], prepared: Any, fresh: bool = False
    ) -> int:
        """Insert a prepared page, and count its rows. `fresh`: this transaction made the table."""
        self._batch += 1
        columns = [mapping.target for mapping in mappings]
        self.insert(name, columns, prepared, self._batch)
        *own, batch = name.clause(*(column.name for column in columns), BATCH).c
        stored = sa.select(*own).where(batch == sa.literal_column(str(self._batch)))
        rows = [row for page in self.read(stored, columns) for row in page.data]
        if _bag(list(zip(*rows, strict=True)), columns) != _bag(prepared, columns):
            raise values.Unfit("would be changed by the target")
        return len(rows)

    def loading(self) -> "Loading":
        return Loading(self)

    def insert(
        self, name: Name, columns: Sequence[Column], given: Sequence[Sequence[Any]], batch: int
    ) -> None:
        """Stage each column's values, with many rows to a statement where the dialect can."""
        dialect, width = self.connection.dialect, len(columns)
        mark = _MARKS.get(dialect.paramstyle, ":{}")
        most = max(1, 900 // width) if dialect.supports_multivalues_insert else 1
        flat, start = list(chain.from_iterable(zip(*given, strict=True))), self.into(name, columns)
        groups = (flat[n : n + most * width] for n in range(0, len(flat), most * width))
        for size, alike in groupby(groups, len):
            marks = [mark.format(n + 1) for n in range(size)]
            rows = (f"({', '.join(marks[n : n + width])}, {batch})" for n in range(0, size, width))
            bound: list[Any] = [
                {f"v{n + 1}": value for n, value in enumerate(group)}
                if dialect.paramstyle == "named"
                else tuple(group)
                for group in alike
            ]
            try:
                self.connection.exec_driver_sql(start + ", ".join(rows), bound)
            except (ValueError, TypeError, OverflowError) as error:  # From the driver itself.
                raise values.Unfit(
                    f"is refused by the target's driver ({type(error).__name__})"
                ) from error

    def into(self, name: Name, columns: Sequence[Column]) -> str:
        """The start of a statement that stages rows, each followed by its batch."""
        quote = self.connection.dialect.identifier_preparer.quote
        names = ", ".join(quote(name) for name in (*(column.name for column in columns), BATCH))
        return f"INSERT INTO {quote(name.table)} ({names}) VALUES "

    def cursor(self) -> Any:
        """The driver's own, in a transaction that SQLAlchemy knows it has to end."""
        if not self.connection.in_transaction():
            self.connection.begin()
        return self.driver.cursor()

    def destination(self, name: Name, mappings: Sequence[ColumnMapping]) -> str:
        """A table and its columns, for a statement that takes no parameters."""
        quote = self.connection.dialect.identifier_preparer.quote
        table = ".".join(quote(part) for part in name if part is not None)
        return f"{table} ({', '.join(quote(m.target.name) for m in mappings)})".replace("%%", "%")

    def finish(self) -> None:
        """Undo whatever reading or loading has set up on the connection."""

    def adapt(self, column: Sequence[Any], held: ColumnType, to: ColumnType) -> Sequence[Any]:
        """Plain values of one type, as the driver takes them for a column of another."""
        if held.kind is Kind.INSTANT:
            column = [v.astimezone(UTC) if isinstance(v, datetime) else v for v in column]
        if to.kind in copy_text.TEXTUAL and held.kind not in copy_text.TEXTUAL:
            return [None if value is None else values.text(value) for value in column]
        return column

    def _decode(self, fields: list[str], mapping: ColumnMapping) -> Sequence[Any]:
        column = copy_text.values(fields, mapping.source.type)
        if not mapping.target.nullable and copy_text.NULL in fields:
            raise values.Unfit("is NULL")
        if mapping.source.type.kind not in copy_text.TEXTUAL and str in set(map(type, column)):
            column, faults = self.fit(column, mapping)
            if faults:
                raise values.Unfit(min(faults.values()))
        return column


class Loading(ExitStack):
    """Loads page after page, perhaps without waiting for the server to take each.

    Until it is closed, an error may come late, and nothing else may use the connection. It can
    be used again afterwards.
    """

    def __init__(self, transfer: Transfer) -> None:
        super().__init__()
        self._transfer = transfer

    def load(
        self, name: Name, mappings: Sequence[ColumnMapping], prepared: Any, fresh: bool = False
    ) -> int:
        return self._transfer.load(name, mappings, prepared, fresh)


def _bag(given: Sequence[Sequence[Any]], columns: Sequence[Column]) -> Counter[Row]:
    """Each column's values as rows in no order, spelled alike whichever way they came."""
    spelled = []
    for held, column in zip(given, columns, strict=False):
        type = column.type
        fitted, faults = values.fit_column(held, type)
        if type.kind is Kind.TEXT and type.padded:
            fitted = [value and value.rstrip(" ") for value in fitted]
        elif type.kind is Kind.FLOAT and type.size == 32:
            fitted = [value and copy_text.single(value) for value in fitted]
        fields = copy_text.fields(fitted, type.kind)
        spelled.append([repr(held[n]) if n in faults else f for n, f in enumerate(fields)])
    return Counter(zip(*spelled, strict=True))


def _beyond(own: Sequence[Any], given: Sequence[Any], is_lower: bool) -> Expression:
    """own > given, or own <= given, column by column. The first test alone can use an index."""
    first, value = own[0], given[0]
    if len(own) == 1:
        return first > value if is_lower else first <= value
    rest = _beyond(own[1:], given[1:], is_lower)
    if is_lower:
        return (first >= value) & ((first > value) | ((first == value) & rest))
    return (first <= value) & ((first < value) | ((first == value) & rest))


def chunks(fetch: Callable[[int], list[Row]], columns: Sequence[Column]) -> Iterator[list[Row]]:
    """Gather a cursor's rows into handfuls that are also bounded by bytes."""
    kinds = (*copy_text.TEXTUAL, Kind.BINARY)
    long = [itemgetter(n) for n, column in enumerate(columns) if column.type.kind in kinds]
    limit, held, size, count = copy_text.handful(len(columns)), [], 0, 4
    while rows := fetch(min(count, limit - len(held))):
        held += rows
        fetched = sum(map(length_hint, chain.from_iterable(map(pick, rows) for pick in long)))
        size += fetched
        # Few at a time, because nothing says that the next rows are as short as these.
        count = max(1, min(64, len(rows) * PAGE_BYTES // (fetched + 1)))
        if len(held) >= limit or size >= PAGE_BYTES:
            yield held
            held, size = [], 0
    if held:
        yield held
