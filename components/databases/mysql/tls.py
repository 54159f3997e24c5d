"""The parameters of a MySQL URL, as PyMySQL's arguments."""

import ssl
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from sqlalchemy.util import asbool

from ....framework import ConfigError
from ....framework.errors import choices

_MODES = "DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY"
_TLS_FILES = "ssl_ca", "ssl_capath", "ssl_cert", "ssl_key", "ssl_key_password", "ssl_cipher"
_TLS_SWITCHES = "ssl", "ssl_disabled", "ssl_verify_cert", "ssl_verify_identity"
_TLS = "ssl_mode", "ssl_check_hostname", *_TLS_FILES, *_TLS_SWITCHES


def split_tls(url: sa.URL, known: set[str]) -> tuple[sa.URL, dict[str, Any]]:
    """Return the URL without its TLS parameters, and the driver's arguments for those.

    Left in the URL, they would reach the driver as text, in which "false" counts as true.
    """
    query = {name.replace("-", "_"): value for name, value in url.query.items()}
    for name in query.keys() - known - set(_TLS):
        valid = choices(name, {*known, *_TLS})
        raise ConfigError(f"A MySQL URL takes no parameter {name}. {valid}")
    given = {name: str(query.pop(name)) for name in _TLS if name in query}
    try:
        return url.set(query=query), _arguments(given)
    except (ValueError, OSError) as error:
        raise ConfigError(f"The URL's {', '.join(given)} cannot be used: {error}") from None


def without_authorities(driver: Any) -> Any:
    """Return a subclass of PyMySQL's connection that reads no certificates where it checks none.

    Under PREFERRED, it would spend 30 ms of each login on those that the system trusts.
    """

    class Connection(driver):
        def _create_ssl_ctx(self, given: Any) -> ssl.SSLContext:
            if given:
                return super()._create_ssl_ctx(given)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            return context

    return Connection


def _arguments(given: Mapping[str, str]) -> dict[str, Any]:
    mode = given.get("ssl_mode", "").upper() or _implied_mode(given)
    if mode not in _MODES:
        raise ValueError(f"{mode} is no mode. {choices(mode, _MODES)}")
    if mode in ("DISABLED", "PREFERRED"):
        return {"ssl_disabled": mode == "DISABLED"}
    context = ssl.create_default_context(cafile=given.get("ssl_ca"), capath=given.get("ssl_capath"))
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # The certificates that MySQL makes fail it.
    context.check_hostname = mode == "VERIFY_IDENTITY"
    context.verify_mode = ssl.CERT_NONE if mode == "REQUIRED" else ssl.CERT_REQUIRED
    if certificate := given.get("ssl_cert"):
        context.load_cert_chain(certificate, given.get("ssl_key"), given.get("ssl_key_password"))
    if ciphers := given.get("ssl_cipher"):
        context.set_ciphers(ciphers)
    return {"ssl": context}


def _implied_mode(given: Mapping[str, str]) -> str:
    """What PyMySQL's own parameters add up to."""
    if asbool(given.get("ssl_disabled", False)) or not asbool(given.get("ssl", True)):
        return "DISABLED"
    has_authority = "ssl_ca" in given or "ssl_capath" in given
    by_default = given.get("ssl_check_hostname", has_authority and "ssl_verify_cert" not in given)
    if asbool(given.get("ssl_verify_identity", by_default)):
        return "VERIFY_IDENTITY"
    if asbool(given.get("ssl_verify_cert", has_authority)):
        return "VERIFY_CA"
    return "REQUIRED" if given else "PREFERRED"
