from itertools import product

import pytest
from importing import Job, Mapping

ENGINES = ["sqlite", "postgresql", "mariadb"]


@pytest.fixture
def between(new_database):
    return lambda source, target: Job(new_database(source, "shop"), new_database(target, "erp"))


@pytest.fixture(params=list(product(ENGINES, ENGINES)), ids="-".join)
def route(request, between):
    """A job in each of the nine directions."""
    return between(*request.param)


@pytest.fixture(params=ENGINES)
def job(request, between):
    """A job between two databases of each engine."""
    return between(request.param, request.param)


@pytest.fixture(params=ENGINES)
def from_postgresql(request, between):
    return between("postgresql", request.param)


@pytest.fixture(params=ENGINES)
def from_mariadb(request, between):
    return between("mariadb", request.param)


@pytest.fixture(params=ENGINES)
def from_sqlite(request, between):
    return between("sqlite", request.param)


@pytest.fixture(params=["bulk", "plain"])
def path(request):
    """The transforms that send a job down each path."""
    return [Mapping()] if request.param == "plain" else []
