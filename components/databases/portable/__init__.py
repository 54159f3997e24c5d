"""Any database that SQLAlchemy has a dialect for, through standard SQL alone."""

from .catalog import Catalog, Name, Reference, RowFilter
from .mapping import ColumnMapping
from .session import Session
from .storage import Expression, JoiningStorage, Pair, Storage
from .transfer import Transfer

SESSION = Session

__all__ = [
    "Catalog",
    "ColumnMapping",
    "Expression",
    "JoiningStorage",
    "Name",
    "Pair",
    "Reference",
    "RowFilter",
    "Session",
    "Storage",
    "Transfer",
]
