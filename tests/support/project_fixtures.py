"""A folder with a config and a job store, to run commands in."""

import pytest
from projects import Project


@pytest.fixture(params=["sqlite", "postgresql"])
def store_url(request, new_database):
    return new_database(request.param, "store").config_url


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path) as made:
        yield made


@pytest.fixture
def on_each_store(tmp_path, store_url):
    with Project(tmp_path, store_url) as made:
        yield made
