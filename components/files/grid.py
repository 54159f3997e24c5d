"""Finds the table in a sheet or CSV file: below a title, between empty rows, above a total."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce

import pyarrow as pa

from ...framework import HeadraceError
from ..encodings.arrow_text import NOTHING, Array, pc, strings
from .layout import Layout
from .spool import Spool

SAMPLE_ROWS = 200
"""So many rows from the top decide where the header is."""

_VALUE = re.compile(r"[-+(]?\d[\d.,:/' T-]*\)?")
_YEAR = re.compile(r"(19|20)\d\d")
_TOTAL = re.compile(
    r"((grand |sub)?totals?|sum|summe|gesamt(summe)?|totaal|totale) ?(\(.*\)|\d.*)? ?:?", re.I
)

Cells = Sequence[str | None]


def _filled(row: Cells) -> list[str]:
    return [cell.strip() for cell in row if cell and cell.strip()]


def find_header(rows: Sequence[Cells], layout: Layout) -> int | None:
    """The header's row, from 1, among the first rows. 0: there is none. None: all are empty."""
    filled = [_filled(row) for row in rows]
    if not any(filled):
        return None
    if layout.header_row is not None:
        if layout.header_row and not any(filled[layout.header_row - 1 : layout.header_row]):
            raise HeadraceError(f"Row {layout.header_row} is empty. Correct header_row.")
        return layout.header_row
    counts = Counter(len(cells) for cells in filled if cells)
    width = max(counts, key=lambda count: (counts[count] * count, count))
    for index, cells in enumerate(filled):
        has_values = any(map(_is_value, cells))
        apart = not any(filled[index + 1 : index + 2])
        labelled = any(cell.endswith(":") for cell in cells)
        caption = has_values or apart or labelled
        unnamed_first = len(cells) == width - 1 and not _filled(rows[index][:1])
        below = rows[index + 1 :] if apart or len(cells) < width else ()
        rival = _words_above_values(below, len(cells), layout.nulls)
        # One word above numbers may be an odd value, but two different ones are names.
        if len(rival) > 1 or (rival and (has_values or labelled)):
            continue
        if len(cells) >= width or (not caption and (2 * len(cells) > width or unnamed_first)):
            if rival:
                raise HeadraceError(
                    f"Row {index + 1} may be the header, or a title. Set header_row."
                )
            if any(_is_value(cell) and not _YEAR.fullmatch(cell) for cell in cells):
                raise HeadraceError(
                    f"Row {index + 1} should be the header, but looks like data. Set header_row "
                    "(0 if there is no header), or for CSV the separator."
                )
            return index + 1
    return next(row for row, cells in enumerate(filled, 1) if cells)


def _words_above_values(rows: Sequence[Cells], least: int, nulls: Sequence[str]) -> set[str]:
    """If the first filled row could be a header, what it has above numbers and dates."""
    first, *rest = [row for row in rows if _filled(row)] or [()]
    valued = {n for row in rest for n, cell in enumerate(row) if _is_value(cell)}
    words = {"".join(_filled(first[n : n + 1])) for n in valued}
    is_data = words & {"", *nulls} or any(map(_is_value, first))
    return set() if is_data or len(_filled(first)) < least else words


def _is_value(cell: str | None) -> bool:
    return bool(cell and _VALUE.fullmatch(cell.strip()))


def fill(
    spool: Spool, top: Sequence[Cells], batches: Iterable[list[Array]], layout: Layout
) -> None:
    """Spool the rows below the header, which is the last row of `top` if that has any."""
    names = [(cell or "").strip() for cell in (top[-1] if top else ())]
    if twice := [name for name, count in Counter(filter(None, names)).items() if count > 1]:
        raise HeadraceError(
            f"The header in row {len(top)} names {twice[0]} twice. Rename one, or set header_row."
        )
    if spool.names and set(filter(None, names)) - set(spool.names):
        raise HeadraceError("Its header differs from that of the first page.")
    if not layout.header_row and not spool.names and any(map(_filled, top[:-1])):
        spool.notes.append(f"Row {len(top)} is taken for the header. If it is not, set header_row.")
    spool.names.update(dict.fromkeys(filter(None, names)))
    for columns in _without_footer(_tidied(batches, spool, layout), layout):
        named = {}
        for index, column in enumerate(columns):
            if any(names[index : index + 1]) or not pc.all(_blank(column)).as_py():
                named[name_at(index, names)] = column
        spool.append(named)
    in_order = (name_at(index, names) for index in range(len(names)))
    spool.names = dict.fromkeys(name for name in in_order if name in spool.names) | spool.names


def name_at(index: int, header: Cells) -> str:
    """A column's name, which is made up if its cell in the header is empty."""
    if given := _filled(header[index : index + 1]):
        return given[0]
    name = f"column_{index + 1}"
    while name in _filled(header):
        name += "_"
    return name


def _blank(column: Array) -> Array:
    return pc.equal(pc.ascii_trim_whitespace(column), "").fill_null(True)


def _tidied(batches: Iterable[list[Array]], spool: Spool, layout: Layout) -> Iterator[list[Array]]:
    skipped, words = 0, strings(layout.nulls)
    for columns in batches:
        if layout.nulls:
            marks = [pc.is_in(pc.ascii_trim_whitespace(c), value_set=words) for c in columns]
            columns = [pc.if_else(m, NOTHING, c) for m, c in zip(marks, columns, strict=True)]
        keep = len(columns) == 1 if layout.keep_empty_rows is None else layout.keep_empty_rows
        if not keep and all(column.null_count for column in columns):
            filled = reduce(pc.or_, (column.is_valid() for column in columns))
            columns, skipped = [c.filter(filled) for c in columns], skipped + filled.false_count
        yield columns
    if skipped and layout.keep_empty_rows is None:
        spool.notes.append(f"Empty rows left out: {skipped:,}.")


def _without_footer(batches: Iterable[list[Array]], layout: Layout) -> Iterator[list[Array]]:
    held: list[Array] = []
    last: list[Array] = []
    for columns in batches:
        if count := layout.footer_rows:
            if held:
                held += [pa.nulls(len(held[0]), pa.string())] * (len(columns) - len(held))
                columns = [pa.concat_arrays(pair) for pair in zip(held, columns, strict=True)]
            cut = max(len(columns[0]) - count, 0)
            columns, held = [c[:cut] for c in columns], [c[cut:] for c in columns]
        if len(columns[0]):
            yield (last := columns)
    cells = _filled([column[-1].as_py() for column in last])
    is_total = len(cells) > 1 and _TOTAL.fullmatch(cells[0])
    if layout.footer_rows is None and is_total and re.search(r"\d", "".join(cells[1:])):
        raise HeadraceError(
            f"The last row starts with {cells[0]!r} and looks like a total. Set footer_rows = 1 "
            "to leave it out, or 0 to keep it."
        )
