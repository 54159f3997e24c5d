"""Makes a table of a spool, with the column types that are declared, found, or the target's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from ...framework import Column, ColumnType, HeadraceError, Kind, Page, Pull, Schema, Table
from ...framework.columns import find_column
from ...framework.errors import choices
from ...framework.tables import ROWS
from ..encodings import ARROW_TEXT, arrow_text
from ..encodings.arrow_text import Array, matches, pc, some
from ..encodings.copy_text import COPY_TEXT
from .inference import Inference, Reading
from .layout import Layout
from .records import unfold
from .spellings import cleaned
from .spool import Spool


@dataclass(frozen=True)
class _Field:
    """A column of the spool, on its way into the table."""

    source: str
    type: ColumnType
    reading: Reading

    def read(self, spooled: Array) -> tuple[Array, Array | None]:
        """Return the values in our spelling, and a mask of those not of the type, if any."""
        if self.reading.overlay is not None:
            return spooled, None
        column = self.reading.spelling.read(given := cleaned(spooled))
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
    inference = Inference(spool, layout, declared)
    spool.run.plan(name).expected = spool.rows
    _note(spool, name, spool.notes)

    def field(source: str, target: ColumnType | None) -> _Field:
        reading = inference.reading(source, target, is_key=renamed.get(source) in keys)
        inferred = ColumnType(reading.spelling.kind, inferred_from=source)
        return _Field(source, declared.get(source, inferred), reading)

    def read_as(types: Mapping[str, ColumnType]) -> Table:
        unfold(spool, {*renamed, *types})
        fields = {
            renamed.get(source, source): field(source, types.get(source)) for source in spool.names
        }
        schema = Schema(name, tuple(Column(n, one.type) for n, one in fields.items()), keys)
        source = partial(_pages, spool, name, spool.file or origin, fields)
        return Table(schema, source, expected=spool.rows, origin=origin)

    return read_as({}).rereadable(read_as)


def _find(wanted: str, spool: Spool) -> str:
    if found := find_column(wanted, spool.names):
        return found
    if spool.kinds:  # JSON leaves a field out where it has no value, maybe for a whole day.
        spool.names[wanted] = None
        spool.notes.append(f"No record has a field {wanted}. {choices(wanted, spool.kinds)}")
        return wanted
    raise HeadraceError(f"There is no column {wanted}. {choices(wanted, spool.names)}")


def _note(spool: Spool, table: str, notes: Sequence[str]) -> None:
    part = spool.run.plan(table)
    for note in map(spool.run.secrets.hide, notes):
        if note and note not in part.notes:
            spool.run.log.warning("{}: {}", table, note)
            part.notes.append(note)


def _pages(
    spool: Spool, table: str, where: str, fields: Mapping[str, _Field], pull: Pull
) -> Iterator[Page]:
    """Only now is it known which columns are wanted, and as what. So only now do we ask."""
    wanted = [fields[column] for column in pull.columns or fields]
    for one in wanted:
        if one.reading.error:
            raise HeadraceError(f"{where}: {one.reading.error}")
    for reason in spool.bad_rows:
        if not pull.reject:
            raise HeadraceError(f"{where}: {reason}")
        pull.reject(f"{where}: {reason}")
    _note(spool, table, [one.reading.note for one in wanted])
    encoding = next((e for e in pull.encodings if e in (ARROW_TEXT, COPY_TEXT)), ROWS)
    for page in zip(*(spool.column(f.source, f.reading.overlay) for f in wanted), strict=True):
        yield _page(page, wanted, encoding)


def _page(spooled: Sequence[Array], fields: list[_Field], encoding: str) -> Page:
    columns, misfits = zip(*map(_Field.read, fields, spooled), strict=True)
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
