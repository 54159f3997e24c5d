"""Whose table it is, and whose rows: what a job may write beside users and other jobs."""

import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches

import sqlalchemy as sa

from .....framework import HeadraceError
from ....databases.portable import Name
from ....values import text
from ..bookkeeping import Bookkeeping, Claim, SyncState
from ..options import Mode, SyncContext
from .plan import TablePlan

KEEP_APART = "Give each its own table (into, schema), its own rows (owns), or its own columns."


def claim_of(context: SyncContext, plan: TablePlan) -> Claim:
    options, key = context.options, plan.key_names
    is_replaced = not key and options.write_mode != "append" and options.on_missing != "keep"
    return Claim(
        owns={mapping.target.name: text(value) for mapping, value in plan.owned},
        columns=[name for name in plan.compared if name not in key] if key else [],
        keyed=bool(key),
        removes=options.removes_missing or is_replaced,
        history=options.table.history,
    )


def are_apart(one: Mapping[str, str], other: Mapping[str, str]) -> bool:
    """Whether no row can have both these values of `owns`, under any usual collation."""
    a, b = ({n.casefold(): v.casefold().rstrip() for n, v in own.items()} for own in (one, other))
    return any(b.get(name, value) != value for name, value in a.items())


def clash(one: Claim, other: Claim) -> str | None:
    """Return what two jobs would do to each other; None if their rows or columns are apart."""
    if are_apart(one.owns, other.owns):
        return None
    for a, b in (one, other), (other, one):
        if both := [name for name in a.columns if name in b.columns or name in b.owns]:
            return f"both write its column {both[0]}"
        if a.removes and not (a.keyed and b.columns):
            return "one removes the rows of the other"
    if one.history and other.history:
        return "both keep its history"
    only_add = one.keyed and other.keyed and not one.columns and not other.columns
    return "both add rows under the same keys" if only_add else None


def shared(name: Name | str, job: str, other: str, why: str) -> HeadraceError:
    return HeadraceError(
        f"Jobs {job} and {other} would write the same rows of {name}, and {why}. {KEEP_APART}"
    )


class Ownership:
    """`state` comes before the plan, `review` after it, and `save` with the commit."""

    def __init__(self, context: SyncContext, bookkeeping: Bookkeeping, name: Name) -> None:
        self._context, self._bookkeeping, self._name = context, bookkeeping, name
        self._run, self._options = context.run, context.options
        self.layout = context.session.catalog.layout(name)
        self.entries = bookkeeping.entries(name)
        """These two are as the table was when its turn began."""
        self._others: Mapping[str, SyncState] = {}
        self._displaced: list[str] = []

    def state(self, tables: Collection[Name]) -> SyncState:
        """Return the job's state for the table. Raise if it may neither write nor create it."""
        name, options, catalog = self._name, self._options, self._context.session.catalog
        present = [column.name for column in self.layout.columns]
        saved, others = self.entries.own, self.entries.others
        if not present:
            if options.adopt and not saved.created:
                self._refuse_misnamed(tables)
            return SyncState()
        state = saved.for_columns(present)
        self._others = {job: one.for_columns(present) for job, one in others.items()}
        maker = next((job for job, one in self._others.items() if one.created), None)
        if not (state.created or options.adopt or options.mode is Mode.VERIFY):
            raise HeadraceError(
                f"The target has a table {name} that job {self._run.job} did not create"
                f"{f', but job {maker}' if maker else ''}. To write to it, set adopt = true on "
                "the writer; or give the writer another schema."
            )
        if maker and maker not in self._run.others and not state.filled:  # It was renamed.
            made = self._others[maker]
            state = SyncState(created=True, columns=made.columns, filled=made.filled)
        if not options.row_security:
            self._context.refuse_hidden_rows(name)
        if not state.created and options.mode is Mode.WRITE and not catalog.has_transactions(name):
            raise HeadraceError(
                f"{name} has no transactions, so a failure would leave it half written. "
                "Change its engine to InnoDB."
            )
        return state

    def review(self, plan: TablePlan) -> None:
        """Raise if another job has these rows and columns. One that is gone gives them up."""
        if self._options.mode is Mode.VERIFY or plan.is_blank:
            return
        claim, run = claim_of(self._context, plan), self._run
        self._refuse_abandoning(plan, claim)
        for job, state in self._others.items():
            if state.displaced or not state.claim or not (why := clash(claim, state.claim)):
                continue
            # A job that comes back for its table was not renamed: it lives in another config.
            if (job in run.others or plan.state.displaced) and not run.options.force:
                raise HeadraceError(
                    f"{shared(plan.name, run.job, job, why)} If {job} writes them no longer, run "
                    f"{run.job} once with --force."
                )
            self._context.note(f"takes the table over from job {job}")
            self._displaced.append(job)
        plan.state = plan.state.model_copy(update={"claim": claim, "displaced": False})

    def refuse_others_loss(self, plan: TablePlan) -> None:
        """Raise before rows are removed that a part of a source says nothing about."""
        options, lost = self._options, self._context.part.counts.deleted
        is_declared = plan.ours or plan.owned or options.write_mode == "replace"
        if lost and plan.table.selective and not is_declared and not options.allow_deletes:
            raise HeadraceError(
                f'on_missing = "{options.on_missing}" would remove {lost:,} rows of {plan.name}, '
                "which may be someone else's: the job did not create the table, and reads only "
                "some of its source's rows. Mark the job's rows with owns = { ... }; or, if all "
                'rows are its own, set mode = "replace".'
            )

    def save(self, own: SyncState | None = None) -> None:
        """Save the job's `own` state if it has changed, and those of jobs that it displaces."""
        if own and not (self.layout.columns and own == self.entries.own):
            self._bookkeeping.save(self._name, own)
        for job in self._displaced:
            state = self._others[job].model_copy(update={"displaced": True, "position": None})
            self._bookkeeping.save(self._name, state, job)

    def _refuse_misnamed(self, tables: Collection[Name]) -> None:
        """With `adopt`, a table that is not there is more likely a typo than a new one."""
        name, options, catalog = self._name, self._options, self._context.session.catalog
        taken = {str(one) for one in tables} | self._bookkeeping.targets()
        names = {catalog.name(options.schema, one): one for one in catalog.tables(options.schema)}
        free = {_letters(one.table): one for one in names if str(one) not in taken}
        near = get_close_matches(_letters(name.table), free, 1, 0.6 if options.table.into else 0.85)
        if near or options.table.into:
            hint = f" Did you mean {names[free[near[0]]]}? Name it with into." if near else ""
            raise HeadraceError(
                f"The target has no table {name} to adopt.{hint} To have it created, set "
                f"adopt = false under the writer's tables.{self._context.part.name}."
            )

    def _refuse_abandoning(self, plan: TablePlan, claim: Claim) -> None:
        before, session = plan.state.claim, self._context.session
        if not before or before.owns == claim.owns or self._run.options.force:
            return
        table = plan.name.clause()
        rows = sa.select(sa.literal_column("1")).select_from(table).limit(1)
        if claim.owns and session.connection.scalar(rows) and not plan.has_rows(session):
            raise HeadraceError(
                f"owns has changed, and no row of {plan.name} has its new values, so the job would "
                "add all its rows again. Give its rows those values, or run it once with --force."
            )


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
