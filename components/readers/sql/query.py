"""A user's query, as text that the database can be given."""

import re
from datetime import date

from ...files.templates import dated

_STRING, _MYSQL_STRING = r"'[^']*'", r"'(?:[^'\\]|\\.)*'"
_OTHER_PIECES = r"""|"[^"]*"|`[^`]*`|--[^\n]*|/\*.*?\*/|\{date[^{}]*\}"""


def with_date(query: str, day: date, dialect: str) -> str:
    """Fill in {date} and its like. Outside quotes it gets some, or 2027-01-04 would be 2022."""

    def fill(piece: re.Match[str]) -> str:
        if piece[0].startswith(("--", "/*")):
            return piece[0]
        text = dated(piece[0], day)
        is_bare = piece[0].startswith("{") and text != piece[0]
        # Letters and digits alone make a number, or part of a name such as sales_202701.
        return f"'{text}'" if is_bare and not re.fullmatch(r"\w+", text) else text

    string = _MYSQL_STRING if dialect == "mysql" else _STRING
    return re.sub(string + _OTHER_PIECES, fill, query, flags=re.S)
