"""The order of tasks, their sessions, locks, checks, and tasks of the user's own."""

from datetime import timedelta
from threading import Thread
from typing import Protocol

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import Session

from headrace.components.quality import Check, Fill, Lookup, Orphans, Purge
from headrace.controllers.data_quality import DataQualityController
from headrace.framework import Cancelled, Clock, ConfigError, HeadraceError, RunContext, RunOptions
from headrace.framework.quality import Assignment, Findings
from headrace.framework.runs import Undo


class Numbers:
    def __init__(self, session: Session) -> None:
        self.session = session

    def add(self, number):
        self.session.execute(sa.text("INSERT INTO t (id) VALUES (:n)"), {"n": number})


class Years:
    def __init__(self, numbers: Numbers, clock: Clock, offset: int = 0) -> None:
        self.numbers, self.year = numbers, clock.now().year + offset


class AddsYear:
    def __init__(self, then=lambda session: None, offset=0, supports_dry_run=False):
        self.then, self.offset, self.supports_dry_run = then, offset, supports_dry_run

    def request(self, assignment):
        years = assignment.session.get_logic(Years, offset=self.offset)
        assert years.numbers is assignment.session.get_logic(Numbers)
        years.numbers.add(years.year)
        self.then(assignment.session)
        return Findings(found=1, inserted=1)


def test_a_failed_task_is_rolled_back_and_later_ones_still_run(erp):
    erp.table("t (id INT PRIMARY KEY)")
    run = erp.context()
    broken = AddsYear(lambda session: 1 / 0)
    erp.controller(broken, Purge(table="nope", where="1 = 1"), AddsYear(offset=1)).request(run)
    assert erp.ids("t") == [2028]
    assert [(p.status, p.counts.inserted, p.journaled) for p in run.parts.values()] == [
        ("Failed", 0, False),
        ("Failed", 0, True),
        ("Complete", 1, False),
    ]
    assert erp.database.engine.pool.checkedout() == 0


def test_a_dry_run_skips_a_custom_task_or_rolls_back_even_its_commits(erp):
    erp.table("t (id INT PRIMARY KEY)")
    assert "Skipped" in erp.repair(AddsYear(), dry_run=True).notes[0]

    def insists(session):
        session.commit()
        session.rollback()
        with session.begin():
            session.get_logic(Numbers).add(1)

    assert erp.repair(AddsYear(insists, supports_dry_run=True), dry_run=True).counts.inserted == 1
    assert erp.ids("t") == []


def test_a_run_that_has_lost_its_lease_commits_nothing(erp):
    erp.table("t (id INT PRIMARY KEY)", "(1)", "(2)")
    for task in AddsYear(), AddsYear(Session.commit), Purge(table="t", where="id = 1"):
        with pytest.raises(Cancelled):
            erp.attempt(task, holds_lease=lambda: False)
        assert erp.ids("t") == [1, 2]


def test_logic_gets_the_services_of_its_run():
    class Mailer(Protocol): ...

    class Reminders:
        def __init__(self, mailer: Mailer, numbers: Numbers) -> None:
            self.mailer = mailer

    run = RunContext(services={Mailer: "the mailer"})
    with sa.create_engine("sqlite://").connect() as connection, Assignment(connection, run) as work:
        assert work.session.get_logic(Reminders).mailer == "the mailer"
        assert work.session.get_logic(Mailer) == "the mailer"


def test_a_repair_built_by_hand_takes_settings_as_a_config_does(erp):
    erp.table(f"t (id INT PRIMARY KEY, at {erp.time})", "(1, '2001-01-01')", "(2, NULL)")
    tasks = {"Old": Purge(table="t", column="at", older_than="90d")}
    controller = DataQualityController(erp.database, tasks, undo_for="1d")
    controller.request(RunContext())
    assert erp.ids("t") == [2]
    controller.request(RunContext(options=RunOptions(undo=Undo(run=0))))
    assert erp.ids("t") == [1, 2]


def test_a_mistake_in_a_repair_built_by_hand_is_named(erp_on):
    with pytest.raises(ConfigError, match="Orphans.action"):
        Orphans(table="t", columns=["a"], parent="p", action="Report")
    with pytest.raises(ConfigError, match="undo_for: m means minutes"):
        DataQualityController(erp_on("sqlite").database, {}, undo_for="6m")


def test_logic_that_cannot_be_built_says_why():
    class Needy:
        def __init__(self, rate: int) -> None: ...

    with sa.create_engine("sqlite://").connect() as connection, Assignment(connection) as work:
        assert work.session.get_logic(Needy, rate=1)
        with pytest.raises(HeadraceError, match=r"get_logic\(Needy, rate=...\)"):
            work.session.get_logic(Needy)


def test_the_end_of_the_window_stops_between_batches_without_failing(erp, after_batch):
    erp.table("t (id INT PRIMARY KEY, v INT)", "(1, NULL)", "(2, NULL)")
    run = erp.context(until=erp.clock.now() + timedelta(minutes=1))
    after_batch(lambda _: setattr(erp.clock, "time", run.options.until))
    erp.controller(Fill(table="t", column="v", value=1, batch_size=1), AddsYear()).request(run)
    first, second = run.parts.values()
    assert (first.status, first.counts.updated, second.status) == ("Complete", 1, "New")
    assert "window" in first.notes[0]
    assert erp.rows("t") == [(1, 1), (2, None)]


def test_a_locked_row_is_waited_for_and_then_checked_again(erp, monkeypatch):
    erp.table("t (id INT PRIMARY KEY, v INT)", "(1, NULL)", "(2, NULL)")
    task = Fill(table="t", column="v", value=1)
    with erp.database.engine.connect() as application:
        application.exec_driver_sql("UPDATE t SET v = 9 WHERE id = 2")
        impatient = erp.context()
        erp.controller(task, lock_timeout=timedelta(milliseconds=300)).request(impatient)
        assert "lock_timeout" in impatient.failed[0].error

        run = erp.context()
        thread = Thread(target=erp.controller(task).request, args=(run,))
        thread.start()
        while not run.counts.read and thread.is_alive():
            thread.join(0.01)
        application.exec_driver_sql("UPDATE t SET v = NULL WHERE id = 1")  # It holds no lock.
        application.commit()
        thread.join()
    assert (run.counts.updated, run.counts.unchanged) == (1, 1)
    assert erp.rows("t") == [(1, 1), (2, 9)]


def test_check_names_every_mistake_and_changes_nothing(erp):
    erp.table("todos (id INT PRIMARY KEY, owner INT)", "(1, NULL)")
    tasks = [
        Purge(table="todo", where="id = 1"),
        Fill(table="todos", column="ownr", value=1),
        Fill(table="todos", column="owner", expression="nothing + 1"),
        Check(query="SELECT * FROM nowhere"),
        Fill(table="todos", column="owner", value=1),
    ]
    with pytest.raises(ConfigError) as raised:
        erp.controller(*tasks).check(erp.context())
    expected = ["Did you mean todos?", "Did you mean owner?", "nothing", "nowhere"]
    for line, text in zip(str(raised.value).splitlines(), expected, strict=True):
        assert text in line
    assert (erp.rows("todos"), erp.tables()[1]) == ([(1, None)], [])


def test_check_points_out_a_missing_index(erp):
    erp.table("rates (code INT, rate INT)")
    erp.table("t (id INT PRIMARY KEY, code INT, rate INT)")
    controller = erp.controller(
        Fill(
            table="t",
            column="rate",
            lookup=Lookup(table="rates", on={"code": "code"}, value="rate"),
        ),
        Orphans(table="rates", columns=("code",), parent="t"),
    )
    (advice,) = controller.check(erp.context())
    assert advice.startswith("task 1: Add an index on rates (code)")
    erp.sql("CREATE INDEX by_code ON rates (code, rate)")
    assert controller.check(erp.context()) == []


def test_samples_hide_what_looks_secret_and_are_short(erp):
    row = f"(1, 'hunter2', '{'x' * 5000}')"
    erp.table("users (id INT PRIMARY KEY, password_hash TEXT, bio TEXT)", row, "(2, '', '')")
    (sample,) = erp.repair(Purge(table="users", where="id = 1")).samples
    assert sample.before == {"password_hash": "***", "bio": "x" * 200 + "..."}


def test_a_table_may_stand_in_another_schema(erp_on):
    erp = erp_on("postgresql")
    erp.sql('CREATE SCHEMA "Connect"')
    erp.table('"Connect".t (id INT PRIMARY KEY)', "(1)", "(2)")
    erp.repair(Purge(table="Connect.t", where="t.id = 1", archive="Connect.old"))
    assert (erp.ids('"Connect".t'), erp.ids('"Connect".old')) == ([2], [1])
    erp.undo()
    assert erp.repair(Fill(table="Connect.t", column="id", value=3, missing=(2,))).counts.updated
    erp.undo()
    assert erp.ids('"Connect".t') == [1, 2]


def test_a_mistaken_schema_is_named(erp_on):
    erp = erp_on("postgresql")
    erp.sql('CREATE SCHEMA "Clinic"')
    error = erp.refused(Purge(table="clinic.animals", where="id = 1"))
    assert "no schema clinic" in error
    assert "Clinic" in error
