"""The ways in which people and programs spell values, and how each becomes our own spelling."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from functools import cache, partial
from typing import Any
from uuid import UUID

import msgspec
import pyarrow as pa

from ...framework import Kind
from ..encodings.arrow_text import (
    NOTHING,
    Array,
    from_values,
    holds,
    matches,
    pc,
    some,
    strings,
    where,
)
from ..halving import failures
from .layout import Layout

NUMBERS = {Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT}
MOMENTS = {Kind.DATE, Kind.TIMESTAMP, Kind.INSTANT}
NARROWER = {Kind.DECIMAL: Kind.INTEGER, Kind.TIMESTAMP: Kind.DATE}

CURRENCY = (
    "[A-Z]{0,2}[$\xa3-\xa5\u0e3f\u20a0-\u20c0\uffe5]|kr\\.?|z\u0142|K\u010d"
    "|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|CZK"
)


@dataclass(frozen=True)
class Spelling:
    kind: Kind
    read: Callable[[Array], Array]
    """Returns the column in our spelling, with NULL for each value that is not in this one."""
    assumes: tuple[str, Any] | None = None
    """The setting of the layout that it goes with, and that setting's value."""
    needs: str = ""
    """Characters of which one must occur in a column, before it is taken to be spelled so."""


AS_IT_STANDS = Spelling(Kind.TEXT, lambda column: column)


def cleaned(column: Array) -> Array:
    """Blanks around a number or date mean nothing, and "" is no value of theirs."""
    if not (trimmed := pc.ascii_trim_whitespace(column)).equals(column):
        column = trimmed
    if pc.min(pc.binary_length(column)).as_py() == 0:
        return pc.if_else(pc.equal(column, ""), NOTHING, column)
    return column


def narrowed(wide: Spelling) -> Spelling:
    """Return the spelling that takes 1.0 for an integer, or midnight for a date."""
    kind = NARROWER[wide.kind]
    narrow, rest = (_integer, r"\.0+$") if kind is Kind.INTEGER else (_date, " 00:00:00$")
    return Spelling(kind, lambda c: narrow(pc.replace_substring_regex(wide.read(c), rest, "")))


def amounts(mark: str, column: Array) -> Array:
    """Return each number in a column as a float, which is exact enough to recognise a sum."""
    plain = pc.replace_substring(_only(column, rf"-?\d+(?:[{mark}]\d+)?"), mark, ".")
    rest = _each(partial(amount, mark))(pc.if_else(plain.is_null(), column, NOTHING))
    return pc.coalesce(plain, rest).cast(pa.float64())


def _only(column: Array, pattern: str) -> Array:
    fits = matches(column, pattern)
    return column if fits.false_count == 0 else pc.if_else(fits, column, NOTHING)


def _each(parse: Callable[[str], Any]) -> Callable[[Array], Array]:
    """Reads with a Python function, which raises ValueError or returns None for a misfit."""

    def attempt(text: str) -> Any:
        with suppress(ValueError, ArithmeticError):
            return parse(text.strip())

    def read(column: Array) -> Array:
        distinct = column.dictionary_encode()
        values = [attempt(text) for text in distinct.dictionary.to_pylist()]
        return from_values(values).take(distinct.indices)

    return read


def _castable(column: Array, type: Any) -> Array:
    """Return the column without the values that are out of the type's range, like 30 February."""

    def attempt(part: Array) -> Exception | None:
        try:
            part.cast(type)
        except pa.ArrowInvalid as error:
            return error

    if not (odd := [value.as_py() for value, _ in failures(column, attempt)]):
        return column
    return pc.if_else(pc.is_in(column, value_set=strings(odd)), NOTHING, column)


# Spellings that are ours already, or nearly. Arrow alone reads them.

_WHOLE = r"(?:0|[1-9]\d*)"
_FLOAT = r"-?(?:0|[1-9]\d{0,30})(?:\.\d{1,30})?(?:e[-+]\d\d?)?"
_DAY = r"(?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])-\d\d-\d\d"
_TIME = r"(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,6})?"
_STRAY_ZEROS = r"(\.\d*[1-9])0+$|\.0+$"


def _integer(column: Array) -> Array:
    with suppress(pa.ArrowInvalid):  # Three times as fast as the pattern.
        if column.cast(pa.int64()).cast(pa.string()).equals(column):
            return column
    return _castable(_only(column, r"0|-?[1-9]\d{0,18}"), pa.int64())


def _boolean(yes: list[str], no: list[str], column: Array) -> Array:
    found = pc.index_in(pc.ascii_lower(column), value_set=strings([*yes, *no]))
    return strings(["1"] * len(yes) + ["0"] * len(no)).take(found)


def _trimmed(column: Array) -> Array:
    if not holds(column, "."):
        return column
    trim = partial(pc.replace_substring_regex, pattern=_STRAY_ZEROS, replacement=r"\1")
    return where(pc.ends_with(column, "0"), column, trim)


def _iso(pattern: str, type: Any, shortest: int, column: Array) -> Array:
    """Return the dates or timestamps that match a pattern, and are in the calendar."""
    with suppress(pa.ArrowInvalid):  # Beyond the pattern, Arrow takes short forms and the year 0.
        column.cast(type)
        short = some(pc.less(pc.binary_length(column), shortest))
        if not short and not some(pc.starts_with(column, "0000")):
            return column
    return _castable(_only(column, pattern), type)


_date = partial(_iso, _DAY, pa.date32(), 10)


def _timestamp(column: Array) -> Array:
    column = _iso(f"{_DAY}[T ]{_TIME}", pa.timestamp("us"), 19, column)
    return _trimmed(pc.binary_replace_slice(column, 10, 11, " ") if holds(column, "T") else column)


def _instant(column: Array) -> Array:
    column = _only(column, rf"{_DAY}[T ]{_TIME}(?:Z|[-+]\d\d(?::?\d\d)?)")
    moments = _castable(column, pa.timestamp("us", "UTC")).cast(pa.timestamp("us", "UTC"))
    local = _timestamp(moments.cast(pa.timestamp("us")).cast(pa.string()))
    return pc.binary_join_element_wise(local, "+00", "")


# Spellings of people.


def _number(mark: str, declared: bool, text: str) -> Decimal | None:
    """Read 1.234,5 or 1,234.5, (5.50), 5.50- or 1.5E+3. Leading zeros make a code, no number."""
    text = text.replace("\u2212", "-")
    if (declared or mark in text) and (owed := re.fullmatch(r"\((.+)\)|(.+)-", text)):
        text = f"-{owed[1] or owed[2]}"
    groups = "'\u2019\xa0\u202f" + ("," if mark == "." else ".")
    if declared or mark in text:  # Or a telephone number would pass.
        groups += " "
    signed = declared or 0 < len(text.partition(mark)[2]) <= 4  # Likewise.
    sign, whole = "[-+]?" if signed else "-?", r"\d*" if declared else f"{_WHOLE}?"
    exponent = r"[eE][-+]?\d{1,3}" if declared or mark in text else r"[eE][-+]\d{1,3}"
    pattern = (
        rf"({sign})([1-9]\d{{0,2}}([{groups}])\d{{3}}(?:\3\d{{3}})*|{whole})"
        rf"(?:[{mark}](\d+))?({exponent})?"
    )
    if not (found := re.fullmatch(pattern, text, re.ASCII)) or not (found[2] or found[4]):
        return None
    digits = found[2].replace(found[3] or " ", "")
    return Decimal(f"{found[1]}{digits}.{found[4] or ''}{found[5] or ''}")


_PRICE = re.compile(rf"^([-+(]?)(?:{CURRENCY})\s?|\s?(?:{CURRENCY})([-)]?)$")


def amount(mark: str, text: str) -> Decimal | None:
    """Read what is known to be a number. It may have leading zeros, or a currency."""
    return _number(mark, True, _PRICE.sub(r"\1\2", text, count=1))


def _whole_number(mark: str, text: str) -> int | None:
    number = amount(mark, text)
    fits = number is not None and number == int(number) and -(2**63) <= number < 2**63
    return int(number or 0) if fits else None


def _float(mark: str, text: str) -> float | None:
    if text.lower().lstrip("+-") in ("nan", "inf", "infinity"):
        return float(text)
    number = amount(mark, text)
    return None if number is None or abs(float(number)) == float("inf") else float(number)


_CLOCK = re.compile(r"(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,6})0*)?)? ?([AP]M)?", re.I | re.ASCII)
_MONTHS = (  # noqa: SIM905
    "january february march april may june july august september october november december"
).split()
_YEAR_FIRST = r"(?P<y>\d{4})[-/.](?P<m>\d\d?)[-/.](?P<d>\d\d?)"
_DAY_FIRST = r"(?P<d>\d\d?)[-/.] ?(?P<m>\d\d?)[-/.] ?(?P<y>\d{4})"
_MONTH_FIRST = r"(?P<m>\d\d?)[-/.] ?(?P<d>\d\d?)[-/.] ?(?P<y>\d{4})"
_DAY_AND_NAME = r"(?P<d>\d\d?)\.?[- ](?P<m>[a-z]{3,9})\.?[- ](?P<y>\d{4})"
_NAME_AND_DAY = r"(?P<m>[a-z]{3,9})\.? (?P<d>\d\d?),? (?P<y>\d{4})"


def _clock(text: str) -> time | None:
    if not (found := _CLOCK.fullmatch(text)) or (found[5] and int(found[1]) > 12):
        return None
    hour = int(found[1]) % 12 + 12 * (found[5].upper() == "PM") if found[5] else int(found[1])
    return time(hour, int(found[2]), int(found[3] or 0), int((found[4] or "").ljust(6, "0")))


def _moment(order: str, kind: Kind, text: str) -> date | None:
    tail = r"(?:(?:T|,? +)(?P<clock>.+?) ?(?P<zone>Z|UTC|[-+]\d\d(?::?\d\d)?)?)?"
    if not (found := re.fullmatch(order + tail, text, re.I | re.ASCII)):
        return None
    named = [n for n, name in enumerate(_MONTHS, 1) if name.startswith(found["m"].lower())]
    day = date(int(found["y"]), named[0] if named else int(found["m"]), int(found["d"]))
    if not found["clock"]:
        return {Kind.DATE: day, Kind.TIMESTAMP: datetime.combine(day, time())}.get(kind)
    if kind is Kind.DATE or bool(found["zone"]) != (kind is Kind.INSTANT):
        return None
    zone = (found["zone"] or "").upper().replace("UTC", "Z")
    clock = _clock(found["clock"])
    return None if clock is None else datetime.fromisoformat(f"{day}T{clock}{zone}")


def _formatted(format: str, kind: Kind, text: str) -> date | None:
    moment = datetime.strptime(text, format)
    if bool(moment.tzinfo) != (kind is Kind.INSTANT):
        return None
    if kind is Kind.DATE:
        return moment.date() if moment.time() == time() else None
    return moment


def _document(text: str) -> str:
    msgspec.json.decode(text, type=msgspec.Raw)
    return text


def spellings(layout: Layout, declared: Kind | None = None) -> list[Spelling]:
    """Return the spellings to try, in order: those safe to infer, or all of a declared kind."""
    return [
        spelling
        for spelling in _all(declared, layout.date_format, layout.decimal)
        if declared in (None, spelling.kind)
        and (
            not spelling.assumes
            or getattr(layout, spelling.assumes[0]) in (None, spelling.assumes[1])
        )
    ]


@cache
def _all(declared: Kind | None, date_format: str | None, decimal: str | None) -> list[Spelling]:
    words = (["true", "yes", "y", "t", "1"], ["false", "no", "n", "f", "0"])
    point, comma = ("decimal", "."), ("decimal", ",")
    moments = Kind.DATE, Kind.TIMESTAMP, Kind.INSTANT
    found = [
        Spelling(kind, _each(partial(_formatted, date_format, kind)))
        for kind in moments
        if date_format
    ]
    found += [
        Spelling(Kind.BOOLEAN, partial(_boolean, *(w if declared else w[:1] for w in words))),
        Spelling(Kind.INTEGER, _integer),
        Spelling(Kind.DECIMAL, partial(_only, pattern=rf"-?{_WHOLE}(?:\.\d+)?"), point),
        Spelling(
            Kind.DECIMAL,
            lambda column: pc.replace_substring(_only(column, rf"-?{_WHOLE}(?:,\d+)?"), ",", "."),
            comma,
        ),
        Spelling(Kind.DATE, _date),
        Spelling(Kind.TIME, lambda column: _trimmed(_only(column, _TIME))),
        Spelling(Kind.TIMESTAMP, _timestamp),
        Spelling(Kind.INSTANT, _instant),
    ]
    if declared:
        found.append(Spelling(Kind.FLOAT, partial(_only, pattern=_FLOAT), point))
    for assumes in point, comma:
        mark = assumes[1]
        # 192.168.100.200 is no number, unless a decimal comma or the layout says so.
        needs = "," if mark == "," and not (declared or decimal) else ""
        number = partial(amount, mark) if declared else partial(_number, mark, False)
        found.append(Spelling(Kind.DECIMAL, _each(number), assumes, needs))
        if declared:
            found.append(Spelling(Kind.INTEGER, _each(partial(_whole_number, mark)), assumes))
            found.append(Spelling(Kind.FLOAT, _each(partial(_float, mark)), assumes))
    orders = {_DAY_FIRST: ("day_first", True), _MONTH_FIRST: ("day_first", False)}
    found += [
        Spelling(kind, _each(partial(_moment, order, kind)), orders.get(order))
        for kind in moments
        for order in (_YEAR_FIRST, _DAY_FIRST, _MONTH_FIRST, _DAY_AND_NAME, _NAME_AND_DAY)
    ]
    if declared:
        found += [
            Spelling(Kind.TIME, _each(_clock)),
            Spelling(Kind.UUID, _each(UUID)),
            Spelling(Kind.JSON, _each(_document)),
            Spelling(Kind.BINARY, partial(_only, pattern=r"\\x(?:[0-9a-f]{2})*")),
        ]
    return found
