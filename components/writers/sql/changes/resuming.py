"""The cursor of a table that was fetched before it could be planned, as a service's is."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from typing import Any, cast

import sqlalchemy as sa

from .....framework import Column, ColumnType, Kind, Row
from .....framework.fetched import CursorValue, Fetched, Resume
from .... import values
from ....databases import RECONNECTING, worth_retrying
from ....encodings import copy_text
from ..bookkeeping import CursorPosition
from ..options import SyncContext, WriteOptions
from ..planning.plan import TablePlan
from ..target import TargetDatabase
from .cursors import circumstances_of, resume_from, target_has

_TEXT = ColumnType(Kind.TEXT)


class NeedsAll(Exception):
    """The rows that were fetched are not enough."""

    def __init__(self, fetched: Fetched) -> None:
        self.fetched = fetched


def cursors(target: TargetDatabase, options: WriteOptions) -> dict[str, Resume]:
    """Return where each source may resume, as far as the bookkeeping alone can tell."""

    def read() -> list[CursorPosition]:
        with target.connected() as (_, bookkeeping):
            return bookkeeping.positions()

    positions = RECONNECTING.call(read, worth_retrying(), target.run, "The bookkeeping")
    now = target.run.clock.now()
    latest = {p.source: p for p in sorted(positions, key=lambda p: p.read_at) if p.source}
    starts = ((saved, _since(saved, options, now)) for saved in latest.values())
    return {s.source: Resume(since, tuple(s.fields)) for s, since in starts if since is not None}


class FetchedWindow:
    """Like `CursorWindow`, but it judges a start that was chosen already.

    Raises `NeedsAll` where that one would read everything, or start earlier.
    """

    def __init__(self, context: SyncContext, plan: TablePlan) -> None:
        fetched = cast(Fetched, plan.table.fetched)
        self._context, self._plan, self._fetched = context, plan, fetched
        self._circumstances = circumstances_of(context, _without_guesses(plan))
        cursor = plan.table.schema.cursor
        self._cursor = next((m for m in plan.mappings if m.source.name == cursor), None)
        first = self._cursor.source.type if self._cursor else _TEXT
        self._types = [first, *(mapping.source.type for mapping in plan.key)]
        self._saved = None if fetched.since is None else self._confirmed(fetched.since)
        self.since: Any = fetched.since
        if fetched.since is not None:
            context.note(f"read from {fetched.since}")
        elif fetched.shifted:
            self.since = fetched.started_at  # Any value keeps a row from counting as missing.

    @property
    def reached(self) -> CursorPosition | None:
        """Ask once the rows are written."""
        fetched, saved = self._fetched, self._saved
        if saved and (fetched.newest is None or fetched.shifted):
            value, read_at = saved.value, saved.read_at
        elif fetched.newest is not None:
            value, read_at = str(fetched.newest), fetched.started_at
        else:
            return None
        return CursorPosition(
            newest=self._witness(),
            circumstances=self._circumstances,
            read_at=read_at,
            compared_at=saved.compared_at if saved else fetched.started_at,
            source=fetched.source,
            value=value,
            fields=list(fetched.fields),
        )

    def _confirmed(self, asked: Any) -> CursorPosition:
        context, plan, fetched = self._context, self._plan, self._fetched
        saved, now = plan.state.position, (fetched.source, self._circumstances)
        if fetched.has_whole():  # Or the children of a record that is gone would outlast it.
            raise NeedsAll(fetched)
        if not saved or (saved.source, saved.circumstances) != now or plan.changes:
            raise NeedsAll(fetched)
        since = _since(saved, context.options, fetched.started_at)
        if since is None or since < asked:
            raise NeedsAll(fetched)
        if saved.newest and not target_has(context, plan, self._decoded(saved.newest)):
            raise NeedsAll(fetched)
        return saved

    def _witness(self) -> str:
        """Return a line with a row that the target has now, or nothing if it has none."""
        for row in self._candidates():
            with suppress(values.Unfit):
                if row and len(row) == len(self._types):
                    row = tuple(map(values.fit, row, self._types))
                    if target_has(self._context, self._plan, row):
                        return copy_text.encode([row], self._types)[0].decode()
        return ""

    def _candidates(self) -> Iterator[Row | None]:
        """The newest row tells the most, but it may have been left out or rejected."""
        plan = self._plan
        yield plan.table.newest() if plan.table.newest else None
        yield self._decoded(self._saved.newest) if self._saved and self._saved.newest else None
        columns = [mapping.target for mapping in (self._cursor or plan.key[0], *plan.key)]
        table = plan.place.clause(*plan.names)
        picked = [table.c[column.name] for column in columns]
        query = sa.select(*(one.label(f"c{n}") for n, one in enumerate(picked)))
        query = query.where(plan.scope(table), picked[0].is_not(None))
        yield self._context.session.transfer.first(query, columns)

    def _decoded(self, line: str) -> Row:
        return copy_text.decode([line.encode()], self._types)[0]


def _since(saved: CursorPosition, options: WriteOptions, now: datetime) -> CursorValue | None:
    last = datetime.fromisoformat(saved.value) if ":" in saved.value else Decimal(saved.value)
    zone = last.tzinfo if isinstance(last, datetime) else None
    since = resume_from(last, bool(zone), saved, options, now)
    return since.astimezone(zone) if since and zone else since


def _without_guesses(plan: TablePlan) -> TablePlan:
    """A type that is inferred from a few rows may differ from one run to the next."""
    schema = plan.table.schema
    columns = (Column(c.name, _TEXT) if c.type.inferred_from else c for c in schema.columns)
    return replace(plan, table=replace(plan.table, schema=replace(schema, columns=tuple(columns))))
