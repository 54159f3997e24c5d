"""Finds how each column of a spool is spelled: from its values, or as the type that it must be."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import pyarrow as pa

from ...framework import ColumnType, Kind
from ...framework.samples import masked
from ..encodings.arrow_text import Array, holds, pc, some, strings
from ..prefetch import overlapped
from .layout import Layout
from .spellings import (
    AS_IT_STANDS,
    CURRENCY,
    MOMENTS,
    NARROWER,
    NUMBERS,
    Spelling,
    cleaned,
    narrowed,
    spellings,
)
from .spool import Overlay, Spool


@dataclass(frozen=True)
class Reading:
    """A way to read a column."""

    spelling: Spelling = AS_IT_STANDS
    overlay: Overlay | None = field(default_factory=dict)
    """The column in our own spelling. There is none if some values do not fit."""
    example: str = ""
    """A value that depends on what the spelling assumes. Whole numbers and 01/01 do not."""
    rival: Spelling | None = None
    """The spelling that assumes the opposite, if it suits the column as well."""
    note: str = ""
    error: str = ""
    """Why the column cannot be read without a further setting."""


class Inference:
    """Goes through each column once, and again only where a target needs it read otherwise."""

    def __init__(self, spool: Spool, layout: Layout, declared: Mapping[str, ColumnType]) -> None:
        self._spool, self._layout = spool, layout

        def read(name: str) -> Reading:
            column = _SpooledColumn(spool, name, layout)
            return column.declared(declared[name].kind) if name in declared else column.inferred()

        self._found = dict(zip(spool.names, overlapped(read, spool.names), strict=True))
        sure = (r.spelling.assumes for r in self._found.values() if r.example and not r.rival)
        self._habits = set(filter(None, sure))
        for setting, choice in self._habits:
            if sum(other == setting for other, _ in self._habits) == 1:
                spool.detected[setting] = choice

    def reading(self, name: str, target: ColumnType | None, is_key: bool) -> Reading:
        """Return the column's reading, as close to the target's type as its values allow.

        Only a value that needs it makes an integer a decimal, or a date a timestamp.
        """
        reading, wanted = self._found.get(name, Reading()), target and target.kind
        if wanted in (Kind.TEXT, Kind.OTHER):
            return Reading()
        column = _SpooledColumn(self._spool, name, self._layout)
        if target and reading.spelling is AS_IT_STANDS:
            as_kind = column.stored if target.inferred_from else column.declared
            reading = as_kind(target.kind)
        if reading.rival:
            reading = self._decided(column, reading, reading.rival, wanted)
        if wanted and NARROWER.get(reading.spelling.kind) is wanted and not reading.error:
            narrow = narrowed(reading.spelling)
            if is_key or column.misfits(narrow) == column.misfits(reading.spelling):
                return column.read(narrow)
        return reading

    def _decided(
        self, column: "_SpooledColumn", reading: Reading, rival: Spelling, wanted: Kind | None
    ) -> Reading:
        """Let the other columns choose between two spellings, or else ask."""
        ours = reading.spelling
        agreed = [spelling for spelling in (ours, rival) if spelling.assumes in self._habits]
        if len(agreed) == 1:
            return reading if agreed[0] is ours else column.read(rival)
        # Between commas, 1.234 is a fraction as a rule, but not where whole numbers belong.
        usual = not self._spool.continental and not agreed and wanted is not Kind.INTEGER
        if usual and ours.assumes == ("decimal", ".") and "," not in reading.example:
            return reading
        return replace(reading, error=column.question(reading.example, ours, rival))


class _SpooledColumn:
    def __init__(self, spool: Spool, name: str, layout: Layout) -> None:
        self._spool, self._name = spool, name
        pointed = name in spool.pointed
        self._layout = layout.model_copy(update={"decimal": "."}) if pointed else layout
        heads = (part.drop_null()[:16] for part in self._parts())
        self._head: Array = next(filter(len, heads), strings([]))
        """A few values, which rule out most spellings cheaply."""
        self._odd: Array = strings([])
        """Later values that have ruled one out, and most likely do so for the next."""

    def inferred(self) -> Reading:
        """Return the spelling that fits every value and is safe to assume, or else text."""
        layout, kinds = self._layout, self._spool.kinds.get(self._name)
        if kinds is None:
            options = spellings(layout)
        elif kinds <= NUMBERS:
            options = [spellings(layout, Kind.INTEGER)[0], *spellings(layout, Kind.DECIMAL)]
        else:
            options = spellings(layout, *kinds) if len(kinds) == 1 else []
        if not options or not len(self._head):
            return Reading()
        return self._fitting(options) or Reading(note=self._why_text(options))

    def stored(self, kind: Kind) -> Reading:
        """Read for a column of the target. Nobody has said that 007 or $5 is a mere number."""
        family = next((kinds for kinds in (NUMBERS, MOMENTS) if kind in kinds), None)
        if not family:
            return self.declared(kind)
        options = [s for s in spellings(self._layout) if s.kind in family]
        options.sort(key=lambda spelling: spelling.kind is not kind)
        return self._fitting(options) or self._closest(options)

    def declared(self, kind: Kind) -> Reading:
        if not (options := spellings(self._layout, kind)):
            return Reading()
        reading = self._fitting(options) or self._closest(options)
        if kind in NUMBERS and reading.overlay != {} and len(signs := self._currencies()) > 1:
            error = f"Column {self._name} has amounts in {' and '.join(signs)}. Declare it as text."
            return replace(reading, error=error)
        return reading

    def read(self, spelling: Spelling) -> Reading:
        def respelled(part: Array) -> Array | None:
            if (read := spelling.read(part)).null_count > part.null_count:
                read = spelling.read(part := cleaned(part))
            if read.null_count == part.null_count:
                return read
            self._odd = part.filter(read.is_null()).drop_null()[:16]
            return None

        if any(spelling.read(few).null_count for few in (self._head, self._odd) if len(few)):
            return Reading(spelling, None)
        return Reading(spelling, self._spool.overlay(self._name, respelled))

    def misfits(self, spelling: Spelling) -> int:
        return sum(map(len, self._misfitting(spelling)))

    def question(self, value: str, *options: Spelling) -> str:
        settings = []
        for spelling in options:
            setting, choice = spelling.assumes or ("", "")
            written = str(choice).lower() if isinstance(choice, bool) else f'"{choice}"'
            meaning = self._shown(spelling.read(strings([value]))[0].as_py())
            settings.append(f"{setting} = {written} for {meaning}")
        return (
            f"Column {self._name}: {self._shown(value)!r} can be read in two ways. Set "
            f"{', or '.join(settings)}, or declare the column as text."
        )

    def _parts(self) -> Iterator[Array]:
        return map(cleaned, self._spool.column(self._name))

    def _misfitting(self, spelling: Spelling) -> Iterator[Array]:
        return (part.filter(spelling.read(part).is_null()).drop_null() for part in self._parts())

    def _fitting(self, options: Sequence[Spelling]) -> Reading | None:
        for spelling in options:
            if (reading := self.read(spelling)).overlay is None:
                continue
            if not spelling.needs or any(holds(part, spelling.needs) for part in self._parts()):
                return self._challenged(reading, options)
        return None

    def _closest(self, options: Sequence[Spelling]) -> Reading:
        """Return the spelling that fits most of the first values and of the unusual ones."""
        sample = self._head
        for odd in self._misfitting(_best(options, self._head)):
            if len(sample := pa.concat_arrays([sample, odd.unique()[:1000]])) > 1000:
                break
        return self._challenged(Reading(_best(options, sample), None), options, sample)

    def _challenged(
        self, best: Reading, options: Sequence[Spelling], sample: Array | None = None
    ) -> Reading:
        """Try the spelling with the opposite assumption, and find a value on which they differ."""
        ours = best.spelling
        rivals = [
            s for s in options if s.kind is ours.kind and s.assumes not in (None, ours.assumes)
        ]
        if not ours.assumes or not rivals:
            return best
        theirs = rivals[-1]
        # In a column that is spelled both ways, no value decides for the others.
        mixed = sample and some(pc.and_not(*(s.read(sample).is_valid() for s in (theirs, ours))))
        for part in chain([self._head], self._parts()):
            one, other = ours.read(part), theirs.read(part)
            decisive = part.filter(pc.and_not(one.is_valid(), other.is_valid()))
            if len(decisive) and not mixed:
                return replace(best, example=decisive[0].as_py(), rival=None)
            if not best.rival and len(ambiguous := part.filter(pc.not_equal(one, other))):
                best = replace(best, example=ambiguous[0].as_py(), rival=theirs)
        return best

    def _currencies(self) -> list[str]:
        found = (pc.extract_regex(part, f"(?P<sign>{CURRENCY})") for part in self._parts())
        signs = (part.drop_null().field(0).unique().to_pylist() for part in found)
        return sorted(set(chain.from_iterable(signs)))

    def _why_text(self, options: Sequence[Spelling]) -> str:
        """Return a note, if most of the column's first values are something else."""
        near = _best(options, self._head)
        if near.read(self._head).null_count * 2 >= len(self._head):
            return ""
        odd = next(filter(len, self._misfitting(near)), None)
        if odd is None or (value := odd[0].as_py()).isdigit():  # A code with leading zeros.
            return ""
        return (
            f"Column {self._name} is read as text, since {self._shown(value)!r} is no {near.kind}. "
            "Declare its type under columns, or list the value in nulls."
        )

    def _shown(self, value: str) -> str | None:
        return masked(self._name, value, self._spool.run.secrets, 40)


def _best(options: Sequence[Spelling], values: Array) -> Spelling:
    possible = (s for s in options if not s.needs or holds(values, s.needs))
    return min(possible, key=lambda spelling: spelling.read(values).null_count)
