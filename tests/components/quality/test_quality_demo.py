"""The demo's nine tasks, and undo, the way that users meet them."""

import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from headrace.containers import load
from headrace.controllers.data_quality import undoing
from headrace.controllers.demo import quality
from headrace.framework import ConfigError

CUSTOM = """
import sqlalchemy as sa
from headrace.framework import Settings
from headrace.framework.quality import Assignment, Findings

class Only(Settings):
    segment: str

class Deactivate:
    def __init__(self, filter: Only) -> None:
        self.filter = filter

    def request(self, assignment: Assignment) -> Findings:
        sql = sa.text("UPDATE accounts SET active = 0 WHERE segment = :segment")
        return Findings(updated=assignment.session.execute(sql, vars(self.filter)).rowcount)

def step(run):
    pass
"""
MORE = """
[[jobs.DataQuality.tasks]]
name = "Schools"
type = "demo_rules:Deactivate"
filter = { segment = "school" }

[jobs.Other]
type = "steps"
steps = [{ type = "demo_rules:step" }]
"""


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "headrace.toml"
    path.write_text('[databases]\nerp = "sqlite:///erp.db"\n' + quality.create(tmp_path))
    return path


def state(config):
    with closing(sqlite3.connect(config.parent / "erp.db")) as erp:
        rows = sorted(line for line in erp.iterdump() if "_headrace_" not in line)
    return rows, sorted((config.parent / "documents").iterdir())


def headrace(config, *arguments):
    command = [sys.executable, "-m", "headrace", *arguments, "-c", config]
    return subprocess.run(command, capture_output=True, text=True)


def test_nine_tasks_repair_the_demo_once_and_undo_brings_the_dirt_back(config):
    dirty = state(config)
    with load(config) as app:
        preview = app.run("DataQuality", dry_run=True)
        assert state(config) == dirty
        run = app.run("DataQuality")
        assert (run.status, len(run.parts)) == ("Complete", 9)
        assert all(part.counts.changed and part.samples for part in run.parts)
        assert [p.counts for p in preview.parts] == [p.counts for p in run.parts]

        clean = state(config)
        again = app.run("DataQuality")
        assert (again.counts.changed, state(config)) == (0, clean)

        undo = app.execute("DataQuality", undoing(run))
        assert [part.name for part in undo.parts] == [part.name for part in reversed(run.parts)]
        assert state(config) == dirty
        assert app.execute("DataQuality", undoing(run)).reason == "already_done"
        assert app.execute("DataQuality", undoing(again)).reason == "no_data"
        for past in preview, undo:
            with pytest.raises(ConfigError):
                undoing(past)


def test_undo_says_which_custom_tasks_it_cannot_undo(config):
    (config.parent / "demo_rules.py").write_text(CUSTOM)
    config.write_text(config.read_text() + MORE)
    assert headrace(config, "check").returncode == 0
    run = json.loads(headrace(config, "run", "DataQuality", "--json").stdout)
    assert run["parts"][-1]["counts"]["updated"] == 10

    undo = headrace(config, "undo", str(run["id"]))
    assert undo.returncode == 0
    assert "Schools:\n  Cannot be undone" in undo.stdout

    other = json.loads(headrace(config, "run", "Other", "--json").stdout)
    assert headrace(config, "undo", str(other["id"])).returncode == 2


def test_other_jobs_do_not_pay_for_the_orm(config):
    script = (
        "import sys; from headrace.containers import load\n"
        "with load(sys.argv[1]) as app: app.run('DataQuality', dry_run=True)\n"
        "print('sqlalchemy.orm' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, config], capture_output=True, text=True)
    assert done.stdout == "False\n"


PURGE = """
[databases]
erp = "sqlite:///erp.db"

[jobs.Tidy]
type = "data_quality"
database = "erp"
tasks = [{ type = "purge", table = "t", where = "id = (SELECT min(id) FROM t)" }]
"""


class TestStores:
    """Each run deletes one row."""

    @pytest.fixture
    def config(self, tmp_path):
        with closing(sqlite3.connect(tmp_path / "erp.db")) as erp:
            erp.executescript(
                "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3)"
            )
        return tmp_path / "headrace.toml"

    def use(self, config, store):
        config.write_text(f'[headrace]\nstore = "sqlite:///{store}.db"\n{PURGE}')

    def repair(self, config, store):
        self.use(config, store)
        with load(config) as app:
            assert app.run("Tidy").id == 1

    def ids(self, config):
        with closing(sqlite3.connect(config.parent / "erp.db")) as erp:
            return [id for (id,) in erp.execute("SELECT id FROM t ORDER BY id")]

    def test_a_restored_store_undoes_its_own_run_1(self, config):
        self.repair(config, "old")
        self.repair(config, "new")
        self.use(config, "old")
        assert headrace(config, "undo", "1").returncode == 0
        assert self.ids(config) == [1, 3]

    def test_without_the_store_the_journal_is_enough(self, config):
        self.repair(config, "lost")
        self.use(config, "new")
        assert "There is no run 2" in headrace(config, "undo", "2").stderr
        for _ in range(2):  # The first undo becomes the new store's run 1.
            assert headrace(config, "undo", "1").returncode == 0
            assert self.ids(config) == [1, 2, 3]

    def test_of_two_lost_runs_the_user_picks_one(self, config):
        self.repair(config, "lost")
        self.repair(config, "lost_too")
        self.use(config, "new")
        asked = headrace(config, "undo", "1")
        assert (asked.returncode, self.ids(config)) == (2, [3])
        _, later = re.findall(r"--started (\S+)", asked.stderr)
        assert headrace(config, "undo", "1", "--started", later).returncode == 0
        assert self.ids(config) == [2, 3]
