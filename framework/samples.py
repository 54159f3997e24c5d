"""The one way by which a row's values leave a database: in a sample, or in a message."""

import re

from .runs import Sample
from .secrets import Secrets

MAX_LENGTH = 200

# Names are split into words first, so that `pin` is found in userPin and not in shipping.
_SECRET_COLUMN = re.compile(
    r"""
      passw | pass_?(phrase|code) | pwd | secret | token | hash | salt | credential | cookie
    | (api|access|private|signing|encryption|license|session)_?key | session_?id
    | (card|cc)_?(no|num) | credit_?card | connection_?string | (recovery|backup|security)_?code
    | kennwort | wachtwoord | mot_?de_?passe | contrase[nñ]a | l[oö]senord | has[lł]o
    | (^|_)(pass|pw|pin|otp|totp|mfa|jwt|auth|authorization|cvv|cvc|ssn|dsn|senha)(_|$)
    """,
    re.I | re.X,
)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z0-9])|\W")
# Whatever its column is called: a password's hash, a private key, a JWT, a URL with a password.
_SECRET_VALUE = re.compile(
    r"\$(2[abxy]|argon2\w+|scrypt|pbkdf2[\w-]*|[56y])\$[^\s$]+\$|pbkdf2[_:]sha\d|PRIVATE KEY-----"
    r"|\beyJ[\w-]{8,1000}\.eyJ|://[^\s/:@]{0,200}:[^\s/@]{1,200}@"
)
# Where MySQL, SQL Server and PostgreSQL quote a row's value in a message.
_QUOTED_VALUE = re.compile(
    r"""((?:entry|value:?) )'.*?'(?= for | to |$)|(value is )\(.*\)|(: )".*"$""", re.S
)


def masked(
    column: str, text: str | None, secrets: Secrets, limit: int | None = MAX_LENGTH
) -> str | None:
    """Return a value's text as it may be shown and stored: without secrets, and cut short."""
    if text is None:
        return None
    if _SECRET_COLUMN.search(_WORD_BREAK.sub("_", column)) or _SECRET_VALUE.search(text):
        return "***"
    printable = secrets.hide(text).encode(errors="backslashreplace").decode().replace("\0", r"\0")
    return printable if limit is None or len(printable) <= limit else f"{printable[:limit]}..."


def masked_sample(sample: Sample, secrets: Secrets, limit: int | None = MAX_LENGTH) -> Sample:
    """Return a copy in which each value is `masked`."""
    groups = {"key": sample.key, "before": sample.before, "after": sample.after}
    values = {
        group: {column: masked(column, text, secrets, limit) for column, text in own.items()}
        for group, own in groups.items()
    }
    return sample.model_copy(update=values)


def without_values(message: str) -> str:
    """Return a database's message without the values that it quotes."""
    return _QUOTED_VALUE.sub(r"\1\2\3***", message)
