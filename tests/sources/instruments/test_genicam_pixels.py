from types import SimpleNamespace

import numpy as np
import pytest

from qmon.sources.instruments.camera import IncompleteImage
from qmon.sources.instruments.genicam_pixels import BufferReader, PixelLayout
from tests.packed import packed

NUMBER = 0x01100005
PACKED = {
    "Mono10p": "u10p",
    "Mono12p": "u12p",
    "Mono14p": "u14p",
    "Mono10Packed": "u10gige",
    "Mono12Packed": "u12gige",
    "BayerRG12p": "u12p",
}


def sent(pixels, name):
    if name in PACKED:
        return packed(pixels, PACKED[name]).tobytes()
    return pixels.astype("u1" if name == "Mono8" else "<u2").tobytes()


def image_in(name, shape, raw, **stated):
    """What a stand-in for a buffer does not state, it refuses to say."""
    layout = PixelLayout.of(name, *shape)
    data = BufferReader(layout, NUMBER, AttributeError).pixels(SimpleNamespace(raw_buffer=raw, **stated))
    return layout.played.unpack(data).view(layout.played.component).reshape(shape)


@pytest.mark.parametrize("name", ["Mono8", "Mono12", "Mono16", *PACKED])
@pytest.mark.parametrize("shape", [(6, 16), (4, 1282), (3, 1282), (3, 5)])
def test_every_pixel_format_gives_its_counts_wherever_the_image_lies(name, shape):
    pixels = np.random.default_rng(0).integers(0, 1 << PixelLayout.of(name, *shape).bit_depth, shape)
    rows = [sent(row, name) for row in pixels]
    whole = sent(pixels, name)
    part = SimpleNamespace(data_offset=9, data_size=len(whole) + 640, data_format=NUMBER, width=shape[1])
    other_part = SimpleNamespace(data_offset=0, data_format=NUMBER + 1)
    for raw, stated in [
        (whole, {}),
        (b"x" * 63 + whole + b"chunks" * 9, {"image_offset": 63, "size_filled": 63 + len(whole) + 54}),
        (b"pad".join(rows), {"padding_x": 3}),
        (b"".join(rows), {"size_filled": sum(map(len, rows))}),
        (b"x" * 9 + whole + bytes(640), {"parts": (other_part, part)}),
    ]:
        np.testing.assert_array_equal(image_in(name, shape, raw, **stated), pixels)


def test_pixels_stay_packed_for_the_device_unless_an_image_ends_inside_a_byte():
    assert [PixelLayout.of("Mono10p", rows, 1282).played.dtype for rows in (1024, 1023)] == ["u10p", "u16"]
    assert [PixelLayout.of(name, 2, 2) for name in ("RGB8", "Mono14Packed")] == [None, None]


def test_big_endian_pixels_are_swapped():
    pixels = np.arange(300, 312).reshape(3, 4)
    assert (image_in("Mono16", (3, 4), pixels.astype(">u2").tobytes(), pixel_endianness=2) == pixels).all()


@pytest.mark.parametrize("stated", [{"size_filled": 23}, {"delivered_image_height": 2}, {"image_offset": 2}])
def test_an_image_that_arrived_in_part_is_incomplete(stated):
    with pytest.raises(IncompleteImage):
        image_in("Mono16", (3, 4), bytes(24), **stated)


@pytest.mark.parametrize("stated", [{"width": 3, "height": 4}, {"pixel_format": NUMBER + 1}])
def test_another_kind_of_image_is_refused(stated):
    with pytest.raises(ValueError, match="changed the size or pixel format"):
        image_in("Mono16", (3, 4), bytes(24), **stated)
