"""A nested list becomes a table, and is made equal whenever its parent comes again."""

import random

import pytest

from headrace.components.readers.http import HttpReader
from headrace.framework import HeadraceError

CHILDREN = 'children = ["lines"]'
LINES = "SELECT tickets_id, _position, sku FROM tickets_lines ORDER BY 1, 2"


def ticket(id, hour, skus):
    return {"id": id, "at": f"2027-01-04T{hour:02}:00:00Z", "lines": [{"sku": s} for s in skus]}


@pytest.fixture
def tables(serve, new_run):
    def tables(*records, key=("id",), **settings):
        reader = HttpReader(serve(list(records)).url + "/t", key=key, **settings)
        return {table.name: list(table.records()) for table in reader.request(new_run())}

    return tables


@pytest.mark.parametrize("writer", ["", 'on_missing = "delete"'])
@pytest.mark.parametrize("kind", ["sqlite", "postgresql", "mariadb"])
def test_the_children_follow_their_parents(tickets, kind, writer):
    job, pick = tickets(kind, CHILDREN, f'lookback = "0s"\n{writer}'), random.Random(1)
    known = {id: ticket(id, id, "abc") for id in range(5)}
    for hour in range(8, 14):
        job.records[:] = known.values()
        run = job.run(hours=1, full=hour == 11)
        assert job.db.run(LINES) == [
            (id, n, line["sku"])
            for id, one in known.items()
            for n, line in enumerate(one.get("lines", ()), 1)
        ]
        assert hour in (8, 11) or run.parts[0].counts.read <= 4
        for id in pick.sample(range(5), 2):
            known[id] = ticket(id, hour + 1, pick.sample("abcd", pick.randrange(4)))
            if not known[id]["lines"] and id % 2:
                del known[id]["lines"]


def test_a_parent_that_is_read_whole_for_a_new_field_takes_its_children_along(tickets):
    job = tickets("sqlite", CHILDREN, 'on_missing = "delete"')
    job.records[:] = ticket(1, 1, "a"), ticket(2, 2, "b"), ticket(3, 6, "c")
    job.run()
    job.records[:] = ticket(2, 2, "b"), ticket(3, 7, "c") | {"tag": "x"}
    job.run(hours=1)
    assert job.db.run("SELECT id FROM tickets ORDER BY 1") == [(2,), (3,)]
    assert job.db.run(LINES) == [(2, 1, "b"), (3, 1, "c")]
    assert len(job.asked) == 3


def test_without_a_cursor_only_the_parents_that_came_lose_lines(tickets):
    job = tickets(reader=CHILDREN, cursor="")
    job.records[:] = ticket(1, 1, "abcd"), ticket(2, 1, "e")
    job.run()
    job.records[:] = [ticket(1, 1, "")]
    assert job.run(dry_run=True).counts.deleted == job.run().counts.deleted == 4
    assert job.db.run(LINES) == [(2, 1, "e")]
    assert [c[1] for c in job.db.run("PRAGMA table_info(tickets)")] == ["id", "at"]


def test_a_list_that_no_record_has_any_more_deletes_nothing(tickets):
    job = tickets(reader=CHILDREN, cursor="")
    job.records[:] = [ticket(1, 1, "a")]
    job.run()
    del job.records[0]["lines"]
    assert "No record has a list at lines" in job.run().model_dump_json()
    assert job.db.run(LINES) == [(1, 1, "a")]


def test_a_child_that_starts_empty_has_its_parent_s_key(tickets):
    job = tickets("postgresql", CHILDREN)
    job.records[:] = ticket(1, 1, ""), ticket(2, 6, "")
    job.run()
    assert job.run().counts.read == 1
    job.records[0] = ticket(1, 8, "a")
    job.run()
    assert job.db.run(LINES) == [(1, 1, "a")]


def test_a_child_that_failed_catches_up(tickets):
    job = tickets(reader=CHILDREN, writer='lookback = "0s"')
    job.records[:] = [ticket(1, 1, [1, 2])]
    job.run()
    job.records[:] = ticket(1, 3, [1]), ticket(2, 5, ["x"])
    job.run(fails=True)
    job.records[1] = ticket(2, 7, [3])
    job.run()
    assert job.db.run(LINES) == [(1, 1, 1), (2, 1, 3)]


def test_a_bad_line_keeps_its_old_row(tickets):
    job = tickets(reader=CHILDREN, writer="max_rejected = 1")
    job.records[:] = [ticket(1, 1, [1, 2, 3])]
    job.run()
    job.records[:] = [ticket(1, 3, [4, "x"])]
    assert job.run().counts.rejected == 1
    assert job.db.run(LINES) == [(1, 1, 4), (1, 2, 2)]


def test_a_renamed_parent_key_is_followed(tickets):
    rename = '{ type = "columns", table = "tickets_lines", rename = { tickets_id = "ticket" } }'
    job = tickets(reader=CHILDREN, job=f"transforms = [{rename}]")
    for hour, skus in enumerate(["ab", ""]):
        job.records[:] = ticket(1, hour, skus), ticket(2, hour, "c")
        job.run()
    assert job.db.run("SELECT ticket, sku FROM tickets_lines") == [(2, "c")]


@pytest.mark.parametrize("kind", ["sqlite", "postgresql", "mariadb"])
def test_a_key_of_several_columns(tickets, kind, configure, tmp_path):
    job = tickets(kind, CHILDREN)
    text = (tmp_path / "headrace.toml").read_text()
    job.app = configure(text.replace('["id"]', '["id", "shop"]'))
    job.records[:] = ticket(1, 1, "ab") | {"shop": "x"}, ticket(1, 6, "cd") | {"shop": "y"}
    job.run()
    job.records[1] = ticket(1, 7, "") | {"shop": "y"}
    job.run()
    assert job.db.run(LINES) == [(1, 1, "a"), (1, 2, "b")]


def test_only_the_newest_version_has_children(tables):
    found = tables(ticket(1, 2, "b"), ticket(1, 1, "aa"), cursor="at", children=["lines"])
    assert found["t_lines"] == [{"t_id": 1, "_position": 1, "sku": "b"}]


def test_lists_of_values_and_lists_in_lists(tables):
    lines = [{"t_id": 7, "day": "2027-01-04", "taxes": [{"rate": 19}, {"rate": 7}]}, {}]
    found = tables(
        {"id": 7, "tags": ["a", None], "cart": {"lines": lines}},
        children=["cart.lines.taxes", "tags", "cart.lines"],
        columns={"cart.lines.day": "date", "tags": "json"},
    )
    assert found["t"] == [{"id": 7, "tags": '["a",null]'}]
    assert [row["value"] for row in found["t_tags"]] == ["a", None]
    assert [repr(row["day"]) for row in found["t_cart_lines"]] == [
        "datetime.date(2027, 1, 4)",
        "None",
    ]
    assert found["t_cart_lines_taxes"][1] == {
        "t_id": 7,
        "t_cart_lines_position": 1,
        "_position": 2,
        "rate": 7,
    }


@pytest.mark.parametrize(
    ("record", "path", "sign"),
    [
        ({"lines": {"data": [1], "has_more": True}}, "lines.data", "lines.has_more"),
        ({"comment": {"comments": [1], "total": 2}}, "comment.comments", "comment.total"),
        ({"lines": [1], "lines@odata.nextLink": "/x"}, "lines", "lines@odata.nextLink"),
        (
            {"a": {"nodes": [], "pageInfo": {"hasNextPage": True}}},
            "a.nodes",
            "a.pageInfo.hasNextPage",
        ),
    ],
)
def test_a_list_that_is_cut_short_fails(tables, record, path, sign):
    with pytest.raises(HeadraceError, match=f'ignore = ."{sign}"'):
        tables({"id": 1} | record, children=[path])
    assert len(tables({"id": 1} | record, children=[path], ignore=[sign])) == 2


@pytest.mark.parametrize(
    "record",
    [
        {"a": {"lines": [1, 2], "total": 2, "maxResults": 50, "has_more": False, "next": None}},
        {"a": {"lines": [1, 2], "id": 5, "total": 990}},
        {"a": {"lines": [1, 2], "total": "9.90"}},
        {"a": {"lines": [1, 2], "total": 9.9}},
    ],
)
def test_a_whole_list_loads(tables, record):
    assert len(tables({"id": 1} | record, children=["a.lines"])["t_a_lines"]) == 2


@pytest.mark.parametrize(
    ("record", "path", "advice"),
    [
        ({"lines": {"data": []}}, "lines", 'lists at "lines.data"'),
        ({"lines": "[1]"}, "lines", "not always a list"),
        ({"lines": [{"taxes": []}]}, "lines.taxes", 'Add "lines" to children'),
        ({"lines": [{"t_id": 2}]}, "lines", "another t_id than its parent"),
    ],
)
def test_what_is_no_list_of_children_is_refused(tables, record, path, advice):
    with pytest.raises(HeadraceError, match=advice):
        tables({"id": 1} | record, children=[path])


@pytest.mark.parametrize("key", ['"OrderId", "LineNo"', '"sku"'])
@pytest.mark.parametrize("kind", ["sqlite", "postgresql", "mariadb"])
def test_an_application_s_lines_go_by_the_looked_up_parent(tickets, kind, key):
    writer = f"""
        adopt = true
        [jobs.J.writer.tables]
        tickets = {{ into = "Orders", key = ["ExternalId"] }}
        [jobs.J.writer.tables.tickets_lines]
        into = "OrderLines"
        key = [{key}]
        lookups.OrderId = {{ table = "Orders", on = {{ tickets_id = "ExternalId" }}, value = "Id" }}
    """
    rename = '{ type = "columns", rename = { id = "ExternalId", _position = "LineNo" } }'
    job = tickets(kind, CHILDREN, writer, f"transforms = [{rename}]")
    id = {"sqlite": "integer", "postgresql": "serial", "mariadb": "integer AUTO_INCREMENT"}[kind]
    job.db.run(
        f'CREATE TABLE "Orders" ("Id" {id} PRIMARY KEY, "ExternalId" integer UNIQUE)',
        f"""CREATE TABLE "OrderLines" ("Id" {id} PRIMARY KEY, "LineNo" integer, sku varchar(9),
            "OrderId" integer REFERENCES "Orders" ("Id"))""",
        'INSERT INTO "Orders" ("ExternalId") VALUES (NULL)',
        """INSERT INTO "OrderLines" ("OrderId", "LineNo", sku) VALUES (1, 1, 'own')""",
    )
    job.records[:] = ticket(1, 1, "ab"), ticket(2, 2, "cd"), ticket(3, 6, "ef")
    job.run()
    job.records[1:] = ticket(2, 8, ""), ticket(3, 8, "c"), ticket(4, 8, "g")
    assert job.run(dry_run=True).error is None
    job.run()
    joined = '"OrderLines" l JOIN "Orders" o ON o."Id" = "OrderId"'
    assert job.db.run(f'SELECT "ExternalId", sku FROM {joined} ORDER BY sku') == [
        (1, "a"),
        (1, "b"),
        (3, "c"),
        (4, "g"),
        (None, "own"),
    ]
    assert set(job.asked[1:]) == {"2027-01-04T05:00:00Z"}


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_parents_and_children_can_commit_together_with_a_history(tickets, kind):
    job = tickets(kind, CHILDREN, "atomic = true\ntables.tickets_lines.history = true")
    job.records[:] = ticket(1, 1, "ab"), ticket(2, 6, "cd")
    job.run()
    job.records[1] = ticket(2, 8, "c")
    job.run(hours=1)
    job.records[:] = [one | {"new": 1} for one in job.records]
    job.run(hours=1)
    assert job.db.run("SELECT sku FROM tickets_lines_history WHERE _valid_to IS NOT NULL") == [
        ("d",)
    ]
    assert job.db.run("SELECT sum(new) FROM tickets") == [(2,)]


def test_a_child_s_types_are_told_as_the_config_names_them(serve, new_run):
    reader = HttpReader(serve([ticket(1, 1, "a")]).url + "/t", key=["id"], children=["lines"])
    reader.request(new_run())
    assert reader.detected == {"t_lines": {"columns": {"lines.sku": "text"}}}


@pytest.mark.parametrize("kind", ["sqlite", "postgresql", "mariadb"])
def test_a_first_load_of_children_that_look_up_is_resumed(tickets, monkeypatch, kind):
    monkeypatch.setattr("headrace.components.writers.sql.loading.first_load.CHUNK_BYTES", 1)
    lookup = 'item = { table = "items", on = { sku = "sku" }, value = "id" }'
    job = tickets(kind, CHILDREN, f"tables.tickets_lines.lookups = {{ {lookup} }}", cursor="")
    job.db.run("CREATE TABLE items (id int, sku varchar(9))", "INSERT INTO items VALUES (1, 'a')")
    job.records[:] = (ticket(id, 1, "a" * 10_000 + "b") for id in range(6))
    job.run(fails=True)
    job.db.run("INSERT INTO items VALUES (2, 'b')")
    assert "went on from the 60,006 rows" in job.run().model_dump_json()
    assert job.db.run("SELECT count(*), sum(item) FROM tickets_lines") == [(60_006, 60_012)]
