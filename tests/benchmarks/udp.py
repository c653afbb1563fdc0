"""UDP on loopback through `spectrum`, beside a C receiver that puts the same packets in order in as much memory.

Both sides are measured alike: the packets kept, divided by the time for which they were sent, with nothing trimmed.
Needs Linux and cc. Each trial is printed as it ends, and the table at the end.
"""

import argparse
import socket
import subprocess
import tempfile
import time
import traceback
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from common import HEADINGS, Row, settings

from qmon.station.engines import start_engine
from qmon.station.session import Session

TARGET = 0.9
HEADER_BYTES, FRAME_BYTES = 8, 2
FLAT_OUT = 1e9
PROBE_S = 2  # a short trial only chooses the rate and the baseline for a long one
STEP_DOWN = 0.9


@dataclass
class Trial:
    offered: float  # packets a second
    kept: float
    is_clean: bool
    detail: str


def free_port():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Bench:
    def __init__(self, program, engine, packet_bytes, options):
        self.program, self.engine, self.packet_bytes, self.options = program, engine, packet_bytes, options
        self.memory_bytes = 1 << 30  # the C receiver's; replaced by that of qmon's latest run
        self.inexact = 0
        self.expected_rate = 0.0

    def send(self, port, rate, seconds, threads, meanwhile):
        """Returns the packets that were sent, and their rate."""
        words = map(str, (self.program, "send", port, self.packet_bytes, rate, seconds, threads))
        with subprocess.Popen(list(words), stdout=subprocess.PIPE, text=True) as sender:
            while sender.poll() is None:
                meanwhile(0.02)
            sent, paced, length_s, self.segmented = map(float, sender.stdout.read().split())
        return int(sent), paced / length_s

    def bare(self, joined, rate, seconds, threads):
        port = free_port()
        words = map(str, (self.program, "receive", port, self.packet_bytes, self.memory_bytes, int(joined)))
        with subprocess.Popen(list(words), stdout=subprocess.PIPE, text=True) as receiver:
            receiver.stdout.readline()
            sent, offered = self.send(port, rate, seconds, threads, time.sleep)
            received, socket_bytes = map(int, receiver.stdout.read().split())
        detail = f"{sent - received:,} lost, socket buffer {socket_bytes >> 10:,} KiB"
        return Trial(offered, offered * received / sent, received == sent, detail)

    def qmon(self, rate, seconds, threads):
        options, port = self.options, free_port()
        frames_per_s = min(rate, self.expected_rate) * (self.packet_bytes - HEADER_BYTES) / FRAME_BYTES
        chosen = settings(
            source=f"udp://127.0.0.1:{port}", header="seq", workload="spectrum", batch=options.batch,
            buffers=options.buffers, record_size=options.record_size, device=options.device,
            sample_rate=None if options.undeclared else round(frames_per_s),
        )  # fmt: skip
        with closing(Session(chosen, self.engine)) as session:
            history = session.history
            while session.running and not history.report.time_ns:
                session.pump(0.02)
            if not session.running:
                raise history.finished.error
            sent, offered = self.send(port, rate, seconds, threads, session.pump)
            end_s = time.monotonic() + 2
            while session.running and time.monotonic() < end_s and accounted(history.totals) < sent:
                session.pump(0.02)
            session.stop()
            session.wait()
        if history.finished.error:
            raise history.finished.error
        totals, self.memory_bytes = history.totals, history.setup.input_bytes
        packets, ledger = totals.packets, totals.ledger
        # As if every dropped record had been all samples, although some were silence.
        overrun = ledger.lost * history.setup.record_bytes / (self.packet_bytes - HEADER_BYTES)
        kept = max(0, packets.received - packets.discarded - overrun)
        is_exact = accounted(totals) == sent and ledger.balanced
        is_exact &= packets.socket_dropped in (None, sent - packets.received)
        self.inexact += not is_exact
        detail = (
            f"{sent:,} sent, {totals.lost_upstream:,} lost upstream, {packets}, {ledger.lost:,} of {ledger.produced:,} "
            f"records lost, {self.memory_bytes >> 20} MiB{'' if is_exact else ', COUNTS DIFFER'}"
        )
        return Trial(offered, offered * kept / sent, kept == sent, detail)

    def trial(self, name, rate, seconds, threads):
        receivers = {"qmon": self.qmon, "C": partial(self.bare, False), "C with UDP_GRO": partial(self.bare, True)}
        trial = receivers[name](rate, seconds, threads)
        print(
            f"{self.packet_bytes} B, {name}, {seconds:g} s: {threads} thread(s){' segmented' * int(self.segmented)}, "
            f"offered {trial.offered:,.0f}/s, kept {trial.kept:,.0f}/s; {trial.detail}",
            flush=True,
        )
        return trial

    def without_loss(self, name, rate, threads):
        """The first rate on the way down that holds for a whole trial. 0 if there is none."""
        seconds = self.options.seconds
        for _ in range(self.options.steps):
            if self.trial(name, rate, min(seconds, PROBE_S), threads).is_clean:
                trial = self.trial(name, rate, seconds, threads)
                if trial.is_clean:
                    return trial.offered
            rate *= STEP_DOWN
        return 0.0

    def rows(self, threads):
        seconds = self.options.seconds
        work = f"UDP, {self.packet_bytes:,} B, {threads} sending thread{'s' * (threads > 1)}, {seconds:g} s"
        rate = self.options.rate
        probe_s = min(seconds, PROBE_S)
        probes = {name: self.trial(name, rate, probe_s, threads) for name in ("C", "C with UDP_GRO")}
        baseline = max(probes, key=lambda name: probes[name].kept)
        self.expected_rate = probes[baseline].offered
        own, bare = (self.trial(name, rate, seconds, threads) for name in ("qmon", baseline))
        counts = "exact counts" if not self.inexact else f"counts wrong in {self.inexact} trial(s)"
        yield Row(
            f"{work}, {'senders flat out' if rate == FLAT_OUT else 'paced'}",
            f"keeps {own.kept:,.0f} of {own.offered:,.0f} packets/s",
            f"{baseline} keeps {bare.kept:,.0f} of {bare.offered:,.0f}",
            f"{own.kept / bare.kept:.0%}, {counts}",
            f"{TARGET:.0%}",
            own.kept >= TARGET * bare.kept and not self.inexact,
        )
        if not self.options.steps:
            return
        own_rate, bare_rate = (
            trial.offered if trial.is_clean else self.without_loss(name, STEP_DOWN * trial.kept, threads)
            for name, trial in (("qmon", own), (baseline, bare))
        )
        yield Row(
            f"{work}, without loss",
            f"{own_rate:,.0f} packets/s",
            f"{baseline}: {bare_rate:,.0f}",
            f"{own_rate / bare_rate:.0%}" if bare_rate else "not measured",
            f"{TARGET:.0%}",
            own_rate >= TARGET * bare_rate if bare_rate else None,
        )


def accounted(totals):
    packets = totals.packets
    return packets.received - packets.discarded + totals.lost_upstream if packets else 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[1472, 8200], metavar="PACKET_BYTES")
    parser.add_argument("--seconds", type=float, default=30, help="The length of each trial that gives a figure.")
    parser.add_argument("--rate", type=float, default=FLAT_OUT, help="Packets a second. Default: as fast as they go.")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2], help="The numbers of sending threads.")
    parser.add_argument("--steps", type=int, default=8, help="Rates to try, each 10%% lower, for one without loss.")
    parser.add_argument("--undeclared", action="store_true", help="Give qmon no sample rate to size its intake by.")
    for name in ("device", "batch", "buffers", "record-size"):
        parser.add_argument(f"--{name}", help="As for qmon.")
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "udp"
        subprocess.run(["cc", "-O2", "-pthread", "-o", program, Path(__file__).with_suffix(".c")], check=True)
        for size in options.sizes:
            try:
                with closing(start_engine()) as engine:
                    for threads in options.threads:
                        rows.extend(Bench(program, engine, size, options).rows(threads))
            except Exception:
                print(f"UDP at {size:,} B could not be measured: {traceback.format_exc()}", flush=True)
    print("", HEADINGS, *rows, sep="\n")


if __name__ == "__main__":
    main()
