"""Measures what an output and Save data do to a paced run, beside the same run with neither, and prints the rows."""

import argparse
import statistics
import sys
import tempfile
import traceback
from contextlib import closing
from pathlib import Path

import h5py

sys.path.append(str(Path(__file__).parents[2]))

from common import Row, run, settings

from qmon.analysis.saving import saves_of
from qmon.model.results.saving import save_request
from qmon.station.engines import start_engine
from qmon.station.session import Session
from tests.stations import failure_of


def latency(engine, folder, common, rate):
    options = common | {"rate": rate, "record_size": "64KiB", "buffers": 256, "force": "true"}
    rounds = [[run(engine, output=to, **options).totals for to in (folder / "out.h5", None)] for _ in range(3)]
    for share, name in ((0.5, "median"), (0.99, "p99")):
        written, plain = (
            statistics.median(totals.latency_ns.quantile(share) / 1e3 for totals in column)
            for column in zip(*rounds, strict=True)
        )
        work = f"The {name} latency of `spectrum` at {rate:,.0f}/s with `--output .h5`"
        yield Row(work, f"{written:.0f} µs", f"{plain:.0f} µs with none", f"{written / plain:.0%}", "", None)


def save(engine, path, with_input, options):
    """Saving starts a third of the way into the run."""
    with closing(Session(settings(**options), engine)) as session:
        while session.running and session.history.now_ns < options["duration"] * 1e9 / 3:
            session.pump(0.02)
        session.send(save_request(str(path), {"arrays": "results" + ",input" * with_input, "force": "true"}))
        session.wait()
    if error := session.history.finished.error or failure_of(session):
        raise RuntimeError(error)
    status = saves_of(session.history).statuses[-1]
    if not status.saved:
        raise RuntimeError(f"nothing was saved before the run ended, so raise --seconds: {status}")
    with h5py.File(path) as file:
        if (len(file["results"]), file["unwritten"][:, 1].sum()) != (status.saved, status.skipped):
            raise RuntimeError(f"the file does not hold what {status} says")
    return session.history.totals, status


def saving(engine, folder, common, rate):
    for workload, size, share, with_input in (("spectrum", "64KiB", 1, True), ("copy", "16MiB", 0.2, False)):
        options = common | {"workload": workload, "record_size": size, "rate": rate * share, "buffers": 64}
        plain = run(engine, **options).totals
        totals, status = save(engine, folder / "saved.h5", with_input, options)
        yield Row(
            f"Save data{' with input' * with_input} during `{workload}`, {size} records at {rate * share:,.0f}/s",
            f"{totals.ledger.lost:,} lost; longest latency {totals.latency_ns.maximum / 1e6:.1f} ms",
            f"{plain.ledger.lost:,} lost; {plain.latency_ns.maximum / 1e6:.1f} ms",
            f"{status.saved:,} saved, {status.skipped:,} skipped. {status.why_skipped}",
            "no further loss",
            totals.ledger.lost <= plain.ledger.lost,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="As for qmon.")
    parser.add_argument("--folder", help="Where to write. Each second of a run can take 3 GB.")
    parser.add_argument("--seconds", type=float, default=2, help="The length of each run.")
    parser.add_argument("--rate", type=float, default=3300, help="Small records a second. Large ones come at a fifth.")
    options = parser.parse_args()
    for part in (latency, saving):
        try:
            with closing(start_engine()) as engine, tempfile.TemporaryDirectory(dir=options.folder) as folder:
                common = {"device": options.device, "duration": options.seconds}
                for row in part(engine, Path(folder), common, options.rate):
                    print(row, flush=True)
        except Exception as error:
            traceback.print_exc()
            print(Row(part.__name__, f"not measured: {error}", "", "", "", None), flush=True)


if __name__ == "__main__":
    main()
