"""Creating files in folders that behave as they do on Windows."""

import errno
import os
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from qmon.model.errors import BadInput, QmonError
from qmon.model.settings import Settings
from qmon.programs.watch.build import build_layer
from qmon.station.trigger import Trigger
from qmon.storage.files import claim, replacing
from qmon.storage.recording.writer import claim_recording
from qmon.storage.settings_file import save_settings
from tests.systems import windows_only


class Spinning(Exception):
    pass


@pytest.fixture
def denied(tmp_path, monkeypatch):
    """A folder whose access control list forbids new files, and that `os.access` calls writable, as on Windows.

    `tempfile` there retries up to 2**31 times. This stops it after 100.
    """
    attempts = []

    def denying(create):
        def attempt(path, *arguments, **options):
            if not Path(path).is_relative_to(tmp_path) or Path(path).exists():
                return create(path, *arguments, **options)
            attempts.append(path)
            raise Spinning if len(attempts) > 100 else PermissionError(errno.EACCES, "Access is denied")

        return attempt

    (tmp_path / "old.qmon").write_text("old")
    monkeypatch.setattr(os, "open", denying(os.open))
    monkeypatch.setattr(os, "mkdir", denying(os.mkdir))
    monkeypatch.setattr(tempfile, "_os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(tempfile, "_O_TMPFILE_WORKS", False, raising=False)
    monkeypatch.setattr("qmon.programs.watch.build.user_cache_path", lambda *_, **__: tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: claim(str(folder / "out.h5"), force=False),
        lambda folder: claim_recording(folder / "new.qmon", force=False),
        lambda folder: claim_recording(folder / "old.qmon", force=True),
        lambda folder: save_settings(Settings(), folder / "lab.toml"),
        lambda folder: Trigger(Settings(trigger="overrun", trigger_folder=str(folder)), None, None, None, print),
        lambda folder: build_layer(),
    ],
    ids=["output", "recording", "replaced recording", "export", "trigger", "layer"],
)
def test_a_folder_that_denies_access_is_refused_at_once(denied, write):
    with pytest.raises(QmonError, match="Access is denied"):
        write(denied)
    assert [path.name for path in denied.iterdir()] == ["old.qmon"]


def test_an_export_has_ordinary_rights(tmp_path, monkeypatch):
    """Windows Python makes a folder of mode 0o700 owner-only, and a file keeps those rights when it is moved out."""
    modes, mkdir = [], os.mkdir
    monkeypatch.setattr(os, "mkdir", lambda path, mode=0o777: (modes.append(mode), mkdir(path, mode)))
    with replacing(path := tmp_path / "a.csv") as scratch:
        scratch.write_text("rows")
    (ordinary := tmp_path / "b.csv").write_text("rows")
    assert modes == [0o777] and path.stat().st_mode == ordinary.stat().st_mode
    assert sorted(tmp_path.iterdir()) == [path, ordinary]


def test_a_device_is_never_replaced():
    with pytest.raises(BadInput, match="device"), replacing(Path(os.devnull)):
        pytest.fail("it offered a file")


@windows_only("other systems allow these characters")
@pytest.mark.parametrize("name", ["run 12:30.h5", "why?.qmon"])
def test_a_name_that_windows_cannot_store_is_refused_before_the_run(tmp_path, name):
    with pytest.raises(BadInput, match="cannot contain"):
        claim(str(tmp_path / name), force=True)


@windows_only("only there is an open file protected from replacement")
def test_a_file_that_is_open_for_a_moment_is_waited_for_and_one_that_stays_open_is_named(tmp_path, monkeypatch):
    (path := tmp_path / "lab.toml").write_text("old")
    with path.open() as elsewhere:
        with pytest.raises(QmonError, match="has it open, close it"):
            save_settings(Settings(), path)
        assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])
        monkeypatch.setattr("qmon.storage.files._OPEN_TIMEOUT_S", 60)
        threading.Timer(0.1, elsewhere.close).start()
        save_settings(Settings(), path)
    assert path.read_text().startswith("version")
