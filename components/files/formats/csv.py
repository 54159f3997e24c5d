"""CSV. NULL is an empty field, and the empty text is a pair of quotes."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO, Any

import pyarrow as pa

from ....framework import HeadraceError, Kind, Page, RunContext, Schema
from ....framework.tables import ROWS
from ...encodings import arrow_text
from ...encodings.arrow_text import Array, holds, pc, some, strings, where, wrap
from ...encodings.copy_text import TEXTUAL
from ...prefetch import overlapped
from .. import grid
from ..layout import Layout
from ..spool import Spool

_BLOCK = 1 << 20
_MAX_ROW = 64 << 20
_SEPARATORS = ",;\t|"
_FORMULA = r"'*[=+\-@\t\r]"
_NEGATIVE = r"'*-\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?"


def _risky(column: Array) -> Array:
    """The values that a spreadsheet would compute, and those that look like one escaped."""
    starts = pc.match_substring_regex(column, f"^{_FORMULA}")
    return pc.and_not(starts, arrow_text.matches(column, _NEGATIVE)) if some(starts) else starts


def write(
    file: IO[bytes], schema: Schema, pages: Iterable[Page], layout: Layout, run: RunContext
) -> list[str]:
    # Without the byte order mark, Excel takes the file for the machine's code page.
    encoding, separator = layout.encoding or "utf-8-sig", layout.separator or ","
    encoder = codecs.getincrementalencoder(encoding)()
    types = [column.type for column in schema.columns]
    # The header shows a reader which character is the separator, unless there is one column.
    separators = separator + _SEPARATORS * (len(types) == 1)

    def field(column: Array, kind: Kind, vouched: bool) -> Array:
        column = _spelled(column, kind, layout)
        # A true number or date needs no care, unless it is -infinity.
        if vouched and kind not in TEXTUAL and not holds(column, f"{separators}i"):
            return column
        return _guarded(column, separators, layout.escape_formulas)

    def render(page: Page) -> memoryview:
        columns = zip(arrow_text.from_page(page, types), types, strict=True)
        fields = [field(column, type.kind, page.encoding != ROWS) for column, type in columns]
        return arrow_text.joined(fields, separator, "\r\n")

    try:
        names = (strings([name]) for name in schema.names)
        header = [_guarded(n, separator + _SEPARATORS, layout.escape_formulas) for n in names]
        file.write(encoder.encode(str(arrow_text.joined(header, separator, "\r\n"), "utf-8")))
        for text in overlapped(render, pages):
            file.write(text if encoding.startswith("utf-8") else encoder.encode(str(text, "utf-8")))
    except UnicodeEncodeError as error:
        raise HeadraceError(
            f"The encoding {encoding} has no {error.object[error.start]!r}. Leave encoding out."
        ) from None
    return []


def _spelled(column: Array, kind: Kind, layout: Layout) -> Array:
    if kind is Kind.BOOLEAN:
        return arrow_text.as_words(column)
    if kind is Kind.INSTANT:
        return arrow_text.with_full_offset(column)
    if kind in (Kind.DECIMAL, Kind.FLOAT) and layout.decimal == ",":
        numbers = arrow_text.matches(column, arrow_text.NUMBER)
        return where(numbers, column, lambda part: pc.replace_substring(part, ".", ","))
    return column


def _guarded(column: Array, separators: str, escape_formulas: bool) -> Array:
    data = arrow_text.view(column).tobytes()
    initials = arrow_text.view(pc.binary_slice(column.view("binary"), 0, 1)).tobytes()
    if escape_formulas and any(map(initials.__contains__, b"'=+-@\t\r")):
        column = where(_risky(column), column, lambda part: wrap("'", part))
    special = [character for character in f'{separators}"\r\n' if character.encode() in data]
    empty = len(initials) < len(column) - column.null_count
    if not (special or empty or any(map(initials.__contains__, b" \t\f"))):
        return column
    pattern = "".join(rf"\x{ord(character):02x}|" for character in special) + r"^$|^\s"
    needs_quotes = pc.match_substring_regex(column, pattern)
    return where(needs_quotes, column, lambda c: wrap('"', pc.replace_substring(c, '"', '""'), '"'))


def read(file: IO[bytes], spool: Spool, layout: Layout) -> None:
    blocks = arrow_text.in_utf8(file, layout.encoding, _BLOCK)
    first = next(blocks, b"")
    start = first.decode(errors="ignore")
    hint = re.match(r'"?sep=(.)"?[\r\n]', start)
    quotes = layout.quotes is not False
    separator = layout.separator or (hint[1] if hint else _find_separator(start, layout))
    rows = _sample(start, separator, quotes)
    cells = [row for row, _ in rows]
    if hint or start.startswith("#TYPE "):  # Windows PowerShell's first line.
        cells[0] = []
    if (header := grid.find_header(cells, layout)) is None:
        return
    top, ends = cells[:header], [0, *(end for _, end in rows)]
    names = top[-1] if top else []
    width = max(len(names), _usual_width(cells[max(header - 1, 0) :])[1])
    line = start[ends[header - 1] : ends[header]]
    padded = line.count(f"{separator} ") == line.count(separator) == len(names) - 1 > 0
    unsure = padded and not (layout.separator or layout.header_row or hint)
    if unsure and header == 2 and len(cells[0]) == 1:
        raise HeadraceError(
            f"Row 1 may be a title, or the header of one column whose values have {separator!r} in "
            "them. Set header_row = 2, or a separator that does not occur."
        )
    spool.continental = separator != ","
    body = chain([first[len(start[: ends[header]].encode()) :]], blocks)
    if layout.footer_rows:
        body = _without_last_lines(body, layout.footer_rows)
        layout = layout.model_copy(update={"footer_rows": 0})
    batches = _Parser(separator, layout.quotes, width, padded).batches(body, header)
    if layout.escape_formulas:
        batches = ([_unescaped(column) for column in batch] for batch in batches)
        names[:] = _unescaped(strings(names)).to_pylist()
    grid.fill(spool, top, batches, layout)


def _unescaped(column: Array) -> Array:
    if not holds(column, "'"):
        return column
    escaped = pc.and_(pc.starts_with(column, "'"), _risky(column))
    return where(escaped, column, lambda part: pc.utf8_slice_codeunits(part, 1))


def _sample(text: str, separator: str, quotes: bool) -> list[tuple[list[str], int]]:
    """The first rows, each with the offset of its end."""
    stream = io.StringIO(text, newline="")
    quoting = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    reader = csv.reader(stream, delimiter=separator, quoting=quoting, skipinitialspace=True)
    rows = []
    try:
        for row in islice(reader, grid.SAMPLE_ROWS):
            rows.append((row, stream.tell()))
    except csv.Error:  # A very long field. The rows before it will do.
        if not rows:
            raise HeadraceError("The first row is no header: check its quotes.") from None
    return rows


def _usual_width(rows: Iterable[list[str]]) -> tuple[int, int]:
    """How many rows have the most common number of fields, and that number."""
    widths = Counter(len(row) for row in rows if any(map(str.strip, row)))
    return max(((count, width) for width, count in widths.items()), default=(0, 1))


def _find_separator(text: str, layout: Layout) -> str:
    """The one that gives the most rows the same number of fields."""

    def regularity(separator: str) -> int:
        sample = _sample(text, separator, layout.quotes is not False)
        count, width = _usual_width(row for row, _ in sample)
        return count if width > 1 else 0

    scores = {separator: regularity(separator) for separator in _SEPARATORS}
    best = [s for s, score in scores.items() if score == max(scores.values()) > 0]
    if len(best) > 1 and layout.decimal in best:
        best.remove(layout.decimal)
    if len(best) > 1:
        options = " or ".join(arrow_text.encode_json(separator).decode() for separator in best)
        raise HeadraceError(f"Its fields could be parted by {options}. Set separator.")
    return best[0] if best else ","


def _without_last_lines(blocks: Iterable[bytes], count: int) -> Iterator[bytes]:
    """A footer seldom has the table's number of fields, so it is cut off before parsing."""
    before = last = b""
    for block in blocks:
        yield before
        before, last = last, block
    lines = (before + last).splitlines(keepends=True)
    while lines and count:
        count -= bool(lines.pop().strip(b" ,;|\t\r\n"))
    yield b"".join(lines)


@dataclass(frozen=True)
class _Parser:
    """Parses the text below the header, two blocks at a time."""

    separator: str
    quotes: bool | None
    width: int
    padded: bool
    """Some programs put a blank after each separator."""

    def batches(self, blocks: Iterable[bytes], row: int) -> Iterator[list[Array]]:
        """`row` counts the rows above, for messages."""
        unfinished = b""
        for text, parsed in overlapped(lambda t: (t, self._parse(t)), _recut(blocks)):
            if unfinished:  # The cut before this block was inside quotes.
                parsed, unfinished = self._parse(text := unfinished + text), b""
            if not parsed:
                end = self._whole_rows(text)
                parsed, unfinished = end and self._parse(text[:end]), text[end:]
            if len(unfinished) > _MAX_ROW:
                break
            if parsed:
                columns, ragged, doubtful = parsed
                if doubtful:
                    raise HeadraceError(
                        f"A quote below row {row} may be part of its value. Set quotes = false if "
                        "the file does not quote its fields, or else true."
                    )
                for odd in ragged:
                    if odd.text.strip(f" \t\x1a{self.separator}"):
                        raise HeadraceError(
                            f"Row {row + odd.number - 1} should have {self.width} fields, and has "
                            f"{odd.actual_columns}. Check its quotes and whether the file is "
                            "complete, or set separator, header_row or footer_rows."
                        )
                row += len(columns[0]) + len(ragged)
                yield columns
        if unfinished:
            raise HeadraceError(
                f"A quote below row {row} is never closed. Close it, or set quotes = false."
            )

    def _whole_rows(self, text: bytes) -> int:
        """The offset of the row in which a quote is still open."""
        separator, start = re.escape(self.separator), " ?+" * self.padded
        field = rf'{start}(?:"(?:[^"]++|"")*+"|(?!"))[^{separator}\r\n]*+'
        rows = re.match(rf"(?:{field}(?:{separator}{field})*+[\r\n])*+".encode(), text)
        return rows.end() if rows else 0

    def _has_doubtful_quotes(self, text: bytes) -> bool:
        """Some exports do not quote their fields, so a value may just start with a quote."""
        if self.quotes is not None or b'"' not in text:
            return False
        separator = rf"\x{{{ord(self.separator):x}}}"
        ends, inside = rf"{separator}\r\n", '(?:[^"]|"")*'

        def is_regular(text: bytes, blanks: str) -> bool:
            """Nothing follows a closing quote."""
            field = f'(?:"{inside}"{blanks}|[^"{ends}][^{ends}]*|)[{ends}]'
            return some(arrow_text.matches(pa.array([text], pa.binary()), f"(?:{field})*"))

        if self.separator in "\t|":  # There, what looks like several rows most likely is.
            inside = rf'(?:(?:[^"{separator}]|"")*|(?:[^"\r\n]|"")*)'
        elif is_regular(_around_quotes(text), ""):
            return False
        return not is_regular(text, " *")

    def _parse(self, text: bytes) -> tuple[list[Array], list[Any], bool] | None:
        """The columns, the rows that do not fit them, and whether a quote is doubtful.

        None, if the text ends inside quotes.
        """
        if self.padded:
            field = rb'(^|%s) ?("(?:[^"]|"")*")?' % re.escape(self.separator).encode()
            text = re.sub(field, rb"\1\2", text, flags=re.MULTILINE)
        # Arrow lets an open quote swallow the rest. If this row comes out, none was open.
        sentinel, ragged = f"{self.separator * self.width}end", []
        columns = arrow_text.parse(
            [text, sentinel.encode()],
            self.width,
            "",
            delimiter=self.separator,
            quote_char=self.quotes is not False and '"',
            newlines_in_values=True,
            invalid_row_handler=lambda row: ragged.append(row) or "skip",
        )
        if not ragged or ragged.pop().text != sentinel:
            return None
        return columns, ragged, self._has_doubtful_quotes(text)


def _around_quotes(text: bytes) -> bytes:
    """The quotes and the bytes beside them, which show where fields begin and end as well."""
    data = pa.Array.from_buffers(pa.uint8(), len(text), [None, pa.py_buffer(text)])
    quotes = pc.equal(data, pa.scalar(ord('"'), pa.uint8()))
    kept = data[1:-1].filter(pc.or_(pc.or_(quotes[:-2], quotes[2:]), quotes[1:-1]))
    return b"".join([text[:1], kept.buffers()[1][: len(kept)], text[-1:]])


def _recut(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """The text in pieces that end with a line end."""
    rest = b""
    for block in blocks:
        rest += block
        if cut := _last_row_end(rest):
            yield rest[:cut]
            rest = rest[cut:]
        elif len(rest) > _MAX_ROW:
            raise HeadraceError("A row is over 64 MB.")
    if rest:
        yield rest if rest.endswith((b"\n", b"\r")) else rest + b"\n"


def _last_row_end(text: bytes) -> int:
    """Where the last whole row most likely ends: at a line end after a quote that closes."""
    end = b"\n" if b"\n" in text else b"\r"
    last = cut = text.rfind(end, 0, len(text) - (end == b"\r")) + 1
    for _ in range(1000):
        quote = text.rfind(b'"', 0, cut)
        if quote < 0 or text[quote + 1] in f"{_SEPARATORS}\r\n".encode():
            return cut or last
        cut = text.rfind(end, 0, quote) + 1
    return last
