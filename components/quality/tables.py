"""Tables and sets of rows, as the tasks' statements use them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import sqlalchemy as sa

from ...framework import Column, HeadraceError
from ...framework.columns import find_column
from ...framework.errors import choices
from ..databases.portable import Name
from ..databases.portable.repairs import Query, Sql


def expression(sql: str | None) -> Sql:
    """Return SQL from the config, in which a colon or a percent sign is only text. None is true."""
    # The line break ends any comment.
    return sa.literal_column(f"({sql}\n)") if sql else sa.true()


def subquery(sql: str, columns: Iterable[str], name: str) -> sa.Subquery:
    """Return a query from the config, as a table."""
    text = sa.text(sql.strip().rstrip(";").replace(":", r"\:") + "\n")
    return text.columns(*map(sa.column, columns)).subquery(name)


def all_set(columns: Iterable[Sql]) -> Sql:
    return sa.and_(*(column.is_not(None) for column in columns))


@dataclass(frozen=True, eq=False)
class UserTable:
    name: Name
    columns: dict[str, Column]
    key: tuple[str, ...]
    """Empty if it has none."""
    clause: Any

    def __str__(self) -> str:
        return str(self.name)

    def __getitem__(self, name: str) -> Sql:
        return self.clause.c[self.column(name).name]

    def column(self, name: str) -> Column:
        if (found := find_column(name, self.columns)) is None:
            raise HeadraceError(f"{self} has no column {name}. {choices(name, self.columns)}")
        return self.columns[found]

    def names(self, names: Iterable[str]) -> tuple[str, ...]:
        """Return the names as the table spells them."""
        return tuple(self.column(name).name for name in names)

    def pick(self, names: Iterable[str]) -> list[Sql]:
        return [self[name] for name in names]

    def named(self, names: Iterable[str]) -> dict[str, Sql]:
        return {name: self[name] for name in names}

    def key_columns(self) -> list[Sql]:
        if not self.key:
            raise HeadraceError(
                f'{self} has no primary key. Name the columns that identify a row: key = ["..."].'
            )
        return self.pick(self.key)

    def ambiguous_key(self) -> HeadraceError:
        return HeadraceError(
            f"Refused: ({', '.join(self.key)}) does not identify one row of {self}. "
            "Give a key that does."
        )

    def rows(self, *conditions: Sql) -> Query:
        """Return a query that is good for counting them."""
        one = sa.literal_column("1").label("_one")
        return sa.select(one).select_from(self.clause).where(*conditions)

    def has(self, *conditions: Sql) -> Sql:
        """Whether any row meets the conditions, whose other tables are the outer statement's."""
        return sa.exists(1).where(*conditions).correlate_except(self.clause)

    def alias(self, name: str) -> Self:
        return replace(self, clause=self.name.clause(*self.columns).alias(name))


@dataclass(frozen=True)
class RowSet:
    """Some rows of a table of ours, whose first column only serves to pick them."""

    clause: sa.TableClause
    where: Sql
    size: int

    @property
    def table(self) -> Name:
        return Name(self.clause.schema, self.clause.name)

    @property
    def columns(self) -> Sequence[Sql]:
        return list(self.clause.c)[1:]

    def select(self, columns: Iterable[Sql] | None = None) -> Query:
        return sa.select(*(self.columns if columns is None else columns)).where(self.where)


@dataclass(frozen=True)
class Worklist(RowSet):
    """Numbered rows in a temporary table: mostly the keys of the rows at fault, in order."""

    numbers: range

    @classmethod
    def of(cls, clause: sa.TableClause, numbers: range, most: int) -> Self:
        # A server may skip numbers, so the size of a slice is an upper bound.
        where = clause.c[0].between(numbers.start, numbers.stop - 1)
        return cls(clause, where, min(len(numbers), most), numbers)

    def part(self, numbers: Sequence[int]) -> Self:
        return self.of(self.clause, range(numbers[0], numbers[-1] + 1), self.size)

    def slices(self, size: int) -> Iterator[Self]:
        for start in range(0, len(self.numbers), size):
            yield self.part(self.numbers[start : start + size])
