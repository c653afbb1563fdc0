import contextlib
import signal
import sys
import time

import numpy as np
import psutil
import pytest

from qmon.model.errors import BadInput, Failure
from qmon.sources.processes import command
from qmon.station.session import Session
from tests.notices import news_of
from tests.sources.programs import python
from tests.systems import posix_only, windows_only, wine_limit

# Three generations of processes each create a file named after their PID. The last one ignores SIGTERM.
TREE = """
import os, pathlib, signal, subprocess, sys, time
if len(sys.argv) < 3:
    subprocess.Popen([sys.executable, "-S", *sys.argv, "child"])
else:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
pathlib.Path(__file__).with_name(f"{os.getpid()}.pid").touch()
time.sleep(100)
"""
# Its second and third starts fail with no data.
FLAKY = """
import os, sys
with open(__file__ + ".starts", "ab") as starts:
    number = starts.tell()
    starts.write(b"x")
if number not in (1, 2):
    os.write(1, b"%d%d" % (number, number))
sys.exit("USB device not found")
"""


@pytest.fixture
def tree(tmp_path):
    (script := tmp_path / "tree.py").write_text(TREE)
    return f'cmd:"{sys.executable}" -S "{script}"'


def drain(source):
    end = time.monotonic() + 60
    while time.monotonic() < end:
        source.receive(np.empty(100, np.uint8))


def pids(folder):
    return [int(path.stem) for path in folder.glob("*.pid")]


def assert_gone(folder):
    end = time.monotonic() + 30
    for pid in pids(folder):
        with contextlib.suppress(psutil.NoSuchProcess):
            while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < end
                time.sleep(0.02)


def test_a_pipeline_gives_its_output_and_ends(opened, take):
    first = python("os.write(1, b'abcd')")
    second = python("os.write(1, sys.stdin.buffer.read().replace(b'b', b'x')); sys.stderr.write('e' * 300000)")
    source = opened(f"cmd:{first} | {second}")
    assert take(source, 4) == b"axcd"
    with pytest.raises(EOFError):
        drain(source)


def test_every_byte_and_a_quoted_argument_pass_unchanged(opened, take):
    command = python("sys.stdout.buffer.write(bytes(range(256)) + bytes([13, 10]) + sys.argv[1].encode())")
    expected = bytes(range(256)) + b"\r\n" + "a b & µ".encode()
    assert take(opened(f'cmd:{command} "a b & µ"'), len(expected)) == expected


def test_a_failure_quotes_the_last_line_and_keeps_the_samples(run, tmp_path):
    messages = "print('Found 0', 'No supported devices.', sep=chr(10), file=sys.stderr)"
    command = python(f"os.write(1, b'abcdef'); {messages}; sys.exit(3)")
    session = run(source=f"cmd:{command}", workload="copy", record_size=4, output=tmp_path / "out.bin")
    error = session.history.finished.error
    assert isinstance(error, Failure)
    assert 'exit status 3: "No supported devices."' in str(error)
    assert (tmp_path / "out.bin").read_bytes() == b"abcdef\0\0"


@pytest.mark.parametrize("status", [0, 1])
def test_loop_restarts_at_a_whole_frame(opened, take, status):
    source = opened("cmd:" + python(f"os.write(1, b'abc'); sys.exit({status})"), loop=True)
    assert (take(source, 7), list(source.holes)) == (b"abc\0abc", [(3, 4)])
    assert len(news_of(source)) == status


def test_loop_outlasts_failures_once_the_command_has_delivered(opened, take, tmp_path):
    (script := tmp_path / "flaky.py").write_text(FLAKY)
    source = opened(f'cmd:"{sys.executable}" -S "{script}"', loop=True)
    assert take(source, 4) == b"0033"
    assert ["started again" in text for text in news_of(source)] == [True]


def test_a_failure_after_a_recovery_is_reported_again(opened, take, monkeypatch):
    monkeypatch.setattr(command, "_RECOVERED_S", -1)
    source = opened("cmd:" + python("os.write(1, b'ab'); sys.exit(1)"), loop=True)
    assert take(source, 6) == b"ababab"
    assert ["started again" in text for text in news_of(source)] == [True, True]


@wine_limit("its cmd.exe exits with status 0 for a program that it cannot find")
def test_loop_gives_up_a_command_that_delivers_nothing(opened):
    with pytest.raises(Failure, match=r"no-such-program-anywhere.*(not found|not recognized)"):
        drain(opened("cmd:no-such-program-anywhere", loop=True))


def test_a_command_that_succeeds_with_no_data_is_quoted(opened):
    source = opened("cmd:" + python("sys.stderr.write('Usage: capture FILE')"))
    with pytest.raises(EOFError):
        drain(source)
    assert 'ended with no data: "Usage: capture FILE"' in news_of(source)[0]


def test_an_error_that_cmd_wraps_is_quoted_whole(opened):
    error = "b'x is not recognized,' + bytes([13, 10]) + b'operable program.'"
    with pytest.raises(Failure, match=r'"x is not recognized, operable program\."'):
        drain(opened("cmd:" + python(f"sys.stderr.buffer.write({error}); sys.exit(1)")))


@windows_only("exit statuses have 32 bits")
def test_a_missing_dll_is_reported_by_its_hexadecimal_status(opened):
    with pytest.raises(Failure, match="exit status 0xC0000135"):
        drain(opened("cmd:" + python("os._exit(0xC0000135 - 2**32)")))


def test_no_command_is_refused(opened):
    with pytest.raises(BadInput, match="names no command"):
        opened("cmd: ")


@posix_only("Windows has no signal masks")
def test_the_command_can_be_interrupted(opened):
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        with pytest.raises(Failure, match="signal 2"):
            drain(opened("cmd:kill -INT $$"))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        signal.signal(signal.SIGINT, handler)


def test_stop_ends_the_whole_tree(start, until, tree, tmp_path):
    session = start(source=tree, workload="copy")
    until(session, lambda: len(pids(tmp_path)) == 3)
    session.stop()
    session.wait()
    assert session.history.finished.ended == "stopped"
    assert_gone(tmp_path)


def test_the_tree_ends_when_the_engine_process_is_killed(settings, until, tree, tmp_path):
    with contextlib.closing(Session(settings(source=tree, workload="copy"))) as session:
        until(session, lambda: len(pids(tmp_path)) == 3)
        session.engine.process.kill()
        assert_gone(tmp_path)
