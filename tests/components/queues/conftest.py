import subprocess
from contextlib import ExitStack

import pytest
from brokers import BROKERS
from cluster import Cluster
from servers import program


@pytest.fixture(scope="package")
def certificates(tmp_path_factory):
    """A self-signed one, for 127.0.0.1 and not for localhost."""
    folder = tmp_path_factory.mktemp("tls")
    key = ["-newkey", "rsa:2048", "-nodes", "-keyout", "key.pem"]
    name = ["-subj", "/CN=broker", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = [program("openssl"), "req", "-x509", *key, *name, "-out", "cert.pem"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="package")
def brokers(certificates):
    """Gives a running broker by its name. Each starts when first asked for."""
    started = {}
    with ExitStack() as stack:

        def get(name):
            if name not in started:
                started[name] = stack.enter_context(BROKERS[name](certificates))
            if not started[name].processes:
                started[name].start()
            return started[name]

        yield get


@pytest.fixture(params=BROKERS)
def broker(request, brokers):
    return brokers(request.param)


@pytest.fixture
def new_cluster(postgresql, tmp_path):
    with postgresql.database() as store, ExitStack() as stack:
        yield lambda broker, *jobs: stack.enter_context(Cluster(tmp_path, store, broker.url, jobs))
