"""Predicts throughput over a grid of settings from one run of each workload, then runs the grid."""

import argparse
from contextlib import closing
from dataclasses import replace
from itertools import product
from statistics import median, quantiles

from qmon.analysis.advice.analyst import predictor_for, window
from qmon.model.settings import MAX_RATE, Settings
from qmon.station.engines import start_engine
from qmon.station.session import Session

TARGET = 0.1
MEASURED_S, CELL_S = 0.5, 0.25
WORKLOADS = {
    "spectrum": {"record_size": "64KiB"},
    "copy": {"record_size": "4MiB"},
    "busy": {"record_size": "1MiB", "kernel_time": "1ms"},
    "chain": {"record_size": "256KiB", "kernel_time": "2ms"},
}
QUEUES = [("per-buffer", 1), ("per-buffer", 2), ("per-buffer", 4), ("per-stage", 3), ("out-of-order", 2)]
RINGS = list(product((2, 8), (1, 4)))  # buffers and batch


def run(engine, settings):
    with closing(Session(settings, engine)) as session:
        session.wait()
    if error := session.summary()["error"]:
        raise SystemExit(error)
    return session


def examine(engine, settings):
    """Prints a table, and returns each cell's error, and what it would be if nothing were expected to change."""
    first = run(engine, settings)
    predictor, first_per_s = predictor_for(first.history, window(first.history)), first.summary()["records_per_s"]
    print(f"\n{settings.workload} on {first.summary()['device']}: {first_per_s:,.0f} records/s. Predicted / measured:")
    print(f"{'buffers, batch':16}" + "".join(f"{buffers:>19}, {batch}" for buffers, batch in RINGS))
    errors = []
    for layout, queues in QUEUES:
        row = f"{layout:13} {queues:2}"
        for buffers, batch in RINGS:
            cell = replace(settings, layout=layout, queues=queues, buffers=buffers, batch=batch, duration=CELL_S)
            predicted = predictor.predict(cell, MAX_RATE).records_per_s
            measured = run(engine, cell).summary()["records_per_s"]
            errors.append((abs(predicted / measured - 1), abs(first_per_s / measured - 1)))
            row += f"{f'{predicted:,.0f} / {measured:,.0f}':>22}"
        print(row)
    report(settings.workload, errors)
    return errors


def report(name, errors):
    predicted, unchanged = zip(*errors, strict=True)
    print(
        f"{name}: median error {median(predicted):.1%} (target {TARGET:.0%} on a GPU; expecting no change gives "
        f"{median(unchanged):.1%}), nine in ten within {quantiles(predicted, n=10)[-1]:.1%}, worst {max(predicted):.1%}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    arguments = parser.parse_args()
    common, errors = Settings(device=arguments.device, rate=MAX_RATE, duration=MEASURED_S), []
    with closing(start_engine()) as engine:
        for name in arguments.workloads:
            errors += examine(engine, common.with_options({"workload": name} | WORKLOADS[name]))
    report(f"\nAll {len(errors)} cells", errors)


if __name__ == "__main__":
    main()
