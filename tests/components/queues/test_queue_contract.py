"""What holds of every queue: the one in the process, and Celery on each broker."""

import time
from contextlib import ExitStack
from random import Random

import pytest
from brokers import BROKERS, RabbitMQ
from cluster import Cluster, job, until

from headrace.framework import Reason, Status

JOBS = [
    *(job(f"Brief{n}", "work", "seconds = 0.01", lane=f"lane {n % 3}") for n in range(6)),
    *(job(f"Hold{n}", "hold", lane=f"lane {n}") for n in range(3)),
    job("Overdue", "hold", timeout="300ms"),
    job("Deaf", "hold", "deaf = true", lane="lane 0"),
    job("Flaky", "fail_once", attempts=2, backoff="200ms"),
    job("Long", "work", f"seconds = {RabbitMQ.consumer_timeout + 1.5}"),
]


@pytest.fixture(scope="module", params=["threads", *BROKERS])
def cluster(request, brokers, certificates, postgresql, tmp_path_factory):
    """A broker is reached over TLS, and has room for three runs at once, on two machines."""
    broker = request.param in BROKERS and brokers(request.param).tls_url("127.0.0.1")
    folder = tmp_path_factory.mktemp("contract")
    with ExitStack() as stack:
        environment = stack.enter_context(pytest.MonkeyPatch.context())
        environment.setenv("SSL_CERT_FILE", str(certificates / "cert.pem"))
        store = stack.enter_context(postgresql.database())
        cluster = stack.enter_context(Cluster(folder, store, broker, JOBS))
        if broker:
            cluster.start("one", "worker", "--concurrency", "1")
            cluster.start("two", "worker", "--concurrency", "2")
            cluster.ready("one", "two")
        cluster.serve()
        yield cluster


def test_a_run_is_done_once_and_recorded(cluster):
    run = cluster.ended(cluster.submit("Brief0"))
    assert (run.status, run.percent_complete) == (Status.COMPLETE, 100)
    assert cluster.ran_in_turn([run.id])


@pytest.mark.parametrize("seed", [1, 2])
def test_each_lane_keeps_its_order_under_repeated_and_misplaced_offers(cluster, seed):
    random, queue, runs = Random(seed), cluster.app.container.queue(), []
    for _ in range(24):
        runs.append(cluster.get(cluster.submit(f"Brief{random.randrange(6)}")))
        for run in random.choices(runs, k=3):
            queue.offer(run.lane, run.id)
    assert {cluster.ended(run.id).status for run in runs} == {Status.COMPLETE}
    for lane in {run.lane for run in runs}:
        assert cluster.ran_in_turn([run.id for run in runs if run.lane == lane])


def test_an_offer_of_no_run_does_nothing(cluster):
    before = cluster.app.history()
    cluster.app.container.queue().offer("lane 0", 10**9)
    assert cluster.ended(cluster.submit("Brief0")).status is Status.COMPLETE
    assert cluster.app.history(limit=51)[1:] == before


def test_a_run_that_was_never_offered_is_found(cluster):
    run = cluster.store.runs.add(cluster.app.operations.draft("Brief0", "kim"))
    assert cluster.ended(run.id).status is Status.COMPLETE


def test_lanes_work_at_once_and_a_busy_one_takes_up_no_room(cluster):
    first = cluster.hold("Hold0")
    behind = [cluster.submit("Brief0") for _ in range(6)]
    others = [cluster.hold("Hold1"), cluster.hold("Hold2")]
    assert {cluster.get(id).status for id in behind} == {Status.NEW}
    assert {cluster.release(id).status for id in [first, *others]} == {Status.COMPLETE}
    cluster.ended(behind[-1])
    assert cluster.ran_in_turn([first, *behind])


def test_progress_and_log_show_while_it_works(cluster):
    id = cluster.hold("Hold0")
    until(lambda: cluster.get(id).percent_complete == 40)
    until(lambda: "Holding on" in [line.message for line in cluster.store.history.log(id)])
    assert cluster.get(id).status is Status.PROCESSING
    assert cluster.release(id).status is Status.COMPLETE


def test_cancel_stops_a_running_run_and_drops_a_waiting_one(cluster):
    running, waiting, last = cluster.hold("Hold0"), *map(cluster.submit, ["Brief0"] * 2)
    cluster.app.operations.cancel(waiting)
    cluster.app.operations.cancel(running)
    assert {cluster.ended(id).reason for id in (running, waiting)} == {Reason.CANCELLED}
    assert cluster.ended(last).status is Status.COMPLETE
    assert cluster.ran_in_turn([running, last])
    assert not cluster.visits(waiting)


def test_a_run_is_stopped_at_its_timeout(cluster):
    assert cluster.ended(cluster.submit("Overdue")).reason is Reason.TIMEOUT


def test_a_run_that_ignores_its_cancellation_frees_its_lane_and_its_room(cluster):
    deaf = cluster.hold("Deaf")
    cluster.app.operations.cancel(deaf)
    assert "left behind" in cluster.ended(deaf).error
    held = [cluster.hold(f"Hold{n}") for n in range(3)]
    assert {cluster.release(id).status for id in held} == {Status.COMPLETE}
    assert cluster.release(deaf).reason is Reason.CANCELLED


def test_a_failure_gets_its_further_attempt(cluster):
    assert "the line is busy" in cluster.ended(cluster.submit("Flaky")).error
    again = until(lambda: (run := cluster.app.history("Flaky")[0]).attempt == 2 and run)
    assert cluster.ended(again.id).status is Status.COMPLETE


def test_a_run_longer_than_the_brokers_timeouts_holds_no_message_and_runs_once(cluster):
    id = cluster.hold("Long")
    if (cluster.app.config.headrace.broker or "").startswith("redis"):
        # Only what stands in this hash is delivered again after the visibility timeout.
        with cluster.messages() as messages:
            until(lambda: not messages.channel.client.hlen("unacked"))
        assert not cluster.get(id).ended
    assert cluster.ended(id).status is Status.COMPLETE
    time.sleep(0.2)
    assert cluster.ran_in_turn([id])
    assert not any("PRECONDITION" in cluster.log(machine) for machine in cluster.processes)
