import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.version import Version

from qmon import version

find_version = version.find_version.__wrapped__
needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is absent")


def git(root, *arguments, date="2027-01-02T00:00:00Z"):
    who = ("-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false")
    subprocess.run(["git", "-C", root, *who, *arguments], check=True, env=os.environ | {"GIT_COMMITTER_DATE": date})


@pytest.fixture
def package(tmp_path):
    for folder in ("qmon", "packaging"):
        (tmp_path / folder).mkdir()
    (tmp_path / "packaging/launch.py").touch()
    (tmp_path / "qmon/VERSION").write_text("2020.1.1.0+g00000000")
    return tmp_path / "qmon"


@needs_git
def test_each_commit_has_its_own_version_and_later_ones_are_higher(package):
    git(package.parent, "init", "-q")
    found = []
    for date in ("2027-01-02T00:00:09Z", "2027-01-02T09:00:00+08:00", "2027-10-01T00:00:00Z", "2027-10-01T00:00:00Z"):
        git(package.parent, "commit", "-q", "--allow-empty", "-m", "A change", date=date)
        found.append(find_version(package))
    assert [one.partition("+")[0] for one in found[:3]] == ["2027.1.2.9", "2027.1.2.10000", "2027.10.1.0"]
    assert [str(Version(one)) for one in found] == found and len(set(found)) == 4


@needs_git
@pytest.mark.skipif(version._ARCHIVED[0].isdigit(), reason="this is an archive already")
def test_an_archive_knows_its_commit(package, tmp_path):
    shutil.copy(version.__file__, package)
    shutil.copy(Path(version.__file__).parents[1] / ".gitattributes", tmp_path)
    for arguments in ("init -q", "add .", "commit -q -m First", "archive -o out.zip HEAD"):
        git(tmp_path, *arguments.split())
    shutil.unpack_archive(tmp_path / "out.zip", tmp_path / "out")
    code = "import version; print(version.find_version(), end='')"
    said = subprocess.check_output([sys.executable, "-S", "-c", code], cwd=tmp_path / "out/qmon", text=True)
    assert said == find_version(package)


def test_an_installation_has_the_version_of_its_build_even_inside_another_repository(package):
    (package.parent / "packaging/launch.py").unlink()
    (package.parent / ".git").mkdir()
    assert find_version(package) == "2020.1.1.0+g00000000"


def test_a_clone_without_git_says_that_it_does_not_know(package, monkeypatch):
    (package.parent / ".git").mkdir()
    monkeypatch.setenv("PATH", "")
    assert find_version(package) == version.UNKNOWN
