"""A target table as it will be, and how the source's columns get there."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from .....framework import Column, ColumnType, Kind, Table
from ....databases import Session, SqlDatabase
from ....databases.portable import ColumnMapping, Expression, Name, RowFilter
from ....databases.portable.storage import Declared
from ..bookkeeping import CursorPosition, SyncState
from .shaping import ColumnLookup

WIDER_KINDS = {Kind.INTEGER: Kind.DECIMAL, Kind.DATE: Kind.TIMESTAMP}
"""A source that moves between the two has really changed its type."""


@dataclass
class TablePlan:
    table: Table
    """The source, with any inferred types replaced by the target's."""
    name: Name
    exists: bool
    state: SyncState
    scope: RowFilter
    """Picks the target's rows that are this table's. No other is compared, changed or removed."""
    own_rows: RowFilter = lambda _: sa.true()
    """The part of the scope that `owns` sets."""
    existing: Sequence[Column] = ()
    is_blank: bool = False
    """Whether the source is empty, and does not know its columns."""
    mappings: list[ColumnMapping] = field(default_factory=list)
    """All that is written: the source's columns, and the looked-up and owned ones."""
    lookups: list[ColumnLookup] = field(default_factory=list)
    owned: list[tuple[ColumnMapping, Any]] = field(default_factory=list)
    """Each column of `owns`, with its value."""
    insert_only: set[str] = field(default_factory=set)
    appends: bool = False
    """Whether the table has no key, and gets every row that comes."""
    given: "TablePlan | None" = None
    is_bulk: bool = False
    """Whether so many rows have come that they are best joined to whole tables."""
    reread: str = ""
    """Why the saved position has been set aside, if it has."""
    key: list[ColumnMapping] = field(default_factory=list)
    key_is_exact: bool = True
    """Whether the target is known to keep each key once, and to tell all different keys apart."""
    immutable: list[ColumnMapping] = field(default_factory=list)
    """Identity columns outside the key, which take a value on insert and never again."""
    mark: Column | None = None
    added: list[Column] = field(default_factory=list)
    altered: list[tuple[Column, Column]] = field(default_factory=list)
    stretchable: set[str] = field(default_factory=set)
    """Source columns of another kind than ours, which widen only once a value needs it."""
    unfilled: list[str] = field(default_factory=list)
    """The target's columns that the source does not fill, but for the mark."""
    dropped: list[str] = field(default_factory=list)
    """Those among them that the job has filled before, and now drops on purpose."""
    hidden: dict[Name, Name] = field(default_factory=dict)
    """Where DDL commits, the names that this and other new tables have until they are whole."""

    @property
    def place(self) -> Name:
        """Where statements find the table's rows."""
        return self.hidden.get(self.name, self.name)

    @property
    def ours(self) -> bool:
        return self.state.created or not self.exists

    @property
    def incoming(self) -> "TablePlan":
        """The plan for staging the source's columns, before any are looked up or owned."""
        return self.given or self

    @property
    def looked_up(self) -> set[str]:
        """The names that the settings have for such columns."""
        return {lookup.column for lookup in self.lookups}

    @property
    def compared(self) -> list[str]:
        """The columns that the job keeps equal to the source."""
        return [name for name in self.names if name not in self.insert_only]

    @property
    def has_source_key(self) -> bool:
        """Whether rows are matched by the very key that the source has."""
        own = tuple(mapping.source.name for mapping in self.key)
        return own == self.table.schema.key and self.looked_up.isdisjoint(own)

    @property
    def columns(self) -> list[Column]:
        return [mapping.target for mapping in self.mappings]

    @property
    def columns_and_mark(self) -> list[Column]:
        return self.columns + ([self.mark] if self.mark else [])

    @property
    def names(self) -> list[str]:
        return [mapping.target.name for mapping in self.mappings]

    @property
    def key_names(self) -> list[str]:
        return [mapping.target.name for mapping in self.key]

    @property
    def primary_key(self) -> list[str]:
        """What tells a row from those of other jobs too. A new table gets it."""
        return [m.target.name for m, _ in self.owned] + self.key_names if self.key else []

    @property
    def changes(self) -> list[str]:
        """What happens to the table's columns, in words."""
        return [f"add column {column.name} ({column.type})" for column in self.added] + [
            f"widen column {old.name} from {old.type} to {new.type}"
            if old.type != new.type
            else f"let column {old.name} be NULL"
            for old, new in self.altered
        ]

    def mentions(self, name: Name) -> bool:
        """Whether a lookup's `where` may call a table by its name."""
        word = re.compile(rf"(?<!\w){re.escape(name.table)}(?!\w)", re.IGNORECASE)
        return any(word.search(lookup.parent.where or "") for lookup in self.lookups)

    def is_within(self, database: SqlDatabase) -> bool:
        """Whether the source's table is in this database too."""
        return self.table.origin.startswith(f"{database.address} ")

    def state_before_rows(self) -> SyncState:
        """The state once the table has its columns. No cursor holds until it has its rows too."""
        made = [column.name for column in (self.added if self.exists else self.columns_and_mark)]
        filled = self.state.filled | {m.target.name: m.made_for for m in self.mappings}
        known = {"created": self.ours, "columns": self.state.columns + made, "filled": filled}
        return self.state.model_copy(update=known | {"position": None})

    def state_after(self, position: CursorPosition | None) -> SyncState:
        state = self.state_before_rows()
        filled = {name: kind for name, kind in state.filled.items() if name not in self.dropped}
        return state.model_copy(update={"position": position, "filled": filled})

    def owned_value(self, mapping: ColumnMapping, session: Session) -> Expression:
        value, type = next(v for m, v in self.owned if m == mapping), mapping.target.type
        return typed(session, session.transfer.bind(value, type), type)

    def has_rows(self, session: Session) -> bool:
        """Whether any of the target's rows is the job's."""
        table = self.name.clause()
        found = sa.select(sa.literal_column("1")).select_from(table).where(self.scope(table))
        return self.exists and bool(session.connection.scalar(found.limit(1)))

    def has_values(self, session: Session, column: str) -> bool:
        table = self.name.clause(column)
        found = sa.select(sa.literal_column("1")).where(table.c[0].is_not(None), self.scope(table))
        return bool(session.connection.scalar(found.limit(1)))


def typed(session: Session, value: Expression, type: ColumnType) -> Expression:
    """A constant for a query's columns, where some databases cannot tell its type."""
    if session.storage.exact:
        return session.storage.cast(value, type)
    return sa.cast(value, Declared(type.native.partition(" COLLATE ")[0]))
