"""Workbooks as people and scripts save them."""

import subprocess
import sys
from datetime import date, timedelta
from decimal import Decimal as D
from zipfile import ZipFile

import openpyxl
import pytest
import xlsxwriter
from deliveries import rows

from headrace.framework import HeadraceError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.xlsx"


def saved(path, *cells, merge=()):
    book = openpyxl.Workbook()
    for row in cells:
        book.active.append(row)
    for area in merge:
        book.active.merge_cells(area)
    book.save(path)
    return path


def edited(path, *replacements):
    """The workbook with these replacements in its XML."""
    with ZipFile(path) as old, ZipFile(new_path := path.with_stem("edited"), "w") as new:
        parts = {name: old.read(name).decode() for name in old.namelist()}
        for before, after in replacements:
            assert before in "".join(parts.values())
            parts = {name: text.replace(before, after) for name, text in parts.items()}
        for name, text in parts.items():
            new.writestr(name, text)
    return new_path


def test_a_workbook_as_people_keep_it(read, tmp_path):
    book = openpyxl.Workbook()
    for row in (
        ["Members"],
        [],
        ["zip", "since", "share", "fee"],
        [1234, date(2027, 1, 4), 1.234, "2,50"],
        [],
        [99999, None, 2, "3,00"],
        ["Total", None, 3.234],
    ):
        book.active.append(row)
    book.active["A4"].number_format = "00000"
    book.create_sheet("Notes").append(["see", "above"])
    book.save(path := tmp_path / "members.xlsx")
    with pytest.raises(HeadraceError, match="Set sheet.*Notes, Sheet"):
        read(path)
    assert rows(read(path, sheet="sheet", footer_rows=1)) == [
        ("01234", date(2027, 1, 4), D("1.234"), D("2.50")),
        ("99999", None, 2, 3),
    ]


@pytest.fixture
def cells(read, tmp_path):
    """The values that are read from a workbook's column v."""

    def cells(*values, format="General", **settings):
        with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as book:
            book.add_worksheet().write_column(
                0, 0, ["v", *values], book.add_format({"num_format": format})
            )
        return [value for (value,) in rows(read(path, **settings))]

    return cells


@pytest.mark.parametrize(
    ("format", "value", "text"),
    [
        (r"00000\-0000", 12345678, "012345678"),
        (r"[<=99999]00000;00000\-0000", 12345678, "012345678"),
        (r"\D\-00000", 1067, "01067"),
        ("00000;@", 1067, "01067"),
        ("0####", 1067, "01067"),
    ],
)
def test_a_cell_keeps_the_zeros_that_its_format_shows(cells, format, value, text):
    assert cells(value, format=format) == [text]


def test_the_decimal_mark_applies_to_text_cells_beside_numbers(cells):
    assert cells(1.5, "1,234", "1.234", decimal=",") == [D("1.5"), D("1.234"), 1234]


def test_a_declared_decimal_has_the_digits_that_excel_shows(cells):
    long = "0.12345678901234567890"
    assert cells(0.7 + 0.1, long, columns={"V": "decimal"}) == [D("0.8"), D(long)]
    assert cells(0.7 + 0.1, columns={"v": "float"}) == [0.7 + 0.1]


def test_a_formula_without_a_result_is_not_taken_for_null(read, tmp_path):
    book = openpyxl.Workbook()
    for row in ["a", "b"], [1, "=A2*2"]:
        book.active.append(row)
    book.save(path := tmp_path / "t.xlsx")
    with pytest.raises(HeadraceError, match="formula in B2 has no saved result"):
        read(path)


def test_the_zero_that_a_script_stores_is_no_result(read, path):
    def formulas(*results):
        with xlsxwriter.Workbook(path) as book:
            (sheet := book.add_worksheet()).write_row(0, 0, ["n", "twice"])
            for row, result in enumerate(results, 1):
                sheet.write(row, 0, 21)
                sheet.write_formula(row, 1, f"=A{row + 1}*2", None, result)
        return path

    with pytest.raises(HeadraceError, match="formula in B2 has no saved result"):
        read(formulas(0, 0))
    calculated = edited(path, (' fullCalcOnLoad="1"', ""))
    assert rows(read(calculated)) == [(21, 0), (21, 0)]
    assert rows(read(formulas(0, 42))) == [(21, 0), (21, 42)]


def test_an_empty_text_is_a_result_only_if_it_was_calculated(read, path):
    as_text = '<c r="B2">', '<c r="B2" t="str">'
    with pytest.raises(HeadraceError, match="formula in B2 has no saved result"):
        read(edited(saved(path, ["a", "b"], [1, "=A2*2"]), as_text))
    assert rows(read(edited(path, as_text, (' fullCalcOnLoad="1"', "")))) == [(1, None)]


def test_a_formula_in_the_footer_needs_no_result(read, path):
    saved(path, ["a", "b"], [1, 5], [], ["All", "=SUM(B2:B2)"])
    assert rows(read(path, footer_rows=1)) == [(1, 5)]


def test_a_merged_cell_counts_for_each_of_its_rows(read, path):
    cells = ["Sales"], ["id", "region", "note"], [1, "North"], [2], [3], [4, "South", "x"], []
    saved(path, *cells, [5, "East"], merge=["A1:C1", "B3:B4", "A6:A7", "B6:B7", "B8:C8"])
    assert rows(read(path, header_row=2)) == [
        (1, "North", None),
        (2, "North", None),
        (3, None, None),
        (4, "South", "x"),
        (5, "East", None),
    ]
    assert "Rows that take a value from a merged cell above: 1." in read.notes


def test_a_duration_counts_its_hours(read, path):
    hours = 8, 26.5, -1.25, 100.001
    saved(path, ["v"], *([timedelta(hours=n)] for n in hours))
    assert rows(read(path)) == [("8:00:00",), ("26:30:00",), ("-1:15:00",), ("100:00:03.600000",)]


@pytest.mark.parametrize("inline", [False, True])
def test_escapes_are_undone_once(read, path, inline):
    values = ["a\r\nb", "a_x000D_b", "x005F_ \x01", "_x005F_"]
    with xlsxwriter.Workbook(path, {"constant_memory": inline}) as book:
        book.add_worksheet().write_column(0, 0, ["v", *values])
    for saved_as in path, edited(path, ("a_x000D_\n", "a_x000d_\n")):
        assert [value for (value,) in rows(read(saved_as))] == values


def test_a_format_in_the_last_cell_adds_no_rows(read, path):
    book = openpyxl.load_workbook(saved(path, ["id", "name"], [1, "Ann"]))
    book.active["XFD1048576"].font = openpyxl.styles.Font(bold=True)
    book.save(path)
    assert (rows(read(path)), read.notes) == ([(1, "Ann")], [])


def test_strict_open_xml(read, path):
    with xlsxwriter.Workbook(path) as book:
        (sheet := book.add_worksheet()).write_column(0, 0, ["name", "Ann"])
        sheet.write_column(0, 1, ["zip", 1067], book.add_format({"num_format": "00000"}))
    names = ("spreadsheetml", "main"), ("officeDocument", "relationships")
    strict = [
        (f"http://schemas.openxmlformats.org/{a}/2006/{b}", f"http://purl.oclc.org/ooxml/{a}/{b}")
        for a, b in names
    ]
    assert rows(read(edited(path, *strict))) == [("Ann", "01067")]


FULL_DISK = """
import errno, io, sys
from headrace.components.files.formats import xlsx
from headrace.components.files.layout import Layout
from headrace.framework import RunContext, Table

class Disk(io.BytesIO):
    def write(self, data):
        if self.tell() + len(data) > int(sys.argv[1]):
            raise OSError(errno.ENOSPC, "No space left on device")
        return super().write(data)

table, run = Table.of("t", [{"n": n} for n in range(500)]), RunContext()
try:
    with run.resources, Disk() as file:
        xlsx.write(file, table.schema, table.pages(), Layout(), run)
except OSError as error:
    print(error.strerror)
"""


@pytest.mark.parametrize("room", [0, 3000])
def test_a_full_disk_is_one_plain_error(room):
    command = [sys.executable, "-c", FULL_DISK, str(room)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("No space left on device\n", "")
