"""Follows a page of the manual as its reader would: saves its files, and runs its commands and its Python."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from functools import cache
from io import StringIO
from pathlib import Path

import typer

from qmon.cli import app
from qmon.cli.options import takes_settings
from qmon.ipc.spawn import own_command
from tests.conftest import SharedEngine
from tests.stations import eventually, serving

ROOT = Path(__file__).parents[2].resolve()
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(text):
    """The language and the text of each block of code."""
    return re.findall(r"^```(\w*)\n(.*?)^```", text, flags=re.MULTILINE | re.DOTALL)


def commands(block):
    """The commands of a shell block, without their comments."""
    lines = re.sub(r"\s+# .*", "", block.replace("\\\n", " ")).splitlines()
    return [command for line in lines for command in line.split("; ")]


@cache
def command_line():
    app._register("")
    return typer.main.get_command(app.app)


@cache
def _settings_parser():
    parser = typer.Typer()
    parser.command()(takes_settings(lambda settings: settings))
    return typer.main.get_command(parser)


def settings_of(arguments):
    return _settings_parser()(arguments, standalone_mode=False)


class Reader:
    """Works in the current folder. To save time, commands run in this process unless they need a shell or Qt."""

    def __init__(self):
        self.printed = {}  # by command
        self.statuses = {}
        self.background = None
        self._open_window = ExitStack()

    def follow(self, page, shorter=None, instead=None):
        """`shorter` replaces pieces of the page's text, and `instead` has a function for some of its commands."""
        text = (ROOT / page).read_text(encoding="utf-8")
        for old, new in (shorter or {}).items():
            assert old in text
            text = text.replace(old, new)
        names = {"__name__": "__main__"}
        for language, block in blocks(text):
            if file := re.match(r"(?:#|//) (\w+\.\w+)\n", block):
                Path(file[1]).write_text(block, encoding="utf-8")
            elif language == "python":
                self._run_python(block, names)
            else:
                assert language == "sh"
                for command in commands(block):
                    (instead or {}).get(command, self.type)(command)
        self.close_window()
        return names

    def type(self, command):
        words = shlex.split(command.replace("examples/", f"{ROOT.as_posix()}/examples/"))
        words = [sys.executable if word == "python" else word for word in words]
        if command.endswith("&"):
            self.background = subprocess.Popen(["sh", "-c", f"{command} wait $!"], stdin=subprocess.DEVNULL)
        elif words[0] == "qmon" and words[1].startswith("--"):
            self._open(words[1:])
        elif words[0] == "qmon" and words[1] in ("gui", "attach", "open"):
            self._run_program(command, own_command(*words[1:], "--screenshot", f"{words[1]}.png"))
        elif words[0] == "qmon":
            self._run_here(command, words[1:])
        else:
            self._run_program(command, words)

    def output_of(self, start):
        return "".join(text for command, text in self.printed.items() if command.startswith(start))

    def failures(self):
        """The exit status of each command that did not give 0, by its first two words."""
        return {" ".join(command.split()[:2]): status for command, status in self.statuses.items() if status}

    def close_window(self):
        self._open_window.close()

    def _open(self, arguments):
        """Starts the station that the window would show, and leaves it running as the reader would."""
        self.close_window()
        settings = settings_of(arguments)
        station = self._open_window.enter_context(serving(settings, "window", SharedEngine.get()))
        history = station.session.history
        if "://" not in settings.source:
            eventually(lambda: history.totals.ledger.processed or history.finished)
        assert history.finished is None, history.finished

    def _run_here(self, command, arguments):
        self.close_window()
        with redirect_stdout(StringIO()) as output, redirect_stderr(output):
            self.statuses[command] = command_line()(arguments, standalone_mode=False)
        self.printed[command] = output.getvalue()

    def _run_program(self, command, words):
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", env=environment)
        assert "Traceback" not in done.stderr, done.stderr
        self.statuses[command] = done.returncode
        self.printed[command] = done.stdout + done.stderr

    def _run_python(self, code, names):
        """A comment after `print` that begins with a number or a bracket is what it must print."""
        with redirect_stdout(StringIO()) as output:
            exec(code, names)
        for promised in re.findall(r"print\(.*\) +# ([\d(\[].*)", code):
            assert promised in output.getvalue().splitlines()
