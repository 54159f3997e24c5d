"""Decides from which cursor value to read. Whenever there is doubt, everything is read."""

from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from hashlib import sha1
from typing import Any

import sqlalchemy as sa

from ....framework import ColumnType, Kind, RunContext, Table
from ... import values
from ...databases import Session
from ...encodings import copy_text
from .layout import Layout
from .ledger import Position
from .policy import Policy


class Cursor:
    """`since` is the value to read from, or None; `reached` is to be saved with the rows."""

    def __init__(
        self,
        table: Table,
        layout: Layout,
        saved: Position | None,
        session: Session,
        policy: Policy,
        run: RunContext,
    ) -> None:
        self.since: Any = None
        self.reached: Position | None = None
        if not table.schema.cursor or not table.newest:
            return
        by_source = {link.source.name: link for link in layout.links}
        self._links = [by_source[table.schema.cursor], *layout.key]
        self._types = [link.source.type for link in self._links]
        now = run.clock.now()
        circumstances = _digest(table, layout.names, policy.on_missing, policy.mark_column)

        # Asked before the rows are read, so that whatever changes meanwhile lies beyond it.
        newest = table.newest()
        if (
            saved
            and newest
            and not (run.options.full or layout.changes or not layout.exists)
            and saved.circumstances == circumstances
            and timedelta() <= now - saved.compared_at < policy.full_every
        ):
            last = copy_text.decode([saved.newest.encode()], self._types)[0]
            if _reaches(newest[0], last[0]) and self._target_has(last, layout, session):
                self.since = _before(_comparable(last[0]), policy.lookback, now)
                if isinstance(self.since, datetime):
                    self.since = self._no_later(self.since, saved.read_at - policy.lookback)

        with suppress(values.Unfit):
            if newest and len(newest) == len(self._types) and _comparable(newest[0]) is not None:
                row = tuple(map(values.fit, newest, self._types))
                self.reached = Position(
                    newest=copy_text.encode([row], self._types)[0].decode(),
                    circumstances=circumstances,
                    read_at=now,
                    compared_at=saved.compared_at if saved and self.since is not None else now,
                )

    def _no_later(self, since: datetime, read_at: datetime) -> datetime:
        """What has changed since the last run is no older than that run, whatever rows claim."""
        if self._types[0].kind is Kind.INSTANT:
            return min(since.replace(tzinfo=UTC), read_at)
        # Times without a zone are most likely in UTC, or in the job's zone.
        return min(since, _comparable(read_at), read_at.replace(tzinfo=None))

    def _target_has(self, newest: tuple[Any, ...], layout: Layout, session: Session) -> bool:
        """Whether the newest row of the last run is still there. After a restore it is not."""
        (cursor, *key), transfer = self._links, session.transfer
        table = layout.name.clause(*layout.names)
        query = sa.select(table.c[cursor.target.name])
        for link, value in zip(key, newest[1:], strict=True):
            (fitted,), faults = transfer.fit([value], link)
            if faults:
                return False
            query = query.where(
                table.c[link.target.name] == transfer.bind(fitted, link.target.type)
            )
        found = transfer.first(query, [cursor.target])
        return found is not None and _reaches(found[0], newest[0])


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
