"""Parquet, with its own types both ways."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from math import isfinite
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from ....framework import Column, ColumnType, HeadraceError, Kind, Page, RunContext, Schema
from ....framework.samples import masked
from ....framework.tables import ROWS
from ... import values
from ...encodings import ARROW_TEXT, arrow_text, copy_text
from ...encodings.arrow_text import Array, encode_json, pc, strings
from ...prefetch import overlapped
from ..layout import Layout
from ..spool import Spool

_GROUP_BYTES = 8 << 20
_BATCH_BYTES = 1 << 20
_MAX_DIGITS = 76

_TYPES = {
    Kind.BOOLEAN: pa.bool_(),
    Kind.FLOAT: pa.float64(),
    Kind.BINARY: pa.binary(),
    Kind.DATE: pa.date32(),
    Kind.TIME: pa.time64("us"),
    Kind.TIMESTAMP: pa.timestamp("us"),
    Kind.INSTANT: pa.timestamp("us", "UTC"),
}


def write(
    file: IO[bytes], schema: Schema, pages: Iterable[Page], layout: Layout, run: RunContext
) -> list[str]:
    types = [column.type for column in schema.columns]
    targets, notes = list(map(_target, types)), []
    pages = (_checked(page, schema, run) if page.encoding == ROWS else page for page in pages)
    if None in targets:  # Parquet fixes a decimal's places beforehand, so all values must be seen.
        spool = Spool(run)
        for columns in overlapped(lambda page: arrow_text.from_page(page, types), pages):
            spool.append(dict(zip(schema.names, columns, strict=True)))
        spool.flush()
        for index, name in enumerate(schema.names):
            targets[index] = targets[index] or _decimal_for(spool.column(name))
            if types[index].kind is Kind.DECIMAL and targets[index] == pa.string():
                notes.append(f"Column {name} is written as text: no Parquet decimal holds it.")
        held = zip(*map(spool.column, schema.names), strict=True)
        pages = (Page(pa.record_batch(list(c), list(schema.names)), ARROW_TEXT) for c in held)
    stored = pa.schema(zip(schema.names, targets, strict=True))

    def convert(page: Page) -> Any:
        columns = zip(arrow_text.from_page(page, types), schema.columns, targets, strict=True)
        return pa.record_batch([_cast(*column, run) for column in columns], stored)

    repetitive = [column.name for column in schema.columns if column.type.kind is Kind.TEXT]
    options: Any = {"use_dictionary": repetitive, "dictionary_pagesize_limit": 1 << 16}
    with pq.ParquetWriter(file, stored, **options) as writer:
        groups = _groups(overlapped(convert, pages, threads=1))
        for count, _ in enumerate(overlapped(writer.write_table, groups, threads=1), 1):
            if not count % 8:  # Or the holes between long-lived blocks would add up.
                pa.default_memory_pool().release_unused()
    return notes


def _checked(page: Page, schema: Schema, run: RunContext) -> Page:
    """Plain rows may have text for a value. Arrow's parsers would make too much of that."""
    columns: list[Sequence[Any]] = list(zip(*page.data, strict=True))
    for index, (column, given) in enumerate(zip(schema.columns, columns, strict=True)):
        if _target(column.type) not in (None, pa.string()) and str in set(map(type, given)):
            columns[index], faults = values.fit_column(given, column.type)
            if faults:
                raise _misfit(column, values.text(given[min(faults)]), run)
    return Page(list(zip(*columns, strict=True)))


def _misfit(column: Column, text: str, run: RunContext) -> HeadraceError:
    return HeadraceError(
        f"Column {column.name} holds {masked(column.name, text, run.secrets, 40)!r}, which is no "
        f"{column.type} in Parquet. Correct the value, or read the column as text."
    )


def _groups(batches: Iterable[Any]) -> Iterator[Any]:
    group, size = [], 0
    for batch in batches:
        group.append(batch)
        if (size := size + batch.get_total_buffer_size()) >= _GROUP_BYTES:
            yield pa.Table.from_batches(group)
            group, size = [], 0
    if group:
        yield pa.Table.from_batches(group)


def _target(type: ColumnType) -> Any:
    """The Arrow type for a column, or None if that depends on the values."""
    if type.kind is Kind.INTEGER:
        if type.unsigned and type.size in (None, 64):
            return pa.uint64()
        return pa.int32() if (type.size or 64) + type.unsigned <= 32 else pa.int64()
    if type.kind is Kind.DECIMAL:
        known = type.size and type.scale is not None and 0 <= type.scale <= type.size <= _MAX_DIGITS
        return _decimal(type.size or 0, type.scale or 0) if known else None
    if type.kind is Kind.FLOAT and type.size == 32:
        return pa.float32()
    return _TYPES.get(type.kind, pa.string())


def _decimal(digits: int, places: int) -> Any:
    return (pa.decimal128 if digits <= 38 else pa.decimal256)(digits, places)


def _decimal_for(parts: Iterable[Array]) -> Any:
    whole = places = 0
    for part in parts:
        if arrow_text.matches(part, r"-?\d+(?:\.\d+)?").false_count:
            return pa.string()
        length, point = pc.binary_length(part), pc.find_substring(part, ".")
        before = pc.if_else(pc.less(point, 0), length, point)
        whole = max(whole, pc.max(before).as_py() or 0)
        places = max(places, (pc.max(pc.subtract(length, before)).as_py() or 0) - 1)
    if whole + places > _MAX_DIGITS:
        return pa.string()
    return _decimal(38 if whole + places <= 38 else _MAX_DIGITS, places)


def _cast(column: Array, described: Column, target: Any, run: RunContext) -> Array:
    kind = described.type.kind
    if kind not in (Kind.BINARY, Kind.TIME):  # Arrow parses the other kinds itself.
        with suppress(pa.ArrowInvalid):
            return column.cast(target)
    plain = arrow_text.to_values(column, described.type)
    odd = [value for value in plain if isinstance(value, str)]
    if not odd and kind is not Kind.BOOLEAN:
        with suppress(pa.ArrowInvalid, OverflowError):
            return pa.array(plain, target)
    for text in odd or column.drop_null().to_pylist():
        try:
            strings([text]).cast(target if not odd else pa.null())
        except pa.ArrowException:
            raise _misfit(described, text, run) from None
    raise HeadraceError(f"Column {described.name} does not fit Parquet's {target}.")


def read(file: IO[bytes], spool: Spool, layout: Layout) -> None:
    try:
        source = _opened(file)
        fields = source.schema_arrow
        if len(set(fields.names)) < len(fields):
            raise HeadraceError("Two of its columns have the same name.")
        spool.names.update(dict.fromkeys(fields.names))
        spool.types.update({field.name: _type_of(field.type) for field in fields})
        spool.pointed.update(n for n, type in spool.types.items() if type.kind is not Kind.TEXT)
        batches = (list(map(_spelled, batch.columns)) for batch in _batches(source))
        if (coarse := _opened(file, "us")).schema_arrow != fields:
            batches = map(_in_range, batches, _batches(coarse))
        for columns in batches:
            spool.append(dict(zip(fields.names, columns, strict=True)))
    except pa.ArrowException as error:
        raise HeadraceError(f"It is no readable Parquet file: {error}") from None


def _opened(file: IO[bytes], unit: str = "ns") -> Any:
    return pq.ParquetFile(
        file, buffer_size=_BATCH_BYTES, pre_buffer=False, coerce_int96_timestamp_unit=unit
    )


def _in_range(fine: list[Array], coarse: Any) -> list[Array]:
    """Spark's INT96 timestamps wrap around as nanoseconds, and lose digits as microseconds."""
    seconds = partial(pc.replace_substring_regex, pattern=r"\.\d+", replacement="")
    pairs = zip(fine, map(_spelled, coarse.columns), strict=True)
    return [pc.if_else(pc.equal(seconds(one), seconds(other)), one, other) for one, other in pairs]


def _batches(source: Any) -> Iterator[Any]:
    for index in range(source.num_row_groups):
        group = source.metadata.row_group(index)
        rows = _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
        yield from source.iter_batches(min(max(rows, 1), 10_000), [index], use_threads=False)


def _type_of(type: Any) -> ColumnType:
    is_ = pa.types
    if is_.is_dictionary(type):
        return _type_of(type.value_type)
    if is_.is_uint64(type):
        return ColumnType(Kind.DECIMAL, 20, 0)
    if is_.is_decimal(type):
        return ColumnType(Kind.DECIMAL, type.precision, type.scale)
    if is_.is_timestamp(type):
        return ColumnType(Kind.INSTANT if type.tz else Kind.TIMESTAMP)
    tests = {
        Kind.BOOLEAN: is_.is_boolean(type),
        Kind.INTEGER: is_.is_integer(type),
        Kind.FLOAT: is_.is_floating(type),
        Kind.DATE: is_.is_date(type),
        Kind.TIME: is_.is_time(type),
        Kind.BINARY: "binary" in str(type).partition("<")[0],
        Kind.JSON: is_.is_nested(type) or type == pa.json_(),
        Kind.UUID: type == pa.uuid(),
    }
    return ColumnType(next((kind for kind, passed in tests.items() if passed), Kind.TEXT))


def _spelled(column: Array) -> Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_nested(column.type):
        return strings([_document(value) if value.is_valid else None for value in column])
    if column.type == pa.json_():
        return column.storage
    if _type_of(column.type).kind in (Kind.BINARY, Kind.UUID):
        return arrow_text.from_values(column.to_pylist())
    if pa.types.is_duration(column.type):
        return arrow_text.from_values(list(map(_plain, column)))
    if pa.types.is_timestamp(column.type) and column.type.tz:
        return arrow_text.wrap(
            "", column.cast(pa.timestamp(column.type.unit)).cast(pa.string()), "Z"
        )
    return column.cast(pa.string())


def _document(nested: Any) -> bytes:
    with suppress(ValueError, OverflowError):
        text = encode_json(nested.as_py())
        if b"null" not in text:  # NaN and infinity come out as that too.
            return text
    return encode_json(_plain(nested))


def _plain(value: Any) -> Any:
    """Return an Arrow scalar's Python value, with text for what Python or JSON would lose."""
    if not value.is_valid:
        return None
    if isinstance(value, pa.MapScalar):
        return [list(map(_plain, pair.values())) for pair in value.values]
    if isinstance(value, pa.StructScalar):
        return {name: _plain(field) for name, field in value.items()}
    if isinstance(value, pa.ListScalar):
        return list(map(_plain, value.values))
    try:
        plain = value.as_py()
    except (ValueError, OverflowError):
        unit = value.type.unit if pa.types.is_duration(value.type) else ""
        return value.cast(pa.string()).as_py().replace(" ", "T") + unit
    return copy_text.float_text(plain) if type(plain) is float and not isfinite(plain) else plain
