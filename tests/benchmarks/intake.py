"""Pipe and ZeroMQ intake, each beside a bare Python loop on the same stream; and 1 GiB through `copy`.

python tests/benchmarks/intake.py [pipe] [zeromq] [copy]
"""

import fcntl
import hashlib
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import zmq

from qmon.ipc.spawn import own_command
from qmon.model.settings import Settings
from qmon.sources.registry import open_source
from qmon.station.engines import start_engine
from qmon.station.session import Session

TARGETS = {"pipe": 0.95, "zeromq": 0.8}
ROUNDS, ROUND_S = 3, 1.0
RECORD_BYTES, BLOCKS = 1 << 20, 48  # both sides fill as much memory in turn as qmon's ring and intake
MESSAGE_BYTES = 32768

SENDERS = {
    "pipe": """
data = bytes(1 << 18)
with open(where, "wb", buffering=0) as pipe:
    while True:
        pipe.write(data)
""",
    "zeromq": f"""
import zmq
publisher, message = zmq.Context().socket(zmq.XPUB), bytearray({19 + MESSAGE_BYTES})
publisher.xpub_nodrop = True
publisher.bind(f"tcp://127.0.0.1:{{where}}")
for offset in itertools.count(0, {MESSAGE_BYTES // 2}):
    struct.pack_into("<HBQQ", message, 0, 0x5FF0, 1, offset, 0)
    publisher.send(message)
""",
}


@contextmanager
def sender(kind):
    """Sends as fast as it can. Yields where to, and qmon's settings for that."""
    with tempfile.TemporaryDirectory() as folder:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            where = probe.getsockname()[1]
        if kind == "pipe":
            subprocess.run(["mkfifo", where := f"{folder}/pipe"], check=True)
        source, header = {
            "pipe": (where, "none"),
            "zeromq": (f"zmq+tcp://127.0.0.1:{where}", "gnuradio"),
        }[kind]
        code = f"import itertools, struct\nwhere = {where!r}\n{SENDERS[kind]}"
        with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL) as process:
            try:
                yield where, Settings(source=source, header=header, workload="copy", record_size=RECORD_BYTES)
            finally:
                process.kill()


def rate(fill):
    """Bytes a second, where `fill(block)` fills most of a block and returns how much."""
    blocks = np.ones((BLOCKS, RECORD_BYTES), np.uint8)
    fill(blocks[0])
    start_s, nbytes, turn = time.perf_counter(), 0, 0
    while (elapsed_s := time.perf_counter() - start_s) < ROUND_S:
        nbytes, turn = nbytes + fill(blocks[turn % BLOCKS]), turn + 1
    return nbytes / elapsed_s


def bare_pipe(where, settings):
    with Path(where).open("rb", buffering=0) as pipe:
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, int(Path("/proc/sys/fs/pipe-max-size").read_text()))  # as qmon does

        def fill(block):
            view, at = block.data, 0
            while at < RECORD_BYTES:
                at += pipe.readinto(view[at:])
            return at

        return rate(fill)


def bare_zeromq(where, settings):
    with zmq.Context() as context, context.socket(zmq.SUB) as subscriber:
        subscriber.connect(f"tcp://127.0.0.1:{where}")
        subscriber.subscribe(b"")
        unpack = struct.Struct("<HBQQ").unpack_from

        def fill(block):
            view = block.data
            for at in range(0, RECORD_BYTES, MESSAGE_BYTES):
                message = subscriber.recv(copy=False).buffer
                unpack(message)
                view[at : at + MESSAGE_BYTES] = message[19:]
            return RECORD_BYTES

        return rate(fill)


def intake(where, settings):
    """qmon's source alone, called as the intake thread calls it. Silence for lost messages does not count."""
    with closing(open_source(settings)) as source:

        def fill(block):
            at, lost = 0, source.lost_upstream or 0
            while at < RECORD_BYTES:
                at += source.receive(block[at:])
            return at - ((source.lost_upstream or 0) - lost) * MESSAGE_BYTES

        return rate(fill)


def whole_run(engine, settings):
    """With the engine copying every record through the device beside it."""
    with closing(Session(settings, engine)) as session:
        marks = []
        for length_s in (0, ROUND_S):
            since_ns = session.history.now_ns
            while not session.history.totals.ledger.produced or session.history.now_ns - since_ns < length_s * 1e9:
                assert session.running, session.history.finished
                session.pump(0.05)
            totals = session.history.totals
            nbytes = totals.ledger.produced * RECORD_BYTES - (totals.lost_upstream or 0) * MESSAGE_BYTES
            marks.append((nbytes, session.history.now_ns / 1e9))
        session.stop()
        session.wait()
    nbytes, elapsed_s = np.subtract(marks[1], marks[0])
    return nbytes / elapsed_s


def compare(kind, engine):
    readers = (globals()[f"bare_{kind}"], intake, lambda where, settings: whole_run(engine, settings))
    rates = [[] for _ in readers]
    for _ in range(ROUNDS):
        for reader, found in zip(readers, rates, strict=True):
            with sender(kind) as link:
                found.append(reader(*link) / 1e6)
    bare, alone, whole = map(statistics.median, rates)
    print(
        f"{kind:7} bare loop {bare:5.0f} MB/s   intake {alone:5.0f} MB/s ({alone / bare:.0%}, "
        f"target {TARGETS[kind]:.0%})   in a whole run {whole:5.0f} MB/s ({whole / bare:.0%})"
    )


def copy_a_gibibyte():
    random, sent = np.random.default_rng(0), hashlib.sha256()
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "out.bin"
        command = own_command("run", "--source", "-", "--workload", "copy", "--output", str(output))
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
            for _ in range(1024):
                sent.update(data := random.bytes(1 << 20))
                process.stdin.write(data)
        with output.open("rb") as file:
            same = hashlib.file_digest(file, "sha256").digest() == sent.digest()
    print(f"copy    1 GiB piped came back {'bit for bit' if same else 'CHANGED'}, exit status {process.returncode}")


def main():
    wanted = sys.argv[1:] or [*SENDERS, "copy"]
    with closing(start_engine()) as engine:
        for kind in SENDERS:
            if kind in wanted:
                compare(kind, engine)
    if "copy" in wanted:
        copy_a_gibibyte()


if __name__ == "__main__":
    main()
