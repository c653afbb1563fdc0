"""A command-line flag for each setting, for every command that takes settings."""

import functools
import inspect
from collections.abc import Callable, Container
from pathlib import Path
from typing import Annotated, Any

import typer

from qmon.cli.output import confirm
from qmon.model.errors import BadInput
from qmon.model.settings import FLAG, NOT_SET, OPTIONS, Option, Settings
from qmon.station.permissions import code_in
from qmon.station.run_log import keep_secrets
from qmon.storage.inputs import refuse_inputs
from qmon.storage.settings_file import load_settings

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]


def _parameter(option: Option) -> inspect.Parameter:
    default, kind = getattr(Settings(), option.name), option.kind
    words = [option.help, f"One of: {', '.join(kind.choices)}." if kind.choices else ""]
    words.append(f"Default: {kind.show(default)}." if default not in (None, (), NOT_SET) and kind is not FLAG else "")
    flag = f"--{option.key}/--no-{option.key}" if kind is FLAG else f"--{option.key}"
    details = typer.Option(
        flag,
        help=" ".join(filter(None, words)),
        metavar=kind.placeholder or "",
        rich_help_panel=option.group,
        show_default=False,
    )
    annotation = bool | None if kind is FLAG else list[str] | None if isinstance(default, tuple) else str | None
    return inspect.Parameter(
        option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[annotation, details]
    )


def _confirm_code(config: Path | None, settings: Settings, given: Container[str]) -> None:
    for name, code in code_in(settings).items():
        asks = f"{config} would run this on your computer: {code!r}"
        if name not in given and not confirm(f"{asks}\nRun it?"):
            raise BadInput(f"{asks}. To allow that, give the same {OPTIONS[name].key} with --{OPTIONS[name].key}.")


def takes_settings(command: Callable[..., Any]) -> Callable[..., Any]:
    """Replaces a command's `settings` parameter with `--config` and a flag for each option.

    If the command has a `given` parameter, that receives the names of the options given as flags.
    """
    own = inspect.signature(command).parameters
    if "settings" not in own:
        return command

    @functools.wraps(command)
    def wrapper(config: Path | None, **arguments: Any) -> Any:
        values = {name: value for name in OPTIONS if (value := arguments.pop(name)) is not None and value != []}
        texts = {name: ",".join(value) if isinstance(value, list) else str(value) for name, value in values.items()}
        settings = (load_settings(config) if config else Settings()).with_options(texts)
        keep_secrets(settings)
        if config:
            written = [Path(name).expanduser() for name in (settings.output, settings.record) if name]
            refuse_inputs(written, [("the settings file", config.expanduser())])
        # A command that runs only trials opens no live source and raises no alarm, but it does run the workload.
        unused = ("source", "on_alarm") if getattr(command, "runs_no_code", False) else ()
        _confirm_code(config, settings, {*texts, *unused})
        return command(settings=settings, **arguments, **({"given": set(texts)} if "given" in own else {}))

    config = typer.Option("--config", metavar="FILE", help="Read options from this TOML file. Flags override it.")
    parameters = [
        *(one.replace(kind=one.KEYWORD_ONLY) for name, one in own.items() if name not in ("settings", "given")),
        inspect.Parameter(
            "config", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[Path | None, config]
        ),
        *map(_parameter, OPTIONS.values()),
    ]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {one.name: one.annotation for one in parameters}
    return wrapper
