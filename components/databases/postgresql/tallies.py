"""Compares two tables' keys without sending them: by count and hash, in some thousand buckets."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import sqlalchemy as sa

from ....framework import Column, ColumnType, Kind, Row
from ...encodings.copy_text import COPY_TEXT
from ..portable import Expression
from ..portable.storage import Declared
from ..records import TableRecord
from .versions import quoted

_INDEXED = """EXISTS (
    SELECT FROM pg_index JOIN pg_class c ON c.oid = indrelid
    JOIN pg_attribute ON (attrelid, attnum) = (indrelid, indkey[0])
    WHERE indrelid = to_regclass(:table) AND attname = :column
      AND indisunique AND indisvalid AND indpred IS NULL AND (relkind = 'p' OR NOT relhassubclass)
)"""
_BUCKET = Column("_headrace_bucket", ColumnType(Kind.INTEGER))


class Tally(NamedTuple):
    buckets: dict[int, tuple[int, int]]
    """How many keys each has, and the XOR of their hashes."""
    changed: dict[int, int]
    """For each that has changed rows, a bit for every 64th of it that has any."""
    rows: int

    @property
    def fewest_changed(self) -> int:
        return sum(bits.bit_count() for bits in self.changed.values())


@dataclass(frozen=True)
class Buckets:
    """Ranges of the key where it starts with dense numbers, and else ranges of its hash.

    An index finds the keys of the former, where the latter take another scan.
    """

    count: int
    shift: int
    """A range has 2 ** shift numbers."""
    is_indexed: bool

    @classmethod
    def of(cls, rows: int, ends: Collection[tuple[int, int] | None]) -> Self:
        """For tables of about so many rows, given `ends_of` each."""
        bits = min(max((rows // 128).bit_length(), 5), 16)
        if all(ends):
            known = [end for both in ends for end in both or ()]
            width = max(known) - min(known) + 1
            if rows // 16 <= width <= rows * 16:
                return cls(2**bits, (width >> bits).bit_length(), True)
        return cls(2**bits, 64 - bits, False)

    def tally(self, record: TableRecord, changed: Expression) -> Tally:
        """One scan of the table."""
        within = self._place(record).op("&")(_number(2**self.shift - 1))
        part = sa.cast(within.op(">>")(_number(self._part_shift)), sa.Integer)
        bit = sa.case((changed, sa.cast(_number(1), sa.BigInteger).op("<<")(part)))
        columns = (
            self._bucket(record).label("bucket"),
            _hash(record).label("hash"),
            bit.label("bit"),
        )
        # Without the offset, the planner would expect a bucket for each key, and spill to disk.
        rows = record.select.with_only_columns(*columns).offset(_number(0)).subquery()
        sums = sa.func.count(), sa.func.bit_xor(rows.c.hash), sa.func.bit_or(rows.c.bit)
        with record.session() as session:
            query = sa.select(rows.c.bucket, *sums).group_by(rows.c.bucket)
            found = session.connection.execute(query).all()
        return Tally(
            {bucket: (count, xor) for bucket, count, xor, _ in found},
            {bucket: bits % 2**64 for bucket, _, _, bits in found if bits},
            sum(count for _, count, _, _ in found),
        )

    def changed(self, record: TableRecord, tally: Tally, test: Expression, limit: int) -> set[Row]:
        """The keys that a tally has seen as changed, up to one more than `limit`."""
        if not tally.changed:
            return set()
        starts = [
            (bucket << self.shift) + (part << self._part_shift)
            for bucket, bits in tally.changed.items()
            for part in _set_bits(bits)
        ]
        keys = record.select.where(test)
        if self._index_pays(len(starts), self._part_shift):
            keys = _in_ranges(keys, starts, self._part_shift)
        return record.keys(keys.limit(limit + 1))

    def by_hash(self, record: TableRecord, wanted: Mapping[int, int]) -> dict[int, Row]:
        """For each of some buckets, the key that has the given hash, if it has such a key."""
        if not wanted:
            return {}
        keys = record.select.add_columns(self._bucket(record).label(_BUCKET.name))
        keys = keys.where(_hash(record) == sa.any_(_numbers(wanted.values())))
        if self._index_pays(len(wanted), self.shift):
            keys = _in_ranges(keys, [n << self.shift for n in wanted], self.shift)
        with record.session() as session:
            pages = session.transfer.read(keys, [*record.key, _BUCKET])
            return {row[-1]: row[:-1] for page in pages for row in page.data}

    def listed(self, record: TableRecord, wanted: Collection[int]) -> set[bytes]:
        """The keys in some of the buckets, as lines."""
        if self._index_pays(len(wanted), self.shift):
            keys = _in_ranges(record.select, [n << self.shift for n in wanted], self.shift)
        else:
            keys = record.select.where(self._bucket(record) == sa.any_(_numbers(wanted)))
        with record.session() as session:
            pages = session.transfer.read(keys, record.key, [COPY_TEXT])
            return set[bytes]().union(*(page.data for page in pages))

    @property
    def _part_shift(self) -> int:
        return max(self.shift - 6, 0)

    def _place(self, record: TableRecord) -> Expression:
        return sa.cast(record.table.c[0], sa.BigInteger) if self.is_indexed else _hash(record)

    def _bucket(self, record: TableRecord) -> Expression:
        return self._place(record).op(">>")(_number(self.shift))

    def _index_pays(self, ranges: int, shift: int) -> bool:
        """A look into it costs an eighth of a bucket's rows, and each row four times a scan's."""
        return self.is_indexed and 4 * ranges * (1 / 8 + 2 ** (shift - self.shift)) <= self.count


def ends_of(record: TableRecord) -> tuple[int, int] | None:
    """The lowest and highest number that starts a key, if an index has them in order."""
    column, first = record.key[0], record.table.c[0]
    if column.type.kind is not Kind.INTEGER:
        return None
    with record.session() as session:
        names = {"table": quoted(session.connection, record.name), "column": column.name}
        ends = sa.select(sa.func.min(first), sa.func.max(first)).where(sa.text(_INDEXED))
        low, high = session.connection.execute(ends, names).one()
    return None if low is None else (low, high)


def _in_ranges(keys: sa.Select[Any], starts: Collection[int], shift: int) -> sa.Select[Any]:
    ranges = sa.select(sa.func.unnest(_numbers(starts)).label("_start")).subquery()
    within = keys.selected_columns[0].between(ranges.c[0], ranges.c[0] + _number(2**shift - 1))
    # The offset keeps it one look into the index for each range.
    some = keys.where(within).correlate(ranges).offset(_number(0)).lateral()
    return sa.select(some).select_from(ranges.join(some, sa.true()))


def _set_bits(bits: int) -> Iterator[int]:
    while bits:
        yield (highest := bits.bit_length() - 1)
        bits ^= 1 << highest


def _hash(record: TableRecord) -> Expression:
    """64 bits that do not depend on a column's width, scale or collation, or on the time zone."""
    hash: Expression = _number(0)
    for column in record.key:
        one, kind = record.table.c[column.name], column.type.kind
        if kind is Kind.INTEGER:  # The function folds a number to 32 bits, but not its seed.
            hash = sa.func.hashint8extended(
                one, one if column is record.key[0] else one.op("#")(hash)
            )
        elif kind is Kind.UUID:
            hash = sa.func.uuid_hash_extended(one, hash)
        else:
            one = sa.func.trim_scale(one) if kind is Kind.DECIMAL else one
            one = sa.func.timezone(sa.literal_column("'UTC'"), one) if kind is Kind.INSTANT else one
            text = sa.func.concat(one) if kind is Kind.OTHER else sa.cast(one, Declared("text"))
            hash = sa.func.hashtextextended(sa.collate(text, "C"), hash)
    return hash


def _number(value: int) -> Expression:
    return sa.literal_column(f"{value:d}")


def _numbers(values: Collection[int]) -> Expression:
    listed = ",".join(f"{value:d}" for value in values)
    return sa.literal_column(f"'{{{listed}}}'::bigint[]")
