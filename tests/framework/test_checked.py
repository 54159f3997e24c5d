"""A component built by hand checks its settings as the config does."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Literal

import pytest
import sqlalchemy as sa

from headrace.controllers.importing import ImportController
from headrace.controllers.steps import StepsController
from headrace.framework import Clock, ConfigError, Database, Duration, Settings, checked
from headrace.framework.testing import MemoryReader, MemoryWriter


class Login(Settings):
    user: str


@checked
@dataclass
class Export:
    path: str
    mode: Literal["keep", "delete"] = "keep"
    wait: Duration = timedelta(0)
    login: Login | None = None
    database: Database | None = None
    clock: Clock | None = None


def test_it_takes_what_a_config_can_say_and_what_python_can(clock):
    export = Export(Path("a.csv"), wait="15m", login={"user": "kim"}, clock=clock)
    assert export == Export("a.csv", "keep", timedelta(minutes=15), Login(user="kim"), None, clock)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Export("a", "Keep"), "Export.mode: it must be 'keep' or 'delete'."),
        (lambda: Export("a", wait=15), "Export.wait: give a number and a unit"),
        (lambda: Export("a", mdoe="keep"), "Export.mdoe: unknown key. Did you mean mode?"),
        (lambda: Export("a", login={"usr": "kim"}), "Export.login.user: this key is required"),
        (lambda: Export(), "Export.path: this key is required"),
        (lambda: Export("a", database="erp"), "Export.database: give SqlDatabase"),
        (lambda: Export("a", database=sa.create_engine("sqlite://")), "give SqlDatabase"),
        (lambda: ImportController(MemoryReader, MemoryWriter()), "reader: give an object, not"),
        (lambda: ImportController(MemoryReader(), "erp"), "writer: give a function, or an"),
        (lambda: StepsController([print]), "StepsController.steps: give a dict"),
    ],
)
def test_a_mistake_names_the_setting(make, message):
    with pytest.raises(ConfigError, match=message):
        make()


def test_a_function_will_do_as_a_component(run_context):
    StepsController({"note": lambda run: run.plan("noted")}).request(run_context)
    assert list(run_context.parts) == ["note", "noted"]
