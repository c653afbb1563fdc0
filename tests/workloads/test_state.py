"""State sees exactly the good records in order, and tables change at one record that is made known."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.signal

from qmon.model.changes import OptionChanges
from qmon.model.errors import BadInput
from qmon.model.messages import Change, Changed, Notice, Refused
from qmon.model.processing import (
    CaptureTable,
    FetchTable,
    ReplaceTable,
    ResetState,
    ResultsChanged,
    StateRestarted,
    TableStatus,
    TableValues,
)
from tests.systems import WINE

FRAMES = np.random.default_rng(4).integers(1000, size=(23, 4, 8)).astype(np.uint16)
GAINS = FRAMES / 512
CAMERA = {"workload": "camera", "dtype": "u16", "shape": "4x8", "param": "average=5"}
RADIO = {"workload": "radio", "dtype": "ci16", "fft_size": 4, "sample_rate": 1e4, "param": "tune_khz=1,decimation=4"}
# Each launch leaves its mark, so that one from warming up or from a withdrawn chain would show.
COUNTER = "kernel void count(global uint *seen, global uint *number) { *number = ++*seen; }"
COUNTING = """
version = 2
program = "count.cl"
state.seen = { dtype = "uint32" }
arrays.number = { dtype = "uint32" }
stages = [
    { name = "count", kernel = "count", args = ["seen", "number"], global_size = 1 },
    { name = "download", download = "number" },
]
"""


def running_average(frames, span=5):
    mean, means = 0, []
    for number, frame in enumerate(frames, 1):
        means.append(mean := mean + (frame - mean) / min(number, span))
    return np.array(means)


class Live:
    """A run over a file in a loop, with its output, and with all that the engine says."""

    def __init__(self, start, until, results_of, folder, records, **options):
        records.tofile(folder / "in.bin")
        self.output, self.heard, self._until, self._results_of = folder / "out.bin", [], until, results_of
        options = {"rate": 500, "on_overrun": "wait", "record_size": records[0].nbytes} | options
        self.session = start(source=folder / "in.bin", loop=True, output=self.output, **options)
        self.session.add_tap(self.heard.append)
        self.history = self.session.history
        self.go_on()

    def all(self, kind):
        return [message for message in self.heard if isinstance(message, kind)]

    def table_status(self, given):
        """The status once that table has values. It can come just after the first results that use them."""
        self._until(self.session, lambda: self.all(TableStatus)[-1].origins[given])
        return self.all(TableStatus)[-1]

    def go_on(self, records=12):
        wanted = self.history.totals.ledger.processed + records
        self._until(self.session, lambda: self.history.totals.ledger.processed >= wanted)

    def answer(self, kind, ask):
        before = len(self.all(kind))
        ask()
        self._until(self.session, lambda: len(self.all(kind)) > before)
        self.go_on()
        return self.all(kind)[before]

    def send(self, request, answer=ResultsChanged):
        return self.answer(answer, lambda: self.session.send(request))

    def change(self, answer=Changed, **options):
        settings = self.session.settings.with_options({key: str(value) for key, value in options.items()})
        return self.answer(answer, lambda: self.session.change(settings))

    def finish(self):
        """The numbers of the good records, and their results."""
        self.session.stop()
        self.session.wait()
        assert self.history.finished.error is None
        fills = self.history.detail.fills.rows
        numbers = [
            np.arange(first, first + count) for first, count in fills[fills["outcome"] == 0][["record", "count"]]
        ]
        return np.concatenate(numbers), self._results_of(self.output, self.history.setup.plan)


@pytest.fixture
def live(start, until, results_of, tmp_path):
    return lambda records=FRAMES, **options: Live(start, until, results_of, tmp_path, records, **options)


@pytest.fixture
def counting(tmp_path):
    (tmp_path / "count.cl").write_text(COUNTER)
    (tmp_path / "count.toml").write_text(COUNTING)
    return tmp_path / "count.toml"


WAYS = [
    {"queues": 3, "buffers": 5, "batch": 4},
    {"queues": 3, "layout": "per-stage", "threads": "per-queue", "batch": 3},
    {"layout": "out-of-order", "allocate": "per-record"},
    {"batch": "auto", "queues": 4, "buffers": 20, "threads": "per-queue"},
    {"submit": "pre-armed", "batch": 5, "rate": 2000, "on_overrun": "wait"},
    {"submit": "pre-armed", "threads": "per-queue", "layout": "per-stage", "rate": 2000, "on_overrun": "wait"},
    {"submit": "blocking", "batch": 2},
]


@pytest.mark.parametrize("workload", [CAMERA, RADIO], ids=["camera", "radio"])
def test_results_are_the_same_to_the_bit_under_any_scheduling(process, workload):
    plain = process(FRAMES, **workload, queues=1, buffers=2)[0].tobytes()
    for way in WAYS:
        assert process(FRAMES, **workload, **way)[0].tobytes() == plain, way


def test_changes_keep_the_state_and_reset_begins_again(live):
    run = live(**CAMERA, submit="pre-armed", batch=3)
    run.change(batch=2, queues=3)
    reset = run.send(ResetState())
    run.change(submit="on-arrival", batch="auto", layout="per-stage")
    assert "keeps state" in run.change(Refused, on_overrun="overwrite").reason
    numbers, results = run.finish()
    frames = FRAMES[numbers % len(FRAMES)]
    wanted = np.concatenate([running_average(frames[: reset.record]), running_average(frames[reset.record :])])
    assert np.allclose(results["image"], wanted, rtol=1e-5)
    assert run.all(ResultsChanged) == [ResultsChanged(reset.record, "the state was reset")]
    assert [stage.follows for stage in run.history.setup.stages] == [(), (1,), ()]


def test_neither_warming_up_nor_a_withdrawn_chain_leaves_a_mark(live, counting):
    run = live(workload=counting, submit="pre-armed", rate=200)
    run.change(queues=3)
    run.change(buffers=5)
    assert '"records"' in run.change(Refused, batch=2).reason
    numbers, results = run.finish()
    assert results["number"].tolist() == list(range(1, len(numbers) + 1))


def test_overwrite_is_refused_only_while_there_is_state(process):
    with pytest.raises(BadInput, match="keeps state"):
        process(FRAMES, **CAMERA, on_overrun="overwrite")
    assert len(process(FRAMES, **CAMERA | {"param": "average=1"}, on_overrun="overwrite")[0]) == len(FRAMES)


def test_after_a_gap_averages_carry_on_filters_restart_and_the_oscillator_keeps_its_phase(live):
    records = np.random.default_rng(1).normal(size=(23, 32)).astype(np.float32).view(np.complex64)
    run = live(
        records, workload="radio", dtype="cf32", fft_size=4, sample_rate=1e4, param="tune_khz=1.23,decimation=4",
        on_overrun="drop", buffers=3, batch=2, burst=16, host_time="3ms", rate=600,
    )  # fmt: skip
    run.go_on(40)
    numbers, results = run.finish()
    tuned = records[numbers % 23] * np.exp(-2j * np.pi * 0.123 * (numbers[:, None] * 16 + np.arange(16)))
    restarts = np.flatnonzero(np.diff(numbers) > 1) + 1
    taps = scipy.signal.firwin(65, 0.2)
    baseband = np.concatenate([scipy.signal.lfilter(taps, 1, part.ravel())[::4] for part in np.split(tuned, restarts)])
    assert len(restarts) and np.allclose(results["baseband"].ravel(), baseband, atol=1e-5)
    power = np.abs(np.fft.fft(baseband.reshape(-1, 4) * [0, 0.25, 0.5, 0.25])) ** 2
    assert np.allclose(results["spectrum"], running_average(power, 8), atol=1e-5)
    assert [one for event in run.all(StateRestarted) for one in event.records] == numbers[restarts].tolist()


def test_a_table_is_replaced_captured_and_cleared_at_the_records_that_are_named(live, tmp_path):
    np.save(tmp_path / "dark.npy", dark := np.arange(32.0).reshape(4, 8))
    run = live(**CAMERA | {"param": "average=1"}, batch=4)
    loaded = run.send(ReplaceTable("dark", str(tmp_path / "dark.npy")))
    assert run.session.settings.table == (("dark", str(tmp_path / "dark.npy")),)
    np.save(tmp_path / "dark.npy", np.zeros((3, 3)))
    run.change(queues=1)  # which must not read the file again
    assert "needs 4 × 8" in run.send(ReplaceTable("dark", str(tmp_path / "dark.npy")), Refused).reason
    captured = run.send(CaptureTable("dark", 2 * len(FRAMES)))
    run.change(batch=3)
    assert run.table_status("dark") == TableStatus({"dark": "the mean of 46 records", "gain": ""})
    percents = [one.percent for one in run.all(TableStatus) if one.capturing]
    assert percents == sorted(percents) and percents[-1] == 100
    assert np.allclose(run.send(FetchTable("dark"), TableValues).values, FRAMES.mean(axis=0))
    cleared = run.send(ReplaceTable("dark", None))
    numbers, results = run.finish()
    darks = np.zeros(results["image"].shape)
    darks[loaded.record :], darks[captured.record :], darks[cleared.record :] = dark, FRAMES.mean(axis=0), 0
    assert np.allclose(results["image"], FRAMES[numbers % len(FRAMES)] - darks, atol=1e-3)


def test_a_change_of_settings_names_only_the_tables_that_it_changes(live, tables):
    run = live(**CAMERA, table=tables(dark=FRAMES[0]))
    run.change(table=tables(gain=GAINS[1]))
    run.change(table="dark=", param="average=2")
    reasons = ["the table gain is gain.npy", "param is average=2; the table dark is its default"]
    assert [one.reason for one in run.all(ResultsChanged)] == reasons


def test_a_table_that_is_named_again_is_filled_afresh(live, tables):
    run = live(**CAMERA, table=tables(gain=GAINS[0]))
    run.send(CaptureTable("dark", 2))
    tables(gain=GAINS[1])
    run.answer(
        Changed,
        lambda: run.session.send(Change(OptionChanges(run.session.settings, frozenset({"table.dark", "table.gain"})))),
    )
    assert np.array_equal(run.send(FetchTable("gain"), TableValues).values, GAINS[1])
    assert not run.send(FetchTable("dark"), TableValues).values.any()


def test_a_background_is_captured_as_the_mean_of_all_rows(live):
    run = live(workload="oct", dtype="u16", shape="4x8", batch="auto")
    run.send(CaptureTable("background", len(FRAMES)))
    assert np.allclose(run.send(FetchTable("background"), TableValues).values, FRAMES.mean(axis=(0, 1)))
    assert "cannot be captured" in run.send(CaptureTable("phase", 2), Notice).text


def test_a_captured_flat_field_makes_even_light_even_and_zeroes_dead_pixels(live, tables):
    dark, response = FRAMES[0] // 10, FRAMES[1] + 500
    response[2, 3] = 0
    run = live((dark + response)[None], **CAMERA | {"param": "average=1"}, table=tables(dark=dark))
    run.send(CaptureTable("gain", 3))
    assert run.table_status("gain").origins["gain"] == "the flat field of 3 records"
    run.send(CaptureTable("dark", 2))
    assert "no brighter than the dark" in run.send(CaptureTable("gain", 2), Notice).text
    flat = run.finish()[1]["image"][run.all(ResultsChanged)[0].record]
    assert np.allclose(flat, (response > 0) * response[response > 0].mean())


def test_tables_follow_a_change_of_workload_where_they_fit_and_wait_where_they_do_not(start, until, tables, tmp_path):
    FRAMES.tofile(tmp_path / "in.bin")
    (other := tmp_path / "other.toml").write_text(
        'version = 2\ntables = { dark = { shape = ["rows", "columns"] }, gain = { shape = 3 } }\n'
        'stages = [{ name = "up", upload = "frame" }]'
    )
    session = start(source=tmp_path / "in.bin", loop=True, rate=500, table=tables(gain=GAINS[1]), **CAMERA)
    session.add_tap((heard := []).append)

    def await_origins(origins):
        until(session, lambda: TableStatus(origins) in heard)
        heard.clear()

    session.send(CaptureTable("dark", 2))
    await_origins(both := {"dark": "the mean of 2 records", "gain": "gain.npy"})
    for workload, origins in ((other, both | {"gain": ""}), ("copy", {}), ("camera", both)):
        session.change(replace(session.settings, workload=str(workload), param=()))
        await_origins(origins)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"dark": np.zeros((8, 4))}, "^The table dark needs 4 × 8 values, but dark.npy has 8 × 4. Load"),
        ({"dark": np.zeros((10, 4, 8))}, "dark.npy has 10 × 4 × 8. If that is a stack of 10, average it"),
        ({"drak": np.zeros((4, 8))}, "Did you mean dark"),
        ({"gain": np.full((4, 8), np.inf)}, "NaN, infinite or too large"),
        ({"gain": np.ones((4, 8), complex)}, "are complex"),
        ({"gain": FRAMES[0] + 200}, "like a flat frame in counts. Load"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(process, tables, given, words):
    with pytest.raises(BadInput, match=words):
        process(FRAMES, **CAMERA, table=tables(**given))


def test_a_table_of_any_length_asks_for_one_axis_and_no_length(process, tables):
    with pytest.raises(BadInput, match=r"resample has one axis, but resample\.npy has 4 × 8"):
        process(FRAMES, **CAMERA | {"workload": "oct", "param": ""}, table=tables(resample=FRAMES[0]))


def test_moving_adding_and_renaming_regions_keeps_the_average(live):
    run = live(**CAMERA, region="spot=0,0,2x2")
    stages = run.history.setup.stages
    run.change(region="spot=1,2,3x4")
    assert run.history.setup.stages == stages
    run.change(region="spot=,beam=1,2,3x4,edge=0,0,1x8")
    assert [result.name for result in run.history.setup.plan.results] == ["image", "beam", "edge"]
    numbers, results = run.finish()
    assert numbers.tolist() == list(range(len(numbers)))
    assert np.allclose(results["image"], running_average(FRAMES[numbers % len(FRAMES)]), rtol=1e-5)


@pytest.mark.xfail(WINE, reason="Intel's compiler crashes on an accumulated histogram of one bin", strict=True)
def test_another_polarity_restarts_the_histogram_of_pulses(live):
    run = live(FRAMES.reshape(23, 32).astype(np.int16), workload="pulses", param="bins=1")
    run.change(param="polarity=-1")
    numbers, results = run.finish()
    counts = results["histogram"][numbers >= run.all(ResultsChanged)[-1].record].ravel()
    assert counts.tolist() == list(range(1, len(counts) + 1))


def test_retuning_restarts_the_average(live):
    records = np.random.default_rng(1).normal(size=(23, 32)).astype(np.float32).view(np.complex64)
    run = live(records, **RADIO | {"dtype": "cf32"})
    run.go_on(10)
    run.change(param="tune_khz=2")
    run.go_on(10)
    numbers, results = run.finish()
    after = numbers >= run.all(ResultsChanged)[-1].record
    power = np.abs(np.fft.fft(results["baseband"][after] * [0, 0.25, 0.5, 0.25])) ** 2
    assert np.allclose(results["spectrum"][after], running_average(power, 8), atol=1e-5)
