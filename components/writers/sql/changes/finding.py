"""Decides whether a table is compared only where it has changed. In doubt, it is compared whole."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from hashlib import sha1
from itertools import zip_longest

from pydantic import BaseModel, ConfigDict

from .....framework import ColumnType, Row
from .....framework.changes import Changes, Doubt
from .... import values
from ....databases.records import finder_of
from ..applying.diff import TableDiff
from ..bookkeeping import CursorPosition
from ..loading.loader import Loaded
from ..loading.rejects import Rejects, spelled
from ..options import SyncContext
from ..planning.plan import TablePlan
from ..target import TargetDatabase
from .cursors import circumstances_of
from .narrowing import Narrowed, Narrowing, on_both
from .parent_digests import ParentDigest, digest_of

SMALL = 10_000
"""With fewer rows than this, asking what has changed takes longer than comparing all."""
_MOST_PENDING = 1000


class Seen(BaseModel):
    """How far the finder has come. It is stored as a position's `newest`."""

    model_config = ConfigDict(defer_build=True)

    source: str
    target: str | None = None
    """Set if the target can tell what others have written to it."""
    target_rows: int | None = None
    parents: list[ParentDigest] = []
    """One for each lookup."""
    pending: list[list[str]] = []
    """The keys of rows that did not arrive as they are, such as rejected ones."""


class ChangeFinding:
    """`keys` are those to read, or None for all. Then come `narrowed` and `position`."""

    def __init__(self, context: SyncContext, plan: TablePlan, target: TargetDatabase) -> None:
        self.keys: list[Row] | None = None
        self._context, self._plan, self._target = context, plan, target
        self.source_position: str | None = None
        self._found: Narrowed | None = None
        self._seen: Seen | None = None
        self._earlier: Seen | None = None
        self._loaded: Loaded | None = None
        self._now = self._compared_at = context.run.clock.now()
        if not (changes := plan.table.changes) or plan.table.schema.cursor:
            return
        try:
            self._begin(changes)
            self._earlier = earlier = self._resume()
            self._found = self._find(earlier, self._seen or earlier)
        except Doubt as doubt:
            why = doubt if context.options.full_every else "that was asked for"
            context.part.reading, context.part.only_changes = f"whole, because {why}", False
            return
        self.keys, context.part.only_changes = list(self._found.keys), self._found.skipped is None
        count = f"{len(self.keys):,} key{'s' * (len(self.keys) != 1)}"
        context.part.reading = f"changes from {changes.record.finder.reading}: {count}"

    @property
    def spares_the_rest(self) -> bool:
        """Whether only some keys are read, and nobody is known to have touched other rows."""
        return bool(self._found and not self._found.edited)

    def predate(self, position: str | None) -> None:
        """The rows were read beforehand, just after the source had this `source_position`."""
        seen = self._seen
        self._seen = seen.model_copy(update={"source": position}) if seen and position else None

    def narrowed(self, loaded: Loaded) -> Loaded:
        """Take the loaded rows, and return them with what is known of the others."""
        self._loaded = loaded
        if not (found := self._found):
            return loaded
        self._context.part.counts.read += found.skipped or 0
        return replace(loaded, has_every_key=bool(found.gone), among=found.gone)

    def audit(self) -> None:
        """Report what a whole comparison that was merely due has found, and the finder has not.

        It comes before the write, once the staged rows have their index.
        """
        if self._earlier and self._loaded and self._is_due:
            with suppress(Doubt):
                self._audit(self._earlier, self._loaded)

    def position(
        self, rejects: Rejects, finished: bool, left: Collection[Row] = ()
    ) -> CursorPosition | None:
        """Return what is to commit with the rows, which have been written.

        `left` has the target's keys of any rows that the next run is to write or remove.
        """
        if finished and self._seen and not rejects.hides_keys:
            with suppress(Doubt):
                return CursorPosition(
                    newest=self._after_writing(self._seen, rejects, left).model_dump_json(),
                    circumstances=self._circumstances,
                    read_at=self._now,
                    compared_at=self._compared_at if self._found else self._now,
                )
        # The next try starts from where this one did.
        return self._plan.state.position if self._found else None

    def _after_writing(self, seen: Seen, rejects: Rejects, left: Collection[Row]) -> Seen:
        seen = seen.model_copy(update={"target_rows": self._found and self._found.target_rows})
        unwritten = self._as_source(left)
        if self._both_tell:
            unwritten |= self._note_own_writes(seen)
        # Rows that were looked up meanwhile may rest on a parent that no digest has seen.
        if self.keys != [] and self._parents(None)[0] != seen.parents:
            raise Doubt("a table that is looked up has changed during the run")
        rejected = (identity for identity, _ in rejects.rows if isinstance(identity, dict))
        pending = [[identity.get(name) for name in self._changes.key] for identity in rejected]
        pending += [list(map(values.text, key)) for key in unwritten]
        if len(pending) > _MOST_PENDING or any(None in key for key in pending):
            raise Doubt("too many rows have not arrived")
        return seen.model_copy(update={"pending": pending})

    def _begin(self, changes: Changes) -> None:
        """Take both sides' positions, before any row is read."""
        context, plan, self._changes = self._context, self._plan, changes
        finder = finder_of(self._target.database, context.run, ())
        self._refuse_unprovable(changes, finder.tallies)
        self._narrowing = narrowing = Narrowing(context, plan, changes, finder)
        if not narrowing.alike and not changes.tracked:
            raise Doubt("its key has another type in the target")
        self._both_tell = narrowing.alike and not changes.doubt
        source, target = on_both(
            changes.record.position,
            self._target_position if self._both_tell and plan.exists else str,
        )
        self.source_position, seen = source, Seen(source=source, target=target or None)
        shaping = circumstances_of(context, plan), changes.shaping, self._both_tell
        types = [] if self._both_tell else [m.target.type.kind.value for m in plan.mappings]
        self._circumstances = sha1(ascii([*shaping, types]).encode()).hexdigest()
        seen.parents, self._moved = self._parents(self._saved())
        self._seen = seen

    def _target_position(self) -> str:
        try:
            return self._narrowing.target.position()
        except Doubt as doubt:
            if not self._changes.tracked:
                raise Doubt(f"in the target, {doubt}") from None
            self._both_tell = False
            return ""

    def _saved(self) -> Seen | None:
        saved = self._plan.state.position
        holds = saved and saved.circumstances == self._circumstances and not self._plan.changes
        return Seen.model_validate_json(saved.newest) if saved and holds else None

    def _parents(self, earlier: Seen | None) -> tuple[list[ParentDigest], str]:
        """Return the digests of the tables that are looked up, and the name of one that moved."""
        parents = [one.parent for one in self._plan.lookups if one.parent.name != self._plan.name]
        if not (parents and self._both_tell):
            return [], ""
        pairs = zip_longest(parents, earlier.parents if earlier else ())
        with self._narrowing.target.session() as session:
            found = [digest_of(session, parent, digest) for parent, digest in pairs]
        moved = (one.name for one, (_, holds) in zip(parents, found, strict=True) if not holds)
        return [digest for digest, _ in found], str(next(moved, ""))

    def _refuse_unprovable(self, changes: Changes, target_tells: bool) -> None:
        table, options = self._plan.table, self._context.options
        is_auto, record = not changes.tracked, changes.record
        parents = [lookup.parent.name for lookup in self._plan.lookups]
        reasons = {
            record.doubt: record.doubt,
            'only PostgreSQL to PostgreSQL finds changes without changes = "tracked"': is_auto
            and not (target_tells and record.finder.tallies),
            "it is small": is_auto and (table.expected or 0) < SMALL,
            "a transform may change any of its rows": changes.source is not table.source,
            changes.doubt: is_auto and changes.doubt,
            "it looks up its own rows": is_auto and self._plan.name in parents,
            f'mode = "{options.write_mode}"': options.write_mode not in (None, "upsert"),
        }
        if reason := next((reason for reason, holds in reasons.items() if holds), ""):
            raise Doubt(reason)

    def _resume(self) -> Seen:
        """Return the last run's position. One that is only too old is kept for the audit."""
        plan, saved = self._plan, self._plan.state.position
        if plan.reread:
            raise Doubt(plan.reread)
        if not saved:
            raise Doubt("no earlier run left a position" if plan.exists else "it is the first load")
        if not (earlier := self._saved()):
            raise Doubt("its columns or the job's settings have changed")
        if self._moved:
            raise Doubt(f"what it looks up in {self._moved} has changed")
        self._earlier, self._compared_at = earlier, saved.compared_at
        if self._is_due:
            raise Doubt("full_every has passed")
        return earlier

    @property
    def _is_due(self) -> bool:
        return not timedelta() <= self._now - self._compared_at < self._context.options.full_every

    def _find(self, since: Seen, until: Seen) -> Narrowed:
        narrowing = self._narrowing
        types = [column.type for column in narrowing.source.key]
        pending = {tuple(map(_parsed, key, types)) for key in since.pending}
        source = since.source, until.source
        if since.target and until.target:
            target = since.target, until.target
            return narrowing.by_versions(source, target, pending, since.target_rows)
        if self._plan.table.expected and not self._plan.has_rows(self._context.session):
            raise Doubt("the target has no rows")
        return narrowing.by_record(source, pending)

    def _audit(self, earlier: Seen, loaded: Loaded) -> None:
        context, plan, narrowing = self._context, self._plan, self._narrowing
        differing = self._differing(loaded, narrowing.limit + 1, loaded.has_every_key)
        if not differing:
            return
        # Asked only now, so that it has whatever changed while the rows were read.
        target = narrowing.target.position() if earlier.target else None
        until = Seen(source=narrowing.source.position(), target=target)
        missed = differing - self._find(earlier, until).keys
        if not narrowing.source.finder.names_deletes:  # A row that came and went left no trace.
            missed = narrowing.source.having(list(missed))
        if missed:
            key = dict(zip(self._changes.key, map(values.text, min(missed, key=str)), strict=True))
            cause = "" if earlier.target else ". Edits by hand in the target are among such rows"
            text = (
                f"{len(missed):,} differing row{'s' * (len(missed) > 1)} had not shown in "
                f"{narrowing.source.finder.reading}, such as {spelled(key, context.run.secrets)}"
            )
            context.run.log.warning("{}: {}", plan.table.name, text + cause)
            context.note(text + cause)

    def _differing(self, loaded: Loaded, limit: int, missing: bool) -> set[Row]:
        diff = TableDiff(self._context, self._plan, loaded, pending=False)
        return self._as_source(diff.differing_keys(limit, missing))

    def _as_source(self, keys: Collection[Row]) -> set[Row]:
        """The target's keys, with the columns and types that the source's have."""
        names = [mapping.source.name for mapping in self._plan.key]
        order = [names.index(name) for name in self._changes.key]
        return self._narrowing.as_source([tuple(key[n] for n in order) for key in keys])

    def _note_own_writes(self, seen: Seen) -> set[Row]:
        """Have the next run pass over the rows that this one wrote. Return any that it must not."""
        from ....databases.postgresql import versions

        plan, context, target = self._plan, self._context, self._narrowing.target
        connection, counts = context.session.connection, context.part.counts
        if not seen.target:  # Nobody else has seen the table yet.
            seen.target, seen.target_rows = target.position(), counts.inserted
        earlier = self._earlier.target if self._earlier and self._found else None
        own, unwritten = versions.Moment.parse(earlier).own if earlier else [], set[Row]()
        is_shared = context.options.atomic or context.session.storage.held
        together = list(self._target.names.values()) if is_shared else [plan.name]
        # Emptying a dropped column also touches rows that were not compared just now.
        if counts.changed and not (plan.dropped or versions.has_side_effects(connection, together)):
            own += versions.own_transactions(connection)
        elif counts.changed and self._loaded and self._loaded.table != plan.name:
            unwritten = self._differing(self._loaded, _MOST_PENDING + 1, missing=False)
        seen.target = str(versions.Moment.parse(seen.target).knowing(own))
        return unwritten


def _parsed(text: str, type: ColumnType) -> object:
    with suppress(values.Unfit):
        return values.fit(text, type)
    return text
