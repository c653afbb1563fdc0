"""Records that each differ from all their neighbours, the programs that send them, and what their results must be.

python stamped.py ring NAME RECORD_BYTES SLOTS RECORDS_A_SECOND [COLUMNS]
python stamped.py pipe PATH RECORD_BYTES

Each sends until it is terminated. A ring with a rate of 0 gets a record whenever it has room.
"""

import contextlib
import itertools
import signal
import sys
import time
from pathlib import Path

import numpy as np

from qmon import ring

POINTS, TONES = 1024, 499


class Stamped:
    """Faint noise, with a loud tone in the first and the last FFT segment. The tone depends on the record's number.

    So a slot is renewed by writing 4 KiB, and a stale or half-written one still shows in the spectrum.
    """

    def __init__(self, record_bytes):
        self.noise = np.random.default_rng(0).integers(-100, 100, record_bytes // 2, np.int16)
        bins = 3 + np.arange(TONES)[:, None]
        self.tones = (30000 * np.sin(2 * np.pi * bins * np.arange(POINTS) / POINTS)).astype(np.int16)

    def stamp(self, samples, number):
        samples[:POINTS] = samples[-POINTS:] = self.tones[number % TONES]
        return samples

    def record(self, number):
        return self.stamp(self.noise.copy(), number)

    def spectra(self, numbers):
        """Welch's power spectrum of each of these records, by NumPy."""
        segments = self.noise.reshape(-1, POINTS)
        return (_power(segments[1:-1]).sum(0) + 2 * _power(self.tones)[numbers % TONES]) / len(segments)


def _power(segments):
    window = np.hanning(POINTS + 1)[:-1]
    power = np.abs(np.fft.rfft(segments / 32768 * window / window.sum())) ** 2
    power[:, 1:-1] *= 2
    return power


def fill_ring(name, record_bytes, slots, rate, columns=0):
    stamped = Stamped(record_bytes)
    shape = (record_bytes // 2 // columns, columns) if columns else None
    with ring.Writer(name, record_bytes, slots, shape=shape, sample_rate=rate * record_bytes / 2) as writer:
        writer._records.view(np.int16)[:] = stamped.noise  # beforehand, as a card's DMA would cost the host nothing
        print(flush=True)
        writer.wait_for_reader()
        start_s = time.perf_counter()
        for number in itertools.count():
            if rate:
                while time.perf_counter() < start_s + number / rate:
                    pass
            else:
                while number - writer._words[ring.RELEASED] == slots:
                    time.sleep(2e-5)
            if (slot := writer.claim()) is not None:
                stamped.stamp(slot.view(np.int16), number)
                writer.publish()


def fill_pipe(path, record_bytes):
    stamped = Stamped(record_bytes)
    samples = stamped.record(0)
    print(flush=True)
    with contextlib.suppress(BrokenPipeError), Path(path).open("wb", buffering=0) as pipe:
        for number in itertools.count():
            rest = stamped.stamp(samples, number).view(np.uint8).data
            while rest:
                rest = rest[pipe.write(rest) :]


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    kind, where, record_bytes, *more = sys.argv[1:]
    if kind == "ring":
        fill_ring(where, int(record_bytes), int(more[0]), float(more[1]), *map(int, more[2:]))
    else:
        fill_pipe(where, int(record_bytes))
