"""Rows in and out of MySQL, a page at a time, since the driver is slow value by value.

The server spells the rows that it sends. Pages go in as long INSERT statements, because
LOAD DATA LOCAL turns errors into warnings and lets the server ask for any file.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256
from typing import Any

import sqlalchemy as sa

from ....framework import Column, ColumnType, Kind, Page
from ....framework.tables import ROWS
from ...encodings import copy_text
from ...encodings.copy_text import COPY_TEXT, NULL
from ...values import Unfit, parsing_loss
from ..portable import ColumnMapping, Expression, Name, Transfer
from ..portable.transfer import PAGE_BYTES, page_rows

# These bytes never occur in UTF-8, so the server need not escape anything.
_FIELD, _ROW, _NULL, _HEX = b"\xff", b"\xfe", b"\xfd", b"\xfc"
_SEPARATORS = bytes.maketrans(_FIELD + _ROW, b"\t\n")
_ESCAPES = (b"\\", rb"\\"), (b"\t", rb"\t"), (b"\n", rb"\n"), (b"\r", rb"\r")
_STATEMENT_BYTES = 1 << 20


class MySqlTransfer(Transfer):
    ranges_at_once = 2

    def __init__(self, connection: sa.Connection) -> None:
        super().__init__(connection)
        self._packet_bytes, self._in_utc = 0, False
        self._field = partial(_field, mariadb=getattr(connection.dialect, "is_mariadb", False))

    def read(
        self, rows: sa.Select[Any], columns: Sequence[Column], encodings: Sequence[str] = ()
    ) -> Iterator[Page]:
        # What may be long travels as it is: a function's result must fit in one packet.
        pieces: list[list[Expression]] = [[]]
        long: dict[int, bool] = {}
        for one, column in zip(rows.selected_columns, columns, strict=True):
            if (
                column.type.kind in (*copy_text.TEXTUAL, Kind.BINARY)
                and (column.type.size or 2**24) > 2**16
            ):
                pieces[-1:] = [pieces[-1], [one], []] if pieces[-1] else [[one], []]
                long[len(pieces) - 2] = column.type.kind is Kind.BINARY
            else:
                pieces[-1].append(self._field(one, column.type))
        selected = [p[0] if n in long else _joined(p) for n, p in enumerate(pieces) if p]
        query = rows.with_only_columns(*selected, maintain_column_froms=True)
        result = self.connection.execute(
            query.execution_options(stream_results=True, max_row_buffer=1)
        )
        held, size, limit = [], 0, page_rows(len(columns))
        for row in result:
            held.append(_FIELD.join(_piece(v, long.get(n)) for n, v in enumerate(row)))
            size += len(held[-1])
            if size >= PAGE_BYTES or len(held) >= limit:
                pages, held, size = _pages(_ROW.join(held), columns, encodings), [], 0
                yield from pages
        if held:
            yield from _pages(_ROW.join(held), columns, encodings)

    def read_range(
        self,
        rows: sa.Select[Any],
        columns: Sequence[Column],
        encodings: Sequence[str],
        note: Callable[[str], object] | None = None,
    ) -> Iterator[Page]:
        """Has the server join all the rows into one value, unless they are too long for that."""
        if rows._limit_clause is not None:
            rows = sa.select(rows.subquery())
        count, data = self._joined_rows(rows, columns, lambda joined: joined)
        # A row that is too long is left out, and a list that is too long is cut.
        if count and (data is None or len(data) >= self._room or data.count(_ROW) + 1 != count):
            pages = self.read(rows, columns, encodings)
        else:
            pages = _pages(data, columns, encodings) if count else ()
            if note:
                note(f"{count} {data and sha256(data).hexdigest()}")
        del data  # Several ranges may be waiting here at once.
        yield from pages

    def digest(self, rows: sa.Select[Any], columns: Sequence[Column], way: str = "") -> str:
        count, digest = self._joined_rows(rows, columns, lambda joined: sa.func.sha2(joined, 256))
        return f"{count} {digest}"

    def _joined_rows(
        self, rows: sa.Select[Any], columns: Sequence[Column], then: Callable[[Any], Expression]
    ) -> Sequence[Any]:
        line = _joined(list(map(self._field, rows.selected_columns, (c.type for c in columns))))
        joined = sa.func.group_concat(line.op("SEPARATOR")(sa.literal_column("X'FE'")))
        query = rows.with_only_columns(sa.func.count(), then(joined), maintain_column_froms=True)
        # Only for this statement: the user's own queries may count on the server's limit.
        self.connection.exec_driver_sql(
            f"SET @headrace_limit = @@group_concat_max_len, group_concat_max_len = {self._room}"
        )
        found = self.connection.execute(query).one()
        self.connection.exec_driver_sql("SET group_concat_max_len = @headrace_limit")
        return found

    @property
    def _room(self) -> int:
        return min(2 * PAGE_BYTES, self._packet() - 1024)

    def bind(self, value: Any, type: ColumnType) -> Expression:
        self.use_utc([type])
        return super().bind(value, type)

    def now(self, moment: datetime, type: ColumnType) -> Expression:
        # Binding a TIMESTAMP would put the session in UTC, for triggers and defaults too.
        is_zoned = type.native.startswith("timestamp")
        return sa.literal_column("CURRENT_TIMESTAMP(6)") if is_zoned else super().now(moment, type)

    def since(self, cursor: Expression, type: ColumnType, value: Any) -> Expression:
        if type.kind is not Kind.INSTANT:
            return super().since(cursor, type, value)
        # The session's zone may repeat an hour.
        return cursor >= sa.func.from_unixtime(max(0, int(value.timestamp()) - 3600))

    def adapt(self, column: Sequence[Any], held: ColumnType, to: ColumnType) -> Sequence[Any]:
        zoned = (isinstance(value, datetime) and value.tzinfo for value in column)
        return [v.astimezone(UTC) if has else v for v, has in zip(column, zoned, strict=True)]

    def use_utc(self, types: Sequence[ColumnType]) -> None:
        """A TIMESTAMP can be given exactly in UTC only. `finish` restores the zone."""
        if not self._in_utc and any(type.native.startswith("timestamp") for type in types):
            self.connection.exec_driver_sql(
                "SET @headrace_zone = @@time_zone, time_zone = '+00:00'"
            )
            self._in_utc = True

    def finish(self) -> None:
        if self._in_utc:
            self.connection.exec_driver_sql("SET time_zone = @headrace_zone")
            self._in_utc = False

    def alteration(self, mapping: ColumnMapping) -> Callable[[Any], str | None] | None:
        native = mapping.target.type.native
        if native == "json":
            return partial(parsing_loss, as_floats=True)
        return _non_member(native) if native.startswith(("enum", "set", "year")) else None

    def reads_cheaply(self, mappings: Sequence[ColumnMapping]) -> bool:
        return True

    def prepare(self, page: Page, mappings: Sequence[ColumnMapping]) -> tuple[int, list[bytes]]:
        data = page.data
        if page.encoding == ROWS:
            data = copy_text.encode(data, [mapping.carried for mapping in mappings])
        # Rather than refuse NULL, the server makes up a time or an id.
        elif required := [
            n for n, m in enumerate(mappings) if m.source.nullable > m.target.nullable
        ]:
            columns = copy_text.split(data, len(mappings))
            if any(NULL in columns[n] for n in required):
                raise Unfit("is NULL")
        step = max(1, len(data) * _STATEMENT_BYTES // (sum(map(len, data)) + 1))
        return len(data), [
            part
            for n in range(0, len(data), step)
            for part in _values(data[n : n + step], mappings)
        ]

    def load(
        self, name: Name, mappings: Sequence[ColumnMapping], prepared: Any, fresh: bool = False
    ) -> int:
        count, statements = prepared
        self.use_utc([mapping.target.type for mapping in mappings])
        start = f"INSERT INTO {self.destination(name, mappings)} VALUES ".encode()
        with self.cursor() as cursor:
            for values in statements:
                if len(start) + len(values) >= self._packet():
                    raise Unfit("is too long for the server's max_allowed_packet")
                cursor.execute(start + values)
                if cursor.warning_count:  # Even a strict server only notes some cuts.
                    raise Unfit(f"would be changed: {self.driver.show_warnings()[0][2]}")
        return count

    def _packet(self) -> int:
        if not self._packet_bytes:
            asked = self.connection.exec_driver_sql("SELECT @@max_allowed_packet")
            self._packet_bytes = asked.scalar_one()
        return self._packet_bytes


def _field(column: Expression, type: ColumnType, mariadb: bool) -> Expression:
    """A column as the bytes of its field in a line, not yet escaped."""
    sql, native = sa.literal_column, type.native
    match type.kind:
        case Kind.INTEGER if native.startswith(("bit", "year")) or "zerofill" in native:
            spelled = column.op("|")(sql("0"))
        case Kind.FLOAT:  # As a double: a FLOAT alone would show six digits.
            spelled = column + sql("0e0")
            if not mariadb:  # MySQL cuts a double's text to 22 characters, except in JSON.
                number = sa.func.json_extract(sa.func.json_array(spelled), sql("'$[0]'"))
                spelled = sa.cast(number, sa.BINARY)
        case Kind.BINARY:
            spelled = sa.func.concat(sql("X'FC'"), sa.func.lower(sa.func.hex(column)))
        case Kind.TIME | Kind.TIMESTAMP | Kind.INSTANT:
            spelled = column
            if native.startswith("timestamp"):  # In UTC, while a view keeps the session's zone.
                seconds = sa.func.unix_timestamp(column)
                start = sql("TIMESTAMP '1970-01-01 00:00:00'")
                in_utc = sa.func.timestampadd(sql("MICROSECOND"), seconds * sql("1000000"), start)
                spelled = sa.func.IF(seconds > sql("0"), sa.func.concat(in_utc), column)
            if type.scale or native.startswith("timestamp"):
                short = spelled = sa.cast(spelled, sa.BINARY)  # Spares converting character sets.
                for character in ("X'30'", "X'2E'"):  # Zeros, and then the point.
                    short = sa.func.trim(sql(f"TRAILING {character}").op("FROM")(short))
                # Not every value of a type with decimals is spelled with them.
                spelled = sa.func.IF(sa.func.instr(spelled, sql("X'2E'")), short, spelled)
            if type.kind is Kind.INSTANT:
                spelled = sa.func.concat(spelled, sql("'+00'"))
        case Kind.TEXT if " COLLATE utf8" in native:
            spelled = sa.cast(column, sa.BINARY)
        case kind if kind in (*copy_text.TEXTUAL, Kind.UUID):
            spelled = sa.cast(sa.func.convert(column.op("USING")(sql("utf8mb4"))), sa.BINARY)
        case _:
            spelled = column
    return sa.func.IF(column.is_(None), sql("X'FD'"), spelled)


def _joined(fields: Sequence[Expression]) -> Expression:
    # Not CONCAT_WS: it would skip a field that came out NULL for being too long.
    separator = sa.literal_column("X'FF'")
    return sa.func.concat(*[part for field in fields for part in (separator, field)][1:])


def _piece(value: Any, binary: bool | None) -> bytes:
    if binary is None:
        if value is None:
            raise Unfit("A row is too long for the source's max_allowed_packet.")
        return value
    if value is None:
        return _NULL
    return _HEX + value.hex().encode() if binary else value.encode()


def _pages(data: bytes, columns: Sequence[Column], encodings: Sequence[str]) -> Iterable[Page]:
    for raw, escaped in (*_ESCAPES, (_NULL, rb"\N"), (_HEX, rb"\\x")):
        data = data.replace(raw, escaped) if raw in data else data
    spelled = data.translate(_SEPARATORS).split(b"\n")
    if COPY_TEXT in encodings:
        return [Page(spelled, COPY_TEXT)]
    return copy_text.pages(spelled, [column.type for column in columns])


def _values(data: Sequence[bytes], mappings: Sequence[ColumnMapping]) -> Iterator[bytes]:
    """Lines as a VALUES list. MySQL's string escapes are those of lines, but for \\f and \\v."""
    if len(data) > 1 and sum(map(len, data)) > 2 * _STATEMENT_BYTES:
        yield from _values(data[: len(data) // 2], mappings)
        yield from _values(data[len(data) // 2 :], mappings)
        return
    if any(respellers := [_respeller(mapping) for mapping in mappings]):
        columns = zip(copy_text.split(data, len(mappings)), respellers, strict=True)
        data = copy_text.join(
            [f if f == NULL else fix(f) for f in c] if fix else c for c, fix in columns
        )
    text = b"\n".join(data).replace(b"'", b"''")
    if rb"\f" in text or rb"\v" in text:
        text = re.sub(rb"\\.", lambda m: {rb"\f": b"\f", rb"\v": b"\v"}.get(m[0], m[0]), text)
    text = b"('" + text.replace(b"\t", b"','").replace(b"\n", b"'),('") + b"')"
    text = text.replace(rb"'\N'", b"NULL")
    yield re.sub(rb"'\\U(\w*)'", rb"\1", text) if rb"'\U" in text else text


def _respeller(mapping: ColumnMapping) -> Any:
    """How to rewrite the fields that MySQL would misread. \\U marks one that takes no quotes."""
    if mapping.carried.kind is Kind.BINARY:
        return lambda field: rf"\U0x{field[3:]}" if len(field) > 3 else ""
    if mapping.target.type.native.startswith(("bit", "year")):
        return lambda field: rf"\U{field}"
    return _in_utc if mapping.carried.kind is Kind.INSTANT else None


def _in_utc(field: str) -> str:
    if field.endswith("+00"):
        return field[:-3]
    try:
        return str(datetime.fromisoformat(field).astimezone(UTC).replace(tzinfo=None))
    except (ValueError, OverflowError):
        raise Unfit("is out of range") from None


def _non_member(native: str) -> Callable[[Any], str | None]:
    """Left alone, MySQL takes an enum's label in any case or by number, and 27 for a year."""
    quoted = re.findall(r"'((?:[^']|'')*)'", native)
    labels = copy_text.unescape([label.replace("''", "'") for label in quoted])

    def fault(value: Any) -> str | None:
        if native.startswith("year"):
            valid = not 0 < value < 100
        elif native.startswith("set"):
            valid = value == ",".join(filter(value.split(",").__contains__, filter(None, labels)))
        else:
            valid = value in labels
        return None if valid else "is not one of the column's values"

    return fault
