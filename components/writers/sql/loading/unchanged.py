"""Spares the staging of rows that the target has already."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import filterfalse, islice
from typing import Any

import sqlalchemy as sa

from .....framework import Column, Kind, Page
from ....databases.portable import Expression, Name, RowFilter
from ....databases.portable.transfer import PAGE_BYTES, Span, page_rows
from ....encodings import measures
from ..options import SyncContext
from ..planning.plan import TablePlan

_MOST_ROWS, _MOST_BYTES = 50_000, 8 * PAGE_BYTES
_AT_ONCE = 4
"""So many pages are held while the target is asked for their ranges."""


class Disordered(Exception):
    """The target orders keys otherwise than the source, so that the ranges overlap there."""


class _Pile:
    """Gathers the few rows that each range leaves, since a load takes round trips."""

    def __init__(self, width: int) -> None:
        self._most, self._page, self._bytes = page_rows(width), Page([]), 0

    def add(self, page: Page) -> Iterator[Page]:
        """Give what is to be loaded now."""
        if page.encoding != self._page.encoding:
            yield from self.rest()
        self._page = Page([*self._page.data, *page.data], page.encoding)
        self._bytes += measures.size(page)
        if 2 * len(self._page) >= self._most or 2 * self._bytes >= PAGE_BYTES:
            yield from self.rest()

    def rest(self) -> Iterator[Page]:
        page, self._page, self._bytes = self._page, Page([]), 0
        return filter(len, [page])


class UnchangedFilter:
    """Reads the same range of keys from the target, and drops the rows that are equal in bytes.

    This only saves work: a row that gets through is still compared in the database.

    With `finds_missing`, the target's rows that met no equal go to a staging table of their own.
    No other row can be missing.
    """

    def __init__(self, context: SyncContext, plan: TablePlan, finds_missing: bool) -> None:
        self._context, self._plan, self._finds_missing = context, plan, finds_missing
        self._session, self._transfer = context.session, context.session.transfer
        self._has_unmet = False
        self._table = plan.name.clause(*(column.name for column in plan.columns_and_mark))
        self._span: Span | None = None
        self._stored, self._encoding = set[bytes](), ""
        self._ahead: dict[tuple[Span, str], set[bytes]] = {}
        self._left = _Pile(len(plan.mappings))
        """The target's rows that met no equal, and have yet to be staged."""
        self._unfiltered: list[Span] = []
        self._in_vain = 0
        """For how many ranges in a row nothing was dropped."""

    @staticmethod
    def suits(context: SyncContext, plan: TablePlan) -> bool:
        """Whether it pays, and the source's ranges are ranges of the target too."""
        is_cheap = context.session.transfer.reads_cheaply(plan.mappings)
        if not (is_cheap and plan.exists and plan.key_is_exact):
            return False
        key = tuple(one.source.name for one in plan.key)
        if plan.changes or not key or key != plan.table.schema.key:
            return False
        # SQLite gives a boolean bound as a number, which PostgreSQL would not compare.
        kinds = ((one.source.type.kind, one.read_back.type.kind) for one in plan.key)
        return all(source is target is not Kind.BOOLEAN for source, target in kinds)

    def changed(self, pages: Iterator[tuple[Page, Any]]) -> Iterator[Any]:
        """What to load of the pages, prepared. One that is prepared already is not compared."""
        pile, storage = _Pile(len(self._plan.mappings)), self._session.storage
        at_once = min(self._transfer.ranges_in_a_trip, _AT_ONCE)
        blocks_writers = storage.excludes_readers()
        while some := list(islice(pages, 1 if self._in_vain else at_once)):
            self._read_ahead([page for page, ready in some if ready is None])
            for page, ready in some:
                due = pile.add(self._without(page)) if ready is None else pile.rest()
                if blocks_writers:  # They must not wait for the source.
                    storage.commit()
                yield from self._prepared(due)
                yield from () if ready is None else [ready]
            some.clear()
        yield from self._prepared(pile.rest())

    def missing_among(self) -> RowFilter | None:
        """After the last page, return which of the target's rows can be missing, if any."""
        self._end_span()
        self._stage_unmet(self._left.rest())
        if self._span and self._span[1] is not None:
            self._leave_unfiltered((self._span[1], None))
        names = self._plan.key_names
        for span in self._unfiltered:
            keys = self._rows(span).with_only_columns(*(self._table.c[name] for name in names))
            self._insert(self._unmet, keys)
        if not self._has_unmet:
            return None
        # A table that refers to itself is asked about twice, and MySQL opens a temporary one once.
        again = self._staging("unmet_again", [mapping.target for mapping in self._plan.key])
        self._insert(again, sa.select(self._unmet.clause(*names)))
        self._session.storage.analyze(self._unmet, names)

        def among(table: sa.FromClause) -> Expression:
            listed = again if isinstance(table, sa.Alias) else self._unmet
            own = sa.tuple_(*(table.c[name] for name in names))
            return own.in_(sa.select(listed.clause(*names)))

        return among

    @cached_property
    def _unmet(self) -> Name:
        self._has_unmet = True
        return self._staging("unmet", self._plan.columns)

    def _staging(self, role: str, columns: list[Column]) -> Name:
        nullable = [replace(column, nullable=True) for column in columns]
        staging = self._session.storage.staging(self._plan.name, nullable, role)
        return self._context.cleanup.enter_context(staging)

    def _insert(self, into: Name, keys: sa.Select) -> None:
        names = self._plan.key_names
        self._session.connection.execute(into.clause(*names).insert().from_select(names, keys))

    def _read_ahead(self, pages: Sequence[Page]) -> None:
        spans = list(dict.fromkeys(p.span for p in pages if p.span and p.span != self._span))
        if len(spans) > 1:
            encoding = pages[0].encoding
            found = zip(spans, self._read(spans, encoding), strict=True)
            self._ahead = {(span, encoding): rows for span, rows in found}

    def _without(self, page: Page) -> Page:
        if page.span and page.span != self._span:
            return self._begin(page, page.span)
        return self._rest(page)

    def _begin(self, page: Page, span: Span) -> Page:
        self._end_span()
        reached, self._span, self._encoding = self._span and self._span[1], span, page.encoding
        if reached != span[0]:  # The source has no rows in between.
            self._leave_unfiltered((reached, span[0]))
        ahead = self._ahead.pop((span, page.encoding), None)
        # Where most rows differ, ever fewer ranges are tried.
        if ahead is not None or self._in_vain.bit_count() <= 1:
            self._stored = self._read([span], page.encoding)[0] if ahead is None else ahead
            if 2 * len(rest := self._rest(page)) <= len(page):
                self._in_vain = 0
                return rest
        self._stored, self._in_vain = set(), self._in_vain + 1
        self._leave_unfiltered(span)
        return page

    def _rest(self, page: Page) -> Page:
        rest = list(filterfalse(self._stored.__contains__, page.data))
        if self._finds_missing:
            self._stored.difference_update(page.data)
        return replace(page, data=rest)

    def _end_span(self) -> None:
        if self._finds_missing and self._stored:
            self._stage_unmet(self._left.add(Page(list(self._stored), self._encoding)))
        self._stored = set()

    def _stage_unmet(self, pages: Iterator[Page]) -> None:
        for ready in self._prepared(pages):
            self._transfer.load(self._unmet, self._plan.mappings, ready)

    def _prepared(self, pages: Iterator[Page]) -> Iterator[Any]:
        transfer, mappings = self._transfer, self._plan.mappings
        for page in pages:
            yield from (transfer.prepare(p, mappings) for p in transfer.portions(page, mappings))

    def _leave_unfiltered(self, span: Span) -> None:
        """Every row of the source in this range is staged, and each of the target's is unmet."""
        if not self._finds_missing:
            return
        start, end = span
        if self._unfiltered and self._unfiltered[-1][1] == start:
            start = self._unfiltered.pop()[0]
        self._unfiltered.append((start, end))
        # Ranges that join up overlap only if one runs backwards, and a range with rows does not.
        if start is not None and end is not None:
            any_row = self._rows((end, start)).with_only_columns(sa.literal_column("1")).limit(1)
            if self._session.connection.scalar(any_row):
                raise Disordered

    def _read(self, spans: Sequence[Span], encoding: str) -> list[set[bytes]]:
        # The target may order text otherwise, and have far more rows between the same two keys.
        ranges = [self._rows(span).limit(_MOST_ROWS) for span in spans]
        columns = [mapping.read_back for mapping in self._plan.mappings]
        stored, cut, room = [set[bytes]() for _ in spans], set[int](), _MOST_BYTES
        for number, found in self._transfer.read_back(ranges, columns, encoding):
            if room > 0 and found.encoding == encoding:
                stored[number].update(found.data)
                room -= measures.size(found)
            else:
                cut.add(number)
        for number, rows in enumerate(stored):
            if self._finds_missing and (number in cut or len(rows) >= _MOST_ROWS):
                rows.clear()
        return stored

    def _rows(self, span: Span) -> sa.Select:
        plan, table = self._plan, self._table
        within = self._transfer.between(table, [mapping.target for mapping in plan.key], span)
        unmarked: Expression = table.c[plan.mark.name].is_(None) if plan.mark else sa.true()
        rows = sa.select(*(table.c[name] for name in plan.names)).select_from(table)
        return rows.where(within, plan.scope(table), unmarked)
