"""Files as people save them."""

import csv
import io
import re
from datetime import UTC, date, datetime, time
from decimal import Decimal as D
from uuid import UUID

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.components.encodings import copy_text
from headrace.components.files import spellings
from headrace.components.files.formats import csv as csv_format
from headrace.components.readers.file import FileReader
from headrace.framework import HeadraceError, Pull

PLAIN = 'id,name,price\n1,Müller,1219.99\n2,"Smith, J",-5.50\n'
ROWS = [(1, "Müller", D("1219.99")), (2, "Smith, J", D("-5.50"))]


def rows(table):
    return [row for page in table.pages() for row in page.data]


def column(read, *values, **settings):
    body = "".join(f'{n},"{value}"\n' for n, value in enumerate(values))
    return [value for _, value in rows(read(f"n,v\n{body}", **settings))]


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN,
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.rstrip(),
        PLAIN + "\n\n,,\n   \n",
        "Price list\n\n" + PLAIN,
        "Price list, January\n\n" + PLAIN,
        "Price list,,\nExported:,2027-01-04,\n,,\n" + PLAIN,
        "id;name;price\n1;Müller;1219,99\n\n2;Smith, J;-5,50\n",
        "#TYPE System.Management.Automation.PSCustomObject\n" + PLAIN,
        "Price list,,Printed by Kim\n" + PLAIN,
        "Customer,ACME,Bonn\n\n" + PLAIN,
        "sep=;\nid;name;price\n1;Müller;1.219,99\n2;Smith, J;5,50-\n",
        "id\tname\tprice\n1\tMüller\t1,219.99\n2\tSmith, J\t(5.50)\n",
        "id|name|price\n1|Müller|1\xa0219,99\n2|Smith, J|\u22125,50\n",
        'id, name, price\n1, Müller, 1219.99\n2, "Smith, J", -5.50\n',
        '"id","name","price"\n"1","Müller","1219.99"\n"2","Smith, J","-5.50"\n',
        'id ,name ,price ,\n 1 ,Müller,1219.99,\n2,"Smith, J", -5.50,\n',
        'id,name,price\n1,Müller,1219.99,\n2,"Smith, J",-5.50,\n',
    ],
)
def test_one_table_saved_in_many_ways(read, text):
    table = read(text)
    assert table.schema.names == ("id", "name", "price")
    assert repr(rows(table)) == repr(ROWS)


def test_declared_names_match_in_any_case(read):
    table = read(PLAIN.upper(), key=["id"], columns={"Price": "float"})
    assert (table.schema.names, table.schema.key) == (("id", "NAME", "Price"), ("id",))
    with pytest.raises(HeadraceError, match="no column prize. Did you mean price"):
        read(PLAIN, key=["prize"])


def test_a_header_without_its_first_name_is_still_the_header(read):
    table = read(",city,land\na,Bonn,DE\nb,Lyon,FR\n")
    assert (table.schema.names, rows(table)[0]) == (
        ("column_1", "city", "land"),
        ("a", "Bonn", "DE"),
    )


@pytest.mark.parametrize(
    "text",
    [
        "Members\n\nid\n1\n",
        "name,zip\n\nAlice,SW1A 1AA\nBob,10115\n",
        "name,zip,\nAlice,SW1A,vip\nBob,10115,new\nCy,EC1,old\n",
        "name\nMeier, Hans\nRoth, Eva\n",
    ],
)
def test_it_asks_whether_the_first_row_is_a_title(read, text):
    with pytest.raises(HeadraceError, match="Row 1 may be .* Set header_row"):
        read(text)


def test_a_first_row_of_data_with_a_null_is_no_header(read):
    assert rows(read("name,n\n\nAl,n/a\nBo,1\n", nulls=["n/a"])) == [("Al", None), ("Bo", 1)]


@pytest.mark.parametrize("body", ['1,"Big\n2,Small\n3,"Tiny"\n', '1,"Big" box\n'])
def test_no_quote_swallows_rows_or_vanishes(read, body):
    with pytest.raises(HeadraceError, match="Set quotes = false"):
        read(f"id,name\n{body}")


def test_an_inch_mark_does_not_spoil_the_cuts_between_blocks(read, monkeypatch):
    monkeypatch.setattr(csv_format, "_BLOCK", 1024)
    monkeypatch.setattr(csv_format, "_MAX_ROW", 4096)
    found = rows(read('id,v\n0,pipe 5" long\n' + '1,"Main St\nBonn"\n' * 2000))
    assert found == [(0, 'pipe 5" long'), *[(1, "Main St\nBonn")] * 2000]


def test_it_asks_which_of_two_regular_separators_is_meant(read):
    text = "Name, Vorname;Betrag, EUR\nMeier, Hans;1,50\n"
    with pytest.raises(HeadraceError, match='parted by "," or ";". Set separator'):
        read(text)
    assert rows(read(text, decimal=",")) == [("Meier, Hans", D("1.50"))]
    assert rows(read(text.replace(";", "\t"), ".tsv")) == [("Meier, Hans", D("1.50"))]


@pytest.mark.parametrize("separator", "\t|")
@pytest.mark.parametrize("values", [['"Big box', "nail", 'size 5"'], ['"Big" box', "nail"]])
def test_it_asks_whether_a_stray_quote_quotes(read, separator, values):
    text = "".join(f"{value}{separator}n\n" for value in ["item", *values])
    with pytest.raises(HeadraceError, match="Set quotes = false"):
        read(text)
    assert [row[0] for row in rows(read(text, quotes=False))] == values
    assert rows(read(f'a{separator}b\n"x\ny"{separator}"5"" {separator}"\n')) == [
        ("x\ny", f'5" {separator}')
    ]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["TRUE", "false", ""], [True, False, None]),
        (["9007199254740993", "-5"], [9007199254740993, -5]),
        (["99999999999999999999", "1"], [D("99999999999999999999"), D(1)]),
        (["19.990", "1.5E+3"], [D("19.990"), D(1500)]),
        (["1,234,567", "12"], [D(1234567), D(12)]),
        (["2027-01-04", "0001-01-01"], [date(2027, 1, 4), date(1, 1, 1)]),
        (["01/02/2027", "13/02/2027"], [date(2027, 2, 1), date(2027, 2, 13)]),
        (["1/2/2027", "1/13/2027"], [date(2027, 1, 2), date(2027, 1, 13)]),
        (["01.01.2027"], [date(2027, 1, 1)]),
        (["4 Jan 2027"], [date(2027, 1, 4)]),
        (["2027-01-04T08:00:00.250"], [datetime(2027, 1, 4, 8, 0, 0, 250000)]),
        (
            ["1/13/2027 12:30 AM", "1/14/2027"],
            [datetime(2027, 1, 13, 0, 30), datetime(2027, 1, 14)],
        ),
        (["2027-01-04T09:00:00+01:00"], [datetime(2027, 1, 4, 8, tzinfo=UTC)]),
        (["08:00:10.50"], [time(8, 0, 10, 500000)]),
    ],
)
def test_types_are_found(read, values, expected):
    assert repr(column(read, *values)) == repr(expected)


@pytest.mark.parametrize(
    "values",
    [
        ["01234", "99999"],
        ["+4930123", "+4940555"],
        ["555 123 456"],
        ["192.168.100.200"],
        ["12E3", "14E5"],
        ["0x1F"],
        ["1", "n/a"],
        ["2027-02-28", "2027-02-30"],
        ["13/01/2027", "01/13/2027"],
        ["01/02/27"],
        ["0000-01-01"],
        ["0000-01-01 00:00:00"],
        ["2027-01-04 08:00:00.123456789"],
        ["2027-01-04 08:00:00", "2027-01-04 08:00:00Z"],
        [" padded "],
    ],
)
def test_what_only_looks_like_a_value_stays_text(read, values):
    assert column(read, *values) == values


def test_the_last_of_many_rows_decides_too(read):
    table = read("zip,pad\n" + f"12345,{'x' * 50}\n" * 100_000 + "01234,x\n")
    assert [row[0] for row in rows(table)[-2:]] == ["12345", "01234"]


def test_a_column_that_one_value_makes_text_is_pointed_out(read):
    column(read, "1", "2", "n/a")
    assert "'n/a' is no integer" in read.notes[0]
    assert column(read, "1", "n/a", nulls=["n/a"]) == [1, None]


@pytest.mark.parametrize(
    ("text", "question", "answer", "value"),
    [
        (
            "a,b\n01/02/2027,x\n",
            "day_first = true for 2027-02-01",
            {"day_first": True},
            date(2027, 2, 1),
        ),
        (
            "a,b\n01.02.2027,x\n",
            "day_first = false for 2027-01-02",
            {"day_first": False},
            date(2027, 1, 2),
        ),
        ("a;b\n1.234;x\n12;y\n", 'decimal = "," for 1234', {"decimal": ","}, 1234),
        ("a\tb\n1.234\tx\n", 'decimal = "," for 1234', {"decimal": ","}, 1234),
        ('a,b\n"1,234",x\n', 'decimal = "." for 1234', {"decimal": ","}, D("1.234")),
    ],
)
def test_it_asks_rather_than_guesses(read, text, question, answer, value):
    with pytest.raises(HeadraceError, match=f"Column a: .*{question}"):
        read(text)
    assert rows(read(text, **answer))[0][0] == value


def test_a_declared_date_is_not_guessed_either(read):
    with pytest.raises(HeadraceError, match="day_first"):
        column(read, "01/02/2027", "soon", columns={"v": "date"})


def test_another_column_can_settle_the_question(read):
    found = rows(read("a;b;c;d\n1.234;2,5;01/02/2027;13/02/2027\n"))
    assert found == [(1234, D("2.5"), date(2027, 2, 1), date(2027, 2, 13))]


@pytest.mark.parametrize(
    ("type", "values", "expected"),
    [
        ("text", ["1", ""], ["1", ""]),
        ("integer", ["007", "12.0", "n/a"], [7, 12, "n/a"]),
        ("decimal(12,2)", ["1 234,50", "+3"], [D("1234.50"), D(3)]),
        ("float", ["0.1", "-inf"], [0.1, float("-inf")]),
        ("boolean", ["yes", "0", "maybe"], [True, False, "maybe"]),
        ("time", ["8:30 PM"], [time(20, 30)]),
        ("timestamp", ["2027-01-04"], [datetime(2027, 1, 4)]),
        ("uuid", ["A" * 32], [UUID("a" * 32)]),
        ("binary", ["\\x00ff"], [b"\0\xff"]),
        ("json", ["[1.10]"], ["[1.10]"]),
    ],
)
def test_declared_types_are_read_and_a_misfit_stays_text(read, type, values, expected):
    assert repr(column(read, *values, columns={"v": type})) == repr(expected)


def test_a_date_format_can_be_declared(read):
    assert column(read, "04.01.27", date_format="%d.%m.%y") == [date(2027, 1, 4)]


@pytest.mark.parametrize(
    ("type", "bad"), [("integer", "x"), ("text(1)", "12"), ("decimal(3,1)", "1.25")]
)
def test_the_bulk_encoding_never_carries_a_misfit(read, type, bad):
    def encoding(value):
        table = read(f"v,w\n{value},1\n", columns={"v": type})
        return next(table.pages(Pull(encodings=(copy_text.COPY_TEXT,)))).encoding

    assert (encoding("1"), encoding(bad)) == (copy_text.COPY_TEXT, "rows")


def test_a_table_can_be_read_again_and_in_part(read):
    table = read(PLAIN)
    for _ in range(2):
        (page,) = table.pages(Pull(encodings=(copy_text.COPY_TEXT,), columns=("price", "id")))
        assert page.data == [b"1219.99\t1", b"-5.50\t2"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("declared", [None, "cp1252"])
def test_a_byte_order_mark_decides_the_encoding(read, encoding, declared):
    assert rows(read(f"\ufeff{PLAIN}".encode(encoding), encoding=declared)) == ROWS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_another_encoding_must_be_declared(read, encoding):
    with pytest.raises(HeadraceError, match="not in UTF-8. Set encoding"):
        read(PLAIN.encode(encoding))
    assert rows(read(PLAIN.encode(encoding), encoding=encoding)) == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN + "3,Cut\n", "Row 4 should have 3 fields, and has 2"),
        (PLAIN + '3,x,"never closed\n4,y,1\n', "quote .* is never closed"),
        ("a,a\n1,2\n", "names a twice"),
        (PLAIN + "Total,,1214.49\n", "footer_rows = 1"),
        (PLAIN + "Total (2 items),,1214.49 €\n", "footer_rows = 1"),
        ("price\n1,5\n2,5\n", "for CSV the separator"),
        ("1,a\n2,b\n", "Row 1 should be the header"),
    ],
)
def test_damage_is_named(read, text, message):
    with pytest.raises(HeadraceError, match=f"given0.csv: .*{message}"):
        read(text)


def test_a_header_can_be_absent_or_have_years(read):
    assert list(read("1,a\n", header_row=0).records()) == [{"column_1": 1, "column_2": "a"}]
    assert read("Sales\nname,2026,2027\na,1,2\n").schema.names == ("name", "2026", "2027")


def test_header_and_footer_can_be_placed(read):
    text = f"a,b,c\n{PLAIN}Total,,1214.49\n2 rows\n\n"
    assert rows(read(text, header_row=2, footer_rows=2)) == ROWS


@given(
    st.lists(st.tuples(*[st.text('a,"\r\n ', max_size=6).map("x{}".format)] * 2), max_size=30),
    st.integers(8, 60),
)
def test_blocks_may_end_anywhere(read, monkeypatch, given_rows, block):
    monkeypatch.setattr(csv_format, "_BLOCK", block)
    csv.writer(text := io.StringIO()).writerows([("a", "b"), *given_rows])
    assert rows(read(text.getvalue(), separator=",", header_row=1)) == given_rows


@settings(max_examples=400)
@given(st.lists(st.sampled_from(['"', '"', ",", "\n", " ", "a", "äää", '","']), max_size=12))
def test_a_quote_is_doubtful_if_text_follows_its_closing(pieces):
    text = "".join(pieces) + "\n"
    regular = re.fullmatch(r'(?:(?:"(?:[^"]|"")*" *|[^",\n][^,\n]*|)[,\n])*', text)
    parser = csv_format._Parser(",", None, 1, False)
    assert parser._has_doubtful_quotes(text.encode()) == (not regular)


def test_one_late_word_spares_the_slow_spellings_the_whole_column(read, monkeypatch):
    tried, number = [], spellings._number
    monkeypatch.setattr(spellings, "_number", lambda *given: tried.append(1) or number(*given))
    monkeypatch.setattr(spellings, "_all", spellings._all.__wrapped__)
    table = read("n\n" + "".join(f"{n}\n" for n in range(5000)) + "many\n")
    assert str(table.schema.column("n").type) == "text"
    assert 0 < len(tried) < 200


def test_a_stray_quote_is_part_of_its_value(read):
    found = rows(read('a,b\n1,5" disk\n' + f"2,{'x' * 100}\n" * 50_000))
    assert (found[0], len(found)) == ((1, '5" disk'), 50_001)


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_an_empty_file_is_an_empty_source(read, suffix):
    assert read("\n", suffix).schema.columns == ()


def test_json_lines_keep_digits_and_name_a_bad_line(read):
    text = '\ufeff{"p": 19.990, "a": {"z": "007"}}\r\n\n{"p": 1e2, "a": null}\n'
    assert repr(list(read(text, ".jsonl").records())) == repr(
        [{"p": D("19.990"), "a.z": "007"}, {"p": D(100), "a.z": None}]
    )
    with pytest.raises(HeadraceError, match="Line 4 is no JSON record"):
        read(text + '{"p": 1\n', ".jsonl")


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


def test_parquet_of_other_programs(read, tmp_path):
    columns = {
        "big": pa.array([2**64 - 1], pa.uint64()),
        "tiny": pa.array([D("0E-10")], pa.decimal128(20, 10)),
        "float": pa.array([1e-300]),
        "tag": pa.array(["007"]).dictionary_encode(),
        "list": pa.array([[1, None]]),
        "at": pa.array([10**18], pa.timestamp("ns", "Europe/Berlin")),
        "finer": pa.array([1], pa.timestamp("ns")),
        "none": pa.nulls(1),
    }
    pq.write_table(pa.table(columns), path := tmp_path / "other.parquet")
    at, finer = datetime.fromtimestamp(10**9, UTC), "1970-01-01 00:00:00.000000001"
    assert rows(read(path)) == [(2**64 - 1, 0, 1e-300, "007", "[1,null]", at, finer, None)]


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx"])
def test_a_file_of_another_format_is_refused(read, suffix):
    with pytest.raises(HeadraceError, match="It is no readable"):
        read(PLAIN, suffix)


def test_paths_name_tables_and_days(tmp_path, new_run):
    for name in "a-20270104.csv", "b-20270104.CSV", "a-20270103.csv", "~$a-20270104.csv":
        (tmp_path / name).write_text("x,y\n1,2\n")
    (tmp_path / "bad-20270104.csv").write_text("x,x\n")
    tables = FileReader(tmp_path / "{table}-{date:%Y%m%d}.csv").request(run := new_run())
    assert ([t.name for t in tables], [p.name for p in run.failed]) == (["a", "b"], ["bad"])
    assert FileReader(tmp_path / "a-{date-1:%Y%m%d}.csv").request(new_run())[0].name == "a"
    with pytest.raises(HeadraceError, match="There is no file .*a-2027-01-04.csv"):
        FileReader(tmp_path / "a-{date}.csv").request(new_run())
