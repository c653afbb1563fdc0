import sys

import numpy as np
import pytest
import tifffile

from qmon.model.errors import BadInput

IMAGES = np.random.default_rng(0).integers(1, 1000, (8, 32, 48), "u2")
WAYS = [
    {}, {"compression": "zlib"}, {"byteorder": ">"}, {"bigtiff": True}, {"tile": (16, 16)}, {"imagej": True},
    {"imagej": True, "truncate": True, "byteorder": ">"}, {"ome": True}, {"metadata": None},
]  # fmt: skip


def one_by_one(path, images, **more):
    for image in images:
        tifffile.imwrite(path, image, append=True, **more)
    return path


@pytest.mark.parametrize("way", [*WAYS, {"compression": "lzw"}], ids=str)
def test_a_stack_gives_its_images(played, tmp_path, way):
    if "lzw" in way.values():
        pytest.importorskip("imagecodecs")
    tifffile.imwrite(path := tmp_path / "a.tif", IMAGES, **way)
    info, values = played(path)
    assert (info.format.dtype, info.shape, info.notices) == ("u16", (32, 48), ())
    np.testing.assert_array_equal(values.ravel(), IMAGES.ravel())


@pytest.mark.parametrize("way", [*WAYS, None], ids=str)
def test_a_stack_cut_short_plays_whole_images_and_says_so(played, tmp_path, way):
    path = tmp_path / "a.tif"
    one_by_one(path, IMAGES) if way is None else tifffile.imwrite(path, IMAGES, **way)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 7 // 10])
    info, values = played(path)
    is_listed_at_the_end = way in ({"ome": True}, {"metadata": None})
    own = [notice for notice in info.notices if "a library warned" not in notice]
    assert "cut short" in own[-1] and len(values) / (32 * 48) in ((1,) if is_listed_at_the_end else (5, 6))
    assert all("does not fit" in notice for notice in own[:-1])
    np.testing.assert_array_equal(values.ravel(), IMAGES.ravel()[: len(values)])


def test_images_that_were_saved_one_by_one_are_one_stack(played, tmp_path):
    path = one_by_one(tmp_path / "a.tif", IMAGES)
    np.testing.assert_array_equal(played(path)[1].ravel(), IMAGES.ravel())
    one_by_one(path, [IMAGES[0, :20]])
    with pytest.raises(BadInput, match="from: 20x48-uint16, 32x48-uint16"):
        played(path)
    assert played(path, source_options="dataset=20x48-uint16")[0].shape == (20, 48)


def test_colours_are_channels_and_planes_are_images(played, tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", colours := IMAGES.reshape(8, 32, 16, 3), photometric="rgb")
    info, values = played(path)
    assert (info.format.channels, info.shape, values.tobytes()) == (3, (32, 16), colours.tobytes())
    tifffile.imwrite(path, IMAGES[:3], photometric="rgb", planarconfig="separate", compression="zlib")
    info, values = played(path)
    assert (info.format.channels, info.shape, values.tobytes()) == (1, (32, 48), IMAGES[:3].tobytes())


def test_a_missing_codec_names_the_extra(played, monkeypatch, tmp_path):
    pytest.importorskip("imagecodecs")
    tifffile.imwrite(path := tmp_path / "a.tif", IMAGES, compression="lzw")
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    with pytest.raises(BadInput, match=r"LZW.*pip install hdf5plugin imagecodecs"):
        played(path)
