import struct

import h5py
import numpy as np
import pytest
import scipy.io
from nptdms import ChannelObject, TdmsWriter

from qmon.model.errors import BadInput

VALUES = np.random.default_rng(0).integers(-99, 99, (300, 2), "i2")
STACK = np.random.default_rng(0).integers(0, 99, (5, 20, 30), "u2")


def tdms(path, groups, **properties):
    with TdmsWriter(path) as writer:
        for third in range(3):
            writer.write_segment(
                [
                    ChannelObject(*name.split("/"), np.array_split(data, 3)[third], properties)
                    for name, data in groups.items()
                ]
            )
    return path


def test_the_channels_of_a_tdms_group_play_together(played, tmp_path):
    channels = {"run/Time": np.arange(300.0), "run/a": VALUES[:, 0], "run/b": VALUES[:, 1]}
    info, values = played(path := tdms(tmp_path / "a.tdms", channels, wf_increment=2e-5))
    assert (info.sample_rate, info.rate_is_inferred, values.tolist()) == (50_000, True, VALUES.tolist())
    assert "left out: Time" in info.notices[0]
    assert played(path, source_options="dataset=run/b")[1].ravel().tolist() == VALUES[:, 1].tolist()
    path.write_bytes(path.read_bytes()[:-50])
    info, values = played(path)
    assert any("cut short" in notice for notice in info.notices) and "a library warned" in info.notices[-1]
    assert info.frames >= 200 and values.tolist() == VALUES[: info.frames].tolist()


def test_tdms_values_are_scaled(played, tmp_path):
    scale = {"Scale_Type": "Linear", "Linear_Slope": 0.5, "Linear_Y_Intercept": 1.0}
    path = tdms(
        tmp_path / "a.tdms", {"run/a": VALUES[:, 0]}, **{f"NI_Scale[0]_{key}": one for key, one in scale.items()}
    )
    assert played(path)[1].ravel().tolist() == (VALUES[:, 0] / 2 + 1).tolist()


@pytest.mark.parametrize(("other", "words"), [("run/b", "from: run/a, run/b"), ("more/b", "from: more, run")])
def test_tdms_channels_that_do_not_belong_together_are_listed(played, tmp_path, other, words):
    with pytest.raises(BadInput, match=words):
        played(tdms(tmp_path / "a.tdms", {"run/a": VALUES[:, 0], other: VALUES[:90, 1]}))


def mat(path, version, **variables):
    if version != "7.3":
        scipy.io.savemat(path, variables, format="4" if version == "4" else "5", do_compression=version == "7")
        return path
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            file[name] = np.atleast_2d(value).T
        file.create_dataset("note", data=np.ones((900, 1), "u2")).attrs["MATLAB_class"] = np.bytes_("char")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    return path


@pytest.mark.parametrize("version", ["4", "5", "7", "7.3"])
def test_a_matlab_variable_and_its_rate(played, tmp_path, version):
    info, values = played(mat(tmp_path / "a.mat", version, x=VALUES, t=np.arange(300.0), Fs=1e6))
    assert (info.sample_rate, info.rate_is_inferred, values.tolist()) == (1e6, True, VALUES.tolist())


@pytest.mark.parametrize("version", ["7", "7.3"])
def test_matlab_counts_images_along_the_last_axis(played, tmp_path, version):
    info, values = played(mat(tmp_path / "a.mat", version, stack=STACK.transpose(1, 2, 0)))
    assert (info.shape, values.tobytes()) == ((20, 30), STACK.tobytes())


def test_a_field_of_a_matlab_structure(played, tmp_path):
    signal = VALUES[:, 0] + 1j * VALUES[:, 1]
    path = mat(tmp_path / "a.mat", "7", Channel_1={"Data": signal, "XInc": 1e-9}, Channel_2={"Data": signal.real})
    with pytest.raises(BadInput, match=r"from: Channel_1\.Data, Channel_2\.Data"):
        played(path)
    info, values = played(path, source_options="dataset=Channel_1.Data")
    assert (info.format.dtype, info.sample_rate, values.tolist()) == ("cf64", 1e9, VALUES.tolist())


@pytest.mark.parametrize("length", [4, 30, 200])
def test_a_damaged_file_is_refused(played, tmp_path, length):
    for path in (mat(tmp_path / "a.mat", "7", x=VALUES), tdms(tmp_path / "a.tdms", {"run/a": VALUES[:0, 0]})):
        path.write_bytes(path.read_bytes()[:length])
        with pytest.raises(BadInput, match=path.name):
            played(path)


def test_a_tdms_scale_that_cannot_be_applied_is_refused(played, tmp_path):
    path = tdms(tmp_path / "a.tdms", {"run/a": VALUES[:, 0]}, **{"NI_Scale[0]_Scale_Type": "Reciprocal"})
    with pytest.raises(BadInput, match=r"cannot be scaled.*Reciprocal.*scale=false"):
        played(path)
    assert played(path, source_options="scale=false")[1].tolist() == VALUES[:, :1].tolist()


def test_tdms_channels_stay_channels_however_few_their_samples(played, tmp_path):
    path = tdms(tmp_path / "a.tdms", {f"run/ai{n}": row for n, row in enumerate(VALUES.reshape(-1, 6)[:20])})
    assert played(path)[1].T.tolist() == VALUES.reshape(-1, 6)[:20].tolist()


@pytest.mark.parametrize(("unit", "rate"), [("ms", 10_000), ("", 10), ("Hz", None)])
def test_the_unit_of_a_tdms_increment(played, tmp_path, unit, rate):
    info, _ = played(tdms(tmp_path / "a.tdms", {"run/a": VALUES[:, 0]}, wf_increment=0.1, wf_xunit_string=unit))
    assert (info.sample_rate, bool(info.notices)) == (rate, rate is None)


def test_a_tdms_channel_of_timestamps_gives_the_rate_and_gaps(opened, tmp_path):
    stamps = np.datetime64("2024-01-01", "us") + (10_000 * np.r_[0:100, 105:305]).astype("m8[us]")
    source = opened(tdms(tmp_path / "a.tdms", {"run/When": stamps, "run/a": VALUES[:, 0]}))
    assert (source.info.sample_rate, source.gaps.frames, source.gaps.missing) == (100, (100,), 5)


@pytest.mark.parametrize("version", ["7", "7.3"])
def test_tektronix_names_its_interval_and_tuning(played, tmp_path, version):
    info, _ = played(mat(tmp_path / "a.mat", version, data=VALUES[:, 0], sampleInterval=4e-11, centerFreq=1e6))
    assert (info.sample_rate, info.centre_frequency) == (25e9, 1e6)


@pytest.mark.parametrize("version", ["7", "7.3"])
def test_a_vector_of_times_says_which_axis_is_time(played, tmp_path, version):
    values = VALUES.reshape(20, 30)
    info, played_values = played(mat(tmp_path / "a.mat", version, x=values, time_ms=np.arange(20.0)))
    assert (info.sample_rate, played_values.tolist()) == (1000, values.tolist())


def test_keysights_counts_play_as_volts(played, tmp_path):
    channel = {"Data": VALUES[:, 0], "XInc": 2.0, "XUnits": "ns", "YInc": 0.25, "YOrg": 3.0}
    info, values = played(mat(tmp_path / "a.mat", "7", Channel_1=channel))
    assert (info.sample_rate, values.ravel().tolist()) == (5e8, (VALUES[:, 0] / 4 + 3).tolist())


def matlab_object(name):
    """As MATLAB saves a string, a datetime or a table: class 17 with no shape, and a matrix that refers elsewhere."""

    def element(kind, data):
        return struct.pack("<2I", kind, len(data)) + data + bytes(-len(data) % 8)

    def flags(of_class):
        return element(6, struct.pack("<2I", of_class, 0))

    reference = flags(13) + element(5, struct.pack("<2i", 6, 1)) + element(1, b"") + element(6, bytes(24))
    names = b"".join(element(1, text) for text in (name, b"MCOS", b"string"))
    return element(14, flags(17) + names + element(14, reference))


def test_objects_in_a_matlab_workspace_do_not_keep_its_array_from_playing(played, tmp_path):
    objects = matlab_object(b"note") + matlab_object(b"started")
    path = mat(tmp_path / "a.mat", "7", x=VALUES, Fs=1e6)
    path.write_bytes(path.read_bytes() + objects)
    info, values = played(path)
    assert (info.sample_rate, values.tolist()) == (1e6, VALUES.tolist())
    assert "holds 2 objects" in info.notices[0]
    path.write_bytes(mat(path, "7", Fs=1e6).read_bytes() + objects)
    with pytest.raises(BadInput, match="2 objects, such as a table"):
        played(path)


def test_what_matlab_7_3_stores_of_objects_and_of_empty_and_sparse_arrays_is_no_signal(played, tmp_path):
    path = mat(tmp_path / "a.mat", "7.3", x=VALUES[:9], started=np.ones(6, "u4"), nothing=np.zeros(2, "u8"))
    with h5py.File(path, "r+") as file:
        file["started"].attrs["MATLAB_class"] = np.bytes_("datetime")
        file["nothing"].attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_empty=1)
        file["eye/data"] = file["eye/ir"] = file["eye/jc"] = np.ones(20)
        file["eye"].attrs["MATLAB_sparse"] = 20
    assert played(path)[1].tolist() == VALUES[:9].tolist()


def test_a_big_endian_matlab_4_file(played, tmp_path):
    header = struct.pack(">5I", 1000, len(VALUES), 2, 0, 2) + b"x\0"
    (tmp_path / "a.mat").write_bytes(header + VALUES.astype(">f8").tobytes("F"))
    assert played(tmp_path / "a.mat")[1].tolist() == VALUES.tolist()
