"""Stands in for the scheduler, so that saves can be driven block by block, and reads what they wrote."""

import csv
import functools
import json
import time
from contextlib import closing
from dataclasses import replace

import h5py
import numpy as np
import tifffile

from qmon.acquisition.buffers import Block
from qmon.model.arrays import ArrayInfo, Axis
from qmon.model.counts import Ledger
from qmon.model.messages import Done, Report, Totals
from qmon.model.plan import Step
from qmon.model.results.file_names import about_path, gaps_path
from qmon.model.results.saving import Saves, save_request
from qmon.results.saving.closing import Closing
from qmon.results.saving.sink import SavingSink
from qmon.results.sink import Provenance, ResultBlock
from qmon.station.session import Session
from tests.conftest import SharedEngine, make_settings

PERIOD_NS = 10_000_000
IMAGE = ArrayInfo("image", "int32", (Axis("row", 2), Axis("column", 3)))
PEAK = ArrayInfo("peak", "float32", is_extra=True)
FORMATS = ["o.h5", "o.bin", "o.npy", "o.tif", "o.csv", "o.sigmf-meta"]


def eventually(condition):
    end = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.002)


@functools.cache
def _real_setup():
    settings = make_settings(workload="copy", dtype="i32", record_size=24, rate=100, records=1)
    with closing(Session(settings, SharedEngine.get())) as session:
        session.wait()
    return session.history.setup


def make_setup(results=(IMAGE,), record_bytes=24, source=None, tables=(), **options):
    """A run at 100 records a second, with these results and these options."""
    setup = _real_setup()
    settings = replace(setup.settings, records=None).with_options({name: str(one) for name, one in options.items()})
    steps = tuple(Step(array.name, "download", array.name, (), array.nbytes) for array in results)
    return replace(
        setup,
        settings=settings,
        record_bytes=record_bytes,
        source=replace(setup.source, **source or {}),
        plan=replace(setup.plan, results=tuple(results), tables=tables, steps=steps),
    )


def values_for(records, nbytes):
    """Each 32-bit value of a result or an input is its record's number."""
    return np.repeat(np.asarray(records, "<i4"), nbytes // 4).view(np.uint8).reshape(-1, nbytes)


class Bench:
    def __init__(self, setup=None, provenance=None, **options):
        self.setup = setup or make_setup(**options)
        self.sent = []
        self.ledger = Ledger()
        self.time_ns = 0
        closing = Closing(print, 60, lambda: False)
        self.sink = SavingSink(self.setup, provenance or Provenance(), (), self.sent.append, closing)

    def report(self):
        self.time_ns += 10**9 // 4
        self.totals = self.sink.add_to(Report(time_ns=self.time_ns, totals=Totals(replace(self.ledger)))).totals

    def last_sent(self, kind):
        return next((one for one in reversed(self.sent) if isinstance(one, kind)), None)

    def status(self):
        self.report()
        return self.last_sent(Saves).statuses[-1]

    def put(self, record, count=1, peaks=0, taken_ns=0, deadline_ns=10**9, **of_block):
        records = np.arange(record, record + count)
        data = values_for(records, self.setup.record_bytes).reshape(-1)
        begin_ns = record * PERIOD_NS
        block = Block(record, count, begin_ns, begin_ns + count * PERIOD_NS, deadline_ns, data=data, **of_block)
        parts = [values_for(records, array.nbytes) for array in self.setup.plan.results]
        if PEAK in self.setup.plan.results:
            parts[self.setup.plan.results.index(PEAK)].view("<f4")[:, 0] = peaks
        self.ledger.dropped += record - self.ledger.produced
        self.ledger.produced = record + count
        self.ledger.processed += count
        result = ResultBlock(block, parts, taken_ns=block.complete_ns + taken_ns)
        self.sink.put(result)
        data[:] = 255  # the input is valid only during `put`
        result.release()
        return result

    def settle(self):
        """Waits until all that has been kept is written."""
        eventually(lambda: not any(save.writer.backlog_bytes for save in self.sink._saves))

    def change(self, setup, provenance=None):
        self.setup = setup
        self.sink.describe(provenance or Provenance())
        self.sink.change(setup)

    def ask(self, request):
        self.sink.hear(replace(request, id=(request_id := len(self.sent) + 1)))

        def answer():
            return next((one for one in self.sent if isinstance(one, Done) and one.id == request_id), None)

        now_ns = self.time_ns
        eventually(lambda: answer() or self.sink.add_to(Report(time_ns=now_ns, totals=Totals(self.ledger))) is None)
        return answer()

    def save(self, path, **options):
        """Returns the answer, once the file is open or has been refused."""
        return self.ask(save_request(str(path), {name: str(value) for name, value in options.items()}))

    def close(self, produced=0):
        self.ledger.dropped += max(0, produced - self.ledger.produced)
        self.ledger.produced = max(produced, self.ledger.produced)
        self.report()
        try:
            self.sink.close(Totals(self.ledger).final())
        finally:
            self.report()


def numbers_from_gaps(rows, gaps, first=0):
    kept = np.ones(first + rows + sum(count for _, count in gaps), bool)
    kept[:first] = False
    for start, count in gaps:
        kept[start : start + count] = False
    return np.flatnonzero(kept)[:rows].tolist()


def expand(ranges):
    return [record for first, count, *_ in ranges for record in range(first, first + count)]


def read_lists(source):
    """The bookkeeping of an HDF5 file, after checking that it is consistent."""
    with h5py.File(source, locking=False) as file:
        lists = {
            name: file[name][:].tolist() for name in ("record", "gaps", "left_out", "unwritten", "events", "holed")
        }
        records = lists["record"]
        first = int(file.attrs["first_record"])
        assert len(records) == len(file["time_s"][:])
        assert records == numbers_from_gaps(len(records), lists["gaps"], first)
        assert set(lists["holed"]) <= set(records)
        absent = expand(lists["left_out"] + lists["unwritten"])
        assert len(set(absent)) == len(absent) and set(absent) <= set(expand(lists["gaps"]))
        assert {first for first, *_ in lists["events"]} <= set(records)
        if (produced := file.attrs["produced"]) != -1:
            assert produced == first + len(records) + len(expand(lists["gaps"]))
        if "results" in file:
            lists["results"] = file["results"][:]
            assert len(lists["results"]) == len(records)
    return lists


def lists_of(path):
    return read_lists(path if path.suffix == ".h5" else about_path(path))


def listed(path):
    """The lines of the list of gaps."""
    text = gaps_path(path).read_text() if gaps_path(path).exists() else ""
    lines = [line for line in text.splitlines(keepends=True) if not line.startswith("#")][1:]
    assert all(line.endswith("\n") for line in lines)
    return [(kind, *map(int, numbers)) for kind, *numbers in (line.split(",") for line in lines)]


def _read_sigmf(path, values):
    data_path = path.with_suffix(".sigmf-data")
    data = np.fromfile(data_path, "<i4") if data_path.exists() else np.empty(0)
    rows = data[: len(data) - len(data) % values].reshape(-1, values)
    captures = json.loads(path.read_text())["captures"]
    starts = [one["core:sample_start"] // values for one in captures]
    offsets = np.array([one["core:global_index"] // values for one in captures], int) - starts
    return rows, (np.arange(len(rows)) + offsets[np.searchsorted(starts, np.arange(len(rows)), "right") - 1]).tolist()


def read(path, values=6):
    """The rows, read with the format's own library, and their record numbers, from the file or its list of gaps."""
    if path.suffix == ".h5":
        lists = read_lists(path)
        return lists["results"].reshape(-1, values), lists["record"]
    if path.suffix == ".sigmf-meta":
        return _read_sigmf(path, values)
    if path.suffix == ".csv":
        text = path.read_text()
        lines = list(csv.reader(text[: text.rfind("\n")].splitlines()))[1:]
        rows = np.array([line[2 : 2 + values] for line in lines], int).reshape(-1, values)
        return rows, [int(line[0]) for line in lines]
    if path.suffix == ".npy":
        rows = np.load(path).reshape(-1, values)
    elif path.suffix == ".tif":
        with tifffile.TiffFile(path) as file:
            rows = (file.asarray() if file.pages else np.empty(0)).reshape(-1, values)
    else:
        data = np.fromfile(path, np.uint8)
        rows = data[: len(data) - len(data) % (4 * values)].view("<i4").reshape(-1, values)
    return rows, numbers_from_gaps(len(rows), [line[1:3] for line in listed(path) if line[0] == "lost"])


def checked_records(path, values=6):
    """The file's record numbers, after checking that each row holds its own."""
    rows, records = read(path, values)
    assert (rows == np.array(records, int)[:, None]).all()
    return records
