"""Excel workbooks. A value that no cell can hold exactly is written as text."""

import math
import re
import warnings
from collections.abc import Container, Iterable, Iterator
from contextlib import closing
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from itertools import chain, islice, zip_longest
from tempfile import TemporaryDirectory
from typing import IO, Any

from ....framework import HeadraceError, Kind, Page, RunContext, Schema
from ....framework.errors import choices, require
from ....framework.tables import ROWS
from ...encodings import arrow_text
from ...encodings.arrow_text import Array, strings
from .. import grid
from ..layout import Layout
from ..spool import Spool

MAX_ROWS, MAX_COLUMNS, MAX_CHARACTERS = 1_048_576, 16_384, 32_767
_LITERALS = re.compile(r'"[^"]*"|\[[^]]*\]|[\\_*].|[-() ]')
"""What a number format shows besides the digits."""
_FIRST_DAY = date(1900, 3, 1)  # Before it, spreadsheets disagree on the calendar.


class _Exact(float):
    """XlsxWriter would print 16 digits, where a float needs up to 17."""

    def __format__(self, _: str) -> str:
        return float.__repr__(self)


class _Sheet:
    def __init__(self, workbook: Any, schema: Schema, title: str) -> None:
        self._workbook, self._schema = workbook, schema
        self._sheet = workbook.add_worksheet(re.sub(r"[\[\]:*?/\\']", "_", title)[:31])
        self._formats: dict[str, Any] = {}
        self.as_text: dict[str, int] = {}
        self._row = 0
        self._sheet.freeze_panes(1, 0)
        for index, column in enumerate(schema.columns):
            wide = column.type.kind in (Kind.TEXT, Kind.TIMESTAMP, Kind.INSTANT)
            self._sheet.set_column(index, index, max(len(column.name) + 2, 24 if wide else 12))
            self._write_text(index, column.name, workbook.add_format({"bold": True}))

    def append(self, values: Iterable[Any], spelled: Iterable[str | None]) -> None:
        self._row += 1
        if self._row >= MAX_ROWS:
            raise HeadraceError(
                f"There are more than the {MAX_ROWS - 1:,} rows that a sheet holds below its "
                "header. Write CSV or Parquet instead."
            )
        for index, (value, text) in enumerate(zip(values, spelled, strict=True)):
            if text is None:
                continue
            if isinstance(value, str):
                self._write_text(index, text)
            elif not self._write_value(index, value, text):
                self._write_text(index, text)
                if isinstance(value, int | float | Decimal | date | time):
                    name = self._schema.names[index]
                    self.as_text[name] = self.as_text.get(name, 0) + 1

    def _write_value(self, index: int, value: Any, text: str) -> bool:
        at = self._row, index
        if isinstance(value, bool):
            self._sheet.write_boolean(*at, value)
        elif isinstance(value, float) and math.isfinite(value):
            self._sheet.write_number(*at, _Exact(value))
        elif isinstance(value, int | Decimal) and _fits_a_cell(text):
            places = len(text.partition(".")[2])
            self._sheet.write_number(*at, value, self._format(f"0.{'0' * places}".rstrip(".")))
        elif shown := _date_format(value):
            self._sheet.write_datetime(*at, value, self._format(shown))
        else:
            return False
        return True

    def _write_text(self, index: int, text: str, *format: Any) -> None:
        if len(text) > MAX_CHARACTERS // 2 and len(text.encode("utf-16-le")) > 2 * MAX_CHARACTERS:
            raise HeadraceError(
                f"Row {self._row:,}, column {self._schema.names[index]}: the text is longer than "
                f"the {MAX_CHARACTERS:,} characters of a cell. Write CSV or Parquet instead."
            )
        if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take it for markup.
            self._sheet.write_rich_string(self._row, index, text[0], text[1], text[2:], *format)
        else:
            self._sheet.write_string(self._row, index, text, *format)

    def _format(self, code: str) -> Any:
        if code not in self._formats:
            self._formats[code] = self._workbook.add_format({"num_format": code})
        return self._formats[code]


def _fits_a_cell(number: str) -> bool:
    """A spreadsheet keeps 15 digits, and shows up to 30 places."""
    whole, _, places = number.lstrip("-").partition(".")
    digits = (whole + places.rstrip("0")).lstrip("0")
    return whole.isdigit() and len(digits) <= 15 and len(places) <= 30


def _date_format(value: Any) -> str | None:
    """The cell format for a date or time, or None if a cell cannot hold it."""
    if type(value) is date:
        return "yyyy-mm-dd" if value >= _FIRST_DAY else None
    if not isinstance(value, datetime | time) or value.tzinfo or value.microsecond % 1000:
        return None
    clock = "hh:mm:ss.000" if value.microsecond else "hh:mm:ss"
    if isinstance(value, time):
        return clock
    return f"yyyy-mm-dd {clock}" if value.date() >= _FIRST_DAY else None


def write(
    file: IO[bytes], schema: Schema, pages: Iterable[Page], layout: Layout, run: RunContext
) -> list[str]:
    if len(schema.columns) > MAX_COLUMNS:
        raise HeadraceError(f"A sheet holds {MAX_COLUMNS:,} columns. Write CSV or Parquet instead.")
    types = [column.type for column in schema.columns]
    folder = run.resources.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
    options = {"constant_memory": True, "tmpdir": folder, "use_zip64": True}
    workbook = require("xlsxwriter", "xlsx").Workbook(file, options)
    sheet = _Sheet(workbook, schema, layout.sheet or schema.name)
    for page in pages:
        columns = arrow_text.from_page(page, types)
        plain = page.encoding == ROWS
        values = (
            page.data if plain else zip(*map(arrow_text.to_values, columns, types), strict=True)
        )
        spelled = zip(*(column.to_pylist() for column in columns), strict=True)
        for row in zip(values, spelled, strict=True):
            sheet.append(*row)
    workbook.close()
    return [
        f"Column {name} has {count:,} values as text, since a cell would have changed them."
        for name, count in sheet.as_text.items()
    ]


def read(file: IO[bytes], spool: Spool, layout: Layout) -> None:
    load = partial(require("openpyxl", "xlsx").load_workbook, file, read_only=True)
    warnings.filterwarnings("ignore", module="openpyxl")  # Of styles that it cannot save again.
    try:
        with closing(load(data_only=True)) as workbook:
            cells = _Cells(sheet := _chosen(workbook.worksheets, layout), layout.decimal or ".")
            top = list(islice(cells.rows(), grid.SAMPLE_ROWS))
            if (header := grid.find_header(top, layout)) is None:
                return
            names = top[header - 1] if header else []
            decimals, width = spool.declared_as(Kind.DECIMAL), max(map(len, top))
            rounded = {n for n in range(width) if grid.name_at(n, names).casefold() in decimals}
            rows = islice(cells.rows(rounded), header, None)
            grid.fill(spool, top[:header], _batches(rows, len(names)), layout)
            if not layout.decimal:
                spool.pointed.update(grid.name_at(index, names) for index in cells.fractions)
        if cells.blanks:
            with closing(load()) as formulas:
                cells.refuse_uncomputed(formulas[sheet.title], header, header + spool.rows)
    except (HeadraceError, OSError):
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise.
        raise HeadraceError(
            f"It is no readable workbook ({error}). Save it as .xlsx, without a password."
        ) from None


class _Cells:
    """Reads a sheet's cells as text."""

    def __init__(self, sheet: Any, mark: str) -> None:
        self._sheet, self._mark = sheet, mark
        self.fractions: set[int] = set()
        """The columns that have a number with a point."""
        self.blanks: set[tuple[int, int]] = set()
        """The first cells that are stored without a value: they have a style, or a formula."""

    def rows(self, rounded: Container[int] = ()) -> Iterator[list[str | None]]:
        """The columns in `rounded` get the 15 digits that Excel shows: 3.3 for =1.1*3."""
        self._sheet.reset_dimensions()  # Some programs state too few rows.
        for row in self._sheet.iter_rows():
            found = [_text(cell, index in rounded) for index, cell in enumerate(row)]
            for index, (cell, text) in enumerate(zip(row, found, strict=True)):
                if cell.data_type == "n" and text and "." in text:
                    self.fractions.add(index)
                    found[index] = text.replace(".", self._mark)
                elif (
                    cell.data_type == "n"
                    and not text
                    and hasattr(cell, "row")
                    and len(self.blanks) < 100_000
                ):
                    self.blanks.add((cell.row, cell.column))
            yield found

    def refuse_uncomputed(self, formulas: Any, header: int, last: int) -> None:
        """A workbook that a script wrote has its formulas, but not their results."""
        formulas.reset_dimensions()
        for cell in chain.from_iterable(formulas.iter_rows(min_row=header + 1, max_row=last)):
            if cell.data_type == "f" and (cell.row, cell.column) in self.blanks:
                raise HeadraceError(
                    f"The formula in {cell.coordinate} has no saved result. Open the workbook in "
                    "a spreadsheet program and save it."
                )


def _chosen(sheets: list[Any], layout: Layout) -> Any:
    if layout.sheet:
        for sheet in sheets:
            if sheet.title.casefold() == layout.sheet.casefold():
                return sheet
        titles = [sheet.title for sheet in sheets]
        raise HeadraceError(f"There is no sheet {layout.sheet}. {choices(layout.sheet, titles)}")
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    used = [s for s in visible if any(v is not None for row in s.values for v in row)]
    if len(used) > 1:
        raise HeadraceError(
            f"Several sheets have data. Set sheet. {choices('', (s.title for s in used))}"
        )
    return (used or sheets)[0]


def _batches(rows: Iterable[list[str | None]], width: int) -> Iterator[list[Array]]:
    batch, size = [], 0
    for row in chain(rows, [None]):
        if row is not None:
            width = max(width, len(row))
            batch.append(row)
            size += 50 * len(row) + sum(map(len, filter(None, row)))
        if batch and (row is None or size > 2 << 20):
            columns = zip_longest(*batch, [None] * width)
            yield [strings(column[:-1]) for column in columns]
            batch, size = [], 0


def _text(cell: Any, rounded: bool) -> str | None:
    value = cell.value
    if value is None or isinstance(value, str):
        return value and re.sub(r"_x(00[01][0-9A-F]|005F)_", lambda m: chr(int(m[1], 16)), value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        noisy = rounded and value != int(value)
        return _number(float(f"{value:.15g}") if noisy else value, cell.number_format or "")
    if isinstance(value, timedelta):
        return str(value)
    if isinstance(value, datetime) and value.time() == time():
        return str(value if "h" in cell.number_format.lower() else value.date())
    return str(value)


def _number(value: float, format: str) -> str:
    """All digits that the cell holds, and the zeros that its format adds, as to a postcode."""
    whole, _, places = f"{Decimal(repr(value)):f}".partition(".")
    places = places.rstrip("0")
    first, _, rest = format.partition(";")
    if (limit := re.match(r"\[<=(\d+)\]", first)) and value > int(limit[1]):
        first = rest.partition(";")[0]
    if zeros := re.fullmatch(r"#*(0[0#]*)(?:\.(0+))?", _LITERALS.sub("", first)):
        whole, places = whole.zfill(len(zeros[1])), places.ljust(len(zeros[2] or ""), "0")
    return f"{whole}.{places}" if places else whole
