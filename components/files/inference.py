"""Finds how each column of a spool is spelled, from all of its values."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain

from ...framework import HeadraceError, Kind
from ..encodings.arrow_text import NOTHING, Array, holds, pc, strings
from .layout import Layout
from .spellings import Spelling, spellings
from .spool import Draft, Spool


@dataclass(frozen=True)
class Reading:
    """A way to read a column."""

    spelling: Spelling
    draft: Draft | None
    """The column in our own spelling. There is none if some values do not fit."""
    example: str = ""
    """A value that depends on what the spelling assumes. Whole numbers and 01/01 do not."""
    rival: "Reading | None" = None
    """The reading that assumes the opposite, if it suits the column as well."""


def cleaned(column: Array) -> Array:
    """Blanks around a number or date mean nothing, and "" is no value of theirs."""
    if holds(column, " \t") and not (trimmed := pc.ascii_trim_whitespace(column)).equals(column):
        column = trimmed
    if pc.min(pc.binary_length(column)).as_py() == 0:
        return pc.if_else(pc.equal(column, ""), NOTHING, column)
    return column


def infer(spool: Spool, layout: Layout, declared: Mapping[str, Kind]) -> dict[str, Reading]:
    """The reading of each column that is not text. Where two are possible, it asks."""

    def read(name: str) -> Reading | None:
        return _Column(spool, name).reading(layout, declared.get(name))

    with ThreadPoolExecutor(2) as pool:
        found = pool.map(read, spool.names)
        readings = {n: reading for n, reading in zip(spool.names, found, strict=True) if reading}
    habits = {r.spelling.assumes for r in readings.values() if r.example and not r.rival}
    points = not spool.continental and ("decimal", ",") not in habits
    for name, reading in readings.items():
        usual = points and reading.spelling.assumes == ("decimal", ".")
        if reading.rival and not (usual and "," not in reading.example):
            agreed = [r for r in (reading, reading.rival) if r.spelling.assumes in habits]
            if len(agreed) != 1:
                raise _question(name, reading.example, reading.spelling, reading.rival.spelling)
            readings[name] = agreed[0]
    return readings


def _question(name: str, value: str, *options: Spelling) -> HeadraceError:
    answers = []
    for spelling in options:
        setting, choice = spelling.assumes or ("", "")
        written = str(choice).lower() if isinstance(choice, bool) else f'"{choice}"'
        answers.append(f"{setting} = {written} for {spelling.read(strings([value]))[0]}")
    return HeadraceError(
        f"Column {name}: {value!r} can be read in two ways. Set {', or '.join(answers)}, "
        "or declare the column as text."
    )


class _Column:
    def __init__(self, spool: Spool, name: str) -> None:
        self._spool, self._name = spool, name
        heads = (part.drop_null()[:16] for part in self._parts())
        self._head: Array = next(filter(len, heads), strings([]))
        """A few values, which rule out most spellings cheaply."""
        self._odd: Array = strings([])
        """Later values that have ruled one out, and most likely do so for the next."""

    def reading(self, layout: Layout, declared: Kind | None) -> Reading | None:
        if self._name in self._spool.pointed:
            layout = layout.model_copy(update={"decimal": "."})
        if not (options := self._options(layout, declared)):
            return None
        for spelling in options:
            if (draft := self._draft(spelling)) is None:
                continue
            if not spelling.needs or any(holds(part, spelling.needs) for part in self._parts()):
                return self._challenged(Reading(spelling, draft), options)
        if declared:
            return self._challenged(Reading(min(options, key=self._misfits), None), options)
        self._explain(options)
        return None

    def _options(self, layout: Layout, declared: Kind | None) -> list[Spelling]:
        if declared:
            return spellings(layout, declared)
        if not len(self._head):
            return []
        if (kinds := self._spool.kinds.get(self._name)) is None:
            return spellings(layout)
        if kinds <= {Kind.INTEGER, Kind.DECIMAL}:
            return [spellings(layout, Kind.INTEGER)[0], *spellings(layout, Kind.DECIMAL)]
        return spellings(layout, *kinds) if len(kinds) == 1 else []

    def _parts(self) -> Iterator[Array]:
        return map(cleaned, self._spool.column(self._name))

    def _draft(self, spelling: Spelling) -> Draft | None:
        def respelled(part: Array) -> Array | None:
            read = spelling.read(part := cleaned(part))
            if read.null_count == part.null_count:
                return read
            self._odd = part.filter(read.is_null()).drop_null()[:16]
            return None

        if any(spelling.read(few).null_count for few in (self._head, self._odd) if len(few)):
            return None
        return self._spool.draft(self._name, respelled)

    def _misfits(self, spelling: Spelling) -> int:
        return sum(spelling.read(part).null_count - part.null_count for part in self._parts())

    def _challenged(self, best: Reading, options: list[Spelling]) -> Reading:
        """Look for the spelling with the opposite assumption, and a value on which they differ."""
        ours = best.spelling
        rivals = [
            s for s in options if s.kind is ours.kind and s.assumes not in (None, ours.assumes)
        ]
        if not ours.assumes or not rivals:
            return best
        theirs = rivals[-1]
        for part in chain([self._head], self._parts()):
            differing = pc.not_equal(ours.read(part), theirs.read(part).fill_null(""))
            if len(examples := part.filter(differing)):
                if best.draft is None:
                    draft, close = None, self._misfits(theirs) == self._misfits(ours)
                else:
                    close = (draft := self._draft(theirs)) is not None
                rival = Reading(theirs, draft) if close else None
                return replace(best, example=examples[0].as_py(), rival=rival)
        return best

    def _explain(self, options: list[Spelling]) -> None:
        """Say why a column is text, if most of its first values are something else."""
        near = min(options, key=lambda spelling: spelling.read(self._head).null_count)
        if near.read(self._head).null_count * 2 >= len(self._head):
            return
        for part in self._parts():
            if len(odd := part.filter(near.read(part).is_null()).drop_null()):
                if not (value := odd[0].as_py()).isdigit():  # A code with leading zeros.
                    shown = self._spool.run.secrets.hide(value)[:40]
                    self._spool.notes.append(
                        f"Column {self._name} is read as text, since {shown!r} is no {near.kind}. "
                        "Declare its type under columns, or list the value in nulls."
                    )
                return
