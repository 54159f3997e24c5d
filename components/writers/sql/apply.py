"""From staged rows to a changed table: the guards, the order of statements, and the counts."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from hashlib import blake2b

import sqlalchemy as sa

from ....framework import HeadraceError, Part, RunContext
from ...databases import Session
from ...databases.portable import Name, Reference
from ...encodings.copy_text import COPY_TEXT
from ...values import Unfit
from .intake import ROW_NUMBER, Intake
from .layout import Layout
from .merge import Merge
from .policy import Policy
from .rejects import Rejects, attempt, sift

_OVERRIDE = "If that is right, run the job once with --allow-deletes."


class Apply:
    """`review` comes first, while nothing is changed or locked; then `preview` or `write`."""

    def __init__(
        self,
        session: Session,
        run: RunContext,
        part: Part,
        policy: Policy,
        layout: Layout,
        references: Sequence[Reference],
        later: Collection[Name],
    ) -> None:
        self._session, self._run, self._part, self._layout = session, run, part, layout
        self._references, self._later = references, later
        self._removes = layout.exists and (policy.on_missing != "keep" or run.options.verify)
        self._guarded = not (run.options.allow_deletes or run.options.verify)
        self.samples = 20 if run.options.verify else 5
        self.postponed = False
        """Whether missing rows stay for now, because rows of a later table refer to them."""

    def review(self, stage: Name, intake: Intake, numbered: bool) -> None:
        """Refuse what must not be applied, and count what would be removed."""
        self._stage, self._loaded, self._numbered = stage, intake.loaded, numbered
        layout, storage, counts = self._layout, self._session.storage, self._part.counts
        self._removes &= intake.since is None
        if not layout.key:
            had = self._count(layout.name) if layout.exists else 0
            if had != intake.loaded or layout.changes or (had and not self._equal_whole()):
                counts.inserted, counts.deleted = intake.loaded, had
                self._refuse_loss(had - intake.loaded, had)
                self._refuse_blanking()
            return
        merge = self._merge(pending=True)
        if self._removes:
            storage.index(stage, layout.key_names, 1)
        if numbered:
            storage.index(stage, [ROW_NUMBER.name], 2)
        if intake.loaded or self._removes:
            storage.analyze(stage, layout.key_names)
        if not intake.unique and not numbered and merge.has_null_key():
            raise Unfit("A key is NULL.")
        if intake.loaded and not (intake.unique and layout.key_is_exact):
            merge.refuse_duplicates()
        if self._removes:
            counts.deleted, had = merge.count_missing()
            self._refuse_loss(counts.deleted, had)

    def preview(self) -> None:
        """Count and sample the changes, and make none."""
        part = self._part
        if not self._layout.key:
            part.notes += ["it has no key, so it is replaced whole"] if part.counts.deleted else []
            return
        merge = self._merge(pending=True)
        part.counts.inserted, part.counts.updated = merge.count_changes()
        self._may_remove(merge)
        part.samples += merge.samples(self.samples, missing=part.counts.deleted > 0)

    def write(self, rejects: Rejects) -> None:
        counts = self._part.counts
        if not self._layout.key:
            return self._replace() if counts.changed else None
        merge = self._merge(pending=False)
        if self._numbered:
            self._session.storage.check_at_once()
        # Counting first spares statements that change nothing. One that is sure to be needed can
        # do its own counting, where the database is known to tell the truth.
        plain = self._layout.ours and self._session.storage.exact and not self._numbered
        uncounted = plain and self._loaded > 0 and merge.first_differs()
        if uncounted:
            counts.inserted = merge.count_new()
        elif self._loaded:
            counts.inserted, counts.updated = merge.count_changes()

        def insert() -> None:
            if counts.inserted:
                counts.inserted -= self._upsert(merge, merge.insert, rejects)

        def update() -> None:
            if uncounted:
                counts.updated = merge.update()
            elif counts.updated:
                counts.updated -= self._upsert(merge, merge.update, rejects)

        def remove() -> None:
            if self._may_remove(merge):
                merge.remove(self._run.clock.now())
            else:
                self.postponed, counts.deleted = counts.deleted > 0, 0

        # Removing first frees unique values for new rows. But a row that refers to its own table
        # may have moved to a new parent, away from a missing one.
        steps = [remove, update, insert]
        for step in reversed(steps) if self._refers_to_itself else steps:
            self._run.checkpoint()
            step()
        if self._numbered and not self._layout.key_is_exact:
            merge.refuse_duplicates()  # Inserted piecemeal, a row can pass for a later one's own.
        return None

    def _upsert(self, merge: Merge, write: Callable[..., object], rejects: Rejects) -> int:
        """Run one statement over all rows, or with care around the bad ones, which it counts."""
        if not self._numbered:
            write()
            return 0
        refused = sift(self._session, range(self._part.counts.read), write)
        if self._refers_to_itself:  # A row may have been refused for coming before its parent.
            refused, before = list(refused), None
            while len(refused) != before:
                again = ((n, attempt(self._session, partial(write, [n]))) for n, _ in refused)
                before, refused = len(refused), [(n, why) for n, why in again if why]
        earlier = rejects.count
        for number, why in refused:
            self._run.checkpoint()
            rejects.add(merge.staged_row(number), None, self._with_columns(why))
        return rejects.count - earlier

    def _with_columns(self, why: str) -> str:
        """Add what a named constraint says, since databases report it by name alone."""
        name, inspector = self._layout.name, sa.inspect(self._session.connection)
        try:
            checks = inspector.get_check_constraints(name.table, name.schema)
        except NotImplementedError:
            return why
        named = [c["sqltext"] for c in checks if c["name"] and c["name"] in why]
        return f"{why}: {named[0]}" if named else why

    def _may_remove(self, merge: Merge) -> bool:
        """False if there is nothing to remove, or not yet. Raises if it would reach other rows."""
        if not self._part.counts.deleted:
            return False
        for reference in [] if self._layout.mark or self._run.options.verify else self._references:
            if not (referring := merge.count_referring(reference)):
                continue
            if reference.child in self._later:
                return False
            start = (
                f"{referring:,} rows of {reference.child} refer to rows of {self._layout.name} "
                "that are gone from the source"
            )
            if not reference.cascades:
                raise HeadraceError(f'{start}. Remove them first, or set on_missing = "mark".')
            if self._guarded:
                raise HeadraceError(f"{start}, and ON DELETE would change them. {_OVERRIDE}")
            self._part.notes.append(f"{referring:,} rows of {reference.child} change by cascade")
        return True

    def _replace(self) -> None:
        """DELETE rather than TRUNCATE: readers see the old rows until they see the new ones."""
        layout = self._layout
        if self._guarded and (cascade := next((r for r in self._references if r.cascades), None)):
            raise HeadraceError(
                f"{layout.name} has no key, and replacing it would cascade to {cascade.child}. "
                "Give it key = [...] in the reader."
            )
        self._session.connection.execute(layout.name.clause().delete())
        self._session.storage.insert(layout.name, layout.names, self._rows(self._stage))

    def _refuse_loss(self, lost: int, had: int) -> None:
        if self._guarded and 2 * lost > had:
            raise HeadraceError(
                f"Refused to remove {lost:,} of the {had:,} rows of {self._layout.name}, which is "
                f"more than half; the source has {self._part.counts.read:,}. {_OVERRIDE}"
            )

    def _refuse_blanking(self) -> None:
        layout, scalar = self._layout, self._session.connection.scalar
        for name in layout.unfilled if self._guarded else ():
            filled = sa.select(sa.func.count(layout.name.clause(name).c[name]))
            if name not in self._session.catalog.computed(layout.name) and scalar(filled):
                raise HeadraceError(
                    f"{layout.name} has no key, and replacing it would lose its column {name}, "
                    f"which the source lacks. Give it key = [...] in the reader. {_OVERRIDE}"
                )

    def _equal_whole(self) -> bool:
        """Compare as bags of rows, by a digest that does not depend on their order."""

        def digest(name: Name) -> int:
            pages = self._session.transfer.read(self._rows(name), self._layout.columns, [COPY_TEXT])
            rows = (row for page in pages for row in page.data)
            spelled = (row if isinstance(row, bytes) else ascii(row).encode() for row in rows)
            return sum(int.from_bytes(blake2b(row, digest_size=16).digest()) for row in spelled)

        return digest(self._stage) == digest(self._layout.name)

    def _rows(self, name: Name) -> sa.Select:
        return sa.select(name.clause(*self._layout.names))

    def _count(self, name: Name) -> int:
        query = sa.select(sa.func.count()).select_from(name.clause())
        return self._session.connection.execute(query).scalar_one()

    def _merge(self, pending: bool) -> Merge:
        return Merge(self._session, self._layout, self._stage, self._numbered, pending)

    @property
    def _refers_to_itself(self) -> bool:
        return any(reference.child == self._layout.name for reference in self._references)
