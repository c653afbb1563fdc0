"""UDP on loopback through `spectrum`: the highest rate without loss beside a C receiver's, and what overload leaves.

Needs Linux and cc. Each trial is printed as it ends, and the table at the end.
"""

import argparse
import math
import os
import socket
import subprocess
import tempfile
import time
import traceback
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from common import Row, settings

from qmon.station.engines import start_engine
from qmon.station.session import Session

TARGET, OVERLOAD = 0.9, 1.5
HEADER_BYTES, FRAME_BYTES = 8, 2
REACHED = 0.97  # of the rate that was asked for
MOST_THREADS = min(10, max(1, (os.cpu_count() or 1) - 4))


@dataclass
class Trial:
    offered: float  # packets a second
    kept: float
    is_clean: bool
    is_exact: bool
    detail: str


def free_port():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Bench:
    def __init__(self, program, engine, packet_bytes, options):
        self.program, self.engine, self.packet_bytes, self.options = program, engine, packet_bytes, options
        self.memory_bytes = 64 << 20  # the C receiver's; replaced by that of qmon's latest run
        self.inexact = 0

    def send(self, port, rate, seconds, threads, meanwhile):
        """Returns the packets that were sent, and their rate."""
        words = map(str, (self.program, "send", port, self.packet_bytes, rate, seconds, threads))
        with subprocess.Popen(list(words), stdout=subprocess.PIPE, text=True) as sender:
            while sender.poll() is None:
                meanwhile(0.02)
            sent, paced, length_s, self.segmented = map(float, sender.stdout.read().split())
        return int(sent), paced / length_s

    def bare(self, rate, seconds, threads):
        words = map(str, (self.program, "receive", port := free_port(), self.packet_bytes, self.memory_bytes))
        with subprocess.Popen(list(words), stdout=subprocess.PIPE, text=True) as receiver:
            receiver.stdout.readline()
            sent, offered = self.send(port, rate, seconds, threads, time.sleep)
            received, jumps, socket_bytes = map(int, receiver.stdout.read().split())
        detail = f"{sent - received:,} lost, {jumps:,} jumps, socket buffer {socket_bytes >> 10:,} KiB"
        return Trial(offered, offered * received / sent, received == sent, True, detail)

    def qmon(self, rate, seconds, threads):
        options, port = self.options, free_port()
        chosen = settings(
            source=f"udp://127.0.0.1:{port}", header="seq", workload="spectrum", batch=options.batch,
            buffers=options.buffers, record_size=options.record_size, device=options.device,
            sample_rate=None if options.undeclared else round(rate * (self.packet_bytes - HEADER_BYTES) / FRAME_BYTES),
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
        return Trial(offered, offered * kept / sent, kept == sent, is_exact, detail)

    def trial(self, receiver, rate, seconds, threads):
        trial = receiver(rate, seconds * self.options.scale, threads)
        print(
            f"{self.packet_bytes} B {receiver.__name__}: {threads} thread(s){' segmented' * int(self.segmented)}, "
            f"offered {trial.offered:,.0f}/s, kept {trial.kept:,.0f}/s; {trial.detail}",
            flush=True,
        )
        return trial

    def threads_for(self, rate, one_thread_rate):
        """As few as will do, since several reorder the stream."""
        return 1 if rate <= one_thread_rate else min(MOST_THREADS, math.ceil(1.3 * rate / one_thread_rate))

    def highest(self, receiver, one_thread_rate, end_s):
        """The highest rate without loss, and whether the senders, not the receiver, set it."""
        best, too_fast, rate = 0.0, math.inf, one_thread_rate
        while too_fast > 1.04 * best and time.monotonic() < end_s:
            trial = self.trial(receiver, rate, 1, self.threads_for(rate, one_thread_rate))
            if not trial.is_clean:
                too_fast = min(rate, trial.offered)
            elif trial.offered <= 1.01 * best and trial.offered < REACHED * rate:
                return best, True
            else:
                best = max(best, trial.offered)
            if not best:
                rate = 0.8 * max(min(too_fast, trial.kept), too_fast / 2)
            else:
                rate = 1.6 * rate if too_fast == math.inf else math.sqrt(best * too_fast)
        return best, False

    def rows(self):
        start_s, scale, work = time.monotonic(), self.options.scale, f"UDP, {self.packet_bytes:,} B"
        one_thread_rate = self.trial(self.bare, 1e9, 0.5, 1).offered
        best, _ = self.highest(self.qmon, one_thread_rate, start_s + 20 * scale)
        bare, senders_limit = self.highest(self.bare, one_thread_rate, start_s + 33 * scale)
        yield Row(
            f"{work}, highest rate without loss", f"{best:,.0f} packets/s",
            f"{bare:,.0f} in C{', all that the senders offer' * senders_limit}",
            f"{best / bare:.0%}" if bare else "not measured", f"{TARGET:.0%}", best >= TARGET * bare if bare else None,
        )  # fmt: skip
        if not best:
            return
        rate = OVERLOAD * best
        trial = self.trial(self.qmon, rate, 3, threads := self.threads_for(rate, one_thread_rate))
        if trial.offered < REACHED * rate and threads < MOST_THREADS:
            trial = self.trial(self.qmon, rate, 2, min(MOST_THREADS, 2 * threads))
        counts = "exact counts" if not self.inexact else f"counts wrong in {self.inexact} trial(s)"
        is_met = trial.kept >= TARGET * best and not self.inexact
        yield Row(
            f"{work}, offered {trial.offered / best:.2f} times that", f"keeps {trial.kept:,.0f} packets/s",
            f"its own {best:,.0f}", f"{trial.kept / best:.0%}, {counts}", f"{TARGET:.0%} at {OVERLOAD} times",
            is_met if trial.offered >= REACHED * rate else None,
        )  # fmt: skip


def accounted(totals):
    packets = totals.packets
    return packets.received - packets.discarded + totals.lost_upstream if packets else 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[1472, 8200], metavar="PACKET_BYTES")
    parser.add_argument("--scale", type=float, default=1, help="Multiplies the length of each measurement.")
    parser.add_argument("--undeclared", action="store_true", help="Give qmon no sample rate to size its intake by.")
    for name, default in (("device", None), ("batch", "auto"), ("buffers", "auto"), ("record-size", None)):
        parser.add_argument(f"--{name}", default=default, help="As for qmon.")
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "udp"
        subprocess.run(["cc", "-O2", "-pthread", "-o", program, Path(__file__).with_suffix(".c")], check=True)
        for size in options.sizes:
            try:
                with closing(start_engine()) as engine:
                    rows.extend(Bench(program, engine, size, options).rows())
            except Exception:
                print(f"UDP at {size:,} B could not be measured: {traceback.format_exc()}", flush=True)
    print("\n| Work | qmon | Baseline | Result | Target | |\n|---|---|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()
