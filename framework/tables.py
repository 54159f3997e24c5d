"""Lazy tables: what a reader returns, a transform reshapes, and a writer pulls pages from."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import repeat
from operator import itemgetter
from typing import Any

from .changes import Changes
from .columns import Column, ColumnType
from .drops import SourceFile
from .errors import HeadraceError, choices
from .fetched import Fetched

Row = tuple[Any, ...]

ROWS = "rows"
"""The encoding that every table offers: a list of tuples, with values as `Kind` describes."""


def matches(name: str, pattern: str) -> bool:
    """Whether a table's name matches one from the config: in any case, with * and ?."""
    return fnmatchcase(name.casefold(), pattern.casefold().replace("[", "[[]"))


@dataclass(frozen=True)
class Schema:
    name: str
    columns: tuple[Column, ...]
    key: tuple[str, ...] = ()
    cursor: str | None = None
    """A column that rises whenever a row changes."""
    parents: tuple[str, ...] = ()
    """The tables that this one refers to."""

    def __post_init__(self) -> None:
        names = self.names
        if twice := sorted({name for name in names if names.count(name) > 1}):
            raise HeadraceError(f"{self.name} has two columns named {twice[0]}. Rename one.")
        for name in (*self.key, *([self.cursor] if self.cursor else [])):
            self.column(name)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    def column(self, name: str) -> Column:
        for column in self.columns:
            if column.name == name:
                return column
        raise HeadraceError(f"{self.name} has no column {name}. {choices(name, self.names)}")


@dataclass(frozen=True)
class Index:
    columns: tuple[str, ...]
    unique: bool = False
    name: str = ""
    plain: bool = True
    """False if it has an expression, a condition or a method that only its own database knows."""


@dataclass(frozen=True)
class Pull:
    """What a writer asks of a table."""

    encodings: tuple[str, ...] = ()
    """The bulk encodings that it accepts, best first. Plain rows are always accepted."""
    since: Any = None
    """Only rows whose cursor is at least this, or NULL, are needed."""
    columns: tuple[str, ...] | None = None
    """Only these columns, in this order."""
    at_once: bool = False
    """No spans are needed, so one statement may read all, if that keeps no change waiting."""
    snapshot: bool = False
    """The rows should be those of one instant, since any that is not among them is removed."""
    reject: Callable[[str], None] | None = None
    """Takes the reason for each row that has no columns to part into. Without it, one raises."""
    keys: Sequence[Row] | None = None
    """Only the rows with these values of `Changes.key`. A table with `changes` must honour it."""
    span: tuple[Row | None, Row | None] | None = None
    """Only the rows after one key and up to another. A table that sets `Page.span` honours it."""
    digests: dict[tuple[Row | None, Row | None], str] | None = None
    """A source that can tell a span's digest without sending its rows notes it here.

    It does so for each span that it reads, and for each that is listed already. Such a span is
    listed with what its earlier digest has before a colon, which tells how that was made.
    """
    highest: bool = False
    """Only the row with the highest key is needed."""


@dataclass(frozen=True)
class Page:
    """Some rows of a table. Their number and their bytes are both bounded."""

    data: Any
    """A list with an item per row; for some bulk encodings, another object with a length."""
    encoding: str = ROWS
    span: tuple[Row | None, Row | None] | None = None
    """Set where the key is known to be unique: the rows lie after one key and up to another."""

    def __len__(self) -> int:
        return len(self.data)


@dataclass(frozen=True)
class Table:
    """A schema, and a way to read the rows. It can be read more than once.

    To derive a table, give `through` a function that returns `dataclasses.replace(table, ...)`.
    That keeps all that the function does not change.
    """

    schema: Schema
    source: Callable[[Pull], Iterable[Page]]
    """Yields the pages. It must honour `Pull.columns`, and may ignore the rest."""
    expected: int | None = None
    """About how many rows there are."""
    origin: str = ""
    """Says where the rows come from. When it changes, a saved cursor no longer applies."""
    newest: Callable[[], Row | None] | None = None
    """Returns the highest cursor value, followed by the key of a row that has it."""
    complete: bool | None = None
    """True for all the rows that there are, False for one day's, None if nothing says which."""
    withheld: tuple[str, ...] = ()
    """The columns that were dropped on purpose, whose values a target should not keep either."""
    selective: bool = False
    """Whether a query or a condition has picked its rows from more."""
    files: tuple[SourceFile, ...] = ()
    """The files of a drop folder that these rows are from. They are never all that there are."""
    indexes: Callable[[], Sequence[Index]] | None = None
    """Returns the source's indexes beside the primary key."""
    changes: Changes | None = None
    """Finds the keys whose rows have changed. A new `source` ends that, but for `row_wise`."""
    fetched: Fetched | None = None
    """Set if the rows were fetched from a cursor value beforehand, and may be only some."""
    covers: Table | None = None
    """Values of some columns, such as a parent's key, for which it has every row that there is."""
    _reread: Callable[[Mapping[str, ColumnType]], Table] | None = field(
        default=None, init=False, repr=False, compare=False
    )
    """A copy does not inherit this, or reading it again would skip what made the copy differ."""

    @property
    def name(self) -> str:
        return self.schema.name

    def pages(self, pull: Pull | None = None) -> Iterator[Page]:
        yield from self.source(pull or Pull())

    def rereadable(self, reread: Callable[[Mapping[str, ColumnType]], Table]) -> Table:
        """For a reader that infers types: `reread` takes other types, by `inferred_from`."""

        def again(types: Mapping[str, ColumnType]) -> Table:
            return reread(types).rereadable(lambda more: reread({**types, **more}))

        table = replace(self)
        object.__setattr__(table, "_reread", again)
        return table

    def read_as(self, types: Mapping[str, ColumnType], declared: bool = False) -> Table:
        """Return the table with these types in place of inferred ones, by column name.

        A value that is not of its column's type then comes as text, in a plain row. The types
        still count as inferred, unless the user has `declared` them. Names that the table lacks
        are passed on too: a reader may know them for fields that are empty today.
        """
        fields = {
            field: replace(types[column.name], inferred_from="" if declared else field)
            for column in self.schema.columns
            if (field := column.type.inferred_from) and column.name in types
        }
        if not self._reread:
            return self
        absent = {name: type for name, type in types.items() if name not in self.schema.names}
        return self._reread(absent | fields) if absent or fields else self

    def through(self, transform: Callable[[Table], Table]) -> Table:
        """Apply a transform, such that `read_as` still reaches the source."""
        table, reread = transform(self), self._reread
        if self.fetched or self.covers:  # No transform may lose these.
            fetched = self.fetched and self.fetched.through(transform)
            table = replace(table, fetched=fetched, covers=table.covers or self.covers)
        if not reread:
            return table
        return table.rereadable(lambda types: reread(types).through(transform))

    def row_wise(self, derived: Table, settings: str, doubt: str = "") -> Table:
        """Return a table derived from this one, such that changes are still found.

        Each of its rows must depend only on `settings` and on the row here with the same key.
        `doubt` says why that cannot be proved, as for a function of the user's.
        """
        changes = self.changes
        if not changes or changes.source is not self.source or changes.key != self.schema.key:
            return derived
        changes = replace(
            changes,
            key=derived.schema.key,
            source=derived.source,
            shaping=f"{changes.shaping} {settings}",
            doubt=changes.doubt or doubt,
        )
        return replace(derived, changes=changes)

    def records(self) -> Iterator[dict[str, Any]]:
        """Every row, as a dict."""
        names = self.schema.names
        return (dict(zip(names, row, strict=True)) for page in self.pages() for row in page.data)

    @classmethod
    def of(cls, name: str, records: Iterable[Mapping[str, Any]], key: Sequence[str] = ()) -> Table:
        """A table held in memory, with the types that its values have."""
        held = list(records)
        names = dict.fromkeys(column for record in held for column in record)
        columns = tuple(Column(n, ColumnType.of(record.get(n) for record in held)) for n in names)
        schema = Schema(name, columns, tuple(key) if held else ())

        def source(pull: Pull) -> Iterator[Page]:
            wanted = pull.columns or schema.names
            for start in range(0, len(held), 10_000):
                yield Page([tuple(map(r.get, wanted)) for r in held[start : start + 10_000]])

        return cls(schema, source, expected=len(held))

    def map(
        self, change: Callable[[dict[str, Any]], Mapping[str, Any] | None], /, **types: str
    ) -> Table:
        """Pass each row through a function, which returns the new row, or None to leave it out.

        `types` declares the columns that it adds or converts: `table.map(f, total="decimal")`.
        """
        declared = {name: Column(name, ColumnType.parse(text)) for name, text in types.items()}
        columns = {column.name: column for column in self.schema.columns} | declared
        names = self.schema.names
        cursor = None if self.schema.cursor in types else self.schema.cursor

        def mismatch(name: str) -> HeadraceError:
            return HeadraceError(
                f"The transform of {self.name} added or lost the column {name}. Declare a new "
                f'one with table.map(change, {name}="text"); drop one with `columns`.'
            )

        def keeps_keys(old: list[Row], new: list[Row], wanted: list[str]) -> bool:
            key = self.schema.key
            if not key or not set(key) <= set(wanted) - set(types):
                return False
            before, after = (itemgetter(*map(order.index, key)) for order in (names, wanted))
            remaining = map(before, old)  # In order, though some may have been left out.
            return all(one in remaining for one in map(after, new))

        def source(pull: Pull) -> Iterator[Page]:
            wanted = list(pull.columns or columns)
            pick = itemgetter(*wanted) if len(wanted) > 1 else lambda record: (record[wanted[0]],)
            for page in self.pages(replace(pull, encodings=(), columns=None)):
                rows = []
                for given in map(dict, map(zip, repeat(names), page.data)):
                    # Called here, since map() would take a stray StopIteration for the page's end.
                    if (record := change(given)) is None:
                        continue
                    if len(record) != len(columns):
                        raise mismatch(min(record.keys() ^ columns.keys()))
                    try:
                        rows.append(pick(record))
                    except KeyError as error:
                        raise mismatch(error.args[0]) from None
                unique = page.span and keeps_keys(page.data, rows, wanted)
                yield Page(rows, span=page.span if unique else None)

        schema = replace(self.schema, columns=tuple(columns.values()), cursor=cursor)
        return replace(self, schema=schema, source=source)
