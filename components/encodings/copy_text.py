r"""The bulk encoding that most routes share: a list of lines in PostgreSQL's COPY text format.

A line is UTF-8 bytes without its line end. Tabs part its fields, \N is NULL, and a backslash,
tab, line feed or carriage return in a value is escaped with a backslash. Values are spelled:

    boolean  1, 0            binary     \\x00ff (with the backslash escaped)
    float    1.5, NaN        timestamp  2027-01-04 08:00:00.25
    decimal  19.990          instant    2027-01-04 08:00:00.25+00 (or another offset)

Whoever yields lines vouches that each value is within its column's type, or is one that the type
in Python lacks too (NaN, infinity, a zero date) and that databases refuse rather than alter.
Everything here works a column at a time, which keeps Python's loops in C.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from struct import pack, unpack
from typing import Any
from uuid import UUID

from ...framework import ColumnType, Kind, Page, Row

COPY_TEXT = "copy-text"
NULL = r"\N"

_ESCAPED = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
_FLOAT_WORDS = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def handful(width: int) -> int:
    """How many rows to hold as Python objects at once. More would leave the processor's cache."""
    return max(100, 30_000 // max(width, 1))


def handfuls(rows: Sequence[Any], width: int) -> Iterator[Sequence[Any]]:
    step = handful(width)
    return (rows[start : start + step] for start in range(0, len(rows), step))


def split(lines: Sequence[bytes], width: int) -> list[list[str]]:
    """The fields of each column, still escaped."""
    fields = b"\t".join(lines).decode(errors="surrogateescape").split("\t") if lines else []
    return [fields[index::width] for index in range(width)]


def join(columns: Iterable[Iterable[str]]) -> list[bytes]:
    """The lines for the escaped fields of each column."""
    return list(map(str.encode, map("\t".join, zip(*columns, strict=True))))


def escape(texts: Sequence[str | None]) -> list[str]:
    """The fields for a column of text."""
    whole = "".join(filter(None, texts))
    if "\\" in whole or "\t" in whole or "\n" in whole or "\r" in whole:
        return [
            NULL
            if text is None
            else text.replace("\\", r"\\")
            .replace("\t", r"\t")
            .replace("\n", r"\n")
            .replace("\r", r"\r")
            for text in texts
        ]
    return [NULL if text is None else text for text in texts]


def unescape(fields: list[str]) -> Sequence[str | None]:
    """The text of a column's fields."""
    if "\\" not in "".join(fields):
        return fields
    return [None if f == NULL else _unescape(f) if "\\" in f else f for f in fields]


def _unescape(field: str) -> str:
    return re.sub(r"\\(.)", lambda found: _ESCAPED.get(found[1], found[1]), field)


def float_text(value: float) -> str:
    text = repr(value).removesuffix(".0")
    return _FLOAT_WORDS.get(text, text)


def _time_text(value: datetime | time) -> str:
    return str(value).rstrip("0") if value.microsecond else str(value)


_SPELL: dict[Kind, Callable[[Any], str]] = {
    Kind.BOOLEAN: ("0", "1").__getitem__,
    Kind.DECIMAL: "{:f}".format,
    Kind.FLOAT: float_text,
    Kind.BINARY: lambda value: r"\\x" + value.hex(),
    Kind.TIME: _time_text,
    Kind.TIMESTAMP: _time_text,
    Kind.INSTANT: lambda value: _time_text(value.astimezone(UTC).replace(tzinfo=None)) + "+00",
}
_JSON_ALIKE = {Kind.INTEGER: int, Kind.FLOAT: float, Kind.DATE: date, Kind.TIMESTAMP: datetime}
TEXTUAL = Kind.TEXT, Kind.JSON, Kind.OTHER


def fields(values: Sequence[Any], kind: Kind, types: set[type] | None = None) -> list[str]:
    """The fields for a column's values, which have the kind's Python type or are its text.

    `types` are those of the values, if the caller has looked already.
    """
    if kind in TEXTUAL:
        return escape(values)
    spell, types = _SPELL.get(kind, str), types or set(map(type, values))
    usual = len(values) >= 100 and types - {type(None)} == {_JSON_ALIKE.get(kind)}
    if usual and (spelled := _through_json(values, kind)):
        return spelled
    if types == {Decimal} and "E" not in "".join(spelled := list(map(str, values))):
        return spelled
    if str in types:
        return [escape([v])[0] if v is None or type(v) is str else spell(v) for v in values]
    if type(None) in types:
        return [NULL if value is None else spell(value) for value in values]
    return list(map(spell, values))


def _through_json(values: Sequence[Any], kind: Kind) -> list[str] | None:
    """Have a JSON encoder spell a whole column, which is several times faster than Python."""
    from msgspec import json

    text = json.encode(values).decode()[1:-1] + ","
    if kind is Kind.FLOAT:
        if "null" in text and text.count("null") != values.count(None):  # NaN or infinity.
            return None
        text = text.replace(".0,", ",")
    elif kind is not Kind.INTEGER:
        text = text.replace('"', "").replace("T", " ")
    spelled = text.replace("null", NULL).split(",")[:-1]
    return trimmed(spelled) if kind is Kind.TIMESTAMP else spelled


def trimmed(timestamps: Iterable[str]) -> list[str]:
    """Without the zeros that end a fraction of a second."""
    return [t.rstrip("0").rstrip(".") if t[-1] == "0" and len(t) > 19 else t for t in timestamps]


def encode(rows: Sequence[Row], types: Sequence[ColumnType]) -> list[bytes]:
    columns = zip(*rows, strict=True)
    return join(fields(values, type.kind) for values, type in zip(columns, types, strict=False))


def single(value: float) -> float:
    """The shortest number that stands for the same 32-bit float: 0.1, not 0.10000000149."""
    with suppress(OverflowError):
        exact = unpack("f", pack("f", value))
        for digits in range(6, 10):
            if unpack("f", pack("f", short := float(f"{exact[0]:.{digits}g}"))) == exact:
                return short
    return value


def _time(text: str) -> time:
    if not "00" <= text[:2] <= "23" or text[2] != ":":  # Newer Pythons take 24:00 for midnight.
        raise ValueError(text)
    return time.fromisoformat(text)


_PARSE: dict[Kind, Callable[[str], Any]] = {
    Kind.BOOLEAN: "1".__eq__,
    Kind.INTEGER: int,
    Kind.DECIMAL: Decimal,
    Kind.FLOAT: float,
    Kind.BINARY: lambda text: bytes.fromhex(text[3:]),
    Kind.DATE: date.fromisoformat,
    Kind.TIME: _time,
    Kind.TIMESTAMP: datetime.fromisoformat,
    Kind.INSTANT: lambda text: datetime.fromisoformat(text).astimezone(UTC),
    Kind.UUID: UUID,
}


def values(fields: list[str], type: ColumnType) -> Sequence[Any]:
    """The values of a column's fields. One that the kind's Python type cannot hold stays text."""
    if type.kind in TEXTUAL:
        return unescape(fields)
    parse = _PARSE[type.kind]
    try:
        if NULL in fields:
            parsed = [None if field == NULL else parse(field) for field in fields]
        else:
            parsed = list(map(parse, fields))
    except (ValueError, OverflowError):
        return [values([field], type)[0] for field in fields] if len(fields) > 1 else fields
    if type.kind is Kind.FLOAT and type.size == 32:
        return [value and single(value) for value in parsed]
    return parsed


def decode(lines: Sequence[bytes], types: Sequence[ColumnType]) -> list[Row]:
    return list(zip(*map(values, split(lines, len(types)), types), strict=True))


def pages(lines: Sequence[bytes], types: Sequence[ColumnType]) -> Iterator[Page]:
    """Lines as pages of plain rows."""
    return (Page(decode(some, types)) for some in handfuls(lines, len(types)))
