"""Which column types hold every value of which others."""

from ...framework import ColumnType, Kind
from ..values import CLOCKED, integers

_NUMBERS = Kind.INTEGER, Kind.DECIMAL


def holds(outer: ColumnType, inner: ColumnType) -> bool:
    """Whether every value of `inner` is a value of `outer`, with the same spelling."""
    if outer.native and (outer.native, outer.dialect) == (inner.native, inner.dialect):
        return True
    if outer.kind is Kind.DECIMAL and inner.kind in _NUMBERS:
        room, needed = _digits(outer), _digits(inner)
        return not room or (bool(needed) and room[0] >= needed[0] and room[1] >= needed[1])
    if outer.kind is not inner.kind:
        return False
    match outer.kind:
        case Kind.INTEGER:
            return integers(inner)[0] in integers(outer) and integers(inner)[-1] in integers(outer)
        case Kind.FLOAT:
            return (outer.size or 64) == (inner.size or 64) and outer.scale is None
        case Kind.TEXT | Kind.BINARY if outer.padded:
            return inner.padded and inner.size == outer.size
        case Kind.TEXT | Kind.BINARY:
            return outer.size is None or (inner.size is not None and outer.size >= inner.size)
        case Kind.JSON:  # These two keep a document parsed.
            return (outer.dialect, outer.native) not in (("postgresql", "jsonb"), ("mysql", "json"))
        case kind if kind in CLOCKED:
            return _places(outer) >= _places(inner)
    return outer.kind is not Kind.OTHER


def wider(one: ColumnType, other: ColumnType) -> ColumnType:
    """The narrowest type that holds both. Types with nothing else in common meet in text."""
    kinds = {one.kind, other.kind}
    if kinds <= {Kind.BOOLEAN, Kind.INTEGER} and Kind.BOOLEAN in kinds:
        return ColumnType(Kind.INTEGER) if len(kinds) > 1 else other
    if one.kind is Kind.TIME and other.native == "interval":
        return other
    labels = one.native.rpartition(")")[0]
    if holds(other, one) or (labels.startswith(("enum(", "set(")) and labels in other.native):
        return other
    if kinds == {Kind.INTEGER} and all(holds(ColumnType(Kind.INTEGER), t) for t in (one, other)):
        return ColumnType(Kind.INTEGER)
    if kinds <= {*_NUMBERS, Kind.FLOAT}:
        first, second = _digits(one), _digits(other)
        if kinds == {Kind.FLOAT}:
            return ColumnType(Kind.FLOAT)
        if not first or not second:
            return ColumnType(Kind.DECIMAL)
        scale = max(first[1], second[1])
        return ColumnType(Kind.DECIMAL, max(first[0], second[0]) + scale, scale)
    if kinds in ({Kind.TEXT}, {Kind.BINARY}):
        return ColumnType(one.kind, one.size and other.size and max(one.size, other.size))
    if kinds <= {Kind.DATE, Kind.TIMESTAMP}:
        return ColumnType(Kind.TIMESTAMP)
    return ColumnType(one.kind if len(kinds) == 1 and one.kind is not Kind.OTHER else Kind.TEXT)


def as_decimal(type: ColumnType) -> ColumnType:
    """For an integer type that a database lacks."""
    return ColumnType(Kind.DECIMAL, len(str(integers(type)[-1])), 0)


def _digits(type: ColumnType) -> tuple[int, int] | None:
    """How many a number has before the point and after it; None, if there is no limit."""
    if type.kind is Kind.INTEGER:
        type = as_decimal(type)
    if type.kind is not Kind.DECIMAL or not type.size:
        return None
    return type.size - (type.scale or 0), type.scale or 0


def _places(type: ColumnType) -> int:
    return 6 if type.scale is None else type.scale
