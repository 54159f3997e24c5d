import subprocess

import pytest
from servers import MYSQL_BIN, MariaDB, program

from headrace.components.databases import SqlDatabase, Unreachable
from headrace.framework import ConfigError, RunContext


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """Two that are signed by themselves, for the address 127.0.0.1."""
    folder = tmp_path_factory.mktemp("tls")
    for name in "own", "other":
        files = ["-keyout", folder / f"{name}.key", "-out", folder / f"{name}.pem"]
        subject = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
        request = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes"]
        subprocess.run([*request, *files, *subject], check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def cipher(certificates):
    """Returns the cipher of a connection with these parameters, to a server that offers TLS."""
    own = certificates / "own"
    with MariaDB(f"--ssl-cert={own}.pem", f"--ssl-key={own}.key") as server:

        def connect(parameters, host="127.0.0.1"):
            url = f"mysql://root@{host}:{server.port}/?{parameters.format(certificates)}"
            with SqlDatabase(url).session(RunContext()) as session:
                return session.connection.exec_driver_sql("SHOW STATUS LIKE 'Ssl_cipher'").one()[1]

        yield connect


@pytest.mark.parametrize(
    "parameters",
    [
        "ssl-mode=REQUIRED",
        "ssl_mode=verify_identity&ssl-ca={}/own.pem",
        "ssl_ca={}/own.pem",
        "ssl_ca={}/own.pem&ssl_verify_cert=true",
        "ssl_ca={}/own.pem&ssl_verify_identity=true",
        "ssl_ca={}/other.pem&ssl_verify_cert=false",
        "ssl_disabled=false",
        "ssl=true",
    ],
)
def test_parameters_that_ask_for_tls_get_it(cipher, parameters):
    assert cipher(parameters)


@pytest.mark.parametrize("parameters", ["", "ssl-mode=PREFERRED"])
def test_tls_is_taken_where_it_is_offered_and_no_authority_is_read(cipher, parameters, monkeypatch):
    monkeypatch.delattr("ssl.SSLContext.load_default_certs")
    assert cipher(parameters)


@pytest.mark.parametrize("parameters", ["ssl-mode=DISABLED", "ssl_disabled=true"])
def test_tls_can_be_turned_off(cipher, parameters):
    assert not cipher(parameters)


@pytest.mark.parametrize(
    ("parameters", "host"),
    [
        ("ssl_ca={}/other.pem&ssl_verify_cert=true", "127.0.0.1"),
        ("ssl-mode=VERIFY_CA", "127.0.0.1"),
        ("ssl_ca={}/own.pem", "localhost"),
    ],
)
def test_a_certificate_that_is_not_trusted_ends_the_connection(cipher, parameters, host):
    with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
        cipher(parameters, host)


@pytest.mark.skipif(MYSQL_BIN is not None, reason="MySQL makes itself a certificate")
@pytest.mark.parametrize("parameters", ["ssl-mode=REQUIRED", "ssl_disabled=false"])
def test_a_server_without_tls_is_refused_where_it_is_asked_for(mariadb, parameters):
    with pytest.raises(Unreachable, match="SSL is required"):
        SqlDatabase(f"{mariadb.url('mysql')}?{parameters}").check()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ("sslmode=require", "no parameter sslmode. Did you mean ssl_mode?"),
        ("ssl-mode=always", "ALWAYS is no mode"),
        ("ssl_ca=absent.pem", "ssl_ca cannot be used"),
        ("ssl_disabled=perhaps", "ssl_disabled cannot be used"),
    ],
)
def test_a_parameter_that_cannot_be_followed_is_named(parameters, message):
    with pytest.raises(ConfigError, match=message):
        SqlDatabase(f"mysql://etl@127.0.0.1:1/erp?{parameters}").check()
