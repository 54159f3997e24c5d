"""What may refuse a repair before its first change."""

import re
from collections import Counter
from dataclasses import dataclass

import sqlalchemy as sa

from ....framework import HeadraceError
from ...databases.portable import Name
from ..tables import UserTable, all_set
from ..workspace import Workspace


@dataclass(frozen=True)
class RepairLimits:
    batch_size: int
    max_rows: int | None
    max_share: float | None
    own_key: bool
    """The config names the key, so nothing says that it is unique."""
    cascade: bool = False


def excess(
    workspace: Workspace, limits: RepairLimits, rows: int, shares: Counter[Name]
) -> str | None:
    """Return the limit that is broken by changing so many rows, and these parts of tables."""
    if workspace.run.options.allow_deletes:
        return None
    if limits.max_rows is not None and rows > limits.max_rows:
        return f"{rows:,} rows would change, and max_rows is {limits.max_rows:,}"
    if (share := limits.max_share or 1) < 1:
        for name, part in (+shares).items():
            # Counting stops as soon as the table is known to be large enough.
            total = workspace.count(workspace.table(name).rows(), limit=int(part / share) + 1)
            if part / max(total, 1) > share:
                return (
                    f"{part:,} of the {total:,} rows of {name} would change, "
                    f"and max_share is {share:g}"
                )
    return None


def require_unique_key(workspace: Workspace, table: UserTable) -> None:
    if any(set(columns) <= set(table.key) for columns in workspace.unique_indexes(table)):
        return
    key = table.key_columns()
    twice = sa.select(*key).where(all_set(key)).group_by(*key).having(sa.func.count() > 1)
    if workspace.count(twice, limit=1):
        raise table.ambiguous_key()


def require_undoable(workspace: Workspace, name: Name) -> None:
    if name.table in workspace.catalog.views(name.schema):
        raise HeadraceError(f"{name} is a view, so no repair is safe. Name its table.")
    if refusal := workspace.rules(name).refusal:
        raise HeadraceError(refusal)
    workspace.dialect.require_visible(name)


def require_visible_sources(workspace: Workspace, sql: str) -> None:
    """Any name in SQL from the config may be a table that values are copied from."""
    for word in set(re.findall(r"[\w.]+", re.sub(r'[]["]', "", sql))):
        schema, _, table = word.rpartition(".")
        workspace.dialect.require_visible(Name(schema or None, table))
