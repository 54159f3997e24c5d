"""The list of the kinds of database that have a folder of their own."""

from importlib import import_module
from types import ModuleType

_FOLDERS = {
    "postgresql": "postgresql",
    "postgres": "postgresql",
    "mysql": "mysql",
    "mariadb": "mysql",
    "sqlite": "sqlite",
    "mssql": "mssql",
}


def dialect_module(dialect: str, module: str = "") -> ModuleType:
    """Import the folder for a SQLAlchemy dialect's name, or a module in that folder."""
    folder = _FOLDERS.get(dialect, "portable")
    return import_module(f".{folder}.{module}".rstrip("."), __package__)
