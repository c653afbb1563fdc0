import ast
import os
import re
import shutil
import signal
import subprocess
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.console import OWN_CONSOLE, press_ctrl_c
from tests.systems import WINDOWS, linux_only

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "packaging"))
launcher, environment, prerequisites = map(import_module, ("launcher", "environment", "prerequisites"))
LINKER, DRAWING, X11 = prerequisites.LINKER, prerequisites.DRAWING, prerequisites.X11

linux = linux_only("other systems need no system packages, and have no menu entry")


def test_an_old_python_gets_one_line():
    path = ROOT / "packaging/launch.py"
    ast.parse(path.read_text(), feature_version=(3, 4))
    code = "import runpy, sys; sys.version_info = (3, 10); runpy.run_path(sys.argv[1], run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "3.11 or newer" in done.stderr


@pytest.mark.parametrize(
    ("line", "variables", "driver", "expected"),
    [
        ("", {"DISPLAY": ":0"}, False, LINKER + DRAWING + X11),
        ("--rate 20", {"DISPLAY": ":0"}, True, DRAWING + X11),
        ("", {"DISPLAY": ":0", "WAYLAND_DISPLAY": "wayland-0"}, True, DRAWING),
        ("", {"DISPLAY": ":0", "QT_QPA_PLATFORM": "offscreen"}, True, DRAWING),
        ("--duration 3 --screenshot a.png", {}, False, LINKER + DRAWING),
        ("run --source -", {"DISPLAY": ":0"}, False, LINKER),
        ("run", {"DISPLAY": ":0"}, True, []),
        ("report a.qmon", {}, False, []),
        ("export a.qmon a.PNG", {"DISPLAY": ":0"}, False, DRAWING),
        ("--help", {"DISPLAY": ":0"}, False, []),
        ("build", {}, True, LINKER + DRAWING + X11),
    ],
)
def test_a_command_asks_only_for_what_it_uses(monkeypatch, tmp_path, line, variables, driver, expected):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
        monkeypatch.setenv(name, variables.get(name, ""))
    monkeypatch.setattr(launcher.platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(prerequisites, "DRIVERS", tmp_path)
    if driver:
        (tmp_path / "gpu.icd").touch()
    assert launcher.needs(line.split()) == expected


@linux
@pytest.mark.skipif(not shutil.which("readelf"), reason="readelf is absent")
@pytest.mark.parametrize(("plugin", "listed"), [("offscreen", DRAWING), ("xcb", DRAWING + X11)])
def test_the_lists_cover_what_qt_links_to(plugin, listed):
    qt = Path(find_spec("PySide6").origin).parent / "Qt"
    if not (qt / f"plugins/platforms/libq{plugin}.so").exists():
        pytest.skip(f"this Qt has no {plugin} platform")

    @cache
    def outside(path):
        names = re.findall(r"NEEDED.*\[(.*)\]", subprocess.check_output(["readelf", "-d", path], text=True))
        return set().union(*(outside(own) if (own := qt / "lib" / name).exists() else {name} for name in names))

    everywhere = re.compile(r"ld-linux|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|z|zstd)\.so")
    used = outside(qt / f"plugins/platforms/libq{plugin}.so") | outside(qt / "lib/libQt6SvgWidgets.so.6")
    assert "libGL.so.1" in used
    assert {name for name in used if not everywhere.match(name)} <= {need.name for need in listed}


class System:
    """A machine that lacks one library. Its package manager only notes what it is told."""

    def __init__(self, monkeypatch, manager, root, works=True):
        self.commands = []
        self.needs = [X11[2]._replace(present=lambda: works and bool(self.commands))]
        monkeypatch.setattr(prerequisites.shutil, "which", lambda name: name == manager)
        monkeypatch.setattr(prerequisites, "_way_to_root", lambda: root)
        monkeypatch.setattr(prerequisites, "succeeds", self.commands.append)


@pytest.mark.parametrize(
    ("manager", "line"),
    [
        ("apt-get", "sudo apt-get update; sudo apt-get install -y --no-install-recommends libxcb-cursor0"),
        ("dnf", "sudo dnf install -y 'libxcb-cursor.so.0()(64bit)'"),
        ("zypper", "sudo zypper --non-interactive install 'libxcb-cursor.so.0()(64bit)'"),
        ("pacman", "sudo pacman -S --needed --noconfirm xcb-util-cursor"),
    ],
)
def test_without_the_right_the_line_is_printed(monkeypatch, manager, line):
    system = System(monkeypatch, manager, root=None)
    with pytest.raises(prerequisites.Refused) as refusal:
        prerequisites.provide(system.needs)
    assert str(refusal.value).splitlines()[1:] == [line]
    assert not system.commands


def test_with_the_right_what_is_missing_is_installed_once(monkeypatch, capsys):
    system = System(monkeypatch, "apt-get", root=["sudo", "-n"])
    for _ in range(2):
        prerequisites.provide(system.needs)
    assert [(command[:2], command[-1]) for command in system.commands] == [
        (["sudo", "-n"], "update"),
        (["sudo", "-n"], "libxcb-cursor0"),
    ]
    assert not capsys.readouterr().out


def test_an_installation_that_does_not_help_is_reported(monkeypatch):
    with pytest.raises(prerequisites.Refused, match="installing them failed"):
        prerequisites.provide(System(monkeypatch, "dnf", root=[], works=False).needs)


def test_an_unknown_system_gets_the_names_and_goes_on(monkeypatch, capsys):
    prerequisites.provide(System(monkeypatch, "emerge", root=[]).needs)
    assert "libxcb-cursor.so.0" in capsys.readouterr().err


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """A clone whose environment is real, but gets no packages."""
    root = tmp_path / "my clone"
    shutil.copytree(ROOT / "packaging", root / "packaging")
    (root / "pyproject.toml").write_text("# first")
    pip_does(monkeypatch, lambda: True)
    return root


def pip_does(monkeypatch, outcome):
    monkeypatch.setattr(environment.Environment, "_pip_install", lambda self, requirement: outcome())


def install(root, *extras):
    environment.Environment(root).install(extras)


def has(root, *extras):
    return environment.Environment(root).has(extras)


def test_extras_add_up(clone):
    assert not has(clone)
    install(clone, "test")
    assert has(clone) and has(clone, "test") and not has(clone, "lint")
    install(clone, "lint")
    assert has(clone, "test", "lint")


def test_a_changed_project_is_installed_again_and_keeps_added_packages(clone):
    install(clone)
    (added := clone / ".venv/added").touch()
    (clone / "pyproject.toml").write_text("# second")
    assert not has(clone)
    install(clone)
    assert has(clone) and added.exists()


def test_changed_pins_are_installed(clone):
    install(clone)
    (clone / "packaging/constraints.txt").write_text("numpy==2.0.0")
    assert not has(clone)


@pytest.mark.parametrize("unlocked", ["", "1"])
def test_pip_gets_the_tested_versions_unless_unlocked(monkeypatch, unlocked):
    commands = []
    monkeypatch.setenv("QMON_UNLOCKED", unlocked)
    monkeypatch.setattr(environment, "succeeds", lambda command, quiet=False: commands.append(command) or True)
    environment.Environment(ROOT)._pip_install("qmon")
    assert (str(ROOT / "packaging/constraints.txt") in commands[-1]) == (not unlocked)


def test_a_moved_clone_is_installed_again(clone):
    install(clone)
    assert not has(clone.rename(clone.with_name("moved")))


def test_an_interrupted_installation_starts_afresh(clone, monkeypatch):
    def interrupted():
        half.touch()
        raise KeyboardInterrupt

    half = clone / ".venv/half-written"
    install(clone)
    pip_does(monkeypatch, interrupted)
    with pytest.raises(KeyboardInterrupt):
        install(clone, "test")
    assert not has(clone)
    pip_does(monkeypatch, lambda: True)
    install(clone)
    assert has(clone) and not half.exists()


def test_a_failed_extra_leaves_qmon_usable(clone, monkeypatch):
    install(clone)
    pip_does(monkeypatch, lambda: False)
    with pytest.raises(prerequisites.Refused):
        install(clone, "test")
    assert has(clone) and not has(clone, "test")


def test_the_users_own_environment_keeps_its_packages(clone, monkeypatch):
    environment.venv.create(clone / ".venv", symlinks=sys.platform != "win32")
    (theirs := clone / ".venv/theirs").touch()
    pip_does(monkeypatch, lambda: False)
    with pytest.raises(prerequisites.Refused):
        install(clone)
    pip_does(monkeypatch, lambda: True)
    install(clone)
    assert has(clone) and theirs.exists()


def launch(clone, program):
    """Starts the launcher, with `program` in the place of qmon."""
    install(clone)
    (clone / "qmon.py").write_text(program)
    command = [sys.executable, clone / "packaging/launch.py", "report", "two words"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(clone)}, **pipes, **OWN_CONSOLE)


def test_arguments_streams_and_status_pass_through(clone):
    program = "import sys; sys.stdout.buffer.write(sys.argv[2].encode() + sys.stdin.buffer.read()); sys.exit(3)"
    samples = bytes(range(256))
    with launch(clone, program) as child:
        assert child.communicate(samples) == (b"two words" + samples, b"")
    assert child.returncode == 3


def test_ctrl_c_reaches_qmon(clone):
    program = "import os, signal, time; signal.signal(2, lambda *_: os._exit(7)); os.write(1, b'!')"
    program += "\nwhile True: time.sleep(0.01)"
    with launch(clone, program) as child:
        child.stdout.read(1)
        if WINDOWS:
            press_ctrl_c(child.pid)
        else:
            child.send_signal(signal.SIGINT)
    assert child.returncode == 7


def test_a_wrong_extra_is_bad_input(capsys):
    assert launcher.main(["setup", "tests"]) == 2
    assert "test, lint, build" in capsys.readouterr().err


@linux
def test_the_menu_entry_quotes_its_path(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    entry = launcher.add_to_menu(["/usr/bin/python3", "/my lab/100% $HOME/launch.py"])
    assert r'Exec="/usr/bin/python3" "/my lab/100%% \\$HOME/launch.py"' in entry.read_text().splitlines()
    assert (tmp_path / "icons/hicolor/scalable/apps/qmon.svg").read_text() == (ROOT / "resources/qmon.svg").read_text()
    if shutil.which("desktop-file-validate"):
        assert subprocess.check_output(["desktop-file-validate", entry]) == b""
