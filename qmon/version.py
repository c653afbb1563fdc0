"""The version: the commit's date and time in UTC, and its hash, as in 2027.1.2.184729+g5adb2270.

Every commit on main is a release, so this needs no tags, and a shallow clone gives the same answer. The build runs
this file on its own, so it imports nothing of qmon.
"""

import subprocess
import time
from functools import cache
from pathlib import Path

UNKNOWN = "0+unknown"
_PACKAGE = Path(__file__).resolve().parent
_ARCHIVED = "$Format:%ct %H$"  # `git archive`, and so a downloaded ZIP, fills this in


def _from_commit(seconds: str, digest: str) -> str:
    at = time.gmtime(int(seconds))
    return f"{at.tm_year}.{at.tm_mon}.{at.tm_mday}.{int(time.strftime('%H%M%S', at))}+g{digest[:8]}"


def _ask_git(repository: Path) -> str:
    command = ["git", f"--git-dir={repository}", "log", "-1", "--no-show-signature", "--format=%ct %H"]
    said = subprocess.check_output(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, text=True, timeout=10)
    return _from_commit(*said.split())


@cache
def find_version(package: Path = _PACKAGE) -> str:
    root = package.parent
    try:
        if (root / ".git").exists() and (root / "packaging/launch.py").exists():  # not a lab's own repository
            return _ask_git(root / ".git")
        if _ARCHIVED[0].isdigit():
            return _from_commit(*_ARCHIVED.split())
        return (package / "VERSION").read_text(encoding="utf-8").strip()  # written by the build
    except (OSError, subprocess.SubprocessError):
        return UNKNOWN
