"""Measures each row of the performance table beside its baseline, and prints the table."""

import argparse
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

PARTS = {
    "device_rows": ("large", "small", "clock"),
    "small_records": ("automatic", "slow", "highest", "reaction"),
    "window_rows": ("watching", "paced", "batched", "zooming", "timeline", "smoothness", "start", "memory"),
}


def main():
    modules = {part: module for module, parts in PARTS.items() for part in parts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Only these of: {', '.join(modules)}.")
    parser.add_argument("--device", help="As for qmon.")
    parser.add_argument("--scale", type=float, default=1, help="Multiplies the length of each measurement.")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(modules):
        parser.error(f"there is no part {unknown.pop()}")
    sys.path.append(str(Path(__file__).parents[2]))
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed qmon is compiled, as the baseline's libraries are
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    if len(options.parts) == 1:
        for row in getattr(import_module(modules[options.parts[0]]), options.parts[0])(options):
            print(row, flush=True)
        return
    subprocess.run([sys.executable, "-m", "qmon", "devices"], check=True)
    print("\n| Work | qmon | Baseline | Result | Target | |\n|---|---|---|---|---|---|", flush=True)
    for part in options.parts or modules:  # each in a process of its own, so that none inherits another's memory
        device = ["--device", options.device] if options.device else []
        subprocess.run([sys.executable, __file__, part, "--scale", str(options.scale), *device], check=False)


if __name__ == "__main__":
    main()
