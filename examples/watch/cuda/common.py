"""The options and the timed loop of the Python examples."""

import argparse
import sys
import time
from collections.abc import Callable

SAMPLES = 8 << 20
RESULT_SAMPLES = 1024


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    for fault in ("--pageable", "--synchronise", "--allocate", "--default-stream"):
        parser.add_argument(fault, action="store_true", help="plant this fault")
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--prompt", action="store_true", help="wait for Enter before the loop, and after it")
    return parser.parse_args()


def run(process: Callable[[int], None], finish: Callable[[], None], options: argparse.Namespace) -> None:
    """`process` takes the number of the slot, which is 0 or 1."""
    process(0)
    process(1)
    finish()
    if options.prompt:
        print("Press Enter to start.", flush=True)
        sys.stdin.readline()
    records = 0
    start_s = time.monotonic()
    while time.monotonic() - start_s < options.seconds:
        process(records % 2)
        records += 1
    finish()
    print(f"{records / (time.monotonic() - start_s):.1f} records/s", flush=True)
    if options.prompt:
        sys.stdin.readline()
