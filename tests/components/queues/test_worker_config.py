"""What is refused, and what counts as a difference between two machines' configs."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.containers import build, load
from headrace.controllers import cli
from headrace.controllers.running.fingerprints import confirm
from headrace.framework import ConfigError, HeadraceError

CONFIG = """
[headrace]
store = "postgresql://127.0.0.1:1/store"
broker = "redis://127.0.0.1:1"
timezone = "Europe/Berlin"

[databases]
crm = "postgresql://etl:hunter2@crm.example.com/crm"
erp = "postgresql://etl@${ERP_HOST}/erp"
other = "sqlite:///other.db"

[jobs.Crm]
type = "import"
every = "1h"
reader = { type = "sql", database = "crm", tables = ["members"] }
writer = { type = "sql", database = "erp" }
"""


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    """Writes CONFIG, with one replacement, to a folder of its own."""
    monkeypatch.setenv("ERP_HOST", "erp.example.com")

    def write(old="", new=""):
        assert old in CONFIG
        (folder := tmp_path / str(len([*tmp_path.iterdir()]))).mkdir()
        (folder / "headrace.toml").write_text(CONFIG.replace(old, new), encoding="utf-8")
        return folder / "headrace.toml"

    return write


def draft(path: Path):
    with load(path) as app:
        return app.operations.draft("Crm", "kim")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('store = "postgresql://127.0.0.1:1/store"', "", "SQLite file cannot be shared"),
        ("postgresql://127.0.0.1:1/store", "sqlite:///runs.db", "SQLite file cannot be shared"),
        ("redis://127.0.0.1:1", "memory://", "headrace.broker: give a URL"),
        ("redis://127.0.0.1:1", "redis://", "headrace.broker: give a URL"),
        ('every = "1h"', 'queue = "a, b"', "jobs.Crm.queue: name a queue"),
    ],
)
def test_a_config_that_cannot_work_is_refused_with_the_reason(config, old, new, words):
    with pytest.raises(ConfigError, match=words):
        load(config(old, new))


@pytest.mark.parametrize(
    ("old", "new", "arguments", "words"),
    [
        ('broker = "redis://127.0.0.1:1"', "", [], "a worker needs one"),
        ('every = "1h"', 'queue = "dmz"', ["--queue", "dmx"], "Did you mean dmz?"),
        ("redis://127.0.0.1:1", "redis://:barley/x@127.0.0.1:1", [], "not a broker's URL"),
        ("redis://127.0.0.1:1", "redis://127.0.0.1:1?colour=red", [], "not a broker's URL"),
    ],
)
def test_a_worker_that_could_do_nothing_does_not_start(config, capsys, old, new, arguments, words):
    assert cli.main(["worker", "-c", str(config(old, new)), *arguments], load, build) == 2
    assert words in (told := capsys.readouterr().err)
    assert "barley" not in told


@pytest.mark.parametrize(
    ("old", "new", "aspect"),
    [
        ('["members"]', '["members", "visits"]', "the job's settings"),
        ('database = "erp" }', 'database = "erp", on_missing = "delete" }', "the job's settings"),
        ('every = "1h"', 'queue = "dmz"', "the job's settings"),
        ("crm.example.com", "test.example.com", "the URLs of its databases"),
        ("/erp", "/erp_test", "the URLs of its databases"),
        ("Europe/Berlin", "Africa/Lagos", "the time zone"),
    ],
)
def test_a_difference_in_the_work_is_named(config, old, new, aspect):
    with pytest.raises(HeadraceError, match=f"this run, in {aspect}\\."):
        confirm(draft(config()), draft(config(old, new)).fingerprint)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('every = "1h"', 'cron = "0 6 * * *"\nenabled = false  # For now.'),
        ('type = "sql", database = "erp"', 'database = "erp", type = "sql"'),
        ("other.db", "another.db"),
        ("127.0.0.1:1/store", "store.example.com/store"),
        ("Europe/Berlin", "Europe/Paris"),
    ],
)
def test_what_does_not_change_the_work_may_differ(config, monkeypatch, old, new):
    ours = draft(config()).fingerprint
    monkeypatch.setenv("ERP_HOST", "localhost")
    assert ours
    assert draft(config(old, new)).fingerprint == ours


@settings(max_examples=20)
@given(password=st.text("abcXYZ019-_.~%!*", min_size=8))
def test_a_fingerprint_tells_nothing_of_a_password(config, password):
    assert draft(config("hunter2", password)).fingerprint == draft(config()).fingerprint


def test_without_a_broker_a_waiting_run_survives_an_edit_of_its_job(config):
    run = draft(config('broker = "redis://127.0.0.1:1"', ""))
    assert run.fingerprint is None
    assert "fingerprint" not in draft(config()).model_dump_json()
