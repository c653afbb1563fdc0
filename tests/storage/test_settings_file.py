import shutil
import tomllib
from pathlib import Path

import pytest

from qmon.model.errors import BadInput
from qmon.model.settings import AUTO, Settings
from qmon.storage.presets import presets
from qmon.storage.settings_file import load_settings, save_settings


def test_settings_come_back_as_they_were_saved(settings, tmp_path):
    saved = settings(
        rate="max", kernel_time="250us", record_size=1000, param="a=1,b=0.5", source='cmd:say "a, b" \\', loop=True
    )
    save_settings(saved.with_options({"force": "true"}), tmp_path / "s.toml")
    assert load_settings(tmp_path / "s.toml") == saved
    assert (tmp_path / "s.toml").read_text().startswith("version = 1\n")


def test_only_what_the_user_set_is_saved(settings, tmp_path):
    save_settings(settings(source="shm:cam", buffers=16), tmp_path / "s.toml")
    assert tomllib.loads((tmp_path / "s.toml").read_text()) == {"version": 1, "source": "shm:cam", "buffers": 16}


@pytest.mark.parametrize(("release", "sizes"), [("8500914", (12, 4, 1024)), ("a4a8a1f", (16, 1, 65536))])
def test_an_old_file_keeps_its_counts(release, sizes):
    old = load_settings(Path(__file__).parents[1] / "fixtures" / release / "settings.toml").with_counts(AUTO, AUTO)
    assert (old.buffers, old.batch, old.record_size) == sizes


def test_a_folder_of_settings_and_data_can_be_moved(settings, tmp_path):
    (tmp_path / "a").mkdir()
    save_settings(settings(source=tmp_path / "a" / "données.wav"), tmp_path / "a" / "s.toml")
    shutil.move(tmp_path / "a", tmp_path / "b")
    assert load_settings(tmp_path / "b" / "s.toml").source == str(tmp_path / "b" / "données.wav")


def test_a_file_as_a_windows_editor_saves_it(tmp_path):
    (tmp_path / "s.toml").write_bytes(
        '\ufeffrecord_size = "4 KiB"\r\nqueues = "3"\r\nrate = 2_000\r\nloop = true\r\n'.encode()
    )
    assert load_settings(tmp_path / "s.toml") == Settings(record_size=4096, queues=3, rate=2000, loop=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"qeues = 2", "Did you mean queues"),
        (b"queues = [1]", "one value"),
        (b"queues = true", "queues cannot be"),
        (b"record-size = 8\nrecord_size = 9", "twice"),
        (b"version = 2", "Upgrade qmon"),
        (b"rate = max", "line 1"),
        (b"\xff\xfe\x00", "UTF-8"),
        (b"#" * (1 << 21), "limit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_wrong_file_gets_one_clear_message(tmp_path, content, message):
    (tmp_path / "s.toml").write_bytes(content)
    with pytest.raises(BadInput, match=message):
        load_settings(tmp_path / "s.toml")


@pytest.mark.parametrize("preset", presets(), ids=lambda preset: preset.name)
def test_every_preset_runs(run, preset):
    for side in (preset.a, preset.b)[: 1 + bool(preset.a)]:
        assert run(**preset.options | side | {"records": 1}).history.totals.ledger.processed == 1


def test_tables_move_with_their_folder(settings, tmp_path):
    (tmp_path / "old").mkdir()
    save_settings(settings(table=f"dark={tmp_path}/old/dark.h5#/frames/dark"), tmp_path / "old" / "lab.toml")
    moved = (tmp_path / "old").rename(tmp_path / "new")
    assert load_settings(moved / "lab.toml").table == (("dark", f"{moved / 'dark.h5'}#/frames/dark"),)
