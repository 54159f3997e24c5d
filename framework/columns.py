"""Column types, in terms that every source and target understands."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, datetime, time
from decimal import Decimal
from enum import StrEnum
from typing import Self
from uuid import UUID

from .errors import choices


class Kind(StrEnum):
    """What a column holds, with the Python type of its values in a plain row.

    NULL is None. A value that the Python type cannot hold, such as the date `infinity`, comes
    as it is in the source, mostly as text: the writer stores it exactly or names it.
    """

    BOOLEAN = "boolean"  # bool
    INTEGER = "integer"  # int
    DECIMAL = "decimal"  # Decimal
    FLOAT = "float"  # float
    TEXT = "text"  # str
    BINARY = "binary"  # bytes
    DATE = "date"  # date
    TIME = "time"  # time, without a zone
    TIMESTAMP = "timestamp"  # datetime, without a zone
    INSTANT = "instant"  # datetime, with a zone
    UUID = "uuid"  # UUID
    JSON = "json"  # str: the document's text, so that numbers keep their digits
    OTHER = "other"  # str: the source's exact text form of an array, an interval, ...


_KINDS: dict[type, Kind] = {
    bool: Kind.BOOLEAN,
    int: Kind.INTEGER,
    Decimal: Kind.DECIMAL,
    float: Kind.FLOAT,
    bytes: Kind.BINARY,
    datetime: Kind.TIMESTAMP,
    date: Kind.DATE,
    time: Kind.TIME,
    UUID: Kind.UUID,
    dict: Kind.JSON,
    list: Kind.JSON,
}


@dataclass(frozen=True)
class ColumnType:
    kind: Kind
    size: int | None = None
    """Bits of an integer or float (None: 64); digits, characters or bytes (None: no limit)."""
    scale: int | None = None
    """Decimal places (None: as each value has them), or those of a second (None: 6)."""
    unsigned: bool = False
    padded: bool = False
    """A fixed-width type, which fills a short value up to its size."""
    native: str = field(default="", repr=False)
    """The declaration in the database that it comes from, reused in another of that `dialect`."""
    dialect: str = field(default="", repr=False)
    inferred_from: str = field(default="", repr=False, compare=False)
    """Set if the type is only a guess from values: the source's name for their field."""

    def __str__(self) -> str:
        limits = ",".join(str(n) for n in (self.size, self.scale) if n is not None)
        return self.native or (f"{self.kind}({limits})" if limits else self.kind)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a type as a config declares it: "date", "text(40)", "decimal(12,2)"."""
        match = re.fullmatch(r"(\w+)(?:\((\d+)(?:,(\d+))?\))?", text.lower().replace(" ", ""))
        valid = [kind.value for kind in Kind if kind is not Kind.OTHER]
        if not match or match[1] not in valid:
            raise ValueError(f"{text!r} is not a column type. {choices(text, valid)}")
        kind, size = Kind(match[1]), int(match[2]) if match[2] else None
        if kind is Kind.DECIMAL and size:
            return cls(kind, size, int(match[3] or 0))
        if size is not None and (not size or match[3] or kind not in (Kind.TEXT, Kind.BINARY)):
            raise ValueError(f"{text!r}: a size is written text(40), binary(16) or decimal(12,2).")
        return cls(kind, size)

    @classmethod
    def of(cls, values: Iterable[object]) -> Self:
        """The type that holds all these Python values: text, if they are of several kinds."""
        kinds = {_kind_of(value) for value in values if value is not None}
        if len(kinds) > 1 and kinds <= {Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT}:
            return cls(Kind.DECIMAL)
        return cls(kinds.pop() if len(kinds) == 1 else Kind.TEXT)


def _kind_of(value: object) -> Kind:
    if isinstance(value, datetime) and value.tzinfo:
        return Kind.INSTANT
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return Kind.DECIMAL
    return next((kind for python, kind in _KINDS.items() if isinstance(value, python)), Kind.TEXT)


@dataclass(frozen=True)
class Column:
    name: str
    type: ColumnType
    nullable: bool = True


def find_column(wanted: str, names: Iterable[str]) -> str | None:
    """Return `wanted` if it is among the names, or else the only one that differs just in case."""
    alike = [name for name in names if name.casefold() == wanted.casefold()]
    if wanted in alike:
        return wanted
    return alike[0] if len(alike) == 1 else None
