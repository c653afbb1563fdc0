"""Each shipped workload against NumPy or SciPy, and each way of scheduling against the others."""

import itertools

import numpy as np
import pytest
import scipy.signal
import soundfile

from qmon.engine.opencl.devices import with_file_names
from qmon.model.samples import DTYPES, SampleFormat
from qmon.model.trace import Activity


@pytest.fixture
def through(run, tmp_path):
    def through(data, **options):
        data.tofile(tmp_path / "in.bin")
        session = run(source=tmp_path / "in.bin", output=tmp_path / "out.bin", force=True, **{"rate": "max"} | options)
        assert session.history.finished.error is None
        return np.fromfile(tmp_path / "out.bin", np.uint8)

    return through


def noise(nbytes):
    return np.random.default_rng(5).integers(256, size=nbytes, dtype=np.uint8)


def assert_welch(result, records, fft_size):
    """`records` is record by channel by frame."""
    wanted = scipy.signal.welch(
        records, window="hann", nperseg=fft_size, noverlap=0, detrend=False, scaling="spectrum",
        return_onesided=not np.iscomplexobj(records),
    )[1]  # fmt: skip
    assert (np.abs(result.view(np.float32).reshape(wanted.shape) - wanted).max(-1) <= 1e-4 * wanted.max(-1)).all()


@pytest.mark.parametrize(
    ("dtype", "channels", "fft_size", "frames", "batch"),
    [("i16", 1, 1024, 8192, 1), ("cu8", 1, 256, 300, 3), ("f32", 3, 4096, 4096 * 5 + 7, 2), ("cf64", 2, 2, 64, 1),
     ("u16", 2, 64, 640, 1), ("ci32", 1, 64, 640, 1), ("i8", 1, 64, 640, 1),
     ("u8", 2, 1000, 3007, 2), ("ci16", 2, 1664, 1664, 1), ("i16", 1, 3, 900, 1)],
)  # fmt: skip
def test_spectrum_is_welchs(through, dtype, channels, fft_size, frames, batch):
    component, iq = SampleFormat(dtype).component, dtype.startswith("c")
    values = np.random.default_rng(1).uniform(-1, 1, (5, frames, channels, 1 + iq))
    if component.kind != "f":
        half = 2 ** (8 * component.itemsize - 1)
        stored = (np.floor(values * half) + half * (component.kind == "u")).astype(component)
        values = stored / half - (component.kind == "u")
    else:
        stored = values.astype(component)
    result = through(
        stored, dtype=dtype, channels=channels, fft_size=fft_size, record_size=stored[0].nbytes, batch=batch
    )
    assert_welch(result, (values[..., 0] + 1j * values[..., 1] if iq else values[..., 0]).transpose(0, 2, 1), fft_size)


def test_the_satellite_recording_matches_scipy(qmon, samples, tmp_path):
    wav = samples / "signals" / "ao73.wav"
    done = qmon("run", "--source", wav, "--record-size", "16KiB", "--rate", "max", "--output", "out.bin", "--json")
    signal = soundfile.read(wav)[0]
    assert (done.returncode, done.json["padded_bytes"]) == (0, 2 * (-len(signal) % 8192))
    assert_welch(
        np.fromfile(tmp_path / "out.bin", np.uint8), np.pad(signal, (0, -len(signal) % 8192)).reshape(-1, 1, 8192), 1024
    )


@pytest.mark.parametrize("workload", ["copy", "busy"])
def test_copy_and_busy_return_their_input(through, workload):
    data = noise(21 * 1000)
    assert np.array_equal(through(data, workload=workload, kernel_time="100us", record_size=1000, batch=4), data)


def test_a_last_partial_record_is_padded_with_silence(through):
    assert through(noise(10), workload="copy", dtype="u8", record_size=8)[10:].tolist() == [128] * 6


@pytest.mark.parametrize("share", [1, 100])
def test_chain(through, share):
    data = noise(6 * 5000)
    result = through(data, workload="chain", kernel_time="40us", record_size=5000, param=f"share={share}")
    assert np.array_equal(result, (((data * 3 + 1) * 5 + 2) * 7 + 3) * 9 + 4)


def mixed_results(data, record_bytes):
    records = data.reshape(-1, record_bytes)
    shifted = records << (np.arange(record_bytes) % 8).astype(np.uint8)
    slopes = np.gradient(records.view("<i2") / 32768, axis=1).astype(np.float32)
    return np.hstack([shifted, slopes.view(np.uint8)]).ravel()


WAYS = {
    "layout": ["per-buffer", "per-stage", "out-of-order"],
    "threads": ["single", "per-queue"],
    "submit": ["on-arrival", "pre-armed", "blocking"],
    "memory": ["pinned", "pageable"],
    "allocate": ["once", "per-record"],
}


@pytest.mark.parametrize("way", list(itertools.product(*WAYS.values())), ids="-".join)
def test_every_way_of_scheduling_gives_the_same_results(through, way):
    data, options = noise(13 * 512), dict(zip(WAYS, way, strict=True))
    result = through(
        data, workload="mixed", record_size=512, queues=3, buffers=4, batch=2, rate=4000, on_overrun="wait", **options
    )
    assert np.array_equal(result, mixed_results(data, 512))


@pytest.mark.parametrize("dtype", DTYPES[::3])
def test_the_simulator_gives_the_same_data_under_any_settings(run, tmp_path, dtype):
    for name, options in {"a": {}, "b": {"buffers": 3, "batch": 7}, "c": {"seed": 1}}.items():
        run(workload="copy", dtype=dtype, records=20, rate="max", output=tmp_path / name, **options)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() != (tmp_path / "c").read_bytes()


@pytest.mark.parametrize(("layout", "queues"), [("per-buffer", [1, 1, 1]), ("per-stage", [0, 1, 2])])
def test_each_command_is_traced_on_the_instruments_time_axis(run, layout, queues):
    history = run(
        workload="busy", kernel_time="1ms", records=9, rate=200, queues=3, layout=layout, record_size=4096
    ).history
    commands, fills = history.detail.commands.rows, history.detail.fills.rows
    mine, slack_ns = commands[commands["record"] == 4], 1_000_000
    assert fills["complete"].tolist() == [5_000_000 * (record + 1) for record in range(9)]
    assert (mine["stage"].tolist(), mine["queue"].tolist(), mine["bytes"].tolist()) == (
        [0, 1, 2],
        queues,
        [4096, 0, 4096],
    )
    assert fills["complete"][4] <= mine["call_start"][0] and (mine["call_start"] < mine["call_end"]).all()
    assert (np.diff([mine[name] for name in ("queued", "submitted", "start", "end")], axis=0) >= 0).all()
    assert mine["call_start"][0] - slack_ns < mine["start"][0] and mine["end"][-1] < fills["end"][4] + slack_ns


def test_busy_lasts_as_long_as_asked(run):
    """Other programs can only lengthen a kernel, so the shortest of many is the one to judge."""
    shortest_ns = []
    for kernel_time in ("1ms", "8ms"):
        commands = run(
            workload="busy", kernel_time=kernel_time, records=25, rate="max", queues=1
        ).history.detail.commands.rows
        shortest_ns.append((commands["end"] - commands["start"])[commands["stage"] == 1].min())
    assert 3 < shortest_ns[1] / shortest_ns[0] < 24


@pytest.mark.parametrize(
    ("options", "activity"),
    [
        ({"allocate": "per-record"}, Activity.ALLOCATE),
        ({"host_time": "2ms"}, Activity.WORK),
        ({"submit": "pre-armed"}, Activity.GATE),
    ],
)
def test_what_the_host_does_is_traced(run, options, activity):
    spans = run(workload="copy", records=10, rate=40, **options).history.detail.spans.rows
    assert (spans["activity"] == activity).any()


def test_a_dropped_record_opens_no_gate(run):
    history = run(workload="copy", records=20, rate=100, buffers=1, submit="pre-armed").history
    spans, fills = history.detail.spans.rows, history.detail.fills.rows
    assert history.totals.ledger.dropped >= 10
    assert (
        set(spans["record"][spans["activity"] == Activity.GATE])
        <= set(fills["record"])
        == set(history.detail.commands.rows["record"])
    )


def test_a_log_that_ignores_line_directives_gets_the_users_files_and_lines():
    code = '#line 1 "a.cl"\none\ntwo\n#line 1 "b.cl"\none\ntwo\n'
    log = "<kernel>:3:7: error: here\n<kernel>:5:1: note: there\nb.cl:2:1: as it is"
    assert with_file_names(log, code) == "a.cl:2:7: error: here\nb.cl:1:1: note: there\nb.cl:2:1: as it is"


def test_a_header_is_taken_from_beside_the_kernel(qmon, run, tmp_path):
    (folder := tmp_path / "my lab").mkdir()
    (folder / "set.cl").write_text(
        '#include "k.h"\nkernel void set(global uchar *data) { data[get_global_id(0)] = K; }'
    )
    (folder / "set.toml").write_text(
        'program = "set.cl"\nbuffers.data = "input_bytes"\nstages = [\n'
        '{ name = "set", kernel = "set", args = ["data"], global_size = "input_bytes" },\n'
        '{ name = "down", download = "data" }]'
    )
    (tmp_path / "k.h").write_text("#define K 9")
    (folder / "k.h").write_text("#define K 3")
    run(workload=folder / "set.toml", records=1, output=tmp_path / "3.bin")
    (folder / "k.h").write_text("#define K 4")  # which the driver's cache on disk must not hide
    qmon("run", "--workload", "my lab/set.toml", "--records", 1, "--output", "4.bin")
    for value in (3, 4):
        assert set((tmp_path / f"{value}.bin").read_bytes()) == {value}
