"""Pairs a column of the source with one of the target."""

from dataclasses import dataclass, replace

from ....framework import Column, ColumnType, Kind


@dataclass(frozen=True)
class ColumnMapping:
    """One column's way from the source into the target."""

    source: Column
    target: Column
    lossless: bool
    """Whether the target takes each value of the source's type exactly, or refuses it."""
    made_for: Kind | None = None
    """The kind of values that the target's column was made for, which its type may not show."""

    @property
    def carried(self) -> ColumnType:
        """The type that values have on the way."""
        source, target = self.source.type, self.target.type
        if self.lossless:
            return target if source.kind is target.kind else source
        if source.inferred_from and self.made_for not in (None, target.kind):
            return ColumnType(self.made_for)
        return target

    @property
    def read_back(self) -> Column:
        """The target's column, such that its lines are spelled as the source's are."""
        zoned = (self.carried.kind, self.target.type.kind) == (Kind.INSTANT, Kind.TIMESTAMP)
        kind = Kind.INSTANT if zoned else self.target.type.kind
        return replace(self.target, type=replace(self.target.type, kind=kind))
