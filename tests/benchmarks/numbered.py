"""Fills a shared ring with frames that hold their own numbers. Some have one bright pixel.

python numbered.py NAME ROWS COLUMNS SLOTS FRAMES_A_SECOND FIRST_BRIGHT BRIGHT_EVERY

It sends until it is terminated. With a rate of 0, the ring gets a frame whenever it has room.
"""

import itertools
import signal
import sys
import time

import numpy as np

from qmon import ring

BRIGHT = 30000
_DIGITS = 1000 ** np.arange(3)


def noise(shape):
    return np.random.default_rng(0).integers(0, 1000, shape, np.uint16)


def stamp(frame, number, is_bright):
    """At both ends, so that a frame that was copied only in part shows."""
    pixels = frame.reshape(-1)
    pixels[:3] = pixels[-3:] = number // _DIGITS % 1000
    pixels[3] = BRIGHT * is_bright
    return frame


def number_in(pixels):
    return np.asarray(pixels, np.int64) @ _DIGITS


def fill(name, rows, columns, slots, rate, first_bright, bright_every):
    shape = (int(rows), int(columns))
    slots = int(slots)
    background = noise(shape)
    options = {"dtype": "u16", "shape": shape, "sample_rate": rate * background.size}
    with ring.Writer(name, background.nbytes, slots, **options) as writer:
        writer._records.view(np.uint16)[:] = background.reshape(-1)  # as a card's DMA would cost the host nothing
        print(flush=True)
        writer.wait_for_reader()
        start_s = time.perf_counter()
        for number in itertools.count():
            while rate and time.perf_counter() < start_s + number / rate:
                time.sleep(2e-5)
            while not rate and number - writer._words[ring.RELEASED] == slots:
                time.sleep(2e-5)
            if (slot := writer.claim()) is not None:
                stamp(slot.view(np.uint16), number, number % bright_every == first_bright)
                writer.publish()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    fill(sys.argv[1], *map(float, sys.argv[2:]))
