import json
import threading
import time
from contextlib import contextmanager
from dataclasses import replace

import h5py
import numpy as np
import pytest

from qmon.acquisition.buffers import Block
from qmon.analysis.status import State, status
from qmon.model.arrays import ArrayInfo, Axis
from qmon.model.counts import Ledger
from qmon.model.messages import Report, Totals
from qmon.model.processing import StateRestarted
from qmon.model.results.saving import SavingRefused, SavingStatus, SnapshotSaved, StartSaving, StopSaving
from qmon.results.closing import Closing
from qmon.results.formats.hdf5 import H5File
from qmon.results.saving import save as save_module
from qmon.results.saving.sink import SavingSink
from qmon.results.sink import ResultBlock
from tests.stations import failure_of
from tests.systems import WINDOWS

MIB = 1 << 20


def eventually(condition):
    end = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.002)


class Bench:
    """Stands in for the scheduler. Every byte of a record's result and input is the record's number."""

    def __init__(self, setup):
        self.setup, self.sent, self.time_ns = setup, [], 0
        self.sink = SavingSink(setup, (), self.sent.append, Closing(print, 60, lambda: False))

    def status(self):
        self.time_ns += 10**9
        self.totals = self.sink.add_to(Report(time_ns=self.time_ns)).totals
        return [one for one in self.sent if isinstance(one, SavingStatus)][-1]

    def put(self, record, count=1, taken_ns=0, deadline_ns=10**9):
        numbers = np.arange(record, record + count).astype(np.uint8)[:, None]
        block = Block(record, count, 0, 0, deadline_ns, data=numbers.repeat(self.setup.record_bytes, 1).reshape(-1))
        parts = [numbers.repeat(array.nbytes, 1) for array in self.setup.plan.results]
        self.sink.put(result := ResultBlock(block, parts, taken_ns=taken_ns))
        block.data[:] = 255
        result.release()
        eventually(lambda: not result.users)
        for part in parts:
            part[:] = 255

    @contextmanager
    def saving(self, path, produced, **more):
        self.sink.hear(StartSaving(str(path), **more))
        try:
            eventually(lambda: self.status().state == "saving")
            yield
        finally:
            self.sink.close(Totals(Ledger(produced)))


@pytest.fixture
def bench(run):
    return lambda **options: Bench(run(records=1, **{"workload": "copy"} | options).history.setup)


def test_a_stalled_disk_holds_no_block_and_what_is_skipped_is_listed(bench, tmp_path, monkeypatch):
    bench, disk_runs, write = bench(record_size=MIB), threading.Event(), H5File.write
    monkeypatch.setattr(save_module, "_MAX_BUFFER_BYTES", 8 * MIB)
    monkeypatch.setattr(H5File, "write", lambda *arguments: disk_runs.wait(60) and write(*arguments))
    with bench.saving(tmp_path / "s.h5", produced=42):
        for record in (*range(10, 25), *range(27, 30)):  # two are lost to an overrun
            bench.put(record)
        assert (bench.status().skipped, bench.status().why_skipped) == (10, save_module.SLOW_DISK)
        disk_runs.set()
        eventually(
            lambda: bench.status().saved == 8 and not any(one.users for one in bench.sink._saves[0]._buffer._lent)
        )
        bench.put(30, 2)
    with h5py.File(tmp_path / "s.h5") as file:
        records = [*range(10, 18), 30, 31]
        assert file["record"][:].tolist() == records
        assert (file["results"][:] == np.array(records)[:, None]).all()
        assert (file["gaps"][:].tolist(), file["unwritten"][:].tolist()) == ([[18, 12], [32, 10]], [[18, 7], [27, 3]])
    assert (bench.status().state, bench.totals.unsaved) == ("closed", 10)


def test_large_input_is_not_copied_when_the_deadline_is_near(bench, tmp_path):
    bench = bench(workload="spectrum", record_size=4 * MIB)
    with bench.saving(tmp_path / "s.h5", produced=4, with_input=True):
        for record, late_ms in enumerate((9, 1, 9, 1)):
            bench.put(record, taken_ns=late_ms * 10**6, deadline_ns=10**7)
    with h5py.File(tmp_path / "s.h5") as file:
        assert file["input"].shape == (2, 2 * MIB)
        assert (file["input"][:].view(np.uint8) == [[1], [3]]).all()
        assert file["unwritten"][:].tolist() == file["gaps"][:].tolist() == [[0, 1], [2, 1]]
    assert bench.status().why_skipped == save_module.NO_HEADROOM


def test_typed_results_keep_their_shapes_axes_and_flags(bench, tmp_path):
    setup = bench(record_size=24).setup
    depth = Axis("depth", 3, "µm", 5, 0.5)
    arrays = (
        ArrayInfo("image", "float32", (Axis("row", 2), depth), "dB"),
        ArrayInfo("field", "complex64", (depth,)),
        ArrayInfo("record", "uint32"),
    )
    bench = Bench(replace(setup, plan=replace(setup.plan, results=arrays), source=replace(setup.source, shape=(3, 4))))
    with bench.saving(tmp_path / "s.h5", produced=9, with_input=True):
        bench.put(3, 2)
        bench.sink.hear(StateRestarted((7,)))
        bench.put(7, 2)
        bench.sink.change(setup)
        bench.put(9)
    assert "changed their shape" in bench.status().error
    with h5py.File(tmp_path / "s.h5") as file:
        assert file["results"] == file["arrays/image"]
        assert (file["results"].attrs["unit"], file["input"].shape) == ("dB", (4, 3, 4))
        for array in arrays:
            stored = file["arrays"][array.name]
            assert (stored.shape, stored.dtype) == ((4, *array.shape), array.dtype)
            assert (stored[:].view(np.uint8).reshape(4, -1) == [[3], [4], [7], [8]]).all()
        assert [dimension.label for dimension in file["results"].dims] == ["record", "row", "depth"]
        scale = file["arrays/field"].dims[1][0]
        assert (scale[:].tolist(), scale.attrs["unit"]) == ([5, 5.5, 6], "µm")
        assert file["restarted"][:].tolist() == [7]


def test_iq_input_is_a_sigmf_recording_with_a_capture_after_each_gap(bench, run, tmp_path):
    bench = bench(dtype="ci16", record_size=64, sample_rate=1000, centre_frequency=1e6)
    records = range(0, 240, 2)
    with bench.saving(tmp_path / "s.h5", produced=239, with_input=True):
        for count, record in enumerate(records, 1):
            bench.put(record)
            if count % 20 == 0:
                eventually(lambda count=count: bench.status().saved == count)
                assert len(json.loads((tmp_path / "s.sigmf-meta").read_text())["captures"]) == count
    meta = json.loads((tmp_path / "s.sigmf-meta").read_text())
    assert (meta["global"]["core:datatype"], meta["global"]["core:sample_rate"]) == ("ci16_le", 1000)
    assert meta["captures"][5] == {"core:sample_start": 80, "core:global_index": 160, "core:frequency": 1e6}
    assert (tmp_path / "s.sigmf-data").read_bytes() == np.repeat(np.uint8(records), 64).tobytes()
    source = run(source=tmp_path / "s.sigmf-meta", records=1, rate="max").history.setup.source
    assert (source.format.dtype, source.frames, source.centre_frequency) == ("ci16", 120 * 16, 1e6)


def test_saving_starts_and_stops_within_a_run(start, until, tmp_path):
    data = np.random.default_rng(0).integers(0, 256, (64, 4096), np.uint8)
    data.tofile(source := tmp_path / "in.h5.bin")
    (tmp_path / "taken.h5").write_text("mine")
    session = start(source=source, workload="copy", record_size=4096, rate=400, loop="true", batch=4, on_overrun="wait")
    latest = session.history.latest
    until(session, lambda: session.history.totals.ledger.processed)
    session.send(StartSaving(str(tmp_path / "taken.h5")))
    until(session, lambda: SavingRefused in latest)
    assert (tmp_path / "taken.h5").read_text() == "mine"
    session.send(StartSaving(str(tmp_path / "s.h5"), with_input=True))
    session.send(StartSaving(str(tmp_path / "one.h5"), snapshot=True))
    until(session, lambda: SnapshotSaved in latest and SavingStatus in latest and latest[SavingStatus].saved > 20)
    session.send(StopSaving())
    until(session, lambda: latest[SavingStatus].state == "closed")
    for name, rows in (("s.h5", latest[SavingStatus].saved), ("one.h5", 1)):
        with h5py.File(tmp_path / name) as file:
            records = file["record"][:]
            assert records[0] > 0 and records.tolist() == list(range(records[0], records[0] + rows))
            assert (len(file["gaps"]), file.attrs["produced"]) == (0, records[-1] + 1)
            np.testing.assert_array_equal(file["results"], data[records % 64])
    assert sorted(one.name for one in tmp_path.iterdir()) == ["in.h5.bin", "one.h5", "s.h5", "taken.h5"]


def test_a_failure_of_saving_raises_the_alarm_and_the_run_goes_on(start, until, tmp_path):
    session = start(record_size=4096, rate=100, on_overrun="wait")
    latest = session.history.latest
    until(session, lambda: session.history.setup)
    session.send(StartSaving(str(path := tmp_path / "s.h5")))
    until(session, lambda: SavingStatus in latest and latest[SavingStatus].saved)
    path.write_bytes(b"") if WINDOWS else path.unlink()  # Windows deletes no open file
    until(session, lambda: latest[SavingStatus].state == "closed" and session.history.totals.unsaved)
    assert f"{path} was {'overwritten' if WINDOWS else 'deleted'}" in failure_of(session)
    assert (status(session.history).state, session.running) == (State.DATA_LOST, True)


def test_a_retuning_that_ends_saving_is_named(bench, tmp_path):
    before, after = (bench(source="sim:radio", workload="radio", param=f"tune_khz={khz}") for khz in (300, 550))
    with before.saving(tmp_path / "s.h5", produced=1):
        before.put(0)
        before.sink.change(after.setup)
    assert "when tune_khz went from 300 to 550. Save" in before.status().error
