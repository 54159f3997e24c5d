"""Fits plain values to a column's type: exactly, or not at all."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from math import isfinite
from struct import pack, unpack
from types import NoneType
from typing import Any
from uuid import UUID

from ..framework import ColumnType, HeadraceError, Kind
from .encodings import copy_text

_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d{1,4})?|NaN|-?Infinity", re.ASCII)
_CLOCK = r"\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)?(Z| ?[-+]\d\d(:?\d\d){0,2})?"
_DAY_AND_CLOCK = re.compile(rf"\d{{4}}-\d\d-\d\d([ T]{_CLOCK})?", re.ASCII)
# What databases hold and Python does not. It stays text, for the target to take or refuse.
_FAR_DATE = re.compile(r"-?infinity|\d{5,}-\d\d-\d\d( [\d:.+-]+)?|\d+-\d\d-\d\d( [\d:.+-]+)? BC")
LONG_TIME = re.compile(r"-\d+:\d\d:\d\d(\.\d{1,6})?|(2[4-9]|[3-9]\d|\d{3}):\d\d:\d\d(\.\d{1,6})?")
_TOO_FINE = re.compile(r"\d\d:\d\d:\d\d\.\d{6}0*[1-9]")
CLOCKED = Kind.TIME, Kind.TIMESTAMP, Kind.INSTANT
_TRUTH = {"1": True, "true": True, "t": True, "0": False, "false": False, "f": False}


class Unfit(HeadraceError):
    """A value would be changed on its way into a column."""


def text(value: Any) -> str:
    """The exact text form of a plain value."""
    match value:
        case str():
            return value
        case bool():
            return "true" if value else "false"
        case Decimal():
            return f"{value:f}"
        case float():
            return repr(value) if isfinite(value) else copy_text.float_text(value)
        case bytes():
            return "\\x" + value.hex()
        case dict():
            pairs = (f"{_json(text(key))}: {_json(item)}" for key, item in value.items())
            return "{" + ", ".join(pairs) + "}"
        case list() | tuple():
            return "[" + ", ".join(map(_json, value)) + "]"
    return str(value)


def _json(value: Any) -> str:
    if isinstance(value, bool | int | float | Decimal | dict | list | tuple):
        return text(value)
    return "null" if value is None else json.dumps(text(value), ensure_ascii=False)


def parse_moment(spelled: str) -> datetime:
    """Read an ISO 8601 date or timestamp. More than six decimals would be cut, and are refused."""
    if not _DAY_AND_CLOCK.fullmatch(spelled) or spelled[11:13] == "24":
        raise ValueError(spelled)
    return datetime.fromisoformat(re.sub(" (?=[-+])", "", spelled))


def fit(value: Any, type: ColumnType) -> Any:
    """The same value as the column's Python type. Raises `Unfit` if there is none."""
    if value is None:
        return None
    try:
        return _FIT[type.kind](value, type)
    except (ValueError, TypeError, KeyError, ArithmeticError):
        if isinstance(value, str) and type.kind in CLOCKED and _TOO_FINE.search(value):
            raise Unfit("is finer than microseconds") from None
        raise Unfit(f"is not a valid {type.kind}") from None


def fit_column(values: Sequence[Any], to: ColumnType) -> tuple[Sequence[Any], dict[int, str]]:
    """Fit a column's values. Also return, by position, why those that do not fit do not."""
    with suppress(UnicodeError):
        if _already_fit(values, to):
            return values, {}
    fitted, faults = [], {}
    for position, value in enumerate(values):
        try:
            fitted.append(fit(value, to))
        except Unfit as fault:
            fitted.append(None)
            faults[position] = str(fault)
    return fitted, faults


def _already_fit(values: Sequence[Any], to: ColumnType) -> bool:
    """The usual case, settled without a Python call for each value."""
    types, kind = set(map(type, values)), to.kind
    if NoneType in types:
        values = [value for value in values if value is not None]
    if len(types := types - {NoneType}) != 1:
        return not types
    held = types.pop()
    if held is str and kind in copy_text.TEXTUAL and not to.padded:
        "".join(values).encode()
        return to.size is None or max(map(len, values)) <= to.size
    if held is int and kind is Kind.INTEGER:
        return min(values) in (valid := integers(to)) and max(values) in valid
    if held is Decimal and kind is Kind.DECIMAL and to.size:
        step = Decimal(1).scaleb(-(to.scale or 0))
        return all(map(step.same_quantum, values)) and (
            max(map(Decimal.adjusted, values)) < to.size - (to.scale or 0)
        )
    if issubclass(held, datetime) and kind is Kind.TIMESTAMP and to.scale in (None, 6):
        return not any(value.tzinfo for value in values)
    if held is float and kind is Kind.FLOAT:
        return to.size != 32 and to.scale is None
    simple = {bool: Kind.BOOLEAN, date: Kind.DATE, UUID: Kind.UUID, Decimal: Kind.DECIMAL}
    return simple.get(held) is kind


def parsing_loss(document: str, as_floats: bool = False) -> str | None:
    """What a column that keeps JSON parsed, and perhaps its numbers as floats, would lose."""

    def unique(pairs: list[tuple[str, Any]]) -> None:
        if len(dict(pairs)) < len(pairs):
            raise Unfit("would lose one of two equal keys")

    def number(spelled: str) -> None:
        if as_floats and not (spelled.lstrip("-").isdigit() and -(2**63) <= int(spelled) < 2**64):
            fit(spelled, ColumnType(Kind.FLOAT))

    try:
        json.loads(document, object_pairs_hook=unique, parse_float=number, parse_int=number)
    except Unfit as fault:
        return str(fault)
    except (ValueError, RecursionError):  # The database will say what is wrong with it.
        pass
    return None


def integers(type: ColumnType) -> range:
    bits = type.size or 64
    return range(2**bits) if type.unsigned else range(-(2 ** (bits - 1)), 2 ** (bits - 1))


def _number(value: Any) -> Decimal:
    if isinstance(value, str) and not _NUMBER.fullmatch(value):
        raise ValueError(value)  # Leading zeros among others, which a number would lose.
    if not isinstance(value, str | int | float | Decimal):
        raise TypeError(value)
    return Decimal(repr(value) if isinstance(value, float) else value)


def _boolean(value: Any, _: ColumnType) -> bool:
    return _TRUTH[text(value).lower()]


def _integer(value: Any, type: ColumnType) -> int:
    number = _number(value)
    if number != (whole := int(number)):
        raise Unfit("would lose its decimals")
    if whole not in integers(type):
        raise Unfit("is out of range")
    return whole


def _decimal(value: Any, type: ColumnType) -> Decimal:
    number = _number(value)
    if not type.size or not number.is_finite():
        return number
    scale = type.scale or 0
    if number and number.adjusted() >= type.size - scale:
        raise Unfit("is out of range")
    top, bottom = number.as_integer_ratio()
    units, rest = divmod(top * 10 ** max(scale, 0), bottom * 10 ** max(-scale, 0))
    if rest:
        raise Unfit("would be rounded")
    return Decimal(f"{units}e{-scale}")


def _float(value: Any, type: ColumnType) -> float:
    near = value if isinstance(value, float) else float(_number(value))
    if near != near:
        return near
    exact = near is value or _number(value) in (Decimal(near), Decimal(repr(near)))
    if exact and type.size == 32:
        exact = near in (copy_text.single(near), *unpack("f", pack("f", near)))
    if not exact or (type.scale is not None and round(near, type.scale) != near):
        raise Unfit("would be rounded")
    return near


def _text(value: Any, type: ColumnType) -> str:
    if isinstance(value, bytes | bytearray | memoryview):
        raise Unfit("is binary, not text")
    spelled = text(value)
    try:
        spelled.encode()
    except UnicodeError:
        raise Unfit("is not valid Unicode") from None
    if type.size is not None and len(spelled) > type.size:
        raise Unfit(f"is {len(spelled):,} characters long")
    if type.padded and spelled.endswith(" ") and len(spelled) != type.size:
        raise Unfit("would lose its trailing blanks")
    return spelled


def _binary(value: Any, type: ColumnType) -> bytes:
    data = bytes(memoryview(value))
    if type.size is not None and (len(data) != type.size if type.padded else len(data) > type.size):
        raise Unfit(f"is {len(data):,} bytes long")
    return data


def _date(value: Any, type: ColumnType) -> date | str:
    moment = _timestamp(value, ColumnType(Kind.TIMESTAMP))
    if ":" in moment if isinstance(moment, str) else moment.time() != time():
        raise Unfit("would lose its time of day")
    return moment if isinstance(moment, str) else moment.date()


def _time(value: Any, type: ColumnType) -> time | str:
    if isinstance(value, str) and LONG_TIME.fullmatch(value):
        return _whole_seconds(value, type)
    clock = value if isinstance(value, time) else parse_moment(f"2000-01-01 {value}").timetz()
    if clock.tzinfo:
        raise Unfit("would lose its time zone")
    return _whole_seconds(clock, type)


def _timestamp(value: Any, type: ColumnType) -> datetime | str:
    if isinstance(value, str) and _FAR_DATE.fullmatch(value):
        return _whole_seconds(value, type)
    moment = value if isinstance(value, datetime) else parse_moment(text(value))
    if moment.tzinfo and type.kind is Kind.TIMESTAMP:
        raise Unfit("would lose its time zone")
    if not moment.tzinfo and type.kind is Kind.INSTANT:
        raise Unfit("has no time zone")
    # This raises if the instant lies outside Python's years in UTC.
    copy_text.fields([moment], type.kind)
    return _whole_seconds(moment, type)


def _whole_seconds(value: Any, type: ColumnType) -> Any:
    """The value, if its fraction of a second needs no more places than the type has."""
    if type.scale is not None and re.search(rf"\.\d{{{type.scale}}}\d*[1-9]", str(value)):
        raise Unfit("would be rounded")
    return value


def _uuid(value: Any, _: ColumnType) -> UUID:
    return value if isinstance(value, UUID) else UUID(text(value))


_FIT: dict[Kind, Callable[[Any, ColumnType], Any]] = {
    Kind.BOOLEAN: _boolean,
    Kind.INTEGER: _integer,
    Kind.DECIMAL: _decimal,
    Kind.FLOAT: _float,
    Kind.TEXT: _text,
    Kind.BINARY: _binary,
    Kind.DATE: _date,
    Kind.TIME: _time,
    Kind.TIMESTAMP: _timestamp,
    Kind.INSTANT: _timestamp,
    Kind.UUID: _uuid,
    Kind.JSON: _text,
    Kind.OTHER: _text,
}
