import contextlib
import gzip
import json
import lzma
import tarfile
import zipfile

import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from qmon.model.errors import BadInput

VALUES = np.random.default_rng(0).integers(0, 100, (500, 4))
DATA = VALUES.astype("<i2").tobytes()
fuzz = hypothesis_settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def core(**fields):
    return {f"core:{name}": value for name, value in fields.items()}


def save(folder, data=DATA, captures=(), annotations=(), encoding="utf-8", **fields):
    about = core(**{"datatype": "ri16_le", "num_channels": 4, "version": "1.2.0"} | fields)
    meta = {"global": about, "captures": captures, "annotations": annotations}
    (folder / "a.1.sigmf-data").write_bytes(data)
    (folder / "a.1.sigmf-meta").write_text(json.dumps(meta), encoding)
    return folder / "a.1.sigmf-meta"


def pack(folder):
    with tarfile.open(folder / "a.sigmf", "w") as archive:
        for name in ("a.1.sigmf-meta", "a.1.sigmf-data"):
            archive.add(folder / name, f"a/{name}")
    return folder / "a.sigmf"


@pytest.mark.parametrize("kind", "rc")
@pytest.mark.parametrize(
    "name",
    ["i8", "u8", *(f"{one}_{end}" for one in ("i16", "u16", "i32", "u32", "f32", "f64") for end in ("le", "be"))],
)
def test_every_datatype(played, tmp_path, kind, name):
    stored = f"{'>' if name.endswith('be') else '<'}{name[0]}{int(name[1:3]) // 8}"
    channels = 4 if kind == "r" else 2
    info, values = played(save(tmp_path, VALUES.astype(stored).tobytes(), datatype=kind + name, num_channels=channels))
    assert info.format.channels == channels
    np.testing.assert_array_equal(values, VALUES - 2**31 * name.startswith("u32"))


def test_any_name_of_a_recording_gives_its_rate_and_frequency(played, tmp_path):
    meta = save(tmp_path, sample_rate=2e6, captures=[core(sample_start=0, frequency=1.09e9)], encoding="utf-8-sig")
    for path in (meta, meta.with_suffix(".sigmf-data"), pack(tmp_path)):
        info, values = played(path)
        assert (info.sample_rate, info.centre_frequency, info.notices, values.tobytes()) == (2e6, 1.09e9, (), DATA)


def test_headers_and_a_trailer_in_a_foreign_dataset_are_skipped(played, tmp_path):
    (tmp_path / "a.dat").write_bytes(b"head!" + DATA[:1600] + b"mid" + DATA[1600:] + b"the trailer")
    captures = [core(sample_start=0, header_bytes=5), core(sample_start=200, header_bytes=3)]
    info, values = played(save(tmp_path, b"", captures, dataset="a.dat", trailing_bytes=11))
    assert (values.tobytes(), info.notices) == (DATA, ())


def test_a_recording_cut_short_plays_what_it_has(played, tmp_path):
    save(tmp_path)
    archive = pack(tmp_path)
    archive.write_bytes(archive.read_bytes().partition(DATA)[0] + DATA[:800])
    for path in (
        lambda: archive,
        lambda: save(tmp_path, DATA[:803]),
        lambda: save(tmp_path, DATA[:800], annotations=[core(sample_start=300, sample_count=9)]),
    ):
        info, values = played(path())
        assert values.tobytes() == DATA[:800]
        assert "cut short" in info.notices[0]


@pytest.mark.parametrize(
    ("fields", "words"),
    [({"datatype": "ri12"}, "datatype"), ({"num_channels": 0}, "num_channels"), ({"offset": -1}, "offset"),
     ({"metadata_only": True}, "metadata only"), ({"dataset": "../a"}, "dataset"), ({"dataset": "b"}, "no b beside"),
     ({"dataset": "C:/a"}, "core:dataset")],
)  # fmt: skip
def test_bad_metadata_is_named(played, tmp_path, fields, words):
    with pytest.raises(BadInput, match=words):
        played(save(tmp_path, **fields))


anything = st.integers(0, 600) | st.integers() | st.floats() | st.text("a1./ \0é", max_size=4) | st.none()
places = st.lists(st.dictionaries(st.sampled_from(list(core(sample_start=0, header_bytes=0))), st.integers(0, 600)))


@fuzz
@given(st.dictionaries(st.sampled_from(["num_channels", "offset", "trailing_bytes", "dataset"]), anything), places)
def test_any_metadata_is_played_or_refused(played, tmp_path, fields, captures):
    with contextlib.suppress(BadInput):
        assert 0 < played(save(tmp_path, captures=captures, **fields))[1].nbytes <= len(DATA)


@fuzz
@given(st.integers(0, 4000), st.integers(0, 255), st.integers(0, 9000))
def test_a_damaged_archive_is_played_or_refused(played, tmp_path, at, value, length):
    save(tmp_path)
    content = bytearray((path := pack(tmp_path)).read_bytes())
    content[at] = value
    path.write_bytes(content[:length])
    with contextlib.suppress(BadInput):
        assert 0 < played(path)[1].nbytes <= len(DATA)


@pytest.mark.parametrize(
    "fields",
    [{"datatype": "ri16"}, {"datatype": "i16_le"}, {"sample_rate": 0}, {"sample_rate": float("nan")},
     {"num_channels": 4.0},
     {"annotations": [core(sample_start=10, sample_count=99.5), "note"]}, {"annotations": None},
     {"captures": [core(sample_start=0.0, frequency="unknown")]}, {"captures": None}, {"encoding": "utf-16"}],
)  # fmt: skip
def test_errors_in_fields_that_do_not_locate_the_samples_are_accepted(played, tmp_path, fields):
    assert played(save(tmp_path, **fields))[1].tobytes() == DATA


def test_compressed_archives_and_other_names_of_a_recording(opened, played, tmp_path):
    meta = save(tmp_path)
    assert opened(meta).files == (meta, meta.with_suffix(".sigmf-data"))
    archive = pack(tmp_path).read_bytes()
    with zipfile.ZipFile(tmp_path / "a.sigmf.zip", "w", zipfile.ZIP_DEFLATED) as file:
        for name in ("a.1.sigmf-meta", "a.1.sigmf-data"):
            file.write(tmp_path / name, name)
    for name, content in (
        ("a.sigmf.gz", gzip.compress(archive)),
        ("a.sigmf.xz", lzma.compress(archive)),
        ("a.tar", archive),
    ):
        (tmp_path / name).write_bytes(content)
    for name in ("a.sigmf.zip", "a.sigmf.gz", "a.sigmf.xz", "a.tar", "a.1"):
        assert played(tmp_path / name)[1].tobytes() == DATA
    (tmp_path / "a.1.dat").write_bytes(b"head" + DATA)
    save(tmp_path, b"", [core(header_bytes=4)], dataset="a.1.dat")
    assert played(tmp_path / "a.1.dat")[1].tobytes() == DATA


def test_the_times_of_captures_give_gaps(opened, tmp_path):
    times = {0: "00.000", 100: "00.1004", 200: "01.2004"}
    captures = [core(sample_start=start, datetime=f"2024-01-01T12:00:{time}Z") for start, time in times.items()]
    gaps = opened(save(tmp_path, sample_rate=1000, captures=captures)).gaps
    assert (gaps.frames, gaps.missing) == ((200,), 1000)


def test_a_recording_that_was_retuned_has_no_one_centre(opened, tmp_path):
    captures = [core(sample_start=0, frequency=1e8), core(sample_start=300, frequency=2e8)]
    source = opened(save(tmp_path, sample_rate=1000, captures=captures))
    assert (source.info.centre_frequency, source.gaps.frames) == (None, (300,))
    assert "between 100,000,000 and 200,000,000 Hz" in source.info.notices[0]


@pytest.mark.parametrize(("batch", "rate"), [(3, "max"), ("auto", "max"), ("auto", 2000)])
def test_filters_restart_after_each_gap_in_each_play(run, tmp_path, batch, rate):
    """Only the samples before the first gap, and those just before the second, are not zero."""
    samples = np.zeros(7 * 512, "<c8")
    samples[:1024] = samples[2500:2550] = 1
    captures = [core(sample_start=start, global_index=2 * start) for start in (0, 1024, 2550)]
    path = save(tmp_path, samples.tobytes(), captures, datatype="cf32_le", num_channels=1)
    options = {"record_size": 4096, "fft_size": 64, "loop": True, "records": 14, "on_overrun": "wait"}
    run(source=path, workload="radio", batch=batch, rate=rate, output=tmp_path / "o.h5", **options)
    with h5py.File(tmp_path / "o.h5") as file:
        assert (file["holed"][:].tolist(), file["restarted"][:].tolist()) == ([2, 4, 9, 11], [2, 5, 9, 12])
        assert np.flatnonzero(file["arrays/baseband"][:].reshape(14, -1).any(axis=1)).tolist() == [0, 1, 4, 7, 8, 11]


def test_a_frequency_that_is_no_number_is_named(played, tmp_path):
    info, _ = played(save(tmp_path, captures=[core(sample_start=0, frequency="433,92 MHz")]))
    assert info.centre_frequency is None and "frequency 433,92 MHz" in info.notices[0]
