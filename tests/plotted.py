"""One channel of the latest record, as the window's plots get it."""

from types import SimpleNamespace

import numpy as np

from qmon.model.results.tiles import Crop


def plotted(signal, channel=0):
    snapshot = signal.snapshot()
    spectrum = next(one for one in snapshot.subjects if one.is_spectrum)
    line = spectrum.line(snapshot.previews[-1], Crop(spectrum.result, channel))
    inputs = [one for one in snapshot.subjects if one.origin == "input"]
    waveforms = (one.line(preview, Crop(0, channel)) for one in inputs for preview in reversed(snapshot.previews))
    return SimpleNamespace(
        waveform=next((one.values[0] for one in waveforms if one), np.empty(0)),
        frequencies=spectrum.scales[-1].value(np.arange(line.values.shape[1]) * line.step[1]),
        spectrum_db=spectrum.displayed(line.values[0]),
        from_device=spectrum.origin == "device",
    )
