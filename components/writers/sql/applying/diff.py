"""The statements that compare staged rows with the target's, and apply the difference."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from .....framework import Column, ColumnType, HeadraceError, Kind, Row, Sample
from .....framework.samples import masked_sample
from ....databases.portable import ColumnMapping, Expression, Name, Reference
from ....values import Unfit
from ..loading.loader import ROW_NUMBER, Loaded
from ..loading.rejects import Texts, spelled, texts_of
from ..options import SyncContext
from ..planning.plan import TablePlan

_ONE = sa.literal_column("1")

STATE = Column("_headrace_state", ColumnType(Kind.INTEGER))
"""Beside resolved rows: NULL, unless one of a row's lookups has no value yet."""


@dataclass(frozen=True, kw_only=True)
class Resolved(Loaded):
    """Rows with their looked-up and owned values. Those that the target has may be left out."""

    keys: Name
    """Has the key of every row that came."""


class TableDiff:
    """For a table with a key. Rows are updated in place: never deleted and inserted again.

    With `pending`, the target has yet to be made or changed as planned, as in a dry run.
    A query's `rows` can stand in for those that are `loaded`.
    """

    def __init__(
        self,
        context: SyncContext,
        plan: TablePlan,
        loaded: Loaded,
        pending: bool,
        rows: sa.FromClause | None = None,
    ) -> None:
        self._context, self._plan, self._loaded = context, plan, loaded
        self._session, self._storage = context.session, context.session.storage
        self._absent = {column.name for column in plan.added} if pending else set()
        self._altered = {new.name for _, new in plan.altered} if pending else set()
        self._has_target = plan.exists or not pending
        self._target = plan.place.clause(*(column.name for column in plan.columns_and_mark))
        names = dict.fromkeys([*plan.names, *plan.incoming.names, ROW_NUMBER.name, STATE.name])
        staged = loaded.table.clause(*names).alias("_headrace_staged")
        self._stage, self._number = staged if rows is None else rows, staged.c[ROW_NUMBER.name]
        self._untyped = set() if rows is None else plan.looked_up
        has_state = isinstance(loaded, Resolved) or (rows is not None and STATE.name in rows.c)
        self._waits = self._stage.c[STATE.name].is_not(None) if has_state else sa.false()
        self._key_table = loaded.keys if isinstance(loaded, Resolved) else loaded.table
        self._keys = self._key_table.clause(*plan.key_names, ROW_NUMBER.name).alias("_headrace_key")

        # A key that the target's collation takes for the same may still be spelled otherwise.
        fixed = [m for m in plan.key if plan.key_is_exact and not _is_scaleless(m.target)]
        compared = (m for m in plan.mappings if m.target.name not in plan.insert_only)
        self._updated = [m for m in compared if m not in fixed and m not in plan.immutable]
        in_scope = plan.scope(self._target)
        marked = self._stored(plan.mark).is_not(None) if plan.mark else sa.false()
        self._is_good = self._number.is_not(None) if loaded.numbered else sa.true()
        self._same_key = self._meets(self._target, self._stage) & in_scope
        self._is_present = ~marked & in_scope
        self._is_missing = self._is_present & ~self._is_staged(self._target, self._keys)
        if loaded.among:
            self._is_missing &= loaded.among(self._target)
        if self._has_target:
            self._joined = self._stage.outerjoin(self._target, self._same_key)
            self._is_new = self._stored(plan.key[0].target).is_(None)
            self._differs = self._any_differs(self._updated) | marked
            if any(mapping.source.name in plan.looked_up for mapping in self._updated):
                self._differs |= self._waits
        else:  # SQL Server has no TRUE.
            self._joined, self._is_new, self._differs = self._stage, _ONE == _ONE, sa.false()

    def refuse_duplicates(self) -> None:
        """Raise if a key comes twice, or if the target would take two keys for one."""
        plan, keys = self._plan, self._keys
        key: list[Expression] = [keys.c[name] for name in plan.key_names]
        groups: list[tuple[sa.FromClause, list[Expression]]] = [(keys, key)]
        if not plan.key_is_exact:
            stored = [self._stored(mapping.target) for mapping in plan.key]
            same_key = self._meets(self._target, keys) & plan.scope(self._target)
            groups.append((keys.join(self._target, same_key), stored))
        is_good = keys.c[ROW_NUMBER.name].is_not(None) if self._loaded.numbered else sa.true()
        for rows, columns in groups:
            twice = sa.select(*columns).select_from(rows).where(is_good).group_by(*columns)
            if found := self._first_key(twice.having(sa.func.count() > 1)):
                # As Unfit it earns a second read: a source in use can give a moving row twice.
                raise Unfit(
                    f"Table {plan.name}: the key {found} comes more than once, as the target "
                    "compares keys. Choose a key that is unique, or give the target's key a "
                    "collation that tells such values apart."
                )

    def refuse_change(self, mapping: ColumnMapping) -> None:
        """Raise if a row differs in a column that cannot be updated."""
        keys = sa.select(*map(self._staged, self._plan.key)).select_from(self._joined)
        differing = keys.where(self._is_good, ~self._is_new, self._any_differs([mapping]))
        if found := self._first_key(differing):
            raise HeadraceError(
                f"Table {self._plan.name}, key {found}: column {mapping.target.name} differs from "
                "the source's, and the target lets no such id change. Leave it to the target "
                "with the columns transform's drop."
            )

    def has_null_key(self) -> bool:
        nulls = sa.or_(*(self._staged(mapping).is_(None) for mapping in self._plan.key))
        return bool(self._scalar(sa.select(_ONE).where(nulls, ~self._waits).limit(1)))

    def only_changed(self, rows: sa.Select[Any]) -> sa.Select[Any]:
        """Limit a query of the staged rows to those that are new, differ, or lack a value."""
        return rows.select_from(self._joined).where(self._is_new | self._differs | self._waits)

    def differing_keys(self, limit: int, missing: bool) -> list[Row]:
        """The keys of some rows that are new or differ, and of some `missing` ones."""
        key = self._plan.key
        staged = sa.select(*map(self._staged, key)).where(self._is_good)
        stored = sa.select(*(self._stored(mapping.target) for mapping in key))
        queries = [self.only_changed(staged), *[stored.where(self._is_missing)] * missing]
        read, columns = self._session.transfer.read, [mapping.read_back for mapping in key]
        return [row for q in queries for page in read(q.limit(limit), columns) for row in page.data]

    def count_changes(self) -> tuple[int, int]:
        """How many staged rows are new, and how many differ."""
        counts = sa.select(sa.func.count(sa.case((self._is_new, _ONE))), sa.func.count())
        query = counts.select_from(self._joined).where(self._is_good, self._is_new | self._differs)
        new, either = self._session.connection.execute(query).one()
        return new, either - new

    def count_new(self) -> int:
        """Quicker than `count_changes`, as it looks only at keys."""
        count = sa.select(sa.func.count()).select_from(self._joined)
        return self._scalar(count.where(self._is_good, self._is_new))

    def count_missing(self) -> tuple[int, int]:
        """How many of the target's rows the source lacks, and how many it has, up to twice that."""
        count = sa.select(sa.func.count()).select_from(self._target)
        missing = self._scalar(count.where(self._is_missing))
        some = sa.select(_ONE.label("one")).select_from(self._target).where(self._is_present)
        had = sa.select(sa.func.count()).select_from(some.limit(2 * missing).subquery())
        return missing, self._scalar(had) if missing else 0

    def count_referring(self, reference: Reference) -> int:
        """How many rows refer to a missing one, and are not missing themselves."""
        target, key = self._target, self._plan.key_names
        for name in set(reference.parent_columns) - set(target.c.keys()):
            target.append_column(sa.column(name))
        itself = reference.child == self._plan.name
        names = {*reference.columns, *(key if itself else ())}
        child = reference.child.clause(*names).alias("_headrace_child")
        pairs = zip(reference.columns, reference.parent_columns, strict=True)
        refers = sa.and_(*(child.c[own] == target.c[other] for own, other in pairs))
        query = sa.select(sa.func.count()).select_from(target.join(child, refers))
        if itself:
            again = self._storage.again(self._key_table, key).clause(*key)
            stays = self._is_staged(child, again.alias("_headrace_again"))
            could_go = self._plan.scope(child) & (self._loaded.among or self._plan.scope)(child)
            query = query.where(stays | sa.case((could_go, _ONE)).is_(None))
        return self._scalar(query.where(self._is_missing))

    def insert(self, numbers: Sequence[int] | None = None) -> int:
        rows = self._staged_rows.where(self._among(numbers))
        # PostgreSQL knows a new table to be empty, and would scan it for each row as it grows.
        if self._plan.exists:
            rows = rows.select_from(self._joined).where(self._is_new)
        return self._storage.insert(self._plan.place, self._plan.names, rows)

    def update(self, numbers: Sequence[int] | None = None) -> int:
        values: dict[str, Any] = {m.target.name: self._staged(m) for m in self._updated}
        for mapping in self._plan.key:  # Numbers are equal or not, and may be ids that are final.
            if mapping.target.type.kind is Kind.INTEGER:
                values.pop(mapping.target.name, None)
        if self._plan.mark:
            values[self._plan.mark.name] = sa.null()
        on = self._same_key & self._differs & self._among(numbers)
        return self._storage.update(self._target, values, self._stage, on, self._plan.primary_key)

    def remove(self, now: datetime) -> int:
        """Delete the missing rows, or mark them with the time."""
        mark = self._plan.mark
        values = {mark.name: self._session.transfer.now(now, mark.type)} if mark else {}
        return self._storage.remove(self._target, self._is_missing, self._plan.primary_key, values)

    def renumber(self, numbers: Sequence[int], by: int) -> list[int]:
        """Move some staged rows behind the others, and return their new numbers."""
        stage = self._loaded.table.clause(ROW_NUMBER.name)
        for start in range(0, len(numbers), 500):
            some = stage.update().where(stage.c[0].in_(numbers[start : start + 500]))
            self._session.connection.execute(some.values({ROW_NUMBER.name: stage.c[0] + by}))
        return [number + by for number in numbers]

    def staged_rows(self, numbers: Sequence[int]) -> list[Row]:
        """The rows with these numbers, which must be in order, as they came."""
        listed = self._number.in_([sa.literal_column(f"{number:d}") for number in numbers])
        incoming = self._plan.incoming
        rows = sa.select(*map(self._staged, incoming.mappings)).where(listed).order_by(self._number)
        pages = self._session.transfer.read(rows, incoming.columns)
        return [row for page in pages for row in page.data]

    def samples(self, missing: bool) -> Iterator[Sample]:
        """Some rows of each kind of change, with the columns that differ."""
        mappings = self._plan.mappings
        rows = self._staged_rows.select_from(self._joined).where(self._is_good)
        rows = rows.order_by(*map(self._staged, self._plan.key))
        stored = [self._stored(mapping.target) for mapping in mappings]
        for new in self._few(rows.where(self._is_new), mappings):
            yield self._sample("insert", new, after=new)
        if not self._has_target:
            return
        # Two queries, since one might have more columns than a database allows.
        changed = rows.where(~self._is_new, self._differs)
        updated = [mapping.source.name for mapping in self._updated]
        olds = self._few(changed.with_only_columns(*stored), mappings)
        for old, new in zip(olds, self._few(changed, mappings), strict=False):
            unequal = [name for name in updated if new[name] != old[name]]
            before, after = ({name: row[name] for name in unequal} for row in (old, new))
            yield self._sample("update", new, before=before, after=after)
        gone = sa.select(*stored).select_from(self._target).where(self._is_missing)
        for old in self._few(gone, mappings) if missing else ():
            yield self._sample("delete", old, before=old)

    @property
    def _staged_rows(self) -> sa.Select[Any]:
        return sa.select(*map(self._staged, self._plan.mappings))

    def _staged(self, mapping: ColumnMapping) -> Expression:
        own, type = self._stage.c[mapping.target.name], mapping.target.type
        return self._storage.cast(own, type) if mapping.source.name in self._untyped else own

    def _stored(self, column: Column, table: sa.FromClause | None = None) -> Expression:
        if column.name in self._absent:
            return self._storage.cast(sa.literal_column("NULL"), column.type)
        own = (self._target if table is None else table).c[column.name]
        return self._storage.cast(own, column.type) if column.name in self._altered else own

    def _any_differs(self, mappings: Sequence[ColumnMapping]) -> Expression:
        pairs = [(self._stored(m.target), self._staged(m), m.target.type) for m in mappings]
        return self._storage.differs(pairs) if pairs else sa.false()

    def _meets(self, table: sa.FromClause, stage: sa.FromClause) -> Expression:
        # The target's column stands first, so that its collation decides.
        key = [mapping.target for mapping in self._plan.key]
        tests = (self._stored(column, table) == stage.c[column.name] for column in key)
        return sa.and_(*map(self._storage.few, tests))

    def _is_staged(self, table: sa.FromClause, stage: sa.FromClause) -> Expression:
        return sa.select(_ONE).where(self._meets(table, stage)).correlate(table).exists()

    def _among(self, numbers: Sequence[int] | None) -> Expression:
        return self._is_good if numbers is None else self._number.between(numbers[0], numbers[-1])

    def _scalar(self, query: sa.Select[Any]) -> int:
        return self._session.connection.scalar(query) or 0

    def _first_key(self, keys: sa.Select[Any]) -> str | None:
        found = self._few(keys, self._plan.key)
        return spelled(found[0], self._context.run.secrets) if found else None

    def _few(self, query: sa.Select[Any], mappings: Sequence[ColumnMapping]) -> list[Texts]:
        labelled = [one.label(f"c{n}") for n, one in enumerate(query.selected_columns)]
        rows = query.with_only_columns(*labelled).limit(self._context.options.samples).subquery()
        pages = self._session.transfer.read(sa.select(rows), [m.target for m in mappings])
        return [texts_of(mappings, row) for page in pages for row in page.data]

    def _sample(self, action: str, row: Texts, **values: Any) -> Sample:
        key = {mapping.source.name: row[mapping.source.name] for mapping in self._plan.key}
        return masked_sample(Sample(action=action, key=key, **values), self._context.run.secrets)


def _is_scaleless(column: Column) -> bool:
    """Such a column takes 1.0 and 1.00 for equal, and keeps each as it is."""
    return column.type.kind is Kind.DECIMAL and not column.type.size
