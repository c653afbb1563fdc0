"""The `qmon` command: its subcommands, error messages and exit status."""

import sys
from importlib import import_module
from typing import Annotated

import typer

from qmon import __version__
from qmon.analysis.advice.advice import Assessment
from qmon.analysis.history.history import History
from qmon.analysis.summary import summarise
from qmon.cli.help import Command, Group
from qmon.cli.options import takes_settings
from qmon.cli.output import print_json, replace_closed_streams, say
from qmon.ipc.console import set_output_encoding
from qmon.model import diagnostic_log
from qmon.model.endings import Ending
from qmon.model.errors import BadInput, Failure, QmonError
from qmon.model.messages import Finished

app = typer.Typer(
    cls=Group,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

# Each command's module and function. Only the requested command is imported, to start quickly.
_COMMANDS = {
    "gui": ("window", "gui"),
    "run": ("run", "run"),
    "list": ("stations", "list_stations"),
    "status": ("stations", "status"),
    "set": ("stations", "set_options"),
    "save": ("save", "save"),
    "acknowledge": ("stations", "acknowledge"),
    "capture": ("stations", "capture"),
    "reset": ("stations", "reset"),
    "note": ("stations", "note"),
    "stop": ("stations", "stop"),
    "attach": ("window", "attach"),
    "devices": ("run", "devices"),
    "doctor": ("experiments.doctor", "doctor"),
    "compare": ("experiments.compare", "compare"),
    "tune": ("experiments.tune", "tune"),
    "watch": ("watch", "watch"),
    "open": ("window", "open_files"),
    "report": ("report", "report"),
    "export": ("export", "export"),
    "log": ("log", "log"),
    "picture": ("window", "picture"),
    "relay": ("stations", "relay"),
}
_HIDDEN = ("picture", "relay")


def _register(wanted: str) -> None:
    for name in [wanted] if wanted in _COMMANDS else _COMMANDS:
        module, function = _COMMANDS[name]
        command = getattr(import_module(f"qmon.cli.{module}"), function)
        app.command(name, cls=Command, hidden=name in _HIDDEN)(takes_settings(command))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"qmon {__version__}")
        raise typer.Exit


@app.callback()
def _qmon(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Monitor a GPU acquisition pipeline. With no command, open the window: see qmon gui --help."""


def _failed(error: QmonError, arguments: list[str]) -> int:
    say(str(error))
    if "--json" in arguments:
        history = History()
        history.add(Finished(Ending.ERROR, error))
        print_json(
            summarise(history, Assessment()) if arguments[0] in ("run", "gui", "report") else {"error": str(error)}
        )
    return error.exit_status


def main() -> None:
    arguments = sys.argv[1:]
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in ("-h", "--help", "--version")):
        arguments.insert(0, "gui")
    replace_closed_streams()
    set_output_encoding()
    _register(arguments[0])
    try:
        status = app(arguments, prog_name="qmon", standalone_mode=False)
    except QmonError as error:
        if isinstance(error, Failure):  # bad input may quote a secret
            diagnostic_log.write(f"qmon {arguments[0]} failed, in {diagnostic_log.versions()}\n{error}")
        status = _failed(error, arguments)
    except typer.TyperException as error:
        is_file = arguments[0] not in _COMMANDS and "." in arguments[0]
        page = f"qmon {arguments[0]} --help" if arguments[0] in _COMMANDS else "qmon --help"
        for_file = "Use qmon --source FILE for samples, or qmon open FILE for a recording."
        cure = for_file if is_file else f"See {page}."
        problem = error.format_message()
        if arguments[0] in ("run", "gui") and "unexpected extra argument" in problem:
            cure = f"To read a file or a stream, put --source before its name. {cure}"
        status = _failed(BadInput(f"{problem}{'' if problem.endswith(('.', '?')) else '.'} {cure}"), arguments)
    except typer.Abort:
        status = 130
    sys.exit(status)
