"""Makes a database's tables equal to the source's, and writes only what differs.

`writer` puts the tables in order, and `sync` takes each through four steps:

1. Plan: `plan` matches the columns, `contract` types those of a file, `cursors` limits the read.
2. Load: `loader` brings the rows into a staging table, and `rejects` takes the bad ones.
3. Apply: `upsert` runs the statements of `diff`; a table without a key goes to `replacement`.
4. Commit: `bookkeeping` saves the table's state in the transaction of its rows.
"""

from .writer import SqlWriter

__all__ = ["SqlWriter"]
