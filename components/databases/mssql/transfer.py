"""Rows in and out of SQL Server, with nothing left for the driver to convert.

Drivers cut the seventh digit of a second, round money and guess at code pages, so the server
spells what it sends. Pages go in as literals, since a request takes only 2,100 parameters.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from math import isfinite
from typing import Any

import sqlalchemy as sa

from ....framework import Column, ColumnType, Kind, Page, Row
from ... import values
from ...encodings.copy_text import TEXTUAL
from ...values import CLOCKED, Unfit
from ..portable import ColumnMapping, Expression, Name, Transfer
from ..portable.storage import Declared
from .catalog import base
from .storage import as_bytes

_MOST_ROWS, _MOST_CHARACTERS = 1000, 1 << 20
_SEVEN_DIGITS = re.compile(r"((?:[\d-]{10} )?[\d:]{8}\.\d{6})([1-9])( \+00:00)?")
# A backslash before a line end continues the line, even in a string. NUL ends it, for the driver.
_MISREAD = re.compile(r"\\[\r\n]|\x00")
# Beyond these the server would give up the whole transaction, rather than the row.
_RANGES: dict[str, tuple[Any, Any]] = {
    "datetime": (datetime(1753, 1, 1), datetime(9999, 12, 31, 23, 59, 59, 997000)),
    "smalldatetime": (datetime(1900, 1, 1), datetime(2079, 6, 6, 23, 59)),
    "money": (Decimal(-(2**63)).scaleb(-4), Decimal(2**63 - 1).scaleb(-4)),
    "smallmoney": (Decimal(-(2**31)).scaleb(-4), Decimal(2**31 - 1).scaleb(-4)),
}


class SqlServerTransfer(Transfer):
    def selected(self, column: Expression, type: ColumnType) -> Expression:
        sql = sa.literal_column
        if type.kind in (*TEXTUAL, Kind.BINARY):
            return as_bytes(column, type)
        if type.kind is Kind.INSTANT:
            column = sa.func.SWITCHOFFSET(column, sql("'+00:00'"))
        if type.kind in (*CLOCKED, Kind.DATE):
            return sa.func.CONVERT(sql("varchar(40)"), column, sql("121"))
        if type.kind is Kind.UUID:
            return sa.cast(column, Declared("char(36)"))
        return sa.cast(column, Declared("decimal(19,4)")) if "money" in base(type) else column

    def encoded(self, rows: list[Row], columns: Sequence[Column], encodings: Sequence[str]) -> Page:
        given = map(_plain, zip(*rows, strict=True), (column.type for column in columns))
        return super().encoded(list(zip(*given, strict=True)), columns, encodings)

    def bind(self, value: Any, type: ColumnType) -> Expression:
        """Of the column's own type and collation, so that it compares as the column sorts."""
        declared, _, collation = type.native.partition(" COLLATE ")
        if type.kind in TEXTUAL:
            spelled = _as_hex(values.text(value), "4000" if type.size else "max")
            spelled += f" COLLATE {collation}" if collation else ""
        elif type.kind in (Kind.TIMESTAMP, Kind.INSTANT):  # Only the newer types read six digits.
            exact = "datetime2" if type.kind is Kind.TIMESTAMP else "datetimeoffset"
            spelled = f"CAST({_moment(value, type)} AS {exact})"
        elif type.kind in (Kind.INTEGER, Kind.DECIMAL, Kind.BINARY):
            return sa.literal_column(_literal(value, ColumnType(type.kind)))
        else:
            spelled = _literal(value, type)
        cast = f"CAST({spelled} AS {declared})"
        return sa.literal_column(f"{cast} COLLATE {collation}" if collation else cast)

    def since(self, cursor: Expression, type: ColumnType, value: Any) -> Expression:
        if base(type) in _RANGES:
            value = max(value, _RANGES[base(type)][0])
        return super().since(cursor, type, value)

    def settled(self, cursor: Expression, type: ColumnType) -> Expression:
        if base(type) == "timestamp":  # A rowversion, which an open transaction may hold low.
            return cursor < sa.func.MIN_ACTIVE_ROWVERSION()
        return super().settled(cursor, type)

    def fit(
        self, column: Sequence[Any], mapping: ColumnMapping
    ) -> tuple[Sequence[Any], dict[int, str]]:
        """A time with seven digits is text, which fits where there is room for the seventh."""
        fitted, faults = super().fit(column, mapping)
        if faults and mapping.carried.kind in CLOCKED and mapping.carried.scale == 7:
            fitted = list(fitted)
            for n in [n for n in faults if _SEVEN_DIGITS.fullmatch(values.text(column[n]))]:
                with suppress(Unfit):
                    values.fit(_SEVEN_DIGITS.sub(r"\1\3", column[n]), mapping.carried)
                    fitted[n] = column[n]
                    del faults[n]
        return fitted, faults

    def insert(
        self, name: Name, columns: Sequence[Column], given: Sequence[Sequence[Any]], batch: int
    ) -> None:
        literals = [
            ["NULL" if value is None else _literal(value, column.type) for value in held]
            for held, column in zip(given, columns, strict=True)
        ]
        start = self.into(name, columns)
        for rows in _lists(f"({', '.join(row)}, {batch})" for row in zip(*literals, strict=True)):
            self.connection.exec_driver_sql(start + rows, execution_options={"no_parameters": True})


def _lists(rows: Iterator[str]) -> Iterator[str]:
    held, size = [], 0
    for row in rows:
        held.append(row)
        size += len(row)
        if len(held) == _MOST_ROWS or size >= _MOST_CHARACTERS:
            yield ", ".join(held)
            held, size = [], 0
    if held:
        yield ", ".join(held)


def _plain(given: Sequence[Any], type: ColumnType) -> Sequence[Any]:
    """The values of a column that was `selected`. A seventh digit in the type stays as text."""
    if type.kind in TEXTUAL:
        return [None if v is None else bytes(v).decode("utf-16-le", "surrogatepass") for v in given]
    if type.kind is Kind.DATE:
        return [value and date.fromisoformat(value) for value in given]
    if type.kind not in CLOCKED:
        return given
    parse = time.fromisoformat if type.kind is Kind.TIME else datetime.fromisoformat
    keeps = _SEVEN_DIGITS.fullmatch if type.scale == 7 else lambda _: False
    return [v if v is None or keeps(v) else parse(v.replace(" +", "+")) for v in given]


def _literal(value: Any, type: ColumnType) -> str:
    """A value that has been fitted to the type. Raises `Unfit` if SQL Server has none like it."""
    name = base(type)
    if name == "sql_variant":
        raise Unfit("cannot be written: nothing says which type a sql_variant is to hold")
    if type.kind in TEXTUAL:
        text = _as_hex(value) if _MISREAD.search(value) else "N'" + value.replace("'", "''") + "'"
        return f"TRY_CONVERT(xml, {text}, 1)" if name == "xml" else text
    if isinstance(value, str) and not _SEVEN_DIGITS.fullmatch(value):
        raise Unfit("is out of range")  # Such as infinity, or 25:00:00.
    if isinstance(value, Decimal | float) and not isfinite(value):
        raise Unfit("is not a finite number")
    if name in _RANGES and not _RANGES[name][0] <= value <= _RANGES[name][1]:
        raise Unfit("is out of range")
    match value:
        case bool() | int():
            return str(int(value))
        case Decimal():
            return f"{value:f}"
        case float():  # Without an exponent it would be a decimal.
            return f"{value:.16e}"
        case bytes():
            return f"0x{value.hex()}"
    return _moment(value, type) if type.kind in CLOCKED else f"'{value}'"


def _moment(value: datetime | time | str, type: ColumnType) -> str:
    """With the T, no language setting can swap the day and the month."""
    if isinstance(value, str):
        return "'" + value.replace(" +", "+").replace(" ", "T").replace("'", "''") + "'"
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    spelled = value.isoformat().rstrip("0") if value.microsecond else value.isoformat()
    return f"'{spelled}+00:00'" if type.kind is Kind.INSTANT else f"'{spelled}'"


def _as_hex(text: str, size: str = "max") -> str:
    return f"CAST(0x{text.encode('utf-16-le', 'surrogatepass').hex()} AS nvarchar({size}))"
