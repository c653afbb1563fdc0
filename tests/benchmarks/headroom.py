"""Is the stall that qmon says it can survive the true one? 0.8 of it must lose nothing, and 1.25 of it records.

Each source delivers 100 records a second under `drop`, and the host spends half of each period on a result. First the
scheduling thread alone is stalled. For streams the engine's whole process is then stopped for longer than the
transport can bridge, and what was lost shows how much the transport held. Needs Linux; takes 7 to 10 s a row.
"""

import argparse
import os
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from unittest.mock import patch

from common import settings

from qmon.engine.scheduler import Scheduler
from qmon.ring import Writer
from qmon.station.engines import start_engine
from qmon.station.session import Session

RATE, RECORD_BYTES, PAYLOAD_BYTES = 100, 65536, 8192
SAMPLE_RATE = RATE * RECORD_BYTES // 2
BUFFERS, STREAM_BUFFERS = 51, 26  # half a second each, since a stream's intake adds 250 ms
SHARES = (0.8, 1.25)
STOPPED_S = {"pipe": 1, "command": 1, "udp": 6, "zeromq": 3}
SOURCES = ("simulator", "file", *STOPPED_S, "ring", "card")


def paced():
    start_s = time.monotonic()
    for number in range(60 * RATE):
        time.sleep(max(0, start_s + number / RATE - time.monotonic()))
        yield number


def send(kind, address, losses):
    """An instrument that cannot wait. A pipe's writer adds a byte to the file `losses` for each record it drops."""
    record = bytes(RECORD_BYTES)
    if kind in ("pipe", "command"):
        pipe, rest = os.open(address, os.O_WRONLY) if kind == "pipe" else 1, b""
        os.set_blocking(pipe, False)
        with Path(losses).open("ab", buffering=0) as dropped:
            for _ in paced():
                rest = rest[write_some(pipe, rest) :]
                if rest:
                    dropped.write(b".")
                else:
                    rest = record[write_some(pipe, record) :]
    elif kind == "udp":
        udp, each = socket.socket(type=socket.SOCK_DGRAM), RECORD_BYTES // PAYLOAD_BYTES
        for number in paced():
            for packet in range(number * each + 1, (number + 1) * each + 1):
                udp.sendto(struct.pack("<Q", packet) + record[:PAYLOAD_BYTES], ("127.0.0.1", int(address)))
    elif kind == "zeromq":
        import zmq

        publisher = zmq.Context().socket(zmq.PUB)
        publisher.sndhwm = 8  # or the publisher's own queue would be measured
        publisher.bind(f"tcp://127.0.0.1:{address}")
        for number in paced():
            publisher.send(struct.pack("<3sQQ", b"\xf0\x5f\x01", number * RECORD_BYTES // 2, 0) + record)
    else:
        with Writer(address, record_bytes=RECORD_BYTES, slots=BUFFERS, sample_rate=SAMPLE_RATE) as ring:
            ring.wait_for_reader(timeout_s=60)
            for _ in paced():
                if ring.claim() is not None:
                    ring.publish()


def write_some(pipe, data):
    try:
        return os.write(pipe, data)
    except BlockingIOError:
        return 0


def free_port(kind):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def source_options(kind, folder):
    """qmon's options, and the address to which a sender must be started, if any."""
    stream, path = {"sample-rate": SAMPLE_RATE, "buffers": STREAM_BUFFERS}, folder / "input.bin"
    match kind:
        case "simulator":
            return {"rate": RATE}, None
        case "file":
            path.write_bytes(bytes(64 * RECORD_BYTES))
            return {"source": path, "rate": RATE, "loop": "true"}, None
        case "pipe":
            os.mkfifo(path)
            return {"source": path, **stream}, path
        case "command":
            return {"source": f"cmd:'{sys.executable}' '{__file__}' --send command - '{folder}/losses'", **stream}, None
        case "udp":
            port = free_port(socket.SOCK_DGRAM)
            return {"source": f"udp://127.0.0.1:{port}", "header": "seq", **stream}, port
        case "zeromq":
            port = free_port(socket.SOCK_STREAM)
            return {"source": f"zmq+tcp://127.0.0.1:{port}", "header": "gnuradio", **stream}, port
        case "ring":
            return {"source": f"shm:{folder.name}"}, folder.name
    return {"source": "py:qmon.mock_card:MockCard", "source-options": f"sample_rate={SAMPLE_RATE},fifo_s=0"}, None


def pump(session, seconds):
    end_s = time.monotonic() + seconds
    while time.monotonic() < end_s:
        if not session.running:
            raise session.history.finished.error or RuntimeError("The run ended early.")
        session.pump(0.05)


@contextmanager
def running(kind, batch, engine_kind, choices):
    """A session that has been taking records for a while, its engine, and the file of the sender's own losses."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="headroom")))
        (losses := folder / "losses").touch()
        options, address = source_options(kind, folder)
        if choices.undeclared:
            options.pop("sample-rate", None)
        options = {"buffers": BUFFERS, "on-overrun": "drop", "host-time": f"{500 / RATE}ms", **options}
        engine = stack.enter_context(closing(start_engine(engine_kind)))
        chosen = settings(workload="copy", batch=batch, device=choices.device, **options)
        session = stack.enter_context(closing(Session(chosen, engine)))
        while kind in ("udp", "zeromq") and not session.history.report.time_ns:
            pump(session, 0.05)
        if address:
            sender = stack.enter_context(subprocess.Popen([sys.executable, __file__, "--send", kind, address, losses]))
            stack.callback(sender.send_signal, signal.SIGINT)
        while session.history.totals.ledger.processed < RATE:
            pump(session, 0.05)
        yield session, engine, losses


def stall_scheduler(kind, batch, choices):
    stalls, step = SimpleQueue(), Scheduler.step

    def stalling_step(scheduler, now_ns):
        if stalls.empty():
            return step(scheduler, now_ns)
        time.sleep(stalls.get())
        return True

    with patch.object(Scheduler, "step", stalling_step), running(kind, batch, "thread", choices) as (session, *_):
        history, lost = session.history, []
        # With no declared rate, qmon states only each record's own deadline.
        deadline_s = (history.setup.deadline_ns or history.detail.fills.rows["deadline"][-1]) / 1e9
        latency_s = history.totals.latency_ns.quantile(0.5) / 1e9
        for share in SHARES:
            before = history.totals.ledger.lost
            stalls.put(share * (deadline_s - latency_s))
            pump(session, 5 * deadline_s)
            lost.append(history.totals.ledger.lost - before)
    verdict = "true" if lost[1] and not lost[0] else "FALSE"
    stated = f"{deadline_s * 1e3:.0f} ms | {latency_s * 1e3:.0f} ms"
    return f"| {kind} | {batch} | {stated} | {lost[0]} | {lost[1]} | {verdict} |"


def stop_process(kind, batch, choices):
    with running(kind, batch, "process", choices) as (session, engine, losses):
        history, early = session.history, losses.stat().st_size
        start_s = time.monotonic()
        os.kill(engine.pid, signal.SIGSTOP)
        try:
            time.sleep(STOPPED_S[kind])
        finally:
            os.kill(engine.pid, signal.SIGCONT)
        stopped_s = time.monotonic() - start_s
        pump(session, 3)
        upstream = (history.totals.lost_upstream or 0) * (PAYLOAD_BYTES / RECORD_BYTES if kind == "udp" else 1)
        lost = upstream + losses.stat().st_size - early
    held_s = stopped_s - lost / RATE
    return (
        f"| {kind} | {batch} | {stopped_s:.2f} s | {lost:.0f} | {held_s:.2f} s, "
        f"{held_s * RATE * RECORD_BYTES / 2**20:.1f} MiB | {history.totals.ledger.lost} |"
    )


def table(heading, measure, kinds, options):
    print(f"\n| {' | '.join(heading)} |\n{'|---' * len(heading)}|")
    for kind in kinds:
        for batch in options.batch:
            if (kind, batch) != ("card", "auto"):
                try:
                    print(measure(kind, batch, options), flush=True)
                except Exception:
                    print(f"{kind} with batch {batch} could not be measured: {traceback.format_exc()}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", default=SOURCES, help=f"Of: {', '.join(SOURCES)}.")
    parser.add_argument("--batch", nargs="+", default=["1", "auto"])
    parser.add_argument("--stall", nargs="+", choices=("scheduler", "process"), default=["scheduler", "process"])
    parser.add_argument("--undeclared", action="store_true", help="Give the streams no sample rate.")
    parser.add_argument("--device")
    parser.add_argument("--send", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.send:
        with suppress(KeyboardInterrupt, BrokenPipeError):
            send(*options.send)
        return
    if unknown := set(options.sources) - set(SOURCES):
        parser.error(f"There is no source {min(unknown)}.")
    if "scheduler" in options.stall:
        heading = ("Source", "Batch", "Deadline", "Latency", *(f"Lost at {share}" for share in SHARES), "Statement")
        table(heading, stall_scheduler, options.sources, options)
    if "process" in options.stall:
        heading = ("Stream", "Batch", "Stopped for", "Records lost upstream", "The transport held", "Dropped")
        table(heading, stop_process, [kind for kind in options.sources if kind in STOPPED_S], options)


if __name__ == "__main__":
    main()
