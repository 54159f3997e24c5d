"""What a component declares is never lost behind another."""

import pytest

from headrace.components.transforms.columns import Columns
from headrace.controllers.importing import ImportController
from headrace.framework import Attempts, FanOut, HeadraceError, Table, Wrapper
from headrace.framework.capabilities import can_dry_run, can_verify, lane_of
from headrace.framework.testing import MemoryReader, MemoryWriter

WRAPPERS = """
from headrace.framework import Wrapper, Writer

class Plain:
    def __init__(self, inner: Writer):
        self.inner = inner

    def request(self, delivery):
        return self.inner.request(delivery)

class Derived(Wrapper, Plain): ...

def function(delivery, inner: Writer):
    return inner.request(delivery)
"""


@pytest.fixture
def wrapped(project):
    def load(wrapper):
        (project / "wrappers.py").write_text(WRAPPERS)
        (project / "members.csv").write_text("id,name\n1,Kim\n")
        job = '[jobs.{}]\ntype = "import"\nreader = {{ type = "file", path = "members.csv" }}\n'
        sql = '{ type = "sql", database = "erp" }'
        return project.write(
            '[databases]\nerp = "sqlite:///erp.db"',
            job.format("Bare") + f"writer = {sql}",
            job.format("Wrapped") + f'writer = {{ type = "wrappers:{wrapper}", inner = {sql} }}',
        ).load()

    return load


@pytest.mark.parametrize("wrapper", ["Plain", "function"])
def test_any_wrapper_keeps_the_lane_and_refuses_a_dry_run(wrapped, wrapper, project):
    app = wrapped(wrapper)
    assert app.jobs.lane("Wrapped") == app.jobs.lane("Bare") != "Bare"
    assert "supports_dry_run" in app.run("Wrapped", dry_run=True).error
    assert "supports_verify" in app.verify("Wrapped").error
    assert not (project / "erp.db").exists()


def test_a_derived_wrapper_gives_a_real_preview(wrapped, project):
    run = wrapped("Derived").run("Wrapped", dry_run=True)
    assert (run.status, run.counts.inserted) == ("Complete", 1)
    assert not (project / "erp.db").exists()


def test_a_wrapper_can_do_only_what_all_inside_it_can():
    class Careless:
        lane = "erp"

        def request(self, delivery): ...

    careful = Attempts(FanOut({"a": MemoryWriter()}), on=OSError)
    assert (can_dry_run(careful), can_verify(careful), lane_of(careful)) == (True, False, None)
    mixed = Attempts(FanOut({"a": MemoryWriter(), "b": Careless()}), on=OSError)
    assert (can_dry_run(mixed), lane_of(mixed)) == (False, "erp")
    assert not can_dry_run(Wrapper())


def test_a_wrapped_transform_still_refuses_a_typo(run_context, memory_writer):
    transform = Attempts(Columns(drop=["pinn"]), on=OSError)
    controller = ImportController(MemoryReader(t=[{"pin": 1}]), memory_writer, [transform])
    with pytest.raises(HeadraceError, match="no column pinn"):
        controller.request(run_context)


@pytest.mark.parametrize("fails_in", ["source", "transform"])
def test_a_run_whose_only_table_fails_is_not_without_data(run_context, memory_writer, fails_in):
    def broken(_):
        raise HeadraceError("It is broken.")

    table = Table.of("t", [{"a": 1}])
    reader = MemoryReader(Table(table.schema, broken) if fails_in == "source" else table)
    transforms = [broken] if fails_in == "transform" else []
    assert ImportController(reader, memory_writer, transforms).request(run_context) is None
    assert run_context.failed
