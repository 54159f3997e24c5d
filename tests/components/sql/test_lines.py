from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.components.databases.sqlite import stored
from headrace.components.databases.sqlite.catalog import column_type
from headrace.components.encodings import copy_text
from headrace.components.values import Unfit, parsing_loss
from headrace.framework import ColumnType

COLUMNS = {
    "integer": st.integers(-(2**63), 2**64),
    "float": st.floats(),
    "decimal": st.decimals(allow_nan=False),
    "date": st.dates(),
    "timestamp": st.datetimes().map(lambda moment: moment.replace(fold=0)),
    "text": st.text(),
    "binary": st.binary(),
}


@given(st.data(), st.sampled_from(list(COLUMNS)), st.sampled_from([1, 1001]))
def test_short_and_long_columns_come_back_from_lines(data, name, times):
    values = data.draw(st.lists(st.none() | COLUMNS[name], min_size=1, max_size=5)) * times
    types, rows = [ColumnType.parse(name)], [(value,) for value in values]
    found = copy_text.decode(copy_text.encode(rows, types), types)
    assert found == rows if name == "decimal" else repr(found) == repr(rows)


@given(st.data(), st.sampled_from(["date", "timestamp", "instant", "decimal"]))
def test_sqlite_stores_a_long_column_as_it_does_each_value(data, name):
    zones = st.sampled_from([UTC, timezone(timedelta(hours=-3))])
    each = {
        "instant": st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1), timezones=zones),
        "decimal": st.builds(Decimal.scaleb, st.integers().map(Decimal), st.integers(-20, 2))
        | st.just(Decimal("Infinity")),
    }
    values = data.draw(st.lists(st.none() | (COLUMNS | each)[name], min_size=1, max_size=3))
    to = column_type({"decimal": "NUMERIC", "date": "DATE"}.get(name, "DATETIME"))

    def outcome(column):
        try:
            return list(stored.stored(column, to))[: len(values)]
        except Unfit as error:
            return str(error)

    assert outcome(values * 100) == outcome(values)


@pytest.mark.parametrize(
    "odd", ["2027-02-30 08:00:00", "2027-01-04 24:00:00", "2027-01-04 08:00:00.1234567", "", 5]
)
def test_one_odd_timestamp_in_sqlite_keeps_its_column_out_of_lines(odd):
    usual, type = ["2027-01-04T08:00:00.250", None, "2027-01-04 08:00:10"], column_type("DATETIME")
    assert stored.fields(usual, type) == ["2027-01-04 08:00:00.25", r"\N", "2027-01-04 08:00:10"]
    assert stored.fields([*usual, odd], type) is None


@pytest.mark.parametrize(
    ("document", "loss"),
    [
        ('{"a": 1.10, "b": [18446744073709551615, {"a": 2}]}', None),
        ('[{"a": 1, "a": 2}]', "would lose one of two equal keys"),
        ("[0.12345678901234567891]", "would be rounded"),
        ("18446744073709551617", "would be rounded"),
    ],
)
def test_what_parsing_a_document_would_lose(document, loss):
    assert parsing_loss(document, as_floats=True) == loss
