"""For a table that has every row of some groups, such as all lines of the orders that came."""

from collections.abc import Sequence
from dataclasses import replace

import sqlalchemy as sa

from .....framework import HeadraceError, Page, Pull, Table
from ....databases.portable import ColumnMapping, Expression, Name
from ..loading.loader import Loaded
from ..loading.rejects import Rejects
from ..lookups.joins import LookupJoin
from ..lookups.resolved import insert, staging
from ..options import SyncContext
from ..planning.plan import TablePlan
from ..planning.shaping import unique_keys

_ONE = sa.literal_column("1")


def covered(
    context: SyncContext, plan: TablePlan, loaded: Loaded, rejects: Rejects
) -> tuple[SyncContext, TablePlan, Loaded]:
    """Return the three such that the rows which those groups have lost count as missing."""
    covers = plan.table.covers
    if not covers or not plan.has_rows(context.session):
        return context, plan, loaded
    # An order may well lose most of its lines. It is the orders that the guard looks after.
    context = replace(context, options=replace(context.options, guards_loss=False))
    if loaded.has_every_key:
        return context, plan, loaded
    if rejects.hides_keys:
        context.note("no row counts as missing, since a rejected row's key is not known")
        return context, plan, loaded
    groups, names = _groups(context, plan, covers)

    def is_listed(table: sa.FromClause) -> Expression:
        listed = groups.clause(*names).alias("_headrace_groups")
        same = (table.c[name] == listed.c[name] for name in names)
        return sa.select(_ONE).where(*same).correlate(table).exists()

    def among(table: sa.FromClause) -> Expression:
        if len(names) > 1:
            return is_listed(table)
        # SQLite would go through the whole table for EXISTS.
        return table.c[names[0]].in_(sa.select(groups.clause(*names)))

    staged = loaded.table.clause(*names)
    strays = sa.select(_ONE).where(*(own.is_not(None) for own in staged.c), ~is_listed(staged))
    if context.session.connection.scalar(strays.limit(1)):
        raise _untraceable(plan, covers)
    return context, plan, replace(loaded, has_every_key=True, among=among)


def _groups(context: SyncContext, plan: TablePlan, covers: Table) -> tuple[Name, list[str]]:
    """Return a table of the groups, and the columns that it has in common with the target."""
    key = covers.schema.key
    given = [mapping for mapping in plan.incoming.mappings if mapping.source.name in key]
    if len(given) < len(key):
        raise _untraceable(plan, covers)
    groups, names = _staged(context, plan, covers, given), [m.target.name for m in given]
    if not set(key) <= {mapping.source.name for mapping in plan.mappings} - plan.looked_up:
        groups, names = _looked_up(context, plan, covers, groups.clause(*names))
    context.session.storage.index(groups, names, 3)
    context.session.storage.analyze(groups, names)
    return groups, names


def _staged(
    context: SyncContext, plan: TablePlan, covers: Table, mappings: Sequence[ColumnMapping]
) -> Name:
    """A group whose value the target cannot hold has no rows there, and so is passed over."""
    transfer = context.session.transfer
    stage = staging(context, plan, "groups", [mapping.target for mapping in mappings])
    wanted = tuple(mapping.source.name for mapping in mappings)
    for page in filter(len, covers.pages(Pull(columns=wanted))):
        context.run.checkpoint()
        given = zip(zip(*page.data, strict=True), mappings, strict=True)
        fitted, faults = zip(*(transfer.fit(*column) for column in given), strict=True)
        bad = set[int]().union(*faults)
        if rows := [row for n, row in enumerate(zip(*fitted, strict=True)) if n not in bad]:
            transfer.load(stage, mappings, transfer.prepare(Page(rows), mappings))
    transfer.finish()
    return stage


def _looked_up(
    context: SyncContext, plan: TablePlan, covers: Table, groups: sa.TableClause
) -> tuple[Name, list[str]]:
    """Where the target has only the parent's own id, the groups are looked up as the rows are."""
    session = context.session
    for join in (LookupJoin(session, plan, *one) for one in enumerate(plan.lookups)):
        parent = join.parent
        is_by_group = {column.name for column in join.staged} == set(groups.c.keys())
        # A value that two parents share would take the other's rows along.
        if is_by_group and {parent.value.name} in unique_keys(session, parent.name):
            joined, value, _, several = join.onto(groups, groups, is_written=False)
            rows = sa.select(value).select_from(joined).where(value.is_not(None))
            stage, names = staging(context, plan, "parents", [join.target]), [join.target.name]
            insert(context, stage, names, rows if several is None else rows.where(~several))
            return stage, names
    raise _untraceable(plan, covers)


def _untraceable(plan: TablePlan, covers: Table) -> HeadraceError:
    return HeadraceError(
        f"The rows that {plan.name} has lost are found by {', '.join(covers.schema.key)}, which "
        "does not reach it as it was read. Write that column, or look the parent's own key up by "
        "it, and change it only with the columns transform."
    )
