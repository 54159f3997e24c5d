"""A few trials. `python -m benchmarks.exactness` runs many."""

import pytest
from exactness import Servers, Trial, case_of
from servers import MYSQL_BIN, POSTGRESQL_BIN

# The first two restore either side of PostgreSQL, which will do for other versions. The last
# restores a MariaDB that is the source.
SEEDS = [0, 1] if POSTGRESQL_BIN or MYSQL_BIN else [0, 1, 2, 3, 4, 14]


@pytest.fixture(scope="module")
def servers():
    with Servers() as started:
        yield started


@pytest.mark.parametrize("seed", SEEDS, ids=lambda seed: f"{seed}-{case_of(seed)}")
@pytest.mark.usefixtures("shop")  # It skips a PostgreSQL that is too old.
def test_the_target_equals_the_source(servers, tmp_path, seed):
    report = Trial(servers, tmp_path, seed).run()
    assert report["quiet runs, of changes"] >= 5, report
    assert any(what.endswith("in a first load") for what in report), report
