"""The digest of the rows that a COPY has sent, and the query that makes the same in the server.

The client hashes what it receives, so a load that is never resumed costs the server nothing. Rows
are sorted by their bytes first, since another plan may give them in another order.
"""

from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Any

import sqlalchemy as sa

from ....framework import Column, Kind
from ...encodings.copy_text import TEXTUAL
from .wire import Batches

MOST_BYTES = 32 << 20
"""A longer range has no digest, for each side must hold it whole."""
_ESCAPED = {"\\": "\\", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t", "\v": "v"}


def noting(batches: Batches, format: str, note: Callable[[str], object]) -> Batches:
    """Pass a COPY's rows on, and then have their digest noted."""
    held, size = [], 0
    for rows in batches:
        if (size := size + sum(map(len, rows))) <= MOST_BYTES:
            held += rows
        yield rows
    if size <= MOST_BYTES:
        note(f"{format}:{len(held)} {sha256(b''.join(sorted(held))).hexdigest()}")


def in_server(
    connection: sa.Connection, rows: sa.Select[Any], columns: Sequence[Column], format: str
) -> str:
    """Return what `noting` would note of a COPY of the query, whose columns are c0, c1, ..."""
    line = _binary_row(len(columns)) if format == "binary" else _text_row(columns)
    # The offset keeps a line from being spelled anew for each use.
    lines = sa.select(sa.literal_column(line).label("line")).select_from(rows.subquery())
    size = sa.literal_column("sum(length(line)) OVER (ROWS UNBOUNDED PRECEDING)").label("size")
    sized = sa.select(sa.column("line"), size).select_from(lines.offset(0).subquery())
    joined = f"string_agg(line, '' ORDER BY line) FILTER (WHERE size <= {MOST_BYTES})"
    digest = sa.literal_column(f"encode(sha256(coalesce({joined}, '')), 'hex')")
    found = connection.execute(sa.select(sa.func.count(), digest).select_from(sized.subquery()))
    return "{}:{} {}".format(format, *found.one())


def _binary_row(width: int) -> str:
    # Before a field's length and value, a record has the number of its fields and their type.
    fields = (f"substr(record_send(ROW(c{n})), 9)" for n in range(width))
    return " || ".join([f"int2send({width}::smallint)", *fields])


def _text_row(columns: Sequence[Column]) -> str:
    fields = []
    for n, column in enumerate(columns):
        text = f'concat(c{n}) COLLATE "C"'  # Not a cast, which spells some types otherwise.
        for raw, letter in _ESCAPED.items() if column.type.kind in (*TEXTUAL, Kind.BINARY) else ():
            text = f"replace({text}, chr({ord(raw)}), chr(92) || chr({ord(letter)}))"
        # IS NULL would also hold for a composite value whose fields are all NULL.
        fields.append(f"CASE num_nulls(c{n}) WHEN 0 THEN {text} END")
    line = f"array_to_string(ARRAY[{', '.join(fields)}], chr(9), chr(92) || 'N') || chr(10)"
    return f"convert_to({line}, 'UTF8')"
