"""All that is particular to one kind of database, in a folder each.

`portable` works with any SQLAlchemy dialect, and the others refine its four classes:
`Session` (connections and errors), `Catalog` (what is there), `Storage` (types and DDL) and
`Transfer` (rows in and out).
"""

from .database import RECONNECTING, SqlDatabase, Transient, Unreachable, session_of, worth_retrying
from .portable import Session

__all__ = [
    "RECONNECTING",
    "Session",
    "SqlDatabase",
    "Transient",
    "Unreachable",
    "session_of",
    "worth_retrying",
]
