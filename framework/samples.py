"""The one way by which a row's values leave a database: in a sample, or in a message."""

import re

from .runs import Sample
from .secrets import Secrets

MAX_LENGTH = 200

_SECRET_COLUMN = re.compile(
    r"passw|pwd|passphrase|secret|token|hash|salt|credential|(api|private).?key", re.I
)


def masked(
    column: str, text: str | None, secrets: Secrets, limit: int | None = MAX_LENGTH
) -> str | None:
    """Return a value's text as it may be shown and stored: without secrets, and cut short."""
    if text is None:
        return None
    if _SECRET_COLUMN.search(column):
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
