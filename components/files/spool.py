"""Holds a source's rows on disk, so that it is fetched once and its types are known in full."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from copy import copy
from dataclasses import dataclass
from tempfile import TemporaryFile
from threading import Lock
from typing import Self

import pyarrow as pa

from ...framework import ColumnType, HeadraceError, Kind, RunContext
from ..encodings.arrow_text import NOTHING, Array, pc, strings

MAX_COLUMNS = 4000
_PAGE_BYTES = 3 << 20

Extent = tuple[int, int, bool]
"""An offset in the file, a size, and whether what stands there is `Listed`."""
Draft = dict[int, Extent]
"""Other values for a column, by page."""


@dataclass(frozen=True)
class Listed:
    """A column of JSON numbers or booleans, with commas. The thread that uses it parts them."""

    text: bytes
    rows: int = 0

    def __len__(self) -> int:
        return self.rows

    def get_total_buffer_size(self) -> int:
        return len(self.text) + 4 * self.rows


def parted(column: Array | Listed) -> Array:
    if not isinstance(column, Listed):
        return column
    values = pc.split_pattern(strings([column.text]), ",").flatten()
    return pc.if_else(pc.equal(values, "null"), NOTHING, values) if b"n" in column.text else values


class Spool:
    """Columns of text in a temporary file that lasts as long as the run.

    A column may first appear in any batch, and is NULL wherever it is missing.
    """

    def __init__(self, run: RunContext, columns: Mapping[str, str] | None = None) -> None:
        self.run = run
        self.declared = {name: ColumnType.parse(text) for name, text in (columns or {}).items()}
        """The types that the config gives, under names that match in any case."""
        self.rows = 0
        self.names: dict[str, None] = {}
        self.kinds: dict[str, set[Kind]] = {}
        """What the source called a column's values, if its format tells text from numbers."""
        self.types: dict[str, ColumnType] = {}
        """The types that the source states, if its format has a schema."""
        self.pointed: set[str] = set()
        """The columns in which a program wrote numbers: with a point, whatever the layout says."""
        self.continental = False
        """The source hints that 1.234 may be a thousand and more, as semicolons do."""
        self.notes: list[str] = []
        self._file = run.resources.enter_context(TemporaryFile())  # noqa: SIM115
        self._lock = Lock()
        self._pages: list[tuple[int, dict[str, Extent]]] = []
        self._waiting: list[tuple[int, Mapping[str, Array]]] = []
        self._waiting_bytes = 0

    def declared_as(self, kind: Kind) -> set[str]:
        """The names, in lower case, of the columns that the config gives this kind."""
        return {name.casefold() for name, type in self.declared.items() if type.kind is kind}

    def append(self, columns: Mapping[str, Array]) -> None:
        self.run.checkpoint()
        self.names.update(dict.fromkeys(columns))
        refuse_too_many(self.names)
        if count := len(next(iter(columns.values()), ())):
            self.rows += count
            self._waiting.append((count, columns))
            self._waiting_bytes += sum(
                column.get_total_buffer_size() for column in columns.values()
            )
        if self._waiting_bytes >= _PAGE_BYTES or len(self._waiting) >= 200:
            self.flush()

    def flush(self) -> None:
        """Call after the last `append`."""
        extents = {}
        for name in {name for _, columns in self._waiting for name in columns}:
            pieces = [columns.get(name) or _nulls(count) for count, columns in self._waiting]
            if all(isinstance(piece, Listed) for piece in pieces):
                extents[name] = self._store(Listed(b",".join(piece.text for piece in pieces)))
            else:
                arrays = list(map(parted, pieces))
                extents[name] = self._store(pa.concat_arrays(arrays) if arrays[1:] else arrays[0])
        if extents:
            self._pages.append((sum(count for count, _ in self._waiting), extents))
        self._waiting, self._waiting_bytes = [], 0

    def snapshot(self) -> Self:
        """The pages so far, with what is known of them. What either is told, the other is not."""
        twin = copy(self)
        twin._pages = [(count, dict(extents)) for count, extents in list(self._pages)]
        twin.names, twin.types, twin.notes = dict(self.names), dict(self.types), list(self.notes)
        twin.kinds = {name: set(kinds) for name, kinds in dict(self.kinds).items()}
        twin.pointed = set(self.pointed)
        return twin

    @property
    def page_count(self) -> int:
        return len(self._pages)

    def page(self, index: int, names: Sequence[str]) -> list[Array]:
        """Several threads may read at once, also while one appends."""
        self.run.checkpoint()
        count, extents = self._pages[index]
        return [self._load(*extents[n]) if n in extents else _nulls(count) for n in names]

    def pages(self, names: Sequence[str]) -> Iterator[list[Array]]:
        return (self.page(index, names) for index in range(self.page_count))

    def column(self, name: str) -> Iterator[Array]:
        return (column for (column,) in self.pages([name]))

    def draft(self, name: str, change: Callable[[Array], Array | None]) -> Draft | None:
        """Store a changed column beside the present one. Gives up if `change` answers None."""
        draft = {}
        for index, part in enumerate(self.column(name)):
            if (changed := change(part)) is None:
                return None
            if changed is not part:
                draft[index] = self._store(changed)
        return draft

    def adopt(self, name: str, draft: Draft) -> None:
        for index, extent in draft.items():
            self._pages[index][1][name] = extent

    def _store(self, column: Array) -> Extent:
        listed = isinstance(column, Listed)
        stored = column.text if listed else pa.record_batch([column], _SCHEMA).serialize()
        with self._lock:
            offset = self._file.seek(0, os.SEEK_END)
            return offset, self._file.write(stored), listed

    def _load(self, offset: int, size: int, listed: bool) -> Array:
        with self._lock:
            self._file.seek(offset)
            stored = self._file.read(size)
        if listed:
            return parted(Listed(stored))
        return pa.ipc.read_record_batch(pa.py_buffer(stored), _SCHEMA).column(0)


_SCHEMA = pa.schema([("text", pa.string())])


def _nulls(count: int) -> Array:
    return pa.nulls(count, pa.string())


def refuse_too_many(columns: Sized) -> None:
    if len(columns) > MAX_COLUMNS:
        raise HeadraceError(
            f"There are more than {MAX_COLUMNS:,} columns. If an object's keys are data, keep it "
            'whole with columns = { its_name = "json" }.'
        )
