from dataclasses import replace

import numpy as np
import pytest

from tests.plotted import plotted


@pytest.fixture
def tone(run, tmp_path):
    def tone(scale, workload):
        np.save(tmp_path / "tone.npy", (scale * np.exp(-2j * np.pi * np.arange(4096) / 8)).astype(np.complex64))
        options = {"sample_rate": "8k", "centre_frequency": "1M", "record_size": "8KiB", "rate": "max"}
        return run(source=tmp_path / "tone.npy", workload=workload, **options).history.signal

    return tone


@pytest.mark.parametrize(("workload", "scale"), [("spectrum", 1), ("copy", 1e-30), ("copy", 1e30)])
def test_a_tone_shows_at_its_frequency_and_level(tone, workload, scale):
    signal = tone(scale, workload)
    picture = plotted(signal)
    assert picture.frequencies[picture.spectrum_db.argmax()] == 999_000
    assert picture.spectrum_db.max() == pytest.approx(20 * np.log10(scale), abs=0.01)
    assert (len(signal.snapshot().previews), picture.from_device) == (4, workload == "spectrum")


def test_a_subject_of_another_workload_gets_no_previews(tone):
    snapshot = tone(1, "spectrum").snapshot()
    subject = snapshot.subjects[0]
    assert snapshot.of(subject).previews and not snapshot.of(replace(subject, fft_size=2)).previews
