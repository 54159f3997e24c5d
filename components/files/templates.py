"""The placeholders {date} and {table}, in paths and requests."""

import re
from datetime import date, timedelta
from typing import Any

TABLE = "{table}"
_DATE = re.compile(r"\{date(?:([-+]\d{1,4}))?(?::([^{}]+))?\}")


def dated(value: Any, day: date) -> Any:
    """Fill in {date}, {date-1} and {date:%Y%m%d}, in a text or all through a list or dict."""
    if isinstance(value, dict):
        return {key: dated(item, day) for key, item in value.items()}
    if isinstance(value, list):
        return [dated(item, day) for item in value]
    if isinstance(value, str):
        return _DATE.sub(lambda m: format(day + timedelta(int(m[1] or 0)), m[2] or ""), value)
    return value


def has_date(value: Any) -> bool:
    """Whether `dated` would fill anything in."""
    return bool(_DATE.search(str(value)))


def refuse_unknown(path: str) -> None:
    """Raise ValueError if a path has any other placeholder."""
    if unknown := re.search(r"\{[^{}]*\}", _DATE.sub("", path).replace(TABLE, "")):
        raise ValueError(
            f"{unknown[0]} is no placeholder. A path can hold {{table}}, {{date}}, {{date-1}} "
            "and {date:%Y%m%d}."
        )
