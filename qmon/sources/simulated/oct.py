"""A spectral-domain OCT system that scans a retina. Each row of a frame is the spectrum of one depth profile."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from qmon.model.errors import BadInput
from qmon.model.settings import Settings
from qmon.sources.simulated.frames import FrameSimulator

# From the nerve fibres to the choroid: thickness as a share of the depth range, scattering amplitude, and whether
# the layer thins out in the fovea.
_LAYERS = (
    (0.025, 0.9, True), (0.045, 0.25, True), (0.04, 0.5, True), (0.035, 0.13, True), (0.025, 0.42, True),
    (0.07, 0.08, False), (0.01, 0.8, False), (0.018, 0.15, False), (0.03, 1.3, False), (0.06, 0.35, False),
    (0.08, 0.14, False), (0.08, 0.06, False),
)  # fmt: skip
_OFFSET, _REFERENCE, _FRINGES, _NOISE = 800, 30000, 9000, 25


class Oct(FrameSimulator):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, "simulated OCT system", (256, 1024))
        if self.columns < 16:
            raise BadInput("The simulated OCT system needs at least 16 samples in a row. Give a wider shape.")
        wavenumber = np.linspace(-1, 1, self.columns, dtype=np.float32)
        # A reflection inside the source puts a ripple on its spectrum, which shows as a line until it is subtracted.
        ripple = 1 + 0.004 * np.cos(2 * np.pi * 0.04 * np.arange(self.columns, dtype=np.float32))
        self._source = np.exp(-2.2 * wavenumber**2) * ripple

    def _retina(self, moment: float) -> NDArray[Any]:
        """How strongly each depth scatters. The eye moves a little with the pulse."""
        across, depths = np.linspace(-1, 1, self.rows)[:, None], self.columns // 2 + 1
        fovea = np.exp(-(((across - 0.03 * np.cos(2 * np.pi * moment)) / 0.2) ** 2))
        thicknesses = [size * (1 - 0.9 * fovea * thins) for size, _, thins in _LAYERS]
        edge = 0.52 - 0.1 * across**2 + 0.015 * np.sin(2 * np.pi * moment) - sum(thicknesses[:9])
        steps, lines, above = np.zeros((self.rows, depths), np.float32), np.arange(self.rows), 0.0
        for thickness, (_, amplitude, _) in zip([*thicknesses, 0], [*_LAYERS, (0, 0.0, False)], strict=True):
            steps[lines, (edge[:, 0] * depths).astype(int)] += amplitude - above
            edge, above = edge + thickness, amplitude
        return steps.cumsum(axis=1)

    def frame(self, moment: float) -> NDArray[Any]:
        amplitude = self._retina(moment)
        speckle = self.random.standard_normal((*amplitude.shape, 2), np.float32).view(np.complex64)[..., 0]
        fringes = _FRINGES * self.columns**0.5 / 4 * np.fft.irfft(amplitude * speckle, self.columns)
        spectra: NDArray[Any] = _OFFSET + self._source * (_REFERENCE + fringes) + _NOISE * self.noise()
        return spectra


def open_source(settings: Settings) -> Oct:
    return Oct(settings)
