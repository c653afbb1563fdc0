import h5py
import numpy as np
import pytest

from qmon.model.errors import BadInput

COUNTS = np.random.default_rng(0).integers(-99, 99, (300, 2), "i2")
NEXUS = {"NX_class": "NXdata"}


def save(path, attributes=(), group=(), values=COUNTS, **beside):
    with h5py.File(path, "w") as file:
        file["entry/data/data"] = values
        file["entry/data/data"].attrs.update(attributes)
        file["entry/data"].attrs.update(group)
        file["entry/data"].update(beside)
    return path


@pytest.mark.parametrize(
    ("stated", "right"),
    [
        ({"attributes": {"scale_factor": 0.1, "add_offset": 273.15}}, COUNTS * 0.1 + 273.15),
        ({"attributes": {"scale_factor": np.float32([0.5])}}, COUNTS * np.float32(0.5)),
        (
            {"attributes": {"scale_factor": 2.0, "_FillValue": COUNTS[3, 0], "missing_value": COUNTS[5]}},
            np.where(np.isin(COUNTS, [COUNTS[3, 0], *COUNTS[5]]), np.nan, COUNTS * 2.0),
        ),
        ({"attributes": {"_Unsigned": "true"}}, COUNTS.view("u2").astype("f4")),
        ({"group": NEXUS, "data_scaling_factor": 0.5, "data_offset": 4.0}, (COUNTS + 4) * 0.5),
        ({"group": NEXUS, "scaling_factor": 0.5, "offset": 4.0}, (COUNTS + 4) * 0.5),
        (
            {"attributes": {"conversion": 0.5, "offset": 1.0, "unit": "volts"}, "channel_conversion": [1.0, 4.0]},
            COUNTS * [0.5, 2] + 1,
        ),
        ({"group": {"YInc": 0.25, "YOrg": -1.0}}, COUNTS / 4 - 1),
    ],
)
def test_a_stated_scale_is_applied(played, tmp_path, stated, right):
    info, values = played(path := save(tmp_path / "a.h5", **stated))
    np.testing.assert_array_equal(values, right, strict=True)
    assert "as the file states" in info.notices[-1]
    np.testing.assert_array_equal(played(path, source_options="scale=false")[1], COUNTS, strict=True)


def test_a_scale_that_changes_nothing_keeps_the_type(played, tmp_path):
    info, _ = played(save(tmp_path / "a.h5", {"scale_factor": 1.0, "add_offset": 0.0, "offset": [0, 1, 0]}, NEXUS))
    assert (info.format.dtype, info.notices) == ("i16", ())


@pytest.mark.parametrize("factor", ["auto", [1.0, 2.0, 3.0], np.nan])
def test_a_scale_that_cannot_be_applied_is_refused(played, tmp_path, factor):
    with pytest.raises(BadInput, match="cannot be scaled: its scale_factor is not"):
        played(save(tmp_path / "a.h5", {"scale_factor": factor}))


@pytest.mark.parametrize(
    ("attributes", "rate"),
    [
        ({"dt": 2, "dt_units": "milliseconds"}, 500),
        ({"sample_interval_ns": 4}, 2.5e8),
        ({"SampleRate": 2, "SampleRate_unit": "MS/s"}, 2e6),
        ({"dt": 2, "dt_units": "ticks"}, None),
        ({"dT": 2}, None),
    ],
)
def test_a_stated_rate_and_its_unit(played, tmp_path, attributes, rate):
    assert played(save(tmp_path / "a.h5", attributes))[0].sample_rate == rate


def test_an_attached_axis_of_time_gives_the_rate_and_gaps(opened, tmp_path):
    with h5py.File(path := tmp_path / "a.nc", "w") as file:
        file.update(pressure=COUNTS, time=np.r_[0:100, 103:303], sensor=[1, 2])
        file["time"].attrs["units"] = "minutes since 2024-01-01"
        for axis, name in enumerate(["time", "sensor"]):
            file[name].make_scale()
            file["pressure"].dims[axis].attach_scale(file[name])
    source = opened(path)
    assert (source.info.sample_rate, source.gaps.frames, source.gaps.missing) == (0.0166667, (100,), 3)


def test_the_times_of_images_give_their_gaps_and_no_sample_rate(opened, tmp_path):
    images = np.zeros((12, 16, 20), "u2")
    source = opened(save(tmp_path / "a.h5", values=images, timestamps=np.r_[0:5, 7:14] / 10))
    assert (source.info.sample_rate, source.gaps.frames) == (None, (5 * 320,))
    assert "lacks 2 images" in source.info.notices[0]


def test_a_dataset_that_is_said_to_be_one_image(played, tmp_path):
    info, values = played(save(tmp_path / "a.h5", {"interpretation": "image"}, values=COUNTS.reshape(20, 30)))
    assert (info.shape, values.tobytes()) == ((20, 30), COUNTS.tobytes())


def test_chunks_that_were_never_written_are_filler(opened, tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        data = file.create_dataset("data", COUNTS.shape, "i2", chunks=(50, 2))
        data.attrs["scale_factor"] = 0.5
        data[:100] = data[200:] = 1
    source = opened(path)
    assert source.gaps.filled == (range(100, 200),)
    assert "never written" in source.info.notices[-1]


def test_digital_rf_gives_its_rate_and_gaps_and_no_filler(opened, played, tmp_path):
    samples = COUNTS.copy()
    samples[:5] = samples[50:52] = samples[100:120] = -32768  # the second is a clipped signal
    with h5py.File(path := tmp_path / "rf@1.000.h5", "w") as file:
        file["rf_data"] = samples.view([("r", "<i2"), ("i", "<i2")])
        file["rf_data"].attrs.update(sample_rate_numerator=np.uint64(3000), sample_rate_denominator=np.uint64(2))
        file["rf_data_index"] = np.array([[5000, 0], [5270, 200]], "u8")
    info, values = played(path)
    assert (info.sample_rate, values.tolist()) == (1500, [*samples[5:100].tolist(), *samples[120:].tolist()])
    assert "lacks 90 samples" in info.notices[0] and "filler for 25 samples" in info.notices[-1]
    assert opened(path).gaps.frames == (95, 175)


@pytest.mark.parametrize("stated", [{"sample_rate": "2.5 MHz"}, {"sample_rate": b"2.5e3kS/s"}, {"dt": "400 ns"}])
def test_a_rate_that_is_written_with_its_unit(played, tmp_path, stated):
    assert played(save(tmp_path / "a.h5", stated))[0].sample_rate == 2.5e6
