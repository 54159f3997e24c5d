"""Repairs on PostgreSQL.

Behind a pooler each transaction may get another connection, so nothing here outlives one: settings
are local, and what must last longer than a transaction is an unlogged table in our schema.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress

import sqlalchemy as sa
from sqlalchemy.exc import SQLAlchemyError

from ....framework import ColumnType
from ..portable import Name, Session
from ..portable.repairs import Period, Prefixed, Query, RepairDialect, RepairSql, Sql, TableRules

_ABANDONED_AFTER = 7 * 86400
# A policy is then an error. It would hide parents, and children that a delete takes along.
_SEE_ALL = "SET LOCAL row_security = off"

_TABLE = "to_regclass(concat_ws('.', quote_ident(:schema), quote_ident(:table)))"
_HEIRS = f"""
    SELECT CAST(inhrelid AS regclass) FROM pg_inherits JOIN pg_class ON oid = inhparent
    WHERE relkind = 'r' AND inhparent = {_TABLE}
"""
_REFERRED_RELATIVES = f"""
    SELECT CAST(confrelid AS regclass) FROM pg_constraint
    WHERE contype = 'f' AND conparentid = 0 AND confrelid <> {_TABLE} AND confrelid IN (
        SELECT relid FROM pg_partition_ancestors({_TABLE})
        UNION SELECT relid FROM pg_partition_tree({_TABLE})
    )
"""
_TRIGGERS = f"""
    SELECT tgname, bool_or(tgtype & 8 > 0) FROM pg_trigger
    WHERE NOT tgisinternal AND tgenabled <> 'D'
      AND tgrelid IN (SELECT {_TABLE} UNION SELECT relid FROM pg_partition_tree({_TABLE}))
    GROUP BY tgname
"""
# Through JSON, because servers before 15 lack confdelsetcols.
_NULLED = f"""
    SELECT array_agg(attname ORDER BY array_position(conkey, attnum)),
           array_agg(attname) FILTER (WHERE to_jsonb(k) -> 'confdelsetcols' @> to_jsonb(attnum))
    FROM pg_constraint k JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY(conkey)
    WHERE conrelid = {_TABLE} AND confdeltype = 'n' GROUP BY k.oid
"""
# For each NOT VALID foreign key: whether the login may drop and add it, and the two statements.
_UNVALIDATED = f"""
    SELECT pg_has_role(relowner, 'USAGE') AND has_table_privilege(confrelid, 'REFERENCES'),
           format('ALTER TABLE %s DROP CONSTRAINT %I', CAST(conrelid AS regclass), conname),
           format(
               'ALTER TABLE %1$s ADD CONSTRAINT %2$I %3$s; '
               'COMMENT ON CONSTRAINT %2$I ON %1$s IS %4$L',
               CAST(conrelid AS regclass), conname, pg_get_constraintdef(k.oid),
               obj_description(k.oid, 'pg_constraint')
           )
    FROM pg_constraint k JOIN pg_class ON pg_class.oid = conrelid
    WHERE contype = 'f' AND NOT convalidated AND conparentid = 0 AND conrelid = {_TABLE}
      AND pg_get_constraintdef(k.oid) NOT LIKE '% NOT ENFORCED%'
"""
_WORKLISTS = """
    SELECT tablename FROM pg_tables WHERE schemaname = :schema
    AND tablename ~ '^work_[0-9]+_headrace_' AND pg_has_role(tableowner, 'USAGE')
"""


class PostgresSql(RepairSql):
    def among(self, columns: Sequence[Sql], query: Query, indexed: bool = False) -> Sql:
        if not indexed or len(columns) > 1:
            return super().among(columns, query)
        # One pass through the index, rather than a join that starts one for every row.
        return columns[0] == sa.any_(sa.func.array(query.correlate(None).scalar_subquery()))

    def start_of(self, period: Period, column: Sql, into: ColumnType) -> Sql:
        return sa.func.date_trunc(sa.literal_column(f"'{period}'"), column)

    def constant(self, value: object, type: ColumnType) -> Sql:
        # Without a type, the server reads text as the column's.
        return sa.type_coerce(super().constant(value, type), sa.types.NullType())

    def readable(self, value: Sql) -> Sql:
        return sa.cast(value, sa.Text)

    def rounded(self, value: Sql, target: ColumnType) -> Sql | None:
        return super().rounded(sa.cast(value, sa.Numeric), target)


class PostgresRepairs(RepairDialect):
    expressions = PostgresSql

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.storage.execute(_SEE_ALL)
        self._lasting: list[Name] = []
        self._has_committed = False

    @contextmanager
    def transaction(self, unchecked: Sequence[Name] = ()) -> Iterator[None]:
        self._has_committed = True
        with super().transaction():
            self.storage.execute(f"{_SEE_ALL}; SET LOCAL lock_timeout = 250")
            # Only a superuser can turn checks off. No other session ever sees a key missing.
            keys = [key for name in unchecked for key in self._about(name, _UNVALIDATED) if key[0]]
            for _, drop, _ in keys:
                self.connection.exec_driver_sql(drop.replace("%", "%%"))
            yield
            for _, _, add in keys:
                self.connection.exec_driver_sql(add.replace("%", "%%"))

    def is_lock_error(self, error: BaseException) -> bool:
        return getattr(self.session.cause(error), "sqlstate", None) in ("55P03", "40P01", "40001")

    def rules(self, name: Name) -> TableRules:
        return TableRules(
            refusal=self._refusal(name),
            triggers=dict(self._about(name, _TRIGGERS)),
            nulled={tuple(key): tuple(some) for key, some in self._about(name, _NULLED) if some},
            may_dangle=bool(self._about(name, _UNVALIDATED)),
        )

    def temporary(self, label: str, query: Query, lasting: bool = False) -> Name:
        if not lasting:
            self.connection.execute(Prefixed(f"CREATE TEMP TABLE {label} ON COMMIT DROP AS", query))
            return Name(None, label)
        name = self.catalog.bookkeeping(f"work_{time.time():.0f}{label}")
        self.storage.create_schema(str(name.schema))
        for (table,) in self._about(name, _WORKLISTS):  # A killed process leaves its own behind.
            if int(table.split("_")[1]) < time.time() - _ABANDONED_AFTER:
                self._drop(Name(name.schema, table))
        create = f"CREATE UNLOGGED TABLE {self.storage.table(name)} WITH (autovacuum_enabled = off)"
        self.connection.execute(Prefixed(f"{create} AS", query))
        self._lasting.append(name)
        return name

    def close(self) -> None:
        committed = self._lasting and self._has_committed
        # An error here must not hide the task's own. Whatever stays counts as abandoned later.
        with suppress(SQLAlchemyError), self.transaction() if committed else nullcontext():
            for name in self._lasting:
                self._drop(name)

    def move(self, table: sa.TableClause, where: Sql, into: sa.TableClause, tag: Sql) -> int:
        gone = sa.delete(table).where(where).returning(*table.c).cte("_gone")
        return self.insert(into, into.c.keys(), sa.select(tag, *gone.c))

    def _drop(self, name: Name) -> None:
        self.storage.execute(f"DROP TABLE IF EXISTS {self.storage.table(name)}")

    def _refusal(self, name: Name) -> str | None:
        for (heir,) in self._about(name, _HEIRS):
            return (
                f"{heir} inherits from {name}, and undo could not tell their rows apart. "
                "Name the inheriting tables."
            )
        for (relative,) in self._about(name, _REFERRED_RELATIVES):
            return (
                f"{name} shares its rows with {relative}, to which a foreign key refers. "
                f"Name {relative} instead."
            )
        return None


REPAIRS = PostgresRepairs
