"""Matches the source's columns to the target's, and works out how the target must change."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from ....framework import Column, ColumnType, HeadraceError, Kind, Schema
from ...databases import Session
from ...databases.portable import Link, Name
from ...databases.widths import wider
from .ledger import State
from .policy import Policy

# A source that moves within one of these groups has really changed its type.
_RELATED = {Kind.INTEGER, Kind.DECIMAL}, {Kind.DATE, Kind.TIMESTAMP}


@dataclass
class Layout:
    """A target table as it will be."""

    name: Name
    exists: bool
    ours: bool
    links: list[Link] = field(default_factory=list)
    key: list[Link] = field(default_factory=list)
    key_is_exact: bool = True
    """Whether the target is known to keep each key once, and to tell all different keys apart."""
    mark: Column | None = None
    added: list[Column] = field(default_factory=list)
    altered: list[tuple[Column, Column]] = field(default_factory=list)
    stretchable: set[str] = field(default_factory=set)
    """Source columns of another kind than ours, which widen only once a value needs it."""
    gone: list[str] = field(default_factory=list)
    """Columns of ours that the source no longer has."""
    unfilled: list[str] = field(default_factory=list)
    """All the columns that the source does not fill."""

    @property
    def columns(self) -> list[Column]:
        return [link.target for link in self.links]

    @property
    def whole(self) -> list[Column]:
        return self.columns + ([self.mark] if self.mark else [])

    @property
    def names(self) -> list[str]:
        return [link.target.name for link in self.links]

    @property
    def key_names(self) -> list[str]:
        return [link.target.name for link in self.key]

    @property
    def changes(self) -> list[str]:
        """What happens to the table's columns, in words."""
        return [f"add column {column.name} ({column.type})" for column in self.added] + [
            f"widen column {old.name} from {old.type} to {new.type}"
            if old.type != new.type
            else f"let column {old.name} be NULL"
            for old, new in self.altered
        ]


def lay_out(
    schema: Schema,
    name: Name,
    existing: Sequence[Column],
    state: State,
    session: Session,
    policy: Policy,
    stretch: Collection[str],
) -> Layout:
    """The columns in `stretch` have had a value that needs the wider type."""
    storage = session.storage
    if storage.folds_case and len({n.lower() for n in schema.names}) < len(schema.names):
        alike = [n for n in schema.names if [m.lower() for m in schema.names].count(n.lower()) > 1]
        raise HeadraceError(
            f"The target takes the columns {alike[0]} and {alike[1]} for one. Read the table "
            "through a query that renames one of them."
        )
    layout = Layout(name, bool(existing), ours=state.created or not existing)
    found = matched(schema.names, existing)
    primary = session.catalog.key(name) if existing else ()
    key = schema.key
    if not key and (sources := {t.name: s for s, t in found.items()}).keys() >= set(primary):
        key = tuple(sources[name] for name in primary)
    computed = set() if layout.ours else session.catalog.computed(name)

    for source, declared in zip(schema.columns, storage.declare(schema.columns, key), strict=True):
        old = found.get(source.name)
        if old is None:
            new = replace(declared, nullable=True) if existing else declared
            layout.added += [new] if existing else []
        elif old.name in computed:
            continue
        elif old.name in state.columns:
            new = replace(old, nullable=old.nullable or declared.nullable)
            if not storage.holds(old.type, declared.type):
                kinds = {old.type.kind, declared.type.kind}
                if len(kinds) == 1 or kinds in _RELATED or source.name in stretch:
                    widened = replace(source, type=wider(old.type, declared.type))
                    columns = [widened if c is source else c for c in schema.columns]
                    type = storage.declare(columns, key)[columns.index(widened)].type
                    new = replace(new, type=type)
                    if source.name in key and _respells(old.type, source.type, type):
                        raise storage.by_hand(name, old, new)
                else:
                    layout.stretchable.add(source.name)
            layout.altered += [(old, new)] if new != old else []
        else:
            new = old
        layout.links.append(Link(source, new, storage.holds(new.type, declared.type)))

    by_source = {link.source.name: link for link in layout.links}
    layout.key = [by_source[name] for name in key if name in by_source]
    if len(layout.key) < len(key):
        raise HeadraceError(f"The target computes part of the key of {name}. Choose another key.")
    loose = (Kind.TEXT, Kind.OTHER) if storage.exact else (Kind.TEXT, Kind.OTHER, Kind.BINARY)
    textual = any(link.target.type.kind in loose for link in layout.key)
    layout.key_is_exact = not existing or (
        set(primary) == set(layout.key_names) and ((layout.ours and storage.exact) or not textual)
    )
    if policy.mark_column and layout.key:
        _add_mark(layout, policy.mark_column, existing, session)
    layout.unfilled = [old.name for old in existing if old.name not in layout.names]
    for old in existing:
        if old.name in state.columns and old.name not in (*layout.names, policy.mark_column):
            layout.gone.append(old.name)
            if not old.nullable and old.name not in primary:
                layout.altered.append((old, replace(old, nullable=True)))
    return layout


def _respells(old: ColumnType, source: ColumnType, new: ColumnType) -> bool:
    """Whether a widened key might no longer meet its own rows, and so have them all twice."""
    if old.kind is Kind.INTEGER:
        return bool(new.scale) or new.kind is Kind.FLOAT
    scaled = old.kind is Kind.DECIMAL and old.scale != new.scale
    return old.kind is not new.kind or old.padded or source.padded or scaled


def matched(names: Sequence[str], existing: Sequence[Column]) -> dict[str, Column]:
    """The target's column for each name: its namesake, or the only one that differs in case."""
    found = {column.name: column for column in existing if column.name in names}
    for name in names:
        alike = [c for c in existing if c.name.lower() == name.lower() and c not in found.values()]
        if name not in found and len(alike) == 1:
            found[name] = alike[0]
    return found


def _add_mark(layout: Layout, name: str, existing: Sequence[Column], session: Session) -> None:
    if name.lower() in map(str.lower, layout.names):
        raise HeadraceError(f"The source has a column {name}. Choose another mark_column.")
    layout.mark = matched([name], existing).get(name)
    if not layout.mark:
        (layout.mark,) = session.storage.declare([Column(name, ColumnType(Kind.INSTANT))], ())
        layout.added += [layout.mark] if existing else []
    elif not layout.mark.nullable or layout.mark.type.kind not in (
        Kind.INSTANT,
        Kind.TIMESTAMP,
        Kind.TEXT,
    ):
        raise HeadraceError(f"The mark_column {name} must be a timestamp that may be NULL.")
