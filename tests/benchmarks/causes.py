"""Plants each cause of trouble in real runs, and counts how often the first finding names it.

Each cause is one change to a healthy pipeline. Both are first run at full speed, and the runs that count get a fixed
rate between the two throughputs, so that only the healthy one holds it. One more run applies the first advice.
"""

import argparse
import math
import tempfile
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from qmon.model.settings import Settings
from qmon.station.engines import start_engine
from qmon.station.session import Session

TARGET = 0.9
RUN_S, TRIAL_S, SUSPENDED_S = 0.7, 0.3, 0.2
HEADINGS = """\
                            healthy             planted         advised
cause                  rate     loss finding       loss  named     loss  at max (bottleneck)      named instead"""
MOST_OVERLOAD = 1.5
LEAST_SLOWDOWN = 1.3  # below this, the cause does not exist on the device


@dataclass(frozen=True)
class Plant:
    name: str
    cause: str
    healthy: dict
    change: dict = field(default_factory=dict)
    rate: float | None = None


def transfers(folder, uploads, download_bytes):
    """A workload that uploads its record so many times, and downloads a result of that size."""
    path = folder / f"transfers-{uploads}-{download_bytes}.toml"
    stages = [f'{{ name = "upload {at}", upload = "data" }}' for at in range(uploads)]
    path.write_text(
        f'version = 1\nbuffers = {{ data = "input_bytes", result = "batch * {download_bytes}" }}\n'
        f'stages = [{", ".join(stages)}, {{ name = "download", download = "result" }}]\n'
    )
    return path


def plants(folder):
    light, busy = transfers(folder, 1, 4096), {"workload": "busy"}
    large = {"record_size": "16MiB"}
    return [
        Plant("slow kernel", "kernel", busy | {"kernel_time": "2ms"}, {"kernel_time": "15ms"}),
        Plant("slow upload", "upload", large | {"workload": light}, {"workload": transfers(folder, 6, 4096)}),
        Plant("slow download", "download", {"workload": light}, {"workload": transfers(folder, 1, 32 << 20)}),
        Plant("slow host work", "host", {}, {"host_time": "4ms"}),
        Plant("allocation", "allocation", {"workload": "copy", "record_size": "4MiB"}, {"allocate": "per-record"}),
        Plant("pageable memory", "pageable", large | {"workload": "copy"}, {"memory": "pageable"}),
        Plant("blocking calls", "blocking", busy | {"kernel_time": "3ms", "queues": 4}, {"submit": "blocking"}),
        Plant("too few buffers", "buffers", busy | {"kernel_time": "10ms"}, {"buffers": 2}, rate=125),
        Plant("too small a batch", "batch", {"record_size": "4KiB", "buffers": 64, "batch": 64}, {"batch": 1}),
        Plant("one queue", "queues", busy | large | {"kernel_time": "500us", "queues": 4}, {"queues": 1}),
        Plant("suspended engine", "stall", {}, rate=200),
    ]


def run(engine, options, suspend=False):
    settings = Settings().with_options({name: str(value) for name, value in options.items()})
    with closing(Session(settings, engine)) as session:
        while suspend and session.running and session.history.now_ns < RUN_S / 3 * 1e9:
            session.pump(0.02)
        if suspend:
            process = psutil.Process(session.engine.process.pid)
            process.suspend()
            try:
                time.sleep(SUSPENDED_S)
            finally:
                process.resume()
        session.wait()
    summary = session.summary()
    if summary["error"]:
        raise SystemExit(summary["error"])
    return summary


def finding(summary):
    return summary["advice"][0]["cause"] if summary["advice"] else "nothing"


def loss(summaries):
    return sum(one["records"]["dropped"] for one in summaries) / sum(one["records"]["produced"] for one in summaries)


def examine(engine, plant, common, runs):
    """Prints a row, and returns whether it meets the target."""
    healthy, rate, at_max = common | plant.healthy, plant.rate, ""
    if rate is None:
        flat_out = {"rate": "max", "duration": TRIAL_S}
        fast, slow = run(engine, healthy | flat_out), run(engine, healthy | plant.change | flat_out)
        slowdown, at_max = fast["records_per_s"] / slow["records_per_s"], f"{finding(slow)} ({slow['bottleneck']})"
        if slowdown < LEAST_SLOWDOWN:
            print(f"{plant.name:18} does not exist here: the healthy pipeline is {slowdown:.2f} times as fast")
            return True
        rate = float(f"{slow['records_per_s'] * min(MOST_OVERLOAD, math.sqrt(slowdown)):.3g}")
    healthy |= {"rate": rate, "duration": RUN_S}
    baseline = run(engine, healthy)
    summaries = [run(engine, healthy | plant.change, suspend=not plant.change) for _ in range(runs)]
    found = Counter(map(finding, summaries))
    hits = found.pop(plant.cause, 0)
    advice = summaries[-1]["advice"]
    cured = run(engine, healthy | plant.change | (advice[0]["options"] if advice else {}), suspend=not plant.change)
    others = ", ".join(f"{cause} {count}" for cause, count in found.items())
    print(
        f"{plant.name:18} {rate:8g} {loss([baseline]):8.1%} {finding(baseline):10} {loss(summaries):7.1%} "
        f"{hits:3}/{runs:<3} {loss([cured]):7.1%}  {at_max:24} {others}"
    )
    return hits >= TARGET * runs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("causes", nargs="*", help="default: all")
    arguments = parser.parse_args()
    common = {"device": arguments.device} if arguments.device else {}
    with tempfile.TemporaryDirectory() as folder, closing(start_engine()) as engine:
        print(run(engine, common | {"duration": 0.1})["device"])
        print(HEADINGS)
        chosen = [one for one in plants(Path(folder)) if one.cause in arguments.causes or not arguments.causes]
        met = [examine(engine, plant, common, arguments.runs) for plant in chosen]
    print(f"{met.count(False)} causes miss the target of {TARGET:.0%}")


if __name__ == "__main__":
    main()
