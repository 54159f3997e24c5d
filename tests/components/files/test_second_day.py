"""Once a table exists, a file is read as its columns."""

from datetime import date, datetime
from decimal import Decimal as D

import pytest
from deliveries import rows

from headrace.components.files import inference
from headrace.components.readers.file import FileReader
from headrace.framework import ColumnType, HeadraceError, Pull


@pytest.fixture
def as_stored(tmp_path, new_run):
    """The table with these values in its column v, read for a target that has this type."""

    def as_stored(type, *values, separator=";", declared=False, **settings):
        lines = [f'n{separator}"v"', *(f'{n}{separator}"{v}"' for n, v in enumerate(values))]
        (path := tmp_path / "t.csv").write_text("\n".join(lines), "utf-8")
        (table,) = FileReader(path, **settings).request(run := new_run())
        as_stored.notes = run.plan("t").notes
        return table.read_as({"v": ColumnType.parse(type)}, declared)

    return as_stored


@pytest.mark.parametrize(
    ("type", "values", "kind", "expected"),
    [
        ("date", ["2026-01-14", "46037"], "date", [date(2026, 1, 14), "46037"]),
        ("date", ["14.01.2026", "offen"], "date", [date(2026, 1, 14), "offen"]),
        ("date", ["2026-01-14 00:00:00"], "date", [date(2026, 1, 14)]),
        ("date", ["2026-01-14 09:30:00"], "timestamp", [datetime(2026, 1, 14, 9, 30)]),
        ("decimal", ["5.25", "$19.90", "n/a"], "decimal", [D("5.25"), "$19.90", "n/a"]),
        ("decimal", ["+900,00", "-5,25"], "decimal", [D("900.00"), D("-5.25")]),
        ("decimal", ["1.234", "2,50", "k.A."], "decimal", [D(1234), D("2.50"), "k.A."]),
        ("integer", ["3", "４", "007", "+4930"], "integer", [3, "４", "007", "+4930"]),
        ("integer", ["1.0", "2.00"], "integer", [1, 2]),
        ("integer", ["1,0", "n/a"], "integer", [1, "n/a"]),
        ("integer", ["1", "10.50"], "decimal", [D(1), D("10.50")]),
        ("integer", ["", ""], "integer", [None, None]),
        ("boolean", ["TRUE", "no", "vielleicht"], "boolean", [True, False, "vielleicht"]),
        ("text", ["1,50", "2,00"], "text", ["1,50", "2,00"]),
        ("text", ["01/02/2027"], "text", ["01/02/2027"]),
        ("text", ["1", "2", "n/a"], "text", ["1", "2", "n/a"]),
    ],
)
def test_an_odd_value_is_read_rightly_or_passed_on_as_text(as_stored, type, values, kind, expected):
    table = as_stored(type, *values)
    assert repr([value for _, value in rows(table)]) == repr(expected)
    assert (table.schema.column("v").type.kind, as_stored.notes) == (kind, [])


def test_a_key_never_widens(as_stored):
    assert rows(as_stored("integer", "1.0", "2.5", key=["v"])) == [(0, 1), (1, "2.5")]


def test_only_a_declared_number_may_have_zeros_or_a_currency(as_stored):
    assert rows(as_stored("decimal", "007", "$19.90", declared=True)) == [(0, 7), (1, D("19.90"))]


@pytest.mark.parametrize(
    ("type", "values", "separator", "setting", "first"),
    [
        ("integer", ["1,234"], ",", {"decimal": "."}, 1234),
        ("integer", ["1.000", "5"], ",", {"decimal": ","}, 1000),
        ("decimal", ["1.234", "n/a"], ";", {"decimal": ","}, 1234),
        ("decimal", ["1,234", "2,5", "3.5", "4.5"], ";", {"decimal": "."}, 1234),
        ("date", ["01/02/2027", "soon"], ",", {"day_first": True}, date(2027, 2, 1)),
    ],
)
def test_the_target_s_type_settles_no_doubt(as_stored, type, values, separator, setting, first):
    with pytest.raises(HeadraceError, match=f"two ways.*{next(iter(setting))} = "):
        rows(as_stored(type, *values, separator=separator))
    assert rows(as_stored(type, *values, separator=separator, **setting))[0][1] == first


def test_nothing_is_asked_about_a_column_that_is_not_pulled(as_stored):
    assert next(as_stored("date", "01/02/2027").pages(Pull(columns=("n",)))).data == [(0,)]


def test_an_ordinary_day_is_gone_through_once(as_stored, monkeypatch):
    columns, fitting = [], inference._SpooledColumn._fitting

    def counted(column, options):
        columns.append(column._name)
        return fitting(column, options)

    monkeypatch.setattr(inference._SpooledColumn, "_fitting", counted)
    assert rows(as_stored("decimal", "1.200,50")) == [(0, D("1200.50"))]
    assert sorted(columns) == ["n", "v"]


FIRST = "id;day;price;qty\n1;2026-01-14;19,90;3\n2;2026-01-15;5,25;4\n"


@pytest.fixture
def deliver(database, configure, tmp_path):
    """Imports a day's file, and returns the run and the table as text."""

    def deliver(text, writer):
        (tmp_path / "t.csv").write_text(text, "utf-8")
        run = configure(f"""
            [databases]
            erp = "{database.config_url}"
            [jobs.J]
            type = "import"
            reader = {{ type = "file", path = "t.csv", key = ["id"] }}
            writer = {{ type = "sql", database = "erp", {writer} }}
        """).run("J")
        return run, [tuple(map(str, row)) for row in database.run("SELECT * FROM t ORDER BY 1")]

    return deliver


def test_a_ragged_row_is_a_bad_row_and_its_old_row_stays(deliver):
    _, table = deliver(FIRST, "max_rejected = 0")
    short = FIRST.replace(";5,25;4", "")
    assert "Row 3 should have 4 fields" in deliver(short, "max_rejected = 0")[0].error
    run, found = deliver(short, 'max_rejected = 1, on_missing = "delete"')
    assert (run.error, run.counts.rejected, found) == (None, 1, table)
