"""Makes a schema and pages of a spool, with the column types that are declared or found."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from ...framework import Column, ColumnType, HeadraceError, Kind, Page, Pull, Schema, Table
from ...framework.errors import choices
from ...framework.tables import ROWS
from ..encodings import ARROW_TEXT, arrow_text
from ..encodings.arrow_text import Array, matches, pc, some
from ..encodings.copy_text import COPY_TEXT
from ..prefetch import overlapped
from .inference import cleaned, infer
from .layout import Layout
from .spellings import Spelling
from .spool import Spool


@dataclass(frozen=True)
class _Field:
    """A column of the spool, on its way into the table."""

    source: str
    type: ColumnType
    spelling: Spelling | None
    respelled: bool
    """Whether every value fits, so that the spool has the column in our spelling already."""

    def read(self, raw: Array) -> tuple[Array, Array | None]:
        """The values in our spelling, and a mask of those that are not of the type, if any."""
        if not self.spelling or self.respelled:
            return raw, None
        column = self.spelling.read(given := cleaned(raw))
        if column.null_count == given.null_count:
            return column, None
        return pc.coalesce(column, given), pc.and_(column.is_null(), given.is_valid())

    def exceeds(self, column: Array) -> bool:
        """Whether a value is longer than a declared size allows."""
        kind, size, scale = self.type.kind, self.type.size, self.type.scale or 0
        if size and kind is Kind.DECIMAL:
            pattern = rf"-?0?\d{{0,{max(size - scale, 0)}}}(?:\.\d{{0,{scale}}}0*)?"
            return size > 1000 or bool(matches(column, pattern).false_count)
        if size and kind in (Kind.TEXT, Kind.BINARY):
            limit = size if kind is Kind.TEXT else 2 * size + 2
            return some(pc.greater(pc.utf8_length(column), limit))
        return False


def table_of(spool: Spool, name: str, origin: str, layout: Layout, key: Sequence[str]) -> Table:
    """Return the table in a filled spool.

    Declared and key columns match in any letter case, and are named as the config has them.
    """
    spool.flush()
    if not spool.names:
        return Table(Schema(name, ()), lambda _: (), expected=0, origin=origin)
    renamed = {_find(wanted, spool): wanted for wanted in (*spool.declared, *key)}
    declared = spool.types | {_find(n, spool): type for n, type in spool.declared.items()}
    keys = tuple(renamed[_find(column, spool)] for column in key)

    def read_as(types: Mapping[str, ColumnType], spool: Spool) -> Table:
        fields = {renamed.get(one.source, one.source): one for one in _fields(spool, layout, types)}
        columns = tuple(Column(column, one.type) for column, one in fields.items())
        source = partial(_pages, spool, fields)
        return Table(Schema(name, columns, keys), source, expected=spool.rows, origin=origin)

    table = read_as(declared, inferred := spool.snapshot())
    part = spool.run.plan(name)
    part.expected = spool.rows
    for note in map(spool.run.secrets.hide, inferred.notes):
        spool.run.log.warning("{}: {}", name, note)
        part.notes.append(note)
    return table.rereadable(lambda types: read_as({**types, **declared}, spool.snapshot()))


def _fields(spool: Spool, layout: Layout, types: Mapping[str, ColumnType]) -> Iterator[_Field]:
    readings = infer(spool, layout, {source: type.kind for source, type in types.items()})
    for source in spool.names:
        spelling, draft = None, None
        if reading := readings.get(source):
            spelling, draft = reading.spelling, reading.draft
            spool.adopt(source, draft or {})
        inferred = ColumnType(spelling.kind if spelling else Kind.TEXT, inferred_from=source)
        yield _Field(source, types.get(source, inferred), spelling, draft is not None)


def _pages(spool: Spool, fields: Mapping[str, _Field], pull: Pull) -> Iterator[Page]:
    wanted = [fields[column] for column in pull.columns or fields]
    encoding = next((e for e in pull.encodings if e in (ARROW_TEXT, COPY_TEXT)), ROWS)
    make = partial(_page, fields=wanted, encoding=encoding)
    in_threads = overlapped if encoding == COPY_TEXT else map
    return in_threads(make, spool.pages([one.source for one in wanted]))


def _find(wanted: str, spool: Spool) -> str:
    if wanted in spool.names:
        return wanted
    alike = [name for name in spool.names if name.casefold() == wanted.casefold()]
    if len(alike) == 1:
        return alike[0]
    if spool.kinds:  # JSON leaves a field out where it has no value, maybe for a whole day.
        spool.names[wanted] = None
        spool.notes.append(f"No record has a field {wanted}. {choices(wanted, spool.kinds)}")
        return wanted
    raise HeadraceError(f"There is no column {wanted}. {choices(wanted, spool.names)}")


def _page(raw: list[Array], fields: list[_Field], encoding: str) -> Page:
    columns, misfits = zip(*map(_Field.read, fields, raw), strict=True)
    # A bulk encoding vouches for its values, so the writer gets any doubtful ones in plain rows.
    if all(mask is None for mask in misfits) and not any(map(_Field.exceeds, fields, columns)):
        if encoding == ARROW_TEXT:
            return Page(pa.record_batch(list(columns), [f.source for f in fields]), ARROW_TEXT)
        if encoding == COPY_TEXT:
            return Page(arrow_text.to_lines(columns).split(b"\n")[:-1], COPY_TEXT)
    values = []
    for one, column, mask in zip(fields, columns, misfits, strict=True):
        if mask is None:
            values.append(arrow_text.to_values(column, one.type))
        else:
            good = arrow_text.to_values(pc.if_else(mask, arrow_text.NOTHING, column), one.type)
            bad = pc.if_else(mask, column, arrow_text.NOTHING).to_pylist()
            values.append([text or value for value, text in zip(good, bad, strict=True)])
    return Page(list(zip(*values, strict=True)))
