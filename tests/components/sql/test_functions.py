"""A user's function between source and target loses no row, whatever it does."""

import pytest
from importing import Mapping

from headrace.components.readers.sql import SqlReader
from headrace.components.transforms.columns import Columns
from headrace.framework import RunContext


@pytest.fixture
def loaded(job):
    job.reader = {"page_rows": 2}
    job.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, v int)", "INSERT INTO t VALUES (1, 0), (2, 0), (3, 1)"
    )
    job.run()
    return job


class NoErrors(Exception):
    def __len__(self):
        return 0


@pytest.mark.parametrize("error", [StopIteration, NoErrors])
def test_no_error_passes_for_the_end_of_the_rows(loaded, error):
    def change(row):
        if row["id"] == 3:
            raise error
        return row

    loaded.transforms, loaded.writer = [Mapping(change)], {"on_missing": "delete"}
    assert error.__name__ in loaded.error()
    assert len(loaded.target.run("SELECT * FROM t")) == 3


@pytest.mark.parametrize(("old", "new"), [(3, 1), (2, 1), (1, 3)])
def test_two_rows_that_are_given_one_key_are_named(loaded, old, new):
    loaded.transforms = [Mapping(lambda row: row | {"id": new} if row["id"] == old else row)]
    assert f"the key id={new} comes more than once" in loaded.error()


def test_some_keys_may_change_and_some_rows_be_left_out(loaded):
    changes = {1: None, 3: {"id": 9, "v": 1}}
    loaded.transforms = [Mapping(lambda row: changes.get(row["id"], row))]
    assert loaded.run() == {"inserted": 1, "unchanged": 1}


def test_a_converter_that_fails_is_named_with_its_value(loaded):
    loaded.transforms = [Columns(convert={"v": lambda value: 1 // value})]
    assert "converts column v failed on '0', with ZeroDivisionError" in loaded.error()


def test_a_read_that_is_left_halfway_ends_with_the_run(loaded):
    run = RunContext()
    with run.resources:
        (table,) = SqlReader(loaded.source, page_rows=1).request(run)
        next(pages := table.pages())
    assert list(pages) == []
