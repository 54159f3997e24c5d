"""The expected date, as people write it."""

import re
from contextlib import suppress
from datetime import date, timedelta

DEFAULT_DATE, DEFAULT_STATUS = "today", "ProcessOK"


def fixed_date(phrase: str) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(phrase.strip().upper())


def expected_on(phrase: str, today: date) -> date:
    """Return the date that a phrase means on a given day. Raises ValueError for other text."""
    words = " ".join(phrase.lower().split())
    if back := re.fullmatch(r"today(?: ?- ?(\d{1,4}))?", words):
        return today - timedelta(int(back[1] or 0))
    if words == "yesterday":
        return today - timedelta(1)
    if words == "last business day":
        return today - timedelta({0: 3, 6: 2}.get(today.weekday(), 1))
    if words == "start of month":
        return today.replace(day=1)
    if fixed := fixed_date(phrase):
        return fixed
    raise ValueError(
        f"{phrase!r} is not an expected date. Write one like 2027-01-31, or today, yesterday, "
        "today-3, last business day or start of month."
    )
