"""qmon plays the files that it saved."""

import json
from contextlib import closing
from dataclasses import replace

import h5py
import numpy as np
import pytest

from qmon.model.files import KERNELS
from qmon.model.processing import ResultsChanged
from qmon.model.results.file_names import series_of
from qmon.sources.registry import open_source
from tests.results.bench import FORMATS, IMAGE, PEAK, Bench

RADIO = {"source": "sim:radio", "workload": "radio", "param": "tune_khz=550", "records": 3, "rate": "max"}


@pytest.fixture
def play(settings):
    def play(path, dataset, **options):
        with closing(open_source(settings(source=path, source_options=f"dataset={dataset}", **options))) as source:
            source.read(0, data := np.empty(source.info.frames * source.info.format.frame_bytes, np.uint8))
            return source.info, data

    return play


def test_baseband_plays_as_one_stream_at_its_own_rate_and_frequency(run, play, tmp_path):
    run(output=(path := tmp_path / "b.h5"), **RADIO)
    info, data = play(path, "arrays/baseband")
    assert (info.sample_rate, info.centre_frequency, info.rate_is_inferred) == (256e3, 100.55e6, False)
    assert (info.format.dtype, info.format.channels, info.record_frames, info.notices) == ("cf32", 1, None, ())
    assert play(path, "arrays/baseband", channels=1)[0].sample_rate == 256e3
    info, _ = play(path, "results")
    assert (info.sample_rate, info.centre_frequency, info.record_frames) == (None, None, 1024)
    with h5py.File(path, "r+") as file:
        assert data.tobytes() == file["arrays/baseband"][:].tobytes()
        for name in ("sample_rate", "centre_frequency"):  # as earlier releases wrote it
            del file["arrays/baseband"].attrs[name]
        del file["gaps"], file["changes"]
        file["gaps"] = [[1, 4]]
        file["changes"] = np.array([(7, b"param is tune_khz=3")], "i8,S20")
    info, _ = play(path, "arrays/baseband")
    assert (info.sample_rate, info.centre_frequency) == (256e3, None)
    assert "lacks 4 records" in info.notices[0] and "record 7: param is tune_khz=3" in info.notices[1]


def test_channels_stay_apart_and_a_spectrum_tuned_again_gives_no_centre(run, play, tmp_path):
    again = 'name = "again"\nready = "tune"\nfrequency = 1000\n\n[[stages]]\nname = "segments"'
    text = (KERNELS / "radio.toml").read_text(encoding="utf-8").replace('name = "segments"', again)
    (workload := tmp_path / "twice.toml").write_text(text, encoding="utf-8")
    source = {"source": "sim", "dtype": "ci16", "channels": 2, "sample_rate": "2M", "workload": workload}
    run(output=(path := tmp_path / "b.h5"), **RADIO | source)
    info, data = play(path, "arrays/baseband")
    assert (info.format.channels, info.sample_rate, info.centre_frequency) == (2, 250e3, None)
    with h5py.File(path) as file:
        assert data.tobytes() == file["arrays/baseband"][:].transpose(0, 2, 1).tobytes()


def played(settings, path, **options):
    with closing(open_source(settings(source=path, **options))) as source:
        source.read(0, data := np.empty(source.info.frames * source.info.format.frame_bytes, np.uint8))
    return source, data.view(source.info.format.component).reshape(-1, 6)[:, 0].tolist()


@pytest.mark.parametrize("split", ["0", "3records"])
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_plays_with_its_gaps_and_a_series_as_one(settings, tmp_path, name, split):
    bench = Bench(results=(IMAGE, PEAK), output=(path := tmp_path / name), keep="peak", split=split, arrays="input")
    bench.put(0, 5, [0, 1, 1, 1, 0])
    bench.put(5, 2, 1)
    bench.put(9, 3, 1)
    bench.close()
    source, records = played(settings, path)
    assert records == [1, 2, 3, 5, 6, 9, 10, 11]
    assert [8 * frame / source.info.frames for frame in source.gaps.frames] == [0, 3, 5]
    assert "lacks 4 records of its run, of which 2 were left out" in source.info.notices[0]
    if split != "0":
        alone, records = played(settings, series_of(path)[1])
        assert records == [5, 6, 9] and f"give {name} as the source" in alone.info.notices[-1]
        assert set(series_of(path)) <= set(source.files)


@pytest.mark.parametrize("name", ["o.h5", "o.bin", "o.npy", "o.tif"])
def test_saved_images_play_as_images_with_no_option(settings, tmp_path, name):
    arrays = "image,peak" if name in ("o.h5", "o.bin") else "image"
    bench = Bench(results=(IMAGE, PEAK), output=(path := tmp_path / name), arrays=arrays)
    bench.put(0, 4)
    bench.close()
    source, records = played(settings, path)
    assert (source.info.shape, source.info.format.dtype, records) == ((2, 3), "i32", [0, 1, 2, 3])


def test_a_series_says_what_it_lacks_and_ends_at_a_change_of_shape(settings, tmp_path):
    bench = Bench(output=(path := tmp_path / "o.npy"), split="2records")
    bench.put(0, 6)
    bench.change(replace(bench.setup, plan=replace(bench.setup.plan, results=(replace(IMAGE, dtype="float32"),))))
    bench.sink.hear(ResultsChanged(6, "another workload"))
    bench.put(6, 2)
    bench.close()
    series_of(path)[1].unlink()
    source, records = played(settings, path)
    assert (records, source.gaps.frames) == ([0, 1, 4, 5], (12,))
    assert "lacks the file before o-0003.npy" in source.info.notices[1] and "o-0004.npy has" in source.info.notices[2]


def test_the_record_after_a_gap_is_marked_in_the_results_of_a_replay(run, settings, tmp_path):
    np.arange(100, dtype="<i2").tofile(tmp_path / "in.sigmf-data")
    captures = [{"core:sample_start": start, "core:global_index": index} for start, index in ((0, 5), (50, 555))]
    meta = {"global": {"core:datatype": "ri16_le"}, "captures": captures}
    (path := tmp_path / "in.sigmf-meta").write_text(json.dumps(meta))
    session = run(source=path, workload="copy", record_size=32, batch=2, output=tmp_path / "o.h5")
    assert "lacks 500 samples, first after sample 50" in " ".join(session.summary()["notices"])
    with h5py.File(tmp_path / "o.h5") as file:
        assert (file["holed"][:].tolist(), file["padded"][:].tolist()) == ([3], [[6, 24]])
    assert not any(session.summary()["losses"].values())


def test_the_rate_of_a_shots_samples_is_not_the_rate_of_shots(run, tmp_path):
    np.save(path := tmp_path / "shots.npy", np.zeros((300, 1000), "i2"))
    history = run(source=path, channels=1, sample_rate=1e9, workload="copy").history
    assert (history.setup.source.sample_rate, history.setup.paced, history.totals.ledger.processed) == (1e9, False, 300)


@pytest.mark.parametrize("name", ["a.h5", "a.npy"])
def test_holed_and_padded_records_are_still_marked_when_saved_again(run, tmp_path, name):
    times = np.r_[0:150, 160:360]
    np.savetxt(log := tmp_path / "log.csv", np.c_[times, np.sin(times)], header="time_s CH1")
    options = {"workload": "copy", "arrays": "input", "record_size": 800, "rate": "max"}
    run(source=log, output=tmp_path / name, **options)
    run(source=tmp_path / name, output=tmp_path / "again.h5", **options)
    with h5py.File(tmp_path / "again.h5") as file:
        assert file["holed"][:].tolist() == [1, 3]
