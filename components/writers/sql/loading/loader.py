"""Brings a table's pages into the database: in bulk, or row by row where some are bad."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from .....framework import Column, ColumnType, Kind, Page, Pull, Row
from .....framework.tables import ROWS
from ....databases.portable import ColumnMapping, Name, RowFilter
from ....databases.portable.transfer import Span
from ....encodings import ARROW_TEXT, copy_text
from ....encodings.copy_text import COPY_TEXT
from ....halving import failures
from ....prefetch import prefetch
from ....values import Unfit, text
from ..options import SyncContext
from ..planning.plan import TablePlan
from .rejects import Rejects, refusal
from .unchanged import Disordered, UnchangedFilter

_NUMBERS = Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT

ROW_NUMBER = Column("_headrace_row", ColumnType(Kind.INTEGER))
"""Numbers the rows that are loaded row by row. A rejected one has none: only its key counts."""
NOWHERE = Name(None, "_headrace_nothing_staged")
"""Stands for a staging table that was never made, as no row needed it."""


@dataclass(frozen=True)
class Loaded:
    """The rows that have reached the database."""

    table: Name
    count: int
    has_every_key: bool
    """Whether a key that is not among them is gone from the source."""
    unique: bool = False
    """Whether the source has vouched that no key comes twice."""
    numbered: bool = False
    """Whether they have a `ROW_NUMBER`."""
    among: RowFilter | None = None
    """With it, only the target's rows that it picks can count as missing."""


class Loader:
    def __init__(
        self,
        context: SyncContext,
        plan: TablePlan,
        since: Any,
        rejects: Rejects,
        keys: Sequence[Row] | None = None,
        span: Span | None = None,
    ) -> None:
        """Each of the cursor value `since`, the `keys` and the `span` narrows what is read."""
        self._span = span
        self.digests: dict[Span, str] | None = None
        """Set it to have the source note them, as in `Pull`."""
        self.on_reject: Callable[[int, Row], None] = lambda number, row: None
        self._keys, self._whole = keys, since is None and keys is None
        self._context, self._plan, self._since, self._rejects = context, plan, since, rejects
        self._session, self._transfer = context.session, context.session.transfer
        self._counts = context.part.counts
        self._wants_every_key = plan.exists and context.options.removes_missing and self._whole

    def staged_columns(self, numbered: bool) -> list[Column]:
        columns = self._plan.columns + ([self._number().target] if numbered else [])
        return [replace(column, nullable=True) for column in columns]

    def staged(self, numbered: bool) -> Loaded:
        """Load into a staging table that lasts for the try; row by row, if they are `numbered`.

        They may be `NOWHERE` if none differs and none can be missing.
        """
        context, plan = self._context, self._plan

        @cache
        def stage() -> Name:
            staging = self._session.storage.staging(plan.name, self.staged_columns(numbered))
            return context.cleanup.enter_context(staging)

        if numbered:
            return self.row_by_row(stage())
        if self._is_stage_read_anyway or not (self._keys == [] or self._can_filter):
            return self.in_bulk(stage())
        loaded = self._filtered(stage)
        return replace(loaded, table=stage()) if loaded.has_every_key else loaded

    def in_bulk(self, into: Name) -> Loaded:
        """Load every row, or raise `Unfit` at the first that is amiss, without saying which."""
        if into == self._plan.name:
            return replace(self._in_bulk(lambda: into, None, staging=False), table=into)
        return replace(self._filtered(lambda: into), table=into)

    @property
    def _is_stage_read_anyway(self) -> bool:
        """Only a plain upsert that has no rows leaves its staging table alone."""
        plan, options = self._plan, self._context.options
        joined = plan.lookups or plan.owned or plan.table.covers or plan.table.files
        return bool(joined or options.table.history or not (plan.key and self._context.writes))

    @property
    def _can_filter(self) -> bool:
        return self._whole and UnchangedFilter.suits(self._context, self._plan)

    def _filtered(self, stage: Callable[[], Name]) -> Loaded:
        if self._can_filter:
            try:
                unchanged = UnchangedFilter(self._context, self._plan, self._wants_every_key)
                return self._in_bulk(stage, unchanged)
            except Disordered:
                self._session.connection.execute(stage().clause().delete())
                self._counts.read = 0
        return self._in_bulk(stage, None)

    def prepared(
        self, compared: bool = False, at_once: bool = False
    ) -> AbstractContextManager[Iterator[tuple[Page, Any]]]:
        """Each page, and what to load of it; or None, for one to be `compared` row by row first."""
        accepted = self._transfer.accepts(self._plan.mappings)
        encodings = tuple(one for one in accepted if not (compared and one == ARROW_TEXT))
        pull = replace(self._pull(), encodings=encodings, at_once=at_once)
        return prefetch(self._prepared(pull, compared), self._context.run)

    def _in_bulk(
        self, table: Callable[[], Name], unchanged: UnchangedFilter | None, staging: bool = True
    ) -> Loaded:
        """The `table` is asked for when the first row is to go in."""
        plan, transfer, counts, into = self._plan, self._transfer, self._counts, NOWHERE
        # Two keys of one kind may be one key of another, as "1" and "1.0" are.
        unique = all(one.source.type.kind is one.read_back.type.kind for one in plan.key)
        loaded, is_fresh = 0, not plan.exists and not staging

        def counted(pages: Iterator[tuple[Page, Any]]) -> Iterator[tuple[Page, Any]]:
            nonlocal unique
            for page, ready in pages:
                unique &= page.span is not None
                counts.read += len(page)
                yield page, ready

        # The table itself refuses a key that comes twice, so there the source need not vouch.
        prepared = self.prepared(compared=bool(unchanged), at_once=not staging)
        with prepared as pages, transfer.loading() as loading:
            if unchanged:  # It needs the connection between two pages.
                load, wanted = transfer.load, unchanged.changed(counted(pages))
            else:
                load, wanted = loading.load, (ready for _, ready in counted(pages))
            for ready in wanted:
                into = table()
                loaded += load(into, plan.mappings, ready, is_fresh)
        if not unchanged or loaded == counts.read:
            return self.loaded(into, loaded, unique=unique)
        if not unique:
            raise Unfit("A row that was left out as equal may share its key with another.")
        among = unchanged.missing_among()
        done = self.loaded(into, loaded, unique=True, among=among)
        return done if among else replace(done, has_every_key=False)

    def row_by_row(self, into: Name) -> Loaded:
        """Load plain rows with their numbers, and reject each that does not go in."""
        counts, loaded = self._counts, 0
        with self.plain() as pages:
            for page, _ in pages:
                start, counts.read = counts.read, counts.read + len(page)
                loaded += self.sift(into, dict(enumerate(page.data, start)))
        return self.loaded(into, loaded, numbered=True)

    def plain(self) -> AbstractContextManager[Iterator[tuple[Page, Any]]]:
        """Like `prepared`, but the pages have plain rows as they came, and nothing beside them."""
        pages = ((page, None) for page in filter(len, self._plan.table.pages(self._pull())))
        return prefetch(pages, self._context.run)

    def sift(self, into: Name, given: dict[int, Row]) -> int:
        """Stage or reject each of some rows, given by their numbers. Return how many are staged."""
        mappings, numbers = [*self._plan.mappings, self._number()], list(given)
        key = [mappings.index(mapping) for mapping in self._plan.key]

        def load(rows: Sequence[Row], only: Sequence[int] = (), keep: bool = True) -> str | None:
            some = [mappings[n] for n in only] or mappings
            page = Page([tuple(row[n] for n in only) for row in rows] if only else rows)
            return refusal(self._session, partial(self._load_page, into, some, page), keep)

        def reject(number: int, fitted: Row, culprit: ColumnMapping | None, why: str) -> None:
            self._rejects.add(given[number], culprit, why)
            self.on_reject(number, given[number])
            if key and all(fitted[n] is not None for n in key):
                load([fitted], key)  # So that its old row does not count as missing.

        rows, faults = self._fit(list(given.values()))
        for index in sorted(faults):
            reject(numbers[index], rows[index], *faults[index])
        good = [(*row, numbers[n]) for n, row in enumerate(rows) if n not in faults]
        staged = len(good)
        for row, why in failures(good, load):
            # A staging table takes NULL anywhere, so each value can be tried alone.
            culprits = (m for n, m in enumerate(mappings) if load([row], [n], keep=False))
            reject(row[-1], row, next(culprits, None), why)
            staged -= 1
        return staged

    def _pull(self) -> Pull:
        return Pull(
            since=self._since,
            keys=self._keys,
            span=self._span,
            digests=self.digests,
            columns=tuple(mapping.source.name for mapping in self._plan.mappings),
            snapshot=self._wants_every_key or (self._plan.exists and not self._plan.key),
            reject=self._rejects.add_unreadable,
        )

    def _prepared(self, pull: Pull, compared: bool) -> Generator[tuple[Page, Any]]:
        transfer, mappings = self._transfer, self._plan.mappings
        # A line of a 32-bit float is read as one, but a transform may have given it more digits.
        rounds = any(_is_single(m.source.type) and not _is_single(m.carried) for m in mappings)
        for page in filter(len, self._plan.table.pages(pull)):
            comparable = compared and page.span
            if page.encoding == ROWS:
                rows, faults = self._fit(page.data)
                if faults:
                    raise Unfit("A value does not fit its column.")
                page = replace(page, data=rows)
                if comparable and COPY_TEXT in pull.encodings and not rounds:
                    lines = copy_text.encode(rows, [mapping.carried for mapping in mappings])
                    page = Page(lines, COPY_TEXT, page.span)
            if comparable and page.encoding != ROWS:
                yield page, None
            else:
                for portion in transfer.portions(page, mappings):
                    yield portion, transfer.prepare(portion, mappings)

    def _load_page(self, into: Name, mappings: Sequence[ColumnMapping], page: Page) -> None:
        self._transfer.load(into, mappings, self._transfer.prepare(page, mappings))

    def loaded(self, into: Name, count: int, **known: Any) -> Loaded:
        self._transfer.finish()
        self._counts.read += self._rejects.unreadable
        has_every_key = self._wants_every_key and not self._rejects.hides_keys
        if self._wants_every_key and self._plan.key and not has_every_key:
            self._context.note("no row counts as missing, since a rejected row's key is not known")
        return Loaded(into, count, has_every_key, **known)

    def _number(self) -> ColumnMapping:
        (declared,) = self._session.storage.declare([ROW_NUMBER], ())
        return ColumnMapping(ROW_NUMBER, declared, lossless=True)

    def _fit(self, rows: Sequence[Row]) -> tuple[list[Row], dict[int, tuple[ColumnMapping, str]]]:
        """The rows with their values fitted; and by position, a column at fault and why."""
        plan, columns, faults = self._plan, [], {}
        for mapping, given in zip(plan.mappings, zip(*rows, strict=True), strict=bool(rows)):
            fitted, own = self._transfer.fit(given, mapping)
            if (not mapping.target.nullable or mapping in plan.key) and None in given:
                own |= {n: "is not allowed" for n, value in enumerate(given) if value is None}
            is_numeric = mapping.target.type.kind in (*_NUMBERS, Kind.BOOLEAN)
            if is_numeric and mapping.source.name in plan.stretchable:
                # Text such as 1.10 is not the number 1.1, and a column of ours can become text.
                pairs = enumerate(zip(given, fitted, strict=True))
                own |= {n: "is text" for n, (a, b) in pairs if type(a) is str and a != text(b)}
            if mapping.source.type.kind is Kind.BOOLEAN and mapping.made_for in _NUMBERS:
                own |= {n: "is not a number" for n, value in enumerate(given) if value is not None}
            faults = {position: (mapping, why) for position, why in own.items()} | faults
            columns.append(fitted)
        return list(zip(*columns, strict=True)), faults


def _is_single(type: ColumnType) -> bool:
    return type.kind is Kind.FLOAT and type.size == 32
