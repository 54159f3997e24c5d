from itertools import product

import pytest
from importing import Job, Mapping

from headrace.components.writers.sql.loading.loader import Loader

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


@pytest.fixture
def staged(monkeypatch):
    """How many rows each load has staged."""
    counts, usual = [], Loader.loaded

    def loaded(self, into, count, **known):
        counts.append(count)
        return usual(self, into, count, **known)

    monkeypatch.setattr(Loader, "loaded", loaded)
    return counts
