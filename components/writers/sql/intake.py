"""Brings a table's pages into the database: in bulk, or with care for each row."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress, filterfalse
from operator import ne
from typing import Any

import sqlalchemy as sa

from ....framework import Column, ColumnType, Kind, Page, Part, Pull, Row, RunContext, Table
from ....framework.tables import ROWS
from ...databases import Session
from ...databases.portable import Link, Name
from ...databases.portable.transfer import Span
from ...encodings import copy_text
from ...encodings.copy_text import COPY_TEXT
from ...prefetch import prefetch
from ...values import Unfit, text
from .layout import Layout
from .rejects import Rejects, attempt, sift

_NUMBERS = Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT, Kind.BOOLEAN

ROW_NUMBER = Column("_headrace_row", ColumnType(Kind.INTEGER))
"""Numbers the rows of a careful intake. A rejected row has none, and is staged for its key."""


@dataclass
class Intake:
    table: Table
    layout: Layout
    session: Session
    run: RunContext
    part: Part
    since: Any
    unique: bool = field(init=False, default=True)
    """Whether the source has vouched that no key comes twice."""
    loaded: int = field(init=False, default=0)

    def in_bulk(self, into: Name, fresh: bool = False, skip_equal: bool = False) -> None:
        """Load every row, or raise at the first that is amiss, without saying which."""
        transfer, links = self.session.transfer, self.layout.links
        equal = _Equal(self.layout, self.session) if skip_equal else None
        accepted = transfer.accepts(links)
        # The table itself refuses a key that comes twice, so there the source need not vouch.
        pull = replace(self._pull(accepted), at_once=into == self.layout.name)

        def prepared() -> Generator[tuple[Page, Any]]:
            """Each page, and what to load; or None, for a page to be compared first."""
            for page in filter(len, self.table.pages(pull)):
                if page.encoding == ROWS:
                    rows, faults = self._fit(page.data)
                    if faults:
                        raise Unfit(faults[min(faults)][1])
                    page = replace(page, data=rows)
                    if equal and page.span and COPY_TEXT in accepted:
                        spelled = copy_text.encode(rows, [link.carried for link in links])
                        page = Page(spelled, COPY_TEXT, page.span)
                if equal and page.span and page.encoding != ROWS:
                    yield page, None
                else:
                    for portion in transfer.portions(page, links):
                        yield portion, transfer.prepare(portion, links)

        def changed(pages: Iterable[tuple[Page, Any]]) -> Iterator[Any]:
            for page, ready in pages:
                self.unique &= page.span is not None
                if equal and ready is None:
                    rest = equal.without(page)
                    self.part.counts.read += len(page) - len(rest)
                    ready = transfer.prepare(rest, links) if rest.data else None
                if ready is not None:
                    yield ready

        # Two keys of one kind may be one key of another, as "1" and "1.0" are.
        self.unique = all(k.source.type.kind is k.read_back.type.kind for k in self.layout.key)
        with prefetch(prepared(), self.run) as pages:
            if equal:  # It reads the target between two pages.
                counts = (transfer.load(into, links, ready) for ready in changed(pages))
            else:
                counts = transfer.load_each(into, links, changed(pages), fresh)
            with closing(counts):
                for count in counts:
                    self.part.counts.read += count
                    self.loaded += count
        if not self.unique and self.loaded < self.part.counts.read:
            raise Unfit("A row that was left out as equal may share its key with another.")

    def with_care(self, into: Name, rejects: Rejects) -> None:
        """Load plain rows with their numbers, and pass each that does not go in to `rejects`."""
        (number,) = self.session.storage.declare([ROW_NUMBER], ())
        links = [*self.layout.links, Link(ROW_NUMBER, number, roomy=True)]
        key = [links.index(link) for link in self.layout.key]
        self.unique = False

        def load(rows: Sequence[Row], only: Sequence[int] = range(len(links))) -> None:
            some, transfer = [links[n] for n in only], self.session.transfer
            page = Page([tuple(row[n] for n in only) for row in rows] if some != links else rows)
            transfer.load(into, some, transfer.prepare(page, some))

        def culprit(row: Row) -> Link | None:
            """Staging takes NULL anywhere, so each value can be tried alone."""
            for index, link in enumerate(links):
                if attempt(self.session, partial(load, [row], [index]), keep=False):
                    return link
            return None

        def reject(given: Row, fitted: Row, link: Link | None, why: str) -> None:
            rejects.add(given, link, why)
            if key and all(fitted[n] is not None for n in key):
                attempt(self.session, partial(load, [fitted], key))  # Its old row is not missing.

        with prefetch((page for page in self.table.pages(self._pull(()))), self.run) as pages:
            for page in pages:
                rows, faults = self._fit(page.data)
                start = self.part.counts.read
                self.part.counts.read += len(rows)
                for index, (link, why) in sorted(faults.items(), key=lambda fault: fault[0]):
                    reject(page.data[index], rows[index], link, why)
                good = [(*row, start + n) for n, row in enumerate(rows) if n not in faults]
                self.loaded += len(good)
                for row, why in sift(self.session, good, load):
                    self.loaded -= 1
                    reject(page.data[row[-1] - start], row, culprit(row), why)

    def _pull(self, encodings: tuple[str, ...]) -> Pull:
        return Pull(encodings, self.since, tuple(link.source.name for link in self.layout.links))

    def _fit(self, rows: Sequence[Row]) -> tuple[list[Row], dict[int, tuple[Link, str]]]:
        """The rows with their values fitted; and by position, a column at fault and why."""
        columns, faults = [], {}
        for link, given in zip(self.layout.links, zip(*rows, strict=True), strict=bool(rows)):
            fitted, own = self.session.transfer.fit(given, link)
            if (not link.target.nullable or link in self.layout.key) and None in given:
                own |= {n: "NULL is not allowed" for n, v in enumerate(given) if v is None}
            if link.source.name in self.layout.stretchable and link.target.type.kind in _NUMBERS:
                # Text such as 1.10 is not the number 1.1, and a column of ours can become text.
                pairs = enumerate(zip(given, fitted, strict=True))
                own |= {n: "is text" for n, (a, b) in pairs if type(a) is str and a != text(b)}
            faults = {position: (link, why) for position, why in own.items()} | faults
            columns.append(fitted)
        return list(zip(*columns, strict=True)), faults


class _Equal:
    """Drops the rows of a page that the target has already, byte for byte.

    This only saves work: a row that gets through is still compared in the database.
    """

    def __init__(self, layout: Layout, session: Session) -> None:
        self._layout, self._transfer = layout, session.transfer
        self._span: Span | None = None
        self._stored: list[bytes] = []
        self._known: set[bytes] = set()
        self._pause = 0

    def without(self, page: Page) -> Page:
        if self._pause:
            self._pause -= 1
            return page
        if page.span and page.span != self._span:
            self._span, self._stored, self._known = page.span, self._read(page.span, page), set()
        rest, stored = page.data, self._stored
        if len(rest) == len(stored):  # Most likely in the same order, which spares the hashing.
            unlike = list(map(ne, rest, stored))
            rest, known = compress(rest, unlike), set(compress(stored, unlike))
        else:
            known = self._known = self._known or set(stored)
        rest = list(filterfalse(known.__contains__, rest))
        self._pause = 10 if len(rest) > 0.8 * len(page) > 1000 else 0  # It does not pay here.
        return replace(page, data=rest)

    def _read(self, span: Span, page: Page) -> list[bytes]:
        layout, transfer = self._layout, self._transfer
        table = layout.name.clause(*layout.names)
        within = transfer.between(table, [link.target for link in layout.key], span)
        # The target may order text otherwise, and have far more rows between the same two keys.
        rows = sa.select(table).where(within).limit(50_000)
        columns = [link.read_back for link in layout.links]
        stored, room = [], 8
        for found in transfer.read_range(rows, columns, [page.encoding]):
            if (room := room - 1) >= 0 and found.encoding == page.encoding:
                stored += found.data
        return stored
