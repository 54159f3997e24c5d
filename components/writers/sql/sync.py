"""One table's way from the source into the target."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace

import sqlalchemy as sa

from ....framework import Column, HeadraceError, Kind, Part, RunContext, Schema, Table
from ...databases import Session
from ...databases.portable import Name, Reference
from ...values import Unfit
from .apply import Apply
from .cursors import Cursor
from .intake import ROW_NUMBER, Intake
from .layout import Layout, lay_out, matched
from .ledger import Ledger, State
from .policy import Policy
from .rejects import Careful, Rejects


class Sync:
    """The rows and the bookkeeping commit together. A change of columns commits just before."""

    def __init__(
        self,
        session: Session,
        ledger: Ledger,
        run: RunContext,
        part: Part,
        policy: Policy,
        references: Sequence[Reference],
        later: Collection[Name],
    ) -> None:
        """`later` has the tables that the run has yet to write."""
        self._session, self._ledger, self._run, self._part = session, ledger, run, part
        self._policy, self._references, self._later = policy, references, later
        self._dry = run.options.dry_run
        self._undo = ExitStack()

    def write(self, table: Table, name: Name, careful: Careful | None, in_place: bool) -> bool:
        """Answer False if rows remain to be deleted after the later tables.

        `in_place` says that the source is this same database. Raises `Careful` where the bulk
        path met a bad row.
        """
        session = self._session
        if not self._dry:
            self._ledger.open()
        try:
            with nullcontext() if self._dry else session.exclusive(str(name)):
                done = self._write(table, name, careful, in_place)
            session.transfer.finish()
            session.connection.commit()
            return done
        except BaseException as error:
            with suppress(Exception):  # The first error is the one to report.
                session.connection.rollback()
                self._undo.close()
                session.connection.commit()
            if not careful and (isinstance(error, Unfit) or session.refusal(error)):
                raise Careful from error
            raise

    def _write(self, table: Table, name: Name, careful: Careful | None, in_place: bool) -> bool:
        session, run, policy, part = self._session, self._run, self._policy, self._part
        existing = session.catalog.columns(name)
        state = self._state(name, existing)
        if not table.schema.columns:  # An empty source may not know its columns.
            if not existing or (policy.on_missing == "keep" and not run.options.verify):
                return True
            own = tuple(column for column in existing if column.name != policy.mark_column)
            table = Table(Schema(table.name, own), lambda _: ())
        stored = {c.name: c for c in existing if c.name != policy.mark_column}
        stored |= matched(table.schema.names, existing)
        table = table.read_as(
            {n: replace(c.type, native="", dialect="") for n, c in stored.items()}
        )
        stretch = careful.stretch if careful else frozenset[str]()
        layout = lay_out(table.schema, name, existing, state, session, policy, stretch)
        self._check(table, layout)
        cursor = Cursor(table, layout, state.position, session, policy, run)
        part.notes += ["create the table"] if self._dry and not existing else layout.changes
        part.notes += [] if cursor.since is None else [f"read from {cursor.since}"]
        made = layout.added if existing else layout.whole
        after = State(created=layout.ours, columns=[*state.columns, *(c.name for c in made)])
        intake = Intake(table, layout, session, run, part, cursor.since)
        limit = float("inf") if run.options.verify else policy.max_rejected
        rejects = Rejects(layout, limit, run.job, stretch)
        apply = Apply(session, run, part, policy, layout, self._references, self._later)
        direct = layout.ours and session.storage.exact
        direct = direct and not (careful or self._dry or in_place or layout.changes)
        direct = direct and (not existing or (layout.key_is_exact and self._is_empty(name)))
        session.connection.commit()

        stage = None
        if direct:
            self._begin(layout, after)
            intake.in_bulk(name, fresh=not existing)
            part.counts.inserted = intake.loaded
            if not existing:
                session.storage.created(name, layout.key_names)
        else:
            stage = self._stage(layout, numbered=bool(careful))
            if careful:
                intake.with_care(stage, rejects)
            else:
                intake.in_bulk(stage, skip_equal=self._can_skip_equal(table, layout, cursor))
            apply.review(stage, intake, numbered=bool(careful))
            session.connection.commit()
            if self._dry:
                apply.preview()
            else:
                self._begin(layout, after)
                if not existing:
                    session.storage.created(name, layout.key_names)
                apply.write(rejects)

        counts = part.counts
        counts.rejected = rejects.count
        counts.unchanged = counts.read - counts.inserted - counts.updated - counts.rejected
        part.samples += [rejects.brief(row) for row in rejects.rows[: apply.samples]]
        if not self._dry:
            after.position = None if apply.postponed else cursor.reached
            if after != state or layout.changes:
                self._ledger.save(name, after)
            self._ledger.reject(name, rejects.rows, policy.keep_rejected, cursor.since is None)
            run.fence()
        session.connection.commit()
        self._undo.pop_all()
        if stage:
            session.storage.drop(stage)
        return not apply.postponed

    def _state(self, name: Name, existing: Sequence[Column]) -> State:
        """What we know of the table, after making sure that it may be written."""
        state = self._ledger.state(name) if existing else State()
        made, present = set(state.columns), {column.name for column in existing}
        # If half of what we made is gone, someone has put another table in its place.
        if state.created and 2 * len(made & present) <= len(made):
            state = State()
        if existing and not (state.created or self._policy.adopt or self._run.options.verify):
            raise HeadraceError(
                f"The target has a table {name} that job {self._run.job} did not create. To write "
                "to it, set adopt = true on the writer; or give the writer another schema."
            )
        return state.model_copy(update={"columns": [n for n in state.columns if n in present]})

    def _check(self, table: Table, layout: Layout) -> None:
        if not layout.key and table.schema.cursor:
            raise HeadraceError(f"{table.name} has a cursor but no key. Give it key = [...].")
        if not layout.key and not layout.ours and not self._run.options.verify:
            raise HeadraceError(
                f"{table.name} has no key, so it would replace all rows of {layout.name}, which "
                "this job did not create. Give it key = [...] in the reader."
            )
        if not (layout.ours or self._dry or self._session.catalog.has_transactions(layout.name)):
            raise HeadraceError(
                f"{layout.name} has no transactions, so a failure would leave it half written. "
                "Change its engine to InnoDB."
            )
        drift = replace(layout, added=[c for c in layout.added if c != layout.mark]).changes
        drift += [f"do without column {name}" for name in layout.gone]
        if drift and self._policy.on_drift == "fail":
            raise HeadraceError(
                f"The source's columns have changed: {layout.name} would have to "
                f'{"; ".join(drift)}. Change it by hand, or set on_drift = "evolve".'
            )

    def _is_empty(self, name: Name) -> bool:
        any_row = sa.select(sa.literal_column("1")).select_from(name.clause()).limit(1)
        return self._session.connection.scalar(any_row) is None

    def _can_skip_equal(self, table: Table, layout: Layout, cursor: Cursor) -> bool:
        return (
            self._session.transfer.reads_cheaply
            and layout.exists
            and layout.key_is_exact
            and not layout.changes
            and cursor.since is None
            # Finding the missing rows takes every key.
            and self._policy.on_missing == "keep"
            and not self._run.options.verify
            and tuple(link.source.name for link in layout.key) == table.schema.key != ()
            and all(link.source.type.kind is link.read_back.type.kind for link in layout.key)
            # SQLite gives such a bound as a number, which PostgreSQL would not compare.
            and all(link.source.type.kind is not Kind.BOOLEAN for link in layout.key)
        )

    def _stage(self, layout: Layout, numbered: bool) -> Name:
        storage = self._session.storage
        columns = layout.columns + (storage.declare([ROW_NUMBER], ()) if numbered else [])
        stage = storage.stage(layout.name, [replace(column, nullable=True) for column in columns])
        self._session.connection.commit()
        self._undo.callback(storage.drop, stage)
        return stage

    def _begin(self, layout: Layout, state: State) -> None:
        """Give the table its layout, and start the transaction that writes its rows."""
        session, storage, name = self._session, self._session.storage, layout.name
        session.begin_writing()
        if layout.exists and not layout.changes:
            return
        self._run.fence()
        # The claim comes first: where DDL commits, a crash must not leave a table that is nobody's.
        if not layout.exists:
            self._ledger.disown(name)
        self._ledger.save(name, state)
        if layout.exists:
            for column in layout.added:
                storage.add(name, column)
            if layout.altered:
                storage.alter(name, layout.altered)
        else:
            if name.schema:
                storage.create_schema(name.schema)
            storage.create(name, layout.whole, layout.key_names)
            if storage.transactional_ddl:
                return
            self._undo.callback(storage.drop, name)
        session.connection.commit()  # DDL locks readers out until then.
        session.begin_writing()
