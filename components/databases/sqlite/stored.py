"""Between plain values and the five kinds that SQLite stores, in any column."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from types import NoneType
from typing import Any

from ....framework import ColumnType, Kind
from ... import values
from ...encodings import copy_text
from .catalog import affinity

_DAY = r"\d{4}-\d\d-\d\d"
_CLOCK = r"(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,6})?"
_ZEROED = bytes.maketrans(b"123456789T", b"000000000 ")
_SECONDS = b"0000-00-00 00:00:00"
# The usual spellings, with a zero for each digit.
_USUAL = {
    Kind.DATE: ({b"0000-00-00"}, date.fromisoformat),
    Kind.TIMESTAMP: (
        {_SECONDS, *(_SECONDS + b"." + b"0" * places for places in range(1, 7))},
        datetime.fromisoformat,
    ),
}
_NUMERIC = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*", re.ASCII)
_AS_STORED = {Kind.INTEGER: int, Kind.FLOAT: float, Kind.TEXT: str, Kind.BINARY: bytes}
_INT64 = range(-(2**63), 2**63)


class _Spelled:
    """Remembers how SQLite spelled a value, so that another SQLite gets the very same text."""

    spelling: str


_SPELLED = {held: type(held.__name__, (held, _Spelled), {}) for held in (date, time, datetime)}


def plain(column: Sequence[Any], to: ColumnType) -> Sequence[Any]:
    """Stored values as plain ones. What is not of the column's type stays as it is."""
    if to.kind in (*copy_text.TEXTUAL, Kind.INTEGER, Kind.FLOAT, Kind.BINARY):
        return column
    if to.kind is Kind.TIMESTAMP:
        given = [value for value in column if value is not None]
        if parsed := _parsed(given, to.kind):
            pairs = zip(parsed, given, strict=True)
            following = (v if str(v) == s else _spelled(v, s) for v, s in pairs).__next__
            return [None if value is None else following() for value in column]
    known: dict[tuple[type, Any], Any] = {}
    for value in column:
        if (type(value), value) not in known:
            known[type(value), value] = _plain(value, to)
    return [known[type(value), value] for value in column]


def _plain(value: Any, to: ColumnType) -> Any:
    with suppress(values.Unfit):
        if to.kind is Kind.BOOLEAN:
            return bool(value) if value in (0, 1) else value
        if to.kind is Kind.DECIMAL:
            number = values.fit(value, ColumnType(Kind.DECIMAL))
            with suppress(values.Unfit):
                return values.fit(number, to)
            return number
        if isinstance(value, str):
            # SQLite's own functions write UTC without saying so.
            zoneless = to.kind is Kind.INSTANT and re.fullmatch(rf"{_DAY}[ T]{_CLOCK}", value)
            fitted = values.fit(f"{value}Z" if zoneless else value, to)
            return _spelled(fitted, value) if type(fitted) in _SPELLED else fitted
    return value


def _spelled(value: date | time, spelling: str) -> Any:
    spelled: Any = _SPELLED[type(value)].fromisoformat(value.isoformat())
    spelled.spelling = spelling
    return value if str(value) == spelling else spelled


def _parsed(column: Sequence[Any], kind: Kind) -> list[Any] | None:
    """The dates or timestamps, if all are spelled the usual way."""
    usual, parse = _USUAL[kind]
    with suppress(TypeError, ValueError):
        text = "\n".join(column).encode()
        shapes = text.translate(_ZEROED)
        first = shapes.partition(b"\n")[0]
        alike = shapes + b"\n" == (first + b"\n") * len(column)
        midnight = b" 24:" in text or b"T24:" in text  # Newer Pythons take it for the next day.
        if ({first} if alike else set(shapes.split(b"\n"))) <= usual and not midnight:
            return list(map(parse, column))
    return None


def fields(column: Sequence[Any], to: ColumnType) -> list[str] | None:
    """Stored values as the fields of lines; None, unless all are of the column's type."""
    held = set(map(type, column))
    if held - {NoneType} == {_AS_STORED.get(to.kind)}:
        too_long = to.size and max(map(len, filter(None, column)), default=0) > to.size
        return None if too_long else copy_text.fields(column, to.kind, held)
    present = [v for v in column if v is not None] if NoneType in held else column
    spelled = _usual_fields(present, held - {NoneType}, to) if present else []
    if spelled is None:
        fitted, faults = values.fit_column(plain(column, to), to)
        return None if faults else copy_text.fields(fitted, to.kind)
    if present is column:
        return spelled
    following = iter(spelled).__next__
    return [copy_text.NULL if value is None else following() for value in column]


def _usual_fields(column: Sequence[Any], held: set[type], to: ColumnType) -> list[str] | None:
    """The short cuts, which spell a column without making its plain values first."""
    match to.kind:
        case Kind.BOOLEAN if held == {int} and set(column) <= {0, 1}:
            return list(map(("0", "1").__getitem__, column))
        case Kind.DECIMAL if held <= {int, float} and to.size and to.size <= 15:
            spelled = (f"%.{to.scale}f\n" * len(column) % tuple(column)).split("\n")[:-1]
            within = max(map(abs, column)) < 10 ** (to.size - (to.scale or 0))
            return spelled if within and list(map(float, spelled)) == list(column) else None
        case Kind.DATE if _parsed(column, to.kind):
            return list(column)
        case Kind.TIMESTAMP if _parsed(column, to.kind):
            text = "\n".join(column)
            return copy_text.trimmed(text.replace("T", " ").split("\n") if "T" in text else column)
    return None


def stored(column: Sequence[Any], to: ColumnType) -> Sequence[Any]:
    """Plain values as SQLite stores them. Raises `Unfit` where the column would change one."""
    held, converts = set(map(type, column)) - {NoneType}, affinity(to.native)
    as_they_are = {bytes, bool, int} if to.kind in (Kind.INTEGER, Kind.BOOLEAN) else {bytes}
    if held <= (as_they_are if converts == "NUMERIC" else {bytes, str}):
        return column
    if len(column) >= 100 and (usual := _usually_stored(column, held, converts)):
        return usual
    store: dict[type, Callable[[Any], Any]] = {one: _storer(one, converts) for one in held}
    if len(store) == 1:
        (only,) = store.values()
        return [None if value is None else only(value) for value in column]
    return [None if value is None else store[type(value)](value) for value in column]


def _usually_stored(column: Sequence[Any], held: set[type], converts: str) -> list[Any] | None:
    """The short cuts, which need no Python call for each value."""
    from msgspec import json

    if held in ({date}, {datetime}):
        zoned = held == {datetime} and any(moment and moment.tzinfo for moment in column)
        return None if zoned else json.decode(json.encode(column).replace(b"T", b" "))
    if held == {Decimal} and converts == "NUMERIC":
        with suppress(ValueError):  # NaN or infinity.
            text = json.Encoder(decimal_format="number").encode(column)
            # A float keeps 15 digits, and SQLite itself turns a whole one into an integer.
            if b"0" * 16 not in text.translate(_ZEROED, b".") and not re.search(b"[EIN]", text):
                return json.decode(text, type=list[float | None])
    return None


def _storer(held: type, converts: str) -> Callable[[Any], Any]:
    if issubclass(held, _Spelled):
        # A value computed from one has its class, but no spelling.
        usual = _storer(held.__bases__[0], converts)
        return lambda value: getattr(value, "spelling", None) or usual(value)
    if issubclass(held, datetime):
        return lambda value: str(value.astimezone(UTC) if value.tzinfo else value)
    if issubclass(held, float) and converts != "TEXT":  # The driver would store NaN as NULL.
        return lambda value: value if value == value else "NaN"
    if issubclass(held, Decimal | int):
        return values.text if converts == "TEXT" else lambda value: _number(value, converts)
    if held is str and converts == "NUMERIC":
        return _no_number
    return bytes if held is bytes else values.text


def _number(value: Decimal | int, converts: str) -> int | float | str:
    number, near = Decimal(value), float(value)
    if not number.is_finite():
        return near if near == near else "NaN"
    if near.is_integer() and (whole := int(number)) == number and whole in _INT64:
        return whole
    if converts == "NONE" and not (abs(near) < 1e15 and Decimal(repr(near)) == number):
        return values.text(value)
    if Decimal(repr(near)) != number:
        raise values.Unfit("would be rounded to a float, as the column is not declared TEXT")
    return near


def _no_number(value: str) -> str:
    if _NUMERIC.fullmatch(value):
        raise values.Unfit("would become a number, as the column is not declared TEXT")
    return value
