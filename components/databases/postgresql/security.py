"""What PostgreSQL keeps from a login: rows by its policies, and writes for lack of rights."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import ProgrammingError

from ..portable import Name

_COMMANDS = {"select": "r", "update": "w", "delete": "d"}

# The tables that this transaction has touched are those that it holds a lock on. A partition
# that is read through its parent is under the parent's policies.
_POLICIES = """
    WITH touched AS (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid())
    SELECT c.relname, polname, polpermissive AS permissive,
           pg_get_expr(polqual, polrelid) = 'true' AS passes_all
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
    by_table = groupby(found, lambda row: row.relname)
    return "; ".join(filter(None, (_narrowing(table, list(own)) for table, own in by_table)))


def _narrowing(table: str, policies: Sequence[sa.Row[Any]]) -> str:
    """A row shows if any permissive policy passes it, and every restrictive one."""
    is_open = any(policy.permissive and policy.passes_all for policy in policies)
    deciding = [policy for policy in policies if not (is_open and policy.permissive)]
    if narrow := [policy.polname for policy in deciding if policy.passes_all is False]:
        return f"policy {', '.join(narrow)} on {table}"
    return "" if is_open else f"no policy opens {table}"


def missing_for_bookkeeping(connection: sa.Connection, name: Name) -> str:
    return connection.scalar(sa.text(_OWN_RIGHTS), name._asdict()) or ""


def missing_for_sequences(connection: sa.Connection, sequences: Iterable[str]) -> str:
    sql = "SELECT has_sequence_privilege(:s, 'SELECT') AND has_sequence_privilege(:s, 'UPDATE')"
    lacking = [name for name in sequences if not connection.scalar(sa.text(sql), {"s": name})]
    return " and ".join(f"SELECT and UPDATE on the sequence {name}" for name in lacking)
