"""Spares the staging of rows that the target has already."""

from dataclasses import replace
from itertools import filterfalse
from typing import Self

import sqlalchemy as sa

from ....framework import Kind, Page
from ...databases.portable import Transfer
from ...databases.portable.transfer import Span
from .plan import TablePlan

_MOST_ROWS, _MOST_PAGES = 50_000, 8


class UnchangedFilter:
    """Reads the same range of keys from the target, and drops the rows that are equal in bytes.

    This only saves work: a row that gets through is still compared in the database.
    """

    def __init__(self, plan: TablePlan, transfer: Transfer) -> None:
        self._plan, self._transfer = plan, transfer
        self._span: Span | None = None
        self._stored = set[bytes]()

    @classmethod
    def of(cls, plan: TablePlan, transfer: Transfer) -> Self | None:
        """Return None unless it pays, and the source's ranges are ranges of the target too."""
        if not (transfer.reads_cheaply and plan.exists and plan.key_is_exact) or plan.changes:
            return None
        if not plan.key or tuple(one.source.name for one in plan.key) != plan.table.schema.key:
            return None
        # SQLite gives a boolean bound as a number, which PostgreSQL would not compare.
        alike = (m.source.type.kind is m.read_back.type.kind is not Kind.BOOLEAN for m in plan.key)
        return cls(plan, transfer) if all(alike) else None

    def without(self, page: Page) -> Page:
        if page.span and page.span != self._span:
            self._span, self._stored = page.span, self._read(page.span, page.encoding)
        rest = list(filterfalse(self._stored.__contains__, page.data))
        return replace(page, data=rest)

    def _read(self, span: Span, encoding: str) -> set[bytes]:
        plan, transfer = self._plan, self._transfer
        table = plan.name.clause(*plan.names)
        within = transfer.between(table, [mapping.target for mapping in plan.key], span)
        # The target may order text otherwise, and have far more rows between the same two keys.
        rows = sa.select(table).where(within, plan.scope(table)).limit(_MOST_ROWS)
        columns, stored = [mapping.read_back for mapping in plan.mappings], set[bytes]()
        for number, found in enumerate(transfer.read_range(rows, columns, [encoding])):
            if number < _MOST_PAGES and found.encoding == encoding:
                stored.update(found.data)
        return stored
