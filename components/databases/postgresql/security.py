"""What PostgreSQL keeps from a login: rows by its policies, and writes for lack of rights."""

from collections.abc import Iterable, Sequence
from itertools import groupby

import sqlalchemy as sa
from sqlalchemy.exc import ProgrammingError

from ..portable import Name

_COMMANDS = {"select": "r", "update": "w", "delete": "d"}

# The tables that this transaction has touched are those that it holds a lock on. A partition
# that is read through its parent is under the parent's policies.
_POLICIES = """
    WITH touched AS (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid())
    SELECT c.relname, polname, polpermissive, pg_get_expr(polqual, polrelid) = 'true'
    FROM pg_class c
    LEFT JOIN pg_policy ON polrelid = c.oid AND polcmd::text IN ('*', :command) AND EXISTS (
        SELECT FROM unnest(polroles) role WHERE role = 0 OR pg_has_role(role, 'USAGE')
    )
    WHERE c.relrowsecurity AND c.oid IN (TABLE touched) AND NOT EXISTS (
        SELECT FROM pg_inherits WHERE inhrelid = c.oid AND inhparent IN (TABLE touched)
    )
    ORDER BY 1, 2
"""

_OWN_RIGHTS = """
    SELECT CASE
        WHEN n.oid IS NULL THEN CASE WHEN NOT has_database_privilege(current_database(), 'CREATE')
            THEN 'CREATE on the database, or to be given the schema ' || :schema END
        WHEN NOT has_schema_privilege(n.oid, 'USAGE') THEN 'USAGE on the schema ' || nspname
        WHEN c.oid IS NULL THEN CASE WHEN NOT has_schema_privilege(n.oid, 'CREATE')
            THEN 'CREATE on the schema ' || nspname END
        WHEN NOT (has_table_privilege(c.oid, 'SELECT') AND has_table_privilege(c.oid, 'INSERT')
                  AND has_table_privilege(c.oid, 'DELETE'))
            THEN 'SELECT, INSERT and DELETE on it'
    END
    FROM (SELECT) nothing
    LEFT JOIN pg_namespace n ON nspname::text = :schema
    LEFT JOIN pg_class c ON relnamespace = n.oid AND relname::text = :table
"""


def policies(connection: sa.Connection, rows: sa.FromClause, command: str) -> str:
    """Name the policies on the tables behind `rows`, unless they plainly let all rows through."""
    probe = sa.select(sa.literal_column("1")).select_from(rows).limit(0)
    with connection.begin_nested() as savepoint:
        connection.execute(probe)
        found = connection.execute(sa.text(_POLICIES), {"command": _COMMANDS[command]}).all()
        try:
            # Only the server knows whom they bind: not an owner, say, or one who reads by a view.
            connection.exec_driver_sql("SET LOCAL row_security = off")
            connection.execute(probe)
            found = []
        except ProgrammingError:
            pass
        savepoint.rollback()
    named = []
    for table, group in groupby(found, lambda row: row[0]):
        own = [row[1:] for row in group if row[1]]
        is_open = any(permissive and for_all for _, permissive, for_all in own)
        narrow = [
            n for n, permissive, for_all in own if for_all is False and not (permissive and is_open)
        ]
        if narrow or not is_open:
            named.append(
                f"policy {', '.join(narrow)} on {table}" if narrow else f"no policy opens {table}"
            )
    return "; ".join(named)


def missing_rights(
    connection: sa.Connection, name: Name, columns: Sequence[str], sequences: Iterable[str]
) -> str:
    """For a user's table, the rights to move its sequences. For one of ours, those to keep it."""
    if not columns:
        return connection.scalar(sa.text(_OWN_RIGHTS), name._asdict()) or ""
    may = sa.func.has_sequence_privilege
    return " and ".join(
        f"SELECT and UPDATE on the sequence {sequence}"
        for sequence in sequences
        if not connection.scalar(
            sa.select(sa.and_(may(sequence, "SELECT"), may(sequence, "UPDATE")))
        )
    )
