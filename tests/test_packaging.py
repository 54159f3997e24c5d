"""Headrace as a user installs it: outside the checkout, and with no extras."""

import os
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import entry_points
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FOLDERS = "framework", "components", "controllers"


def test_the_list_of_packages_is_complete():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    folders = {file.parent for name in FOLDERS for file in (ROOT / name).rglob("*.py")}
    found = {".".join(["headrace", *folder.relative_to(ROOT).parts]) for folder in folders}
    assert set(project["tool"]["setuptools"]["packages"]) == {"headrace", *found}


def test_every_built_in_component_loads():
    points = [p for p in entry_points(group="headrace.components") if p.dist.name == "headrace"]
    assert len(points) > 10
    assert all(hasattr(point.load(), "request") for point in points)


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)


def succeed(*command, cwd):
    done = run(*command, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.timeout(900)
def test_the_demo_runs_from_a_wheel_and_from_git_beside_the_users_own_modules(tmp_path):
    source, home = tmp_path / "source", tmp_path / "home"
    for name in FOLDERS:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for file in filter(Path.is_file, ROOT.glob("[!.]*")):  # In a work tree, .git is a file.
        shutil.copy(file, source)
    git = "git", "-c", "user.name=Test", "-c", "user.email=test@example.com"
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
        succeed(*git, *arguments, cwd=source)
    succeed(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", cwd=source)

    (home / "components").mkdir(parents=True)
    for own in ("containers.py", "components/__init__.py"):
        (home / own).write_text("raise RuntimeError('the user\\'s own')")
    succeed(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    programs = tmp_path / "venv" / ("Scripts" if os.name == "nt" else "bin")
    install = programs / "python", "-m", "pip", "install", "--no-compile"

    succeed(*install, *(tmp_path / "dist").glob("*.whl"), cwd=home)
    assert "ConnectProd" in succeed(programs / "python", "-m", "headrace", "demo", ".", cwd=home)
    succeed(*install, "--force-reinstall", "--no-deps", f"git+{source.as_uri()}", cwd=home)
    assert "ConnectProd" in succeed(programs / "headrace", "demo", ".", cwd=home)

    assets = [f for n in FOLDERS for f in (source / n).rglob("*.*") if f.suffix != ".py"]
    (package,) = (tmp_path / "venv").glob("**/site-packages/headrace")
    assert [file for file in assets if not (package / file.relative_to(source)).exists()] == []

    (home / "other.toml").write_text('[databases]\nerp = "postgresql://127.0.0.1:1/erp"')
    refused = run(programs / "headrace", "check", "-c", "other.toml", cwd=home)
    assert refused.returncode != 0
    assert 'pip install ".[postgresql]"' in refused.stdout + refused.stderr
