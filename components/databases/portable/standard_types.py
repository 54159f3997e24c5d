"""Which of SQL's standard types may store a value, where nothing else is known of a database."""

from collections.abc import Iterator
from datetime import datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import sqlalchemy as sa

from ....framework import ColumnType, Kind
from ..widths import holds

_INTEGERS = {16: sa.SmallInteger, 32: sa.Integer, 64: sa.BigInteger}
# In characters. Rows and index entries have limits in bytes, which no dialect reports.
_LONGEST, _LONGEST_KEY = 500, 200
_SPELLED = {Kind.BOOLEAN: 5, Kind.TIME: 20, Kind.TIMESTAMP: 40, Kind.INSTANT: 40, Kind.UUID: 36}


def candidates(type: ColumnType, key: bool) -> Iterator[tuple[ColumnType, Any, Any]]:
    """Types to store one in, best first, each with a value to try it by, if it needs trying."""
    kind, size, scale = type.kind, type.size, type.scale
    stored = ColumnType(kind, size, scale)
    places = 6 if scale is None else scale
    fraction = int("123456"[: max(places, 0)].ljust(6, "0"))
    match kind:
        case Kind.BOOLEAN:
            yield stored, sa.Boolean(), True
        case Kind.INTEGER:
            bits = next(n for n in _INTEGERS if holds(ColumnType(kind, n), type))
            yield ColumnType(kind, bits), _INTEGERS[bits](), None
        case Kind.DECIMAL if size and 0 <= (scale or 0) <= size:
            yield stored, sa.Numeric(size, scale or 0), Decimal(f"{'7' * size}e-{scale or 0}")
        case Kind.FLOAT:
            yield ColumnType(kind), sa.DOUBLE_PRECISION(), None
        case Kind.BINARY if key:
            size = min(size or _LONGEST_KEY, _LONGEST_KEY)
            yield ColumnType(kind, size), sa.VARBINARY(size), None
        case Kind.BINARY:
            yield ColumnType(kind), sa.LargeBinary(), None
        case Kind.DATE:
            yield stored, sa.Date(), None
        case Kind.TIME:
            yield stored, sa.Time(), time(23, 59, 59, fraction)
        case Kind.TIMESTAMP:
            yield stored, sa.TIMESTAMP(), datetime(2000, 1, 1, 23, 59, 59, fraction)
        case Kind.UUID:
            yield stored, sa.UUID(), UUID(int=1)
    if kind is Kind.DECIMAL:
        size = size + abs(scale or 0) + 3 if size else _LONGEST_KEY
    elif kind is not Kind.TEXT:
        size = _SPELLED.get(kind)
    if key:
        size = min(size or _LONGEST_KEY, _LONGEST_KEY)
    if size and size <= _LONGEST:
        yield ColumnType(Kind.TEXT, size), sa.String(size), None
    yield ColumnType(Kind.TEXT), sa.Text(), None
