"""The systemd unit, and what qmon does where a service starts it too early or with no home."""

import os
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from qmon.engine.opencl import devices
from qmon.model.errors import Failure, QmonError
from qmon.sources.registry import open_source
from tests.systems import linux_only

UNIT = Path(__file__).parents[2] / "packaging/qmon-digitiser.service"
KEYS = dict(line.split("=", 1) for line in UNIT.read_text().splitlines() if line[:1].isalpha())

pytestmark = linux_only("systemd")


def is_retried(status):
    return status != 0 and str(status) not in (KEYS["RestartPreventExitStatus"], KEYS["SuccessExitStatus"])


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is absent")
def test_systemd_accepts_the_unit():
    done = subprocess.run(["systemd-analyze", "verify", "--man=no", UNIT], capture_output=True, text=True)
    assert done.returncode == 0 and UNIT.name not in done.stderr


@pytest.mark.parametrize(
    ("code", "said"), [("killed", "failure: The station was ended by signal KILL.\n"), ("exited", "")]
)
def test_a_killed_station_raises_the_alarm(tmp_path, code, said):
    (tmp_path / "alarm.sh").write_text('#!/bin/sh\necho "$QMON_EVENT: $QMON_MESSAGE"')
    (tmp_path / "alarm.sh").chmod(0o700)
    command = shlex.split(KEYS["ExecStopPost"].replace("$$", "$"))
    variables = os.environ | {"EXIT_CODE": code, "EXIT_STATUS": "KILL"}
    assert subprocess.check_output(command, cwd=tmp_path, env=variables, text=True) == said


@pytest.mark.parametrize(
    ("source", "retried"),
    [
        ("udp://127.0.0.1:{port}", True),
        ("/dev/qmon-still-off", True),
        ("udp://127.0.0.1", False),
        ("absent.wav", False),
    ],
)
def test_only_a_source_that_may_become_free_or_appear_is_retried(settings, source, retried):
    with socket.socket(type=socket.SOCK_DGRAM) as other:
        other.bind(("127.0.0.1", 0))
        with pytest.raises(QmonError) as refusal:
            open_source(settings(source=source.format(port=other.getsockname()[1])))
    assert is_retried(refusal.value.exit_status) == retried


@pytest.mark.parametrize("lists_devices", [False, True], ids=["as PoCL", "as a GPU's driver"])
def test_an_unusable_home_folder_is_named(tmp_path, monkeypatch, lists_devices):
    devices.find_devices()
    (tmp_path / "file").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "file" / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    if not lists_devices:
        monkeypatch.setattr(devices.cl, "get_platforms", list)
    with pytest.raises(Failure, match=r"file/home/\.cache.* cannot be written.*XDG_CACHE_HOME"):
        devices.Device(None)


def test_the_engine_loads_with_an_unusable_home_folder_so_that_it_can_name_it(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "file" / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.delenv("PYOPENCL_NO_CACHE", raising=False)
    done = subprocess.run([sys.executable, "-m", "qmon", "run", "--records", "1"], capture_output=True, text=True)
    assert "cannot be written" in done.stderr and "Traceback" not in done.stderr
