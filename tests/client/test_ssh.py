"""Through a real sshd, which the test starts on loopback with keys and settings of its own."""

import os
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from qmon.analysis.status import State
from qmon.client.link import Address
from qmon.client.station import StationClient
from qmon.ipc.spawn import own_command
from qmon.model.errors import BadInput
from qmon.station.link import protocol
from tests.stations import answer_to, eventually, set_options
from tests.systems import WINDOWS, shell_line, windows_only

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
FAKE_SSH = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[-1], shell=True))"


@pytest.fixture
def sshd(tmp_path, monkeypatch):
    if os.getuid() == 0 and sys.platform == "linux":
        Path("/run/sshd").mkdir(0o755, exist_ok=True)  # root's sshd needs this folder, which its service would make
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    (tmp_path / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {tmp_path}/host\nAuthorizedKeysFile {tmp_path}/user.pub\n"
        f"PidFile none\nStrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
        f"SetEnv HOME={tmp_path} QMON_STATIONS={os.environ['QMON_STATIONS']}\n"
    )
    (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {(tmp_path / 'host.pub').read_text()}")
    (tmp_path / "config").write_text(
        f"Host lab\nHostName 127.0.0.1\nPort {port}\nIdentityFile {tmp_path}/user\nIdentitiesOnly yes\n"
        f"IdentityAgent none\nUserKnownHostsFile {tmp_path}/known\n"
        f"RemoteCommand tmux attach\nRequestTTY force\nExitOnForwardFailure yes\nLocalForward {port} 127.0.0.1:{port}\n"
    )
    monkeypatch.setenv("QMON_SSH", shlex.join(["ssh", "-F", str(tmp_path / "config")]))
    monkeypatch.setenv("QMON_REMOTE", f"echo Welcome to the lab; {shlex.join(own_command())}")
    with subprocess.Popen([SSHD, "-D", "-e", "-f", tmp_path / "sshd_config"], stderr=subprocess.PIPE) as process:
        try:
            assert b"listening" in process.stderr.readline()
            yield psutil.Process(process.pid)
        finally:
            process.terminate()


@windows_only("elsewhere the test with a real sshd covers this")
def test_the_relay_works_through_an_ssh_named_by_its_path(serve, attach, monkeypatch):
    monkeypatch.setenv("QMON_SSH", shell_line(sys.executable, "-c", FAKE_SSH))
    monkeypatch.setenv("QMON_REMOTE", f"echo Welcome & {shell_line(*own_command())}")
    station = serve()
    assert answer_to(attach("lab:bench"), set_options(queues=3)).error is None
    assert station.session.settings.queues == 3


@pytest.mark.skipif(WINDOWS or not SSHD, reason="needs OpenSSH's server for Unix")
def test_a_remote_window_goes_stale_and_comes_back(sshd, serve, attach):
    station = serve()
    view = attach("lab:bench")
    assert answer_to(view, set_options(queues=3)).error is None
    assert station.session.settings.queues == 3

    link = sshd.children(recursive=True)
    for one in link:  # as if the cable were pulled: nothing is closed, and nothing comes
        one.suspend()
    try:
        eventually(lambda: view.status().state == State.STALE, view)
        assert view.status().bytes_per_s is None
    finally:
        for one in link:
            with suppress(psutil.NoSuchProcess):
                one.kill()
    eventually(lambda: view.link.error, view)
    assert view.status().state == State.STALE and "lab" in view.status().reason
    assert answer_to(view, protocol.Acknowledge()).error or not view.link.error

    seen = station.session.history.totals.ledger.processed
    eventually(lambda: view.history.totals.ledger.processed > seen and view.status().state != State.STALE, view)
    assert len(view.history.setups) == 2 and station.session.running

    with pytest.raises(BadInput, match="mean bench"):
        StationClient.connect(Address("bnch", "lab"))
