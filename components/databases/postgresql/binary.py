"""Spells columns of text in COPY's binary format, which the server loads in half the time."""

from collections.abc import Callable, Sequence
from functools import partial
from struct import pack

import pyarrow as pa

from ...encodings.arrow_text import Array, holds, pc, strings, view

_EPOCH_DAYS = 10_957  # PostgreSQL counts from 2000, and Arrow from 1970.
_EPOCH_MICROSECONDS = _EPOCH_DAYS * 86_400_000_000
_MAX_DIGITS = 100
_NULL = pack(">i", -1)

Pieces = list[Array]
"""Columns of bytes. A row's pieces make up its field: a length, and then the value."""


def rows(columns: Sequence[Array], types: Sequence[str]) -> memoryview | None:
    """The rows, for columns of these PostgreSQL types. None, if the server must read the text."""
    if not _FIELDS.keys() >= set(types):
        return None
    try:
        fields = [_FIELDS[type](column) for column, type in zip(columns, types, strict=True)]
    except ValueError:  # Such as NaN, or a number out of range.
        return None
    pieces = [pa.scalar(pack(">h", len(fields))), *(piece for field in fields for piece in field)]
    return view(pc.binary_join_element_wise(*pieces, b"", null_handling="replace"))


def _bytes(numbers: Array) -> Array:
    """Each number's bytes, in network order."""
    return pc.binary_reverse(numbers.view(pa.binary(numbers.type.byte_width)).cast(pa.binary()))


def _text(column: Array) -> Pieces:
    return [_bytes(pc.binary_length(column)).fill_null(_NULL), column.view(pa.binary())]


def _boolean(column: Array) -> Pieces:
    return [_picked([pack(">i?", 1, False), pack(">i?", 1, True)], column.cast(pa.int8()))]


def _picked(options: list[bytes], index: Array) -> Array:
    return pa.array([*options, _NULL], pa.binary()).take(index.fill_null(len(options)))


def _number(type: pa.DataType, column: Array) -> Pieces:
    length = pa.scalar(pack(">i", type.byte_width))
    lengths = pc.if_else(column.is_valid(), length, _NULL) if column.null_count else length
    return [lengths, _bytes(column.cast(type))]


def _moment(type: pa.DataType, count: pa.DataType, epoch: int, column: Array) -> Pieces:
    return _number(count, pc.subtract(column.cast(type).view(count), pa.scalar(epoch, count)))


def _numeric(column: Array) -> Pieces:
    """A header, and groups of four digits. Each value gets as many: the server drops the zeros."""
    unsigned = pc.ascii_ltrim(column, "-") if holds(column, "-") else column
    length, point = pc.binary_length(unsigned), pc.find_substring(unsigned, ".")
    whole = pc.if_else(pc.less(point, 0), length, point)
    digits = pc.replace_substring(unsigned, ".", "")
    places = pc.subtract(pc.binary_length(digits), whole)
    before, after = (-(-(pc.max(count).as_py() or 1) // 4) for count in (whole, places))
    if 4 * (groups := before + after) > _MAX_DIGITS:
        raise ValueError
    scales = range(4 * after + 1)
    zeros = strings(["0" * (4 * after - scale) for scale in scales]).take(places)
    aligned = pc.binary_join_element_wise(digits, zeros, "", null_handling="replace")
    padded = pc.ascii_lpad(aligned, 4 * groups, "0")
    body = _recut(_bytes(_recut(padded, 4).view(pa.string()).cast(pa.int16())), 2 * groups)
    headers = [
        pack(">ihhhh", 8 + 2 * groups, groups, before - 1, sign, scale)
        for sign in (0, 0x4000)
        for scale in scales
    ]
    index = pc.if_else(pc.starts_with(column, "-"), pc.add(places, len(scales)), places)
    body = pc.if_else(column.is_valid(), body, b"") if column.null_count else body
    return [_picked(headers, index), body]


def _recut(column: Array, size: int) -> Array:
    """The same bytes, in values of this size."""
    whole = pa.py_buffer(view(column))
    return pa.Array.from_buffers(pa.binary(size), len(whole) // size, [None, whole]).cast("binary")


_FIELDS: dict[str, Callable[[Array], Pieces]] = {
    "text": _text,
    "json": _text,
    "boolean": _boolean,
    "smallint": partial(_number, pa.int16()),
    "integer": partial(_number, pa.int32()),
    "bigint": partial(_number, pa.int64()),
    "double precision": partial(_number, pa.float64()),
    "numeric": _numeric,
    "date": partial(_moment, pa.date32(), pa.int32(), _EPOCH_DAYS),
    "timestamp without time zone": partial(
        _moment, pa.timestamp("us"), pa.int64(), _EPOCH_MICROSECONDS
    ),
    "timestamp with time zone": partial(
        _moment, pa.timestamp("us", "UTC"), pa.int64(), _EPOCH_MICROSECONDS
    ),
}
