"""What a PostgreSQL login cannot see or do is never taken for absent or done."""

from itertools import count

import pytest
from importing import advised

from headrace.components.databases import SqlDatabase
from headrace.framework import HeadraceError

NUMBERS = count()


@pytest.fixture
def job(between, postgresql):
    """`login(end)` has the job reach that end as a role without special rights."""
    job, role = between("postgresql", "postgresql"), f"etl_{next(NUMBERS)}"
    job.shop, job.erp, job.role = job.source, job.target, role
    postgresql.execute(f"CREATE ROLE {role} LOGIN")
    job.shop.run(
        "CREATE TABLE t AS SELECT generate_series(1, 10) id, 'new' v",
        "ALTER TABLE t ADD PRIMARY KEY (id)",
    )

    def login(end, *grants):
        database = getattr(job, end)
        grants = grants or (
            "ALL ON ALL TABLES IN SCHEMA public",
            f"CREATE ON DATABASE {database.url.database}",
        )
        database.run(*(f"GRANT {grant} TO {role}" for grant in grants))
        setattr(job, end, SqlDatabase(database.config_url.replace("postgres@", f"{role}@"), end))

    job.login = login
    yield job
    job.source.close()
    job.target.close()


def secure(database, *policies, table="t"):
    made = (f"CREATE POLICY p{n} ON {table} {policy}" for n, policy in enumerate(policies))
    database.run(f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY", *made)


@pytest.mark.parametrize(
    ("policies", "named"),
    [
        (["USING (id <= 6)"], "policy p0 on t"),
        ([], "no policy opens t"),
        (["USING (true)", "AS RESTRICTIVE USING (id <= 6)"], "policy p1 on t"),
        (["TO pg_monitor USING (true)", "FOR UPDATE USING (true)"], "no policy opens t"),
    ],
)
def test_a_source_that_may_hide_rows_is_refused(job, policies, named):
    job.writer = {"on_missing": "delete"}
    job.login("source")
    job.run()
    secure(job.shop, *policies)
    assert named in job.error()
    assert named in job.error(dry_run=True, verify=True)
    with pytest.raises(HeadraceError, match=named):
        job.check()
    assert job.erp.run("SELECT count(*) FROM t") == [(10,)]


@pytest.mark.parametrize("table", ["t", {"name": "q", "query": "SELECT id FROM t", "key": ["id"]}])
def test_a_login_that_is_meant_to_see_its_tenant_says_so(job, table):
    job.reader = {"tables": [table]}
    secure(job.shop, "USING (id <= 6)")
    job.login("source")
    job.reader |= advised(job.error())
    assert job.run() == {"inserted": 6}


def test_policies_that_hide_nothing_from_the_login_stop_nothing(job):
    job.shop.run("CREATE TABLE u AS TABLE t", "CREATE VIEW by_owner AS TABLE u")
    secure(
        job.shop, "TO pg_monitor USING (id = 1)", "USING (id = 2)", f"TO {job.role} USING (true)"
    )
    secure(job.shop, "USING (false)", table="u")
    assert job.run(dry_run=True) == {"inserted": 20}
    job.login("source")
    job.reader = {"tables": ["t", "by_owner"]}
    assert job.run() == {"inserted": 20}


def test_a_view_whose_owner_is_bound_by_a_policy_is_refused(job):
    secure(job.shop, "USING (id <= 6)")
    job.shop.run(
        f"GRANT SELECT ON t TO {job.role}",
        "CREATE VIEW v AS TABLE t",
        f"ALTER VIEW v OWNER TO {job.role}",
    )
    job.reader = {"tables": ["v"]}
    assert "policy p0 on t" in job.error()


@pytest.fixture
def adopted(job):
    job.writer = {"adopt": True}
    job.erp.run("CREATE TABLE t (id int PRIMARY KEY, v text)", "INSERT INTO t VALUES (1, 'old')")
    return job


def test_a_target_that_may_hide_rows_is_refused_unless_that_is_meant(adopted):
    job = adopted
    job.erp.run("INSERT INTO t VALUES (99, 'of another tenant')")
    secure(job.erp, "USING (id < 50)")
    job.login("target")
    job.writer |= {"on_missing": "delete"} | advised(job.error())
    assert job.run() == {"inserted": 9, "updated": 1}
    assert job.erp.run("SELECT count(*) FROM t") == [(11,)]


@pytest.mark.parametrize("command", ["update", "delete"])
def test_a_statement_that_a_policy_keeps_from_its_rows_fails(adopted, command):
    job = adopted
    if command == "delete":
        job.erp.run("UPDATE t SET v = 'new'", "INSERT INTO t VALUES (99, 'gone')")
    before = job.erp.run("TABLE t")
    secure(job.erp, "FOR SELECT USING (true)", "FOR INSERT WITH CHECK (true)")
    job.login("target")
    job.writer |= {"on_missing": "delete"}
    assert f"let the login {command} only 0 of 1 rows" in job.error()
    assert job.erp.run("TABLE t") == before
    job.erp.run(f"CREATE POLICY more ON t FOR {command} USING (true)")
    assert job.run()[f"{command}d"] == 1


def test_a_delete_does_not_cascade_to_rows_that_are_hidden(adopted):
    job = adopted
    job.erp.run(
        "INSERT INTO t VALUES (99, 'gone')",
        "CREATE TABLE notes (t int REFERENCES t ON DELETE CASCADE)",
        "INSERT INTO notes VALUES (99)",
    )
    secure(job.erp, table="notes")
    job.login("target")
    job.writer |= {"on_missing": "delete"}
    assert "may cascade to rows of notes" in job.error()
    assert job.run(allow_deletes=True)["deleted"] == 1


@pytest.mark.parametrize("id", ["serial", "int GENERATED BY DEFAULT AS IDENTITY"])
def test_check_names_a_sequence_that_the_login_cannot_move(job, id):
    job.writer = {"adopt": True}
    job.erp.run(f"CREATE TABLE t (id {id} PRIMARY KEY, v text)", "CREATE TABLE other (id serial)")
    job.login("target")
    with pytest.raises(HeadraceError, match="SELECT and UPDATE on the sequence public.t_id_seq"):
        job.check()
    job.erp.run(f"GRANT SELECT, UPDATE ON t_id_seq TO {job.role}")
    job.check()
    assert job.run() == {"inserted": 10}


def test_check_names_what_the_bookkeeping_lacks(job):
    job.login("target", "CREATE ON SCHEMA public")
    with pytest.raises(HeadraceError, match="bookkeeping.* CREATE on the database"):
        job.check()
    own, job.target = job.target, job.erp
    job.run()
    job.target = own
    job.erp.run("DROP TABLE t")
    for lacking, grant in {
        "USAGE on the schema headrace": "USAGE ON SCHEMA headrace",
        "SELECT, INSERT and DELETE": "SELECT, INSERT, DELETE ON ALL TABLES IN SCHEMA headrace",
    }.items():
        with pytest.raises(HeadraceError, match=f"bookkeeping.* {lacking}"):
            job.check()
        job.erp.run(f"GRANT {grant} TO {job.role}")
    job.check()
    assert job.run() == {"inserted": 10}
