"""Decides from which cursor value to read. Whenever there is doubt, everything is read."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from hashlib import sha1
from typing import Any

import sqlalchemy as sa

from .....framework import ColumnType, Kind, Row, Table
from .... import values
from ....encodings import copy_text
from ..bookkeeping import CursorPosition
from ..options import SyncContext, WriteOptions
from ..planning.plan import TablePlan


class CursorWindow:
    """`since` is the value to read from, or None; `reached` is to be saved with the rows."""

    def __init__(self, context: SyncContext, plan: TablePlan) -> None:
        self.since: Any = None
        self.reached: CursorPosition | None = None
        table, saved = plan.table, plan.state.position
        if not table.schema.cursor or not table.newest:
            return
        self._context, self._plan = context, plan
        cursor = table.schema.column(table.schema.cursor)
        self._types = [cursor.type, *(table.schema.column(name).type for name in table.schema.key)]
        now = context.run.clock.now()
        circumstances = circumstances_of(context, plan)

        # Asked before the rows are read, so that whatever changes meanwhile lies beyond it.
        newest = table.newest()
        if not newest or len(newest) != len(self._types) or _comparable(newest[0]) is None:
            return
        compared_at = now
        if saved and saved.circumstances == circumstances and not plan.changes:
            self.since = self._resume(saved, newest[0], now)
        if saved and self.since is not None:
            context.note(f"read from {self.since}")
            compared_at = saved.compared_at
        with suppress(values.Unfit):
            value = newest[0]
            if isinstance(value, str) and cursor.type.kind in (Kind.TIMESTAMP, Kind.INSTANT):
                value = re.sub(r"(?<=\.\d{6})\d+", "", value)  # Only its order matters.
            row = tuple(map(values.fit, (value, *newest[1:]), self._types))
            self.reached = CursorPosition(
                newest=copy_text.encode([row], self._types)[0].decode(),
                circumstances=circumstances,
                read_at=now,
                compared_at=compared_at,
            )

    def _resume(self, saved: CursorPosition, newest: Any, now: datetime) -> Any:
        last = copy_text.decode([saved.newest.encode()], self._types)[0]
        zoned = self._types[0].kind is Kind.INSTANT
        since = resume_from(last[0], zoned, saved, self._context.options, now)
        if since is None or not _reaches(newest, last[0]):
            return None
        if not self._plan.has_source_key:
            return since if self._plan.has_rows(self._context.session) else None
        return since if target_has(self._context, self._plan, last) else None


def resume_from(
    last: Any, zoned: bool, saved: CursorPosition, options: WriteOptions, now: datetime
) -> Any:
    """Return where to read from after the cursor value `last`, or None if all is due."""
    if not timedelta() <= now - saved.compared_at < options.full_every:
        return None
    since = _before(_comparable(last), options.lookback, now)
    if not isinstance(since, datetime):
        return since
    # What has changed since the last run is no older than that run, whatever rows claim.
    read_at = saved.read_at - options.lookback
    if zoned:
        return min(since.replace(tzinfo=UTC), read_at)
    # Times without a zone are most likely in UTC, or in the job's zone.
    return min(since, _comparable(read_at), read_at.replace(tzinfo=None))


def target_has(context: SyncContext, plan: TablePlan, newest: Row) -> bool:
    """Whether the newest row of the last run is still there. After a restore it is not."""
    transfer = context.session.transfer
    # A target that computes the cursor's column itself can only tell that it has the key.
    compared = (m for m in plan.mappings if m.target.name in plan.compared)
    cursor = next((m for m in compared if m.source.name == plan.table.schema.cursor), None)
    column, table = (cursor or plan.key[0]).target, plan.place.clause(*plan.names)
    query = sa.select(table.c[column.name])
    for mapping, value in zip(plan.key, newest[1:], strict=True):
        (fitted,), faults = transfer.fit([value], mapping)
        if faults:
            return False
        own = mapping.target
        query = query.where(table.c[own.name] == transfer.bind(fitted, own.type))
    found = transfer.first(query.where(plan.scope(table)), [column])
    return found is not None and (not cursor or _reaches(found[0], newest[0]))


def circumstances_of(context: SyncContext, plan: TablePlan) -> str:
    options = context.options
    return _digest(plan.table, plan.names, options.on_missing or "keep", options.mark_column)


def _digest(table: Table, names: list[str], on_missing: str, mark_column: str | None) -> str:
    """Identify the circumstances under which a cursor holds.

    The text is a stored format: any change to it has every user's tables read whole again.
    """
    schema, columns = table.schema, []
    for column in schema.columns:
        type = column.type
        columns.append(
            f"Column(name={column.name!a}, type=ColumnType("
            f"kind=<Kind.{type.kind.upper()}: '{type.kind}'>, size={type.size}, "
            f"scale={type.scale}, unsigned={type.unsigned}, padded={type.padded}), "
            f"nullable={column.nullable})"
        )
    listed = ", ".join(columns) + ("," if len(columns) == 1 else "")
    text = (
        f"({table.origin!a}, Schema(name={schema.name!a}, columns=({listed}), "
        f"key={schema.key!a}, cursor={schema.cursor!a}, parents={schema.parents!a}), "
        f"{names!a}, {on_missing!a}, {mark_column!a})"
    )
    return sha1(text.encode()).hexdigest()


def _reaches(value: Any, mark: Any) -> bool:
    with suppress(TypeError, values.Unfit):
        # An exact number may be kept as text.
        value = values.fit(value, ColumnType(Kind.DECIMAL)) if isinstance(mark, Decimal) else value
        return _comparable(value) >= _comparable(mark)
    return False


def _comparable(value: Any) -> Any:
    """A cursor value as a number, bytes, or a time without its zone; None, if it is none."""
    if isinstance(value, str):
        with suppress(ValueError):
            # Only the order matters here, so finer digits than Python has can go.
            value = datetime.fromisoformat(value.replace(" +", "+").replace(" -", "-"))
    if isinstance(value, datetime):
        return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
    if isinstance(value, date):
        return datetime.combine(value, time())
    return value if isinstance(value, int | float | Decimal | bytes) else None


def _before(value: Any, lookback: timedelta, now: datetime) -> Any:
    """Where to start. A number goes back by as many units as the lookback has seconds."""
    units = int(lookback.total_seconds())
    if isinstance(value, bytes):
        return max(int.from_bytes(value) - units, 0).to_bytes(len(value))
    if not isinstance(value, datetime):
        return value - units
    # One row dated in the future must not hide all others. No zone is 15 hours from UTC.
    present, zones = now.astimezone(UTC).replace(tzinfo=None), timedelta(hours=15)
    start = present - zones - timedelta(days=1) if value > present + zones else value
    return max(start, datetime(2, 1, 1) + lookback) - lookback
