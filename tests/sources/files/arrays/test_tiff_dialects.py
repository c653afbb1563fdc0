"""TIFF files as acquisition programs write them, where a description and the directories may disagree."""

import json
import struct

import numpy as np
import pytest
import tifffile

from qmon.model.errors import BadInput
from qmon.sources.files.tables import read_array

IMAGES = np.random.default_rng(0).integers(1, 1000, (12, 6, 10), "u2")


def write_pages(path, images, descriptions=(), **more):
    """One directory before each image."""
    with tifffile.TiffWriter(path) as file:
        for image, text in zip(images, [*descriptions, *[None] * len(images)], strict=False):
            file.write(image, description=text, metadata=None, contiguous=False, **more)
    return path


def ome_xml(channels, times, places, files=None, more=""):
    """`places` has the channel and the time of each image. `files` has its file, unless they share one."""
    planes = ""
    for at, (channel, time) in enumerate(places):
        file = f'<UUID FileName="{files[at]}">urn:uuid:{files[at]}</UUID>' if files else ""
        place = f'FirstC="{channel}" FirstT="{time}" IFD="{0 if files else at}" PlaneCount="1"'
        planes += f"<TiffData {place}>{file}</TiffData>"
    return (
        '<?xml version="1.0"?><OME><Image><Pixels DimensionOrder="XYCZT" Type="uint16" SizeX="10" SizeY="6" SizeZ="1" '
        f'SizeC="{channels}" SizeT="{times}" {more}>{planes}</Pixels></Image></OME>'
    )


@pytest.fixture
def images_of(opened):
    def images_of(path, **options):
        source = opened(path, **options)
        form = source.info.format
        source.read(0, data := np.empty(form.nbytes(source.info.frames), np.uint8))
        source.close()  # Windows cannot delete an open file
        source.words = " ".join(source.info.notices)
        return source, data.view(form.component).reshape(-1, *source.info.shape).tolist()

    return images_of


@pytest.mark.parametrize("growth", [0, 16])
def test_scanimage_is_read_by_its_directories(images_of, tmp_path, growth):
    texts = [f"state.configPath='x'\rstate.acq.frameRate=8\rstate.note={'9' * growth * (n // 6)}" for n in range(12)]
    source, images = images_of(write_pages(tmp_path / "a.tif", IMAGES, texts))
    assert (images, source.info.frame_interval_s) == (IMAGES.tolist(), 0.125)


def test_an_image_of_another_type_among_many_is_not_read_as_the_first(images_of, tmp_path):
    write_pages(path := tmp_path / "a.tif", [*IMAGES[:3], IMAGES[3].astype("f4"), *IMAGES[4:]])
    with pytest.raises(BadInput, match="from: 6x10-float32, 6x10-uint16"):
        images_of(path)
    assert images_of(path, source_options="dataset=6x10-uint16")[1] == np.delete(IMAGES, 3, 0).tolist()


def test_images_that_the_description_leaves_out_play_too(images_of, tmp_path):
    source, images = images_of(write_pages(tmp_path / "a.ome.tif", IMAGES[:2], [ome_xml(1, 1, [(0, 0), (1, 0)])]))
    assert images == IMAGES[:2].tolist()
    assert "does not fit its 2 images" in source.words and "invalid TiffData index" in source.words


def test_directories_are_not_played_as_the_images_that_imagej_promises(images_of, tmp_path):
    more = {"extratags": [(65000, "s", 0, "x" * 400, False)]}
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as file:
        for image in IMAGES[:3]:
            file.write(image, description="ImageJ=1.51\nimages=9\n", metadata=None, contiguous=False, **more)
    content = bytearray(path.read_bytes())
    with tifffile.TiffFile(path) as file:  # a second directory at the end, as libtiff leaves it after a change
        first, second = file.pages[0], file.pages[1]
        link_at = first.offset + 2 + 12 * len(first.tags)
        content[link_at : link_at + 4] = struct.pack("<I", len(content))
        content += content[second.offset : second.offset + 6 + 12 * len(second.tags)]
    path.write_bytes(content)
    assert images_of(path)[1] == IMAGES[:3].tolist()


def test_a_stopped_acquisition_plays_what_there_is_with_its_gaps(images_of, tmp_path):
    places = [(0, time) for time in (0, 1, 2, 5, 6, 8)]
    source, images = images_of(write_pages(tmp_path / "a.ome.tif", IMAGES[:6], [ome_xml(1, 40, places)]))
    assert (images, source.gaps.frames, source.gaps.missing) == (IMAGES[:6].tolist(), (180, 300), 3)
    assert "describes 40 images, and 6 of them can be found" in source.words


def test_a_set_of_files_plays_once_from_its_folder_and_a_missing_one_is_a_gap(images_of, tmp_path):
    names = [f"t{time}.ome.tif" for time in range(4)]
    for name, image in zip(names, IMAGES, strict=False):
        write_pages(tmp_path / name, [image], [ome_xml(1, 4, [(0, time) for time in range(4)], names)])
    assert images_of(tmp_path)[1] == IMAGES[:4].tolist()
    for at in (0, 1):  # so that only later files have the description
        write_pages(tmp_path / names[at], IMAGES[at : at + 1])
    assert images_of(tmp_path)[1] == IMAGES[:4].tolist()
    (tmp_path / names[2]).unlink()
    source, images = images_of(tmp_path / names[3])
    assert (images, source.gaps.missing, names[2] in source.words) == (IMAGES[[0, 1, 3]].tolist(), 1, True)


def test_a_metamorph_stack_has_one_directory(images_of, tmp_path):
    times = b"".join(struct.pack("<6I", 1, 1, 2460000, 250 * n, 2460000, 250 * n) for n in range(12))
    times_at = 8 + IMAGES.nbytes
    settings_at = times_at + len(times)
    tags = [(256, 4, 1, 10), (257, 4, 1, 6), (258, 3, 1, 16), (262, 3, 1, 1), (273, 4, 1, 8), (279, 4, 1, 120)]
    tags += [(33628, 4, 1, settings_at), (33629, 5, 12, times_at)]
    directory = struct.pack("<H", len(tags)) + b"".join(struct.pack("<HHII", *tag) for tag in tags) + bytes(4)
    start = b"II*\0" + struct.pack("<I", settings_at + 8)
    (tmp_path / "a.stk").write_bytes(start + IMAGES.tobytes() + times + bytes(8) + directory)
    source, images = images_of(tmp_path / "a.stk")
    assert (images, source.info.frame_interval_s) == (IMAGES.tolist(), 0.25)


def test_an_ndtiff_stack_with_an_unfinished_grid(images_of, tmp_path):
    path = write_pages(tmp_path / "a_NDTiffStack.tif", IMAGES[:3], extratags=[(51123, "s", 0, '{"a": 1}', False)])
    with tifffile.TiffFile(path) as file:
        offsets = [page.dataoffsets[0] for page in file.pages]
        directory = path.read_bytes()[8 : file.pages[0].tags["ImageWidth"].offset + 12 * len(file.pages[0].tags) + 4]
    content = path.read_bytes()
    header = struct.pack("<5I", 483729, 3, 2, 2355492, 2) + b"{}"  # where the first directory was
    path.write_bytes(content[:4] + struct.pack("<I", len(content)) + header + content[30:] + directory)
    index = b""
    for (row, column), offset in zip([(0, 0), (1, 0), (1, 1)], offsets, strict=True):
        for text in (json.dumps({"row": row, "column": column}), path.name):
            index += struct.pack("<I", len(text)) + text.encode()
        index += struct.pack("<8I", offset, 10, 6, 1, 0, 0, 0, 0)
    (tmp_path / "NDTiff.index").write_bytes(index)
    for name in (path, tmp_path):
        source, images = images_of(name)
        assert images == IMAGES[:3].tolist() and "describes 4 images, and 3 of them" in source.words


@pytest.mark.parametrize(
    "way",
    [
        {"imagej": True, "metadata": {"finterval": 20, "tunit": "ms"}},
        {"imagej": True, "truncate": True, "metadata": {"finterval": 0.02}},
        {"ome": True, "metadata": {"TimeIncrement": 20000, "TimeIncrementUnit": "µs"}},
    ],
    ids=str,
)
def test_a_hyperstack_gives_its_interval_and_any_one_channel(images_of, tmp_path, way):
    hyperstack = IMAGES.reshape(3, 2, 2, 6, 10)
    tifffile.imwrite(path := tmp_path / "a.tif", hyperstack, **way | {"metadata": way["metadata"] | {"axes": "TZCYX"}})
    source, images = images_of(path)
    assert (images, source.info.frame_interval_s) == (IMAGES.tolist(), 0.02)
    assert "has 2 channels" in source.words and "set rate to 200." in source.words
    source, images = images_of(path, source_options="channel=1")
    assert images == IMAGES[1::2].tolist() and "set rate to 100." in source.words
    with pytest.raises(BadInput, match="from 0 to 1"):
        images_of(path, source_options="channel=2")


def test_imagejs_calibration_is_applied_or_refused(images_of, tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", IMAGES, imagej=True, metadata={"cf": 0, "c0": -32768.0, "c1": 1.0})
    assert images_of(path)[1] == (IMAGES - 32768.0).tolist()
    tifffile.imwrite(path, IMAGES, imagej=True, metadata={"cf": 1, "c0": 0.0, "c1": 1.0, "c2": 2.0})
    with pytest.raises(BadInput, match="calibration curve"):
        images_of(path)
    assert images_of(path, source_options="scale=false")[1] == IMAGES.tolist()


@pytest.mark.parametrize(
    ("orientation", "turned"),
    [(2, np.fliplr), (4, np.flipud), (5, np.transpose), (6, lambda image: np.rot90(image, -1)), (8, np.rot90)],
)
def test_the_orientation_is_applied(images_of, tmp_path, orientation, turned):
    path = write_pages(tmp_path / "a.tif", IMAGES[:1], extratags=[(274, "H", 1, orientation, False)])
    assert images_of(path)[1] == [turned(IMAGES[0]).tolist()] == [read_array(path).tolist()]


def test_colour_planes_become_channels_and_a_palette_is_mentioned(played, tmp_path):
    write_pages(path := tmp_path / "a.tif", [IMAGES[:3]], photometric="rgb", planarconfig="separate")
    assert played(path)[1].tolist() == IMAGES[:3].reshape(3, -1).T.tolist()
    write_pages(path, IMAGES.astype("u1"), colormap=np.zeros((3, 256), "u2"))
    assert "has a palette" in played(path)[0].notices[0]
