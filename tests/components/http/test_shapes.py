"""Records that come in another form than a list of objects."""

import json
from decimal import Decimal as D

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from headrace.framework import HeadraceError

ANN, BO = {"id": 1, "name": "Ann"}, {"id": 2, "name": "Bo"}


@pytest.mark.parametrize(
    ("body", "records", "expected"),
    [
        (
            {"data": {"a1": {"name": "Ann"}, "a2": {"name": "Bo"}}},
            "data",
            [{"id": "a1", "name": "Ann"}, {"id": "a2", "name": "Bo"}],
        ),
        ({"1": ANN, "2": BO}, None, [ANN, BO]),
        ({"ann": ANN, "bo": BO}, None, [ANN | {"_key": "ann"}, BO | {"_key": "bo"}]),
        (ANN, None, [ANN]),
        ({"data": ANN, "took": 9}, "data", [ANN]),
        ('{"base": "EUR", "rate": 1.10}', None, [{"base": "EUR", "rate": D("1.10")}]),
        (ANN | {"total": 150, "tags": []}, None, [ANN | {"total": 150, "tags": "[]"}]),
        ({"columns": ["id", "name"], "data": [[1, "Ann"]]}, "data", [ANN]),
        ({"spalten": [{"name": "id"}, {"name": "name"}], "zeilen": [[1, "Ann"]]}, "zeilen", [ANN]),
        (
            {"r": {"types": ["int", "text"], "fields": ["id", "name"], "rows": [[1, "Ann"]]}},
            "r.rows",
            [ANN],
        ),
    ],
    ids=str,
)
def test_a_plain_shape_needs_no_setting(serve, fetch, body, records, expected):
    assert repr(fetch(serve(body), records=records)) == repr(expected)


@pytest.mark.parametrize(
    ("body", "advice", "settings", "expected"),
    [
        ({"id": 7, "lines": [ANN]}, "records to lines", {"records": "lines"}, [ANN]),
        (
            {"id": 7, "lines": [{"n": 1}]},
            'shape = "record"',
            {"shape": "record"},
            [{"id": 7, "lines": '[{"n":1}]'}],
        ),
        ({"ann": {"age": 3}}, 'shape = "map"', {"shape": "map"}, [{"id": "ann", "age": 3}]),
        ([[1, "Ann"]], "set fields", {"fields": ["id", "name"]}, [ANN]),
    ],
)
def test_a_doubtful_shape_names_its_setting(serve, fetch, body, advice, settings, expected):
    with pytest.raises(HeadraceError, match=advice):
        fetch(service := serve(body))
    assert fetch(service, **settings) == expected


@pytest.mark.parametrize(
    "body",
    [
        {},
        {"message": "Session expired"},
        {"hinweis": "Sitzung abgelaufen", "nummer": 17},
        {"id": "unauthorized", "message": "Sign in"},
        {"quota": "exceeded", "retry_after": 30},
        {"data": [], "shop": "north"},
        {"data": None, "count": 0},
    ],
    ids=str,
)
def test_a_message_or_an_empty_envelope_is_no_record(serve, fetch, body):
    with pytest.raises(HeadraceError, match="no list of records"):
        fetch(serve(body))


def test_later_pages_keep_the_first_one_s_shape_and_names(serve, fetch):
    settings = {"records": "data", "paging": {"type": "page"}}
    first = {"columns": ["id", "name"], "data": [[1, "Ann"]]}
    assert fetch(serve(first, {"data": [[2, "Bo"]]}, {"data": []}), **settings) == [ANN, BO]
    with pytest.raises(HeadraceError, match="page 2: .*no list of the 2 fields id, name"):
        fetch(serve(first, {"data": [[2]]}), **settings)
    with pytest.raises(HeadraceError, match="page 2: .*no list of records"):
        fetch(serve({"data": [ANN]}, {"data": BO}), **settings)


def test_names_in_another_order_on_a_later_page_are_followed(serve, fetch):
    first = {"columns": ["id", "name"], "data": [[1, "Ann"]], "next": "?p=2"}
    second = {"columns": ["name", "id"], "data": [["Bo", 2]]}
    assert fetch(serve(first, second), records="data", next="next") == [ANN, BO]


KEYS = st.sampled_from(
    ["data", "id", "total", "next", "links", "rel", "href", "page", "message", ""]
)
TEXTS = st.sampled_from(["", "next", "?p=2", "http://[", "1e999", "²", "Session expired"])
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
)


def test_any_body_is_read_or_refused_with_a_message(serve, fetch):
    service = serve([])

    @example({"page": None}, [[]], "data")
    @given(st.dictionaries(KEYS, ANY_JSON), ANY_JSON, st.sampled_from([None, "data"]))
    def read(envelope, records, path):
        service.answers = [json.dumps(envelope | {"data": records} if path else records)]
        try:
            rows = fetch(service, records=path)
        except HeadraceError as error:
            assert service.url in str(error)
        else:
            assert not isinstance(records, list) or len(rows) == len(records)

    read()
