"""Asks the target's constraints which staged rows they are likely to refuse."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from ....databases import Session
from ....databases.portable import Name, Reference
from ..loading.loader import ROW_NUMBER
from ..planning.plan import TablePlan

_MOST_SUSPECTS = 100_000


class Constraints:
    """Only the target refuses a row. Knowing the suspects spares searching for each by halving."""

    def __init__(self, session: Session, plan: TablePlan, references: Sequence[Reference]) -> None:
        self._session, self._plan = session, plan
        self._checks = session.catalog.checks(plan.place)
        self._parents = [r for r in references if r.child == plan.name != r.parent]

    def explained(self, message: str) -> str:
        """Add what a named constraint says, since databases report it by name alone."""
        named = (sql for name, sql in self._checks if name and name in message)
        return next((f"{message}: {sql}" for sql in named), message)

    def suspects(self, stage: Name) -> list[int]:
        found = set[int]()
        for query in self._queries(stage.clause(*self._plan.names, ROW_NUMBER.name)):
            # A check may use a column that is not staged.
            with suppress(DBAPIError), self._session.savepoint():
                found.update(self._session.connection.scalars(query.limit(_MOST_SUSPECTS)))
        return sorted(found)

    def _queries(self, stage: sa.TableClause) -> Iterator[sa.Select[Any]]:
        number, staged = stage.c[ROW_NUMBER.name], set(self._plan.names)
        numbers = sa.select(number).where(number.is_not(None))
        for _, sql in self._checks:
            yield numbers.where(sa.text(f"NOT ({sql})".replace(":", r"\:")))
        for reference in (r for r in self._parents if staged.issuperset(r.columns)):
            own = [stage.c[name] for name in reference.columns]
            parent = reference.parent.clause(*reference.parent_columns)
            has_parent = sa.exists().where(*(a == b for a, b in zip(parent.c, own, strict=True)))
            yield numbers.where(*(one.is_not(None) for one in own), ~has_parent)
        key = self._plan.key_names
        indexes = self._session.catalog.indexes(self._plan.place)
        for names in filter(
            staged.issuperset, {i.columns for i in indexes if i.unique and i.plain}
        ):
            own, target = (
                [stage.c[name] for name in names],
                self._plan.place.clause(*{*names, *key}),
            )
            other_key = sa.or_(*(target.c[name] != stage.c[name] for name in key))
            alike = sa.and_(*(target.c[name] == stage.c[name] for name in names))
            yield numbers.select_from(stage.join(target, alike & other_key))
            rank = sa.func.row_number().over(partition_by=own, order_by=number).label("place")
            ranked = numbers.add_columns(rank).where(*(one.is_not(None) for one in own)).subquery()
            yield sa.select(ranked.c[0]).where(ranked.c.place > 1)
