"""Check and directories."""

from datetime import date, timedelta

import pytest

from headrace.components.quality import Check, Directories, Range


@pytest.fixture
def members(erp):
    rows = [
        "(1, 'ab@x', 30, '2027-01-01 00:00:00')",
        "(2, 'ab@x', -1, '2027-01-08 00:00:00')",
        "(3, NULL, 200, NULL)",
        "(4, NULL, NULL, NULL)",
        "(5, 'CD@x', 120, NULL)",
        "(6, 'cd@x!', 0, NULL)",
    ]
    erp.table(f"m (id INT PRIMARY KEY, mail VARCHAR(20), age INT, at {erp.time})", *rows)
    return erp


def test_each_rule_lists_the_offending_keys(members):
    cases = [
        ({"not_null": ("mail", "id")}, "34"),
        ({"not_null": ("mail",), "where": "id > 3"}, "4"),
        ({"unique": ("mail",)}, "12"),
        ({"unique": ("mail", "age")}, ""),
        ({"range": {"age": Range(min=0, max=120)}}, "23"),
        ({"range": {"at": Range(min=date(2027, 1, 2))}}, "1"),
        ({"pattern": {"mail": "[a-z]+@x|zz"}}, "56"),
        ({"like": {"mail": "%@x"}}, "6"),
    ]
    for rule, keys in cases:
        part = members.repair(Check(table="m", action="report", **rule))
        assert sorted(sample.key["id"] for sample in part.samples) == list(keys), rule
        assert part.found == len(keys)
    assert members.tables()[1] == []


def test_a_broken_rule_fails_the_task_and_keeps_its_findings(members):
    part = members.attempt(Check(query="SELECT id, age FROM m WHERE age > 100", samples=1))
    assert (part.status, part.error, part.found) == ("Failed", "The query is not empty: 2 rows.", 2)
    assert [sample.key for sample in part.samples] == [{"id": "3", "age": "200"}]


def test_freshness(members):
    def stale(days, **settings):
        rule = {"at": timedelta(days=days)}
        return members.repair(Check(table="m", freshness=rule, action="report", **settings)).found

    assert (stale(3), stale(2), stale(3, where="id > 2")) == (0, 1, 1)


def test_a_check_needs_a_rule():
    with pytest.raises(ValueError, match="give a query"):
        Check(table="m")


@pytest.fixture
def root(erp, tmp_path):
    root = tmp_path / "share"
    (root / "there").mkdir(parents=True)
    (root / "file").touch()
    names = "there", "new/deep", "new/deep", "../out", str(tmp_path / "abs"), "file", "file/sub"
    rows = [f"({n}, '{name}')" for n, name in enumerate(names, start=1)]
    erp.table("a (id INT PRIMARY KEY, folder VARCHAR(200))", *rows, "(9, NULL)")
    return root


def folders(path):
    return sorted(p.relative_to(path).as_posix() for p in path.rglob("*") if p.is_dir())


def test_missing_folders_are_reported_by_default(erp, root):
    part = erp.repair(Directories(table="a", column="folder", root=root))
    assert [sample.key["id"] for sample in part.samples] == list("234567")
    assert folders(root) == ["there"]


def test_folders_are_created_only_under_the_root_and_undone_only_if_empty(erp, root):
    task = Directories(table="a", column="folder", root=root, action="create")
    erp.repair(task, dry_run=True)
    assert folders(root) == ["there"]
    part, id = erp.repair(task), erp.last.id
    assert (part.counts.inserted, part.counts.rejected) == (2, 4)
    assert folders(root.parent) == ["share", "share/new", "share/new/deep", "share/there"]

    (root / "new" / "letter").touch()
    assert erp.undo(id).counts.rejected == 1
    assert folders(root) == ["new", "there"]


def test_a_link_does_not_lead_out_of_the_root(erp, root, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (root / "new").symlink_to(tmp_path / "elsewhere", target_is_directory=True)
    part = erp.repair(
        Directories(
            table="a", expression="lower(folder)", root=root, action="create", where="id = 2"
        )
    )
    assert "not under" in part.samples[0].reason
    assert folders(tmp_path / "elsewhere") == []


def test_an_unmounted_share_and_too_many_folders_are_refused(erp, root):
    settings = {"table": "a", "column": "folder", "action": "create"}
    assert "mounted" in erp.refused(Directories(**settings, root=root / "gone"))
    assert "mounted" in erp.refused(Directories(**settings, root=root, marker=".mounted"))
    assert "max_rows is 0" in erp.refused(Directories(**settings, root=root, max_rows=0))
    assert folders(root) == ["there"]
