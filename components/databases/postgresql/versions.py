"""The moment at which a table's row versions were read, and when two such can be compared."""

import json
from typing import Any, NamedTuple, Self

import sqlalchemy as sa

from ....framework.changes import Doubt
from ..portable import Name

_WRAP = 2**32
"""A row has only these lower bits of the transaction that wrote it."""

# Each digest covers ways for values to change without a new row version. A crash can lose commits
# that were already seen and leaves the start time as it is, but it resets the statistics.
# A name may be changed in mid-run and changed back, which only the catalog's own versions show.
_MOMENT = """
    WITH RECURSIVE tree(oid) AS (
        SELECT to_regclass(:table)::oid
        UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid
    ), types(oid) AS (
        SELECT atttypid FROM pg_attribute
        WHERE attrelid = to_regclass(:table) AND attnum > 0 AND NOT attisdropped
        UNION SELECT part FROM types JOIN pg_type t USING (oid), LATERAL (
            VALUES (typbasetype), (typelem)
            UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
            UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0
        ) parts(part)
    ), shapes(oid) AS (
        TABLE tree UNION SELECT typrelid FROM pg_type WHERE oid = ANY(ARRAY(TABLE types))
    )
    SELECT pg_snapshot_xmin(pg_current_snapshot())::text::bigint AS oldest,
           pg_snapshot_xmax(pg_current_snapshot())::text::bigint AS next,
           md5(concat(extract(epoch FROM pg_postmaster_start_time()), current_database(),
                      extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()))) AS server,
           md5(string_agg(concat_ws(':', c.oid, relfilenode,
               (SELECT xmin FROM pg_type WHERE oid = reltype),
               (SELECT xmin FROM pg_namespace WHERE oid = relnamespace)
           ), ',' ORDER BY c.oid)) AS storage,
           md5(concat(
               ARRAY(SELECT (attrelid, attnum, xmin) FROM pg_attribute
                     WHERE attrelid = ANY(ARRAY(TABLE shapes)) AND attnum > 0
                     ORDER BY attrelid, attnum),
               ARRAY(SELECT oid FROM pg_attrdef WHERE adrelid = to_regclass(:table) ORDER BY 1),
               ARRAY(SELECT (oid, xmin) FROM pg_enum
                     WHERE enumtypid = ANY(ARRAY(TABLE types)) ORDER BY oid),
               current_setting('TimeZone'), current_setting('lc_monetary')
           )) AS definition,
           CASE
               WHEN bool_or(relkind = 'v') THEN 'it is a view'
               WHEN bool_or(relkind = 'f') THEN 'it has rows in a foreign table'
               WHEN bool_or(relkind <> 'p' AND amname <> 'heap')
                   THEN 'it has a storage method other than heap'
               WHEN row_security_active(to_regclass(:table)) THEN 'row-level security applies to it'
               WHEN NOT has_table_privilege(to_regclass(:table), 'SELECT')
                   THEN 'the login lacks SELECT on the whole table'
               WHEN EXISTS (SELECT FROM pg_type WHERE oid = ANY(ARRAY(TABLE types))
                            AND oid < 10000 AND typname ~ '^(reg|aclitem)')
                   THEN 'a column holds names of database objects'
           END AS obstacle
    FROM pg_class c LEFT JOIN pg_am ON pg_am.oid = relam WHERE c.oid = ANY(ARRAY(TABLE tree))
"""

# Through these, a statement of ours can write something else than it says.
_SIDE_EFFECTS = """
    WITH RECURSIVE reached(oid, is_ours) AS (
        SELECT to_regclass(name)::oid, true FROM unnest(CAST(:tables AS text[])) name
        UNION SELECT child, is_ours AND inherits FROM reached JOIN (
            SELECT inhparent, inhrelid, true FROM pg_inherits
            UNION ALL SELECT confrelid, conrelid, false FROM pg_constraint
            WHERE confupdtype IN ('c', 'n', 'd') OR confdeltype IN ('c', 'n', 'd')
        ) links(parent, child, inherits) ON parent = reached.oid
    )
    SELECT EXISTS (SELECT FROM pg_trigger JOIN reached r ON r.oid = tgrelid WHERE NOT tgisinternal)
        OR EXISTS (SELECT FROM pg_rewrite JOIN reached r ON r.oid = ev_class)
        OR EXISTS (SELECT FROM pg_constraint JOIN reached r ON r.oid = conrelid AND is_ours
                   WHERE confrelid IN (SELECT oid FROM reached)
                     AND (confupdtype IN ('c', 'n', 'd') OR confdeltype IN ('n', 'd')))
"""
_OWN = """
    SELECT transactionid::text::bigint FROM pg_locks
    WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND pid = pg_backend_pid()
"""
_PLAIN_SCANS = {"Seq Scan", "Append", "Result", "Gather"}


class Moment(NamedTuple):
    """A stored format, as a JSON list."""

    oldest: int
    """Every transaction before this one had ended, with its subtransactions."""
    next: int
    server: str
    storage: str
    definition: str
    own: list[int]
    """Later transactions whose rows are known, because an import wrote them."""

    @classmethod
    def of(cls, connection: sa.Connection, name: Name) -> Self:
        """Return the present one, or raise `Doubt` for a table whose versions do not tell all."""
        if (connection.dialect.server_version_info or ()) < (14,):
            raise Doubt("PostgreSQL is older than version 14")
        found = connection.execute(sa.text(_MOMENT), {"table": quoted(connection, name)}).one()
        if found.obstacle or not found.storage:
            raise Doubt(found.obstacle or "it is gone")
        # Other servers speak this protocol, and extensions keep rows on other nodes.
        explain = f"EXPLAIN (FORMAT JSON) SELECT xmin FROM {quoted(connection, name)}"
        plan = connection.scalar(sa.text(explain.replace(":", r"\:")))
        if not _steps(plan[0]["Plan"]) <= _PLAIN_SCANS:
            raise Doubt("the server does not keep its rows as PostgreSQL does")
        return cls._make([*found[:5], []])

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*json.loads(text))

    def __str__(self) -> str:
        return json.dumps(self)

    def versions_until(self, later: Self) -> sa.ColumnElement[Any]:
        """A condition for at least the rows that others wrote from this moment to a later one."""
        if later.server != self.server or later.next < self.next:
            raise Doubt("the server was restarted, restored or replaced")
        if later.storage != self.storage:
            raise Doubt("the table was rebuilt or emptied, or its partitions have changed")
        if later.definition != self.definition:
            raise Doubt("its columns or their types have changed")
        if later.next - self.oldest >= _WRAP // 4:
            raise Doubt("too many transactions have passed")
        # A frozen row keeps its number, which may seem to lie far in the future.
        oldest, newest = (f"(SELECT age('{n % _WRAP}'::xid))" for n in self._ends(later))
        own = ",".join(map(str, self.own))
        return sa.literal_column(
            f"(age(xmin) <= {oldest} AND age(xmin) >= {newest} AND xmin <> ALL('{{{own}}}'::xid[]))"
        )

    def knowing(self, own: list[int]) -> Self:
        """Return it with those of these transactions that are not older anyway."""
        recent = [xid for xid in own if (xid - self.oldest) % _WRAP < _WRAP // 2]
        return self._replace(own=recent[-500:])

    def _ends(self, later: Self) -> tuple[int, int]:
        """The numbers 0 to 2 of each round are special, and have no age."""
        oldest, newest = self.oldest, later.next + 100_000
        return oldest - 3 * (oldest % _WRAP < 3), newest + 3 * (newest % _WRAP < 3)


def own_transactions(connection: sa.Connection) -> list[int]:
    """The open transaction, and its open savepoints. Rows of a closed one pass for another's."""
    return list(connection.scalars(sa.text(_OWN)))


def has_side_effects(connection: sa.Connection, names: list[Name]) -> bool:
    tables = [quoted(connection, name) for name in names]
    return bool(connection.scalar(sa.text(_SIDE_EFFECTS), {"tables": tables}))


def quoted(connection: sa.Connection, name: Name) -> str:
    return connection.dialect.identifier_preparer.format_table(name.clause()).replace("%%", "%")


def _steps(plan: dict[str, Any]) -> set[str]:
    return {plan["Node Type"]}.union(*map(_steps, plan.get("Plans", ())))
