"""What users stored with 8500914 opens whole."""

import csv
import gzip
import json
import shutil
from contextlib import closing

import h5py
import numpy as np
import pytest

from qmon.client.export.rows import export_rows
from qmon.client.views.opening import open_trace
from qmon.model.settings import Settings
from qmon.storage.settings_file import load_settings
from tests.plotted import plotted
from tests.released.fixtures import FOLDER, INTERFACE


def known_part(new, old):
    """`new` without the keys that later releases have added."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: known_part(new[key], old[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(known_part, new, old))
    return new


@pytest.mark.parametrize("name", ["run", "failed", "tracer"])
def test_a_recording_gives_the_same_report(name):
    old = json.loads((FOLDER / f"{name}.report.json").read_text())
    with closing(open_trace(FOLDER / f"{name}.qmon")) as recording:
        assert known_part(json.loads(json.dumps(recording.summary())), old) == old


@pytest.mark.parametrize("name", ["run", "failed", "tracer"])
def test_a_recording_gives_the_same_rows(name, tmp_path):
    with closing(open_trace(FOLDER / f"{name}.qmon")) as recording:
        export_rows(recording, tmp_path / "rows.csv")
    old = list(csv.DictReader(gzip.decompress((FOLDER / f"{name}.csv.gz").read_bytes()).decode().splitlines()))
    new = list(csv.DictReader((tmp_path / "rows.csv").read_text("utf-8").splitlines()))
    assert len(old) > 20 and known_part(new, old) == old


def test_a_recording_keeps_its_setups_trends_and_previews_and_takes_a_note(tmp_path):
    path = tmp_path / "run.qmon"
    shutil.copy(FOLDER / "run.qmon", path)
    with closing(open_trace(path)) as recording:
        recording.note("Years later")
    with closing(open_trace(path)) as recording:
        history, summary = recording.history, recording.summary()
    assert [(setup.settings.queues, setup.deadline_ns) for _, setup in history.setups] == [(2, 75e6), (3, 175e6)]
    assert "kernel void" in history.setup.plan.code and history.setup.result_bytes == 33 * 4
    assert [stage.kind for stage in history.stages[-3:]] == ["upload", "kernel", "download"]
    assert history.trends.rate("produced", 0, history.now_ns) == pytest.approx(40, rel=0.05)
    assert plotted(history.signal).waveform.any()
    assert [note["text"] for note in summary["notes"]] == ["Shutter open, 5 µm <b>", "Years later"]


def test_settings_keep_every_value():
    settings = load_settings(FOLDER / "settings.toml")
    assert settings == Settings().with_pairs(
        "rate=max,record-size=1024,dtype=i16,channels=2,sample-rate=2.4e6,centre-frequency=100MHz,header=seq,loop=true,"
        "device=cpu,fft-size=256,kernel-time=250us,queues=3,buffers=12,batch=4,layout=per-stage,on-overrun=wait,"
        "duration=2h,records=1000,hang-timeout=30,record-limit=1GiB,trigger=headroom,trigger-headroom=0.3,"
        "trigger-time=1.5,trigger-quota=64MiB,metrics-port=9464,metrics-host=localhost,threads=per-queue,"
        "submit=blocking,memory=pageable,allocate=per-record,host-time=1ms,engine=thread,fill=0.5,jitter=0.1,burst=2,"
        "seed=7"
    ).with_options(
        {
            "source-options": "dataset=/a/b",
            "param": "level=0.25,mark=7",
            "source": str(FOLDER / "capture.bin"),
            "workload": str(FOLDER / "threshold.toml"),
            "output": str(FOLDER / "out.bin"),
            "record": str(FOLDER / "night.qmon"),
            "trigger-folder": str(FOLDER / "captures"),
        }
    )
    changed = {name.replace("_", "-") for name in settings.differences(Settings())}
    assert changed == set(INTERFACE["defaults"]) - {"force"}


def kept_records(path, produced):
    """As a script would find them, from the released manual."""
    kept = np.ones(produced, bool)
    first, *lines = path.with_name(f"{path.name}.gaps.csv").read_text().splitlines()
    assert first.startswith("# qmon gaps, version ")
    for row in csv.DictReader(lines):
        if row["kind"] == "lost":
            record = int(row["first_record"])
            assert int(row["byte_offset"]) == 32 * kept[:record].sum()
            kept[record : record + int(row["records"])] = False
    return np.flatnonzero(kept)


def test_a_workload_gives_the_same_raw_results_and_list_of_gaps(run, tmp_path):
    options = {"workload": FOLDER / "threshold.toml", "param": "level=0.25", "record_size": 64, "records": 24}
    run(**options, rate="max", output=tmp_path / "all.bin")
    run(**options, rate=100, buffers=1, output=tmp_path / "some.bin")
    every = np.fromfile(tmp_path / "all.bin", np.uint8).reshape(24, 32)
    assert 0 < every.mean() < 1
    for path in (FOLDER / "results.bin", tmp_path / "some.bin"):
        assert np.array_equal(np.fromfile(path, np.uint8).reshape(-1, 32), every[kept_records(path, 24)])


def test_hdf5_results_keep_their_layout_and_values(run, tmp_path):
    with h5py.File(FOLDER / "results.h5") as old:
        produced = int(old.attrs["produced"])
        run(rate="max", records=produced, record_size=512, fft_size=64, sample_rate=1e4, output=tmp_path / "new.h5")
        with h5py.File(tmp_path / "new.h5") as new:
            assert set(old.attrs) <= set(new.attrs)
            for name in ("format", "dtype", "channels", "record_bytes", "sample_rate", "produced"):
                assert new.attrs[name] == old.attrs[name]
            for name, dataset in old.items():
                assert (new[name].dtype, new[name].shape[1:]) == (dataset.dtype, dataset.shape[1:])
            assert np.array_equal(new["frequency"], old["frequency"])
            assert np.allclose(new["results"][:][old["record"][:]], old["results"], rtol=1e-3, atol=1e-8)


def test_hdf5_results_play_as_a_source(run, tmp_path):
    path = FOLDER / "results.h5"
    options = {"source_options": "dataset=time_s", "workload": "copy", "record_size": 8, "rate": "max"}
    run(source=path, **options, output=tmp_path / "copy.bin")
    with h5py.File(path) as old:
        assert np.array_equal(np.fromfile(tmp_path / "copy.bin", "<f8"), old["time_s"])
