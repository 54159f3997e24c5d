"""A few trials. `python -m benchmarks.exactness` runs many."""

import pytest
from exactness import CASES, Servers, Trial
from servers import MYSQL_BIN


@pytest.fixture(scope="module")
def servers():
    with Servers() as started:
        yield started


@pytest.mark.parametrize(("seed", "case"), list(enumerate(CASES[:6])), ids=str)
@pytest.mark.usefixtures("shop")  # It skips a PostgreSQL that is too old.
def test_the_target_equals_the_source(servers, tmp_path, seed, case):
    if MYSQL_BIN and "mariadb" in case:
        pytest.skip("the trials need MariaDB's own programs")
    report = Trial(servers, tmp_path, case, seed).run()
    assert report["quiet runs, of changes"] >= 5, report
    assert any(what.endswith("in a first load") for what in report), report
    assert any(what.endswith("the commit") for what in report), report
