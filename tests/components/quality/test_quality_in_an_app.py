"""Repairs that are wired in Python, beside the user's services and imports."""

from threading import Event, Thread

from headrace.components.quality import Orphans, Purge
from headrace.components.readers.sql import SqlReader
from headrace.components.writers.sql import SqlWriter
from headrace.containers import build
from headrace.controllers.data_quality import DataQualityController, undoing
from headrace.controllers.importing import ImportController
from headrace.framework import Job
from headrace.framework.settings import Folder


class Mailer:
    def __init__(self, sent: list) -> None:
        self.sent = sent


class Reminders:
    def __init__(self, mailer: Mailer, folder: Folder) -> None:
        self.remind = lambda: mailer.sent.append(folder)


class Remind:
    def __init__(self, mailer: Mailer) -> None:
        self.mailer = mailer

    def request(self, assignment):
        self.mailer.sent.append("from the task")
        assignment.session.get_logic(Reminders).remind()


def test_a_service_reaches_a_task_and_its_logic(erp_on, tmp_path):
    mailer, databases = Mailer([]), {"erp": erp_on("sqlite").database.config_url}
    jobs = {"Q": {"type": "data_quality", "database": "erp", "tasks": [{"type": Remind}]}}
    with build(databases=databases, services={Mailer: mailer}, jobs=jobs, folder=tmp_path) as app:
        assert app.run("Q").status == "Complete"
    assert mailer.sent == ["from the task", tmp_path.resolve()]


def test_a_repair_built_by_hand_has_a_dry_run_and_an_undo(erp_on, tmp_path):
    erp = erp_on("sqlite")
    erp.table("mails (id INT PRIMARY KEY, sent_at DATETIME)", "(1, '2001-01-01')", "(2, NULL)")
    tasks = {"Old mails": Purge(table="mails", column="sent_at", older_than="90d")}
    job = Job(lambda: DataQualityController(erp.database, tasks))
    with build(jobs={"Tidy": job}, folder=tmp_path) as app:
        assert (app.run("Tidy", dry_run=True).counts.deleted, erp.ids("mails")) == (1, [1, 2])
        run = app.run("Tidy")
        assert erp.ids("mails") == [2]
        app.execute("Tidy", undoing(run))
    assert erp.ids("mails") == [1, 2]


def test_a_line_is_no_orphan_while_its_order_is_still_being_imported(erp_on, tmp_path):
    shop, erp = erp_on("sqlite"), erp_on("sqlite")
    shop.table("lines (id INT PRIMARY KEY, order_id INT)", "(1, 1)", "(2, 1)", "(3, 2)")
    shop.table("orders (id INT PRIMARY KEY)", "(1)", "(2)")
    erp.table("orders (id INT PRIMARY KEY)", "(1)")
    halfway, go_on = Event(), Event()

    class SlowImport:
        """Commits the lines, and only later their orders."""

        def __init__(self):
            self.lines, self.orders = (
                ImportController(
                    SqlReader(shop.database, tables=[name]), SqlWriter(erp.database, adopt=True)
                )
                for name in ("lines", "orders")
            )

        def request(self, run):
            self.lines.request(run)
            halfway.set()
            go_on.wait(60)
            self.orders.request(run)

    tasks = {
        "Lines": Orphans(table="lines", columns=["order_id"], parent="orders", action="delete")
    }
    jobs = {"Import": Job(SlowImport), "Q": Job(lambda: DataQualityController(erp.database, tasks))}
    with build(jobs=jobs, folder=tmp_path) as app:
        importing = Thread(target=app.run, args=["Import"])
        importing.start()
        assert halfway.wait(60)
        repairing = Thread(target=app.run, args=["Q"])
        repairing.start()
        repairing.join(1)  # Long enough to delete the line, if it did not wait.
        go_on.set()
        importing.join()
        repairing.join()
        assert [run.status for run in app.history()] == ["Complete", "Complete"]
    assert erp.ids("lines") == [1, 2, 3]
