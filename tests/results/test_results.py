import json
import threading

import h5py
import numpy as np
import pytest

from qmon.acquisition.buffers import Block
from qmon.model.errors import BadInput
from qmon.model.trace import Activity
from qmon.results.formats.file import Mark
from qmon.results.formats.hdf5 import H5File
from qmon.results.formats.hdf5_layout import EmptyFile
from qmon.results.formats.raw import BinFile, gaps_path
from qmon.results.sink import ResultBlock
from tests.results.pipes import named_pipe
from tests.systems import posix_only

DATA = np.random.default_rng(0).integers(0, 256, (500, 4096), np.uint8)


def result(record, count, complete_s, holed=()):
    return ResultBlock(Block(record, count, 0, complete_s * 10**9, holed=holed), [DATA[record : record + count]])


def write_with_gaps(file):
    file.write([result(2, 2, 2), result(4, 1, 3, holed=(4,))], [])
    file.write([result(8, 1, 4)], [Mark("changed", 6, reason="gain=2")])
    file.close(12, [Mark("unwritten", 9, 2)])


def test_gaps_are_listed_beside_raw_results(tmp_path):
    write_with_gaps(BinFile(path := tmp_path / "o.bin", 4096))
    assert path.read_bytes() == DATA[[2, 3, 4, 8]].tobytes()
    assert gaps_path(path).read_text().splitlines() == [
        "# qmon gaps, version 1", "kind,first_record,records,byte_offset",
        "lost,0,2,0", "holed,4,1,8192", "lost,5,3,12288", "changed,6,0,12288", "unwritten,9,2,16384",
        "lost,9,3,16384",
    ]  # fmt: skip


def test_hdf5_holds_numbers_times_and_gaps(run, tmp_path):
    setup = run(workload="copy", record_size=4096, records=1).history.setup
    write_with_gaps(H5File(tmp_path / "o.h5", EmptyFile(setup, 0)))
    with h5py.File(tmp_path / "o.h5") as file:
        np.testing.assert_array_equal(file["results"], DATA[[2, 3, 4, 8]])
        assert {name: file[name][:].tolist() for name in ("record", "time_s", "gaps", "holed")} == {
            "record": [2, 3, 4, 8], "time_s": [1, 2, 3, 4], "gaps": [[0, 2], [5, 3], [9, 3]], "holed": [4],
        }  # fmt: skip
        assert (file["unwritten"][:].tolist(), file["changes"][:].tolist()) == ([[9, 2]], [(6, b"gain=2")])
        assert [file.attrs[name] for name in ("version", "produced")] == [1, 12]
        assert file.attrs["start_time"] == "1970-01-01T00:00:00+00:00"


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


def test_a_slow_disk_is_named_and_waited_for(start, tmp_path):
    with named_pipe(tmp_path) as (path, disk):
        session = start(workload="copy", rate="max", record_size="1MiB", records=110, output=path, hang_timeout=2)
        sizes, waits = [], []
        reader = threading.Thread(target=lambda: sizes.append(len(disk.read())))
        try:
            while session.running and not waits:
                reports = [one for one in session.pump(0.02) if hasattr(one, "spans")]
                waits = [one for one in reports if Activity.OUTPUT in one.spans["activity"]]
            sizes.append(len(disk.read(50 << 20)))
            while session.running and not any("disk is slow" in entry.text for entry in session.history.log):
                session.pump(0.02)
            assert waits and session.running
        finally:
            reader.start()
            session.wait()
            reader.join()
    assert (session.history.finished.error, sum(sizes)) == (None, 110 << 20)


@pytest.mark.parametrize(("name", "is_misleading"), [("out.TIF", True), ("out.bin", False)])
def test_raw_output_under_another_formats_name_gets_a_notice(run, tmp_path, name, is_misleading):
    history = run(records=2, rate="max", output=tmp_path / name).history
    assert any("does not write TIFF" in entry.text for entry in history.log) == is_misleading
    assert (tmp_path / name).stat().st_size == 2 * history.setup.result_bytes
