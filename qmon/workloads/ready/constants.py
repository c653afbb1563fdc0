"""Constant arrays for the ready stages, computed on the host in double precision before acquisition starts."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qmon.model.plan import Recipe

Values = NDArray[Any]

# The weights of each window's cosine terms.
WINDOWS = {
    "hann": (0.5, 0.5),
    "hamming": (0.54, 0.46),
    "blackman": (0.42, 0.5, 0.08),
    "blackmanharris": (0.35875, 0.48829, 0.14128, 0.01168),
    "flattop": (0.21557895, 0.41663158, 0.277263158, 0.083578947, 0.006947368),
}


def _window(kind: str, points: int, normalise: int) -> Values:
    angle = 2 * np.pi * np.arange(points) / points
    values: Values = np.sum([(-1) ** n * weight * np.cos(n * angle) for n, weight in enumerate(WINDOWS[kind])], axis=0)
    return values / values.sum() if normalise else values


def _low_pass(taps: int, cutoff: float) -> Values:
    """`cutoff` is in cycles/sample."""
    values: Values = np.sinc(2 * cutoff * (np.arange(taps) - (taps - 1) / 2)) * np.hamming(taps)
    return values / float(values.sum())


def _phasors(share: Values) -> Values:
    return np.exp(-2j * np.pi * share)


def _twiddles(radix: int, done: int) -> Values:
    return _phasors(np.outer(np.arange(radix), np.arange(done)).ravel() / (radix * done))


def _step_twiddles(*radices: int) -> Values:
    return np.concatenate([_twiddles(radix, int(np.prod(radices[:at]))) for at, radix in enumerate(radices)])


def _chirp(points: int) -> Values:
    return _phasors(np.arange(points, dtype=np.int64) ** 2 % (2 * points) / (2 * points))


def _chirp_response(points: int, padded: int) -> Values:
    half = _chirp(points).conj()
    return np.fft.fft(np.concatenate([half, np.zeros(padded - 2 * points + 1), half[:0:-1]])) / padded


def _order(*radices: int) -> Values:
    """Where each input of an FFT must lie for its steps to work in place."""
    return np.arange(math.prod(radices)).reshape(radices[::-1]).T.ravel()


def _residuals(values: Values) -> Values:
    """What rounding to float32 leaves out."""
    exact = values.astype(np.complex128 if np.iscomplexobj(values) else np.float64)
    residuals: Values = exact - exact.astype(np.complex64 if np.iscomplexobj(values) else np.float32)
    return residuals


def _edges(low: float, high: float, bins: int, is_wide: int) -> Values:
    """Each edge with its residual. The last lies just above `high`, which belongs to the last bin."""
    exact = np.linspace(low, high, bins + 1)
    edges = np.stack([exact, _residuals(exact)], axis=-1).astype(np.float32)
    last = edges[-1, is_wide]
    edges[-1, is_wide] = np.nextafter(last, np.float32(np.inf)) if last else np.finfo(np.float32).tiny
    return edges


def _places(positions: Values, length: int) -> Values:
    """For each position, the sample below it and the bits of the fraction beyond that."""
    inside = np.clip(positions.astype(np.float64), 0, length - 1)
    below = np.minimum(inside, max(0, length - 2)).astype(np.uint32)
    return np.stack([below, (inside - below).astype(np.float32).view(np.uint32)], axis=-1)


_MAKERS: dict[str, Callable[..., Values]] = {
    "window": _window,
    "low_pass": _low_pass,
    "roots": lambda points: _phasors(np.arange(points // 2 + 1) / points),
    "twiddles": _twiddles,
    "step_twiddles": _step_twiddles,
    "chirp": _chirp,
    "chirp_response": _chirp_response,
    "order": _order,
    "edges": _edges,
    "listed": lambda *values: np.array(values),
}
# These are made from a table, whose name is their first input.
_FROM_TABLES: dict[str, Callable[..., Values]] = {
    "phasors": lambda phase: np.exp(1j * phase.astype(np.float64)),
    "places": _places,
    "residuals": _residuals,
}


def table_of(recipe: Recipe) -> str | None:
    """The table that the constant is made from, if any."""
    return str(recipe.inputs[0]) if recipe.maker in _FROM_TABLES else None


def make_constant(recipe: Recipe, table: Callable[[str], Values]) -> Values:
    if name := table_of(recipe):
        return _FROM_TABLES[recipe.maker](table(name), *recipe.inputs[1:]).astype(recipe.dtype, order="C")
    return _MAKERS[recipe.maker](*recipe.inputs).astype(recipe.dtype)
