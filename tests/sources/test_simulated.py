"""The simulated instruments, looked at as their users would look at real ones."""

import numpy as np
import pytest

from qmon.sources.registry import open_source
from qmon.storage.presets import find_preset


def frames_of(source):
    return source.period().view(np.uint16).reshape(-1, *source.info.shape).astype(float)


def test_the_camera_has_a_fixed_pattern_in_the_dark_and_shot_noise_in_the_light(settings):
    dark, light = (
        frames_of(open_source(settings(source="sim:camera", shape="48x64", source_options=f"shutter={shutter}")))
        for shutter in ("closed", "open")
    )
    assert dark.mean(axis=0).std() > 2 * dark.std(axis=0).mean()
    signal = (light - dark).mean(axis=0)
    assert signal.min() > 0 and np.median((light.var(axis=0) - dark.var(axis=0)) / signal) == pytest.approx(8, rel=0.2)


def test_the_retina_lies_below_clear_vitreous(settings):
    spectra = frames_of(open_source(settings(source="sim:oct", shape="32x256")))
    profile = np.abs(np.fft.rfft((spectra - spectra.mean(axis=(0, 1))) * np.hanning(256))).mean(axis=(0, 1))
    assert profile[30:60].min() > 10 * profile[2:10].max() and 0 < spectra.min() < spectra.max() < 65535


def test_the_pulses_have_a_peak_a_compton_edge_and_some_empty_shots(settings):
    source = open_source(settings(source="sim:pulses", channels=2, source_options="polarity=negative"))
    shots = source.period().view(np.int16).reshape(-1, source.info.record_frames, 2)[..., 0]
    heights = shots[:, :16].mean(axis=1) - shots.min(axis=1)
    empty, _, scattered, valley, peak = np.histogram(heights, [0, 100, 1600, 2100, 2750, 3250])[0] / len(heights)
    assert 0.02 < empty < 0.08 and valley < scattered / 2 and peak > 0.35


def test_the_radios_preset_is_tuned_to_its_strongest_station(settings):
    preset = find_preset("radio").settings(settings())
    source = open_source(preset)
    power = (np.abs(np.fft.fft(source.info.format.decode(source.period()[: 1 << 18]).reshape(-1, 64))) ** 2).mean(
        axis=0
    )
    assert np.fft.fftfreq(64, 1e3 / source.info.sample_rate)[power.argmax()] == pytest.approx(
        dict(preset.param)["tune_khz"], abs=40
    )
