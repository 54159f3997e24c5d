import pytest

from headrace.components.readers.http import HttpReader


@pytest.fixture
def fetch(new_run):
    def fetch(service, path="/items", run=None, **settings):
        reader = HttpReader(service.url + path, **settings)
        return list(reader.request(run or new_run())[0].records())

    return fetch


@pytest.fixture
def ids(fetch):
    return lambda *arguments, **settings: [r["id"] for r in fetch(*arguments, **settings)]
