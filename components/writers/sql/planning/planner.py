"""Matches the source's columns to the target's, and works out how the target must change."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

import sqlalchemy as sa

from .....framework import Column, ColumnType, HeadraceError, Kind, Schema, Table
from .....framework.columns import find_column
from .....framework.errors import BadData
from ....databases import Session
from ....databases.portable import ColumnMapping, Expression, Name, Storage
from ....databases.portable.catalog import BOOKKEEPING, Layout
from ....databases.widths import holds, wider
from ..bookkeeping import SyncState
from ..options import Mode, SyncContext
from ..target import RENAME
from .contract import made_for, read_as_target
from .plan import WIDER_KINDS, TablePlan
from .shaping import Shape, Shaper, matched, unique_keys

_BULK = 2000


def make_plan(
    context: SyncContext,
    table: Table,
    name: Name,
    state: SyncState,
    others: Collection[Name],
    stretched: Collection[str],
    previewed: Mapping[Name, Sequence[Column]],
    layout: Layout | None = None,
) -> TablePlan:
    """Raise if the table cannot be written.

    `others` are the run's tables. The `stretched` columns have had a value that needs more room.
    """
    session, options, settings = context.session, context.options, context.options.table
    layout = layout or session.catalog.layout(name)
    existing, primary = layout.columns, layout.key
    others_than_mark = tuple(column for column in existing if column.name != options.mark_column)
    plan = TablePlan(table, name, bool(existing), state, session.catalog.scope(name, others))
    plan.existing, plan.is_blank = existing, not table.schema.columns
    if plan.is_blank:
        if not (existing and (options.removes_missing or table.files)):
            return plan
        table = replace(table, schema=Schema(table.name, others_than_mark), source=lambda _: ())
        settings = settings.model_copy(update={"lookups": {}})

    shaper = Shaper(context, name, existing, primary, plan.ours, others, previewed)
    shape = shaper.shape(table.schema, settings)
    _refuse_bad_names(session.storage, name, shape.written)
    found = matched(shape.written.names, existing)
    given = {source: found[source] for source in table.schema.names if source in found}
    kinds = made_for(session, name, given, table.schema, state)
    derived = [found.get(one) for one in shape.derived]
    fillable = [column for column in others_than_mark if column not in derived]
    plan.table = read_as_target(table, given | shape.consumed, fillable, kinds)
    if plan.table.schema != table.schema:
        shape = shaper.shape(plan.table.schema, settings)

    _map_columns(plan, session, shape, primary, kinds, stretched)
    _derive(plan, session, shape)
    if options.write_mode == "append":
        plan.insert_only = set(plan.names)
    plan.appends = not plan.key and (options.write_mode == "append" or bool(table.files))
    if options.mark_column and plan.key:
        _add_mark(plan, session.storage, options.mark_column, existing)
    _narrow_scope(plan, session)
    _leave_unfilled(plan, context, others_than_mark, primary)
    _refuse_unsound(plan, context)
    if shape.derived:
        plan.given = _incoming(plan, session.storage, shape)
    return plan


def expect(context: SyncContext, plan: TablePlan, rows: int, is_whole: bool) -> None:
    """Prepare for joining so many staged rows to the table."""
    catalog, key = context.session.catalog, plan.primary_key
    if rows <= _BULK:
        return
    plan.is_bulk = is_whole or not plan.exists or 20 * rows > catalog.estimate(plan.name)
    if not key or plan.key_is_exact or plan.ours:
        return
    indexed = [catalog.key(plan.name), *(one.columns for one in catalog.indexes(plan.name))]
    if all(set(takewhile(key.__contains__, one)).isdisjoint(plan.key_names) for one in indexed):
        context.note(f"an index on ({', '.join(key)}) would find its rows faster")
        context.session.storage.join_without_index()


def _refuse_bad_names(storage: Storage, name: Name, schema: Schema) -> None:
    try:
        for one in (*filter(None, name), *schema.names):
            storage.check_name(one)
    except HeadraceError as error:
        raise HeadraceError(f"{error} {RENAME}") from None
    first: dict[str, str] = {}
    for one in schema.names if storage.folds_case else ():
        if (other := first.setdefault(one.lower(), one)) != one:
            raise HeadraceError(
                f"The target takes the columns {other} and {one} for one. Rename or drop one of "
                "them with the columns transform."
            )


def _map_columns(
    plan: TablePlan,
    session: Session,
    shape: Shape,
    primary: Sequence[str],
    kinds: dict[str, Kind],
    stretched: Collection[str],
) -> None:
    schema, storage, catalog = shape.written, session.storage, session.catalog
    existing, key = plan.existing, (*shape.owns, *schema.key) if schema.key else ()
    found = matched(schema.names, existing)
    computed = set() if plan.ours else catalog.computed(plan.name)

    for source, declared in zip(schema.columns, storage.declare(schema.columns, key), strict=True):
        old = found.get(source.name)
        if old is None:
            new = replace(declared, nullable=True) if existing else declared
            plan.added += [new] if existing else []
        elif old.name in computed:
            continue
        elif old.name in plan.state.columns:
            new = replace(old, nullable=old.nullable or declared.nullable)
            if not storage.holds(old.type, declared.type):
                if _widens(source, kinds.get(old.name, old.type.kind), declared, key, stretched):
                    new = replace(new, type=_wider_type(plan, storage, schema, source, old, key))
                elif not source.type.inferred_from:
                    plan.stretchable.add(source.name)
            plan.altered += [(old, new)] if new != old else []
        else:
            new = old
        lossless, kind = storage.holds(new.type, declared.type), source.type.kind
        if source.type.inferred_from and old and old.type == new.type:
            kind = kinds.get(old.name)
            lossless = lossless and (not kind or holds(ColumnType(kind), source.type))
        plan.mappings.append(ColumnMapping(source, new, lossless, kind))

    by_source = {mapping.source.name: mapping for mapping in plan.mappings}
    plan.key = [by_source[name] for name in schema.key if name in by_source]
    if len(plan.key) < len(schema.key):
        raise HeadraceError(f"The target computes part of the key of {plan.name}. Choose another.")
    for name in shape.derived - by_source.keys():
        raise HeadraceError(f"The target computes column {name} of {plan.name}. Choose another.")
    whole_key = {by_source[name].target.name for name in key}
    loose = (Kind.TEXT, Kind.OTHER) if storage.exact else (Kind.TEXT, Kind.OTHER, Kind.BINARY)
    textual = any(mapping.target.type.kind in loose for mapping in plan.key)
    plan.key_is_exact = not existing or (
        ((plan.ours and storage.exact) or not textual)
        and (set(primary) == whole_key or whole_key in unique_keys(session, plan.name))
    )
    plan.insert_only = {m.target.name for m in plan.mappings if m.source.name in shape.insert_only}
    immutable = set() if plan.ours else catalog.immutable(plan.name) - whole_key - plan.insert_only
    plan.immutable = [mapping for mapping in plan.mappings if mapping.target.name in immutable]


def _derive(plan: TablePlan, session: Session, shape: Shape) -> None:
    plan.lookups = shape.lookups
    for mapping in (one for one in plan.mappings if one.source.name in shape.owns):
        name, value = mapping.target.name, shape.owns[mapping.source.name]
        (fitted,), faults = session.transfer.fit([value], replace(mapping, lossless=False))
        if faults:
            raise HeadraceError(
                f"owns: column {name} ({mapping.target.type}): {value!r} {faults[0]}."
            )
        plan.owned.append((mapping, fitted))
        plan.insert_only.add(name)


def _narrow_scope(plan: TablePlan, session: Session) -> None:
    """A row is someone else's if it lacks the values of `owns`, or has no key."""
    values = {m.target.name: plan.owned_value(m, session) for m, _ in plan.owned}
    added, within = {column.name for column in plan.added}, plan.scope
    keyed = [m.target.name for m in plan.key if m.target.nullable and m.target.name not in added]

    def own_rows(table: sa.FromClause) -> Expression:
        tests = (sa.column(name, _selectable=table) == value for name, value in values.items())
        return sa.and_(sa.true(), *tests) if added.isdisjoint(values) else sa.false()

    def scope(table: sa.FromClause) -> Expression:
        has_key = (sa.column(name, _selectable=table).is_not(None) for name in keyed)
        own = sa.and_(own_rows(table), *has_key)
        return within(table) & (
            session.storage.many(own) if plan.is_bulk and (values or keyed) else own
        )

    plan.own_rows, plan.scope = own_rows, scope


def _incoming(plan: TablePlan, storage: Storage, shape: Shape) -> TablePlan:
    """A column that only serves a lookup is staged with the type of the one that it must equal."""
    schema = plan.table.schema
    written = {m.source.name: m for m in plan.mappings if m.source.name not in plan.looked_up}
    needed = {m.source.name for m in plan.mappings if not m.target.nullable}
    needed = {name for one in plan.lookups if one.column in needed for name in one.sources}
    mappings = {}
    for number, source in enumerate(schema.columns):
        if parent := shape.consumed.get(source.name):
            staged = Column(f"{BOOKKEEPING}given{number}", parent.type, source.name not in needed)
        elif source.name in shape.owns:
            staged = written[source.name].target
        else:
            mappings |= {source.name: written[source.name]} if source.name in written else {}
            continue
        lossless = storage.holds(staged.type, storage.declare([source], ())[0].type)
        mappings[source.name] = ColumnMapping(source, staged, lossless, source.type.kind)
    sources = {lookup.column: lookup.sources for lookup in plan.lookups}
    key = (name for m in plan.key for name in sources.get(m.source.name, [m.source.name]))
    return replace(
        plan,
        mappings=list(mappings.values()),
        key=[mappings[name] for name in dict.fromkeys(key) if name not in shape.owns],
        key_is_exact=False,
    )


def _widens(
    source: Column, kind: Kind, declared: Column, key: Sequence[str], stretched: Collection[str]
) -> bool:
    """Whether a column of ours, of this kind, is to make room for the source's type."""
    if source.type.inferred_from:  # The table is the contract, but 10 may be followed by 10.50.
        return WIDER_KINDS.get(kind) is source.type.kind and source.name not in key
    other = declared.type.kind
    is_related = kind is other or other is WIDER_KINDS.get(kind) or kind is WIDER_KINDS.get(other)
    return is_related or source.name in stretched


def _wider_type(
    plan: TablePlan,
    storage: Storage,
    schema: Schema,
    source: Column,
    old: Column,
    key: Sequence[str],
) -> ColumnType:
    columns = list(schema.columns)
    index = columns.index(source)
    declared = storage.declare(columns, key)[index].type
    columns[index] = replace(source, type=wider(old.type, declared))
    type = storage.declare(columns, key)[index].type
    if source.name in key and _respells(old.type, source.type, type):
        raise storage.by_hand(plan.name, old, replace(old, type=type))
    return type


def _respells(old: ColumnType, source: ColumnType, new: ColumnType) -> bool:
    """Whether a widened key might no longer meet its own rows, and so have them all twice."""
    if old.kind is Kind.INTEGER:
        return bool(new.scale) or new.kind is Kind.FLOAT
    scaled = old.kind is Kind.DECIMAL and old.scale != new.scale
    return old.kind is not new.kind or old.padded or source.padded or scaled


def _add_mark(plan: TablePlan, storage: Storage, name: str, existing: Sequence[Column]) -> None:
    if find_column(name, plan.names):
        raise HeadraceError(f"The source has a column {name}. Choose another mark_column.")
    by_name = {column.name: column for column in existing}
    plan.mark = by_name.get(find_column(name, by_name) or name)
    suitable = Kind.INSTANT, Kind.TIMESTAMP, Kind.TEXT
    if not plan.mark:
        (plan.mark,) = storage.declare([Column(name, ColumnType(Kind.INSTANT))], ())
        plan.added += [plan.mark] if existing else []
    elif not plan.mark.nullable or plan.mark.type.kind not in suitable:
        raise HeadraceError(f"The mark_column {name} must be a timestamp that may be NULL.")


def _leave_unfilled(
    plan: TablePlan, context: SyncContext, existing: Sequence[Column], primary: Sequence[str]
) -> None:
    filled = set(plan.names)
    for column in (column for column in existing if column.name not in filled):
        name, ours = column.name, column.name in plan.state.columns
        plan.unfilled.append(name)
        if ours and not column.nullable and name not in primary:
            plan.altered.append((column, replace(column, nullable=True)))
        if name not in plan.state.filled:
            continue
        if not find_column(name, plan.table.withheld):
            context.note(f"the source has no column {name}, which keeps its values unchecked")
            continue
        plan.dropped.append(name)
        context.note(
            f"empty column {name}, which the job now drops"
            if ours
            else f"the job now drops column {name}, but did not create it: empty it by hand"
        )


def _refuse_unsound(plan: TablePlan, context: SyncContext) -> None:
    table, options = plan.table, context.options
    if not plan.key and table.schema.cursor:
        raise HeadraceError(f"{table.name} has a cursor but no key. Give it key = [...].")
    if not plan.key and options.write_mode == "upsert":
        raise HeadraceError(f'{table.name} has mode = "upsert" but no key. Give it key = [...].')
    is_asked = plan.ours or plan.appends or plan.owned or options.write_mode == "replace"
    if not plan.key and not is_asked and options.mode is not Mode.VERIFY:
        raise HeadraceError(
            f"{table.name} has no key, so it would replace all rows of {plan.name}, which this "
            'job did not create. Give it key = [...]; or set mode = "append" or "replace".'
        )
    drift = replace(plan, added=[column for column in plan.added if column != plan.mark]).changes
    drift += [f"do without column {name}" for name in plan.unfilled if name in plan.state.columns]
    if drift and options.on_drift == "fail":
        raise BadData(
            f"The source's columns have changed: {plan.name} would have to "
            f'{"; ".join(drift)}. Change it by hand, or set on_drift = "evolve".'
        )
