"""Reads a range of rows a column at a time, since the driver is slow value by value.

SQLite joins each column's values into one text, and Arrow parts and checks them. Any column may
hold anything, so whatever is not plainly of its column's type raises `ValueError`.

Usual values call no Python function, so other threads can run for as long as SQLite works.
"""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import pyarrow as pa

from ....framework import Column, Kind, Row
from ...encodings import copy_text
from ...encodings.arrow_text import NOTHING, Array, holds, matches, pc, some, strings, where, wrap
from . import stored
from .catalog import affinity

_NULL = "\x1e"
_MOST_BYTES = 24 << 20
_DAY, _CLOCK = r"\d{4}-\d\d-\d\d", r"(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{6})?"
_WRITTEN = {
    Kind.DECIMAL: r"-?(?:0|[1-9]\d*)(?:\.\d+)?",
    Kind.DATE: _DAY,
    Kind.TIME: _CLOCK,
    Kind.TIMESTAMP: f"{_DAY} {_CLOCK}",
    Kind.INSTANT: rf"{_DAY} {_CLOCK}\+00:00",
    Kind.UUID: r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}",
}


def read(
    driver: sqlite3.Connection,
    query: str,
    parameters: Row,
    columns: Sequence[Column],
    witness: Callable[[list[Any]], object] | None = None,
    way_of: Callable[[Column], type["_Way"]] | None = None,
) -> list[Array] | None:
    """The columns as text, for a query that calls them c0, c1 and so on.

    Return None if the rows are too long to hold, or need a closer look. `witness` is shown what
    SQLite has answered, which is the same only for the same rows.
    """
    ways = [(way_of or _way)(column)(f"c{n}", column) for n, column in enumerate(columns)]
    for way in ways:
        if isinstance(way, _Kept):
            driver.create_function(f"headrace_keep_{way.name}", 1, way.kept.append)
    nulls = [f"{way.name} IS NULL" for way in ways if not way.nullable]
    odd = _any(nulls + [test for way in ways for test in way.odd()])
    # The limit on lengths holds for a result's name too, which by default is its whole SQL.
    asked = ["count(*)", f"count(*) FILTER (WHERE {odd}) AS faults"]
    asked += [aggregate for way in ways for aggregate in way.asked()]
    room = _MOST_BYTES // max(1, sum(column.type.kind is Kind.TEXT for column in columns))
    usual = driver.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, room)
    driver.text_factory = bytes
    try:
        statement = f"SELECT {', '.join(asked)} FROM ({query})"
        count, faults, *found = driver.execute(statement, parameters).fetchone()
        _require(count and not faults)
        if witness:
            witness([*found, *(way.kept for way in ways)])
        answers = iter(found)
        return [way.spelled(answers, count) for way in ways]
    except (ValueError, TypeError, sqlite3.DatabaseError):  # The usual way meets it again.
        return None
    finally:
        driver.text_factory = str
        driver.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, usual)
        for way in ways:
            way.kept.clear()


class _Way:
    """How the values of one column leave SQLite."""

    separator: ClassVar[str] = ","

    def __init__(self, name: str, column: Column) -> None:
        self.name, self.type, self.nullable = name, column.type, column.nullable
        self.value = f"+{name}"  # With the sign, a comparison converts neither side.
        self.kept: list[Any] = []

    def odd(self) -> list[str]:
        """Conditions for the values that would look like others once they are joined."""
        return []

    def asked(self) -> list[str]:
        """The aggregates to select."""
        return [self._joined(self.name)]

    def spelled(self, answers: Iterator[Any], count: int) -> Array:
        """The column as text. It takes one of the `answers` for each aggregate."""
        raise NotImplementedError

    def _joined(self, value: str) -> str:
        value = f"ifnull({value}, '{_NULL}')" if self.nullable else value
        # The comma is the default, and SQLite is quicker if it is not named.
        separator = "" if self.separator == "," else f", '{self.separator}'"
        return f"group_concat({value}{separator})"

    def _parted(self, joined: bytes, count: int) -> Array:
        whole = pa.array([joined], pa.binary()).cast(pa.string())
        column = pc.split_pattern(whole, self.separator).flatten()
        _require(len(column) == count)
        if self.nullable and _NULL.encode() in joined:
            return pc.if_else(pc.equal(column, _NULL), NOTHING, column)
        return column


class _Integers(_Way):
    def odd(self) -> list[str]:
        return [f"{self.value} >= ''"]  # Numbers sort before text, and text before blobs.

    def spelled(self, answers: Iterator[Any], count: int) -> Array:
        column = self._parted(next(answers), count)
        _require(not holds(column, ".I"))
        if self.type.kind is Kind.BOOLEAN:
            _require(set(pc.unique(column).to_pylist()) <= {"0", "1", None})
        return column


class _Texts(_Way):
    separator = "\x1f"

    def odd(self) -> list[str]:
        return [f"{self.value} >= X''", *[f"{self.value} = '{_NULL}'"] * self.nullable]

    def spelled(self, answers: Iterator[Any], count: int) -> Array:
        column, size = self._parted(next(answers), count), self.type.size
        if size and _greatest(pc.binary_length(column)) > size:
            _require(_greatest(pc.utf8_length(column)) <= size)
        return column


class _Moments(_Texts):
    """Dates and timestamps. No number is spelled like one."""

    separator = ","

    def spelled(self, answers: Iterator[Any], count: int) -> Array:
        column = self._parted(next(answers), count)
        lengths, is_date = pc.binary_length(column), self.type.kind is Kind.DATE
        # Arrow refuses zones and impossible values, but not a timestamp that is cut short.
        usual = {10} if is_date else {19, *range(21, 27)}
        _require(set(pc.unique(lengths).to_pylist()) <= {*usual, None})
        _require_in_calendar(column, pa.date32() if is_date else pa.timestamp("us"))
        if is_date:
            return column
        column = pc.replace_substring(column, "T", " ") if holds(column, "T") else column
        ends_in_zero = pc.and_(pc.ends_with(column, "0"), pc.greater(lengths, 19))
        return where(ends_in_zero, column, lambda c: pc.ascii_rtrim(pc.ascii_rtrim(c, "0"), "."))


class _Decimals(_Way):
    """Those of up to 15 digits, as whole numbers of their last place."""

    def odd(self) -> list[str]:
        return [f"{self._units} / {10 ** (self.type.scale or 0)} <> {self.value}"]

    def asked(self) -> list[str]:
        return [self._joined(f"CAST({self._units} AS integer)")]

    def spelled(self, answers: Iterator[Any], count: int) -> Array:
        size, scale = self.type.size or 0, self.type.scale or 0
        units = self._parted(next(answers), count).cast(pa.int64())
        _require(_greatest(pc.abs_checked(units)) < 10**size)
        numbers = units.view(pa.decimal64(size, scale))
        if not holds(column := numbers.cast(pa.string()), "E"):
            return column
        return strings(copy_text.unescape(copy_text.fields(numbers.to_pylist(), Kind.DECIMAL)))

    @property
    def _units(self) -> str:
        return f"round({self.name} * {10 ** (self.type.scale or 0)})"


class _Kept(_Way):
    """A Python function is handed each value."""

    def asked(self) -> list[str]:
        return [f"count({self._keep})"]

    def spelled(self, answers: Iterator[Any], count: int) -> Array:
        next(answers)
        return self._one_by_one(self.kept)

    @property
    def _keep(self) -> str:
        return f"headrace_keep_{self.name}({self.name})"

    def _one_by_one(self, values: Sequence[Any]) -> Array:
        fields = stored.fields(values, self.type)
        _require(fields is not None)
        return strings(copy_text.unescape(fields or []))


class _Floats(_Kept):
    """SQLite's own text would round them, so each comes as a whole number and a fraction.

    From 0.001 on, a float has no bit below 2 ** -62. The others are kept, and so is zero, whose
    sign SQL cannot tell.
    """

    def asked(self) -> list[str]:
        value, whole = self.value, f"CAST({self.name} AS integer)"
        fraction = f"""CASE
            WHEN {value} BETWEEN 0.001 AND 1e15 OR {value} BETWEEN -1e15 AND -0.001
            THEN CAST(({value} - {whole}) * {2**62} AS integer)
            WHEN {value} IS NOT NULL THEN ifnull({self._keep}, {2**62}) END"""
        return [self._joined(whole), self._joined(fraction)]

    def spelled(self, answers: Iterator[Any], count: int) -> Array:
        whole, parts = (self._parted(next(answers), count).cast(pa.int64()) for _ in range(2))
        fraction = pc.multiply(parts.cast(pa.float64(), safe=False), 2.0**-62)
        numbers = pc.add(whole.cast(pa.float64(), safe=False), fraction)
        if self.kept:
            is_kept = pc.equal(parts, 2**62).fill_null(False)
            if set(map(type, self.kept)) != {float}:
                values, places = numbers.to_pylist(), pc.indices_nonzero(is_kept).to_pylist()
                for n, value in zip(places, self.kept, strict=True):
                    values[n] = value
                return self._one_by_one(values)
            numbers = pc.replace_with_mask(numbers, is_kept, pa.array(self.kept, pa.float64()))
        column = numbers.cast(pa.string())
        return self._one_by_one(numbers.to_pylist()) if holds(column, "eEn") else column


class _WrittenFloats(_Floats):
    def odd(self) -> list[str]:
        return [f"{self.value} >= ''"]


class _WrittenTexts(_Texts):
    def odd(self) -> list[str]:
        return [*super().odd(), f"{self.value} < ''"]

    def spelled(self, answers: Iterator[Any], count: int) -> Array:
        column, kind = self._parted(next(answers), count), self.type.kind
        if kind in copy_text.TEXTUAL:
            return column
        _require(kind in _WRITTEN and not some(pc.invert(matches(column, _WRITTEN[kind]))))
        if kind is Kind.INSTANT:
            column = pc.utf8_slice_codeunits(column, 0, -len("+00:00"))
        if kind in (Kind.DATE, Kind.TIMESTAMP, Kind.INSTANT):
            _require_in_calendar(column, pa.timestamp("us"))
        if kind in (Kind.TIME, Kind.TIMESTAMP, Kind.INSTANT):
            column = _trimmed(column)
        return wrap("", column, "+00") if kind is Kind.INSTANT else column


def _trimmed(clocks: Array) -> Array:
    """Without the zeros that end a fraction. It takes no fraction that is only zeros."""
    _require(not some(pc.ends_with(clocks, ".000000")))
    return where(pc.match_substring(clocks, "."), clocks, lambda c: pc.ascii_rtrim(c, "0"))


def as_written(column: Column) -> type[_Way]:
    """The way that takes a value only as `stored` has it, since any other spelling is a change."""
    way = _way(column)
    return {_Floats: _WrittenFloats, _Moments: _WrittenTexts, _Kept: _WrittenTexts}.get(way, way)


def _way(column: Column) -> type[_Way]:
    size, scale = column.type.size or 0, column.type.scale or 0
    match column.type.kind, affinity(column.type.native):
        case Kind.INTEGER | Kind.BOOLEAN, "NUMERIC":
            return _Integers
        case Kind.TEXT, "TEXT":
            return _Texts
        case Kind.DATE | Kind.TIMESTAMP, "NUMERIC":
            return _Moments
        case Kind.DECIMAL, "NUMERIC" if 0 < size <= 15 and scale <= size:
            return _Decimals
        case Kind.FLOAT, _:
            return _Floats
    return _Kept


def _any(tests: Sequence[str]) -> str:
    """In halves, because an expression may be only so deep."""
    if (half := len(tests) // 2) == 0:
        return tests[0] if tests else "0"
    return f"({_any(tests[:half])} OR {_any(tests[half:])})"


def _greatest(numbers: Array) -> int:
    return pc.max(numbers).as_py() or 0


def _require_in_calendar(column: Array, type: pa.DataType) -> None:
    earliest = pc.min(column.cast(type))
    _require(not earliest.is_valid or pc.year(earliest).as_py() > 0)


def _require(condition: object) -> None:
    if not condition:
        raise ValueError
