import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from qmon.model.arrays import ArrayInfo, Axis
from qmon.model.results.tiles import Crop, Tile, cut_image, cut_lines, kind_of, whole_tile

pairs = st.tuples(st.integers(-5, 60), st.integers(-5, 60))
sizes = st.tuples(st.integers(1, 50), st.integers(1, 50))


@given(sizes, pairs, pairs, sizes, st.sampled_from(["u2", "f4"]))
def test_an_image_is_cut_to_the_means_of_its_steps_and_loses_no_saturated_pixel(shape, first, end, pixels, dtype):
    image = np.random.default_rng(1).integers(0, 65536, shape).astype(dtype)
    tile = cut_image(Tile(0, image), Crop(0, 0, first, end, pixels, saturation=64000))
    (top, left), (down, across), count = tile.first, tile.step, 0
    assert all(size <= most + 1 for size, most in zip(tile.values.shape, pixels, strict=True))
    for row, column in np.ndindex(tile.values.shape):
        part = image[top + row * down :][:down, left + column * across :][:, :across]
        assert np.isclose(tile.values[row, column], part.mean(dtype=float), rtol=1e-5)
        assert (tile.saturated is not None and tile.saturated[row, column]) == (part >= 64000).any()
        count += (part >= 64000).sum()
    assert tile.saturated_count == count


def test_a_line_keeps_its_narrowest_peak_and_dip_in_i_and_q():
    lines = np.zeros((2, 100_000), np.complex64)
    lines[1, 77_777], lines[1, 5] = 3 - 2j, -1 + 4j
    tile = cut_lines(Tile(0, lines), Crop(0, plane=1, pixels=(1, 100)))
    assert (tile.values[0, 77], tile.lows[0, 77], tile.values[0, 0], tile.lows[0, 0]) == (3, -2j, 4j, -1)


def test_channels_are_planes_wherever_they_stand_and_an_fft_is_put_in_order():
    colour = ArrayInfo("a", "int32", (Axis("row", 2), Axis("column", 4), Axis("channel", 3)))
    values = np.arange(24, dtype=np.int32)
    assert kind_of(colour) == "image"
    assert (whole_tile(0, colour, values, 2).values == values.reshape(2, 4, 3)[..., 2]).all()
    frequency = Axis("frequency", 5, wraps=True)
    assert whole_tile(0, ArrayInfo("b", "float64", (frequency,)), frequency.values()).values.tolist() == [
        [-2, -1, 0, 1, 2]
    ]
    assert [kind_of(ArrayInfo("c", "float32", (Axis("region", size),))) for size in (3, 200)] == ["scalars", "lines"]
