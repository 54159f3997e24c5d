"""Applies staged rows to a table without a key, whose rows can only be compared as a whole."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from hashlib import blake2b

import sqlalchemy as sa

from .....framework import HeadraceError
from ....databases import Session
from ....databases.portable import Name
from ....databases.portable.storage import ROW_ID
from ....encodings.copy_text import COPY_TEXT
from ..loading.loader import Loaded
from ..loading.rejects import Rejects
from ..options import ALLOW_DELETES, SyncContext
from ..planning.plan import TablePlan
from ..target import TargetDatabase


class Replacement:
    """Replaces all rows if any differs. `review` comes first; then `preview` or `write`."""

    def __init__(
        self, context: SyncContext, plan: TablePlan, loaded: Loaded, target: TargetDatabase
    ) -> None:
        self._context, self._plan, self._loaded = context, plan, loaded
        self._session, self._counts = context.session, context.part.counts
        self._cascades = [r for r in target.references if r.parent == plan.name and r.cascades]

    def review(self) -> None:
        """Count the changes, and refuse those that would lose something."""
        plan, staged = self._plan, self._loaded.count
        table = plan.name.clause()
        counting = sa.select(sa.func.count()).select_from(table).where(plan.scope(table))
        had = self._session.connection.execute(counting).scalar_one() if plan.exists else 0
        if had == staged and not plan.changes and (not had or self._is_equal()):
            return
        if had and not self._is_whole_truth():
            shared = count_shared(self._session, plan, self._loaded.table)
            if shared < had:
                self._counts.inserted = self._count_additions(shared, had)
                return
        self._counts.inserted, self._counts.deleted = staged, had
        self._context.refuse_loss(plan.name, had - staged, had)
        if had and not self._context.options.allow_deletes:
            self._refuse_side_effects()

    def preview(self) -> None:
        if self._counts.deleted:
            self._context.note("it has no key, so it is replaced whole")

    def write(self, _: Rejects) -> None:
        plan, storage = self._plan, self._session.storage
        if had := self._counts.deleted:
            if plan.ours:
                storage.allow_changes(plan.name)
            # Not TRUNCATE: readers see the old rows until they see the new ones.
            table = plan.name.clause()
            done = self._session.connection.execute(
                table.delete().where(plan.scope(table))
            ).rowcount
            self._context.confirm(plan.name, "delete", done, had)
        if self._counts.inserted:
            rows = sa.select(self._loaded.table.clause(*plan.names))
            storage.insert(plan.place, plan.names, rows)
            storage.advance_ids(plan.name, plan.names)

    def _is_whole_truth(self) -> bool:
        """A database's table is. So is a file, unless it is one day's or rows are to be kept."""
        complete, on_missing = self._plan.table.complete, self._context.options.on_missing
        if complete is None:
            return on_missing != "keep"
        return complete or on_missing == "delete" or self._context.options.write_mode == "replace"

    def _count_additions(self, shared: int, had: int) -> int:
        """Where the earlier rows stay, a delivery must be wholly new or wholly known."""
        plan, staged = self._plan, self._loaded.count
        keeps = self._context.options.on_missing == "keep"
        if not staged or (keeps and shared in (0, staged)):
            return staged - shared
        problem = (
            f"{shared:,} of its {staged:,} rows equal rows that {plan.name} has, and may or may "
            "not be the same"
            if keeps
            else f"replacing {plan.name} would lose {had - shared:,} rows of earlier runs"
        )
        adding = "" if keeps else ', "keep" to add each day\'s rows'
        raise HeadraceError(
            f"{plan.table.name} has no key, and {problem}. Give it key = [...] in the reader; or "
            f'set on_missing on the writer: "delete" if the source always has all rows{adding}.'
        )

    def _refuse_side_effects(self) -> None:
        plan = self._plan
        start = f"{plan.name} has no key, and replacing it would"
        fix = f"Give it key = [...] in the reader. {ALLOW_DELETES}"
        for reference in self._cascades:
            raise HeadraceError(f"{start} cascade to {reference.child}. {fix}")
        is_asked = self._context.options.write_mode == "replace"
        if not is_asked and (lost := set(plan.unfilled) - {ROW_ID, *plan.dropped}):
            for name in sorted(lost - self._session.catalog.computed(plan.name)):
                if plan.has_values(self._session, name):
                    raise HeadraceError(
                        f"{start} lose its column {name}, which the source lacks. {fix}"
                    )

    def _is_equal(self) -> bool:
        """Compare by a sum of digests, which does not depend on the rows' order."""
        tables = self._loaded.table, self._plan.name
        digests = (_digests(self._session, self._plan, table, [COPY_TEXT]) for table in tables)
        staged, stored = (sum(map(int.from_bytes, own)) for own in digests)
        return staged == stored


def count_shared(session: Session, plan: TablePlan, stage: Name) -> int:
    """How many rows both tables have, counted in a temporary file to keep memory flat."""
    with closing(sqlite3.connect("")) as scratch:
        scratch.execute("CREATE TABLE digests (digest, staged)")
        for staged, table in enumerate([plan.name, stage]):
            rows = ((digest, staged) for digest in _digests(session, plan, table))
            scratch.executemany("INSERT INTO digests VALUES (?, ?)", rows)
        each = "SELECT min(sum(staged), sum(NOT staged)) AS n FROM digests GROUP BY digest"
        return scratch.execute(f"SELECT coalesce(sum(n), 0) FROM ({each})").fetchone()[0]


def _digests(
    session: Session, plan: TablePlan, name: Name, encodings: Sequence[str] = ()
) -> Iterator[bytes]:
    """One for each row, over the columns that the target has already."""
    columns = [column for column in plan.columns if column not in plan.added]
    table = name.clause(*(column.name for column in columns))
    query = sa.select(table).where(plan.scope(table) if name == plan.name else sa.true())
    for page in session.transfer.read(query, columns, encodings) if columns else ():
        for row in page.data:
            spelled = row if isinstance(row, bytes) else ascii(row).encode()
            yield blake2b(spelled, digest_size=16).digest()
