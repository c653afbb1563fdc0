import ctypes
import os
import socket
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from threading import Thread

import numpy as np
import pytest
import zmq
from scipy.signal import welch

from qmon.acquisition.holding import MeasuredClock
from qmon.engine.producers import stream
from qmon.model.errors import BadInput
from qmon.model.samples import DTYPES, SampleFormat
from qmon.model.source_kinds import PIPE, kind_of, names_a_file
from qmon.station.engines import ThreadEngine
from qmon.station.session import Session
from tests.notices import news_of
from tests.sources.programs import python
from tests.systems import WINDOWS, posix_only, windows_only

if WINDOWS:
    import _winapi
    import msvcrt


def test_copy_returns_standard_input_bit_for_bit(qmon, tmp_path):
    data = np.random.default_rng(0).bytes((24 << 20) + 1000)
    done = qmon("run", "--source", "-", "--workload", "copy", "--output", "out.bin", input=data)
    assert done.returncode == 0
    assert (tmp_path / "out.bin").read_bytes() == data + bytes(-len(data) % 65536)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_gives_the_spectrum_of_scipy(start, named_pipe, tmp_path, dtype):
    form = SampleFormat(dtype, 2)
    values = np.random.default_rng(0).uniform(-0.9, 0.9, 3 * 256 * 2 * form.components)
    data = (values * form.full_scale + form.silence).astype(form.component).view(np.uint8)
    session = start(
        source=named_pipe.name, dtype=dtype, channels=2, fft_size=64, record_size=len(data) // 3, output=tmp_path / "o"
    )
    with named_pipe.open() as pipe:
        for at in range(0, len(data), 333):
            pipe.write(data[at : at + 333])
    session.wait()
    records = form.decode(data).reshape(3, 256, 2).transpose(0, 2, 1)
    _, expected = welch(
        records, nperseg=64, noverlap=0, detrend=False, scaling="spectrum", return_onesided=form.components == 1
    )
    np.testing.assert_allclose(np.fromfile(tmp_path / "o", np.float32).reshape(expected.shape), expected, rtol=1e-3)


def test_bursts_into_two_buffers_lose_nothing_under_drop(start, until, named_pipe, tmp_path):
    data = np.random.default_rng(0).bytes(4 << 18)
    # The declared rate spreads each burst over two seconds, so no load on this machine makes a record late.
    session = start(
        source=named_pipe.name, workload="copy", record_size="16KiB", buffers=2, on_overrun="drop", sample_rate=65536,
        output=tmp_path / "o",
    )  # fmt: skip
    until(session, lambda: session.history.setup)
    with named_pipe.open() as pipe:
        for burst in range(4):
            pipe.write(data[burst << 18 :][: 1 << 18])
            until(session, lambda burst=burst: session.history.totals.ledger.produced == 16 * (burst + 1))
    session.wait()
    assert session.history.totals.ledger.processed == 64
    assert (tmp_path / "o").read_bytes() == data


@posix_only("on Windows, qmon connects to a named pipe only once it is ready")
@pytest.mark.parametrize(
    ("early_bytes", "period_ns", "is_told"), [(65536, 1, True), (40960, 1, False), (65536, None, False)]
)
def test_an_instrument_that_filled_the_pipe_early_has_lost_samples(
    settings, until, monkeypatch, tmp_path, early_bytes, period_ns, is_told
):
    monkeypatch.setattr(MeasuredClock, "period_ns", lambda _: period_ns)
    monkeypatch.setattr(stream, "_CLOCK_LOOK_NS", 0)
    os.mkfifo(path := tmp_path / "pipe")
    with path.open("r+b", buffering=0) as pipe, closing(ThreadEngine()) as engine:
        pipe.write(bytes(early_bytes))
        with closing(Session(settings(source=path, workload="copy", record_size=4096), engine)) as session:
            until(session, lambda: session.history.totals.ledger.processed == early_bytes // 4096)
            pipe.write(bytes(4096))
            until(session, lambda: session.history.totals.ledger.processed > early_bytes // 4096)
            pipe.close()
            session.wait()
    assert sum("about the first 16 records" in one for one in session.summary()["notices"]) == is_told
    assert session.history.account.losses.get("held", 0) == is_told


def test_changes_during_a_stream_lose_and_shift_nothing(start, until, named_pipe, tmp_path):
    random, sent = np.random.default_rng(0), bytearray()
    session = start(source=named_pipe.name, workload="copy", record_size=4096, batch=4, output=tmp_path / "o")
    until(session, lambda: session.history.setup)
    with named_pipe.open() as pipe:

        def changed():
            sent.extend(data := random.bytes(random.integers(1, 30_000)))
            pipe.write(data)
            return session.history.setup.settings == wanted

        for batch, buffers in ((1, 2), (7, 3), (7, 16), (64, 1), (2, 4)):
            session.change(wanted := replace(session.settings, batch=batch, buffers=buffers))
            until(session, changed)
        pipe.write(tail := bytes(len(sent) % 2))
    session.wait()
    assert session.history.totals.ledger.lost == 0
    assert (tmp_path / "o").read_bytes() == sent + tail + bytes(-len(sent + tail) % 4096)


@pytest.mark.parametrize("kind", ["pipe", "udp", "zeromq", "command"])
def test_stop_works_on_a_silent_source(start, until, named_pipe, free_port, kind):
    with zmq.Context() as context, context.socket(zmq.PUB) as publisher:
        publisher.bind(address := f"tcp://127.0.0.1:{free_port(socket.SOCK_STREAM)}")
        names = {
            "pipe": named_pipe.name,
            "udp": f"udp://:{free_port()}",
            "zeromq": f"zmq+{address}",
            "command": f"cmd:{python('time.sleep(999)')}",
        }
        session = start(source=names[kind], workload="copy")
        until(session, lambda: session.history.report.silent_ns > 1e8)
        session.stop()
        session.wait()
    assert (session.history.finished.ended, session.history.totals.ledger.produced) == ("stopped", 0)


def test_the_next_writer_starts_at_a_whole_frame(opened, take, named_pipe):
    pipe = opened(named_pipe.name, loop=True)
    with named_pipe.open(pipe) as writer:
        writer.write(b"abc")
    assert take(pipe, 4) == b"abc\0"
    with named_pipe.open(pipe) as writer:
        writer.write(b"de")
    assert (take(pipe, 2), list(pipe.holes)) == (b"de", [(3, 4)])


@pytest.mark.parametrize(("start", "kind"), [(b"RIFF\n...WAVE", "WAV"), (b"\x93NUMPY......", "NumPy")])
def test_a_files_header_is_refused(opened, take, named_pipe, start, kind):
    pipe = opened(named_pipe.name)
    with named_pipe.open(pipe) as writer:
        writer.write(start)
    with pytest.raises(BadInput, match=f"{kind} header"):
        take(pipe, 12)


def test_a_files_header_is_played_on_request(opened, take, named_pipe):
    pipe = opened(named_pipe.name, header="raw")
    with named_pipe.open(pipe) as writer:
        writer.write(b"RIFF....WAVE")
    assert take(pipe, 12) == b"RIFF....WAVE"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can resize a pipe")
def test_the_pipe_is_as_large_as_the_system_allows(opened, named_pipe):
    fcntl = pytest.importorskip("fcntl")
    opened(named_pipe.name)
    with named_pipe.open() as pipe:
        assert fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ) == int(Path("/proc/sys/fs/pipe-max-size").read_text())


def test_silence_after_a_full_read_does_not_end_the_stream(opened, take, named_pipe):
    source, into = opened(named_pipe.name), np.empty(4, np.uint8)
    with named_pipe.open(source) as pipe:
        pipe.write(b"abcd")
        assert [source.receive(into), source.receive(into)] == [4, 0]
        pipe.write(b"efgh")
    assert take(source, 4) == b"efgh"
    with pytest.raises(EOFError):
        source.receive(into)


@pytest.mark.parametrize("name", [r"\\.\pipe\adc", r"\\.\PIPE\adc", r"\\?\pipe\a\b"])
def test_a_windows_pipe_is_recognised_by_its_name_alone(name):
    assert kind_of(name) is PIPE and not names_a_file(name)
    assert names_a_file(r"\\server\data\pipe\a.bin")


@posix_only("it tests the advice for other systems")
def test_a_windows_pipe_is_refused_elsewhere(opened):
    with pytest.raises(BadInput, match="mkfifo"):
        opened(r"\\.\pipe\adc")


@windows_only("a FIFO has no single connection to use up")
def test_the_command_connects_to_a_windows_pipe_only_once(qmon, named_pipe, tmp_path):
    data, handle = np.random.default_rng(0).bytes(1 << 16), named_pipe.create()

    def serve():
        _winapi.ConnectNamedPipe(handle, False)
        _winapi.WriteFile(handle, data)
        _winapi.CloseHandle(handle)

    Thread(target=serve, daemon=True).start()
    options = ("--workload", "copy", "--output", "out.bin", "--record", "run.qmon", "--duration", 60)
    assert qmon("run", "--source", named_pipe.name, *options).returncode == 0
    assert (tmp_path / "out.bin").read_bytes() == data


@windows_only("a FIFO exists without its writer, and takes any number of readers")
def test_qmon_waits_for_a_windows_pipe_that_is_absent_or_busy(opened, named_pipe):
    first, second, into = opened(named_pipe.name), opened(named_pipe.name), np.empty(4, np.uint8)
    assert first.receive(into) == 0 and "Waiting for a program to create" in news_of(first)[0]
    with named_pipe.open(first):
        assert second.receive(into) == 0 and "is busy" in news_of(second)[0]


@windows_only("DisconnectNamedPipe")
def test_a_server_that_disconnects_ends_the_stream(opened, take, named_pipe):
    source = opened(named_pipe.name)
    with named_pipe.open(source) as pipe:
        pipe.write(b"abcd")
        assert take(source, 4) == b"abcd"
        assert ctypes.windll.kernel32.DisconnectNamedPipe(ctypes.c_void_p(msvcrt.get_osfhandle(pipe.fileno())))
        with pytest.raises(EOFError):
            source.receive(np.empty(4, np.uint8))
