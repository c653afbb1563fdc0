import h5py
import numpy as np
import pytest
import tifffile

from qmon.model.errors import BadInput, Failure
from qmon.sources.files import folder
from qmon.sources.files.numbering import counter_in, natural_key
from tests.packed import packed

IMAGES = np.random.default_rng(0).integers(0, 4096, (12, 6, 10), "u2")


def write_hdf5(path, image):
    with h5py.File(path, "w") as file:
        file["entry/data/data"] = image


WRITERS = {
    "tif": tifffile.imwrite,
    "npy": np.save,
    "h5": write_hdf5,
    "png": lambda path, image: path.write_bytes(pytest.importorskip("imagecodecs").png_encode(image)),
    "pgm": lambda path, image: path.write_bytes(b"P5\n# a camera\n10 6\n4095\n" + image.astype(">u2").tobytes()),
    "u12p": lambda path, image: packed(image, "u12p").tofile(path),
}


def fill(path, numbers=range(12), name="shot_{}.tif"):
    for number in numbers:
        WRITERS[name.rpartition(".")[2]](path / name.format(number), IMAGES[number])


def pixels_of(source):
    form = source.info.format
    source.read(0, data := np.empty(form.nbytes(source.info.frames), np.uint8))
    return form.unpack(data).view("<u2").reshape(-1, 6, 10)


@pytest.mark.parametrize("suffix", WRITERS)
def test_numbered_images_play_in_natural_order_without_the_strays(opened, tmp_path, suffix):
    fill(tmp_path, name=f"run7_{{}}.{suffix}")
    fill(tmp_path, [3], f"dark.{suffix}")
    for stray in ("._run7_1.tif", "Thumbs.db", "run7_1.json", "run7_2.json"):
        (tmp_path / stray).write_text("{}")
    (tmp_path / "more").mkdir()
    source = opened(tmp_path, **({"shape": "6x10"} if suffix == "u12p" else {}))
    assert np.array_equal(pixels_of(source), IMAGES)
    assert (source.info.shape, source.gaps.missing, len(source.files)) == ((6, 10), 0, 12)
    assert f"4 other files: dark.{suffix}, run7_1.json, run7_2.json, Thumbs.db" in source.info.notices[1]


def test_missing_numbers_and_unreadable_files_are_gaps_in_the_results(run, tmp_path):
    (images := tmp_path / "images").mkdir()
    fill(images, [0, 1, 4, 5, 6, 7, 11])
    (images / "shot_6.tif").write_bytes(b"")
    (images / "shot_11.tif").write_bytes((images / "shot_11.tif").read_bytes()[:-9])
    words = " ".join(run(source=images, workload="copy", output=tmp_path / "out.h5").history.setup.source.notices)
    assert "lacks 7 images" in words and "before shot_4.tif, shot_11.tif" in words and "2 files cannot" in words
    with h5py.File(tmp_path / "out.h5") as file:
        assert file["results"][()].tobytes() == IMAGES[[0, 1, 4, 5, 7]].tobytes()
        assert file["holed"][()].tolist() == [2, 4]


@pytest.mark.parametrize(
    ("names", "step", "skipped"),
    [
        ("a9 a10 a12", 1, [0, 0, 1]),
        ("a.001 a.005 a.006 a.009", 1, [0, 3, 0, 2]),
        ("f0 f10 f20 f40", 10, [0, 0, 0, 1]),
        ("120059950_7 120100017_8 120100083_10", 1, [0, 0, 1]),
        ("1000033 1000067 1000100", None, None),
        ("t0_z0 t0_z1 t1_z0 t1_z1", None, None),
        ("a01 a1 a2", None, None),
    ],
)
def test_the_number_that_counts_the_files_shows_their_gaps(names, step, skipped):
    assert sorted(set(names.split()), key=natural_key) == names.split()
    counter = counter_in(names.split())
    assert (counter and counter.step, counter and counter.skipped) == (step, skipped)


def test_several_sets_need_a_choice(opened, tmp_path):
    fill(tmp_path, range(3), "left{}.tif")
    fill(tmp_path, range(3, 5), "right{}.tif")
    with pytest.raises(BadInput, match=r"files=PATTERN from: left\*.tif \(3\), right\*.tif \(2\)"):
        opened(tmp_path)
    assert np.array_equal(pixels_of(opened(tmp_path, source_options="files=right*")), IMAGES[3:5])
    assert np.array_equal(pixels_of(opened(tmp_path, source_options="files=*.tif")), IMAGES[:5])


def test_another_shape_is_refused_at_the_start_or_when_it_is_reached(opened, tmp_path):
    fill(tmp_path, name="shot_{}.npy")
    np.save(tmp_path / "shot_7.npy", IMAGES[7, :4])
    with pytest.raises(BadInput, match=r"shot_0.npy is 6 × 10 of u16, shot_7.npy is 4 × 10 of u16"):
        opened(tmp_path)
    np.save(tmp_path / "shot_7.npy", IMAGES[7].T.copy())
    with pytest.raises(Failure, match=r"shot_7.npy does not hold 1 image of 6 × 10 of u16"):
        pixels_of(opened(tmp_path))


def test_a_large_folder_opens_only_a_few_files(opened, monkeypatch, tmp_path):
    for number in range(2000):
        (tmp_path / f"{number}.raw").write_bytes(number.to_bytes(2, "little"))
    names, open_member = [], folder._Folder._open
    monkeypatch.setattr(folder._Folder, "_open", lambda own, name: names.append(name) or open_member(own, name))
    source = opened(tmp_path, dtype="u16", shape="1x1")
    source.read(1990, data := np.empty(20, np.uint8))
    assert (data.view("<u2").tolist(), names) == (list(range(1990, 2000)), ["0.raw"])
    monkeypatch.setattr(folder, "MAX_FILES", 1999)
    with pytest.raises(BadInput, match="more than 1,999 files"):
        opened(tmp_path)


def test_numbered_stacks_are_joined(opened, tmp_path):
    for number, images in enumerate((IMAGES[:5], IMAGES[5:10], IMAGES[10:])):
        tifffile.imwrite(tmp_path / f"scan_{number:05}.tif", images)
    assert np.array_equal(pixels_of(opened(tmp_path)), IMAGES)


def test_one_image_points_to_its_folder(opened, tmp_path):
    fill(tmp_path, name="shot_{:02}.tif")
    assert "give their folder" in opened(tmp_path / "shot_09.tif").info.notices[0]


def test_a_folder_without_images_says_why(opened, tmp_path):
    with pytest.raises(BadInput, match="holds no files"):
        opened(tmp_path)
    (tmp_path / "a_1.cbf").write_bytes(b"###CBF: VERSION 1.5")
    with pytest.raises(BadInput, match=r"no images that qmon plays. a_1.cbf is a CBF image"):
        opened(tmp_path)
