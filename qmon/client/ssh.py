"""A station on another computer, through the user's own ssh. There, `qmon relay` connects ssh to the local socket."""

import os
import shlex
import struct
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from threading import Thread
from typing import IO, Any

from qmon.ipc.channel import MAX_MESSAGE_BYTES, BadMessage, Frames
from qmon.ipc.console import NO_CTRL_C
from qmon.model.errors import BadInput, Failure
from qmon.station.link import local

# Nobody can answer a prompt from behind a window. A dead connection must time out, so that the client reconnects.
_OPTIONS = ("BatchMode=yes", "ConnectTimeout=10", "ServerAliveInterval=2", "ServerAliveCountMax=3")
# What the user's config sets up for logging in to that host would keep the relay from running, or from being heard.
_OVERRIDES = ("RemoteCommand=none", "PermitLocalCommand=no", "ClearAllForwardings=yes")
_READY = b"qmon relay\n"  # whatever a login script prints comes before this line
_MAX_LOGIN_LINES = 1000
_LENGTH = struct.Struct(">I")


class StreamFrames:
    def __init__(self, reader: IO[bytes], writer: IO[bytes]) -> None:
        self._reader, self._writer = reader, writer

    def send_bytes(self, buf: Any) -> None:
        self._writer.write(_LENGTH.pack(len(buf)))
        self._writer.write(buf)
        self._writer.flush()

    def _read(self, count: int) -> bytes:
        if len(data := self._reader.read(count)) < count:
            raise EOFError
        return data

    def recv_bytes(self, maxlength: int | None = None) -> bytes:
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        if maxlength is not None and length > maxlength:
            raise BadMessage(f"a message of {length:,} bytes exceeds the size limit")
        return self._read(length)

    def close(self) -> None:
        for stream in (self._writer, self._reader):
            with suppress(OSError):
                stream.close()


def _ssh_command() -> list[str]:
    text = os.environ.get("QMON_SSH") or "ssh"
    return shlex.split(text.replace("\\", "\\\\") if sys.platform == "win32" else text)  # a path keeps its backslashes


class SshFrames(StreamFrames):
    """A connection to a remote station, over the standard input and output of an ssh process."""

    def __init__(self, host: str, name: str) -> None:
        ssh = _ssh_command()
        there = f"{os.environ.get('QMON_REMOTE', 'qmon')} relay {local.check_name(name)}"
        command = [*ssh, "-T", *(f"-o{option}" for option in (*_OPTIONS, *_OVERRIDES)), "--", host, there]
        self._host, self._ready = host, False
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._ssh = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors, **NO_CTRL_C
            )
        except OSError as error:
            self._errors.close()
            raise Failure(f"Cannot run {ssh[0]}: {error.strerror}. Install OpenSSH, or set QMON_SSH.") from None
        assert self._ssh.stdout and self._ssh.stdin
        super().__init__(self._ssh.stdout, self._ssh.stdin)

    def recv_bytes(self, maxlength: int | None = None) -> bytes:
        if not self._ready:
            self._ready = any(self._reader.readline(4096).endswith(_READY) for _ in range(_MAX_LOGIN_LINES))
            if not self._ready:
                raise EOFError
        return super().recv_bytes(maxlength)

    def hang_up(self) -> None:
        self._ssh.kill()

    def why_broken(self) -> str:
        """Raises BadInput if ssh connected but the remote computer has no such station."""
        with suppress(subprocess.TimeoutExpired):
            self._ssh.wait(0.3)
        self._errors.seek(0)
        said = self._errors.read(1 << 16).decode(errors="replace").strip().rpartition("\n")[2][:300]
        if self._ssh.returncode == BadInput.exit_status and not self._ready:
            raise BadInput(f"{self._host}: {said}")
        cure = " Set QMON_REMOTE to the path of qmon there." if self._ssh.returncode == 127 else ""
        return f"The link to {self._host} is broken{': ' + said.rstrip('.') if said else ''}.{cure}"

    def close(self) -> None:
        self._ssh.kill()
        self._ssh.wait()
        self._errors.close()
        super().close()


def _copy(source: Frames, target: Frames) -> None:
    with suppress(EOFError, OSError):
        while True:
            target.send_bytes(source.recv_bytes(MAX_MESSAGE_BYTES))


def relay(name: str) -> None:
    """Connects standard input and output to a station, until either side closes."""
    with closing(local.connect(name)) as station:
        # Not sys.stdin: the interpreter cannot exit while another thread is reading from it.
        client = StreamFrames(open(os.dup(0), "rb"), sys.stdout.buffer)  # noqa: PTH123, SIM115
        sys.stdout.buffer.write(_READY)

        def listen() -> None:
            _copy(client, station)
            station.hang_up()

        Thread(target=listen, daemon=True).start()
        _copy(station, client)
