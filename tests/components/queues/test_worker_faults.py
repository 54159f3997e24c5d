"""Two services and three workers import changing sources while everything is broken in turn.

FAULT_LEASE=45 runs it with leases of their real length.
"""

import os
import time
from collections import Counter
from itertools import pairwise

import sqlalchemy as sa
from brokers import Relay
from cluster import until

from headrace.framework import Reason, Status

LEASE = os.environ.get("FAULT_LEASE", "7")
LANES, WORKERS, ROWS = range(3), ["w0", "w1", "w2"], 3000

# While the test holds lock n, a read of this view stops half-way.
SOURCE = """
    CREATE TABLE rows{n} AS SELECT id, md5(id::text) AS note FROM generate_series(1, {rows}) id;
    CREATE VIEW items{n} AS SELECT id, note FROM rows{n}
    WHERE CASE WHEN id = {rows} / 2 THEN pg_advisory_xact_lock_shared({n})::text = '' ELSE true END
"""
JOB = """
[jobs.Import{n}]
type = "import"
attempts = 5
backoff = "100ms"
reader = {{ type = "sql", database = "source", tables = [{{ name = "items{n}", key = ["id"] }}] }}
writer = {{ type = "witness:Traced", writer = {{ type = "sql", database = "target{n}" }} }}
"""
TIMER = '[jobs.Timer]\ntype = "steps"\nevery = "1s"\nsteps = [{ type = "witness:work" }]\n'


def test_no_run_is_lost_no_lane_overlaps_and_verify_passes(
    new_database, new_cluster, broker, postgresql
):
    source = new_database("postgresql")
    source.run(*(SOURCE.format(n=n, rows=ROWS) for n in LANES))
    urls = {"source": source} | {f"target{n}": new_database("postgresql") for n in LANES}
    databases = "[databases]\n" + "".join(f'{k} = "{db.config_url}"\n' for k, db in urls.items())
    cluster = new_cluster(broker, databases, TIMER, *(JOB.format(n=n) for n in LANES))
    gate = cluster.enter_context(source.engine.connect())
    relays = {worker: cluster.enter_context(Relay(postgresql.port)) for worker in WORKERS}
    accepted = []

    def start(worker):
        config = cluster.text.replace(f":{postgresql.port}/", f":{relays[worker].port}/", 1)
        cluster.start(worker, "worker", "--concurrency", "2", config=config, LEASE=LEASE)

    def change(n):
        """Change a source, and request its import."""
        source.run(f"UPDATE rows{n} SET note = md5(note) WHERE id % 7 = {len(accepted) % 7}")
        accepted.append(cluster.submit(f"Import{n}"))
        return accepted[-1]

    def stall(n):
        """Bring an import to its middle, with another behind it. Answers it and its machine."""
        until(lambda: all(run.ended for run in cluster.app.history(f"Import{n}")))
        gate.execute(sa.text(f"SELECT pg_advisory_lock({n})"))
        gate.commit()
        id = change(n)
        until(lambda: source.run(f"SELECT 1 FROM pg_locks WHERE objid = {n} AND NOT granted"))
        change(n)
        return id, cluster.visits(id)[0].machine

    def go_on():
        gate.execute(sa.text("SELECT pg_advisory_unlock_all()"))
        gate.commit()
        for n in LANES:
            change(n)

    for service in "s0", "s1":
        cluster.start(service, "serve", "--port", "0", LEASE=LEASE)
    for worker in WORKERS:
        start(worker)
    cluster.ready("s0", "s1", *WORKERS)
    go_on()

    severed, lonely = stall(0)
    relays[lonely].cut()
    killed, victim = stall(1)
    cluster.kill(victim)
    start(victim)
    assert cluster.ended(severed).reason is cluster.ended(killed).reason is Reason.ABANDONED
    relays[lonely].mend()
    go_on()

    cluster.kill("s0")
    failover = time.time()
    survivor, machine = stall(2)
    broker.stop()
    go_on()
    assert cluster.ended(survivor).status is Status.COMPLETE, "A run needs no broker to end."
    cluster.kill(machine)
    broker.start()
    start(machine)
    go_on()

    cluster.ended(accepted[-1])
    cluster.app.operations.pause()
    until(lambda: not cluster.store.runs.lanes())
    runs = cluster.app.history(limit=10_000)[::-1]
    imports = [run for run in runs if run.job != "Timer"]
    failed = [run for run in imports if run.status is Status.FAILED]
    assert [run.id for run in imports if run.attempt == 1] == accepted
    assert {run.reason for run in failed} == {Reason.ABANDONED}
    assert sum(run.status is Status.COMPLETE for run in imports) == len(accepted)
    for lane in {run.lane for run in runs}:
        visits = cluster.visits(*(run.id for run in runs if run.lane == lane))
        assert all(one.end <= other.start for one, other in pairwise(visits)), lane
        assert set(Counter(visit.run for visit in visits).values()) == {1}
    ticks = [run.created_at.timestamp() for run in runs if run.job == "Timer"]
    assert len(ticks) <= ticks[-1] - ticks[0] + 2
    assert ticks[-1] > failover
    for n in LANES:
        done = cluster.command("verify", f"Import{n}")
        assert done.returncode == 0, done.stdout + done.stderr
        assert urls[f"target{n}"].run(f"SELECT id, note FROM items{n} ORDER BY id") == source.run(
            f"SELECT id, note FROM rows{n} ORDER BY id"
        )
    print(f"{len(accepted)} imports accepted, {len(failed)} tried again, {len(ticks)} ticks")


def test_two_services_make_one_run_of_each_tick_and_either_goes_on_alone(new_cluster, brokers):
    cluster = new_cluster(brokers("redis"), TIMER.replace("1s", "250ms"))
    cluster.start("w0", "worker")
    for service in "s0", "s1":
        cluster.start(service, "serve", "--port", "0")
    cluster.ready("w0", "s0", "s1")

    def complete():
        return [run for run in cluster.app.history(limit=1000) if run.status is Status.COMPLETE]

    for service in "s0", "s1":
        enough = len(complete()) + 6
        until(lambda enough=enough: len(complete()) >= enough)
        cluster.kill(service)
    with cluster.app.container.store_database().engine.connect() as store:
        ticks = store.scalars(sa.text("SELECT tick FROM headrace_runs ORDER BY id")).all()
    assert all(one < other for one, other in pairwise(ticks))
    assert cluster.ran_in_turn([run.id for run in reversed(complete())])
