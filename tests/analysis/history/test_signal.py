import numpy as np
import pytest


@pytest.mark.parametrize("workload", ["spectrum", "copy"])
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_a_tone_shows_at_its_frequency_and_level_at_any_scale(run, tmp_path, workload, scale):
    np.save(tmp_path / "tone.npy", (scale * np.exp(-2j * np.pi * np.arange(4096) / 8)).astype(np.complex64))
    session = run(
        source=tmp_path / "tone.npy",
        sample_rate="8k",
        centre_frequency="1M",
        record_size="8KiB",
        rate="max",
        workload=workload,
    )
    picture = session.history.signal.picture(0)
    assert picture.frequencies[picture.spectrum_db.argmax()] == 999_000
    assert picture.spectrum_db.max() == pytest.approx(20 * np.log10(scale), abs=0.01)
    assert (len(picture.waterfall_db), picture.from_device) == (4, workload == "spectrum")
