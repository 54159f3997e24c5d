"""Works out which keys have to be compared: those that changed, or that only one side has."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from .....framework import Kind, Row
from .....framework.changes import Changes, Doubt
from .... import values
from ....databases import Session
from ....databases.portable import Expression, RowFilter
from ....databases.portable.changes import Finder, too_many
from ....databases.portable.transfer import Span
from ....databases.records import TableRecord
from ....encodings import copy_text
from ..options import SyncContext
from ..planning.plan import TablePlan

if TYPE_CHECKING:
    from ....databases.postgresql.tallies import Buckets, Tally

T = TypeVar("T")
Between = tuple[str, str]

LARGE = 100_000
"""From so many rows on, it pays to ask whether the keys can be tallied by ranges."""
_MOST_KEYS, _MOST_LINES, _PAGE = 200_000, 400_000, 50_000
_LOOSE = Kind.FLOAT, Kind.JSON, Kind.OTHER


@dataclass
class Narrowed:
    keys: set[Row]
    """In the source's types."""
    gone: RowFilter | None = None
    """Picks those of the target's rows that the source may lack."""
    skipped: int | None = None
    """How many other rows the source has, where they were counted."""
    edited: bool = False
    """Whether others may have written to the target."""
    target_rows: int | None = None
    """The target has no more rows than this afterwards, but for those that others write."""


class Narrowing:
    """Its methods raise `Doubt`. Comparing a key too many does no harm."""

    def __init__(
        self, context: SyncContext, plan: TablePlan, changes: Changes, finder: Finder
    ) -> None:
        """`finder` is the target's."""
        self._context, self._plan, self._changes = context, plan, changes
        self._removes = context.options.removes_missing
        by_name = {mapping.source.name: mapping for mapping in plan.key}
        owned = {mapping.source.name for mapping, _ in plan.owned}.difference(changes.key)
        if by_name.keys() - owned != set(changes.key) or plan.looked_up & by_name.keys():
            raise Doubt("the target matches rows by another key than the reader's")
        self._key = [by_name[name] for name in changes.key]
        self.source: TableRecord = changes.record
        key = tuple(mapping.read_back for mapping in self._key)
        self.target = TableRecord(finder, self._borrow, plan.name, key, self._is_present)
        # Beyond this, fetching rows by key takes longer than comparing all.
        share = 20 if finder.tallies else 100  # Only PostgreSQL takes many keys as one value.
        self.limit = min(max((plan.table.expected or 0) // share, 1000), _MOST_KEYS)
        pairs = [(s.type, t.type) for s, t in zip(self.source.key, key, strict=True)]
        both = self.source.finder.tallies and finder.tallies
        self.alike = both and all(
            (s.kind, s.padded) == (t.kind, t.padded) or (s.kind, t.native) == (Kind.OTHER, "text")
            for s, t in pairs
        )
        """Whether both are PostgreSQL tables, whose keys have the same hashes."""
        for s, t in pairs:
            loose = not self.alike and (s.kind in _LOOSE or t.kind in _LOOSE)
            if loose or "money" in (s.native, t.native):
                raise Doubt(f"a key of type {s} cannot be looked up in both tables")

    def by_versions(
        self, source: Between, target: Between | None, pending: set[Row], target_rows: int | None
    ) -> Narrowed:
        """Between two PostgreSQL tables. Without `target`, nobody else has written to it."""
        from ....databases.postgresql.changes import is_newer
        from ....databases.postgresql.tallies import Buckets, ends_of

        is_changed = is_newer(source)
        try:
            is_edited = is_newer(target) if target else sa.false()
        except Doubt as doubt:
            raise Doubt(f"in the target, {doubt}") from None
        rows = self._plan.table.expected or 0
        ends = on_both(*(partial(ends_of, r) for r in self._both)) if rows >= LARGE else [None]
        buckets = Buckets.of(rows, ends)
        theirs, ours = on_both(
            partial(buckets.tally, self.source, is_changed),
            partial(buckets.tally, self.target, is_edited),
        )
        if theirs.fewest_changed + ours.fewest_changed > self.limit:
            raise too_many()
        changed, edited = on_both(
            partial(buckets.changed, self.source, theirs, is_changed, self.limit),
            partial(buckets.changed, self.target, ours, is_edited, self.limit),
        )
        if len(keys := changed | edited | pending) > self.limit:
            raise too_many()
        # Rows that are kept make the keys differ for ever. It is enough that none was taken out.
        if self._removes or ours.changed or ours.rows != target_rows:
            keys |= self._one_sided(theirs, ours, buckets)
        found = self._completed(keys, theirs.rows)
        found.edited = bool(ours.changed) or not (self._removes or ours.rows == target_rows)
        if not self._removes:
            old = replace(self.target, where=lambda table: self._is_present(table) & ~is_edited)
            found.target_rows = ours.rows + len(found.keys) - len(old.having(list(found.keys)))
        return found

    def by_record(self, between: Between, pending: set[Row]) -> Narrowed:
        """From the source's record alone, for a target that cannot tell its own changes."""
        if self._removes and not self.source.finder.names_deletes:
            return self._completed(self._with_deleted(between, pending), None)
        return self._completed(self.source.changed(*between, self.limit) | pending, None)

    def as_source(self, keys: Collection[Row]) -> set[Row]:
        """The target's keys in the source's types."""
        columns: list[Sequence[Any]] = list(zip(*keys, strict=True))
        for n, (mapping, own) in enumerate(zip(self._key, self.source.key, strict=True)):
            if columns and not self.alike and mapping.read_back.type.kind is not own.type.kind:
                columns[n], faults = values.fit_column(columns[n], own.type)
                if faults:
                    raise Doubt("the target has a key that the source cannot have")
        return set(zip(*columns, strict=True))

    def _completed(self, keys: set[Row], source_rows: int | None) -> Narrowed:
        if len(keys) > self.limit:
            raise too_many()
        if not self._plan.key_is_exact:  # It may take two of the source's keys for one.
            keys |= self.as_source(self.target.having(self._as_target(keys)))
        found = Narrowed(keys)
        if not keys or (source_rows is None and not self._removes):
            return replace(found, skipped=source_rows)
        there = self.source.having(list(keys))
        found.skipped = None if source_rows is None else max(source_rows - len(there), 0)
        # A transform may leave out a row that the source has.
        gone = self._as_target(keys if self._changes.doubt else keys - there)
        if self._removes and gone:
            among = partial(self.target.finder.among, self._context.session)
            if len(list(among(self.target.table, self.target.key, gone))) > 1:
                raise too_many()
            found.gone = lambda table: next(among(table, self.target.key, gone))
        return found

    def _one_sided(self, theirs: "Tally", ours: "Tally", buckets: "Buckets") -> set[Row]:
        """The keys that only the source has, and those that only the target has if they must go."""
        empty = 0, 0
        pairs = {
            n: (theirs.buckets.get(n, empty), ours.buckets.get(n, empty))
            for n in theirs.buckets.keys() | ours.buckets.keys()
        }
        gaps = {n: one[0] - other[0] for n, (one, other) in pairs.items() if one != other}
        if sum(abs(gap) for gap in gaps.values() if gap > 0 or self._removes) > self.limit:
            raise too_many()

        def lone(record: TableRecord, gap: int) -> dict[int, Row]:
            """Where one key is all the difference, the two XORs differ by its hash."""
            hashes = {n: pairs[n][0][1] ^ pairs[n][1][1] for n in gaps if gaps[n] == gap}
            return buckets.by_hash(record, hashes)

        new, gone = on_both(partial(lone, self.source, 1), partial(lone, self.target, -1))
        keys = {*new.values(), *(gone.values() if self._removes else ())}
        sizes = {n: max(pairs[n])[0] for n in gaps if n not in new and n not in gone}
        if self._removes and sum(sizes.values()) > max(_MOST_LINES, theirs.rows // 4):
            raise too_many()
        for some in _batches(sizes):
            one, other = on_both(*(partial(buckets.listed, r, some) for r in self._both))
            # Lines that differ may still spell one key, as 1.0 and 1.00 do.
            source, target = _decoded(one - other, self.source), _decoded(other - one, self.target)
            keys |= source ^ target if self._removes else source - target
            if len(keys) > self.limit:
                raise too_many()
        return keys

    def _with_deleted(self, between: Between, pending: set[Row]) -> set[Row]:
        """Counts show whether rows were deleted, and for a key of numbers, in which ranges."""
        numeric = self.source.key[0].type.kind is self.target.key[0].type.kind is Kind.INTEGER
        width, changed = self.source.range_width() if numeric else 0, set(pending)

        def unchanged_in_source() -> Counter[int]:
            with self.source.at_one_instant() as source:
                changed.update(source.changed(*between, self.limit))
                there = source.having(list(changed))
                return source.counts(width) - Counter(_range_of(key, width) for key in there)

        theirs, stored_in = on_both(unchanged_in_source, partial(self.target.counts, width))
        stored = self.target.having(self._as_target(changed))
        surplus = stored_in.copy()
        surplus.subtract(Counter(_range_of(key, width) for key in stored) + theirs)
        # Counts prove nothing where a transform leaves rows out.
        filtered, due = bool(self._changes.doubt), surplus.total()
        if not filtered and min(surplus.values(), default=0) < 0:
            raise Doubt("the target lacks rows that the source has had for some time")
        if due > self.limit:
            raise too_many()
        gone, doubted = set[Row](), 0
        if width:
            parts = self._ranges(
                {n: stored_in[n] for n in stored_in if filtered or surplus[n]}, width
            )
        else:
            parts = self._spans() if filtered or due else ()
        for of_source, of_target in parts:
            source, target = on_both(
                partial(self.source.lines, of_source, _MOST_LINES),
                partial(self.target.lines, of_target, _MOST_LINES),
            )
            # The two may spell or order keys otherwise, so the source is asked about each.
            if (doubted := doubted + len(target - source)) > 2 * self.limit:
                raise Doubt("too many of the target's keys differ, or are in another order")
            keys = self.as_source(_decoded(target - source, self.target)) - changed
            gone |= keys - self.source.having(list(keys))
        # A key that was respelled by hand would seem deleted, where the target ignores case.
        textual = any(column.type.kind is Kind.TEXT for column in self.target.key)
        if textual and not self._plan.key_is_exact and len(gone) > max(due, 0):
            raise Doubt("the target has other keys than the source, and not only deleted ones")
        return changed | gone

    def _ranges(self, sizes: dict[int, int], width: int) -> Iterator[tuple[Expression, Expression]]:
        for starts in _batches(dict(sorted(sizes.items())), most=100):
            yield self.source.in_ranges(starts, width), self.target.in_ranges(starts, width)

    def _spans(self) -> Iterator[tuple[Span, Span]]:
        """Spans that join up cover the whole target, in whatever order it has its keys."""
        start = its_start = None
        while end := self.source.end_of_page(start, _PAGE):
            if not (its_end := next(iter(self._as_target([end])), None)):
                raise Doubt(
                    "rows were deleted, and the target cannot hold all of the source's keys"
                )
            yield (start, end), (its_start, its_end)
            start, its_start = end, its_end
        yield (start, None), (its_start, None)

    def _as_target(self, keys: Collection[Row]) -> list[Row]:
        """The source's keys in the target's types, without those that it cannot have."""
        if self.alike or not keys:
            return list(keys)
        fit = self._context.session.transfer.fit
        fitted = list(map(fit, zip(*keys, strict=True), self._key))
        unfit = {n for _, faults in fitted for n in faults}
        rows = zip(*(column for column, _ in fitted), strict=True)
        return [row for n, row in enumerate(rows) if n not in unfit]

    @property
    def _both(self) -> tuple[TableRecord, TableRecord]:
        return self.source, self.target

    def _is_present(self, table: sa.FromClause) -> Expression:
        mark = self._plan.mark
        unmarked = sa.column(mark.name).is_(None) if mark else sa.true()
        return self._plan.scope(table) & unmarked

    @contextmanager
    def _borrow(self) -> Iterator[Session]:
        """A statement that is refused must not end the table's transaction."""
        session = self._context.session
        try:
            with session.savepoint():
                yield session
        except (DBAPIError, session.connection.dialect.loaded_dbapi.Error) as error:
            self._context.run.checkpoint()
            if session.transient(error):
                raise
            raise Doubt(f"the target refused the search: {session.message(error)}") from error


def on_both(*work: Callable[[], T]) -> tuple[T, T]:
    """Do the source's work and the target's at once. The source's error goes first."""
    with ThreadPoolExecutor(1) as pool:
        theirs = pool.submit(work[0])
        try:
            ours = work[1]()
        except Doubt:
            theirs.result()
            raise
        return theirs.result(), ours


def _decoded(lines: set[bytes], record: TableRecord) -> set[Row]:
    return set(copy_text.decode(list(lines), [c.type for c in record.key]) if lines else ())


def _batches(sizes: dict[int, int], most: int = 2**31) -> Iterator[list[int]]:
    """The buckets in groups whose keys can be held in memory."""
    batch, room = [], _MOST_LINES
    for bucket, size in sizes.items():
        if size > _MOST_LINES:
            raise Doubt("too many of its keys start with the same number")
        if size > room or len(batch) == most:
            yield batch
            batch, room = [], _MOST_LINES
        batch.append(bucket)
        room -= size
    if batch:
        yield batch


def _range_of(key: Row, width: int) -> int:
    """As SQL's % has it, which keeps the sign."""
    return width and key[0] - abs(key[0]) % width * (-1 if key[0] < 0 else 1)
