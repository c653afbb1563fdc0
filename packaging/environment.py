"""The clone's .venv, and a stamp file in it that records the last completed installation."""

import contextlib
import hashlib
import json
import os
import shutil
import sys
import time
import venv
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from prerequisites import Refused, has_module, say, succeeds

if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

else:
    import fcntl

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


class Environment:
    def __init__(self, root: Path) -> None:
        self._root, self._folder = root, root / ".venv"
        self._stamp = self._folder / "qmon-stamp.json"
        self.python = self._folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
        # An environment works only at the path, and with the Python version, that it was created for.
        self._made_for = [str(root), sys.implementation.cache_tag]
        self._constraints = root / "packaging/constraints.txt"
        declared = (root / "pyproject.toml").read_bytes() + self._constraints.read_bytes()
        self._project = hashlib.sha256(declared).hexdigest()

    def _installed(self) -> dict[str, Any]:
        """Empty unless an installation for this place and this Python has finished."""
        with contextlib.suppress(OSError, ValueError):
            stamp: dict[str, Any] = json.loads(self._stamp.read_bytes())
            if stamp.get("version") == 1 and stamp["made_for"] == self._made_for and self.python.exists():
                return stamp
        return {}

    def _write_stamp(self, project: str, extras: list[str]) -> None:
        self._stamp.write_text(
            json.dumps({"version": 1, "made_for": self._made_for, "project": project, "extras": extras})
        )

    def has(self, extras: Collection[str]) -> bool:
        stamp = self._installed()
        return stamp.get("project") == self._project and set(extras) <= set(stamp["extras"])

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with (self._root / ".venv.lock").open("a") as file:
            waited = False
            while True:
                with contextlib.suppress(BlockingIOError, PermissionError):
                    _lock(file.fileno())
                    break
                if not waited:
                    say("Waiting for another launcher, which is installing.")
                waited = True
                time.sleep(0.2)
            yield

    def install(self, extras: Collection[str]) -> None:
        with self._locked():
            if self.has(extras):
                return
            before = self._installed()
            wanted = sorted({*extras, *before.get("extras", ())})
            say(f"Installing qmon into {self._folder}. This is done once, and takes a few minutes.")
            # A working environment with no stamp is the user's own, and keeps its packages.
            kept = bool(before) or (self.python.exists() and not self._stamp.exists())
            if not kept and self._folder.exists():
                shutil.rmtree(self._folder)
            self._folder.mkdir(exist_ok=True)
            if before or not kept:
                self._stamp.write_text("{}")  # if interrupted, start afresh: pip trusts half-written packages
            if not kept:
                venv.create(self._folder, symlinks=sys.platform != "win32")
            if not self._pip_install(f"{self._root}[{','.join(wanted)}]" if wanted else str(self._root)):
                if before:
                    self._write_stamp(before["project"], before["extras"])
                raise Refused(
                    "pip could not install qmon's packages, for the reason above. Check the network. If this system "
                    "cannot have one of the tested versions, set QMON_UNLOCKED=1 to let pip choose."
                )
            self._write_stamp(self._project, wanted)

    def _pip_install(self, requirement: str) -> bool:
        python = str(self.python)
        if has_module("ensurepip"):
            if not succeeds([python, "-I", "-m", "ensurepip"], quiet=True):
                return False
            pip = [python, "-P", "-m", "pip"]
        else:  # Debian without python3-venv: the system's pip can install into another environment
            pip = [sys.executable, "-P", "-m", "pip", "--python", python]
        options = ["--quiet", "--no-input", "--disable-pip-version-check"]
        if not os.environ.get("QMON_UNLOCKED"):
            options += ["--constraint", str(self._constraints)]
        return succeeds([*pip, "install", *options, "-e", requirement])
