"""Names the rows that the target will not take, or sets them aside."""

from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from math import inf

from ....framework import HeadraceError, Row, Sample
from ....framework.samples import masked, masked_sample, without_values
from ....framework.secrets import Secrets
from ...databases import Session
from ...databases.portable import ColumnMapping
from ...values import Unfit, text
from .advice import advice
from .options import Repeat, SyncContext
from .plan import TablePlan

Texts = dict[str, str | None]


class Rejects:
    """A table's bad rows. One more than `max_rejected` fails the table."""

    def __init__(self, context: SyncContext, plan: TablePlan, stretched: set[str]) -> None:
        """A column that has to widen for a value is added to `stretched`."""
        self._plan, self._stretched, self._options = plan, stretched, context.options
        self._job, self._secrets = context.run.job, context.run.secrets
        self.rows: list[tuple[object, Sample]] = []
        """Each after what identifies it from run to run."""
        self.count = 0
        self.unreadable = 0
        """How many of them the source could not part into columns."""
        self.hides_keys = False
        """Whether one of them may stand for any row of the target."""

    @property
    def room(self) -> float:
        return self._options.max_rejected - self.count

    def add(self, row: Row, culprit: ColumnMapping | None, why: str) -> None:
        """`why` follows the `culprit`'s value in a sentence, or else is a sentence itself."""
        plan = self._plan
        if culprit and culprit.source.name in plan.stretchable:
            self._stretched.add(culprit.source.name)
            raise Repeat
        texts = texts_of(plan.mappings, row)
        key = {mapping.source.name: texts[mapping.source.name] for mapping in plan.key}
        reason, value = self._without_secrets(why, texts), None
        if culprit:
            name, value = culprit.source.name, row[plan.mappings.index(culprit)]
            shown = "NULL" if value is None else repr(masked(name, texts[name], self._secrets, 60))
            reason = f"column {culprit.target.name} ({culprit.target.type}): {shown} {reason}"
            is_misspelled = value is not None and bool(culprit.source.type.inferred_from)
            self.hides_keys |= is_misspelled and culprit in plan.key
        sample = Sample(action="reject", key=key, after=texts, reason=reason)
        where = f"key {spelled(key, self._secrets)}" if key else "a row"
        self._keep(key or texts, sample, f"{where}, {reason}. {advice(plan, culprit, value, why)}")

    def add_unreadable(self, reason: str) -> None:
        self.unreadable, self.hides_keys = self.unreadable + 1, True
        reason = self._secrets.hide(reason).rstrip(".")
        self._keep(reason, Sample(action="reject", reason=reason), f"{reason}. Correct the row")

    def samples(self) -> list[Sample]:
        """A few for the run's record, which should not grow with the rows."""
        few = islice(self.rows, self._options.samples)
        return [masked_sample(sample, self._secrets) for _, sample in few]

    def _keep(self, identity: object, sample: Sample, problem: str) -> None:
        self.count, limit = self.count + 1, self._options.max_rejected
        if self.count > limit:
            fix = f"raise max_rejected from {limit}" if limit else "set max_rejected"
            raise HeadraceError(
                f"Job {self._job}, table {self._plan.name}, {problem}, or {fix} to load the rest."
            )
        if limit < inf or len(self.rows) < self._options.samples:
            self.rows.append((identity, masked_sample(sample, self._secrets, limit=None)))

    def _without_secrets(self, message: str, row: Texts) -> str:
        """A database may quote any of the row's values, and a trigger in any way that it likes."""
        message = without_values(message).rstrip(".")
        for name, value in row.items():
            if value and len(value) > 3 and masked(name, value, self._secrets) == "***":
                message = message.replace(value, "***")
        return self._secrets.hide(message)


def texts_of(mappings: Sequence[ColumnMapping], row: Row) -> Texts:
    """A row's values by the source's names, not yet masked."""
    pairs = zip(mappings, row, strict=False)
    return {mapping.source.name: None if v is None else text(v) for mapping, v in pairs}


def spelled(key: Mapping[str, str | None], secrets: Secrets) -> str:
    """A key for a message."""
    shown = ((name, masked(name, value, secrets)) for name, value in key.items())
    return ", ".join(f"{name}={'NULL' if value is None else value}" for name, value in shown)


def refusal(session: Session, write: Callable[[], object], keep: bool = True) -> str | None:
    """Try a write. If its values are refused, undo it and return why."""
    try:
        with session.savepoint(keep):
            write()
    except Unfit as error:
        return str(error)
    except Exception as error:
        if not session.refusal(error):
            raise
        return f"is refused: {session.message(error)}"
    return None
