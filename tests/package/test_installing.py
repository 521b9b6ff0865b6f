"""The package as users get it, in a clean environment away from the checkout."""

import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from support.crawling import write_spider
from support.services import program

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def checkout(tmp_path):
    """The tracked files as they are now, in a repository of their own."""
    copy = tmp_path / "checkout"
    for name in run("git", "-C", ROOT, "ls-files").splitlines():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    git = "git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@test.example"
    for step in (["init"], ["add", "."], ["commit", "-m", "copy"]):
        run(*git, *step)
    return copy


def crawls_once_installed(requirement, site):
    run(program("uv"), "venv", "-p", sys.executable, "clean")
    run(program("uv"), "pip", "install", "-p", "clean/bin/python", requirement)
    assert run("clean/bin/fetchman2", "--version").startswith("fetchman2 0.")
    items = run("clean/bin/fetchman2", "run", write_spider(), "-a", f"url={site.tree(5)}")
    assert len(items.splitlines()) == 5


def test_the_wheel_and_sdist_hold_the_whole_package_and_nothing_else(checkout, site):
    run(program("uv"), "build", checkout, "-o", "dist")
    (wheel,), (sdist,) = Path("dist").glob("*.whl"), Path("dist").glob("*.tar.gz")
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    with tarfile.open(sdist) as archive:
        folders = {name.split("/")[1] for name in archive.getnames() if name.count("/") > 1}
    assert shipped == set(run("git", "-C", checkout, "ls-files", "fetchman2").splitlines())
    assert folders == {"fetchman2", "fetchman2.egg-info"}

    crawls_once_installed(wheel, site)
    for command in ("harvest", "cc", "migrate", "dashboard"):
        assert "--help" in run("clean/bin/fetchman2", command, "--help")
    lacking = ["clean/bin/fetchman2", "run", "spider.py", "-o", "out.parquet"]
    assert '".[parquet]"' in subprocess.run(lacking, capture_output=True, text=True).stderr


def test_it_installs_from_a_git_url(checkout, site):
    crawls_once_installed(f"fetchman2 @ git+{checkout.as_uri()}", site)
