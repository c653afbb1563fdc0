"""A pyopencl program with a common fault: it uploads each frame one row at a time. --cure uploads whole frames.

    qmon watch -- python examples/watch/row_by_row.py

It knows nothing of qmon. A copy on the device stands in for the processing, so it runs on any driver.
"""

import argparse
import time

import numpy as np
import pyopencl as cl

ROWS, COLUMNS = 512, 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cure", action="store_true", help="Upload each frame with one call.")
    parser.add_argument("--seconds", type=float, default=10, help="How long to run for.")
    options = parser.parse_args()

    context = cl.create_some_context(interactive=False)
    queue = cl.CommandQueue(context)
    frame = np.random.default_rng(0).integers(0, 4096, (ROWS, COLUMNS), np.uint16)
    result = np.empty_like(frame)
    raw = cl.Buffer(context, cl.mem_flags.READ_WRITE, frame.nbytes)
    processed = cl.Buffer(context, cl.mem_flags.READ_WRITE, frame.nbytes)
    pieces = [frame] if options.cure else list(frame)

    frames, start_s = 0, time.monotonic()
    while (elapsed_s := time.monotonic() - start_s) < options.seconds:
        uploads = [
            cl.enqueue_copy(queue, raw, piece, dst_offset=index * piece.nbytes, is_blocking=False)
            for index, piece in enumerate(pieces)
        ]
        cl.enqueue_copy(queue, processed, raw)
        cl.enqueue_copy(queue, result, processed)
        uploads.clear()  # only now: pyopencl waits for a copy when its event is deleted
        frames += 1
    print(f"{frames / elapsed_s:,.0f} frames/s")


if __name__ == "__main__":
    main()
