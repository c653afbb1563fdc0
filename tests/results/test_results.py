import errno
import json
import os
import re
import threading
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile

from qmon.acquisition.buffers import Block
from qmon.engine.pipeline.tables import GivenTable
from qmon.model.arrays import ArrayInfo, Axis, Table
from qmon.model.errors import BadInput, Failure
from qmon.model.losses import LOSS_KINDS
from qmon.model.processing import ResultsChanged
from qmon.model.results.file_names import about_path, gaps_path
from qmon.model.stamps import Stamps
from qmon.model.trace import Activity
from qmon.results.saving import flusher
from qmon.results.sink import Provenance, ResultBlock
from tests.results.bench import FORMATS, IMAGE, Bench, checked_records, eventually, make_setup
from tests.results.pipes import named_pipe
from tests.systems import WINDOWS, posix_only

DATA = np.random.default_rng(0).integers(0, 256, (500, 4096), np.uint8)


def write_with_gaps(path):
    bench = Bench(output=path, source={"shape": (2, 3)})
    bench.put(2, 2)
    bench.put(4, holed=(4,))
    bench.sink.hear(ResultsChanged(6, "gain=2"))
    bench.put(8, padded_bytes=4)
    bench.close(12)


def test_gaps_are_listed_beside_raw_results(tmp_path):
    write_with_gaps(path := tmp_path / "o.bin")
    assert checked_records(path) == [2, 3, 4, 8]
    assert gaps_path(path).read_text().splitlines() == [
        "# qmon gaps, version 1",
        "kind,first_record,records,byte_offset",
        "lost,0,2,0",
        "holed,4,1,48",
        "lost,5,3,72",
        "changed,6,0,72",
        "padded,8,1,72",
        "lost,9,3,96",
    ]


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_has_its_numbers_times_gaps_and_losses(tmp_path, name):
    write_with_gaps(path := tmp_path / name)
    assert checked_records(path) == [2, 3, 4, 8]
    with h5py.File(path if name == "o.h5" else about_path(path)) as file:
        assert file["time_s"][:].tolist() == [0.03, 0.04, 0.05, 0.09]
        assert (file["gaps"][:].tolist(), file["holed"][:].tolist()) == ([[0, 2], [5, 3], [9, 3]], [4])
        assert (file["padded"][:].tolist(), file["changes"][:].tolist()) == ([[8, 4]], [(6, b"gain=2")])
        assert [file.attrs[name] for name in ("version", "produced")] == [1, 12]
        losses = {kind.name: file.attrs[f"lost_{kind.name}"] for kind in LOSS_KINDS}
        assert losses == dict.fromkeys(losses, 0) | {"dropped": 8}


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint16", "float32", "float64"])
def test_a_tiff_stack_has_a_page_for_each_record(tmp_path, dtype):
    image = ArrayInfo("image", dtype, (Axis("row", 4), Axis("column", 5)))
    bench = Bench(results=(image,), output=(path := tmp_path / "o.tif"))
    images = bench.put(0, 7).parts[0].view(dtype).reshape(7, 4, 5)
    bench.close()
    with tifffile.TiffFile(path) as file:
        assert (file.imagej_metadata["images"], file.series[0].axes) == (7, "TYX")
        np.testing.assert_array_equal([page.asarray() for page in file.pages], images, strict=True)


def test_a_waveform_is_a_sigmf_recording_with_its_channels_interleaved(tmp_path):
    waveform = ArrayInfo("baseband", "complex64", (Axis("channel", 2), Axis("time", 3, "s", step=4e-6)))
    bench = Bench(results=(IMAGE, waveform), output=tmp_path / "b.sigmf-meta")
    samples = np.arange(24, dtype=np.complex64).reshape(4, 2, 3)
    parts = [np.zeros((4, 24), np.uint8), samples.view(np.uint8).reshape(4, -1)]
    bench.sink.put(ResultBlock(Block(0, 4, 0, 4), parts))
    bench.close()
    about = json.loads((tmp_path / "b.sigmf-meta").read_text())["global"]
    assert [about[f"core:{key}"] for key in ("datatype", "num_channels", "sample_rate")] == ["cf32_le", 2, 250e3]
    assert (tmp_path / "b.sigmf-data").read_bytes() == samples.transpose(0, 2, 1).tobytes()


@pytest.mark.skipif(not hasattr(os, "O_DIRECT"), reason="only Linux writes directly")
@pytest.mark.parametrize("refuses", [None, "open", "pwritev"])
def test_large_rows_bypass_the_cache_unless_the_file_system_refuses(tmp_path, monkeypatch, refuses):
    import fcntl

    direct_calls = []

    def watch(name, is_direct):
        call = getattr(os, name)

        def watched(*arguments, **more):
            if is_direct(*arguments):
                direct_calls.append(name)
                if name == refuses:
                    raise OSError(errno.EINVAL, "Invalid argument")
            return call(*arguments, **more)

        monkeypatch.setattr(os, name, watched)

    watch("open", lambda _, flags, *more: flags & os.O_DIRECT)
    watch("pwritev", lambda descriptor, *_: fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_DIRECT)
    bench = Bench(record_bytes=1 << 20, output=(path := tmp_path / "o.h5"), arrays="input")
    for record in range(3):
        bench.put(record)
        bench.settle()
    bench.close()
    assert checked_records(path, 1 << 18) == [0, 1, 2]
    assert "open" in direct_calls and (not refuses or direct_calls.count("pwritev") <= (refuses == "pwritev"))


def test_a_file_holds_its_workload_its_tables_and_each_change(tmp_path):
    dark = Table(ArrayInfo("dark", "float32", IMAGE.axes), default=0.5)
    first, second = (GivenTable(np.full(6, value), f"the mean of {value} records") for value in (16, 4))
    setup = make_setup(tables=(dark,), output=(path := tmp_path / "o.h5"))
    bench = Bench(setup, Provenance("version = 2", {"dark": first}))
    for record, provenance in ((3, Provenance("version = 2", {"dark": second})), (6, Provenance("edited"))):
        bench.put(record - 3, 3)
        bench.change(replace(setup), provenance)
        bench.sink.hear(ResultsChanged(record, "a change"))
    bench.put(6, stamps=(Stamps(6 * 24, 24, [41], [999]),))
    bench.close()
    with h5py.File(path) as file:
        assert (file["tables/dark"][:].tolist(), file["workload/toml"][()]) == ([[16] * 3] * 2, b"version = 2")
        assert file["later_tables/dark/record"][:].tolist() == [3, 6]
        assert file["later_tables/dark/values"][:, 0, 0].tolist() == [4, 0.5]
        details = [json.loads(line) for line in file["change_details"][:].tobytes().splitlines()]
        assert file["instrument"][5:].tolist() == [(-1, -1, -1), (41, 999, 0)]
    assert [one["tables"] for one in details] == [{"dark": "the mean of 4 records"}, {}]
    assert [one.get("workload", {}).get("toml") for one in details] == [None, "edited"]


def test_the_manuals_readers_read_new_files(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("spectra.h5", "spectra.bin"):
        run(output=tmp_path / name, records=3, rate="max", measure="max(input)")
    manual = (Path(__file__).parents[2] / "docs/reference/formats.md").read_text(encoding="utf-8")
    readers = [code for code in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if '"spectra.' in code]
    for code in readers:
        exec(code, names := {"numpy": np, "channels": 1})
        assert (len(names["spectra"]), names["spectra"].shape[-1]) == (3, 513)
    assert len(readers) == 2


@pytest.mark.parametrize("name", ["o.h5", "o.npy", "o.sigmf-meta"])
def test_files_are_synced_while_they_grow_and_before_they_count_as_saved(tmp_path, monkeypatch, name):
    synced = {}

    def sync(descriptor):
        status = os.fstat(descriptor)
        synced[status.st_ino] = (status.st_size, status.st_mtime_ns)

    def all_are_synced():
        stats = [one.stat() for one in tmp_path.iterdir() if not one.name.startswith(".")]
        return all(synced.get(one.st_ino) == (one.st_size, one.st_mtime_ns) for one in stats)

    monkeypatch.setattr(os, "fsync", sync)
    monkeypatch.setattr(flusher, "_INTERVAL_S", 0.01)
    bench = Bench(output=tmp_path / name)
    bench.put(1, 5)
    bench.settle()
    eventually(all_are_synced)
    monkeypatch.setattr(flusher, "_INTERVAL_S", 60)
    bench.put(8, 5)
    bench.close()
    assert all_are_synced() and (WINDOWS or tmp_path.stat().st_ino in synced)


def test_records_that_could_not_be_synced_do_not_count_as_saved(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.EIO, "Input/output error")

    bench = Bench(output=tmp_path / "o.h5")
    monkeypatch.setattr(os, "fsync", fail)
    bench.put(0, 5)
    with pytest.raises(Failure, match=r"Input/output error\. Check the disk"):
        bench.close()
    assert (bench.totals.unwritten, bench.status().saved) == (5, 0)


@pytest.mark.parametrize(("dtype", "bins", "centre"), [("i16", 513, 0), ("ci16", 1024, 1e6)])
def test_spectra_are_records_by_channels_by_bins(run, tmp_path, dtype, bins, centre):
    options = {"channels": 2, "sample_rate": 1024, "centre_frequency": 1e6, "rate": "max", "records": 10, "batch": 4}
    for name in ("o.h5", "o.bin"):
        run(output=tmp_path / name, dtype=dtype, **options)
    with h5py.File(tmp_path / "o.h5") as file:
        assert file["results"].shape == (10, 2, bins)
        assert file["results"][:].tobytes() == (tmp_path / "o.bin").read_bytes()
        assert file["frequency"][file["results"][0, 0].argmax()] == centre + 51
        assert json.loads(file.attrs["settings"])["batch"] == 4
        assert (list(file["record"]), len(file["gaps"])) == (list(range(10)), 0)
    assert not gaps_path(tmp_path / "o.bin").exists()


@pytest.mark.parametrize("name", ["o.bin", "o.h5"])
def test_a_file_is_replaced_only_with_consent_and_never_the_source(run, tmp_path, name):
    with h5py.File(path := tmp_path / name, "w") as file:
        file["volts"] = np.ones(9)
    before = path.read_bytes()
    for options in ({}, {"source": path, "force": True}):
        assert isinstance(run(output=path, records=1, **options).history.finished.error, BadInput)
        assert path.read_bytes() == before
    assert run(output=path, records=1, force=True).history.finished.error is None
    assert path.read_bytes() != before


@posix_only("RLIMIT_FSIZE stands in for a full disk")
@pytest.mark.parametrize("name", ["o.bin", "o.h5"])
def test_a_full_disk_leaves_a_clear_error_and_a_readable_file(qmon, tmp_path, name):
    import resource

    DATA.tofile(tmp_path / "in.bin")
    done = qmon(
        "run", "--source", "in.bin", "--workload", "copy", "--record-size", 4096, "--output", name, "--json",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, 1_500_000)),
    )  # fmt: skip
    assert done.returncode == 1
    assert f"Cannot write {name}" in done.stderr
    if name == "o.h5":
        with h5py.File(tmp_path / name) as file:
            kept, gaps = file["results"][:], file["gaps"][:].tolist()
            assert list(file["record"]) == list(range(len(kept)))
    else:
        kept = np.fromfile(tmp_path / name, np.uint8).reshape(-1, 4096)
        gaps = [list(map(int, gaps_path(tmp_path / name).read_text().splitlines()[-1].split(",")[1:3]))]
    assert len(kept) > 250
    np.testing.assert_array_equal(kept, DATA[: len(kept)])
    assert gaps == [[len(kept), done.json["records"]["produced"] - len(kept)]]


def test_a_slow_disk_is_named_and_waited_for(start, until, tmp_path):
    with named_pipe(tmp_path) as (path, disk):
        session = start(workload="copy", rate="max", record_size="1MiB", records=110, output=path, hang_timeout=2)
        sizes, waits = [], []
        reader = threading.Thread(target=lambda: sizes.append(len(disk.read())))
        try:
            while session.running and not waits:
                reports = [one for one in session.pump(0.02) if hasattr(one, "spans")]
                waits = [one for one in reports if Activity.OUTPUT in one.spans["activity"]]
            # The rest must fit in the pool of 80 MiB, beside a write of 32 MiB that still holds its blocks.
            sizes.append(len(disk.read(70 << 20)))
            until(session, lambda: any("disk is slow" in entry.text for entry in session.history.log))
            assert waits and session.running
        finally:
            reader.start()
            session.wait()
            reader.join()
    assert (session.history.finished.error, sum(sizes)) == (None, 110 << 20)


@pytest.mark.parametrize("name", ["o.WAV", "o.mat", "o.npz", "o.sigmf", "shm:res", "udp://localhost:5000", "-"])
def test_a_name_that_promises_another_format_is_refused(run, name):
    assert isinstance(run(records=2, output=name).history.finished.error, BadInput)


@pytest.mark.parametrize(
    ("name", "results", "words"),
    [
        ("o.npy", (IMAGE, replace(IMAGE, name="other")), "Choose one of image, other"),
        ("o.tif", (replace(IMAGE, dtype="complex64"),), "images that ImageJ reads"),
        ("o.csv", (ArrayInfo("line", "float32", (Axis("bin", 513),)),), "holds scalars"),
        ("o.h5", (), "downloads nothing"),
    ],
)
def test_a_format_that_cannot_hold_the_results_is_refused(tmp_path, name, results, words):
    with pytest.raises(BadInput, match=words):
        Bench(results=results, output=tmp_path / name)
    assert not list(tmp_path.iterdir())
